"""Faults in a block's amax and in the tensor's: what they miss, misread or let in."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from ...floats import FLOAT32, INFINITY, Array, bits_of
from ...reference.blocks import Steps, block_amax, block_extreme, block_maximum, block_minimum, magnitudes
from ...reference.trace import Trace
from ..sample import Calls, Fault, Trait
from .measuring import Measurements, commonest, number, spans

# Takes rows of float32 numbers, and gives in each row the magnitudes whose largest is taken.
Selection = Callable[[Array], Array]


def _pairs(x: Array) -> Array:
    return magnitudes(x)[:, : x.shape[1] // 2 * 2].reshape(len(x), -1, 2)


def _by_exponent(x: Array) -> Array:
    return np.take_along_axis(magnitudes(x), (magnitudes(x) >> 23).argmax(axis=1)[:, None], axis=1)


def _masked(keep: int, x: Array) -> Array:
    return magnitudes(x) & np.uint32(keep)


def _below(limit: int, x: Array) -> Array:
    return magnitudes(x) * (magnitudes(x) < limit)


def _misreadings(what: str) -> Iterator[tuple[str, float, Selection]]:
    """Those that do not depend on where an element lies."""
    known: dict[str, Selection] = {
        "ignores negative elements": lambda x: magnitudes(x) * ~np.signbit(x),
        "ignores positive elements": lambda x: magnitudes(x) * np.signbit(x),
        "is the size of the greatest signed element": lambda x: magnitudes(x.max(axis=1, keepdims=True)),
        "is taken on bits that still have their sign": lambda x: magnitudes(
            bits_of(x).max(axis=1, keepdims=True).view(FLOAT32)
        ),
        "is the smallest magnitude": lambda x: magnitudes(x).min(axis=1, keepdims=True),
        "compares exponents only, and keeps the first of equals": _by_exponent,
        "compares exponents only, and keeps the last of equals": lambda x: _by_exponent(x[:, ::-1]),
        "is the second largest magnitude": lambda x: np.sort(magnitudes(x), axis=1)[:, -2:-1],
        "loses its mantissa": partial(_masked, INFINITY),
    }
    yield from ((f"{what} {words}", 1.4, select) for words, select in known.items())
    for bit in range(31):
        yield f"{what} reads bit {bit} of each float32 as 0", 2.2, partial(_masked, 2**31 - 1 - 2**bit)


def _ignored_lanes(seen: Measurements, key: Selection = magnitudes) -> Iterator[tuple[str, float, Array]]:
    """Sets of lanes that may be missed in looking for the largest `key`."""
    stage, width = seen.stage.source or seen.stage, seen.stage.sample.batch.signature.shape[-1]
    trace, wrong = (
        (seen.run, seen.wrong)
        if (seen.wrong != seen.stage.wrong).any()
        else (stage.reference[0], stage.wrong)
    )
    sizes = key(trace["x"][wrong.any(axis=1)])
    lanes, tops = np.arange(sizes.shape[1]), sizes.argmax(axis=1)
    lane, failed = commonest(tops)[0], np.unique(tops)
    yield f"lane {lane}", 1.5, lanes == lane
    yield "the second half of the block", 1.5, 2 * lanes >= len(lanes)
    yield "the first half of the block", 1.5, 2 * lanes < len(lanes)
    yield "odd lanes", 1.5, lanes % 2 == 1
    yield "even lanes", 1.5, lanes % 2 == 0
    yield "every lane but the first", 1.5, lanes > 0
    for bit in range(1, len(lanes).bit_length() - 2):
        yield from (
            (f"the lanes whose number has bit {bit} at {v}", 1.8, lanes >> bit & 1 == v) for v in (0, 1)
        )
    for period in (2, 4, 8) if len(lanes) > 8 else ():
        if period > 2:
            yield f"the lanes j with j % {period} = {lane % period}", 2, lanes % period == lane % period
        run = lanes // (len(lanes) // period) == lane // (len(lanes) // period)
        yield f"lanes {spans(lanes[run])}", 2, run
    if width < len(lanes):
        yield f"row {lane // width}", 1.5, lanes // width == lane // width
        yield f"column {lane % width}", 1.5, lanes % width == lane % width
    if 1 < len(failed) < len(lanes) <= 256:
        step = np.unique(np.diff(failed))
        regular = len(step) == 1 and step[0] > 1 and len(failed) > 4
        listed = f"{failed[0]}, {failed[1]} and so on to {failed[-1]}" if regular else spans(failed)
        yield f"lanes {listed}", 2.5, np.isin(lanes, failed)


def _with_minima(first: Sequence[int], wrong: Sequence[int], x: Array) -> Array:
    """A tree with a level for each bit of a lane's number. The `wrong` levels come after the `first`."""
    sizes = magnitudes(x).reshape(len(x), *[2] * (x.shape[1].bit_length() - 1))
    for bits, join in ((first, np.maximum), (wrong, np.minimum)):
        for bit in bits:
            sizes = join(*np.split(sizes, 2, axis=-1 - bit))
    return sizes.reshape(len(x), -1)


