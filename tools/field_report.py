"""Run the conformance suite on other libraries, and write docs/field-report.md. Part of `make peers`.

A finding stands only if the exact oracle in tests/ gives the same expected values as the reference.
"""

import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from importlib.metadata import distribution, version
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from refquant.compare.report import summary  # noqa: E402
from refquant.compare.verdicts import LENIENT, Rules  # noqa: E402
from refquant.compare.waivers import Waiver  # noqa: E402
from refquant.conformance.run import RunOptions, explain_failures, live_target, run_parts  # noqa: E402
from refquant.conformance.targets import find_target  # noqa: E402
from refquant.conformance.workers import WorkerPool  # noqa: E402
from refquant.diagnosis.smallest import find_smallest  # noqa: E402
from refquant.vectors.operations import make_signature  # noqa: E402
from refquant.vectors.stream import parts  # noqa: E402
from tests import oracle  # noqa: E402
from tests.oracle import general  # noqa: E402

ADAPTERS = ROOT / "examples" / "adapters"
CONFIRMED_PER_BATCH = 8
UNSATURATED = {"saturate": False}


@dataclass
class Trial:
    function: str
    scheme: str
    options: dict = field(default_factory=dict)

    @property
    def waivers(self):
        """A library's own recipe claims its bits on data of ordinary range only."""
        return (Waiver("the recipe is for data of ordinary range", tag="range-end"),) * ("@" in self.scheme)


# By package name: its adapter, and what to try.
LIBRARIES = {
    "ml_dtypes": (
        "with_ml_dtypes.py",
        [
            Trial("e2m1", "e2m1"),
            Trial("e4m3", "e4m3", UNSATURATED),
            Trial("e4m3", "e4m3", UNSATURATED | {"dtype": "float64"}),
            Trial("e5m2", "e5m2", UNSATURATED),
            Trial("e8m0", "e8m0", UNSATURATED | {"rounding": "ties_away"}),
        ],
    ),
    "gfloat": (
        "with_gfloat.py",
        [
            Trial("e2m1", "e2m1"),
            Trial("e4m3", "e4m3"),
            Trial("mxfp4", "mxfp4"),
            Trial("mxfp4_in_float64", "mxfp4"),
        ],
    ),
    "torch": (
        "with_torch.py",
        [
            Trial("e4m3", "e4m3"),
            Trial("e4m3", "e4m3", {"dtype": "float64"}),
            Trial("e5m2", "e5m2", UNSATURATED),
            Trial("e8m0", "e8m0", UNSATURATED | {"rounding": "ties_away"}),
        ],
    ),
    "torchao": (
        "with_torchao.py",
        [
            Trial("mxfp4", "mxfp4"),
            Trial("mxfp8_e4m3", "mxfp8_e4m3"),
            Trial("mxfp8_e4m3_rceil", "mxfp8_e4m3_rceil"),
            Trial("nvfp4", "nvfp4"),
        ],
    ),
    "compressed-tensors": (
        "with_compressed_tensors.py",
        [
            Trial("mxfp4", "mxfp4"),
            Trial("nvfp4", "nvfp4"),
            *(
                Trial(function, scheme, {"dtype": dtype})
                for function, scheme in (
                    ("int4", "int4_g128@compressed-tensors-0.21"),
                    ("int4_asymmetric", "int4_g128@compressed-tensors-0.21-asym"),
                    ("fp8_row", "fp8_row@compressed-tensors-0.21"),
                )
                for dtype in ("float32", "bfloat16")
            ),
        ],
    ),
    "bitsandbytes": ("with_bitsandbytes.py", [Trial("nf4", "nf4@bitsandbytes-0.50")]),
    "onnxruntime": (
        "with_onnxruntime.py",
        [
            Trial("e4m3", "e4m3"),
            Trial("e5m2", "e5m2"),
            Trial("e4m3_unsaturated", "e4m3", UNSATURATED),
            Trial("e5m2_unsaturated", "e5m2", UNSATURATED),
            Trial("uint8_tensor", "uint8_tensor@onnxruntime-1.32"),
        ],
    ),
    "gguf": (
        "with_gguf.py",
        [Trial("mxfp4", "mxfp4"), *(Trial(kind, f"{kind}@ggml-0.21") for kind in ("q8_0", "q4_0", "q4_1"))],
    ),
    "nvidia-cuda-runtime": (
        "with_cuda_headers.cpp",
        [
            Trial("", "e4m3"),
            Trial("", "e5m2"),
            Trial("", "e2m1", {"nan": "max"}),
            Trial("", "e8m0", {"rounding": "toward_positive"}),
        ],
    ),
}

