"""The part `tensor-cores` of `make gpu-check`: this GPU's own matrix unit against its preset.

Each route of mma.py has a process of its own, as after a fault in one kernel every call to CUDA fails.
"""

import itertools
import json
import re
import subprocess
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import refquant as rq
from refquant.accumulators.accumulator import DEFAULTS, EVIDENCE
from refquant.conformance.probing import ProbeError
from refquant.floats import bits_of
from refquant.vectors.batch import Batch
from refquant.vectors.operations import make_signature
from refquant.vectors.products import stimulus
from refquant.vectors.stream import Part
from refquant_backends.cuda import device
from tools import mma
from tools.mma import DTYPES

WORKER = (sys.executable, "-m", "tools.tensor_cores")
TIMEOUT = 600  # seconds for one route
SPLIT_K = "a library may split K or choose another kernel, so this need not be the preset's fault"


class Family(NamedTuple):
    """The presets for mma.sync, for the unit itself, and for a GEMM without fast accumulation.

    measured: the GPUs that their published results come from.
    """

    mma_sync: str
    unit: str
    promoted: str | None
    measured: tuple[str, ...]


_AMPERE = Family("a100", "a100", None, ("A100", "A2"))
_BLACKWELL = Family("b200_mma_sync", "b200", None, ("B200",))
FAMILIES = {
    70: Family("v100", "v100", None, ("V100",)),
    75: Family("t4", "t4", None, ()),
    80: _AMPERE,
    86: _AMPERE,
    89: Family("ada", "ada", "ada_promote128", ("L40S", "RTX 4060")),
    90: Family("h100_mma_sync", "h100", "h100_promote128", ("H100", "H200")),
    **dict.fromkeys(range(100, 110), _BLACKWELL),
}


@dataclass(frozen=True)
class Effort:
    total: int  # distinct hard cases through the instructions, at least
    each: int  # the same for any one route
    jobs: int  # processes at a time; with 0, every route runs in this one
    smoke: bool = False  # few vectors to a seed, and one route of each kind


class RouteResult(NamedTuple):
    """`right` is None for a remark. `cases` have been compared with the preset."""

    text: str
    right: bool | None = None
    cases: int = 0


def preset_for(capability, route):
    family = FAMILIES.get(capability)
    if family is None:
        return None
    if route.is_library:
        return family.unit if route.fast else family.promoted
    return family.unit if route.is_wgmma else family.mma_sync


def _signature(route, preset, length):
    options = {"second": DTYPES[route.b], "output": DTYPES[route.d].name, "addend": not route.is_library}
    return make_signature(DTYPES[route.a], op="matmul", accumulator=preset, lanes=length, **options)


def check_layout(route):
    """Small integers, whose sums every unit gets exactly, over several tiles and instructions."""
    rng, m, n, k = np.random.default_rng(0), 2 * route.m, 3 * route.n, 3 * route.k
    a, b = rng.integers(-3, 4, (m, k)), rng.integers(-3, 4, (n, k))
    c = rng.integers(-500, 500, (m, n)) * (not route.is_library)
    types = (DTYPES[name] for name in (route.a, route.b, route.d))
    given = (bits_of(x.astype(np.float32).astype(dtype)) for x, dtype in zip((a, b, c), types, strict=True))
    with np.errstate(invalid="ignore"):
        wrong = np.count_nonzero(route.matrices(*given).view(DTYPES[route.d]) != a @ b.T + c)
    text = f"layout: {wrong} of {m * n} exact sums of small integers are wrong"
    blame = "; the fault is in how this check drives the unit, so no preset was compared"
    return RouteResult(text + blame * bool(wrong), not wrong)


