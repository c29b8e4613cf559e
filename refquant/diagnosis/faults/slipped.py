"""A usual design of a cast, a decoder or a scale, with one slip in one line."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...floats import FLOAT32, FLT_MAX, Array, bits_of, narrow, widen
from ...formats import Format
from ...recipes.expressions import exact_divisor, parse
from ...reference.blocks import evaluate
from ...reference.trace import Trace
from ...vectors.patterns import thin
from ..datapaths.decoders import slipped_decoders
from ..datapaths.encoders import SlippedCast, completed, screen_casts, slipped_scales, unguarded_cast
from ..sample import RESULT, Fault, Stage, Trait, canonical
from .applied import applied_as, quotients
from .decoding import with_elements
from .measuring import Measurements
from .precision import divides_by_its_scale

_COST = 3.5
_KEPT = 5


def _fault(words: str, rank: int, stage: str, hook: Callable[[Array, Trace], Array]) -> Fault:
    return Fault(words, _COST + rank / 100, stage, hook, family=words, traits=Trait.MECHANISM | Trait.PLIANT)


def _is_usual(fmt: Format) -> bool:
    """Whether the designs are meant for it."""
    return bool(fmt.exponent_bits) and (fmt.has_negative_zero or not fmt.has_zero)


def _picks(seen: Measurements, among: Array, keys: Array, count: int) -> Array:
    """Flat places with distinct keys: up to `count` with wrong results, and half as many with right ones."""
    places = []
    for chosen, most in ((among & seen.wrong, count), (among & ~seen.wrong, count // 2)):
        flat = np.flatnonzero(chosen)
        flat = flat[np.unique(np.broadcast_to(keys, chosen.shape).ravel()[flat], return_index=True)[1]]
        places.append(flat[thin(len(flat), most)])
    return np.concatenate(places)


def _counter(seen: Measurements, places: Array) -> Callable[[Array], Array]:
    """Counts, along the last axis, the patterns that are not the target's at these places."""
    lenient = "same-value" in seen.stage.sample.rules.accept
    same = partial(canonical, field=seen.field) if lenient else np.asarray
    actual = same(seen.stage.actual.ravel()[places])
    return lambda patterns: (same(patterns) != actual).sum(axis=-1)


def _at(seen: Measurements, values: Array, places: Array) -> Array:
    return np.broadcast_to(values, seen.wrong.shape).ravel()[places]


def _kept_under_nan(stage: str, cast: Callable[[Array, Array], Array], codes: Array, run: Trace) -> Array:
    found = cast(run[stage], codes)
    return np.where(np.isfinite(run["a"]), found, codes) if "a" in run.stages else found


def _nearest_of(values: Array, sign_bit: int, y: Array, right: Array) -> Array:
    middles, size = np.sort((values[:-1] + values[1:]) / 2), np.abs(y)
    below, above = np.searchsorted(middles, size, "left"), np.searchsorted(middles, size, "right")
    codes = np.where(below % 2, above, below) | right & sign_bit
    return np.where(np.isnan(y), right, codes).astype(np.uint8)


def _by_a_table(seen: Measurements, stage: str, fmt: Format, places: Array) -> Iterator[Fault]:
    """A cast that takes the nearest of the values that a decoder lists."""
    decoders, wrong = slipped_decoders(fmt), _counter(seen, places)
    y, right = _at(seen, seen.run[stage], places), _at(seen, seen.predicted, places)
    tables = decoders.tables[:, : fmt.max_code + 1]
    rows = np.flatnonzero((np.diff(tables) >= 0).all(axis=1))
    scores = wrong(np.array([_nearest_of(tables[row], fmt.sign_bit, y, right) for row in rows]))
    for rank, row in enumerate(rows[np.argsort(scores, kind="stable")[:_KEPT]]):
        words = (
            f"{'in the scale, ' * (stage == 't')}the cast takes the nearest value of {decoders.words(row)}"
        )
        cast = partial(_nearest_of, tables[row], fmt.sign_bit)
        yield _fault(words, _KEPT + rank, RESULT, partial(_kept_under_nan, stage, cast))


