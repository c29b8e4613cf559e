"""A module for each stage of a dot product. Their ports hold numbers of numbers.sv, unless they are codes."""

import re
import textwrap
from dataclasses import dataclass
from functools import cached_property, reduce

from ..text import SvFile, SvModule
from .operands import bits_of
from .sizes import STATUS_BITS, Datapath


def qualified(text: str) -> str:
    """An expression with the package's name before each function and each constant."""
    text = re.sub(r"(?<![\w'])([a-z]\w*\(|[A-Z][A-Z_]+\b)", r"rq_dot::\1", text)
    return textwrap.fill(text, 84, subsequent_indent="    ", break_long_words=False)


def product_of(factors: list[str]) -> str:
    return reduce(lambda left, right: f"times({left}, {right})", factors) if factors else "ONE"


@dataclass(frozen=True)
class StageModules:
    """Each module joins the design when it is first asked for."""

    design: SvFile
    path: Datapath

    def _module(self, name: str, about: str, **inputs: int) -> SvModule:
        module = self.design.module(f"rq_{name}", about)
        for port, width in inputs.items():
            module.input(port, width)
        return module

    def _simple(self, name: str, about: str, output: str, value: str, **inputs: int) -> SvModule:
        module = self._module(name, about, **inputs)
        module.output(output, self.number, qualified(value))
        return module

    @property
    def number(self) -> int:
        return self.path.number_bits

    @property
    def _scales_port(self) -> dict[str, int]:
        return {"scales": self.number} if self.path.has_scales else {}

    @property
    def _scales(self) -> str:
        return "i_scales" if self.path.has_scales else "ONE"

    @cached_property
    def scales(self) -> SvModule:
        path = self.path
        ports = {f"{side.name}_scale": bits_of(side.scale or "float32") for side in path.scaled}
        factors = [f"{name}(i_{name})" for name in ports]
        about = "The product of both operands' scales [7.3]."
        if path.is_exact and path.has_ratio:
            ports, factors = ports | {"g_kind": self.number}, [*factors, "i_g_kind"]
            about += " G may be 0 or have no value, which changes the kind of each product."
        return self._simple("scales", about, "scales", product_of(factors), **ports)

    @cached_property
    def product(self) -> SvModule:
        path = self.path
        ports = {f"{side.name}_code": bits_of(side.seen.element) for side in path.sides} | self._scales_port
        module = self._module("product", "The exact product of one lane [7.3].", **ports)
        elements = "a_element(i_a_code), b_element(i_b_code)"
        if path.has_blocks:
            width, value = STATUS_BITS + path.elements_bits, f"integer_product({elements}, {self._scales})"
        else:
            exact = f"scaled(times({elements}), i_scales)" if path.has_scales else f"times({elements})"
            width = self.number
            value = f"limited(settled({exact}))" if path.unit.kind == "late" else f"settled({exact})"
        module.output("product", width, qualified(value))
        return module

    @cached_property
    def block(self) -> SvModule:
        path, value = self.path, f"block_sum(i_products, {self._scales})"
        ports = {"products": path.block * self.product.outputs["o_product"]} | self._scales_port
        if path.is_exact:
            return self._simple("block", "The sum of one block's products [6.4].", "block", value, **ports)
        about = "The sum of a group, which is one term [7.5]."
        return self._simple("group", about, "group", f"settled({value})", **ports)

    @cached_property
    def sum(self) -> SvModule:
        path, count = self.path, self.path.addends
        chop = self._module(
            "chop", "One addend, cut to an integer [7.2].", x=self.number, place=path.place_bits
        )
        chop.output("integers", STATUS_BITS + path.size_bits, qualified("chopped(i_x, i_place)"))
        about = "The sum of some numbers, each cut toward zero to a multiple of 2^place."
        module = self._module("sum", about, x=count * self.number, place=path.place_bits)
        module.instantiate(chop, "", count)
        module.output("sum", self.number, qualified("sum_of(integers, i_place)"))
        return module

    @cached_property
    def step(self) -> SvModule:
        """A fused or a late step. Terms that a short step lacks are all zeros."""
        path, unit = self.path, self.path.unit
        ports = {"terms": path.terms * self.number, "c": self.number}
        if unit.kind == "late":
            return self._simple("step", "A late step [7.6].", "d", "late_step(i_terms, i_c)", **ports)
        if not path.addends:
            about = "A fused step of one product [7.5]."
            return self._simple("step", about, "d", "finish(add(i_terms, i_c))", **ports)
        adder, total = self.sum, "sum"
        module = self._module("step", "A fused step [7.5].", **ports)
        if unit.bits:
            place = qualified("window_place(i_terms, i_c)")
            place = module.wire("place", path.place_bits, place, "E sets the last place of the window.")
            module.signals |= {"x": "{i_c, i_terms}", "place": place}
            module.instantiate(adder, "c and the terms are chopped, and added.")
        else:
            module.input("place", path.place_bits)
            module.signals["x"], total = "i_terms", "add(sum, i_c)"
            module.instantiate(adder, "Every product is a multiple of 2^place, so nothing is cut.")
        module.output("d", self.number, qualified(f"finish({total})"), "The sum is finished [7.4].")
        return module

    @cached_property
    def leaf(self) -> SvModule:
        return self._simple("leaf", "A product, finished [7.7].", "leaf", "finish(i_x)", x=self.number)

    @cached_property
    def pair(self) -> SvModule:
        about, value = "Two values, added and finished [7.7].", "finish(add(i_x, i_y))"
        return self._simple("pair", about, "pair", value, x=self.number, y=self.number)

    @cached_property
    def promotion(self) -> SvModule:
        about = "A chain's result is added to c as IEEE 754 adds [7.8, step 4]."
        value = "finish_ieee(add(i_c, i_partial), FRACTION, EMIN)"
        return self._simple("promotion", about, "promoted", value, c=self.number, partial=self.number)

    @cached_property
    def epilogue(self) -> SvModule:
        about = "One run's result t is multiplied by its factor and added to d, with one rounding [7.9]."
        module, factors = self._module("epilogue", about, t=self.number, d=self.number), []
        for side in self.path.sides:
            name, own = side.name, []
            if side.has_float_scales:
                own += [f"{name}_scale({module.input(f'{name}_scale', 32)})"]
            if side.has_ratio:
                own += [module.input(f"{name}_g", self.number)]
            if own:
                value = f"rne({product_of(own)})" if len(own) == 2 else own[0]
                factors += [module.wire(f"{name}_factor", self.number, qualified(value))]
        factor = qualified(f"rne({product_of(factors)})") if len(factors) == 2 else factors[0]
        module.wire("factor", self.number, factor)
        value = "finish_ieee(add(settled(times(i_t, factor)), i_d), FRACTION, EMIN)"
        module.output("total", self.number, qualified(value))
        return module
