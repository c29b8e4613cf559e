"""`make gpu-check`: what only a GPU can show, of the cupy backend and of the presets. It needs no network.

The exit status is 0 if every bit is right, 1 if one is not, and 2 if there is no GPU to run on. Bandwidth is
reported beside its target, and never changes the status.
"""

import argparse
import importlib
import os
import statistics
import sys
import time
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import refquant as rq
from refquant import cli, registry
from refquant.arrays import to_host
from refquant.floats import FLOAT32, bits_of, float_dtype, narrow
from refquant.formats import FORMATS
from refquant.recipes.catalog import catalog
from refquant.reference.statistics import Bins
from refquant_backends.cuda import device, reductions, sweeps
from refquant_backends.cuda.module import Module

if not __package__:  # run as a script, which does not see the folder above its own
    sys.path.append(str(Path(__file__).resolve().parents[1]))

from tools import gpu_products, tensor_cores

BFLOAT16 = float_dtype("bfloat16")

# Large inputs are made and large outputs compared on the device, by kernels that share no code with ours.
HELPERS = """
typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256) name
#define FOR_EACH(i, n) \\
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (u64)gridDim.x * blockDim.x)

KERNEL(repeat)(const u8 *period, u64 length, u8 *out, u64 size) {
  FOR_EACH(i, size) out[i] = period[i % length];
}
KERNEL(compare_repeated)(const u8 *period, u64 length, const u8 *found, u64 size, u64 *wrong) {
  FOR_EACH(i, size) if (found[i] != period[i % length]) atomicAdd(wrong, 1ull);
}
KERNEL(count_from)(u32 first, u32 *out, u64 size) {
  FOR_EACH(i, size) out[i] = first + (u32)i;
}
KERNEL(compare_codes)(const u8 *table, const u32 *x, const u8 *codes, u64 size, u64 *wrong) {
  FOR_EACH(i, size) if (codes[i] != table[x[i] >> 14 | (x[i] % 0x4000 != 0)]) atomicAdd(wrong, 1ull);
}
KERNEL(compare_ranks)(
    const int *ranks, u32 count, u32 nan, const u32 *x, const u8 *codes, u64 size, u64 *wrong) {
  FOR_EACH(i, size) {
    const int magnitude = x[i] & 0x7FFFFFFF, rank = x[i] >> 31 ? -magnitude : magnitude;
    const u32 code = codes[i];
    const bool above = !code || (code <= count && ranks[code - 1] < rank);
    const bool between = above && (code == count || rank <= ranks[code]);
    if (magnitude > 0x7F800000 ? code != nan : !between) atomicAdd(wrong, 1ull);
  }
}
KERNEL(fill_late)(u32 value, u32 delay, u32 *out, u64 size) {
  u32 spin = value;
  for (u32 i = 0; i < delay; i++) spin = spin * spin + i;
  FOR_EACH(i, size) out[i] = value;
  if (spin == 0x9E3779B1u && delay % 2) out[0] = spin; /* never, but the compiler has to keep the loop */
}
"""


@dataclass(frozen=True)
class Sizes:
    suite: tuple[tuple[str, ...], ...]  # the arguments of each run of `refquant conform`
    casts: tuple[tuple[str, str], ...]  # a format and a mode
    recipes: tuple[str, ...]  # that need more than §3.10
    step: int  # sweeps try one batch in so many
    large: int  # elements
    shapes: tuple[tuple[int, int], ...]  # of the matrices that are timed; the first has the targets
    repeats: int
    delay: int  # loop turns, an even number
    products: gpu_products.Extents
    cores: tensor_cores.Effort


JOBS = min(os.cpu_count() or 1, 8)
# m, a zero point, a search, rows and a transform: each has kernels of its own.
LATER_RECIPES = (
    "q4_0@ggml-0.21",
    "uint4_g128",
    *(f"nvfp4@te-2.20-{end}" for end in ("4over6", "row", "rht")),
)