def _trees(levels: int) -> Iterator[tuple[str, float, Selection]]:
    """Trees of comparators in which a run of levels takes the smaller."""
    for low, high in itertools.combinations(range(levels + 1), 2):
        apart = f"{2**low}{f' to {2 ** (high - 1)}' * (high > low + 1)}"
        words = f"amax takes the smaller where it joins lanes that are {apart} apart"
        # A thread may go through its own run of lanes, and then join the others' in either order.
        firsts = [(*range(n), *range(high, levels)) for n in range(low + 1)]
        firsts += [(*range(n), *range(m, low)) for n in range(low + 1) for m in (n, low)]
        if high == low + 1:
            firsts += [(*range(n), *range(m, levels)) for n in (0, low) for m in range(high, levels)]
        for extra, first in enumerate(dict.fromkeys(firsts)):
            yield words, 1.7 + (high - low + extra) / 100, partial(_with_minima, first, range(low, high))


def _amax_of(select: Selection, _: Array, run: Trace) -> Array:
    largest: Array = select(run["x"]).max(axis=1, keepdims=True, initial=0).view(FLOAT32)
    return largest


def block_maxima(seen: Measurements) -> Iterator[Fault]:
    """An amax that misses some lanes, a sign or a bit, or that is no maximum."""
    if "a" not in seen.stage.hooked:
        return
    options: list[tuple[str, float, Selection]] = [
        *_misreadings("amax"),
        ("amax skips a NaN", 1, partial(_below, INFINITY + 1)),
        ("amax skips a NaN and an infinity", 1.05, partial(_below, INFINITY)),
        ("amax skips an infinity", 1, lambda x: magnitudes(x) * ~np.isinf(x)),
    ]
    if seen.stage.sample.batch.signature.lanes > 1:
        options += [
            (f"amax ignores {words}", cost, partial(lambda keep, x: magnitudes(x)[:, keep], ~lanes))
            for words, cost, lanes in _ignored_lanes(seen)
        ]
        options += [
            ("amax takes the smaller of each two neighbouring lanes", 1.4, lambda x: _pairs(x).min(axis=2)),
            (
                "amax is the smallest of the maxima of neighbouring lanes",
                1.4,
                lambda x: _pairs(x).max(axis=2).min(axis=1, keepdims=True),
            ),
        ]
        lanes = seen.stage.sample.batch.signature.lanes
        options += _trees(lanes.bit_length() - 1) if lanes.bit_count() == 1 and lanes <= 256 else ()
    for words, cost, select in options:
        yield Fault(
            words,
            cost,
            "a",
            partial(_amax_of, select),
            family="lanes" if cost == 2.5 else words,
            traits=Trait.MECHANISM,
        )
    for name in filter(lambda name: name.startswith("amax of "), seen.stage.sample.facts):
        words = name.replace(" of ", " takes in ", 1)
        yield Fault(
            words,
            1.5 + len(words) / 1000,
            "a",
            partial(_with_neighbours, name),
            family=words,
            traits=Trait.MECHANISM | Trait.NOT_ALONE,
        )


