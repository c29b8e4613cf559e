"""The parts of `make gpu-check` that take timings. They never change its exit status."""

import itertools
import statistics
import time
from functools import partial

import refquant as rq
from refquant_backends.cuda import device, reductions
from refquant_backends.cuda.geometry import arrangement
from tools.gpu_helpers import BFLOAT16, normal, repeated

HOST_TARGET = 2  # times the CPU time of CuPy's own copy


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
    yield "nvfp4, the pass for A", partial(reductions.plan_amax(arrangement(x)), x), x.nbytes, 0.8
    yield quantizing("nvfp4", 0.8, amax=4.5)
    yield quantizing("nvfp4", passes=2)
    yield quantizing("nvfp4_2d", amax=4.5)
    yield quantizing("fp8_128x128")
    yield quantizing("fp8_tensor", passes=2)
    yield quantizing("mxfp8_e4m3", 0.9, axis=0)
    yield quantizing("mxfp4", 0.9, axis=0)
    yield quantizing("nvfp4", 0.8, amax=4.5, axis=0)
    for recipe in recipes:
        yield quantizing(recipe, passes=1 + bool(rq.get_recipe(recipe).global_scale))
    yield "encode e4m3", lambda: rq.encode(x, "e4m3"), x.nbytes + x.size, None
    for recipe in ("mxfp8_e4m3", "mxfp4", "nvfp4"):
        q = rq.quantize(x, recipe)
        yield f"dequantize {recipe}", partial(rq.dequantize, q, dtype=x.dtype), q.nbytes + x.nbytes, 0.9
        moved = (2 + bool(q.recipe.global_scale)) * x.nbytes
        yield f"fake_quantize {recipe}", partial(rq.fake_quantize, x, recipe, dtype=x.dtype), moved, 0.9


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
        x, has_targets = repeated(normal(32 * 1021, BFLOAT16), shape), shape == sizes.shapes[0]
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


def host_calls(x):
    """By name, CuPy's own copy and then the calls that are held against it."""
    calls = {"x.copy()": x.copy}
    for recipe in ("mxfp4", "nvfp4"):
        calls[f"quantize {recipe}"] = partial(rq.quantize, x, recipe)
        calls[f"dequantize {recipe}"] = partial(rq.dequantize, rq.quantize(x, recipe), dtype=x.dtype)
        calls[f"fake_quantize {recipe}"] = partial(rq.fake_quantize, x, recipe, dtype=x.dtype)
    for name, option in itertools.product(("quantize", "fake_quantize"), ("amax", "global_scale")):
        calls[f"{name} nvfp4, {option}="] = partial(calls[f"{name} nvfp4"], **{option: 4.5})
    amaxes = itertools.count(4.5)
    calls["quantize nvfp4, a new amax="] = lambda: rq.quantize(x, "nvfp4", amax=next(amaxes))
    return calls


def host_seconds(calls, repeats):
    """This thread's CPU time for one of each call. They take turns, and the least of 15 turns counts."""
    least, wait = dict.fromkeys(calls, float("inf")), device.cupy().cuda.get_current_stream().synchronize
    for name, call in [*calls.items()] * 15:
        call(), wait()
        began = time.thread_time()
        for _ in range(repeats):
            call()
        least[name] = min(least[name], (time.thread_time() - began) / repeats)
    return least


def report_host_time(sizes):
    """On the smallest matrix, so that no call waits for room in the device's queue."""
    x = device.upload(normal(sizes.shapes[-1], BFLOAT16))
    (_, copy), *others = host_seconds(host_calls(x), 5 * sizes.repeats).items()
    print(f"bfloat16 {x.shape}, CPU time for one call\n{'x.copy()':34} {copy * 1e6:6.1f} us")
    for name, seconds in others:
        verdict = f"{'meets' if seconds < HOST_TARGET * copy else 'MISSES'} {HOST_TARGET}"
        print(f"{name:34} {seconds * 1e6:6.1f} us, {seconds / max(copy, 1e-9):.2f} times the copy, {verdict}")
    return ()