def _suite_runs():
    """The formats, the plain recipes and LATER_RECIPES get the standard level, and the others smoke.

    The others differ from those in their expressions, and not in their kernels.
    """
    deep = [name for name in catalog() if "@" not in name or name in LATER_RECIPES]
    for level, names in (("standard", [*FORMATS, *deep]), ("smoke", [n for n in catalog() if n not in deep])):
        yield "--level", level, *(word for name in names for word in ("--scheme", name))


FULL = Sizes(
    suite=tuple((*run, "--jobs", str(JOBS)) for run in _suite_runs()),
    casts=(
        *((name, "ties_even") for name in (*FORMATS, "binary8p3se", "binary8p4ue")),
        *((name, "to_odd") for name in ("e4m3", "binary8p3se")),
    ),
    recipes=(*LATER_RECIPES, "int4_g128@compressed-tensors-0.21-asym", "nf4_g64"),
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
    recipes=LATER_RECIPES[:2],
    step=1021,
    large=2**18,
    shapes=((128, 256), (32, 32)),
    repeats=1,
    delay=2,
    products=gpu_products.Extents(1, (((2, 13, 7), 43),), 48, 5),
    cores=tensor_cores.Effort(total=1000, each=1, jobs=0, smoke=True),
)


@cache
def _helpers(cupy):
    return Module(HELPERS)


def _launch(name, size, *arguments):
    _helpers(device.cupy()).launch(name, min(size, 2**20), *arguments)


def _count_wrong(name, size, *arguments):
    wrong = device.cupy().zeros((), np.uint64)
    _launch(name, size, *arguments, np.uint64(size), wrong)
    return int(wrong)


def _bytes(array):
    return device.upload(array).reshape(-1).view(np.uint8)


def _repeated(period, shape):
    out = device.empty(shape, period.dtype)
    _launch(
        "repeat", out.nbytes, _bytes(period), np.uint64(period.nbytes), _bytes(out), np.uint64(out.nbytes)
    )
    return out


def _repeats(found, period):
    arguments = _bytes(period), np.uint64(period.nbytes), _bytes(found)
    return _count_wrong("compare_repeated", found.nbytes, *arguments) == 0


def _same(actual, expected):
    if isinstance(expected, rq.QuantizedTensor):
        fields = ("data", "scales", "codes", "zero_points", "global_scale", "amax")
        return all(_same(getattr(actual, name), getattr(expected, name)) for name in fields)
    if expected is None:
        return actual is None
    actual = np.asarray(to_host(actual))
    return actual.shape == np.shape(expected) and actual.tobytes() == expected.tobytes()


def _normal(shape, dtype):
    return narrow(np.random.default_rng(0).standard_normal(shape, np.float32), dtype)


def check_suite(sizes):
    for arguments in sizes.suite:
        level = arguments[arguments.index("--level") + 1]
        yield f"the conformance suite, {level}", cli.run(["conform", "cupy", *arguments]) == 0


def check_views(sizes):
    """The suite passes host arrays, which arrive dense. These views keep their strides."""
    x = _normal((70, 192), BFLOAT16)
    shifted = (
        device.upload(np.frombuffer(bytes(1) + x.tobytes(), np.uint8))[1:].view(x.dtype).reshape(x.shape)
    )
    views = {
        "transposed": lambda a: a.transpose(1, 0),
        "sliced": lambda a: a[1::2, 3:163],
        "reversed": lambda a: a[::-1, ::-1],
    }
    cases = [(name, view(x), view(device.upload(x))) for name, view in views.items()]
    for name, host, array in [*cases, ("misaligned", x, shifted)]:
        q, expected = rq.quantize(array, "nvfp4"), rq.quantize(host, "nvfp4", backend="numpy")
        codes = rq.encode(array, "e2m1"), rq.encode(host, "e2m1", backend="numpy")
        swizzled = rq.swizzle(q.scales), rq.swizzle(expected.scales)
        yield f"a {name} view", _same(q, expected) and _same(*codes) and _same(*swizzled)


