"""The general recipe, one block and one element at a time (§3.10, §3.11, §3.13 to §3.18).

A recipe is a dict with the fields of a recipe's file, and no `base`. Scales and zero points are codes, or the
bits of floats of the type that `storage` names. A and g are lists of float32 bits: one, or one for each row.
"""

import math
from fractions import Fraction
from typing import NamedTuple

from .casts import cast, decode, whole_steps
from .expressions import evaluate, parse, to_input_type
from .formats import get_format
from .ieee import (
    FIELDS,
    FLT_MAX,
    NAN,
    ONE,
    SIGN,
    Number,
    add,
    below,
    convert,
    from_bits,
    from_float,
    from_fraction,
    is_finite,
    is_nan,
    is_zero,
    multiply,
    power_of_two,
    rank,
)
from .recipes import finite_amax, tile

DEFAULTS = {
    "scale_rounding": "ties_even",
    "element_input": "x / nonzero(S, inf)",
    "rounding": "ties_even",
    "saturate": True,
    "zero_sign": "keep",
    "decode": "q * S",
}
ROOT_HALF = 0x3F3504F3


class NotFiniteError(ValueError):
    """A block holds a NaN or an infinity, and the scale format has no NaN (§3.14)."""


class Result(NamedTuple):
    """Row-major lists. What the recipe lacks is None."""

    codes: list[int]
    scales: list[int]
    scales_shape: tuple[int, ...]
    zero_points: list[int] | None
    global_scale: list[int] | None
    amax: list[int] | None


class _Outcome(NamedTuple):
    """One block under one scale. `symbols` are those that its elements were cast with."""

    scale: int
    zero_point: int | None
    codes: list[int]
    symbols: dict[str, int]


def storage(name, dtype):
    """The float type, or else the format, that `scale_format` or `zero_point_format` stands for (§3.14)."""
    if name == "input":
        return "float32" if dtype == "float64" else dtype
    return name if isinstance(name, str) and name in FIELDS else get_format(name)


