"""Functions from numbers to codes and back, and their flags (spec chapters 1 and 2, §6.1).

Each is named after a role, such as "element" or "scale", since a format's name is the user's text.
"""

import bisect
from dataclasses import dataclass

import numpy as np

from refquant.floats import FLOAT32, FLOAT_TYPES, QUIET_NAN, DType
from refquant.formats import Cast, Format
from refquant.reference.casts import code_values
from refquant.reference.flags import is_tiny

from .floats import SvFloat, float_bits, precision_of
from .text import SHARED, SvFile, number

# Whether to take the neighbour that is further from zero (§2.2).
_AWAY = {
    "ties_even": "half && (sticky || {odd})",
    "ties_away": "half",
    "ties_zero": "half && sticky",
    "toward_zero": "1'b0",
    "toward_positive": "(half || sticky) && !{sign}",
    "toward_negative": "(half || sticky) && {sign}",
    "to_odd": "(half || sticky) && !({odd})",
}


def _decoded_float(fmt: Format, name: str) -> list[str]:
    width, mantissa = fmt.bits - fmt.signed, fmt.mantissa_bits
    size, sign = f"code[{width - 1}:0]", f"code[{width}]" if fmt.signed else "1'b0"
    field = f"8'(code[{width - 1}:{mantissa}]) + {number(127 - fmt.bias, 8)}"
    fraction = f"code[{mantissa - 1}:0], " * (mantissa > 0) + f"{23 - mantissa}'d0"
    lines = [f"{name} = {{{sign}, {field}, {fraction}}};"]
    # The codes that are subnormal, in the format or in float32.
    low = min((fmt.has_zero + (fmt.emin < -126)) << mantissa, fmt.max_code + 1)
    known = {code: float_bits(fmt.magnitude(code)) for code in range(low)}
    if fmt.max_code < 2**width - 1:
        lines.append(f"if ({size} > {number(fmt.max_code, width)}) {name} = {{{sign}, 31'h7fc00000}};")
    if fmt.infinity_code is not None:
        known[fmt.infinity_code] = float_bits(np.inf)
    lines += [
        f"if ({size} == {number(code, width)}) {name} = {{{sign}, {number(bits, 31)}}};"
        for code, bits in known.items()
    ]
    if fmt.sign_bit == fmt.nan_code:
        lines.append(f"if (code == {number(fmt.sign_bit, fmt.bits)}) {name} = {number(QUIET_NAN, 32)};")
    return lines


def decode(design: SvFile, role: str, fmt: Format, code: str) -> SvFloat:
    """The float32 value of a code (§1.6)."""
    name, bits = f"rq_decode_{role}", fmt.bits
    if fmt.table:
        first, *others = (number(float_bits(value), 32) for value in fmt.table)
        lines = [f"{name} = {first};"]
        lines += [f"if (code == {number(c, bits)}) {name} = {value};" for c, value in enumerate(others, 1)]
    elif fmt.is_integer:
        sign = f"code[{bits - 1}]" if fmt.signed else "1'b0"
        size = f"{sign} ? -code : code" if fmt.signed else "code"
        lines = [f"{name} = rq_from_integer({sign}, {{{23 - bits}'d0, {size}}}, {number(-fmt.bias, 12)});"]
    else:
        lines = _decoded_float(fmt, name)
    design.define(name, "The value of a code [1.6].", 32, {"code": bits}, SHARED, *lines)
    return SvFloat(f"{name}({code})", precision_of(code_values(fmt)))