def check_recipes(sizes):
    """What §3.13 to §3.18 add, through each kernel that has it. Few values make ties."""
    x = _normal((96, 1024), BFLOAT16)
    x[::2] = narrow(np.random.default_rng(1).integers(-4, 5, (48, 1024)).astype(FLOAT32), BFLOAT16)
    x[5, ::16] = 2.0**-60  # beyond what float64 adds exactly
    for name in sizes.recipes:
        recipe, right = rq.get_recipe(name), True
        blocks = [(1, 32), (1, -1), (1, 24), *[(48, 64), (32, 1)] * (not recipe.has_row_global)]
        for block, step in [*((block, 1) for block in blocks), ((1, 32), -1)]:
            host, array = x[:, ::step], device.upload(x)[:, ::step]
            expected = rq.quantize(host, recipe, block=block, backend="numpy")
            q = rq.quantize(array, recipe, block=block)
            right &= _same(q, expected) and _same(rq.dequantize(q), rq.dequantize(expected, backend="numpy"))
        given = {"scales": q.scales} | ({"zero_points": q.zero_points} if recipe.adds_zero_point else {})
        again = [rq.quantize(array, recipe, block=32, backend=on, **given) for on in ("cupy", "numpy")]
        yield f"{name} in {len(blocks)} blocks, in a view and with scales given", right and _same(*again)


def check_fast_paths(sizes):
    for name in sweeps.SWEEPS:
        cases, wrong = sweeps.sweep(name, sizes.step)
        yield f"fast path {name}: {wrong} of {cases} cases differ", wrong == 0


def _judge_of(fmt, options):
    """The helper that compares codes with the reference's, and its first arguments.

    No format has more than 8 bits, so a code depends only on a number's top 17 bits and on whether any other
    is set. The reference therefore needs to give only 2^18 answers. A table goes by its thresholds.
    """
    if fmt.table:
        bits = np.array(fmt.thresholds, FLOAT32).view(np.int32)
        ranks = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
        nan = np.uint32(rq.encode(np.nan, fmt, backend="numpy", **options))
        return "compare_ranks", device.upload(ranks), np.uint32(ranks.size), nan
    representatives = (np.arange(2**18, dtype=np.uint32) << 14).view(FLOAT32)
    return "compare_codes", device.upload(rq.encode(representatives, fmt, backend="numpy", **options))


def check_casts(sizes):
    """Every float32 against the reference."""
    batch = 2**26 if sizes.step == 1 else 2**12
    firsts = range(0, 2**32, batch if sizes.step == 1 else 2**28 + batch)
    x = device.empty((batch,), np.dtype(np.uint32))
    for name, rounding in sizes.casts:
        fmt = rq.get_format(name)
        for saturate in (True, False) if fmt.nan_code is not None else (True,):
            options, wrong = {"rounding": rounding, "saturate": saturate, "nan": "zero"}, 0
            helper, *known = _judge_of(fmt, options)
            for first in firsts:
                _launch("count_from", batch, np.uint32(first), x, np.uint64(batch))
                wrong += _count_wrong(helper, batch, *known, x, rq.encode(x.view(FLOAT32), fmt, **options))
            cast = f"{name}, {rounding}, {saturate=}"
            yield f"{cast}: {wrong} of {batch * len(firsts)} float32 inputs differ", wrong == 0


