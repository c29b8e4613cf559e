"""The stages of a recipe's trace as wires, each written when a module first needs it (§3.10)."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from refquant.floats import FLOAT32, FLOAT_TYPES, NAN, DType, bits_of
from refquant.formats import Cast, Format
from refquant.recipes import Recipe
from refquant.recipes.expressions import Tree, exact_divisor, parse, unparse
from refquant.reference.blocks import Steps, evaluate

from .casts import Encoder, decode
from .floats import FULL, SvFloat, expression, narrow, widen
from .text import SvModule, number

# The ports that hold a float32 symbol as it is.
PORTS = {"a": "amax", "lo": "minimum", "hi": "maximum", "m": "extreme"}
PORTS |= {"g": "global", "A": "tensor_amax", "t": "t"}
_ZERO_SIGNS = {
    "below_zero": "rq_less({y}, 32'h0)",
    "not_above_zero": "!rq_less(32'h0, {y})",
    "positive": "1'b0",
}


def bits_in(kind: Format | DType) -> int:
    return kind.bits if isinstance(kind, Format) else 8 * kind.itemsize


@dataclass(frozen=True)
class BlockUnit:
    """What a model of a recipe is made for. The fields are those of a signature."""

    recipe: Recipe
    dtype: DType
    lanes: int
    random_width: int | None = None
    tininess: str = "before"

    @property
    def scale_kind(self) -> Format | DType:
        return self.recipe.narrow_scale or self.recipe.scale_dtype(self.dtype)

    @property
    def zero_point_kind(self) -> Format | DType:
        recipe = self.recipe
        return recipe.zero_point_dtype(self.dtype) if recipe.zero_point_format else recipe.element


@dataclass
class Wires:
    """The symbols of one module. Those that it has not worked out are inputs, or follow from one."""

    module: SvModule
    unit: BlockUnit
    known: dict[str, SvFloat] = field(default_factory=dict)

    def __getitem__(self, symbol: str) -> SvFloat:
        if symbol not in self.known:
            self.known[symbol] = self._first_use(symbol)
        return self.known[symbol]

    def _first_use(self, symbol: str) -> SvFloat:
        unit = self.unit
        if symbol in PORTS:
            measured = symbol in ("a", "lo", "hi", "m")
            precision = FLOAT_TYPES[unit.dtype.name][0] + 1 if measured else FULL
            return SvFloat(self.module.input(PORTS[symbol], 32), precision)
        stored: dict[str, tuple[str, Format | DType, str]] = {
            "x": ("input", unit.dtype, "the element as a float32 [3.1]"),
            "q": ("code", unit.recipe.element, "the value of the element's code [1.6]"),
            "S": ("scale", unit.scale_kind, "the value of the stored scale [3.10]"),
            "z": ("zero_point", unit.zero_point_kind, "the value of the stored zero point [3.15]"),
        }
        port, kind, about = stored[symbol]
        word = self.word(port, bits_in(kind))
        if isinstance(kind, Format):
            value = decode(self.module.design, "scale" if symbol == "S" else "element", kind, word)
        else:
            value = widen(word, kind)
        return self.define(symbol, value, f"{symbol}: {about}.")

    def word(self, name: str, width: int) -> str:
        """A stored word that this module has made, or else an input."""
        return self.module.signals.get(name) or self.module.input(name, width)

    def define(self, symbol: str, value: SvFloat, about: str) -> SvFloat:
        self.known[symbol] = SvFloat(self.module.wire(symbol, 32, value.text, about), value.precision)
        return self.known[symbol]

    def stage(self, symbol: str, text: str, clause: str) -> SvFloat:
        """A wire with the value of one of the recipe's expressions."""
        tree, unit = parse(text), self.unit
        value = expression(self.module.design, tree, self.__getitem__, unit.recipe.constants, unit.dtype)
        return self.define(symbol, value, f"{symbol} = {unparse(tree)} [{clause}].")

    def is_marked(self) -> str:
        """Whether S is NaN, or would be if the scale's format had one (§3.3, §3.14)."""
        marked = f"rq_is_nan({self['S'].text})"
        return marked if self.unit.recipe.marks_not_finite else f"{marked} || !rq_is_finite({self['a'].text})"


