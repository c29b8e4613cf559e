"""The small modules of a recipe: its statistics, its scale, and one lane of each direction (§3.10)."""

from refquant.floats import DType
from refquant.recipes.expressions import names_in

from .floats import narrow, widen
from .stages import (
    PORTS,
    BlockUnit,
    Wires,
    add_code,
    add_flags,
    add_scale,
    add_scaled,
    add_zero_point,
    bits_in,
)
from .text import SvFile, SvModule, number

# For each statistic: its words, and when the next element takes the place of the one found so far.
_STATISTICS = {
    "a": ("the largest magnitude, which is not finite if any element is not [3.2]", "{next} > {found}"),
    "lo": ("the least element, with -0 below +0 [3.13]", "{next} < {found}"),
    "hi": ("the greatest element, with -0 below +0 [3.13]", "{next} > {found}"),
    "m": ("the first element of the largest magnitude, or +0 [3.13]", "{next} > {found}"),
}


def _statistic(design: SvFile, unit: BlockUnit, symbol: str) -> str:
    """The function that finds one statistic, in the input's type."""
    name, bits, (about, replaces) = f"rq_{PORTS[symbol]}", bits_in(unit.dtype), _STATISTICS[symbol]
    sign, mask = number(2 ** (bits - 1), bits), number(2 ** (bits - 1) - 1, bits)
    ordered = f"({{0}}[{bits - 1}] ? ~{{0}} : {{0}} | {sign})"
    key = {"a": "{0}", "m": f"({{0}} & {mask})"}.get(symbol, ordered)
    test = replaces.format(next=key.format("right"), found=key.format("left"))
    lanes, first = unit.lanes, f"found[{bits - 1}:0]"
    result = (
        f"({first} & {mask}) == {number(0, bits)} ? {number(0, bits)} : {first}" if symbol == "m" else first
    )
    element = design.lane("block", "i", bits, lanes) + f" & {mask}" * (symbol == "a")
    # A tree of comparisons is shorter than a chain, and a solver gets through it several times faster.
    return design.define(
        name,
        f"{symbol}: {about}. Each round keeps one of two neighbours.",
        bits,
        {"block": bits * lanes},
        f"integer i, step;\nlogic [{bits - 1}:0] left, right;\nlogic [{bits * lanes - 1}:0] found;",
        f"for (i = 0; i < {lanes}; i = i + 1)",
        f"  found[{bits} * i +: {bits}] = {element};",
        f"for (step = 1; step < {lanes}; step = 2 * step)",
        f"  for (i = 0; i + step < {lanes}; i = i + 2 * step) begin",
        f"    {{left, right}} = {{found[{bits} * i +: {bits}], found[{bits} * (i + step) +: {bits}]}};",
        f"    found[{bits} * i +: {bits}] = {test} ? right : left;",
        f"  end\n{name} = {result};",
    )


def statistics_module(design: SvFile, unit: BlockUnit) -> SvModule:
    module = design.module("rq_statistics", "What the recipe measures in a block, as float32.")
    block = module.input("input", bits_in(unit.dtype) * unit.lanes)
    for symbol in _STATISTICS:
        if symbol == "a" or symbol in unit.recipe.quantizing_names:
            found = f"{_statistic(design, unit, symbol)}({block})"
            module.output(PORTS[symbol], 32, widen(found, unit.dtype).text)
    return module


def _one_scale(design: SvFile, unit: BlockUnit, name: str, candidate: str, gives_t: bool) -> SvModule:
    also = " and zero point" * bool(unit.recipe.zero_point)
    wires = Wires(design.module(name, f"From a block's statistics to its scale{also}."), unit)
    add_scale(wires, candidate)
    if unit.recipe.zero_point:
        add_zero_point(wires)
    if gives_t:
        wires.module.output("t", 32, wires["t"].text, "The elements use t as it was before the cast.")
    return wires.module


def _sum(design: SvFile, lanes: int) -> str:
    return design.define(
        "rq_sum",
        "The float32 sum of a block's terms, one after another from +0 [3.16].",
        32,
        {"terms": 32 * lanes},
        "integer i;\nrq_sum = 32'h0;",
        f"for (i = 0; i < {lanes}; i = i + 1)",
        f"  rq_sum = rq_add(rq_sum, {design.lane('terms', 'i', 32, lanes)});",
    )


