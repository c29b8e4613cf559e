"""Matrix units, clause by clause (spec chapter 7), and the exact dot product (§6.4).

    a, b = Operand("float16", [0x3C00, 0xBC00, 0x0001]), Operand("float16", [0x3C00, 0x3C00, 0x3800])
    dot({"step": 16, "bits": 25, "rounding": "toward_zero"}, a, b)        Result(0x33000000, 0)
    exact_dot(a, b, output="float16")                                     Result(0, INEXACT | UNDERFLOW)

A record is a dict of the fields of §7.1, and is taken to be valid. A missing field has its default.
"""

import math
from fractions import Fraction
from types import SimpleNamespace
from typing import NamedTuple

from . import ieee
from .casts import _steps_up
from .formats import FORMATS, Format
from .ieee import FIELDS, ONE, Number, floor_log2, from_bits, power_of_two, remembered, to_bits

INEXACT, UNDERFLOW, OVERFLOW, INVALID = 0x01, 0x02, 0x04, 0x10  # §6.1
EMIN = {"float32": -126, "tf32": -126, "bfloat16": -126, "float16": -14}  # §7.2
LIMIT = {"float32": 2**128, "bfloat16": 2**128, "float16": 2**16}  # §7.4
ZERO, UNITY, NAN = Number(False), Number(False, Fraction(1)), Number(False, kind="nan")

DEFAULTS = {  # §7.1
    "kind": "fused",
    "step": None,
    "bits": None,
    "floor": None,
    "group": 1,
    "lanes": 1,
    "keep": None,
    "rounding": "ties_even",
    "overflow": "infinity",
    "zero": "exact",
    "nan": "ones",
    "flush": False,
    "widen": False,
    "reorder": False,
    "promote": None,
    "inputs": (),
    "scales": (),
    "outputs": (),
}
IEEE = DEFAULTS | {"overflow": "ieee", "zero": "ieee"}


class Operand(NamedTuple):
    """One row of K elements, as bit patterns.

    element: a Format, its name, or a key of EMIN. "tf32" is float32 whose low 13 bits are to be cleared.
    scales: one for each `block` elements. They are codes of `scale_format`, or bits where that is "float32".
    G: §6.3. None where the recipe has no g and its G is 1, for a g of 1 still calls for the epilogue.
    """

    element: Format | str
    words: list[int]
    scale_format: Format | str | None = None
    scales: list[int] | None = None
    block: int | None = None
    G: Fraction | None = None

    @property
    def has_narrow_scales(self):
        return self.scale_format not in (None, "float32")


class Result(NamedTuple):
    bits: int
    flags: int


class IntegerSum(NamedTuple):
    """`value` is left open where `special` is set."""

    value: int
    width: int
    special: bool

    @property
    def bits(self):
        return self.value % 2**self.width


class Term(NamedTuple):
    """A product (§7.3) or a group (§7.5). The exponents are None unless it is live."""

    value: Number
    exponent: int | None = None
    scales_exponent: int | None = None


def row_for(rows, a, b, output="float32"):
    """The first of some whole records that takes the operands and the output type, or None (§7.1)."""
    output = "float32" if _has_epilogue(a, b) else output  # §7.9

    def takes(row, x):
        inputs = ["float32" if name == "tf32" else _format(name) for name in row["inputs"]]
        scales = [name.partition("/") for name in row["scales"]]
        scales = [None if name == "none" else (_format(name), int(block)) for name, _, block in scales]
        own = (_format(x.scale_format), x.block) if x.has_narrow_scales else None
        return (not inputs or _format(x.element) in inputs) and (not scales or own in scales)

    for given in rows:
        row = DEFAULTS | given
        outputs = row["outputs"] or (["float32"] if row["kind"] == "late" else LIMIT)
        if takes(row, a) and takes(row, b) and output in outputs:
            return given
    return None


def dot(record, a, b, c_bits=0, output="float32", *, tininess="before"):
    """d and its flags (§7.3 to §7.10). `c_bits` has the output type."""
    record, flags = DEFAULTS | record, set()
    if "tf32" in record["inputs"]:  # §7.1
        a, b = (x._replace(element="tf32") if x.element == "float32" else x for x in (a, b))
    if _any_signalling(a, b, c_bits, output):
        flags.add(INVALID)
    if not a.words:  # §7.8, §7.9
        return Result(c_bits, sum(flags))
    c = from_bits(c_bits, output)
    if _has_epilogue(a, b):
        d = _epilogue(_Unit(record, "float32", tininess, flags), a, b, c)
        d = _Unit(IEEE, output, tininess, flags).add(d)
    else:
        unit = _Unit(record, output, tininess, flags)
        d = unit.whole(unit.products(a, b), unit.flushed(c, output))
    return Result(_word(d, output, record["nan"]), sum(flags))


