"""Sound and damaged tensors for the audit: what tools do before rounding, and what happens to files after."""

import dataclasses

import numpy as np

import refquant as rq
from refquant.reference.casts import code_values
from tests.helpers import BF16

F = np.float32
RECIPES = (
    *("nvfp4", "mxfp4", "mxfp8_e4m3", "fp8_tensor", "fp8_row", "fp8_128x128", "int4_g32", "uint4_g128"),
    *("int4_g128@compressed-tensors-0.21", "q4_0@ggml-0.21", "q4_1@ggml-0.21", "q8_0@ggml-0.21"),
)
ORIGINALS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uneven": lambda rng, shape: rng.standard_t(5, shape) * rng.lognormal(0, 0.4, (shape[0], 1)),
    "heavy": lambda rng, shape: rng.standard_t(2.5, shape) * rng.lognormal(0, 0.5, shape[1]),
}


def original(kind, rng, shape):
    return (0.02 * ORIGINALS[kind](rng, shape)).astype(BF16).astype(F)


def quantize(x, recipe, **options):
    return rq.quantize(x.astype(F), recipe, backend="numpy", **options)


def values(q):
    return rq.dequantize(q, backend="numpy")


def changed(q, codes=None, **arrays):
    data = q.data if codes is None else rq.pack(np.ascontiguousarray(codes, np.uint8), q.recipe.element)
    arrays = {part: np.ascontiguousarray(a).astype(getattr(q, part).dtype) for part, a in arrays.items()}
    return dataclasses.replace(q, data=data, **arrays)


def grid(q):
    """The codes in the order of their values, those values, and the slope and offset that decode them."""
    table = code_values(q.recipe.element)
    order = np.flatnonzero(np.isfinite(table))
    order = order[np.argsort(table[order], kind="stable")]
    low, high = (values(changed(q, np.full(q.shape, code))).astype(float) for code in order[[0, -1]])
    slope = (high - low) / (table[order[-1]] - table[order[0]])
    return order, table[order], np.where(slope == 0, 1e-30, slope), low - slope * table[order[0]]


def _round(levels, wanted, threshold=0.5):
    return np.minimum(np.interp(wanted, levels, np.arange(len(levels))) + threshold, len(levels) - 1).astype(
        int
    )


def stochastic(x, recipe, rng):
    q = quantize(x, recipe)
    order, levels, slope, offset = grid(q)
    return changed(q, order[_round(levels, (x - offset) / slope, rng.random(x.shape))])


def gptq(x, recipe, rng, act_order=False):
    """Each column's error goes to the later ones, by the inverse Hessian of uneven, correlated inputs."""
    q, n = quantize(x, recipe), x.shape[1]
    inputs = rng.standard_normal((2 * n, n)) + rng.standard_normal((2 * n, 16)) @ rng.standard_normal((16, n))
    inputs *= rng.lognormal(0, 0.8, n)
    hessian = inputs.T @ inputs
    turns = np.argsort(-np.diag(hessian)) if act_order else np.arange(n)
    hessian = hessian[turns][:, turns] + 0.01 * np.diag(hessian).mean() * np.eye(n)
    upper = np.linalg.cholesky(np.linalg.inv(hessian)).T
    order, levels, slope, offset = grid(q)
    w, codes = x[:, turns].astype(float), q.codes
    for i, j in enumerate(turns):
        chosen = _round(levels, (w[:, i] - offset[:, j]) / slope[:, j])
        codes[:, j] = order[chosen]
        error = w[:, i] - levels[chosen] * slope[:, j] - offset[:, j]
        w[:, i:] -= np.outer(error / upper[i, i], upper[i, i:])
    return changed(q, codes)


def searched(x, recipe, rng):
    """Each block's scale is the best of several, and clips."""
    q = quantize(x, recipe)
    blocks = (q.scales.shape[0], -1, q.scales.shape[1], min(q.block[1], x.shape[1]))
    best, least = q.scales, np.inf
    for factor in (1, 0.9, 0.8, 0.7, 0.6):
        other = changed(q, scales=quantize(x * factor, recipe, amax=q.amax).scales)
        order, levels, slope, offset = grid(other)
        errors = np.square(levels[_round(levels, (x - offset) / slope)] * slope + offset - x)
        errors = errors.reshape(blocks).sum(axis=(1, 3))
        best, least = np.where(errors < least, other.scales, best), np.minimum(errors, least)
    order, levels, slope, offset = grid(q := changed(q, scales=best))
    return changed(q, order[_round(levels, (x - offset) / slope)])