def _search(design: SvFile, unit: BlockUnit, lane: SvModule, gives_choice: bool) -> SvModule:
    """§3.16: every candidate takes the whole block through `lane`."""
    recipe, lanes = unit.recipe, unit.lanes
    assert recipe.error
    term = Wires(design.module("rq_error", "One element's part of a block's error."), unit)
    term.module.output("term", 32, term.stage("error", recipe.error, "3.16").text)
    uses_t = "t" in names_in(recipe.error) | names_in(recipe.element_input)
    scales = [
        _one_scale(design, unit, f"rq_candidate_{n}", text, uses_t)
        for n, text in enumerate(recipe.candidates)
    ]
    module = design.module("rq_scale", "From a block and its statistics to the scale of least error.")
    module.input("input", bits_in(unit.dtype) * lanes)
    made = {"input", "code", *(port[2:] for port in scales[0].outputs)}
    for part in (*scales, lane, term.module):
        for port, width in part.inputs.items():
            if port[2:] not in made:
                module.input(port[2:], width)

    kept = {
        port[2:]: bits for port, bits in scales[0].outputs.items() if port != "o_t" or "i_t" in lane.inputs
    }
    kept |= {"choice": 8} if gives_choice else {}
    width = sum(kept.values())
    for n, scale in enumerate(scales):
        module.instantiate(scale, f"Candidate {n} [3.16].", suffix=f"_{n}")
        module.instantiate(lane, "", lanes, f"_{n}")
        module.instantiate(term.module, "", lanes, f"_{n}")
        error = module.wire(f"error_{n}", 32, f"{_sum(design, lanes)}(term_{n})")
        best = f"{{{', '.join((module.signals | {'choice': number(n, 8)})[name] for name in kept)}}}"
        if n:
            better = module.wire(f"better_{n}", 1, f"rq_less({error}, least_{n - 1})")
            error, best = f"{better} ? {error} : least_{n - 1}", f"{better} ? {best} : best_{n - 1}"
        if n < len(scales) - 1:
            module.wire(f"least_{n}", 32, error)
        module.wire(f"best_{n}", width, best)
    module.outputs |= {f"o_{name}": bits for name, bits in kept.items()}
    module.add(
        f"assign {{{', '.join(module.outputs)}}} = best_{len(scales) - 1};", "The first among equals wins."
    )
    return module


def scale_module(design: SvFile, unit: BlockUnit, lane: SvModule, gives_choice: bool = False) -> SvModule:
    """rq_scale, with the outputs that `lane` needs. gives_choice: a search also tells which candidate won."""
    if unit.recipe.error:
        return _search(design, unit, lane, gives_choice)
    return _one_scale(design, unit, "rq_scale", unit.recipe.candidates[0], "i_t" in lane.inputs)


def lane_module(design: SvFile, unit: BlockUnit) -> SvModule:
    wires = Wires(design.module("rq_lane", "From one element and its block's scale to its code."), unit)
    add_code(wires)
    return wires.module


def extras_module(design: SvFile, unit: BlockUnit, flags: bool, scaled: bool) -> SvModule:
    wires = Wires(design.module("rq_lane_extras", "What one element gives beside its code."), unit)
    y = add_scaled(wires)
    if scaled:
        wires.module.output("scaled", 32, y)
    if flags:
        add_flags(wires, y)
    return wires.module


def value_module(design: SvFile, unit: BlockUnit, output: DType, has_amax: bool = False) -> SvModule:
    """rq_value. has_amax: A is an input, and otherwise it follows from g (§3.11)."""
    recipe = unit.recipe
    wires = Wires(design.module("rq_value", "From one code and its block's scale to its value."), unit)
    if "A" in names_in(recipe.decode) and not has_amax:
        assert recipe.amax_from_global
        wires.stage("A", recipe.amax_from_global, "3.11")
    value = wires.stage("value", recipe.decode, "3.10, step 8").text
    wires.module.output("value", bits_in(output), narrow(value, output), f"The value as {output.name} [3.9].")
    return wires.module