def exact_dot(a, b, c_bits=0, output="float32", *, rounding="ties_even", tininess="before"):
    """§6.4 and §6.5, as one sum and one finish (§7.10). `c_bits` has the output type."""
    flags = {INVALID} if _any_signalling(a, b, c_bits, output) else set()
    unit = _Unit(DEFAULTS | {"rounding": rounding, "overflow": "ieee"}, output, tininess, flags)
    products = [unit.times(*u, *v) for u, v in zip(_real_factors(a), _real_factors(b), strict=True)]
    d = unit.add(*products, from_bits(c_bits, output))
    return Result(_word(d, output, "quiet"), sum(flags))


def integer_sum(a, b, width=None):
    """§7.11. The largest product is that of any two codes, so int8 counts with 128."""
    pairs = list(zip(_elements(a), _elements(b), strict=True))
    finite = [(x, y) for x, y in pairs if x.kind == y.kind == "finite"]
    us, vs = (_positive_magnitudes(_format(x.element)) for x in (a, b))
    total = sum(_signed(x) * _signed(y) for x, y in finite) / (min(us) * min(vs))
    least = int(len(pairs) * max(us) * max(vs) / (min(us) * min(vs))).bit_length() + 1
    if width is not None and width < least:
        raise ValueError(f"the sum needs {least} bits, not {width}")
    return IntegerSum(int(total), width or least, len(finite) < len(pairs))


def accepts(bound, result_bits, expected_bits, a, b, c_bits=0, output="float32"):
    """Whether a bound of that many bits accepts a result (§7.12)."""
    result, expected, c = (from_bits(word, output) for word in (result_bits, expected_bits, c_bits))
    if "nan" in (result.kind, expected.kind):
        return result.kind == expected.kind
    terms = [(*u, *v) for u, v in zip(_real_factors(a), _real_factors(b), strict=True)] + [(c,)]
    finite = [term for term in terms if all(x.kind == "finite" for x in term)]
    if len(finite) < len(terms) and "infinity" in (result.kind, expected.kind):
        return result == expected
    result, expected = (
        Number(x.negative, Fraction(LIMIT[output])) if x.kind == "infinity" else x for x in (result, expected)
    )
    largest = max((math.prod(x.magnitude for x in term) for term in finite), default=0)
    ulp = power_of_two(_exp(expected, EMIN[output]) - FIELDS[output][1])
    return abs(_signed(result) - _signed(expected)) <= power_of_two(-bound) * largest + ulp