def _stored(wires: Wires, role: str, kind: Format | DType, rounding: str, value: str) -> str:
    """A scale or a zero point as it is stored (§3.10 step 3, §3.14)."""
    if isinstance(kind, Format):
        return f"{Encoder(wires.module.design, role, Cast(kind, rounding)).encode()}({value})"
    return f"rq_limited({value})" if kind == FLOAT32 else narrow(value, kind)


def _exact_scale(wires: Wires, divisor: Tree) -> str:
    """The code of the power of two beside a / D. Comparing their significands tells which."""
    recipe, fmt = wires.unit.recipe, wires.unit.recipe.narrow_scale
    assert fmt is not None
    fraction, exponent = np.frexp(evaluate(divisor, recipe.constants))
    up, significand = recipe.scale_rounding == "toward_positive", number(int(fraction * 2**FULL), FULL)
    step = f"+ {{11'd0, significand > {significand}}}" if up else f"- {{11'd0, significand < {significand}}}"
    name, bits = f"{wires.module.name}_exact", fmt.bits
    wires.module.design.define(
        name,
        f"The code of the power of two at or {'above' if up else 'below'} the exact a / {unparse(divisor)}, "
        "kept within the scale's format [3.5, 3.6].",
        bits,
        {"a": 32},
        f"logic [11:0] code;\nlogic [{FULL - 1}:0] significand;",
        "{code, significand} = rq_unpack(a[30:0]);",
        f"code = code + {number(fmt.bias - 126 - int(exponent), 12)} {step};",
        f"if (rq_is_zero(a) || code[11]) {name} = {number(0, bits)};",
        f"else {name} = code > 12'd{fmt.max_code} ? {number(fmt.max_code, bits)} : code[{bits - 1}:0];",
    )
    return f"{name}({wires['a'].text})"


def add_scale(wires: Wires, candidate: str) -> None:
    """Steps 2 to 5: t, and the output o_scale."""
    module, recipe, kind = wires.module, wires.unit.recipe, wires.unit.scale_kind
    bits, steps = bits_in(kind), Steps(recipe, wires.unit.dtype, np.float32(1), np.float32(1))
    if divisor := exact_divisor(parse(candidate)):
        value = _exact_scale(wires, divisor)
    else:
        u = wires.stage("scale_input", candidate, "3.10, step 2")
        t = wires.define("t", u._replace(text=f"rq_is_nan({u.text}) ? 32'h0 : {u.text}"), "")
        value = _stored(wires, "scale", kind, recipe.scale_rounding, t.text)
    scale = module.wire("rounded", bits, value, "The scale as it is stored [3.10, step 3].")
    zero = np.zeros(1, np.float32)
    if recipe.zero_scale is not None:
        held = decode(module.design, "scale", kind, scale) if isinstance(kind, Format) else widen(scale, kind)
        stand_in = number(int(bits_of(steps.round_scales(zero))[0]), bits)
        about = "A zero scale is replaced [3.10, step 4]."
        scale = module.wire("replaced", bits, f"rq_is_zero({held.text}) ? {stand_in} : {scale}", about)
    mark = number(int(bits_of(steps.mark_not_finite(steps.round_scales(zero), zero + NAN))[0]), bits)
    about = "A block with a NaN or an infinity is marked [3.3]."
    module.output("scale", bits, f"rq_is_finite({wires['a'].text}) ? {scale} : {mark}", about)
    module.signals["scale"] = "o_scale"


def add_zero_point(wires: Wires) -> None:
    """§3.15: the output o_zero_point."""
    recipe, kind = wires.unit.recipe, wires.unit.zero_point_kind
    assert recipe.zero_point
    marked = wires.is_marked()
    u = wires.stage("u", recipe.zero_point, "3.15, step 1").text
    value = _stored(wires, "zero_point", kind, "ties_even", f"rq_is_nan({u}) || {marked} ? 32'h0 : {u}")
    wires.module.output("zero_point", bits_in(kind), value, "The zero point as it is stored [3.15, step 2].")


def _encoder(wires: Wires) -> tuple[Encoder, Callable[[str], str]]:
    """The elements' cast, and the arguments of its functions for some y."""
    unit = wires.unit
    random = f", {wires.word('random', unit.random_width)}" if unit.random_width else ""
    encoder = Encoder(wires.module.design, "element", unit.recipe.element_cast, FLOAT32, unit.random_width)
    return encoder, lambda y: y + random