def _reach(stage: Stage, name: str, fmt: Format) -> tuple[float, float]:
    """The sizes that go through the datapath. A cast may settle tiny and huge numbers before it."""
    sizes = np.abs(stage.reference[0][name][stage.wrong])
    sizes, tiny = sizes[~np.isnan(sizes)], fmt.magnitude(1)
    lows = [0.0, 2.0**-149, 2.0**-126, *(tiny / 2**k for k in range(40, 0, -1)), tiny / 2 * (1 + 2**-23)]
    halfway = (fmt.max + fmt.magnitude(fmt.max_code + 1)) / 2
    edges = fmt.max, halfway, fmt.magnitude(fmt.max_code + 1), 2.0 ** (fmt.emax + 1), 2.0 ** (fmt.emax + 2)
    highs = [*edges, *(float(np.nextafter(np.float32(edge), 0)) for edge in edges), float(FLT_MAX), np.inf]
    low = max(low for low in lows if low <= sizes.min(initial=np.inf))
    return low, min(high for high in highs if high >= sizes.max(initial=0))


def _within(low: float, high: float, cast: SlippedCast, y: Array, right: Array) -> Array:
    return np.where((np.abs(y) < low) | (np.abs(y) > high), right, cast(y, right))


def slipped_casts(seen: Measurements) -> Iterator[Fault]:
    if not seen.cast or not seen.cast[1].has_negative_zero or seen.stage.sample.batch.signature.is_stochastic:
        return
    stage, fmt = seen.cast
    y, bits = seen.run[stage], bits_of(widen(seen.run[stage]))
    low, high = _reach(seen.stage.source or seen.stage, stage, fmt)
    numbers = seen.usable & (np.abs(y) >= low) & (np.abs(y) <= high)
    few = _picks(seen, numbers & (np.abs(y) <= fmt.max), bits, 48)
    short = numbers & (np.abs(y) <= fmt.max) & (np.abs(y) >= fmt.magnitude(1) / 2) & (bits % 2**19 == 0)
    few = np.concatenate(
        [few, _picks(seen, numbers, bits >> 21, 16), _picks(seen, short & ~seen.wrong, bits, 48)]
    )
    many = np.union1d(_picks(seen, numbers, bits, 1024), _picks(seen, numbers, bits >> 22, 1024))
    if not seen.wrong.ravel()[few].any():
        return
    given = [(_at(seen, y, at), _at(seen, seen.predicted, at), _counter(seen, at)) for at in (few, many)]
    casts: list[tuple[int, SlippedCast]] = [
        completed(s, fmt, *given[1]) for s in screen_casts(fmt, *given[0])
    ]
    for rank, (_, cast) in enumerate(sorted(casts, key=lambda pair: pair[0])[:_KEPT]):
        words = f"{'in the scale, ' * (stage == 't')}it acts like {cast.words}"
        yield _fault(words, rank, RESULT, partial(_kept_under_nan, stage, partial(_within, low, high, cast)))
    if not any(count == 0 for count, _ in casts):
        yield from _by_a_table(seen, stage, fmt, _picks(seen, numbers, bits, 256))


def unguarded_nans(seen: Measurements) -> Iterator[Fault]:
    """A cast whose code for a NaN follows from the NaN's bits."""
    if not seen.cast or not seen.cast[1].has_negative_zero or not seen.stage.sample.batch.signature.is_cast:
        return
    nans = np.isnan(seen.run["y"])
    if len(np.unique(seen.stage.actual[nans & seen.wrong])) < 3:
        return
    places = _picks(seen, nans & seen.usable, bits_of(widen(seen.run["y"])), 128)
    cast = unguarded_cast(seen.cast[1], _at(seen, seen.run["y"], places), _counter(seen, places))

    def codes(right: Array, run: Trace) -> Array:
        found, nan = right.copy(), np.isnan(run["y"])
        found[nan] = cast(run["y"][nan])
        return found

    yield Fault("a NaN is not recognised, and goes through the cast like a number", 2.5, RESULT, codes)


