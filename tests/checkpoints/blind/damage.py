"""Ways to spoil a stored tensor. Each takes an array of it, and the same array of a neighbour."""

import numpy as np


def part(rng, count, share):
    length = max(int(count * share), 1)
    return slice(start := rng.integers(count - length + 1), start + length)


def but(array, place, values):
    changed = array.copy()
    changed[place] = values[place] if np.ndim(values) else values
    return changed


def swizzled(scales):
    if len(scales) % 128 or scales.shape[1] % 4:
        return scales
    return scales.reshape(-1, 4, 32, scales.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).reshape(scales.shape)


def one_of(array, rng):
    return tuple(rng.integers(array.shape))


SCALES = {
    "inverted": lambda s, other, rng: 1 / s,
    "all 1": lambda s, other, rng: np.ones_like(s),
    "doubled": lambda s, other, rng: s * 2,
    "halved": lambda s, other, rng: s / 2,
    "for 240, not 448": lambda s, other, rng: s * (448 / 240),
    "a fifth too large": lambda s, other, rng: s * 1.2,
    "raised to a power of two": lambda s, other, rng: np.exp2(np.ceil(np.log2(s))),
    "transposed": lambda s, other, rng: s.T.reshape(s.shape),
    "swizzled": lambda s, other, rng: swizzled(s),
    "of the block before": lambda s, other, rng: np.roll(s, 1),
    "of the row before": lambda s, other, rng: np.roll(s, 1, 0),
    "of the first row": lambda s, other, rng: s[:1].repeat(len(s), 0),
    "reversed": lambda s, other, rng: s[::-1],
    "sorted": lambda s, other, rng: np.sort(s, None).reshape(s.shape),
    "all the largest": lambda s, other, rng: np.full_like(s, s.max()),
    "of a neighbour": lambda s, other, rng: other,
    "of a neighbour, in some rows": lambda s, other, rng: but(s, part(rng, len(s), 0.3), other),
    "tiny in some rows": lambda s, other, rng: but(s, part(rng, len(s), 0.1), 0),
    "one with a flipped exponent": lambda s, other, rng: but(s, one_of(s, rng), s * 256),
}
CODES = {
    "neighbours exchanged": lambda c, other, rng: c.reshape(-1, 2)[:, ::-1].reshape(c.shape),
    "in AWQ's order": lambda c, other, rng: c.reshape(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].reshape(c.shape),
    "without signs": lambda c, other, rng: np.abs(c),
    "negated": lambda c, other, rng: -c,
    "all zero": lambda c, other, rng: c * 0,
    "zero at the end": lambda c, other, rng: but(c, slice(-len(c) // 8, None), 0),
    "zero in some columns": lambda c, other, rng: but(c, (..., slice(-c.shape[1] // 4, None)), 0),
    "overwritten in some rows": lambda c, other, rng: but(c, part(rng, len(c), 0.04), other),
    "overwritten here and there": lambda c, other, rng: but(c, rng.random(c.shape) < 0.04, other),
    "of a neighbour": lambda c, other, rng: other,
    "with halves exchanged": lambda c, other, rng: np.roll(c, len(c) // 2, 0),
    "one byte late": lambda c, other, rng: np.roll(c, 2),
    "transposed": lambda c, other, rng: c.T.reshape(c.shape),
}
G = {"inverted": lambda g, other: 1 / g, "1": lambda g, other: 1, "of a neighbour": lambda g, other: other}
G |= {"without the 6": lambda g, other: g * 6, "halved": lambda g, other: g / 2}
POINTS = {
    "zero": lambda z, other: z * 0,
    "one too low": lambda z, other: z - 1,
    "of a neighbour": lambda z, other: other,
    "transposed": lambda z, other: z.T.reshape(z.shape),
}


def damages(stored, other, rng):
    """Each name with the fields that it changes."""
    scheme = stored.scheme
    for name, spoil in SCALES.items():
        yield f"scales {name}", {"scales": scheme.storable(spoil(stored.scales, other.scales, rng))}
    for name, spoil in CODES.items():
        yield f"codes {name}", {"codes": scheme.element_of(spoil(stored.codes, other.codes, rng))}
    for name, spoil in G.items() if scheme.scale == "e4m3" else ():
        yield f"global scale {name}", {"g": np.float32(spoil(stored.g, other.g))}
    for name, spoil in POINTS.items() if scheme.zero_point else ():
        yield f"zero points {name}", {"points": scheme.element_of(spoil(stored.points, other.points))}
    if scheme.element == "int4":
        yield "codes in two's complement", {"codes": stored.codes % 16 - 8}
    if len(stored.scales) == len(stored.codes):
        rows = part(rng, len(stored.codes), 0.25)
        fields = ("codes", "scales", "points")
        yield (
            "some rows of a neighbour",
            {f: but(getattr(stored, f), rows, getattr(other, f)) for f in fields},
        )