@dataclass(frozen=True)
class Encoder:
    """The functions of one cast from `source`, float32 or float64. Each method returns a function's name.

    They take y and, if the cast has a `random_width`, the random bits.
    """

    design: SvFile
    role: str
    cast: Cast
    source: DType = FLOAT32
    random_width: int | None = None

    @property
    def top(self) -> int:
        """The place of y's sign, and the width of its magnitude."""
        return 8 * self.source.itemsize - 1

    @property
    def sign(self) -> str:
        return f"y[{self.top}]"

    @property
    def width(self) -> int:
        """That of a magnitude code with no upper limit."""
        return FLOAT_TYPES[self.source.name][0] + 1

    @property
    def inputs(self) -> dict[str, int]:
        return {"y": self.top + 1} | ({"random": self.random_width} if self.random_width else {})

    def _size_is(self, relation: str, value: float) -> str:
        """A comparison of y's magnitude with a number."""
        return f"y[{self.top - 1}:0] {relation} {number(float_bits(value, self.source), self.top)}"

    def split(self) -> str:
        """{c, f} of §2.2. f is its first bit and whether any other is set, or else the bits that §2.7 needs.

        In a format without zero c is one more than the code, so that 0 is below them all.
        """
        fmt, name, (precision, bias) = (
            self.cast.format,
            f"rq_split_{self.role}",
            FLOAT_TYPES[self.source.name],
        )
        width, first, kept = self.width, bias + fmt.emin, self.random_width
        least, rest = precision - fmt.mantissa_bits, kept or precision + 2
        most = width + rest if kept else rest  # dropping more changes nothing
        fraction = "rest" if kept else f"rest[{rest - 1}], rest[{rest - 2}:0] != {rest - 1}'d0"
        return self.design.define(
            name,
            "A magnitude as {c, f}: the code at or below it, as if the format had no end, and the fraction "
            "of a step that is left [2.2]. "
            + ("f is cut short. " if kept else "f is its first bit, and whether any other is set. ")
            + "c is one more than the code. " * (not fmt.has_zero),
            width + (kept or 2),
            {"size": self.top},
            f"logic [11:0] field, binade, dropped;\nlogic [{width - 1}:0] steps;\nlogic [{rest - 1}:0] rest;",
            f"field = 12'(size[{self.top - 1}:{precision}]);",
            f"binade = field > 12'd{first} ? field - 12'd{first} : 12'd0;",
            f"dropped = field > 12'd{first} ? 12'd{least}"
            f" : 12'd{first + least} - (field == 12'd0 ? 12'd1 : field);",
            f"{{steps, rest}} = {{field != 12'd0, size[{precision - 1}:0], {rest}'d0}}"
            f" >> (dropped > 12'd{most} ? 7'd{most} : dropped[6:0]);",
            f"{name} = {{({width}'(binade) << {fmt.mantissa_bits}) + steps, {fraction}}};",
        )

    def magnitude(self) -> str:
        """The rounded magnitude code, with no upper limit."""
        fmt, name, width = self.cast.format, f"rq_magnitude_{self.role}", self.width
        split = f"{self.split()}(y[{self.top - 1}:0])"
        if bits := self.random_width:
            declared = f"logic [{bits - 1}:0] fraction;"
            lines = [f"{{lower, fraction}} = {split};", "away = fraction > ~random;  // their sum carries"]
        else:
            odd = "lower[0]" if fmt.has_zero else "!lower[0]"
            away = _AWAY[self.cast.rounding].format(odd=odd, sign="negative")
            parts = [part if part in away else f"unused_{part}" for part in ("half", "sticky")]
            declared = f"logic {', '.join(parts)};"
            lines = [f"{{lower, {', '.join(parts)}}} = {split};", f"away = {away};"]
        sign = "negative" if "negative" in lines[-1] else "unused_sign"
        lines.append(f"{name} = lower + {{{width - 1}'d0, away}};")
        if not fmt.has_zero:
            lines.append(f"if ({name} != {width}'d0) {name} = {name} - {width}'d1;")
        return self.design.define(
            name,
            f"The code of y's magnitude in the mode {self.cast.rounding}, with no upper limit "
            f"[{'2.7' if bits else '2.2'}].",
            width,
            self.inputs,
            SHARED,
            f"logic {sign}, away;\n{declared}\nlogic [{width - 1}:0] lower;\n{sign} = {self.sign};",
            *lines,
        )

    def _opening(self) -> list[str]:
        """Statements that set y's rounded `magnitude`, and the `limit` of that."""
        fmt, width = self.cast.format, self.width
        limit = f"{width}'d{fmt.max_code}"
        if fmt.has_zero and fmt.max_negative_magnitude != fmt.max_code:
            limit = f"{self.sign} ? {width}'d{fmt.max_negative_magnitude} : {limit}"
        return [
            f"logic [{width - 1}:0] magnitude, limit;",
            f"magnitude = {self.magnitude()}({', '.join(self.inputs)});",
            f"limit = {limit};",
        ]

    def _escapes(self) -> str:
        """Where a cast that does not saturate goes past the limit, to infinity or NaN (§2.3)."""
        fmt, rounding, infinite = self.cast.format, self.cast.rounding, self._size_is(">=", np.inf)
        outward = {
            "toward_positive": f"(!{self.sign} || {infinite})",
            "toward_negative": f"({self.sign} || {infinite})",
        }
        if rounding == "toward_zero" or (rounding == "to_odd" and fmt.max_code % 2):
            outward[rounding] = infinite
        conditions = ["magnitude > limit", outward.get(rounding), None if fmt.signed else f"!{self.sign}"]
        return " && ".join(filter(None, conditions))

    def _rank(self, value: float) -> str:
        """A number as an unsigned integer in the order of the values, like `rank` in `_look_up`."""
        size = float_bits(abs(value), self.source)
        return number(2**self.top + (-size if value < 0 else size), self.top + 1)

    def _ranked(self) -> str:
        """Statements that set y's `rank`. Both zeros have the same."""
        size = f"{{1'b0, y[{self.top - 1}:0]}}"
        return f"logic [{self.top}:0] rank;\nrank = {self._rank(0)} + ({self.sign} ? -{size} : {size});"

    def _look_up(self, name: str) -> list[str]:
        fmt, bits = self.cast.format, self.cast.format.bits
        of_nan = len(fmt.thresholds) if self.cast.nan == "max" else bisect.bisect_left(fmt.thresholds, 0)
        return [
            self._ranked(),
            f"{name} = {number(0, bits)};",
            *(
                f"if (rank > {self._rank(threshold)}) {name} = {number(code, bits)};  // {threshold:.9g}"
                for code, threshold in enumerate(fmt.thresholds, 1)
            ),
            f"if ({self._size_is('>', np.inf)}) {name} = {number(of_nan, bits)};  // [2.5]",
        ]

    def _rounded(self, name: str) -> list[str]:
        cast, fmt, bits = self.cast, self.cast.format, self.cast.format.bits
        lines = [*self._opening(), f"{name} = {bits}'(magnitude > limit ? limit : magnitude);  // [2.3]"]
        nan = [self._size_is(">", np.inf)]
        if not cast.saturate and fmt.infinity_code is not None:
            lines.append(f"if ({self._escapes()}) {name} = {number(fmt.infinity_code, bits)};")
        elif not cast.saturate and fmt.nan_code is not None:
            nan.append(f"({self._escapes()})")
        if not fmt.has_zero:
            nan.append(self._has_no_code())
        if fmt.is_integer:
            lines.append(f"if ({self.sign}) {name} = -{name};  // [1.5]")
        elif fmt.signed:
            signed = self.sign if fmt.has_negative_zero else f"{self.sign} && {name} != {bits}'d0"
            lines.append(f"{name}[{bits - 1}] = {signed};  // [2.4]")
        if fmt.nan_code is None:
            code = number(fmt.max_code if cast.nan == "max" else 0, bits)
        elif fmt.has_negative_zero:
            code = f"{{{self.sign}, {number(fmt.nan_code, bits - 1)}}}"
        else:
            code = number(fmt.nan_code, bits)
        return [*lines, f"if ({' || '.join(nan)}) {name} = {code};  // [2.5]"]

    def _has_no_code(self) -> str:
        """Where y's sign gives NaN in a format without zero (§2.6)."""
        if self.cast.saturate:
            return f"({self.sign} && {self._size_is('!=', 0)})"
        return f"{self.sign} || {self._size_is('==', 0)}"

    def encode(self) -> str:
        cast, name = self.cast, f"rq_encode_{self.role}"
        if cast.format.table:
            about, lines = "The number of the table's thresholds that lie below y [2.8].", self._look_up(name)
        else:
            about = f"The code of y: {cast.rounding}, {'' if cast.saturate else 'not '}saturating [2.1]."
            lines = self._rounded(name)
        return self.design.define(name, about, cast.format.bits, self.inputs, SHARED, *lines)

    def _tiny(self, tininess: str) -> str:
        """Where y is below the smallest normal value, as it is or after rounding (§6.1)."""
        kind = f"u{self.source.itemsize}"

        def limit(sign: int) -> str:
            def is_normal(size: int) -> bool:
                return not is_tiny(
                    np.array([sign << self.top | size], kind).view(self.source), self.cast, tininess
                )[0]

            return number(
                bisect.bisect(range(float_bits(np.inf, self.source)), False, key=is_normal), self.top
            )

        above, below = limit(0), limit(1)
        return f"y[{self.top - 1}:0] < " + (above if above == below else f"({self.sign} ? {below} : {above})")

    def flags(self, tininess: str) -> str:
        cast, fmt, name = self.cast, self.cast.format, f"rq_flags_{self.role}"
        quiet, invalid = FLOAT_TYPES[self.source.name][0] - 1, self._size_is(">=", np.inf)
        if fmt.table:
            entries = " &&\n  ".join(f"rank != {self._rank(value)}" for value in fmt.table)
            lines = [self._ranked(), f"invalid = {invalid};", f"inexact = !invalid &&\n  {entries};"]
            lines.append("{overflow, underflow} = 2'd0;")
        else:
            if fmt.nan_code is not None:
                invalid += f" && !y[{quiet}]"
            if fmt.infinity_code is not None and not cast.saturate:
                invalid += f" && ({self._size_is('>', np.inf)}{'' if fmt.signed else ' || ' + self.sign})"
            finite, lower = self._size_is("<", np.inf), "unused_lower" if fmt.has_zero else "lower"
            lines = [f"logic [1:0] fraction;\nlogic [{self.width - 1}:0] {lower};", *self._opening()]
            lines.append(f"{{{lower}, fraction}} = {self.split()}(y[{self.top - 1}:0]);")
            lines.append(f"invalid = {invalid};")
            changed = "fraction != 2'd0 || magnitude > limit"
            if not fmt.has_zero:
                lines.append(f"invalid = invalid || ({finite} && ({self._has_no_code()}));")
                changed += f" || lower == {self.width}'d0"
            lines.append(f"inexact = {finite} && !invalid && ({changed});")
            lines.append("overflow = inexact && magnitude > limit;")
            tiny = "1'b0" if fmt.is_integer else f"inexact && !overflow && {self._tiny(tininess)}"
            lines.append(f"underflow = {tiny};")
        return self.design.define(
            name,
            f"The flags of casting y, with tininess judged {tininess} rounding [6.1].",
            8,
            self.inputs,
            SHARED,
            "logic invalid, overflow, underflow, inexact;",
            *lines,
            f"{name} = {{3'd0, invalid, 1'b0, overflow, underflow, inexact}};",
        )
