"""A matrix unit as C (spec chapter 7). Only numbers and fixed names are written.

`render_product(form)` follows `source("arithmetic.h")`. It gives the macros below, then sums.h and
products.h, whose entry is `rq_dot`.

rq_a_element, rq_b_element, rq_result   the raw types
RQ_A, RQ_B, RQ_FINISHING, RQ_RESULT     initialisers of two rq_reading, an rq_finishing and an rq_format
RQ_FUSED, RQ_LATE, RQ_TREE              1 for the record's kind
RQ_STEP, RQ_WINDOW, RQ_PROMOTE          `step`, `bits` and `promote`, or 0 for none
RQ_FLOOR, RQ_GROUP, RQ_LATE_LANES, RQ_FLUSH, RQ_REORDER, RQ_NAN_ONES, RQ_EPILOGUE
RQ_LIMBS, RQ_LEAST_PLACE                the width of a fused step's sum, and its last place without a window
"""

from dataclasses import dataclass
from typing import NamedTuple

from refquant.accumulators import Accumulator, Input
from refquant.accumulators.inputs import Element, least_exponent
from refquant.errors import BackendError
from refquant.floats import FLOAT_TYPES
from refquant.formats import Format
from refquant.product import Product
from refquant.reference.matmul import TF32_MASK
from refquant.reference.units import NO_EXPONENT

from .render import render_format, source


@dataclass(frozen=True)
class Form:
    """All that a product's kernel depends on. `unit` is one row, and `result` the name of a type."""

    unit: Accumulator
    a: Input
    b: Input
    result: str = "float32"
    epilogue: bool = False

    @classmethod
    def of(cls, job: Product) -> "Form":
        return cls(job.unit, job.a.input, job.b.input, job.addend.dtype.name, job.run is not None)

    @property
    def unit_output(self) -> str:
        """The type of the unit's own c and d."""
        return "float32" if self.epilogue else self.result


class Extent(NamedTuple):
    """Finite values are multiples of 2**least below 2**top, with at most `digits` significant bits."""

    least: int
    top: int
    digits: int

    def times(self, other: "Extent") -> "Extent":
        return Extent(self.least + other.least, self.top + other.top, self.digits + other.digits)


def extent(element: Element) -> Extent:
    if isinstance(element, str):
        mantissa_bits, emax = FLOAT_TYPES[element]
        return Extent(1 - emax - mantissa_bits, emax + 1, mantissa_bits + 1)
    least = element.emin - element.mantissa_bits
    if element.is_integer:
        return Extent(least, least + element.bits, element.bits)
    return Extent(least, element.emax + 1, element.mantissa_bits + 1)


def scaled_extent(operand: Input) -> Extent:
    """That of an element times its scale."""
    plain = extent(operand.element)
    return plain.times(extent(operand.scale_format)) if operand.scale_format else plain


def element_bytes(element: Element) -> int:
    return 1 if isinstance(element, Format) else 4 if element == "float32" else 2


def format_of(element: Element) -> str:
    """An rq_format initialiser."""
    if isinstance(element, Format):
        return render_format(element)
    bits, (mantissa_bits, emax) = 8 * element_bytes(element), FLOAT_TYPES[element]
    return f"{{RQ_IEEE, {bits}, 1, {mantissa_bits}, {1 - emax}, {2 ** (bits - 1) - 2**mantissa_bits - 1}}}"


def _reading(operand: Input, unit: Accumulator) -> str:
    element, scale = operand.element, operand.scale_format
    emin = -14 if unit.widen and isinstance(element, Format) else least_exponent(element)
    mask = TF32_MASK if element == "float32" and unit.truncates_to_tf32 else 0xFFFFFFFF
    block = min(operand.block, 2**62) if scale else 0
    return f"{{{format_of(element)}, {format_of(scale or element)}, {block}ll, {emin}, 0x{mask:X}u}}"


def headroom(form: Form) -> int:
    """A term of a step with a window, and c, is below 2**(E + this)."""
    scales = sum(bool(x.scale_format and x.scale_format.mantissa_bits) for x in (form.a, form.b))
    if form.unit.group == 1:
        return 2 + scales
    elements = extent(form.a.element).top + extent(form.b.element).top
    return max(elements + scales + (form.unit.group - 1).bit_length(), 1)


def _sum_size(form: Form) -> tuple[int, int]:
    """RQ_LIMBS and RQ_LEAST_PLACE."""
    unit, products, c = (
        form.unit,
        scaled_extent(form.a).times(scaled_extent(form.b)),
        extent(form.unit_output),
    )
    if products.digits > 53:
        raise BackendError("a product of these operands has more than 53 bits")
    least = min(products.least, c.least)
    width = unit.bits + headroom(form) if unit.bits else max(products.top, c.top) - least
    terms = unit.step or unit.promote
    if unit.kind != "fused" or (terms and width + terms.bit_length() <= 62):
        return 1, least
    # A term is spread over three limbs, and the last must stay a digit after 2**63 terms.
    return width // 32 + 3, least


def render_macros(form: Form) -> str:
    unit, output, (limbs, least) = form.unit, form.unit_output, _sum_size(form)
    choices = f"RQ_{unit.rounding}, RQ_OVERFLOW_{unit.overflow}, RQ_ZERO_{unit.zero}".upper()
    keep = min(FLOAT_TYPES[output][0], unit.keep or 23)
    macros = {
        "A": _reading(form.a, unit),
        "B": _reading(form.b, unit),
        "FINISHING": f"{{{format_of(output)}, {keep}, {choices}, {unit.flush:d}}}",
        "RESULT": format_of(form.result),
        **{kind.upper(): int(unit.kind == kind) for kind in ("fused", "late", "tree")},
        "STEP": unit.step or 0,
        "WINDOW": unit.bits or 0,
        "PROMOTE": unit.promote or 0,
        "FLOOR": f"({NO_EXPONENT if unit.floor is None else unit.floor})",
        "GROUP": unit.group,
        "LATE_LANES": unit.lanes,
        "FLUSH": int(unit.flush),
        "REORDER": int(unit.reorder),
        "NAN_ONES": int(unit.nan == "ones"),
        "EPILOGUE": int(form.epilogue),
        "LIMBS": limbs,
        "LEAST_PLACE": f"({least})",
    }
    types = {"a_element": form.a.element, "b_element": form.b.element, "result": form.result}
    lines = [f"typedef rq_u{8 * element_bytes(element)} rq_{name};\n" for name, element in types.items()]
    return "".join(lines + [f"#define RQ_{name} {value}\n" for name, value in macros.items()])


def render_product(form: Form) -> str:
    """C for `rq_dot`."""
    return render_macros(form) + source("sums.h") + source("products.h")