def _with_neighbours(name: str, a: Array, run: Trace) -> Array:
    return np.asarray(np.maximum(bits_of(a), run.given["facts"][name][:, None])).view(FLOAT32)


_STATISTICS: dict[str, tuple[str, Selection, Selection]] = {
    "lo": ("the minimum", block_minimum, np.negative),
    "hi": ("the maximum", block_maximum, np.positive),
    "m": ("m, the element of the largest magnitude,", block_extreme, magnitudes),
}


def _signed_extreme(negative: bool, x: Array) -> Array:
    lo, hi = block_minimum(x), block_maximum(x)
    return np.where(-lo >= hi if negative else -lo > hi, lo, hi) + np.float32(0)


def _other_statistics() -> Iterator[tuple[str, str, Selection]]:
    among = "among elements of the largest magnitude, m is"
    yield "m", f"{among} the last, not the first", lambda x: block_extreme(x[:, ::-1])
    yield "m", f"{among} the positive one, not the first", partial(_signed_extreme, False)
    yield "m", f"{among} the negative one, not the first", partial(_signed_extreme, True)
    yield "m", "m is the block's maximum", block_maximum
    yield "m", "m is the block's minimum", block_minimum
    yield (
        "m",
        "m is the element of the least magnitude",
        lambda x: np.take_along_axis(x, magnitudes(x).argmin(1)[:, None], 1),
    )
    yield (
        "m",
        "in a block of zeros, m is the first, with its sign",
        lambda x: np.where(block_amax(x) == 0, x[:, :1], block_extreme(x)),
    )
    yield "lo", "the block's minimum is taken as -amax", lambda x: -block_amax(x)
    yield "lo", "the block's minimum is taken as 0", lambda x: np.zeros_like(x[:, :1])
    yield "lo", "the block's minimum is taken as its maximum", block_maximum
    yield "lo", "the block's minimum is at most 0", lambda x: np.minimum(block_minimum(x), 0)
    yield "hi", "the block's maximum is taken as amax", block_amax
    yield "hi", "the block's maximum is taken as 0", lambda x: np.zeros_like(x[:, :1])
    yield "hi", "the block's maximum is taken as its minimum", block_minimum
    yield "hi", "the block's maximum is at least 0", lambda x: np.maximum(block_maximum(x), 0)
    for name, first in (("lo", np.argmin), ("hi", np.argmax)):
        words = f"{_STATISTICS[name][0]} is the first of +0 and -0"
        yield name, words, partial(lambda f, x: np.take_along_axis(x, f(x, axis=1)[:, None], 1), first)


def block_statistics(seen: Measurements) -> Iterator[Fault]:
    """A minimum, a maximum or an m (§3.13) that is another element, or that misses some lanes."""
    used = {*seen.stage.hooked} & getattr(seen.run.scheme, "quantizing_names", set())
    options = [(name, words, 1.2, select) for name, words, select in _other_statistics() if name in used]
    for name, (noun, select, key) in _STATISTICS.items():
        for words, cost, lanes in _ignored_lanes(seen, key) if name in used else ():
            kept = partial(lambda f, keep, x: f(x[:, keep]), select, ~lanes)
            options += [(name, f"{noun} ignores {words}", cost, kept)] * (not lanes.all())
    for name, words, cost, select in options:
        hook = partial(lambda f, _, run: f(run["x"]), select)
        family = f"{name} lanes" if cost == 2.5 else words
        yield Fault(words, cost, name, hook, family=family, traits=Trait.MECHANISM)


