"""The slips in a cast, or in a scale of powers of two, that come nearest to a target's codes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...floats import FLOAT32, Array, bits_of
from ...formats import Format
from ...reference.casts import code_values, round_magnitude
from .designs import CASTS, SCALES
from .formulas import Formula, whole
from .slips import Known, Program, Site, Slip, results, run, sites

_FINALISTS, _ALIKE = 48, 6
_CHUNK = 2**15
_LIMITS = (31, 25, 26, 62)
# What may become of a magnitude and a sign, given the last finite code and the sign bit.
_ENDINGS: tuple[Callable[[Array, Array, int, int], Array], ...] = (
    lambda size, sign, last, _: np.minimum(size, last) | sign,
    lambda size, sign, *_: size | sign,
    lambda size, sign, *_: size + sign,
    lambda size, sign, _, bit: size & (bit - 1) | sign,
    lambda size, sign, last, _: size.clip(0, last) | sign,
    lambda size, sign, last, _: np.minimum(size & 0xFFFFFFFF, last) | sign,
    lambda size, sign, last, _: np.minimum(size, last) + sign,
)
Counter = Callable[[Array], Array]  # takes codes, and counts along the last axis those that are wrong


def constants_of(fmt: Format) -> dict[str, Any]:
    """What every design knows of a format."""
    table = code_values(fmt).astype(np.float64)
    levels = table[: fmt.max_code + 1]
    return {
        **{"format_m": fmt.mantissa_bits, "format_bias": fmt.bias, "width": fmt.bits},
        **{"sign_bit": fmt.sign_bit, "last": fmt.max_code, "top": fmt.max, "nan": np.nan, "infinity": np.inf},
        "value_of": lambda code: levels.take(whole(code) % len(levels)),
        "value_from_the_end": lambda code: levels[::-1].take(whole(code) % len(levels)),
        "entry": lambda code: table.take(whole(code) % len(table)),
        "entry_from_the_end": lambda code: table[::-1].take(whole(code) % len(table)),
        "code_below": lambda size: np.searchsorted(levels[1:], size, "right"),
    }


def _for_a_cast(fmt: Format, y: Array, codes: Array, clamps: bool = True, limit: int = 31) -> Known:
    return constants_of(fmt) | {
        "input": np.abs(y).astype(np.float64),
        "negative": whole(np.signbit(y)),
        "magnitude": whole(codes) & (fmt.sign_bit - 1),
        "ceiling": fmt.max if clamps else np.inf,
        "limit": limit,
    }


def _ended(fmt: Format, signed: bool, result: Array, known: Known, ending: int) -> Array:
    sign = known["negative"] * fmt.sign_bit
    codes = whole(result) if signed else _ENDINGS[ending](whole(result), sign, fmt.max_code, fmt.sign_bit)
    return codes.astype(np.uint8) & np.uint8(2**fmt.bits - 1)


@dataclass(frozen=True, eq=False)
class SlippedCast:
    """A slip, and the choices that make no difference to a cast without one."""

    fmt: Format
    slip: Slip
    clamps: bool
    limit: int
    ending: int

    @property
    def words(self) -> str:
        return self.slip.words(_for_a_cast(self.fmt, np.ones(1), np.ones(1), self.clamps, self.limit))

    def __call__(self, y: Array, right: Array) -> Array:
        """The codes of `y`, given the right ones."""
        flat, codes = y.ravel(), np.array(right).ravel()
        for start in range(0, len(flat), _CHUNK):
            part = slice(start, start + _CHUNK)
            known = _for_a_cast(self.fmt, flat[part], codes[part], self.clamps, self.limit)
            codes[part] = _ended(
                self.fmt, self.slip.design.signed, self.slip.result(known), known, self.ending
            )
        found = codes.reshape(y.shape)
        return found if self.slip.design.signed else np.where(np.isnan(y), right, found)


@lru_cache(maxsize=4)
def _cast_sites(fmt: Format) -> list[Site]:
    levels = code_values(fmt)[: fmt.max_code + 1]
    y = np.concatenate([levels[:-1] + part * np.diff(levels) for part in (0, 0.25, 0.5, 0.75)]).astype(
        FLOAT32
    )
    right = round_magnitude(y, fmt, "ties_even")
    return sites(CASTS, _for_a_cast(fmt, y, right), lambda _, codes: bool((codes == right).all()))


def _best(scored: Sequence[tuple[Site, Array]], count: int) -> list[Slip]:
    """The slips with the least score, of which few share a line."""
    least = min((int(scores.min()) for _, scores in scored), default=0)
    near = [
        (int(scores[number]), site.slip(number))
        for site, scores in scored
        for number in np.flatnonzero(scores <= least + 4).tolist()
    ]
    alike: dict[Formula, list[Slip]] = {}
    for _, slip in sorted(near, key=lambda pair: (pair[0], pair[1].rarity)):
        if sum(map(len, alike.values())) == count:
            break
        if len(ways := alike.setdefault(slip.formula, [])) < _ALIKE:
            ways.append(slip)
    return [slip for ways in alike.values() for slip in ways]


def screen_casts(fmt: Format, y: Array, right: Array, wrong: Counter) -> list[Slip]:
    """The slips that give most of a target's codes for a few numbers."""
    known, scored = _for_a_cast(fmt, y, right), []
    for site, found in results(_cast_sites(fmt), known, len(y)):
        found, endings = whole(found), range(1 if site.design.signed else len(_ENDINGS))
        codes = np.stack([_ended(fmt, site.design.signed, found, known, ending) for ending in endings])
        scored.append((site, wrong(codes).min(axis=0)))
    return _best([pair for pair in scored if 4 * pair[1].min() < len(y)], _FINALISTS)


