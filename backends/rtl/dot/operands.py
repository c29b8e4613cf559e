"""How a dot product's model reads its operands: elements, scales, the addend and G.

The functions that are written here turn codes into the numbers of numbers.sv.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from refquant.accumulators import Accumulator, Input
from refquant.accumulators.inputs import Element, least_exponent
from refquant.floats import FLOAT_TYPES
from refquant.formats import Format
from refquant.recipes import Recipe
from refquant.recipes.expressions import Call, Constant, Symbol, Tree, parse
from refquant.reference.dot import factors_of

from ...kernels.products import Extent, element_bytes, extent
from ..text import comment

_TF32_FRACTION, _WIDENED_EMIN = 10, -14


def function(about: str, head: str, *lines: str) -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return f"{comment(about)}function automatic {head};\n{body}endfunction\n"


def bits_of(element: Element) -> int:
    return element.bits if isinstance(element, Format) else 8 * element_bytes(element)


def fraction_of(element: Element) -> int:
    return element.mantissa_bits if isinstance(element, Format) else FLOAT_TYPES[element][0]


def _place(number: int) -> str:
    return f"PLACE_BITS'({number})"


def _float_parts(element: Element, fraction: int) -> dict[str, str]:
    """The arguments of `value` for a code with an exponent field, of which `fraction` bits are read."""
    bits, low = bits_of(element), fraction_of(element) - fraction
    signed = element.signed if isinstance(element, Format) else True
    top, m = bits - signed - 1, fraction + low
    field, magnitude, width = f"code[{top}:{m}]", f"code[{top}:{low}]", top + 1 - low
    least, parts = least_exponent(element) - fraction, {"negative": f"code[{top + 1}]"} if signed else {}
    if isinstance(element, Format):
        specials, infinity, largest = element.specials, element.infinity_code, element.max_code
    else:
        specials, infinity, largest = "ieee", 2**width - 2**fraction, 0
    if infinity is not None:
        parts["infinite"] = f"{magnitude} == {width}'h{infinity:X}"
    if specials == "fnuz" or (specials == "p3109" and signed):
        parts["nan"] = f"code == {bits}'h{1 << bits - 1:X}"
    elif specials != "none":
        parts["nan"] = f"{magnitude} > {width}'h{infinity or largest:X}"
    if specials == "ieee":
        parts["flags"] = f"nan && !code[{m - 1}] ? INVALID : 11'd0"
    if isinstance(element, Format) and not element.has_zero:
        return parts | {"place": f"PLACE_BITS'({field}) + {_place(least)}", "size": "SIZE_BITS'(1)"}
    digits = f"{{normal, code[{m - 1}:{low}]}}" if fraction else "normal"
    return parts | {
        "normal": f"{field} != 0",
        "place": f"normal ? PLACE_BITS'({field}) + {_place(least - 1)} : {_place(least)}",
        "size": f"SIZE_BITS'({digits})",
    }


def _integer_parts(fmt: Format) -> dict[str, str]:
    if not fmt.signed:
        return {"place": _place(-fmt.bias), "size": "SIZE_BITS'(code)"}
    size = "SIZE_BITS'({negative ? -code : code})"
    return {"negative": f"code[{fmt.bits - 1}]", "place": _place(-fmt.bias), "size": size}


def reader(about: str, name: str, element: Element, fraction: int | None = None, signals: bool = True) -> str:
    """The function `name`, from a code to its value. The value's place is its exp (§7.2) less `fraction`.

    signals: a signalling NaN is invalid (§7.10).
    """
    if isinstance(element, Format) and element.is_integer:
        parts = _integer_parts(element)
    else:
        parts = _float_parts(element, fraction_of(element) if fraction is None else fraction)
    tests = [test for test in ("negative", "normal", "nan", "infinite") if test in parts]
    nan, infinite, negative = (test if test in parts else "1'b0" for test in ("nan", "infinite", "negative"))
    flags = parts["flags"] if signals and "flags" in parts else "11'd0"
    return function(
        about,
        f"number_t {name}(input logic [{bits_of(element) - 1}:0] code)",
        *[f"logic {', '.join(tests)};"] * bool(tests),
        *(f"{test} = {parts[test]};" for test in tests),
        f"{name} = value({flags}, {nan}, {infinite}, {negative},",
        f"    {parts['place']}, {parts['size']});",
    )


def _odd_and_place(value: float) -> tuple[int, int]:
    """|value| as an odd number, or 0, times a power of two."""
    above, below = abs(value).as_integer_ratio()
    zeros = max((above & -above).bit_length() - 1, 0)
    return above >> zeros, zeros + 1 - below.bit_length()


def _constant(value: float) -> str:
    size, place = (0, 0) if math.isinf(value) else _odd_and_place(value)
    kind = f"1'b0, 1'b{math.isinf(value):d}, 1'b{math.copysign(1, value) < 0:d}"
    return f"value(11'd0, {kind}, {place}, {size}) /* {value:.9g} */"


@dataclass(frozen=True)
class GlobalFactor:
    """One of G's factors (§6.3): its text, and the most digits that it has."""

    text: str
    digits: int
    divides: bool