def check_large(sizes):
    """The tensor's period divides no power of two, so an index that wraps reads other values."""
    period = _normal(32 * 1021, BFLOAT16)
    room = device.cupy().cuda.Device().mem_info[0] // 7  # elements, with their outputs
    times = -(-(sizes.large if sizes.large < room else 2**31 + 32) // period.size)
    x = _repeated(period, (times * period.size,))
    later = [(name, 32) for name in sizes.recipes if name in LATER_RECIPES]
    for recipe, block in (("mxfp4", 32), ("nvfp4", 16), ("nvfp4", 32), ("nvfp4", 8), *later):
        expected = rq.quantize(period, recipe, block=block, backend="numpy")
        q = rq.quantize(x, recipe, block=block)
        right = _repeats(q.data, expected.data) and _repeats(q.scales, expected.scales)
        right &= expected.zero_points is None or _repeats(q.zero_points, expected.zero_points)
        values = rq.dequantize(expected, dtype=BFLOAT16, backend="numpy")
        right &= _repeats(rq.dequantize(q, dtype=BFLOAT16), values)
        yield f"{recipe} in blocks of {block}, {x.size} elements", right
    yield (
        f"e4m3, {x.size} elements",
        _repeats(rq.encode(x, "e4m3"), rq.encode(period, "e4m3", backend="numpy")),
    )
    bins = Bins(3, np.float32(1), np.float32(4))
    counts = registry.get_backend("numpy").histogram(period, bins) * times
    yield f"a histogram of {x.size} elements", _same(registry.get_backend("cupy").histogram(x, bins), counts)


def _late_sixes(x, sizes):
    """Fill float32 zeros with 6, after a delay. Work on another stream would still see zeros."""
    _launch("fill_late", 1, np.float32(6).view(np.uint32), np.uint32(sizes.delay), x, np.uint64(x.size))


def check_stream(sizes):
    cupy = device.cupy()
    expected = rq.quantize(np.full(4096, 6, np.float32), "nvfp4", backend="numpy")
    for attempt in ("first", "second"):  # the first may check a kernel, which waits and would hide a race
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.zeros(4096, np.float32)
            _late_sixes(x, sizes)
            right = _same(rq.quantize(x, "nvfp4"), expected)
        yield f"a non-blocking stream, {attempt} use", right


def check_torch(sizes):
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        torch = None
    if torch is None or not torch.cuda.is_available():
        print("not run: torch tensors, as there is no torch with CUDA")
        return
    x = _normal((64, 256), BFLOAT16)
    expected = rq.quantize(x, "nvfp4", backend="numpy")
    values = rq.dequantize(expected, dtype=BFLOAT16, backend="numpy")
    source = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).cuda()
    torch.cuda.synchronize()
    for name, stream in (("default", torch.cuda.current_stream()), ("side", torch.cuda.Stream())):
        with torch.cuda.stream(stream):
            tensor = torch.zeros_like(source)
            torch.cuda._sleep(4 * sizes.delay)
            q = rq.quantize(tensor.copy_(source), "nvfp4")
            tensor.zero_()  # too early, unless the kernels ran on this stream
            back = torch.from_dlpack(bits_of(rq.dequantize(q, dtype=torch.bfloat16)).view(np.int16))
            right = _same(back.cpu().numpy(), values)
        yield f"a torch bfloat16 tensor on its {name} stream", right and _same(q, expected)


def _seconds(work, repeats):
    """The time for one call, including any wait for the host: the median of five runs of `repeats`."""
    cuda = device.cupy().cuda
    stream, times = cuda.get_current_stream(), []
    work()
    for _ in range(5):
        work()  # keeps the device busy while the first timed call is prepared
        start = stream.record()
        for _ in range(repeats):
            work()
        end = stream.record()
        stream.synchronize()
        times.append(cuda.get_elapsed_time(start, end) / 1000 / repeats)
    return statistics.median(times)


