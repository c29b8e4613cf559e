"""Faults in what comes before A: the transform (§3.18), and the extent that A is taken over (§3.17)."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..floats import FLOAT32, NAN, Array, float_dtype, narrow, widen
from ..recipes import Recipe
from ..reference.casts import decode
from ..reference.trace import Trace
from ..reference.transform import hadamard, transform
from .sample import Fault, Sample, Trait, shared_amax

# Takes the trace, and its input as rows of one run each. Gives the transformed runs.
Transform = Callable[[Trace, Array], Array]


def _signs(text: str) -> Array:
    return np.array([-1 if sign == "-" else 1 for sign in text], FLOAT32)


def _by(function: Transform, x: Array, run: Trace) -> Array:
    runs = run["raw"].reshape(-1, len(run.scheme.transform))
    found = np.where(np.isfinite(runs).all(axis=1, keepdims=True), function(run, runs), NAN)
    return found.astype(FLOAT32).reshape(x.shape)


def _w(run: Trace, x: Array) -> Array:
    return widen(narrow(x, run.dtype))


def _butterflies(rising: bool, scaled_first: bool, narrowly: bool, run: Trace, runs: Array) -> Array:
    size = runs.shape[1]
    factor, strides = np.float32(1 / math.sqrt(size)), [2**k for k in range(size.bit_length() - 1)]
    x = runs * _signs(run.scheme.transform) * (factor if scaled_first else 1)
    for stride in strides if rising else strides[::-1]:
        u, v = np.split(x.reshape(len(x), -1, 2, stride), 2, axis=2)
        x = np.concatenate([u + v, u - v], axis=2).reshape(runs.shape)
        x = _w(run, x) if narrowly else x
    return _w(run, x * (1 if scaled_first else factor))


def _in_order(run: Trace, runs: Array) -> Array:
    matrix = (hadamard(run.scheme.transform) / math.sqrt(runs.shape[1])).astype(FLOAT32)
    total = np.zeros_like(runs)
    for column, row in zip(runs.T, matrix, strict=True):
        total = total + column[:, None] * row
    return _w(run, total)


def _scaled(factor: float, run: Trace, runs: Array) -> Array:
    return _w(run, (runs.astype(np.float64) @ hadamard(run.scheme.transform) * factor + 0.0).astype(FLOAT32))


def _exactly(factor: float, run: Trace, runs: Array) -> Array:
    """`factor` is a power of two, so either side of the transform may take it."""
    return transform(runs * np.float32(factor), run.scheme.transform, run.dtype)


def _mistakes(signs: str) -> Iterator[tuple[str, float, Transform]]:
    size, plus = len(signs), "+" * len(signs)
    yield (
        "the transform's result is not rounded to the input's type by w",
        1,
        lambda _, x: transform(x, signs, FLOAT32),
    )
    for name in ("bfloat16", "float16"):
        rounded = partial(lambda kind, _, x: transform(x, signs, float_dtype(kind)), name)
        yield f"the transform's result is rounded to {name}", 1.1, rounded
    words = "the transform's signs are applied after the matrix, not before it"
    yield words, 1.2, lambda run, x: transform(x, plus, run.dtype) * _signs(signs) + np.float32(0)
    yield "the transform has its signs and no matrix", 1.3, lambda _, x: x * _signs(signs)
    root = math.sqrt(size)
    for divisor in dict.fromkeys([1, size, root / 2, 2 * root]):
        words = f"the transform's sums are divided by {divisor:g}, not by {root:g}"
        yield from [(words, 1.2, partial(_scaled, 1 / divisor))] * (divisor != root)
        yield from [(words, 1.21, partial(_exactly, root / divisor))] * (divisor != root and root % 1 == 0)
    yield "the transform's sums are rounded: it adds in float32, in order", 1.3, _in_order
    for extra, (rising, first, narrowly) in enumerate(np.ndindex(2, 2, 2)):
        how = f"{'near' if rising else 'far'} lanes first, in {'the input' if narrowly else 'float32'}"
        words = f"the transform's sums are rounded: it adds by butterflies, {how}" + "'s type" * narrowly
        yield words, 1.4 + extra / 100, partial(_butterflies, bool(rising), bool(first), bool(narrowly))


def _measured_signs(sample: Sample, size: int) -> str | None:
    """The signs under which the target's results point the way that its inputs do.

    The matrix is its own inverse, and rounding to codes changes no direction much.
    """
    signature, usable = sample.batch.signature, sample.facts["usable"]
    if "values" in sample.actual:
        results = signature.fields["values"].values(sample.actual["values"])
    elif "codes" in sample.actual and not signature.recipe.zero_point:
        results = decode(sample.actual["codes"], signature.recipe.element)
    else:
        return None
    x, results = (
        each[usable].reshape(-1, size).astype(np.float64) for each in (sample.batch.trace()["raw"], results)
    )
    back = results @ hadamard("+" * size)
    sizes = np.linalg.norm(x, axis=1, keepdims=True) * np.linalg.norm(back, axis=1, keepdims=True)
    agreement = np.nansum(x * back / sizes, axis=0)
    return "".join("-" if each < 0 else "+" for each in agreement)


def early_faults(sample: Sample) -> Iterator[Fault]:
    """Each of them shows in every later stage."""
    recipe: Recipe = sample.batch.signature.recipe
    if recipe.has_row_global:
        words = "there is one g for the whole tensor, not one for each row"
        yield Fault(words, 1, changes={"global_block": "tensor"}, traits=Trait.NOT_ALONE)
    if not recipe.transform:
        return
    yield Fault("the transform is left out", 1, changes={"transform": None})
    if "A" in sample.given and sample.batch.signature.stacks:
        before = shared_amax(sample.batch.trace()["raw"], sample.facts["extent"])
        hook = partial(lambda table, _, run: table[run.given["facts"]["row"]], before)
        yield Fault("A is taken before the transform, not after it", 1.1, "A", hook, traits=Trait.NOT_ALONE)
    yield from (Fault(words, cost, "x", partial(_by, f)) for words, cost, f in _mistakes(recipe.transform))
    for size in (len(recipe.transform) * n // 2 for n in (2, 1, 4)):
        if 2 <= size <= 256 and sample.batch.signature.shape[-1] % size == 0:
            signs = _measured_signs(sample, size)
            if signs and signs != recipe.transform:
                words = f"the transform has the signs {signs}, not {recipe.transform}"
                yield Fault(words, 1.5, changes={"transform": signs})
