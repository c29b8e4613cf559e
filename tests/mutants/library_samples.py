"""The inputs on which mutants of `library_units` are tried, and what a default run lets them differ in."""

import numpy as np

from tests.mutants.library_units import E2M1, NF4
from tests.mutants.samples import ENDS, INFINITY, SHAPES, Stream, _floats, _near, _step, code_values

# The bits of a code, the block size, and a block's least and greatest element if its scale is 1.
RECIPES = {
    "q8_0@ggml-0.21": (8, 32, -127, 127),
    "q4_0@ggml-0.21": (4, 32, -8, 7),
    "q4_1@ggml-0.21": (4, 32, -5, 10),
    "uint4_g128": (4, 128, -5, 10),
    "int4_g128@compressed-tensors-0.21-asym": (4, 128, -5, 10),
    "int8_row@vllm-0.35": (8, 48, -127, 127),
    "nf4@bitsandbytes-0.50": (4, 64, -1, 1),
    "nvfp4@te-2.20-4over6": (4, 16, -6, 6),
    "nvfp4@te-2.20-row": (4, 16, -6, 6),
    "nvfp4@te-2.20-rht": (4, 16, -6, 6),
}
MIDDLES = (NF4[:-1] + NF4[1:]) / np.float32(2)


def inputs(scheme, op, seed):
    """Yield argument tuples for a unit, the smallest first."""
    make = {"encode": _encode, "decode": _decode, "quantize": _quantize, "dequantize": _dequantize}[op]
    with np.errstate(all="ignore"):
        cases = list(make(scheme, Stream("inputs", scheme, op, seed)))
    yield from sorted(cases, key=lambda arguments: arguments[0].size)


def _encode(_, rng):
    for sizes in (_floats([*ENDS, INFINITY]), _near(np.abs(MIDDLES), 2), rng.uniform(512)):
        yield (np.concatenate([sizes, -sizes]),)


def _decode(_, rng):
    for length in (1, 7, 200):
        yield (rng.below(16, length).astype(np.uint8),)


def _quantize(scheme, rng):
    _, size, low, high = RECIPES[scheme]

    def tensor(blocks, per_row=2):
        return (blocks.astype(np.float32).reshape(-1, size * (1 if scheme.startswith("int8") else per_row)),)

    def spread(amax):
        return rng.signed(amax[:, None] * rng.uniform(len(amax), size))

    def ordinary(count):
        return spread(_floats(rng.below(8 << 23, count) + (123 << 23)))

    for rows, per_row in SHAPES:
        yield tensor(ordinary(rows * per_row), per_row)
    yield tensor(rng.signed(rng.uniform(size, size) + 9 * np.eye(size, dtype=np.float32)))
    yield tensor(np.concatenate([np.abs(ordinary(4)) + 1, -np.abs(ordinary(4)) - 1]))
    yield tensor(np.concatenate([np.zeros((1, size)), ordinary(1)]))
    yield tensor(np.zeros((2, size)))
    for amax in _floats([*ENDS[1:-2], 0x7E000000]):
        yield tensor(spread(np.array([amax, amax / 3], np.float32)))
    yield tensor(spread(_floats(np.arange(1, 253, 2) << 23 | rng.below(1 << 23, 126))))
    for special in (np.inf, np.nan):
        blocks = ordinary(4)
        blocks[1, 3] = special
        yield tensor(blocks)

    # Ties, and elements of equal size, under scales that are exact and scales that are not.
    marks = MIDDLES if high == 1 else np.arange(4 * low, 4 * high + 1, dtype=np.float32) / 4
    for factors in (2.0 ** (rng.below(8, 64, 1) - 4), 0.5 + rng.uniform(64, 1)):
        blocks = rng.pick(marks, 64, size)
        blocks[:, 1], blocks[:, 2], blocks[::4, 5] = low, high, -low
        blocks = (blocks * factors).astype(np.float32)
        ulps = rng.pick(np.array([0, 0, 0, 1, -1]), 64, size) * rng.below(2, 64, 1) * (np.arange(size) > 5)
        yield tensor(np.copysign(_step(np.abs(blocks), ulps), blocks))


def _dequantize(scheme, rng):
    size, halves = RECIPES[scheme][1], "ggml" in scheme
    for rows, per_row in SHAPES:
        scales, other = (0.01 + rng.uniform(rows, per_row) for _ in range(2))
        scales = (rng.signed(scales) if "q4_0" in scheme else scales).astype(
            np.float16 if halves else np.float32
        )
        stored = (
            rng.signed(other).astype(np.float16) if halves else rng.below(16, rows, per_row).astype(np.uint8)
        )
        codes = rng.below(16, rows, per_row * size).astype(np.uint8)
        yield (codes, scales) if "q4_0" in scheme else (codes, scales, stored)


def fits(scheme, op, got):
    """Whether the codes, and zero points that are codes, have no more bits than their format."""
    codes = [part for part in (got[0], *got[2:]) if part.dtype == np.uint8]
    return all(int(part.max()) < 2 ** RECIPES.get(scheme, (4,))[0] for part in codes)


def leniently_equal(scheme, op, arguments, got, expected):
    """Whether two results differ at most in the ways that `Mutant.strict_only` lists."""

    def same(a, b):
        return (a == b) | (np.isnan(a) & np.isnan(b))

    if op != "quantize":
        return same(got, expected).all()
    blocks = arguments[0].reshape(*expected[1].shape, -1)
    codes, scales, rest = ([result[part] for result in (got, expected)] for part in (0, 1, slice(2, None)))
    if scheme.startswith("nvfp4"):
        if not np.array_equal(*rest):
            return False
        codes, scales, rest = [E2M1[c] for c in codes], [code_values("e4m3")[s] for s in scales], [(), ()]
    equal = same(*codes).reshape(blocks.shape).all(axis=-1)
    equal &= same(*scales) | ((blocks == 0).all(axis=-1) & np.isfinite(scales[0]))
    for pair in zip(*rest, strict=True):
        equal &= same(*pair)
    return (equal | ~np.isfinite(blocks).all(axis=-1)).all()
