"""Which vector code of steps.h gives a form's bits, and for how long a step.

RQ_PLANES          the planes of a slot (panels.h)
RQ_HEADROOM        a term is below 2**(its exponent + this)
RQ_FLOAT32_TERMS   whether float32 has the digits of a term: a product, or the sum of a group
RQ_INT32_TERMS     how many cut terms an int32 holds beside c, or 0 to add them in float64
"""

import math
from dataclasses import dataclass
from fractions import Fraction

from refquant.accumulators import Accumulator, Input

from ..kernels.products import Form, extent, headroom

# A step's operands are held decoded, so this bounds the memory of a thread.
LONGEST_STEP = 2**16
# Whole numbers of this many bits add exactly in float64, and simd.h can round them.
_WIDE_BITS = 51


@dataclass(frozen=True)
class FastPath:
    """`macros` precede the vector code, which takes steps of up to `longest` products."""

    macros: str
    longest: int


def _digits(operand: Input, unit: Accumulator) -> list[int]:
    """The significant bits of an element, and of its scale unless that is a power of two."""
    element = (
        11 if operand.element == "float32" and unit.truncates_to_tf32 else extent(operand.element).digits
    )
    return [n for n in (element, extent(operand.scale_format).digits if operand.scale_format else 1) if n > 1]


def fast_path(form: Form) -> FastPath | None:
    """None if only scalar code will do."""
    unit, room = form.unit, headroom(form)
    a, b = _digits(form.a, unit), _digits(form.b, unit)
    if max(sum(a), sum(b)) > 24:
        return None
    digits, longest, in_int32 = sum(a + b), LONGEST_STEP, 0
    if unit.group > 1:
        digits = round(form.a.span + form.b.span) + (unit.group - 1).bit_length()
    if unit.bits:
        spare = _WIDE_BITS - unit.bits - room - 8 * (unit.kind == "late")
        if spare < 2 or room > 100:
            return None
        longest = min((2**spare - 1) * unit.group, longest)
        if digits <= 24 and unit.group == 1:
            largest = 2**unit.bits * math.prod(2 - Fraction(2, 2**n) for n in a + b)
            in_int32 = min((2**31 - 1 - 2 ** (unit.bits + 1)) // largest, LONGEST_STEP)
    macros = {
        "PLANES": 2 if unit.bits else 1 if unit.kind == "tree" or unit.step == 1 else 3,
        "HEADROOM": room,
        "FLOAT32_TERMS": int(digits <= 24),
        "INT32_TERMS": in_int32 if in_int32 >= 3 else 0,
    }
    return FastPath("".join(f"#define RQ_{name} {value}\n" for name, value in macros.items()), longest)