INTRODUCTION = """\
# Other libraries under the conformance suite

`make peers` writes this page. Each library runs on the CPU at the `standard` level, through its adapter in
[examples/adapters](../examples/adapters). The exact oracle in `tests/oracle` has confirmed the expected
values of every smallest case shown, and of a sample of the other differing vectors.

A FAIL means that a library raised, or gave other values than [our specification](../spec/README.md). That
is a fault only where the clause is a standard's. NVFP4's order of operations, casts to E8M0 and blocks that
are not finite are our choice, and a library may have good reasons for another. A recipe with `@` in its name
is the library's own, for data of ordinary range, so its run waives the vectors tagged `range-end`.
[Conformance](conformance.md) explains the verdicts, and [Diagnosis](diagnosis.md) how a cause is confirmed.
"""


def build_program(source, folder):
    include = distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include")
    program = Path(folder) / "cuda_casts"
    subprocess.run(["c++", "-O2", f"-I{include}", f"-I{include}/cccl", source, "-o", program], check=True)
    return str(program)


def confirm(found, row):
    """Stop unless the oracle agrees with the reference on one vector."""
    signature, data = found.batch.signature, {name: a[row].tolist() for name, a in found.batch.data.items()}
    if signature.is_cast:
        options = {key: getattr(signature.cast, key) for key in ("rounding", "saturate", "nan")}
        exact = {"codes": [oracle.encode(data["input"][0], signature.name, dtype=signature.dtype, **options)]}
    elif "@" in signature.name:
        q = general.quantize(data["input"], signature.recipe.to_dict(), dtype=signature.dtype)
        exact = {"codes": q.codes, "scales": q.scales} | (
            {"zero_points": q.zero_points} if q.zero_points else {}
        )
    else:
        largest = found.batch.data["input"] & 0x7FFFFFFF
        amax = {"amax": int(largest[largest < 0x7F800000].max(initial=0))} if signature.has_global else {}
        q = oracle.quantize(data["input"], signature.name, dtype=signature.dtype, **amax)
        exact = {"codes": q.codes, "scales": q.scales} | ({"global": [q.global_scale]} if amax else {})
    if any(data[name] != list(patterns) for name, patterns in exact.items()):
        sys.exit(f"the oracle and the reference disagree on {found.batch.id(row)} of {signature.describe()}")


def run(target, trial):
    """The lines of one trial."""
    signature = make_signature(trial.scheme, **trial.options)
    workers = WorkerPool()
    options = RunOptions(workers, target, Rules(LENIENT, waivers=trial.waivers, limit=0))
    findings = run_parts(options, parts(signature))
    tally = findings.tally
    tally.problems += [
        f"It {message} ({count} vectors)." for message, (_, count) in findings.unanswered.items()
    ]
    verdict, _, rest = summary(tally).partition(" ")
    lines = [f"- **{verdict}** {rest}" + f" (adapter `{trial.function}`)" * bool(trial.function)]
    lines += [f"  - {problem}" for problem in tally.problems]
    if tally.failures():
        with workers.borrow() as worker:
            explain_failures(options, tally, live := live_target(options, signature, worker))
            confirm(*find_smallest(tally, live)[:2])
        for found in tally.evidence:
            for row in np.flatnonzero(found.failing)[:CONFIRMED_PER_BATCH]:
                confirm(found, row)
        lines += [f"  - {line[0].upper()}{line[1:]}" for line in tally.diagnosis]
    workers.close()
    return [line.replace("*", "\\*") if line.startswith("  ") else line for line in lines]


def main():
    page = [INTRODUCTION]
    with tempfile.TemporaryDirectory() as folder:
        for library, (adapter, trials) in LIBRARIES.items():
            title = "NVIDIA's cuda_fp8.h and cuda_fp4.h, on the host:" if adapter.endswith(".cpp") else ""
            page.append(f"## {title} {library} {version(library)}\n".replace("  ", " "))
            program = build_program(ADAPTERS / adapter, folder) if title else None
            for trial in trials:
                page += run(
                    find_target(program or f"{ADAPTERS / adapter}:{trial.function}", timeout=600), trial
                )
                print(library, trial.function or trial.scheme, file=sys.stderr)
            page.append("")
    (ROOT / "docs" / "field-report.md").write_text("\n".join(page), "utf-8")


if __name__ == "__main__":
    main()