def check_probe(route, preset):
    """What `probe` finds. The verdict rests on its answers, as several records may fit them."""
    dtype, calls = DTYPES[route.d], []

    def multiply(a, b, c):
        d = route.matrices(bits_of(a), bits_of(b), bits_of(c))
        calls.append((a.copy(), b.copy(), c.copy(), d.copy()))
        return d.view(dtype)

    def from_zero(a, b):
        return multiply(a, b, np.zeros((len(a), len(b)), dtype))

    options = {"second": DTYPES[route.b], "dtype": dtype, "arrays": "numpy", "timeout": None}
    try:
        found = rq.probe(from_zero if route.is_library else multiply, DTYPES[route.a], **options)
    except ProbeError as error:
        is_news = preset is None and "outside the family" in str(error)  # nothing claims otherwise
        yield RouteResult(f"probe: {error}", None if is_news else False)
    else:
        fields = [f"{name}={value}" for name, value in found.arithmetic().items() if value != DEFAULTS[name]]
        yield RouteResult(f"probe: {', '.join(fields) or 'an exact sum'}. {found.description}")
    if preset:
        wrong = total = 0
        for _, alike in itertools.groupby(calls, lambda call: (call[0].shape, call[1].shape)):
            a, b, c, d = map(np.stack, zip(*alike, strict=True))
            expected = rq.matmul(a, b, preset, addend=c, dtype=dtype, backend="numpy")
            wrong, total = wrong + np.count_nonzero(d != bits_of(expected)), total + d.size
        text = f"{wrong} of the {total} results that the probe asked for differ from {preset}"
        yield RouteResult(text, total > 0 and not wrong)


def _hard_cases(route, preset, smoke):
    """Without end: the directed and random vectors of each seed, as a list of batches, with K changing."""
    lengths = (route.k, 2 * route.k, 9 * route.k if route.is_library else 5 * route.k)
    signatures = [_signature(route, preset, length) for length in lengths]
    for seed, signature in enumerate(itertools.cycle(signatures), 1000):  # `probe` takes the low seeds
        makers = stimulus.directed() | {"random": signature.op.random}
        parts = (Part(signature, name, smoke, seed, maker) for name, maker in makers.items())
        yield [batch for part in parts for batch in part.batches()]


def _hex(patterns):
    return " ".join(f"{int(x):0{2 * patterns.itemsize}X}" for x in patterns.reshape(-1))


def check_cases(route, preset, count, smoke):
    """At least `count` distinct cases, and every length. A vector that seeds repeat counts once."""
    seen, wrong, example = set(), {}, None
    for done, batches in enumerate(_hard_cases(route, preset, smoke), 1):
        data = Batch.join(batches).data
        a, b, expected = data["a_codes"], data["b_codes"], data["values"][:, 0]
        c = data["addend"][:, 0] if "addend" in data else np.zeros_like(expected)
        found = route.dots(a, b, c)
        rows = np.hstack([np.ascontiguousarray(x).view(np.uint8) for x in (a, b, c[:, None])])
        keys = [hash(row.tobytes()) for row in rows]
        names = np.repeat([batch.name for batch in batches], list(map(len, batches)))
        seen.update(keys)
        for i in np.flatnonzero(found != expected):
            wrong[keys[i]] = str(names[i])
            shown = {"a": a, "b": b, "c": c, "the GPU gives": found, f"{preset} gives": expected}
            example = example or "; ".join(f"{name} {_hex(x[i : i + 1])}" for name, x in shown.items())
        if len(seen) >= count and done >= 3:
            break
    yield RouteResult(f"{len(wrong)} of {len(seen)} hard cases differ from {preset}", not wrong, len(seen))
    if wrong:
        yield RouteResult(
            "by part: " + ", ".join(f"{k} {n}" for k, n in Counter(wrong.values()).most_common())
        )
        yield RouteResult(f"the first: {example}")


def check_route(capability, number, count, smoke):
    """Everything about one route. An error ends only the stage that it is in."""
    route = mma.routes(capability)[number]
    preset = preset_for(capability, route)
    if reason := route.why_unavailable():
        yield RouteResult(f"not run: {reason}")
        return
    yield (layout := check_layout(route))
    if not layout.right:
        return
    stages = [check_probe(route, preset)]
    if preset is None:
        yield RouteResult("not compared: there is no preset for this")
    else:
        stages.append(check_cases(route, preset, count, smoke))
        evidence = _signature(route, preset, route.k).unit.evidence
        if evidence != "hardware":
            yield RouteResult(f"the evidence for this row of {preset} is `{evidence}`: {EVIDENCE[evidence]}")
    for finding in itertools.chain(*map(_guarded, stages)):
        blames_library = route.is_library and finding.right is False
        yield finding._replace(text=f"{finding.text}; {SPLIT_K}") if blames_library else finding