def completed(slip: Slip, fmt: Format, y: Array, right: Array, wrong: Counter) -> tuple[int, SlippedCast]:
    """The cast with a slip that gives most of a target's codes, after how many it does not give."""
    options, limits = [], _LIMITS if dict(slip.program).keys() & {"shift", "aligned"} else _LIMITS[:1]
    for clamps, limit in itertools.product((True, False), limits):
        known = _for_a_cast(fmt, y, right, clamps, limit)
        found = whole(slip.result(known))
        for ending in range(len(_ENDINGS)):
            count = int(wrong(_ended(fmt, slip.design.signed, found, known, ending)))
            options.append((count, SlippedCast(fmt, slip, clamps, limit, ending)))
    return min(options, key=lambda option: option[0])


def unguarded_cast(fmt: Format, nans: Array, wrong: Counter) -> Callable[[Array], Array]:
    """The cast without a slip, and without a test for NaN, that gives most of a target's codes for NaNs."""

    def codes(program: Program, ending: int, y: Array) -> Array:
        known = _for_a_cast(fmt, y, np.zeros(y.shape))
        return _ended(fmt, False, run(program, known)[program[-1][0]], known, ending)

    usual = dict.fromkeys(site.program for site in _cast_sites(fmt) if not site.design.signed)
    options = (partial(codes, program, ending) for program in usual for ending in range(len(_ENDINGS)))
    return min(options, key=lambda cast: int(wrong(cast(nans))))


def _for_a_scale(fmt: Format, divisor: float, amax: Array) -> Known:
    bits = int(bits_of(np.array([divisor], FLOAT32))[0])
    known = {"amax": amax.astype(np.float64), "emax": (bits >> 23) - 127, "edge": bits & 0x7FFFFF}
    return constants_of(fmt) | known


def slipped_scales(
    fmt: Format, divisor: float, amax: Array, right: Array, wrong: Counter
) -> Iterator[tuple[str, Callable[[Array], Array]]]:
    """The slips that give most of a target's scales: each in words, and as a function of amax."""
    known = _for_a_scale(fmt, divisor, amax)
    usual = sites(SCALES, known, lambda _, codes: bool((codes == right).all()))
    scored = [(site, wrong(whole(found) & 0xFF)) for site, found in results(usual, known, len(amax))]
    for slip in _best(scored, 12):

        def scales(a: Array, slip: Slip = slip) -> Array:
            return whole(slip.result(_for_a_scale(fmt, divisor, a))) & 0xFF

        yield slip.words(known), scales