class _Unit(SimpleNamespace):
    """A record at work in one output type. It adds to the set `flags`."""

    def __init__(self, record, output, tininess, flags):
        if tininess not in ("before", "after"):
            raise ValueError(f"unknown tininess {tininess!r}")
        super().__init__(**record, output=output, tininess=tininess, flags=flags)

    def cut(self, to_integer, x, e):
        """§7.2: chop with math.trunc, and down with math.floor."""
        if not _is_live(x):
            return x
        multiples = _signed(x) / power_of_two(e)
        if multiples.denominator == 1:
            return x
        self.flags.add(INEXACT)
        return _number(to_integer(multiples) * power_of_two(e))

    def flushed(self, x, fmt):
        """An element or a first c (§7.3)."""
        if not self.flush or x.kind != "finite":
            return x
        is_integer = isinstance(fmt, Format) and fmt.is_integer
        subnormal = x.magnitude < power_of_two(_emin(fmt, self.widen)) and not is_integer
        return ZERO if subnormal or x.is_zero else x

    def times(self, *factors):
        """An exact product, with the sign and the special cases of IEEE 754 (§7.3)."""
        kinds, negative = [x.kind for x in factors], sum(x.negative for x in factors) % 2 == 1
        if "nan" in kinds:
            return NAN
        if "infinity" not in kinds:
            return Number(negative, math.prod(x.magnitude for x in factors if x is not UNITY))
        if any(x.is_zero for x in factors):
            self.flags.add(INVALID)
            return NAN
        return Number(negative, kind="infinity")

    def factors(self, x):
        """For each position: the element, its scale, and the exp of each (§7.3)."""
        fmt = _format(x.element)
        for k, q in enumerate(_elements(x)):
            q, scale, scale_exp = self.flushed(q, fmt), UNITY, 0
            if x.has_narrow_scales:
                scale = _decode(x.scales[k // x.block], _format(x.scale_format))
                scale_exp = _exp(scale, _emin(_format(x.scale_format)))
            yield q, scale, _exp(q, _emin(fmt, self.widen)), scale_exp

    def products(self, a, b):
        """§7.3."""
        terms = []
        for (x, s, ex, es), (y, t, ey, et) in zip(self.factors(a), self.factors(b), strict=True):
            value = self.times(x, y, s, t)
            terms.append(Term(value, ex + ey + es + et, es + et) if _is_live(value) else Term(value))
        return terms

    def total(self, terms):
        """An exact sum (§7.4). A zero has no sign yet."""
        if any(x.kind == "nan" for x in terms):
            return NAN
        infinities = {x for x in terms if x.kind == "infinity"}
        if len(infinities) == 2:
            self.flags.add(INVALID)
            return NAN
        return infinities.pop() if infinities else _number(sum(_signed(x) for x in terms if x.magnitude))

    def rounded(self, s, e):
        """The magnitude of s, rounded to a multiple of 2^e."""
        multiple, f = divmod(s.magnitude / power_of_two(e), 1)
        return (multiple + _steps_up(self.rounding, multiple, f, s.negative, None)) * power_of_two(e)

    def finish(self, s, addends):
        """§7.4, with the flags of §7.10."""
        if s.kind != "finite":
            return s
        if s.is_zero:
            if self.rounding == "toward_negative":
                return Number(self.zero == "ieee" and not all(x == ZERO for x in addends))
            return Number(self.zero == "ieee" and all(x == Number(True) for x in addends))

        p, emin, limit = FIELDS[self.output][1], EMIN[self.output], LIMIT[self.output]
        n = min(p, self.keep or p)
        magnitude = self.rounded(s, _exp(s, emin) - n)
        if magnitude >= limit:
            self.flags |= {OVERFLOW, INEXACT}
            inward = self.rounding in ("toward_zero", "toward_positive" if s.negative else "toward_negative")
            if self.overflow == "saturate" or (self.overflow == "ieee" and inward):
                return Number(s.negative, limit * (1 - power_of_two(-n - 1)))
            return Number(s.negative, kind="infinity")
        if self.flush and magnitude < power_of_two(emin):
            magnitude = Fraction(0)
        if magnitude != s.magnitude:
            self.flags.add(INEXACT)
            size = s.magnitude if self.tininess == "before" else self.rounded(s, floor_log2(s.magnitude) - n)
            if size < power_of_two(emin):
                self.flags.add(UNDERFLOW)
        return ZERO if magnitude == 0 and self.zero == "plus" else Number(s.negative, magnitude)

    def add(self, *addends):
        return self.finish(self.total(addends), addends)

    def grouped(self, products):
        """One term from a group (§7.5)."""
        exponent = next((x.scales_exponent for x in products if x.exponent is not None), None)
        return Term(self.total([x.value for x in products]), exponent)

    def fused(self, products, c):
        """§7.5."""
        terms = products if self.group == 1 else [self.grouped(x) for x in _pieces(products, self.group)]
        exponents = [self.floor, *(x.exponent for x in terms)]
        exponents.append(_exp(c, EMIN[self.output]) if _is_live(c) else None)
        E = max((e for e in exponents if e is not None), default=None)
        values = [x.value for x in terms] + [c]
        if self.bits is not None and E is not None:
            values = [self.cut(math.trunc, x, E - self.bits) for x in values]
        return self.finish(self.total(values), [x.value for x in products] + [c])

    def late(self, products, c):
        """§7.6."""
        F, addends = self.bits, [x.value for x in products] + [c]
        values = [Number(x.negative, kind="infinity") if x.magnitude >= 2**128 else x for x in addends]
        if values != addends:
            self.flags |= {OVERFLOW, INEXACT}
        if any(x.kind != "finite" for x in values):
            return self.total(values)

        lanes = []
        for lane in range(self.lanes):
            if live := [x for x in products[lane :: self.lanes] if x.exponent is not None]:
                e = max(x.exponent for x in live)
                lanes.append((e, self.total([self.cut(math.trunc, x.value, e - F) for x in live])))
        P = max((e for e, _ in lanes), default=-math.inf)
        S = self.total([self.cut(math.floor, x, P - F) for _, x in lanes])
        E = max(P, _exp(c, -126))
        if self.lanes == 2 and _exp(c, -126) < E - F - 1 and not c.is_zero:
            self.flags.add(INEXACT)
            c = ZERO
        T = self.total([self.cut(math.floor, S, E - F - 8), self.cut(math.floor, c, E - F)])
        return self.finish(self.cut(math.floor, T, _exp(T, -126) - F - 7), addends)

    def tree(self, products, c):
        """§7.7."""
        values = [self.add(x.value) for x in products]
        while len(values) > 1:
            values = [self.add(*pair) if len(pair) == 2 else pair[0] for pair in _pieces(values, 2)]
        return self.add(values[0], c)

    def chain(self, products, c):
        for step in _pieces(products, self.step or len(products)):
            c = getattr(self, self.kind)(step, c)
        return c

    def whole(self, products, c):
        """§7.8."""
        if self.reorder:
            order = sorted(range(len(products)), key=lambda k: (k // 32, k % 4 >= 2))
            products = [products[k] for k in order]
        if self.promote is None:
            return self.chain(products, c)
        adder = _Unit(IEEE, self.output, self.tininess, self.flags)
        for piece in _pieces(products, self.promote):
            c = adder.add(c, self.chain(piece, ZERO))
        return c


def _has_epilogue(a, b):
    return any(x.scale_format == "float32" or x.G is not None for x in (a, b))


def _epilogue(unit, a, b, d):
    """§7.9, steps 1 to 4."""

    def factor(x, k):
        S = x.scales[k // x.block] if x.scale_format == "float32" else ONE
        return ieee.multiply(S, ONE if x.G is None else ieee.from_fraction(x.G))

    products, software = unit.products(a, b), _Unit(IEEE, "float32", unit.tininess, unit.flags)
    blocks = [x.block for x in (a, b) if x.scale_format == "float32"]
    starts = [k for k in range(len(products)) if k == 0 or any(k % block == 0 for block in blocks)]
    for start, end in zip(starts, [*starts[1:], len(products)], strict=True):
        t = unit.whole(products[start:end], ZERO)
        both = from_bits(ieee.multiply(factor(a, start), factor(b, start)))
        d = software.add(software.times(t, both), d)
    return d


def _format(fmt):
    return FORMATS.get(fmt, fmt)


@remembered
def _decode(word, fmt):
    if isinstance(fmt, Format):
        return fmt.value(word)
    return from_bits(word >> 13 << 13) if fmt == "tf32" else from_bits(word, fmt)


def _elements(x):
    fmt = _format(x.element)
    return [_decode(word, fmt) for word in x.words]


def _real_factors(x):
    """q, S and G at each position (§6.3)."""
    G = UNITY if x.G is None else _number(x.G)
    for k, q in enumerate(_elements(x)):
        yield q, _decode(x.scales[k // x.block], _format(x.scale_format)) if x.scale_format else UNITY, G


@remembered
def _positive_magnitudes(fmt):
    return [x.magnitude for x in map(fmt.value, range(2**fmt.bits)) if _is_live(x)]


def _is_signalling(word, fmt):
    """§6.1, §7.10."""
    if _decode(word, fmt).kind != "nan" or (isinstance(fmt, Format) and fmt.specials != "ieee"):
        return False
    m = fmt.mantissa_bits if isinstance(fmt, Format) else FIELDS["float32" if fmt == "tf32" else fmt][1]
    return not word >> (m - 1) & 1


def _any_signalling(a, b, c_bits, output):
    words = [(word, _format(x.element)) for x in (a, b) for word in x.words]
    return any(_is_signalling(word, fmt) for word, fmt in [*words, (c_bits, output)])


def _emin(fmt, widen=False):
    """§7.2."""
    if not isinstance(fmt, Format):
        return EMIN[fmt]
    if widen:
        return -14
    if fmt.is_integer:
        return fmt.mantissa_bits - fmt.bias
    return 1 - fmt.bias if fmt.has_zero else -fmt.bias


def _exp(x, emin):
    """§7.2. A zero has emin, as in §7.6."""
    return max(floor_log2(x.magnitude), emin) if x.magnitude else emin


def _is_live(x):
    return x.kind == "finite" and x.magnitude != 0


def _signed(x):
    return -x.magnitude if x.negative else x.magnitude


def _number(value):
    return Number(value < 0, abs(Fraction(value)))


def _pieces(items, length):
    return [items[start : start + length] for start in range(0, len(items), length)]


def _word(x, output, nan):
    """The bits of a result. A NaN has those of §7.4."""
    if x.kind != "nan":
        return to_bits(x, output)
    return 2 ** sum(FIELDS[output]) - 1 if nan == "ones" else to_bits(NAN, output)