@dataclass(frozen=True)
class SvOperand:
    """One operand. name: "a" or "b". block: the lanes that share a scale."""

    name: str
    seen: Input
    recipe: Recipe | None
    block: int
    lanes: int
    unit: Accumulator

    @property
    def blocks(self) -> int:
        return -(-self.lanes // self.block) if self.recipe else 0

    @property
    def scale(self) -> Element | None:
        return (self.seen.scale_format or "float32") if self.recipe else None

    @property
    def has_float_scales(self) -> bool:
        return self.scale == "float32"

    @property
    def has_global(self) -> bool:
        return bool(self.recipe and self.recipe.global_scale)

    @property
    def _emin(self) -> int:
        element = self.seen.element
        return _WIDENED_EMIN if self.unit.widen and isinstance(element, Format) else least_exponent(element)

    @property
    def _widens(self) -> bool:
        """Whether `widen` has a bearing on the exponents that a window is set by."""
        unit = self.unit
        return bool(unit.widen and unit.bits and unit.group == 1 and isinstance(self.seen.element, Format))

    @property
    def flushes(self) -> bool:
        element = self.seen.element
        return self.unit.flush and not (isinstance(element, Format) and element.is_integer)

    @property
    def _is_tf32(self) -> bool:
        return self.seen.element == "float32" and self.unit.truncates_to_tf32

    @property
    def fraction(self) -> int:
        """An element's exp less its place."""
        element = self.seen.element
        own = _TF32_FRACTION if self._is_tf32 else fraction_of(element)
        return max(own, _WIDENED_EMIN - extent(element).least) if self._widens else own

    @property
    def elements(self) -> Extent:
        least, top, digits = extent(self.seen.element)
        if self._is_tf32:
            least = self._emin - self.fraction
        return Extent(least, top, self.fraction + 1 if self._is_tf32 or self._widens else digits)

    def functions(self) -> list[str]:
        """NAME_element and, if it has scales, NAME_scale. Each takes a code."""
        name, element = self.name, self.seen.element
        about = f"The value of a code of {name}" + ", without the bits that tf32 lacks [7.1]" * self._is_tf32
        fraction = _TF32_FRACTION if self._is_tf32 else None
        if self.flushes or self._widens:
            found = f"flushed({name}_code(code), {self._emin})" if self.flushes else f"{name}_code(code)"
            widened = f"round_at(x, larger(log2_of(x), {self._emin}) - {self.fraction}, TOWARD_ZERO)"
            parts = [
                reader(f"{about}.", f"{name}_code", element, fraction),
                function(
                    "As the unit sees it." + " Under widen it has a float16's exponent [7.2]." * self._widens,
                    f"number_t {name}_element(input logic [{bits_of(element) - 1}:0] code)",
                    "number_t x;",
                    f"x = {found};",
                    f"{name}_element = {widened if self._widens else 'x'};",
                ),
            ]
        else:
            parts = [reader(f"{about}.", f"{name}_element", element, fraction)]
        if self.scale:
            parts += [reader(f"The value of a scale of {name}.", f"{name}_scale", self.scale, signals=False)]
        return parts

    # G

    def _text(self, tree: Tree) -> str:
        """An expression in g, with each operation rounded to float32 (§3.1)."""
        assert self.recipe
        match tree:
            case Constant(value):
                return _constant(value)
            case Symbol("g" | "A" as name):
                return name
            case Symbol(name):
                return _constant(float(self.recipe.constants[name]))
        operation = {"*": "times", "/": "over"}[tree.function]
        return f"rne({operation}({', '.join(map(self._text, tree.arguments))}))"

    @cached_property
    def factors(self) -> list[GlobalFactor]:
        recipe, found = self.recipe, []
        for leaf, power in factors_of(parse(recipe.decode)) if recipe else ():
            assert recipe and not isinstance(leaf, Call)
            if leaf in (Symbol("g"), Symbol("A")):
                found.append(GlobalFactor(f"checked({self._text(leaf)}, 1'b{power > 0:d})", 24, power < 0))
            elif leaf not in (Symbol("q"), Symbol("S")):
                value = float(leaf.value if isinstance(leaf, Constant) else recipe.constants[leaf.name])
                if value != 1:
                    found.append(
                        GlobalFactor(_constant(value), _odd_and_place(value)[0].bit_length(), power < 0)
                    )
        return found

    def digits(self, divides: bool) -> int:
        """Those of the product of the factors that divide, or that do not."""
        return sum(factor.digits for factor in self.factors if factor.divides == divides)

    @property
    def has_ratio(self) -> bool:
        return self.has_global or bool(self.factors)

    def ratio_function(self) -> str:
        """NAME_ratio, which gives {above, below}. Their quotient is G."""
        name, recipe, lines = self.name, self.recipe, []
        above = [factor.text for factor in self.factors if not factor.divides]
        below = [factor.text for factor in self.factors if factor.divides]
        if recipe and recipe.global_scale:
            lines = ["g = checked(from_global(code), 1'b0);"]
            if recipe.amax_from_global:
                lines += [f"A = {self._text(parse(recipe.amax_from_global))};  // [3.11]"]
            lines += ["above = kind_of(g);"]
        return function(
            f"G of {name}, as {{above, below}} [6.3].",
            f"logic [2*NUMBER_BITS-1:0] {name}_ratio(input logic [31:0] code)",
            "number_t g, A, above, below;",
            *(lines or ["above = ONE;"]),
            "below = ONE;",
            *(f"above = times(above, {text});" for text in above),
            *(f"below = times(below, {text});" for text in below),
            f"{name}_ratio = {{above, below}};",
        )