def slipped_exponents(seen: Measurements) -> Iterator[Fault]:
    if not seen.cast or seen.cast[0] != "t" or seen.cast[1].has_zero:
        return
    if (divisor := exact_divisor(parse(seen.run.scheme.candidates[0]))) is None or seen.run.scheme.error:
        return
    a = seen.run["a"]
    places = _picks(seen, seen.usable & np.isfinite(a), bits_of(a), 512)
    given = _at(seen, a, places), _at(seen, seen.predicted, places), _counter(seen, places)
    found = slipped_scales(seen.cast[1], float(evaluate(divisor, seen.run.steps.symbols)), *given)
    for rank, (words, scales) in enumerate(found):
        hook = partial(_kept_under_nan, "a", partial(lambda f, a, _: f(a), scales))
        yield _fault(f"it acts like {words}", rank, RESULT, hook)


def _narrowed(seen: Measurements, keys: Array) -> tuple[Trace, Callable[[Array], Array]]:
    """A trace of a few results, with one lane each, and their counter."""
    mixed = keys.astype(np.int64) << 32 | seen.stage.actual
    places = _picks(seen, seen.usable, mixed, 2 ** (8 if keys.shape == seen.wrong.shape else 7))
    names = ("x" if seen.run.input is not None else "codes", "scale", "S", "g", "A")
    stages = {
        name: seen.run[name]
        for name in names
        if name in seen.run.stages and (name != "A" or name in seen.run)
    }
    given: dict[str, Any] = {
        name: _at(seen, value, places) for name, value in stages.items() if value is not None
    }
    return Trace(seen.run.scheme, given.get("x"), output=seen.run.output, **given), _counter(seen, places)


def _nearest_rows(scores: Array) -> Iterator[tuple[int, int]]:
    return enumerate(np.argsort(scores, kind="stable")[:_KEPT].tolist())


def slipped_values(seen: Measurements) -> Iterator[Fault]:
    """In the decoder of the elements."""
    fmt = seen.stage.sample.batch.signature.cast.format
    if (
        seen.field.name != "values"
        or not seen.stage.hooked
        or seen.run.input is not None
        or not _is_usual(fmt)
        or getattr(seen.run.scheme, "zero_point", None)
    ):
        return
    (few, wrong), decoders = _narrowed(seen, seen.run["codes"]), slipped_decoders(fmt)
    tables = decoders.tables.astype(FLOAT32)
    q = tables[:, few["codes"]]
    values = few.steps.value(few.scheme.decode, q=q, S=few["S"]) if "S" in few.stages else q
    for rank, row in _nearest_rows(wrong(bits_of(np.ascontiguousarray(narrow(values, few.output))))):
        words = f"the codes are read as by {decoders.words(row)}"
        yield _fault(words, rank, "values", partial(with_elements, tables[row]))


def slipped_scale_values(seen: Measurements) -> Iterator[Fault]:
    """In the decoder of the scale."""
    if (
        "S" not in seen.stage.hooked
        or "S" not in seen.run.stages
        or seen.field.name not in ("codes", "values")
    ):
        return
    fmt, decodes = seen.run.scheme.narrow_scale, seen.run.input is None
    if not fmt or not _is_usual(fmt) or decodes != (seen.field.name == "values") or seen.run.noise:
        return
    if seen.run.scheme.zero_point or not (decodes or divides_by_its_scale(seen.run.scheme)):
        return
    (few, wrong), decoders = _narrowed(seen, seen.run["scale"]), slipped_decoders(fmt)
    tables = decoders.tables.astype(FLOAT32)
    if decodes:
        values = few.steps.values(few["codes"], tables[:, few["scale"]], few.output)
        scores = wrong(bits_of(np.ascontiguousarray(values)))
    else:
        y = quotients(decoders.tables[:, few["scale"]], few)
        scores = wrong(few.steps.round_elements(y, few["S"]))
    for rank, row in _nearest_rows(scores):
        words = f"the scale is read as by {decoders.words(row)}"
        if decodes:
            yield _fault(words, rank, "S", partial(lambda table, _, run: table[run["scale"]], tables[row]))
        else:
            yield from (_fault(words, rank, RESULT, hook) for hook in applied_as(seen, decoders.tables[row]))


MEASURED = (unguarded_nans,)
SLIPPED = (slipped_casts, slipped_exponents, slipped_values, slipped_scale_values)
