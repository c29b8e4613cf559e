"""Comparisons with the reference on arrays that keep their strides on the device.

The conformance suite cannot make these: it passes host arrays, which are copied densely.
"""

from dataclasses import replace

import numpy as np

import refquant as rq
from refquant.arrays import on_device, to_host
from refquant.options import check_job
from refquant.reference import statistics, tensors
from refquant.reference.statistics import Bins, Scaling
from refquant.registry import get_backend
from refquant_backends.cuda.device import upload
from tests.helpers import assert_same_bits, assert_same_tensor
from tests.native.recipes import hard_values
from tests.reference.stimulus import noise


def misaligned(array, offset):
    raw = np.frombuffer(bytes(offset) + to_host(array).tobytes(), np.uint8)
    return upload(raw)[offset:].view(array.dtype).reshape(array.shape)


def random_view(rng, dtype, special=True):
    """A host array, and the same values on the device, lying there in one of several ways."""
    shape = [int(rng.choice([1, 2, 5, 16, 35])) for _ in range(rng.integers(3))]
    shape.append(int(rng.choice([1, 7, 16, 24, 33, 64, 160, 2048 if len(shape) < 2 else 96])))
    x = noise(shape, dtype, rng)
    if special:
        x.flat[rng.integers(x.size)] = rng.choice([-0.0, np.nan, -np.inf])
    return x, lay_out(rng, x)


def lay_out(rng, x):
    match rng.integers(9):
        case 0:
            return upload(x.T).transpose()
        case 1:
            return upload(x[..., ::-1])[..., ::-1]
        case 2:
            return upload(x.repeat(2, 0))[::2]
        case 3:
            return upload(np.concatenate([x, x], -1))[..., : x.shape[-1]]
        case 4:
            return misaligned(x, int(rng.choice([1, x.itemsize])))
    return upload(x)


def random_block(rng, rank):
    outer = [int(rng.choice([1, 1, 1, 3, 16, -1])) for _ in range(rank - 1)]
    return (*outer, int(rng.choice([1, 5, 8, 16, 32, 48, 128, -1])))


def compare_quantize(host, array, recipe, **options):
    expected = rq.quantize(host, recipe, backend="numpy", **options)
    q = rq.quantize(array, recipe, **options)
    assert on_device(q.data) and on_device(q.scales)
    assert_same_tensor(q.to_host(), expected)
    return q, expected


def compare_recipe(recipe, dtype, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        host, array = random_view(rng, dtype)
        q, expected = compare_quantize(host, array, recipe, block=random_block(rng, host.ndim))
        values = rq.dequantize(expected, dtype=dtype, backend="numpy")
        assert_same_bits(rq.dequantize(q, dtype=dtype).get(), values)
        assert_same_bits(q.codes.get(), expected.codes)


def compare_job(host, array, job):
    """The backend itself, which also takes what the public functions refuse: a NaN that no scale can mark."""
    backend, supplied = get_backend("cupy"), {"scales": job.scales, "zero_points": job.zero_points}
    expected = tensors.quantize(host, replace(job, **{k: to_host(v) for k, v in supplied.items()}))
    q = backend.quantize(array, job)
    assert_same_tensor(q.to_host(), expected)
    if job.recipe.zero_point:
        assert_same_bits(q.zero_points.get(), expected.zero_points)
    assert_same_bits(backend.dequantize(q, host.dtype).get(), tensors.dequantize(expected, host.dtype))
    return expected


def compare_any_recipe(recipe, dtype, count, seed=0):
    """Hard values in any view and block. Half of the jobs are repeated with values that a caller supplies."""
    rng, run = np.random.default_rng(seed), len(recipe.transform or "+")
    for _ in range(count):
        rows = [int(rng.choice([1, 2, 5, 9])) for _ in range(rng.integers(3))]
        shape = (*rows, -(-int(rng.choice([1, 7, 24, 33, 64, 96, 256])) // run) * run)
        host = hard_values(rng, shape, dtype)
        if rng.integers(2):
            host.flat[rng.integers(host.size)] = rng.choice([np.nan, -np.inf])
        block = random_block(rng, len(shape))[-1 if recipe.has_row_global else 0 :]
        job, array = check_job(shape, recipe, block=block), lay_out(rng, host)
        found = compare_job(host, array, job)
        if rng.integers(2):
            names = ["scales", *["zero_points"] * bool(recipe.zero_point)]
            given = {n: lay_out(rng, np.flip(getattr(found, n))) for n in names if rng.integers(2)}
            if recipe.global_scale:
                name = rng.choice(["amax", "global_scale"])
                given[name] = rng.uniform(0.1, 9, np.shape(found.amax)).astype(np.float32)[()]
            compare_job(host, array, replace(job, **given))


def compare_cast(fmt, dtype, count, **options):
    rng = np.random.default_rng(1)
    for _ in range(count):
        host, array = random_view(rng, dtype)
        expected = rq.encode(host, fmt, nan="max", backend="numpy", **options)
        codes = rq.encode(array, fmt, nan="max", **options)
        assert_same_bits(codes.get(), expected)
        for view in (lambda a: a, lambda a: a.transpose(), lambda a: a[..., 1:]):
            assert_same_bits(
                rq.decode(view(codes), fmt).get(), rq.decode(view(expected), fmt, backend="numpy")
            )


def compare_statistics(dtype, count):
    rng, backend = np.random.default_rng(2), get_backend("cupy")
    for _ in range(count):
        host, array = random_view(rng, dtype)
        keep = tuple(axis for axis in range(host.ndim) if rng.integers(2))
        assert_same_bits(backend.min_max(array, keep), statistics.min_max(host, keep))
        bins = Bins(int(rng.choice([1, 300, 8192, 8193])), np.float32(300), np.float32(7.5), bool(keep))
        assert_same_bits(backend.histogram(array, bins), statistics.histogram(host, bins))
        factors = rng.uniform(0.1, 9, (2, *statistics.kept_shape(host.shape, keep)))
        scaling = Scaling(*factors.astype(statistics.working_dtype(dtype)), "integer", -128, 127)
        expected = statistics.scale_round_clamp(host, scaling, dtype)
        assert_same_bits(backend.scale_round_clamp(array, scaling, dtype).get(), expected)


def compare_moving_maximum(recipe, dtype, block):
    """The maximum visits each warp of its team. On random data, most warps would guess the same scale."""
    size = np.prod(block)
    x = np.ones((size // 512, size), dtype)
    x[np.arange(len(x)), np.arange(len(x)) * 513 % size] = 1000
    x = x.reshape(-1, block[-1])
    compare_quantize(x, upload(x), recipe, block=block)


def compare_far_end(recipe, dtype, cupy, **options):
    """The last of more than 2^32 elements. Only the ends of each grid run, and the rest is never touched."""
    tail = noise((2**12,), dtype, np.random.default_rng(3))
    expected = rq.quantize(tail, recipe, backend="numpy", **options)
    rq.dequantize(rq.quantize(upload(tail), recipe, **options), dtype=dtype)  # the checks need every thread
    x = cupy.empty((2**32 + tail.size,), f"u{tail.itemsize}").view(dtype)
    x.host[-tail.size :] = tail
    cupy.machine.ends_only = 4
    q = rq.quantize(x, recipe, **options)
    assert_same_bits(q.scales[-expected.scales.size :].get(), expected.scales)
    assert_same_bits(q.data[-expected.data.size :].get(), expected.data)
    values = rq.dequantize(q, dtype=dtype)[-tail.size :]
    assert_same_bits(values.get(), rq.dequantize(expected, dtype=dtype, backend="numpy"))
