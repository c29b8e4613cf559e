"""Where a fault shows: the simplest condition that takes in what it mends, and nothing that it spoils."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ..compare.report import as_hex
from ..floats import Array, bits_of, widen
from ..formats import Format
from ..reference.casts import round_magnitude
from ..vectors.patterns import Patterns
from .sample import Stage, plain_name

_FEW = 4
ORDINARY = "in vectors away from the ends of float32's range"


@dataclass(frozen=True)
class Feature:
    """Something that each result has. One without `show` is true or false, and `name` says which it is."""

    name: str
    values: Array
    cost: float = 1
    show: Callable[[int], str] | None = None
    ordered: bool = True
    is_size: bool = False


@dataclass(frozen=True)
class Condition:
    """A test of the feature `name`."""

    name: str
    words: str
    cost: float
    test: Callable[[Array], Array]
    one_value: bool = False


def cast_of(stage: Stage) -> tuple[str, Format] | None:
    """The stage that is rounded to give this field, and the format, if the rounding of §2.2 gives it."""
    run, kind, fmt = stage.reference[0], stage.field.kind, stage.sample.batch.signature.cast.format
    if _is_from_y(stage):
        return None if fmt.table or getattr(run.scheme, "adds_zero_point", False) else ("y", fmt)
    return ("t", kind) if stage.field.name == "scales" and isinstance(kind, Format) and "t" in run else None


def _is_from_y(stage: Stage) -> bool:
    return stage.field.per == "element" and stage.reference[0].input is not None


def _sizes(name: str, values: Array, cost: float = 2) -> Feature:
    sizes = np.where(np.isnan(values), np.abs(values.dtype.type(np.nan)), np.abs(values))
    return Feature(
        name,
        bits_of(sizes),
        cost,
        lambda bits: str(np.array(bits, f"u{sizes.itemsize}").view(sizes.dtype)[()]),
        is_size=True,
    )


def _of_a_number(y: Array, fmt: Format, name: str) -> Iterator[Feature]:
    size = np.abs(y)
    if not fmt.is_integer:
        yield Feature(f"for {name}s below the smallest normal, {2.0**fmt.emin:g}", size < 2.0**fmt.emin)
        yield Feature(f"for {name}s from the smallest normal, {2.0**fmt.emin:g}, on", size >= 2.0**fmt.emin)
    elif not fmt.signed:
        yield Feature(f"for {name}s below zero", y < 0)
    yield Feature(f"for {name}s beyond {fmt.max:g}", size > fmt.max)
    yield Feature(f"for {name}s up to {fmt.max:g}", size <= fmt.max, 1.2)
    yield Feature(
        "at exact ties", round_magnitude(y, fmt, "ties_away") != round_magnitude(y, fmt, "ties_zero")
    )


def _of_the_input(stage: Stage) -> Iterator[Feature]:
    run, signature = stage.reference[0], stage.sample.batch.signature
    x, grid = run["x"], Patterns(signature.float_dtype)
    smallest = grid.values(grid.normal)[0]
    if stage.field.per == "element":
        yield Feature("for negative inputs", np.signbit(x))
        yield Feature("for positive inputs", ~np.signbit(x))
        yield Feature("for a NaN", np.isnan(x), 0.5)
        yield Feature("for an infinity", np.isinf(x), 0.5)
        yield Feature("for a zero", x == 0, 0.5)
        yield Feature("for finite inputs", np.isfinite(x), 0.6)
        yield Feature("for inputs other than NaN", ~np.isnan(x), 0.5)
        yield Feature("for inputs other than zero", x != 0, 1.3)
        if not signature.is_cast:
            yield Feature("in a block that is not finite", ~np.isfinite(run["a"]), 0.5)
            yield Feature("in a block of zeros", run["a"] == 0, 0.45)
            yield Feature("in blocks that are not all zero", run["a"] != 0, 0.6)
        yield Feature("for subnormal inputs", (np.abs(x) < smallest) & (x != 0), 1.2)
    elif stage.field.per == "block":
        a, top = run["a"], np.abs(x).argmax(axis=1)[:, None]
        yield Feature("for a block with a NaN", np.isnan(a), 0.5)
        yield Feature("for a block with an infinity and no NaN", np.isinf(a), 0.5)
        yield Feature("for finite blocks", np.isfinite(a), 0.6)
        yield Feature("for a block of zeros", a == 0, 0.5)
        yield Feature("for blocks that are not all zero", a != 0, 0.6)
        yield Feature("where amax is subnormal", (a < smallest) & (a != 0), 1.2)
        yield Feature("where the largest element is negative", np.signbit(np.take_along_axis(x, top, 1)), 1.2)
        if run.scheme.quantizing_names & {"lo", "hi", "m"}:
            least, most = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
            yield Feature("for a block with no negative element", least >= 0)
            yield Feature("for a block with no positive element", most <= 0)
            yield Feature("for a block whose elements have one sign", (least >= 0) | (most <= 0), 1.05)
            yield Feature("for a block of equal elements", least == most, 0.8)
        yield Feature("with the largest element in lane", top, 2, str, ordered=False)
        yield _sizes("for an amax", a, 1.8)
    else:
        yield Feature("for a tensor of zeros", run["A"] == 0, 0.5)
        yield Feature("for tensors that are not all zero", run["A"] != 0, 0.6)
        yield _sizes("for an A", np.asarray(run["A"]))


def _features(stage: Stage) -> Iterator[Feature]:
    (run, expected), field, sample = stage.reference, stage.field, stage.sample
    signature = sample.batch.signature
    if run.input is not None:
        noun = "transformed input" if getattr(run.scheme, "transform", None) else "input"
        yield from (replace(each, name=each.name.replace("input", noun)) for each in _of_the_input(stage))
    if cast := cast_of(stage):
        name = "unrounded scale" if cast[0] == "t" else "input" if signature.is_cast else "scaled element"
        yield from _of_a_number(run[cast[0]], cast[1], name)
        yield _sizes(f"for {name}s of size", run[cast[0]])
    elif _is_from_y(stage):
        yield _sizes(f"for {'input' if signature.is_cast else 'scaled element'}s of size", run["y"])
    if "codes" in run.given and field.per == "element":
        fmt = signature.cast.format
        sizes = np.abs(signature.fields["codes"].values(run["codes"]))
        yield Feature("for negative codes", run["codes"] & fmt.sign_bit != 0)
        yield Feature("for positive codes", run["codes"] & fmt.sign_bit == 0)
        if fmt.exponent_bits:
            yield Feature("for subnormal codes", sizes < 2.0**fmt.emin)
            yield Feature("for normal codes", (sizes >= 2.0**fmt.emin) & np.isfinite(sizes))
        yield Feature(
            "for codes of either sign, of magnitude" if fmt.signed or not fmt.has_zero else "for codes",
            run["codes"] & ~np.uint8(fmt.sign_bit),
            1.5,
            "{:02X}".format,
        )
        yield Feature("for code", run["codes"], 1.6, "{:02X}".format, ordered=False)
    if not isinstance(field.kind, Format | None):
        yield Feature("where the result should be NaN", np.isnan(values := field.values(expected)), 0.5)
        yield Feature("where the result should not be NaN", ~np.isnan(values), 0.5)
        yield Feature("where the result should be infinite", np.isinf(values), 0.8)
        yield Feature("where the result should be zero", values == 0, 0.8)
        yield _sizes("where the result's size should be", values, 2.2)
    elif field.kind is not None and "codes" not in run.given:
        yield Feature(
            f"where the {plain_name(field)} should be",
            expected,
            1.9,
            lambda code: as_hex(field, code),
            ordered=False,
        )
    if "scale" in run and field.per == "element":
        scale = run["scale"]
        yield (
            Feature("at scale", scale, 1.1, "{:02X}".format)
            if scale.dtype == np.uint8
            else _sizes("at scale", widen(scale), 1.5)
        )
    if "zero_point" in run and field.per == "element" and run["zero_point"].dtype == np.uint8:
        yield Feature("at zero point", run["zero_point"], 1.3, "{:02X}".format)
    if field.lanes > 1:
        yield Feature("in lane", np.arange(field.lanes), 1.4, str, ordered=False)
        yield Feature("in even lanes", np.arange(field.lanes) % 2 == 0, 1.3)
        yield Feature("in odd lanes", np.arange(field.lanes) % 2 == 1, 1.3)
    if not signature.is_cast:
        yield Feature(ORDINARY, ~sample.batch.tagged("range-end")[:, None], 2.4)
    index, across = sample.facts["index"][:, None], sample.facts["across"][:, None]
    if across.max() > 1 and field.per != "tensor":
        yield Feature("in a call's row of blocks", index // across, 2.5, str)
        yield Feature("in a row's block", index % across, 2.5, str)
        count = sample.facts["count"][:, None]
        yield Feature("in a call's last block", index == count - 1, 2.4)
        yield Feature("in a call's last row", index >= count - across, 2.45)
        yield Feature("in a row's last block", index % across == across - 1, 2.45)


@lru_cache(maxsize=4)
def features(stage: Stage) -> dict[str, Feature]:
    return {feature.name: feature for feature in _features(stage)}


def _values(stage: Stage, name: str) -> Array:
    return np.broadcast_to(features(stage)[name].values, stage.actual.shape)


@lru_cache(maxsize=1)
def _flattened(stage: Stage) -> dict[str, Array]:
    return {name: _values(stage, name).ravel() for name in features(stage)}


def holds(conditions: tuple[Condition, ...], stage: Stage) -> Array:
    """Where all the conditions hold."""
    found = np.ones(stage.actual.shape, bool)
    for condition in conditions:
        found &= (
            condition.test(features(stage)[condition.name].values)
            if condition.name in features(stage)
            else False
        )
    return found


def _span(feature: Feature, low: int | None, high: int | None) -> Condition:
    assert feature.show
    ends = [
        f"{word} {feature.show(end)}" for word, end in (("from", low), ("up to", high)) if end is not None
    ]
    words = feature.show(low) if low is not None and low == high else " ".join(ends)
    cost = feature.cost + 0.1 * (len(ends) == 2 and low != high)
    return Condition(
        feature.name,
        f"{feature.name} {words}",
        cost,
        lambda v: (v >= (low or 0)) & (v <= (v.max() if high is None else high)),
        one_value=low == high,
    )


def _around(feature: Feature, good: Array) -> Iterator[Condition]:
    """The conditions on one feature that hold for all of its values in `good`."""
    if feature.show is None:
        if good.all():
            yield Condition(feature.name, feature.name, feature.cost, lambda values: values)
        return
    low, high = int(good.min()), int(good.max())
    if feature.ordered and low != high:
        yield from (_span(feature, low, None), _span(feature, None, high))
    if feature.ordered or len(members := np.unique(good)) == high - low + 1:
        yield _span(feature, low, high)
    elif len(members) <= _FEW:
        words = f"{feature.name} {' or '.join(map(feature.show, members.tolist()))}"
        yield Condition(feature.name, words, feature.cost + 0.2, lambda values: np.isin(values, members))


def _cleanest_span(feature: Feature, good: Array, bad: Array) -> Condition | None:
    """The span with the most of `good` and none of `bad`."""
    walls, good = np.sort(bad), np.sort(good)
    gaps = np.searchsorted(walls, good)
    clear = walls[gaps.clip(max=len(walls) - 1)] != good
    if not clear.any():
        return None
    chosen = good[clear & (gaps == np.bincount(gaps[clear]).argmax())]
    return _span(feature, int(chosen.min()), int(chosen.max()))


def _separating(
    known: dict[str, Feature], good: dict[str, Array], bad: dict[str, Array]
) -> tuple[Condition, ...] | None:
    """The cheapest one or two conditions that hold for all that is good, and together for nothing bad."""
    options = [
        (c, c.test(bad[c.name])) for name, feature in known.items() for c in _around(feature, good[name])
    ]
    options = [(condition, np.packbits(left)) for condition, left in options if not left.all()]
    found: list[tuple[Condition, ...]] = [(condition,) for condition, left in options if not left.any()]
    pairs = itertools.combinations(options, 2)
    found += [(a, b) for (a, left), (b, right) in pairs if a.name != b.name and not (left & right).any()]
    return min(found, key=lambda conditions: sum(c.cost for c in conditions), default=None)


def fit_conditions(stage: Stage, mended: Array, spoiled: Array, sizes: bool) -> tuple[Condition, ...] | None:
    """Conditions that take in all that is `mended` or else as much as one can, and nothing `spoiled`.

    sizes: whether a range of sizes may be one.
    """
    if not spoiled.any():
        return ()
    known = {name: feature for name, feature in features(stage).items() if sizes or not feature.is_size}
    flat, places = _flattened(stage), (np.flatnonzero(mended), np.flatnonzero(spoiled))
    good, bad = ({name: flat[name].take(at) for name in known} for at in places)
    if whole := _separating(known, good, bad):
        return whole
    parts = [
        Condition(n, n, f.cost, lambda values: values)
        for n, f in known.items()
        if f.show is None and not bad[n].any()
    ]
    parts += filter(
        None, (_cleanest_span(f, good[n], bad[n]) for n, f in known.items() if f.show and f.ordered)
    )
    best = max(parts, key=lambda c: (int(c.test(good[c.name]).sum()), -c.cost), default=None)
    return (best,) if best and best.test(good[best.name]).any() else None


def lie_apart(stage: Stage, some: Array, others: Array) -> bool:
    """Whether one or two conditions hold for all of `some` results, and for none of the `others`."""
    ones, twos = ({name: _values(stage, name)[at] for name in features(stage)} for at in (some, others))
    return _separating(features(stage), ones, twos) is not None


def common_conditions(stage: Stage, wrong: Array) -> list[Condition]:
    """Conditions that all these results meet, and that most others do not: the narrowest first."""
    found = []
    for name, feature in features(stage).items():
        values = _values(stage, name)
        shares = [(float(c.test(values).mean()), c) for c in _around(feature, values[wrong])]
        # A single result meets a narrow condition on anything, which says nothing.
        if shares and (feature.cost < 1.7 or wrong.sum() > _FEW):
            found.append(min(shares, key=lambda pair: pair[0]))
    return [condition for share, condition in sorted(found, key=lambda pair: pair[0]) if share < 0.6]
