"""The inputs on which mutants are tried. They depend on the seed alone, not on numpy's generators."""

import hashlib
import math

import ml_dtypes
import numpy as np

FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2, "e2m1": ml_dtypes.float4_e2m1fn}
# The element format and the block size.
RECIPES = {
    "mxfp4": ("e2m1", 32),
    "mxfp8_e4m3": ("e4m3", 32),
    "mxfp8_e4m3_rceil": ("e4m3", 32),
    "fp8_1x128": ("e4m3", 128),
    "nvfp4": ("e2m1", 16),
}
# Rows, and blocks in a row.
SHAPES = [(1, 1), (1, 3), (3, 1), (2, 2), (4, 4), (5, 3), (2, 9), (33, 2)]
ENDS = [0, 1, 2, 0x3FFFFF, 0x400000, 0x7FFFFF, 0x800000, 0x800001, 0x7F000000, 0x7F7FFFFE, 0x7F7FFFFF]
INFINITY = 0x7F800000
NANS = [0x7FC00000, 0x7FFFFFFF, *(INFINITY | 1 << bit for bit in range(22))]


class Stream:
    """Random numbers from a hash of the key and a counter."""

    def __init__(self, *key):
        self.key = "/".join(map(str, key))
        self.calls = 0

    def below(self, limit, *shape):
        self.calls += 1
        data = hashlib.shake_128(f"{self.key}/{self.calls}".encode()).digest(4 * math.prod(shape))
        return (np.frombuffer(data, "<u4").astype(np.int64) % limit).reshape(shape)

    def choice(self, items):
        return items[int(self.below(len(items)))]

    def pick(self, values, *shape):
        return values[self.below(len(values), *shape)]

    def uniform(self, *shape):
        return (self.below(1 << 24, *shape) / (1 << 24)).astype(np.float32)

    def signed(self, x):
        return _floats(_bits(x) | self.below(2, *x.shape) << 31)


def inputs(scheme, op, seed):
    """Yield argument tuples for a unit, the smallest first."""
    make = {"encode": _encode, "decode": _decode, "quantize": _quantize, "dequantize": _dequantize}[op]
    with np.errstate(all="ignore"):
        cases = list(make(scheme, Stream("inputs", scheme, op, seed)))
    yield from sorted(cases, key=lambda arguments: arguments[0].size)


def code_values(fmt):
    """The value of each code of a format."""
    return np.arange(16 if fmt == "e2m1" else 256, dtype=np.uint8).view(FORMATS[fmt]).astype(np.float32)


def _floats(bits):
    return np.asarray(bits).astype(np.uint32).view(np.float32)


def _bits(x):
    return np.asarray(x, np.float32).view(np.uint32).astype(np.int64)


def _step(x, ulps):
    """Magnitudes moved by some last places, and kept finite."""
    return _floats(np.clip(_bits(x) + ulps, 0, INFINITY - 1))


def _near(x, reach=1):
    return _step(x[:, None], np.arange(-reach, reach + 1)).ravel()


def _landmarks(fmt):
    """A format's largest value, and its magnitudes and ties up to one step beyond that."""
    values = code_values(fmt)
    values = values[np.isfinite(values) & ~np.signbit(values)]
    grid = np.append(values, 2 * values[-1] - values[-2])
    return values[-1], np.concatenate([grid, (grid[:-1] + grid[1:]) / 2])


def _encode(fmt, rng):
    _, marks = _landmarks(fmt)
    one_bit = 1 << np.arange(23)
    fractions = np.concatenate([[0, 0x7FFFFF], one_bit])
    groups = [
        _floats(ENDS),
        _floats([INFINITY] if fmt == "e2m1" else [INFINITY, *NANS]),
        _near(marks, 2),
        _step(marks[:, None], np.concatenate([one_bit, -one_bit])),
        _floats(np.arange(255)[:, None] << 23 | fractions),
        _floats(np.arange(255)[:, None] << 23 | rng.below(1 << 23, 255, 8)),
        rng.pick(marks, 2048) * (1 + rng.uniform(2048)),
    ]
    for group in groups:
        yield (np.concatenate([group.ravel(), -group.ravel()]),)
    for length in (1, 2, 7):
        yield (rng.signed(rng.pick(marks, length)),)


def _decode(fmt, rng):
    yield (np.arange(256, dtype=np.uint8),)
    for length in (1, 2, 7, 1000):
        yield (rng.below(256, length).astype(np.uint8),)


def _with_amax(rng, magnitudes, amax):
    """Signed blocks, one in each row, cut off at their amax, which stands in a random lane."""
    blocks = np.minimum(magnitudes, amax[:, None])
    blocks[np.arange(len(amax)), rng.below(blocks.shape[1], len(amax))] = amax
    return rng.signed(blocks)


def _tensor(blocks, per_row=4):
    padding = np.zeros((-len(blocks) % per_row, blocks.shape[1]), np.float32)
    return (np.concatenate([blocks, padding]).reshape(-1, per_row * blocks.shape[1]),)