_PARTS = {
    "ignores the first {}": np.s_[1:],
    "ignores the last {}": np.s_[:-1],
    "ignores odd {}s": np.s_[::2],
    "ignores even {}s": np.s_[1::2],
    "reads the first {} only": np.s_[:1],
    "reads the last {} only": np.s_[-1:],
    "ignores the first two {}s": np.s_[2:],
    "ignores the last two {}s": np.s_[:-2],
}


def _tensor_selections(width: int, by_row: bool) -> Iterator[tuple[str, float, Selection]]:
    """Each takes a call's matrix, with zeros for what is not finite."""
    for words, cost, select in _misreadings("A"):
        yield words, cost, partial(lambda f, x: f(x.reshape(1, -1)), select)
    lines: dict[str, Selection] = {
        "row": magnitudes,
        "column": lambda x: magnitudes(x).T,
        "element": lambda x: magnitudes(x).reshape(-1, 1),
        "block": lambda x: magnitudes(x).reshape(-1, width),
        "lane": lambda x: magnitudes(x).reshape(-1, width).T,
    }
    for extra, (name, lined) in enumerate(list(lines.items())[2 * by_row :]):
        for words, part in _PARTS.items():
            yield f"A {words.format(name)}", 1.5 + extra / 100, partial(lambda f, s, x: f(x)[s], lined, part)
        yield f"A is the smallest of the {name}s' maxima", 1.6, partial(lambda f, x: f(x).max(1).min(), lined)
        yield f"A is the largest of the {name}s' minima", 1.6, partial(lambda f, x: f(x).min(1), lined)
    for field in range(128, 255) if not by_row else ():  # rows are many
        yield f"A ignores magnitudes from {number(2.0 ** (field - 127))} on", 2, partial(_below, field << 23)
    yield "A ignores subnormals", 1.4, lambda x: magnitudes(x) - _below(1 << 23, x)


@lru_cache(maxsize=1)
def _tensor_amaxes(calls: Calls, width: int, by_row: bool) -> list[tuple[str, float, Array]]:
    """For each fault, the A of every call."""
    finite = [np.where(np.isfinite(x), x, 0) for x in calls.inputs]
    found = [
        (w, cost, [np.max(f(x), initial=0) for x in finite])
        for w, cost, f in _tensor_selections(width, by_row)
    ]
    for words, select in (
        ("A takes in a NaN and an infinity", magnitudes),
        ("A takes in an infinity", partial(_below, INFINITY + 1)),
        ("A takes in a NaN", lambda x: magnitudes(x) * ~np.isinf(x)),
    ):
        found.append(
            (f"{words}, where §3.3 takes finite elements only", 1, [select(x).max() for x in calls.inputs])
        )
    return [(words, cost, np.array(each, np.uint32).view(FLOAT32)) for words, cost, each in found]


def tensor_maxima(seen: Measurements) -> Iterator[Fault]:
    """An A that misses some rows, columns, signs or sizes, or that is not finite."""
    sample, signature = seen.stage.sample, seen.stage.sample.batch.signature
    if "A" not in seen.stage.hooked or sample.calls is None:
        return
    for words, cost, each in _tensor_amaxes(sample.calls, signature.shape[-1], signature.has_row_global):
        yield Fault(
            words,
            cost,
            "A",
            partial(lambda own, _, run: own[run.given["facts"]["extent"], None], each),
            family=words,
            traits=Trait.MECHANISM,
        )
        if "takes in" in words:  # such an A may get past the guard on g as well
            hook = partial(
                lambda own, _, run: _unguarded_g(own[run.given["facts"]["extent"], None], run), each
            )
            yield Fault(words, cost + 0.01, "g", hook, family=words)


def _unguarded_g(amax: Array, run: Trace) -> Array:
    """The recipe's expression for g, without the guard of §3.10's first step."""
    g: Array = Steps(run.scheme, run.dtype, np.float32(1), amax).value(run.scheme.global_scale)
    return g


MEASURED = (block_maxima, block_statistics, tensor_maxima)