def _timed_cases(x, recipes):
    """A name, the call, the bytes that it has to move, and its target as a share of a copy's rate."""

    def quantizing(recipe, target=None, passes=1, **options):
        moved = passes * x.nbytes + rq.quantize(x, recipe, **options).nbytes
        return f"quantize {recipe} {options or ''}", lambda: rq.quantize(x, recipe, **options), moved, target

    yield quantizing("mxfp8_e4m3", 0.9)
    yield quantizing("mxfp4", 0.9)
    yield "nvfp4, the pass for A", lambda: reductions.tensor_amax(x), x.nbytes, 0.8
    yield quantizing("nvfp4", 0.8, amax=4.5)
    yield quantizing("nvfp4", passes=2)
    yield quantizing("nvfp4_2d", amax=4.5)
    yield quantizing("fp8_128x128")
    yield quantizing("fp8_tensor", passes=2)
    yield quantizing("mxfp8_e4m3", passes=2, axis=0)
    for recipe in recipes:
        yield quantizing(recipe, passes=1 + bool(rq.get_recipe(recipe).global_scale))
    yield "encode e4m3", lambda: rq.encode(x, "e4m3"), x.nbytes + x.size, None
    q = rq.quantize(x, "nvfp4")
    yield "dequantize nvfp4", lambda: rq.dequantize(q, dtype=x.dtype), q.nbytes + x.nbytes, None


def _device_copy(x):
    """A call that is one memcpy of a dense `x` into an existing array.

    CuPy's `x.copy()` is an elementwise kernel instead, beside which a slow kernel would look good.
    """
    out = device.empty(x.shape, x.dtype)
    return lambda: out.data.copy_from_device_async(x.data, x.nbytes)


def _timing(name, moved, seconds):
    return f"{name:48} {seconds * 1e6:10.1f} us {moved / seconds / 1e9:8.1f} GB/s"


def report_bandwidth(sizes):
    for shape in sizes.shapes:
        x, has_targets = _repeated(_normal(32 * 1021, BFLOAT16), shape), shape == sizes.shapes[0]
        note = "the targets are for an H100" if has_targets else "no targets, as the host's time shows"
        print(f"bfloat16 {shape}, for one call, counting reads and writes; {note}")
        copy = _seconds(_device_copy(x), sizes.repeats)
        print(_timing("a device-to-device copy", 2 * x.nbytes, copy))
        for name, work, moved, target in _timed_cases(x, sizes.recipes):
            seconds = _seconds(work, sizes.repeats)
            share, verdict = (moved / seconds) / (2 * x.nbytes / copy), ""
            if target and has_targets:
                verdict = f", {'meets' if share >= target else 'MISSES'} {target:.0%}"
            print(f"{_timing(name, moved, seconds)}, {share:4.0%} of the copy{verdict}", flush=True)
    return ()


PARTS = {
    "views": check_views,
    "recipes": check_recipes,
    "stream": check_stream,
    "torch": check_torch,
    "fast-paths": check_fast_paths,
    "casts": check_casts,
    "matmul": lambda sizes: gpu_products.check(sizes.products),
    "tensor-cores": lambda sizes: tensor_cores.check(sizes.cores),
    "large": check_large,
    "bandwidth": report_bandwidth,
    "suite": check_suite,
}


def _run_part(name, sizes):
    """Whether all its checks passed. A crash is a failure, and the other parts still run."""
    passed, began = True, time.perf_counter()
    print(f"== {name}", flush=True)
    try:
        for label, right in PARTS[name](sizes):
            print(f"{'PASS' if right else 'FAIL'} {label}", flush=True)
            passed &= right
    except Exception:
        traceback.print_exc()
        print(f"FAIL {name} did not finish")
        passed = False
    print(f"({time.perf_counter() - began:.0f} s)", file=sys.stderr)
    return passed


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, which only show that the script works"
    )
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    options = parser.parse_args(arguments)
    if reason := registry.why_unavailable("cupy"):
        print(f"nothing was checked, because no GPU can be used: {reason}", file=sys.stderr)
        return 2
    print(f"refquant {rq.__version__} on {device.describe()}{', at reduced sizes' if options.quick else ''}")
    failed = [name for name in options.only or PARTS if not _run_part(name, QUICK if options.quick else FULL)]
    print(f"FAILED: {', '.join(failed)}" if failed else "every check that was run passed")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
