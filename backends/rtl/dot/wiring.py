"""The body of `rq_model` for a dot product: its stages, connected in the order of §6.4, §7.8 and §7.9."""

import itertools
import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from refquant.reference.units import reordered

from ...kernels.model.dot import DotModel
from ..text import SvModule
from .modules import StageModules, product_of, qualified
from .operands import SvOperand, bits_of, fraction_of
from .package import least_exponent_of, package
from .sizes import Datapath

_Item = TypeVar("_Item")


def _pieces(items: Sequence[_Item], length: int) -> list[Sequence[_Item]]:
    return [items[first : first + length] for first in range(0, len(items), length)]


def _joined(signals: Sequence[str], count: int, width: int) -> str:
    """`count` signals with the first in the lowest bits, and zeros for any that are lacking."""
    listed = ", ".join([f"{width}'d0"] * (count - len(signals)) + list(reversed(signals)))
    return "{" + "\n    ".join(textwrap.wrap(listed, 92)) + "}" if count > 1 else listed


@dataclass
class Wiring:
    """Its methods add to `top`, and return the signals that hold their results."""

    top: SvModule
    path: Datapath
    instances: Counter[str] = field(default_factory=Counter)

    @cached_property
    def stages(self) -> StageModules:
        return StageModules(self.top.design, self.path)

    def wire(self, name: str, value: str, about: str = "") -> str:
        return self.top.wire(name, self.path.number_bits, qualified(value), about)

    def use(self, module: SvModule, about: str = "", **inputs: str) -> str:
        """One more instance of a module."""
        self.top.signals |= inputs
        self.top.instantiate(module, about, suffix=f"_{self.instances[module.name]}")
        self.instances[module.name] += 1
        return self.top.signals[next(iter(module.outputs)).removeprefix("o_")]

    def repeat(self, module: SvModule, about: str, count: int, **inputs: str) -> list[str]:
        """`count` instances, whose inputs are expressions in k."""
        ((port, width),) = module.outputs.items()
        name = port.removeprefix("o_")
        links = [f".{each}({inputs[each.removeprefix('i_')]})" for each in module.inputs]
        lines = [
            f"wire [{width - 1}:0] {name} [0:{count - 1}];",
            f"for (genvar k = 0; k < {count}; k++) begin : each_{name}",
            f"  {module.name} u_{name} (",
            *(f"    {link}," for link in links),
            f"    .{port}({name}[k])",
            "  );",
            "end",
        ]
        self.top.add("\n".join(lines), about)
        return [f"{name}[{k}]" for k in range(count)]

    def scale_of(self, side: SvOperand, lane: str) -> str:
        """The code of a lane's scale."""
        index = f"({lane} / {side.block})" if side.blocks > 1 else "0"
        return self.top.design.lane(f"i_{side.name}_scales", index, bits_of(side.scale or ""), side.blocks)

    def ratios(self) -> list[SvOperand]:
        """The operands that have a G, which is then NAME_above / NAME_below."""
        sides = [side for side in self.path.sides if side.has_ratio]
        for side in sides:
            name, given = side.name, f"i_{side.name}_global" if side.has_global else "32'd0"
            lines = (
                f"wire [{self.path.number_bits - 1}:0] {name}_above, {name}_below;",
                f"assign {{{name}_above, {name}_below}} = rq_dot::{name}_ratio({given});",
            )
            self.top.add("\n".join(lines), f"G of {name}, as a fraction [6.3].")
        return sides

    def terms(self) -> list[str]:
        """The products, or the sums of their blocks or groups."""
        path, lanes, stages = self.path, self.path.model.lanes, self.stages
        if path.has_scales:
            codes = {f"{side.name}_scale": self.scale_of(side, f"k * {path.shared}") for side in path.scaled}
            about = f"The scales, which are the same for {path.shared} lanes at a time."
            self.repeat(stages.scales, about, -(-lanes // path.shared), g_kind="g_kind", **codes)
        codes = {
            f"{side.name}_code": self.top.design.lane(
                f"i_{side.name}_codes", "k", bits_of(side.seen.element), lanes
            )
            for side in path.sides
        }
        scales = f"scales[k / {path.shared}]"
        products = self.repeat(stages.product, "The products [7.3].", lanes, scales=scales, **codes)
        if not path.has_blocks:
            return products
        about = "The sum of each block [6.4]." if path.is_exact else "The sum of each group [7.5]."
        return [
            self.use(
                stages.block,
                about * (number == 0),
                products=_joined(block, path.block, stages.product.outputs["o_product"]),
                scales=f"scales[{number * path.block // path.shared}]",
            )
            for number, block in enumerate(_pieces(products, path.block))
        ]

    def exact(self, c: str) -> str:
        """§6.4."""
        path, sides = self.path, self.ratios()
        if sides:
            self.wire("above", product_of([f"{side.name}_above" for side in sides]), "Both Gs together.")
            self.wire("below", product_of([f"{side.name}_below" for side in sides]))
            self.wire("g_kind", "kind_of(times(above, below))")
        total, *others = blocks = self.terms()
        if others:
            about = "Every block's sum is a multiple of 2^SUM_PLACE, so nothing is cut."
            given = _joined(blocks, len(blocks), path.number_bits)
            total = self.use(self.stages.sum, about, x=given, place=qualified("SUM_PLACE"))
        if sides:
            total = self.wire("with_g", f"multiplied({total}, above)", "The sum times G's numerator.")
        if path.divides:
            about = "c is brought over the same denominator, so that one division is enough."
            total = self.wire("exact", f"quotient(add({total}, times({c}, below)), below)", about)
        else:
            total = self.wire("exact", f"add({total}, {c})", "The addend joins.")
        return self.wire("result", f"finish({total})", "The one rounding [6.4, 6.5].")

    def step(self, terms: Sequence[str], c: str) -> str:
        path, stages = self.path, self.stages
        if path.unit.kind != "tree":
            given = _joined(terms, path.terms, path.number_bits)
            about = f"Step {self.instances['rq_step']} [{'7.6' if path.unit.kind == 'late' else '7.5'}]."
            return self.use(stages.step, about, terms=given, c=c)
        level = [self.use(stages.leaf, "A tree step [7.7]." * (k == 0), x=x) for k, x in enumerate(terms)]
        while len(level) > 1:
            level = [self.use(stages.pair, x=x, y=y[0]) if y else x for x, *y in _pieces(level, 2)]
        return self.use(stages.pair, x=level[0], y=c)

    def dot(self, terms: Sequence[str], c: str) -> str:
        """§7.8."""
        path, unit = self.path, self.path.unit
        terms = [terms[k] for k in reordered(len(terms))] if unit.reorder else terms
        for chain in _pieces(terms, -(-path.chain // unit.group)):
            d = qualified("ZERO_C") if unit.promote else c
            for step in _pieces(chain, path.terms):
                d = self.step(step, d)
            c = self.use(self.stages.promotion, "Promotion [7.8].", c=c, partial=d) if unit.promote else d
        return c

    def epilogue(self, terms: Sequence[str], d: str) -> str:
        """§7.9."""
        path, result, given = self.path, self.path.model.form.result, {}
        for side in self.ratios():
            name = side.name
            ratio = (
                f"over({name}_above, {name}_below)"
                if side.digits(True)
                else f"times({name}_above, {name}_below)"
            )
            given[f"{name}_g"] = self.wire(f"{name}_g", f"rne({ratio})")
        for first, run in zip(itertools.count(0, path.run), _pieces(terms, -(-path.run // path.unit.group))):
            given |= {
                f"{s.name}_scale": self.scale_of(s, str(first)) for s in path.sides if s.has_float_scales
            }
            t = self.dot(run, qualified("ZERO_C"))
            d = self.use(
                self.stages.epilogue, f"The end of the run from lane {first} [7.9].", t=t, d=d, **given
            )
        if result == "float32":
            return d
        narrowed = f"finish_ieee({d}, {fraction_of(result)}, {least_exponent_of(result)})"
        return self.wire("result", narrowed, f"It is rounded to {result} [7.9, step 5].")

    def unit(self, c: str) -> str:
        """Chapter 7."""
        path, terms = self.path, self.terms()
        if path.addends and not path.unit.bits:
            own = path.has_scales and path.has_one_scale
            least = "ELEMENTS_PLACE + place_of(scales[0])" if own else "SUM_PLACE"
            about = "The least place of a product."
            self.top.signals["place"] = self.top.wire("least", path.place_bits, qualified(least), about)
        if path.model.form.epilogue:
            return self.epilogue(terms, c)
        if path.unit.flush:
            c = self.wire("flushed_c", f"flushed({c}, EMIN)", "c is flushed too [7.3].")
        return self.dot(terms, c)


def dot_model(top: SvModule, model: DotModel, is_exact: bool, tininess: str) -> None:
    """is_exact: it is §6.4 or §7.11, and the model's unit only says how to finish."""
    path = Datapath(model, is_exact)
    top.design.packages.append(package(path, tininess))
    wiring = Wiring(top, path)
    if model.sum_bits:
        (d,) = wiring.terms()
    else:
        given = top.signals.get("addend", f"{bits_of(model.form.result)}'d0")
        c = wiring.wire("c", f"addend({given})", "The addend.")
        d = wiring.exact(c) if is_exact else wiring.unit(c)
    results = {
        "o_values": f"result_bits({d})",
        "o_flags": f"flag_bits({d})",
        "o_sum": f"sum_bits({d})",
        "o_special": f"has({d}, NAN | INFINITE)",
    }
    top.add("\n".join(f"assign {port} = {qualified(results[port])};" for port in top.outputs), "The results.")