def _quantize(scheme, rng):
    fmt, size = RECIPES[scheme]
    top, marks = _landmarks(fmt)

    def spread(amax):
        return _with_amax(rng, amax[:, None] * rng.uniform(len(amax), size), amax)

    def ordinary(count):
        return spread(_floats(rng.below(8 << 23, count) + (123 << 23)))

    def ties(divisors, amax):
        exact = rng.pick(marks, len(amax), size) * divisors[:, None]
        ulps = rng.pick(np.array([0, 0, 0, 1, -1, 2, -2]), *exact.shape)
        ulps = ulps << rng.below(20, *exact.shape) * (rng.below(4, *exact.shape) == 0)
        return _with_amax(rng, _step(exact, ulps), amax)

    for rows, per_row in SHAPES:
        yield _tensor(ordinary(rows * per_row), per_row)

    # The amax in each lane.
    yield _tensor(rng.signed(rng.uniform(size, size) + 9 * np.eye(size, dtype=np.float32)))

    # Zeros and the ends of the range, each as a tensor's amax and beside other blocks.
    ends = np.concatenate([_floats(ENDS), _floats([223, 224, 225, 448, 672, 1344, 1345, 2688, 4032, 9000])])
    for amax in ends:
        yield _tensor(spread(np.array([amax, amax / 3], np.float32)), 2)
    yield (np.zeros((2, size), np.float32),)
    yield _tensor(np.concatenate([spread(ends[ends < 1]), ordinary(3)]))
    yield _tensor(spread(ends))

    # Blocks that are not finite. One of them holds the largest finite element.
    specials = _floats([INFINITY, *NANS[:4]])
    for special in (specials[:1], specials[1:2], np.concatenate([specials, -specials])):
        blocks = ordinary(2 * len(special) + 2)
        blocks[1, 0] = 1000
        blocks[1 + 2 * np.arange(len(special)), 1 + rng.below(size - 1, len(special))] = special
        yield _tensor(blocks, 2)
    yield (rng.signed(rng.pick(specials, 1, size)),)

    # Every binade, as an amax and within a block.
    yield _tensor(spread(_floats(np.arange(255) << 23 | rng.below(1 << 23, 255))))
    yield _tensor(rng.signed(_floats(rng.below(INFINITY, 16, size))))

    if scheme == "nvfp4":
        _, scale_marks = _landmarks("e4m3")
        targets = scale_marks[scale_marks <= 448]
        random = _floats(np.array([3, 12, 60, 120, 130, 254]) << 23 | rng.below(1 << 23, 6))
        for tensor_amax in (np.float32(2688), *random):
            g = tensor_amax / np.float32(2688)
            amax = np.minimum(_near(targets * (6 * g)), tensor_amax)
            scales = (amax / (6 * g)).clip(0, 448).astype(FORMATS["e4m3"]).astype(np.float32)
            yield _tensor(ties(scales * g, amax))
    elif scheme == "fp8_1x128":
        powers = top * _floats(np.arange(1, 246, 8) << 23)
        amax = np.concatenate([_near(powers), _floats(rng.below(INFINITY, 128)), _floats(1 << np.arange(28))])
        yield _tensor(ties(amax / top, amax))
    else:
        # An amax at each power of two and at each multiple of Q by one, where the scale steps.
        steps = np.concatenate(
            [_floats(np.arange(255) << 23), _floats(np.arange(255) << 23 | _bits(top) & 0x7FFFFF)]
        )
        one_bit = 1 << np.arange(23)
        amax = np.concatenate([_near(steps), _step(top, one_bit), _step(top, -one_bit)])
        exponent = np.maximum((_bits(amax) >> 23) - (_bits(top) >> 23), -127)
        yield _tensor(ties(np.ldexp(np.float32(1), exponent.astype(np.int32)), amax))


def _dequantize(scheme, rng):
    _, size = RECIPES[scheme]

    def arguments(codes, scales, g):
        stored = (codes.astype(np.uint8), scales.astype(np.uint8))
        return (*stored, np.float32(g)) if scheme == "nvfp4" else stored

    for rows, per_row in SHAPES:
        scales = rng.below(40, rows, per_row) + (0x30 if scheme == "nvfp4" else 0x6C)
        yield arguments(rng.below(16, rows, per_row * size), scales, 0.01 + rng.uniform())

    # Every code under every scale. Quantizing gives no negative one, and hardware ignores that bit.
    codes = (np.arange(size) + rng.below(16, 256, 1)).reshape(32, -1) % 16
    scales = np.arange(256).reshape(32, 8) % (128 if scheme == "nvfp4" else 256)
    random = _floats(np.array([0, 3, 60, 120, 130, 240]) << 23 | rng.below(1 << 23, 6))
    for g in (1, 2.0**-149, 1.2e35, *random) if scheme == "nvfp4" else (1,):
        yield arguments(codes, scales, g)
