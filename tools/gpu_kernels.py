"""The parts of `make gpu-check` that compare the kernels for casts and recipes with the reference."""

import numpy as np

import refquant as rq
from refquant import registry
from refquant.errors import BackendError
from refquant.floats import FLOAT32, float_dtype, narrow
from refquant.recipes.catalog import get_scheme
from refquant.reference.statistics import Bins
from refquant_backends.cuda import device, module, sources, sweeps
from tools.gpu_helpers import BFLOAT16, count_wrong, is_repeat, launch, normal, repeated, same

# m, a zero point, a search, rows and a transform: each has kernels of its own.
LATER_RECIPES = (
    "q4_0@ggml-0.21",
    "uint4_g128",
    *(f"nvfp4@te-2.20-{end}" for end in ("4over6", "row", "rht")),
)


def check_views(sizes):
    """The suite passes host arrays, which arrive dense. These views keep their strides."""
    x = normal((70, 192), BFLOAT16)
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
        yield f"a {name} view", same(q, expected) and same(*codes) and same(*swizzled)


def _hard_matrix(dtype):
    """Ordinary blocks beside subnormal, huge, zero and non-finite ones, along either axis."""
    x = normal((256, 384), FLOAT32)
    x[:32, :32] *= np.float32(2.0**-130)
    x[32:64, :32] *= np.float32(2.0**120)
    x[64:96, 32:64], x[100, 7], x[200, 300] = -0.0, np.nan, -np.inf
    x[128:160] = np.round(x[128:160] * 4) / 4  # many ties
    return narrow(x, dtype)


def check_one_pass(sizes):
    """Each kernel for dense tensors. The second call of each takes the plan that the first has left."""
    for name, dtype in sizes.fused:
        x, right = _hard_matrix(float_dtype(dtype)), True
        array, ways = (
            device.upload(x),
            [{}, {"block": (48, 64)}, {"block": 32, "axis": 0}, {"block": 16, "axis": 0}],
        )
        for options in ways:
            expected = rq.quantize(x, name, backend="numpy", **options)
            values = rq.dequantize(expected, dtype=dtype, backend="numpy")
            for _ in range(2):
                q = rq.quantize(array, name, **options)
                right &= same(q, expected) and same(rq.dequantize(q, dtype=dtype), values)
                right &= same(rq.fake_quantize(array, name, dtype=dtype, **options), values)
        yield f"{name}, {dtype}: quantize, dequantize and fake_quantize in rows, tiles and columns", right


def check_recipes(sizes):
    """What §3.13 to §3.18 add, through each kernel that has it. Few values make ties."""
    x = normal((96, 1024), BFLOAT16)
    x[::2] = narrow(np.random.default_rng(1).integers(-4, 5, (48, 1024)).astype(FLOAT32), BFLOAT16)
    x[5, ::16] = 2.0**-60  # beyond what float64 adds exactly
    for name in sizes.recipes:
        recipe, right = rq.get_recipe(name), True
        blocks = [(1, 32), (1, -1), (1, 24), *[(48, 64), (32, 1)] * (not recipe.has_row_global)]
        for block, step in [*((block, 1) for block in blocks), ((1, 32), -1)]:
            host, array = x[:, ::step], device.upload(x)[:, ::step]
            expected = rq.quantize(host, recipe, block=block, backend="numpy")
            q = rq.quantize(array, recipe, block=block)
            right &= same(q, expected) and same(rq.dequantize(q), rq.dequantize(expected, backend="numpy"))
        given = {"scales": q.scales} | ({"zero_points": q.zero_points} if recipe.adds_zero_point else {})
        again = [rq.quantize(array, recipe, block=32, backend=on, **given) for on in ("cupy", "numpy")]
        yield f"{name} in {len(blocks)} blocks, in a view and with scales given", right and same(*again)


def _at_random(x, scheme, **options):
    """What each function that takes this format or recipe gives under stochastic rounding."""
    options["rounding"] = "stochastic"
    if isinstance(scheme, rq.Format):
        return [rq.encode(x, scheme, nan="zero", **options)]
    return [rq.quantize(x, scheme, **options), rq.fake_quantize(x, scheme, dtype=x.dtype, **options)]