def _before(change):
    return lambda x, recipe, rng: quantize(change(x, rng), recipe)


def _few_columns(x, rng, factor):
    x = x.copy()
    x[:, rng.choice(x.shape[1], rng.integers(1, 5), replace=False)] *= factor
    return x


def _two_of_four(x, rng):
    fours = np.abs(x).reshape(-1, 4)
    return x * (fours >= np.sort(fours)[:, 2:3]).reshape(x.shape)


def _largest(scores, part, axis=None):
    return scores > np.quantile(scores, 1 - part, axis, keepdims=True)


def _rotation(rng, n):
    return np.linalg.qr(rng.standard_normal((n, n)))[0]


def _clip(x, part, axis=None):
    limit = np.quantile(np.abs(x), 1 - part, axis, keepdims=True)
    return x.clip(-limit, limit)


def _columns(x, rng):
    return x * rng.lognormal(0.3, 0.6, x.shape[1])


def _rows(x, rng):
    return x * rng.lognormal(0, 0.4, (len(x), 1))


def _low_rank(x, rng):
    return x + 0.1 * x.std() * rng.standard_normal((len(x), 2)) @ rng.standard_normal((2, x.shape[1]))


SOUND = {
    "plain": _before(lambda x, rng: x),
    "gptq": gptq,
    "act-order": lambda x, recipe, rng: gptq(x, recipe, rng, act_order=True),
    "stochastic": stochastic,
    "searched": searched,
    "columns": _before(_columns),
    "columns, then gptq": lambda x, recipe, rng: gptq(_columns(x, rng), recipe, rng),
    "ramp": _before(lambda x, rng: x * np.linspace(0.5, 3, x.shape[1])),
    "few columns": _before(lambda x, rng: _few_columns(x, rng, rng.choice([0.1, 2, 8, 50]))),
    "few columns, slightly": _before(lambda x, rng: _few_columns(x, rng, 1.2)),
    "rows": _before(_rows),
    "rows in bfloat16": _before(lambda x, rng: _rows(x, rng).astype(BF16)),
    "rows and columns": _before(lambda x, rng: _rows(_columns(x, rng), rng)),
    "clipped": _before(lambda x, rng: _clip(x, rng.choice([1e-4, 1e-3, 0.01, 0.1]))),
    "rows clipped": _before(lambda x, rng: _clip(x, 0.02, 1)),
    "clipped, then columns": _before(lambda x, rng: _columns(_clip(x, 0.01), rng)),
    "2:4": _before(_two_of_four),
    "pruned": _before(lambda x, rng: x * _largest(np.abs(x), rng.choice([0.99, 0.5, 0.1]))),
    "pruned by activations": _before(lambda x, rng: x * _largest(np.abs(_columns(x, rng)), 0.3, 1)),
    "pruned at random": _before(lambda x, rng: x * (rng.random(x.shape) < 0.3)),
    "rows pruned": _before(lambda x, rng: x * (rng.random((len(x), 1)) < 0.7)),
    "fine-tuned": _before(lambda x, rng: x + rng.normal(0, 0.1 * x.std(), x.shape)),
    "fine-tuned, any amount": _before(
        lambda x, rng: x + rng.normal(0, 10 ** rng.uniform(-4, 0) * x.std(), x.shape)
    ),
    "fine-tuned in proportion": _before(lambda x, rng: x * rng.normal(1, 0.15, x.shape)),
    "low rank": _before(_low_rank),
    "rotated": _before(lambda x, rng: x @ _rotation(rng, x.shape[1])),
    "rotated from the left": _before(lambda x, rng: _rotation(rng, len(x)) @ x),
    "rotated in blocks": _before(lambda x, rng: (x.reshape(-1, 32) @ _rotation(rng, 32)).reshape(x.shape)),
}


def _scales(change):
    return lambda q, other, rng: changed(q, scales=change(q.scales, other.scales, rng))


def _codes(change):
    return lambda q, other, rng: changed(q, change(q.codes, other.codes, rng))