def _guarded(findings):
    try:
        yield from findings
    except Exception:
        yield RouteResult(f"did not finish:\n{traceback.format_exc().rstrip()}", False)


def _here(*task):
    return list(_guarded(check_route(*task)))


def _elsewhere(*task):
    """The same in a new process. It prints a line for each finding, and an empty list last."""
    command, root = [*WORKER, json.dumps(task)], Path(__file__).resolve().parents[1]
    try:
        done = subprocess.run(command, capture_output=True, timeout=TIMEOUT, cwd=root)
        out, err, end = done.stdout, done.stderr, f"ended with status {done.returncode}"
    except subprocess.TimeoutExpired as error:
        out, err, end = error.stdout or b"", error.stderr or b"", f"was stopped after {TIMEOUT} s"
    lines = [json.loads(line) for line in re.findall(rb"^finding (\[.*\])\r?$", out, re.MULTILINE)]
    findings = [RouteResult(*line) for line in lines if line]
    if [] not in lines:
        last = err.decode(errors="replace")[-2000:]
        findings.append(RouteResult(f"did not finish: its process {end}\n{last}".rstrip(), False))
    return findings


def coverage(capability, gpu):
    """How far the presets' evidence reaches to this GPU, in words."""
    version, family = "{}.{}".format(*divmod(capability, 10)), FAMILIES.get(capability)
    if family is None:
        return f"there is no preset for compute capability {version}, so no preset is compared"
    text = f"compute capability {version} implies {' and '.join(dict.fromkeys(filter(None, family[:3])))}"
    if not family.measured:
        return f"{text}, whose evidence comes from no GPU at all, so it does not cover this one"
    covered = any(re.search(rf"\b{name}\b", gpu) for name in family.measured)
    return f"{text}, measured on {' and '.join(family.measured)}" + (
        "" if covered else f"; that evidence does not cover this GPU, {gpu}"
    )


def _chosen(routes, smoke):
    """The numbers of the routes to check: all, or the first of each kind."""
    kinds = [(route.is_library, route.m) for route in routes]
    return [number for number, kind in enumerate(kinds) if not smoke or number == kinds.index(kind)]


def check(effort):
    """A label and a verdict for each check. Remarks are printed."""
    cuda = device.cupy().cuda
    capability = int(cuda.Device().compute_capability)
    print(coverage(capability, cuda.runtime.getDeviceProperties(cuda.Device().id)["name"].decode()))
    routes = mma.routes(capability)
    if not routes:
        print("not run: this GPU has no tensor cores")
        return
    if capability >= 100:
        print("not run: FP6, FP4 and block scales, and tcgen05 other than through the library")
    numbers = _chosen(routes, effort.smoke)
    own = [n for n in numbers if not routes[n].is_library and not routes[n].why_unavailable()]
    count, total = max(effort.each, -(-effort.total // len(own))), 0
    work = partial(_elsewhere if effort.jobs else _here, capability)
    with ThreadPoolExecutor(effort.jobs or 1) as pool:
        results = (pool.map if effort.jobs else map)(lambda n: work(n, count, effort.smoke), numbers)
        for number, findings in zip(numbers, results, strict=True):
            print(f"-- {routes[number]}")
            for finding in findings:
                total += finding.cases * (number in own)
                if finding.right is None:
                    print(f"     {finding.text}", flush=True)
                else:
                    yield finding.text, finding.right
    if capability in FAMILIES:
        text = f"the instructions ran {total} distinct hard cases, of at least {effort.total} that are due"
        yield text, total >= effort.total


def serve(task):
    for finding in itertools.chain(_guarded(check_route(*json.loads(task))), [()]):
        print("\nfinding", json.dumps(finding), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
