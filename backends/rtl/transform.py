"""The Hadamard transform that may come before block scaling, with its exact sums (§3.18)."""

import math

from refquant.floats import FLOAT_TYPES

from .floats import SvFloat, constant, multiply, narrow
from .stages import BlockUnit, bits_in
from .text import SHARED, SvFile, SvModule, number


def _fixed(design: SvFile, bits: int, precision: int, width: int) -> str:
    """The function from an element to a whole number of its type's least steps."""
    field, size = f"x[{bits - 2}:{precision}]", bits - 1 - precision
    return design.define(
        "rq_fixed",
        "A finite x as a number of its type's least steps, in two's complement. `flip` negates it.",
        width,
        {"x": bits, "flip": 1},
        f"logic [{width - 1}:0] size;",
        f"size = {width}'({{{field} != {size}'d0, x[{precision - 1}:0]}});",
        f"size = size << ({field} == {size}'d0 ? {size}'d0 : {field} - {size}'d1);",
        f"rq_fixed = x[{bits - 1}] ^ flip ? -size : size;",
    )


def _rounded(design: SvFile, width: int, power: int) -> str:
    """The function from such a sum, whose lowest bit stands for 2**power, to float32."""
    shifts = [2**k for k in reversed(range((width - 1).bit_length()))]
    return design.define(
        "rq_from_fixed",
        f"sum * 2^{power}, rounded once to float32. A sum of zero is +0.",
        32,
        {"sum": width},
        SHARED,
        f"logic [11:0] exponent;\nlogic [{width - 1}:0] size;",
        f"size = sum[{width - 1}] ? -sum : sum;\nexponent = {number(127 + power + width - 1, 12)};",
        *(
            f"if (size[{width - 1} -: {n}] == {n}'d0) begin\n"
            f"  exponent = exponent - 12'd{n};\n  size = size << {n};\nend"
            for n in shifts
        ),
        f"rq_from_fixed = rq_round(sum[{width - 1}], exponent, "
        f"{{size[{width - 1} -: 25], size[{width - 26}:0] != {width - 25}'d0}});",
        f"if (!size[{width - 1}]) rq_from_fixed = 32'h0;",
    )


def _run_module(design: SvFile, unit: BlockUnit, signs: str) -> SvModule:
    bits, (precision, emax), n = bits_in(unit.dtype), FLOAT_TYPES[unit.dtype.name], len(signs)
    levels = n.bit_length() - 1
    width = precision + 2 * emax + levels + 1

    start = design.module("rq_run_input", "One element as a term of an exact sum.")
    x, flip = start.input("input", bits), start.input("flips", 1)
    start.output("terms", width, f"{_fixed(design, bits, precision, width)}({x}, {flip})")
    start.output("specials", 1, f"&{x}[{bits - 2}:{precision}]")

    end = design.module("rq_run_output", "One exact sum as an element.")
    r = SvFloat(f"{_rounded(design, width, 1 - emax - precision - levels // 2)}({end.input('sums', width)})")
    r = SvFloat(end.wire("r", 32, r.text))
    scaled = multiply(design, r, constant(math.sqrt(0.5))) if levels % 2 else r
    value = f"{end.input('special', 1)} ? 32'h7fc00000 : {scaled.text}"
    end.output("transformed", bits, narrow(value, unit.dtype), "w(r * c), or NaN if the run is not finite.")

    module = design.module("rq_run", f"The transform of one run, under the signs {signs} [3.18].")
    module.input("input", bits * n)
    pattern = (signs if design.reverse_lanes else signs[::-1]).replace("+", "0").replace("-", "1")
    module.signals["flips"] = module.wire("flips", n, f"{n}'b{pattern}")
    module.instantiate(start, "Each element, times its sign, as an integer.", n)
    module.signals["special"] = module.wire("special", 1, "|specials")
    here, there = (design.lane("terms", index, width, n) for index in ("i", "(i ^ span)"))
    butterflies = design.define(
        "rq_butterflies",
        "The sum and the difference of every two terms that are `span` apart.",
        width * n,
        {"terms": width * n, "span": 32},
        f"integer i;\nlogic [{width - 1}:0] here, there;\nfor (i = 0; i < {n}; i = i + 1) begin",
        f"  here = {here};\n  there = {there};",
        f"  {design.lane('rq_butterflies', 'i', width, n)} = (i & span) == 0 ? there + here : there - here;",
        "end",
    )
    sums = "terms"
    for level in range(levels):
        sums = module.wire(f"sums_{level}", width * n, f"{butterflies}({sums}, {2**level})")
    module.signals["sums"] = sums
    module.instantiate(end, "Each sum is rounded once.", n)
    module.output("transformed", bits * n, "transformed")
    return module


def transform_module(design: SvFile, unit: BlockUnit) -> SvModule:
    signs, width = unit.recipe.transform, bits_in(unit.dtype) * unit.lanes
    assert signs
    run = _run_module(design, unit, signs)
    module = design.module("rq_transform", "A block after the transform, in the input's type [3.18].")
    module.input("input", width)
    module.instantiate(run, "", unit.lanes // len(signs))
    module.output("transformed", width, "transformed")
    return module
