"""`make gpu-check`: what only a GPU can show, of the cupy backend and of the presets. It needs no network.

The exit status is 0 if every bit is right, 1 if one is not, 2 if there is no GPU to run on, and 3 if the time
ran out first. Timings are reported beside their targets, and never change the status.
"""

import argparse
import itertools
import os
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

import refquant as rq
from refquant import cli, registry
from refquant.floats import FLOAT_TYPES
from refquant.formats import FORMATS
from refquant.recipes.catalog import catalog
from refquant_backends.cuda import device

if not __package__:  # run as a script, which does not see the folder above its own
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from tools import gpu_kernels, gpu_products, gpu_timing, gpu_torch, tensor_cores
from tools.gpu_kernels import LATER_RECIPES


@dataclass(frozen=True)
class Sizes:
    suite: tuple[tuple[str, ...], ...]  # the arguments of each run of `refquant conform`
    casts: tuple[tuple[str, str], ...]  # a format and a mode
    fused: tuple[tuple[str, str], ...]  # a recipe, and the type of its input and its values
    recipes: tuple[str, ...]  # that need more than §3.10
    stochastic: tuple[tuple[str, str], ...]  # a format or a recipe, and the type of its input
    step: int  # sweeps try one batch in so many
    large: int  # elements
    shapes: tuple[tuple[int, int], ...]  # of the matrices that are timed; the first has the targets
    repeats: int
    delay: int  # loop turns, an even number
    products: gpu_products.Extents
    cores: tensor_cores.Effort


JOBS = min(os.cpu_count() or 1, 8)
SECONDS = 480  # after which no check begins, so that the last one ends within ten minutes


def _suite_runs():
    """The formats, the plain recipes and LATER_RECIPES get the standard level, and the others smoke.

    The others differ from those in their expressions, and not in their kernels.
    """
    deep = [name for name in catalog() if "@" not in name or name in LATER_RECIPES]
    for level, names in (("standard", [*FORMATS, *deep]), ("smoke", [n for n in catalog() if n not in deep])):
        for first in range(0, len(names), 8):  # in short runs, between which the time may run out
            yield (
                "--level",
                level,
                *(word for name in names[first : first + 8] for word in ("--scheme", name)),
            )


FULL = Sizes(
    suite=tuple((*run, "--jobs", str(JOBS)) for run in _suite_runs()),
    casts=(
        *((name, "ties_even") for name in (*FORMATS, "binary8p3se", "binary8p4ue")),
        *((name, "to_odd") for name in ("e4m3", "binary8p3se")),
    ),
    fused=(
        *itertools.product(("mxfp8_e4m3", "mxfp4", "nvfp4"), ("bfloat16", "float16", "float32")),
        *itertools.product(("mxfp8_e5m2", "mxfp6_e2m3", "uint4_g128", "nf4_g64"), ("bfloat16",)),
    ),
    recipes=(*LATER_RECIPES, "int4_g128@compressed-tensors-0.21-asym", "nf4_g64"),
    stochastic=(
        *itertools.product(("e4m3", "nvfp4"), FLOAT_TYPES),
        *itertools.product(("e2m1", "e5m2", "e8m0", "int8", "mxfp8_e4m3", "uint4_g128"), ("float32",)),
        ("nvfp4@te-2.20-rht", "bfloat16"),
    ),
    step=1,
    large=2**32 + 2**20,
    shapes=((16384, 32768), (4096, 4096), (128, 128)),
    repeats=20,
    delay=50_000_000,
    products=gpu_products.Extents(
        len(gpu_products.FORMS), (((1, 131, 67), 403), ((20_000, 1, 1), 70), ((3, 2, 5), 4099)), 2048, 40
    ),
    cores=tensor_cores.Effort(total=10**6, each=10**5, jobs=JOBS),
)
QUICK = Sizes(
    suite=(("--scheme", "nvfp4", "--input", "bfloat16", "--level", "smoke"),),
    casts=(("e2m1", "ties_even"), ("nf4", "ties_even")),
    fused=(("nvfp4", "bfloat16"),),
    recipes=LATER_RECIPES[:2],
    stochastic=(("e2m1", "bfloat16"), ("mxfp4", "bfloat16")),
    step=1021,
    large=2**18,
    shapes=((128, 256), (32, 32)),
    repeats=1,
    delay=2,
    products=gpu_products.Extents(1, (((2, 13, 7), 43),), 48, 5),
    cores=tensor_cores.Effort(total=1000, each=1, jobs=0, smoke=True),
)


def check_suite(sizes):
    for arguments in sizes.suite:
        level = arguments[arguments.index("--level") + 1]
        schemes = ", ".join(name for flag, name in itertools.pairwise(arguments) if flag == "--scheme")
        yield f"the conformance suite, {level}: {schemes}", cli.run(["conform", "cupy", *arguments]) == 0


# The longest come last, where the time may run out.
PARTS = {
    "one-pass": gpu_kernels.check_one_pass,
    "views": gpu_kernels.check_views,
    "stream": gpu_torch.check_stream,
    "torch": gpu_torch.check_tensors,
    "torch-layer": gpu_torch.check_layer,
    "fast-paths": gpu_kernels.check_fast_paths,
    "host-time": gpu_timing.report_host_time,
    "bandwidth": gpu_timing.report_bandwidth,
    "recipes": gpu_kernels.check_recipes,
    "stochastic": gpu_kernels.check_stochastic,
    "large": gpu_kernels.check_large,
    "casts": gpu_kernels.check_casts,
    "matmul": lambda sizes: gpu_products.check(sizes.products),
    "tensor-cores": lambda sizes: tensor_cores.check(sizes.cores),
    "suite": check_suite,
}


def _run_part(name, sizes, deadline):
    """Whether its checks passed, and whether it ended in time. A crash fails it, and the others still run."""
    passed, began = True, time.monotonic()
    if began > deadline:
        return True, False
    print(f"== {name}", flush=True)
    try:
        for label, right in PARTS[name](sizes):
            print(f"{'PASS' if right else 'FAIL'} {label}", flush=True)
            passed &= right
            if time.monotonic() > deadline:
                return passed, False
    except Exception:
        traceback.print_exc()
        print(f"FAIL {name} did not finish")
        passed = False
    print(f"({time.monotonic() - began:.0f} s)", file=sys.stderr)
    return passed, True


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, which only show that the script works"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="begin no check after this time")
    options = parser.parse_args(arguments)
    if reason := registry.why_unavailable("cupy"):
        print(f"nothing was checked, because no GPU can be used: {reason}", file=sys.stderr)
        return 2
    print(f"refquant {rq.__version__} on {device.describe()}{', at reduced sizes' if options.quick else ''}")
    sizes, deadline = QUICK if options.quick else FULL, time.monotonic() + options.seconds
    outcomes = {name: _run_part(name, sizes, deadline) for name in options.only or PARTS}
    failed = [name for name, (passed, _) in outcomes.items() if not passed]
    late = [f"--only {name}" for name, (_, ended) in outcomes.items() if not ended]
    print(f"FAILED: {', '.join(failed)}" if failed else "every check that was run passed")
    if late:
        print(
            f"NOT FINISHED in {options.seconds:g} s; for the rest, give more --seconds and {' '.join(late)}"
        )
    return 1 if failed else 3 if late else 0


if __name__ == "__main__":
    sys.exit(main())