def _doubled(q):
    if q.scales.dtype != np.uint8:
        return q.scales * 2
    return q.scales + 1 if q.recipe.narrow_scale.name == "e8m0" else np.minimum(q.scales + 8, 0x7E)


def _rows_from(ours, theirs, start, stop):
    ours = ours.copy()
    rows = slice(int(start * len(ours)), max(int(stop * len(ours)), 1))
    ours[rows] = np.broadcast_to(theirs, ours.shape)[rows]
    return ours


def _stretch(ours, theirs, rng):
    ours, start = ours.copy(), rng.integers(ours.size * 3 // 4)
    part = slice(start, start + ours.size // rng.choice([4, 16, 64]))
    ours.reshape(-1)[part] = np.broadcast_to(theirs, ours.shape).reshape(-1)[part]
    return ours


def _signs(q, change):
    order, levels, slope, offset = grid(q)
    return changed(q, order[_round(levels, (change(values(q)) - offset) / slope)])


def _points(change):
    return lambda q, other, rng: q if q.zero_points is None else changed(q, zero_points=change(q.zero_points))


def _truncated(q, other, rng):
    return changed(q, _rows_from(q.codes, 0, 0.7, 1), scales=_rows_from(q.scales, 0, 0.7, 1))


DAMAGE = {
    "doubled": lambda q, other, rng: changed(q, scales=_doubled(q)),
    "doubled in some rows": lambda q, other, rng: changed(
        q, scales=_rows_from(q.scales, _doubled(q), 0, 0.25)
    ),
    "inverted": _scales(lambda s, other, rng: s if s.dtype == np.uint8 else np.minimum(1 / s.astype(F), 6e4)),
    "ones": _scales(lambda s, other, rng: s if s.dtype == np.uint8 else np.ones_like(s)),
    "rounded": _scales(lambda s, other, rng: s if s.dtype != F else np.exp2(np.ceil(np.log2(s)))),
    "transposed": _scales(lambda s, other, rng: s.T.reshape(s.shape)),
    "next block's": _scales(lambda s, other, rng: np.roll(s, -1, 1)),
    "next row's": _scales(lambda s, other, rng: np.roll(s, -1, 0)),
    "another tensor's scales": _scales(lambda s, other, rng: other),
    "right for some rows": _scales(lambda s, other, rng: _rows_from(s, other, 0.5, 1)),
    "global scale": lambda q, other, rng: dataclasses.replace(
        q, global_scale=q.global_scale and q.global_scale * F(1.6)
    ),
    "pairs swapped": _codes(lambda c, other, rng: c.reshape(-1, 2)[:, ::-1].reshape(c.shape)),
    "zeroed stretch": _codes(lambda c, other, rng: _stretch(c, 0, rng)),
    "overwritten stretch": _codes(lambda c, other, rng: _stretch(c, other, rng)),
    "mostly overwritten": _codes(lambda c, other, rng: _rows_from(c, other, 0.2, 1)),
    "scattered": _codes(lambda c, other, rng: np.where(rng.random(c.shape) < 0.06, other, c)),
    "shuffled rows": _codes(lambda c, other, rng: rng.permutation(c)),
    "another tensor's codes": _codes(lambda c, other, rng: other),
    "lost signs": lambda q, other, rng: _signs(q, np.abs),
    "negated": lambda q, other, rng: _signs(q, np.negative),
    "truncated": _truncated,
    "zero points off by one": _points(lambda z: (z + 1) % 16 if z.dtype == np.uint8 else z * 0.8),
    "zero points lost": _points(np.zeros_like),
    "next row's zero points": _points(lambda z: np.roll(z, -1, 0)),
}
TUNINGS = (
    "plain",
    "gptq",
    "fine-tuned",
    "searched",
    "stochastic",
    "few columns",
    "columns",
    "2:4",
    "clipped",
)


def damaged(x, recipe, tuning, kinds, rng, other):
    """Each of these kinds of damage that doubles the error of a tuned tensor. `other` is another original."""
    q, other = SOUND[tuning](x, recipe, rng), quantize(other, recipe)
    limit = 2 * np.linalg.norm(values(q) - x)
    with np.errstate(all="ignore"):
        made = {kind: DAMAGE[kind](q, other, rng) for kind in kinds}
        return {
            kind: bad for kind, bad in made.items() if np.linalg.norm(values(bad) - x.astype(float)) >= limit
        }