def _integer_sum(wires: Wires, y: str) -> tuple[str, str]:
    """Adds the wire `sum`, of y in whole steps and z. Returns when it is below and above the format."""
    module, fmt, (encoder, arguments) = wires.module, wires.unit.recipe.element, _encoder(wires)
    z, most = wires.word("zero_point", fmt.bits), 2**fmt.bits
    about = "y is rounded to whole steps, and then the zero point is added [3.15, step 4]."
    module.wire("magnitude", encoder.width, f"{encoder.magnitude()}({arguments(y)})", about)
    module.wire("steps", 12, f"magnitude > {encoder.width}'d{most} ? 12'd{most} : magnitude[11:0]")
    sign = f"{z}[{fmt.bits - 1}]" if fmt.signed else "1'b0"
    module.add(
        f"wire signed [11:0] sum = {{{{{12 - fmt.bits}{{{sign}}}}}, {z}}} + ({y}[31] ? -steps : steps);"
    )
    return f"sum < -12'sd{fmt.max_negative_magnitude}", f"sum > 12'sd{fmt.max_code}"


def _float_sum(wires: Wires, y: str) -> str:
    value = SvFloat(f"rq_add({y}, {wires['z'].text})")
    return wires.define("sum", value, "The zero point is added before the cast [3.15, step 4].").text


def add_code(wires: Wires) -> None:
    """Steps 6 and 7: y, and the output o_code."""
    module, recipe, fmt = wires.module, wires.unit.recipe, wires.unit.recipe.element
    y, bits = wires.stage("y", recipe.element_input, "3.10, step 6").text, fmt.bits
    marked = wires.is_marked()
    if recipe.adds_zero_point and fmt.is_integer:
        below, above = _integer_sum(wires, y)
        least, most = number(-fmt.max_negative_magnitude, bits), number(fmt.max_code, bits)
        value = f"{below} ? {least} : {above} ? {most} : sum[{bits - 1}:0]"
    else:
        y = _float_sum(wires, y) if recipe.adds_zero_point else y
        encoder, arguments = _encoder(wires)
        value = f"{encoder.encode()}({arguments(y)})"
    code = module.wire("rounded", bits, value, "The cast to the element's format [3.10, step 6].")
    if recipe.zero_sign != "keep":
        zero = f"{{{_ZERO_SIGNS[recipe.zero_sign].format(y=y)}, {bits - 1}'d0}}"
        about = f"The sign of a zero code: {recipe.zero_sign} [3.10, step 7]."
        code = module.wire(
            "resigned", bits, f"{code}[{bits - 2}:0] == {bits - 1}'d0 ? {zero} : {code}", about
        )
    about = "A NaN, and a block that is marked, give the code 0 [3.3]."
    module.output("code", bits, f"rq_is_nan({y}) || {marked} ? {bits}'d0 : {code}", about)


def add_scaled(wires: Wires) -> str:
    """y, or NaN where S is (§6.2)."""
    y = wires.stage("y", wires.unit.recipe.element_input, "3.10, step 6").text
    value = SvFloat(f"rq_is_nan({wires['S'].text}) ? 32'h7fc00000 : {narrow(y, FLOAT32)}")
    return wires.define("scaled", value, "y is NaN wherever S is [6.2].").text


def add_flags(wires: Wires, y: str) -> None:
    """§6.2: the output o_flags."""
    recipe, (encoder, _) = wires.unit.recipe, _encoder(wires)
    if recipe.adds_zero_point and recipe.element.is_integer:
        below, above = _integer_sum(wires, y)
        inexact = f"{{7'd0, 2'({encoder.split()}({y}[30:0])) != 2'd0}}"
        value = f"!rq_is_finite({y}) ? 8'h10 : {below} || {above} ? 8'h05 : {inexact}"
    else:
        if recipe.adds_zero_point:
            y = wires.module.wire("total", 32, f"rq_is_finite({y}) ? {_float_sum(wires, y)} : {y}")
        value = f"rq_is_nan({y}) ? 8'h10 : {encoder.flags(wires.unit.tininess)}({y})"
    wires.module.output("flags", 8, value, "The element's flags. A NaN is invalid [6.2].")