def check_stochastic(sizes):
    """Random bits in integers of each size: from the host, on the device, and in a view there."""
    rng, ways = np.random.default_rng(2), ((8, np.uint8), (11, np.int16), (32, np.uint32), (24, np.int64))
    for name, dtype in sizes.stochastic:
        x, scheme, right = _hard_matrix(float_dtype(dtype)), get_scheme(name), True
        for width, integer in ways:
            bits = rng.integers(0, 2**width, x.shape, integer)
            expected = _at_random(x, scheme, random_bits=bits, random_width=width, backend="numpy")
            for given in (bits, device.upload(bits), device.upload(bits.T).transpose()):
                options = {"random_bits": given, "random_width": width, "backend": "cupy"}
                right &= all(map(same, _at_random(device.upload(x), scheme, **options), expected))
        yield f"{name}, {dtype}: stochastic rounding with 8 to 32 random bits", right


def _sweep(name, step):
    cases, wrong = sweeps.sweep(name, step)
    return f"fast path {name}: {wrong} of {cases} cases differ", wrong == 0


def _check_fp4_pairs(step):
    """The backend falls back without a word, so this is where one learns of it."""
    if (probe := module.for_blackwell(sources.assemble("", "shortcuts.cuh"))) is None:
        print("not run: the fast path fp4_pair, as this GPU is older than Blackwell")
        return
    try:
        module.check_fp4(probe)
    except BackendError as error:
        yield f"fast path fp4_pair is not in use: {error}", False
    else:
        yield _sweep("fp4_pair", step)


def check_fast_paths(sizes):
    for name in sweeps.SWEEPS:
        yield from _check_fp4_pairs(sizes.step) if name == "fp4_pair" else [_sweep(name, sizes.step)]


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
                launch("count_from", batch, np.uint32(first), x, np.uint64(batch))
                wrong += count_wrong(helper, batch, *known, x, rq.encode(x.view(FLOAT32), fmt, **options))
            cast = f"{name}, {rounding}, {saturate=}"
            yield f"{cast}: {wrong} of {batch * len(firsts)} float32 inputs differ", wrong == 0


def _check_large_columns(times):
    """Its period is 1021 bands of blocks, so it is a little larger than the other tensors."""
    period = normal((32 * 1021, 8), BFLOAT16)
    x = repeated(period, (-(-times // 8) * len(period), 8))
    q, expected = rq.quantize(x, "mxfp4", axis=0), rq.quantize(period, "mxfp4", axis=0, backend="numpy")
    right = is_repeat(q.data, expected.data) and is_repeat(q.scales, expected.scales)
    return f"mxfp4 along columns, {x.size} elements", right


def _check_large_noise(x, period):
    bits = np.random.default_rng(3).integers(0, 256, period.shape, np.uint8)
    options = {"rounding": "stochastic", "random_width": 8}
    expected = rq.quantize(period, "mxfp4", random_bits=bits, backend="numpy", **options)
    q = rq.quantize(x, "mxfp4", random_bits=repeated(bits, x.shape), backend="cupy", **options)
    return f"stochastic mxfp4, {x.size} elements", is_repeat(q.data, expected.data)


def check_large(sizes):
    """The tensor's period divides no power of two, so an index that wraps reads other values."""
    period = normal(32 * 1021, BFLOAT16)
    room = device.cupy().cuda.Device().mem_info[0] // 7  # elements, with their outputs
    times = -(-(sizes.large if sizes.large < room else 2**31 + 32) // period.size)
    x = repeated(period, (times * period.size,))
    later = [(name, 32) for name in sizes.recipes if name in LATER_RECIPES]
    for recipe, block in (("mxfp4", 32), ("nvfp4", 16), ("nvfp4", 32), ("nvfp4", 8), *later):
        expected = rq.quantize(period, recipe, block=block, backend="numpy")
        q = rq.quantize(x, recipe, block=block)
        right = is_repeat(q.data, expected.data) and is_repeat(q.scales, expected.scales)
        right &= expected.zero_points is None or is_repeat(q.zero_points, expected.zero_points)
        values = rq.dequantize(expected, dtype=BFLOAT16, backend="numpy")
        right &= is_repeat(rq.dequantize(q, dtype=BFLOAT16), values)
        del q
        right &= is_repeat(rq.fake_quantize(x, recipe, block=block, dtype=BFLOAT16), values)
        yield f"{recipe} in blocks of {block}, {x.size} elements", right
    yield (
        f"e4m3, {x.size} elements",
        is_repeat(rq.encode(x, "e4m3"), rq.encode(period, "e4m3", backend="numpy")),
    )
    yield _check_large_noise(x, period)
    bins = Bins(3, np.float32(1), np.float32(4))
    counts = registry.get_backend("numpy").histogram(period, bins) * times
    yield f"a histogram of {x.size} elements", same(registry.get_backend("cupy").histogram(x, bins), counts)
    del x
    yield _check_large_columns(times)