def quantize(
    words,
    fields,
    *,
    shape=None,
    dtype="float32",
    block=None,
    amax=None,
    global_scale=None,
    scales=None,
    zero_points=None,
    random_bits=None,
    random_width=None,
):
    """Quantize a tensor, by default a single row. `block` replaces the recipe's and covers trailing axes."""
    recipe, shape = _Recipe(fields, dtype), (len(words),) if shape is None else tuple(shape)
    xs = [convert(word, dtype, "float32") for word in words]  # §3.1
    if fields.get("transform"):
        xs = transform(xs, fields["transform"], shape[-1], dtype)
    count, span = recipe.global_spans(shape)
    if fields.get("global_scale") and global_scale is None:
        amax = amax or [finite_amax(xs[row * span : (row + 1) * span]) for row in range(count)]
        global_scale = [recipe.global_scale(top) for top in amax]

    scales_shape, blocks = tile(len(xs), shape, block or recipe.block)
    codes, outcomes = [0] * len(xs), []
    for number, members in enumerate(blocks):
        outcome = recipe.quantize_block(
            [xs[i] for i in members],
            [None if random_bits is None else Fraction(random_bits[i], 2**random_width) for i in members],
            recipe.global_symbols(amax, global_scale, members[0] // span),
            None if scales is None else scales[number],
            None if zero_points is None else zero_points[number],
        )
        outcomes.append(outcome)
        for i, code in zip(members, outcome.codes, strict=True):
            codes[i] = code
    zero_points = [outcome.zero_point for outcome in outcomes] if fields.get("zero_point") else None
    scales = [outcome.scale for outcome in outcomes]
    return Result(codes, scales, scales_shape, zero_points, global_scale, amax)


def dequantize(q, fields, *, shape=None, block=None, input_dtype="float32", dtype="float32"):
    """The bits of each value of a Result, as `dtype` (step 8 of §3.10)."""
    recipe, shape = _Recipe(fields, input_dtype), (len(q.codes),) if shape is None else tuple(shape)
    _, span = recipe.global_spans(shape)
    words = [0] * len(q.codes)
    for number, members in enumerate(tile(len(words), shape, block or recipe.block)[1]):
        symbols = recipe.global_symbols(q.amax, q.global_scale, members[0] // span)
        symbols["S"] = _load(q.scales[number], recipe.scale_type)
        if q.zero_points is not None:
            symbols["z"] = _load(q.zero_points[number], recipe.zero_point_type)
        for i in members:
            value = recipe.value("decode", symbols | {"q": decode(q.codes[i], recipe.element)})
            words[i] = convert(NAN if is_nan(value) else value, "float32", dtype)
    return words


def transform(xs, signs, row_length, dtype="float32"):
    """x' of §3.18, by the sum that defines it."""
    n = len(signs)
    if row_length % n:
        raise ValueError(f"{n} does not divide {row_length}")
    halvings, odd = divmod(n.bit_length() - 1, 2)
    result = []
    for start in range(0, len(xs), n):
        run = xs[start : start + n]
        if not all(map(is_finite, run)):
            result += [NAN] * n
            continue
        # Every float32 is a whole number of 2^-149.
        units = [int(from_bits(x).signed * 2**149) * int(s + "1") for x, s in zip(run, signs, strict=True)]
        for j in range(n):
            total = sum(-unit if (i & j).bit_count() % 2 else unit for i, unit in enumerate(units))
            r = from_fraction(total * power_of_two(-149 - halvings))
            result.append(to_input_type(multiply(r, ROOT_HALF if odd else ONE), dtype))
    return result


def statistics(xs):
    """a, and those of §3.13, for a finite block."""
    a = finite_amax(xs)
    m = next(x for x in xs if x & ~SIGN == a) if a else 0
    return {"a": a, "lo": min(xs, key=rank), "hi": max(xs, key=rank), "m": m}


def _store(word, kind, rounding="ties_even"):
    """Step 3 of §3.10, and §3.14."""
    if kind == "float32":
        return word if is_finite(word) else word & SIGN | FLT_MAX
    return convert(word, "float32", kind) if isinstance(kind, str) else cast(from_bits(word), kind, rounding)


def _load(stored, kind):
    return convert(stored, kind, "float32") if isinstance(kind, str) else decode(stored, kind)


class _Recipe:
    """A recipe's steps, for one type of input."""

    def __init__(self, fields, dtype):
        self.fields, self.dtype = DEFAULTS | fields, dtype
        self.element = element = get_format(fields["element"])
        self.scale_type = storage(fields["scale_format"], dtype)
        self.zero_point_type = storage(fields.get("zero_point_format") or element, dtype)
        block = fields["block"]
        self.block = None if block == "tensor" else (block,) if isinstance(block, int) else tuple(block)
        least = element.words[0] if hasattr(element, "words") else from_fraction(element.least)
        self.constants = {
            "Q": from_fraction(element.largest),
            "P": from_fraction(power_of_two(element.emax)),
            "L": least,
        }

    def value(self, field, symbols):
        return evaluate(parse(self.fields[field]), self.constants | symbols, self.dtype)

    def global_spans(self, shape):
        """How many values of g there are, and how many elements each covers (§3.17)."""
        if self.fields.get("global_block") == "row":
            return math.prod(shape[:-1]), shape[-1]
        return 1, math.prod(shape)

    def global_symbols(self, amax, global_scale, row):
        """g and A. Where the caller gave g, A comes from it (§3.11)."""
        symbols = {name: words[row] for name, words in (("A", amax), ("g", global_scale)) if words}
        if not amax and self.fields.get("amax_from_global"):
            symbols["A"] = self.value("amax_from_global", symbols)
        return symbols

    def global_scale(self, amax):
        """Step 1."""
        g = self.value("global_scale", {"A": amax})
        return g if is_finite(g) and below(0, g) else ONE

    def quantize_block(self, xs, noises, symbols, scale, zero_point):
        """`scale` and `zero_point` are the caller's, or None."""
        if not all(map(is_finite, xs)):  # Step 5
            return self._under(self._nan_scale(), NAN, zero_point, xs, noises, symbols)
        symbols = symbols | statistics(xs)
        if scale is not None:  # §3.11
            return self._under(scale, _load(scale, self.scale_type), zero_point, xs, noises, symbols)
        texts = self.fields["scale_input"]
        first, *others = [
            self._under(*self._scale(parse(text), symbols), zero_point, xs, noises, symbols)
            for text in ([texts] if isinstance(texts, str) else texts)
        ]
        if not others:
            return first
        best, least = first, self._error(xs, first)  # §3.16
        for other in others:
            if below(error := self._error(xs, other), least):
                best, least = other, error
        return best

    def _nan_scale(self):
        """§3.3."""
        if isinstance(self.scale_type, str):
            return convert(NAN, "float32", self.scale_type)
        if self.scale_type.specials == "none":
            raise NotFiniteError
        return cast(from_bits(NAN), self.scale_type)

    def _scale(self, tree, symbols):
        """Steps 2 to 4: the stored scale, and t."""
        kind, rounding, symbols = self.scale_type, self.fields["scale_rounding"], self.constants | symbols
        if isinstance(tree, tuple) and tree[0] == "exact":
            a, divisor = (from_bits(evaluate(operand, symbols)).magnitude for operand in tree[1][1:])
            return cast(Number(False, a / divisor), kind, rounding), None
        t = evaluate(tree, symbols, self.dtype)
        t = 0 if is_nan(t) else t
        scale, instead = _store(t, kind, rounding), self.fields.get("zero_scale")
        if instead and is_zero(_load(scale, kind)):
            scale = _store(from_float(2.0 ** -FIELDS[kind][1] if instead == "epsilon" else instead), kind)
        return scale, t

    def _under(self, scale, t, zero_point, xs, noises, symbols):
        """§3.15, and steps 6 and 7."""
        symbols = symbols | {"t": t, "S": _load(scale, self.scale_type)}
        marked = is_nan(symbols["S"])
        if self.fields.get("zero_point"):
            if zero_point is None:
                u = NAN if marked else self.value("zero_point", symbols)
                zero_point = _store(0 if is_nan(u) else u, self.zero_point_type)
            symbols["z"] = _load(zero_point, self.zero_point_type)
        codes = [0 if marked else self._code(x, noise, symbols) for x, noise in zip(xs, noises, strict=True)]
        return _Outcome(scale, zero_point, codes, symbols)

    def _code(self, x, noise, symbols):
        element, rounding = self.element, self.fields["rounding"]
        word, adds = self.value("element_input", symbols | {"x": x}), self.fields.get("adds_zero_point")
        y = from_bits(add(word, symbols["z"]) if adds and not element.is_integer else word)
        if y.kind == "nan":
            return 0
        if adds and element.is_integer and y.kind == "finite":
            total = whole_steps(y, element, rounding, noise).signed + from_bits(symbols["z"]).signed
            return cast(Number(total < 0, abs(total)), element)
        code = cast(y, element, rounding, self.fields["saturate"], noise=noise)
        if not element.has_negative_zero or code % element.magnitude_codes:
            return code
        negative = {
            "keep": y.negative,
            "below_zero": y.signed < 0,
            "not_above_zero": y.signed <= 0,
            "positive": False,
        }[self.fields["zero_sign"]]
        return negative * element.magnitude_codes

    def _error(self, xs, outcome):
        total = 0
        for x, code in zip(xs, outcome.codes, strict=True):
            total = add(
                total, self.value("error", outcome.symbols | {"x": x, "q": decode(code, self.element)})
            )
        return total
