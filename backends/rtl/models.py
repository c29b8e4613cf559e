"""The body of `rq_model` for each operation but the dot product. Its ports are declared already."""

from refquant.floats import FLOAT32, DType
from refquant.formats import Cast, Format

from .blocks import extras_module, lane_module, scale_module, statistics_module, value_module
from .casts import Encoder, decode
from .floats import narrow, widen
from .stages import BlockUnit, bits_in
from .text import SvModule
from .transform import transform_module

# The hex files that the small modules know by the name of one entry.
_ENTRIES = {"codes": "code", "scales": "scale", "zero_points": "zero_point", "values": "value"}


def _connect_outputs(top: SvModule) -> None:
    lines = (f"assign {port} = {top.signals[_ENTRIES.get(port[2:], port[2:])]};" for port in top.outputs)
    top.add("\n".join(lines), "The results.")


def _connect_inputs(top: SvModule) -> None:
    top.signals |= {entry: top.signals[name] for name, entry in _ENTRIES.items() if name in top.signals}


def encode_model(
    top: SvModule, cast: Cast, dtype: DType, lanes: int, random_width: int | None, tininess: str
) -> None:
    source = dtype if dtype.itemsize == 8 else FLOAT32
    encoder = Encoder(top.design, "element", cast, source, random_width)

    def add_lanes(name: str, output: str, width: int, function: str, about: str) -> None:
        lane = top.design.module(name, f"From one number to its {output}.")
        x = lane.input("input", bits_in(dtype))
        y = lane.wire("y", bits_in(source), x if source == dtype else widen(x, dtype).text)
        random = f", {lane.input('random', random_width)}" if random_width else ""
        lane.output(output, width, f"{function}({y}{random})")
        top.instantiate(lane, about, lanes)

    refused = " The reference refuses a NaN here, and the model takes it for zero." * cast.refuses_nan
    add_lanes(
        "rq_lane", "code", cast.format.bits, encoder.encode(), f"Each lane is rounded once [2.1].{refused}"
    )
    if "o_flags" in top.outputs:
        add_lanes("rq_lane_extras", "flags", 8, encoder.flags(tininess), "Each lane's flags [6.1].")
    _connect_outputs(top)


def decode_model(top: SvModule, fmt: Format, lanes: int) -> None:
    lane = top.design.module("rq_value", "From one code to its value.")
    lane.output("value", 32, decode(top.design, "element", fmt, lane.input("code", fmt.bits)).text)
    _connect_inputs(top)
    top.instantiate(lane, "Each lane's exact value [1.6].", lanes)
    _connect_outputs(top)


def _add_codes(top: SvModule, unit: BlockUnit) -> None:
    design = top.design
    if unit.recipe.transform:
        top.instantiate(transform_module(design, unit), "x: the block after the transform [3.18].")
        top.signals["input"] = top.signals["transformed"]
    top.instantiate(statistics_module(design, unit), "The block's statistics [3.2].")
    lane = lane_module(design, unit)
    scale = scale_module(design, unit, lane, "o_choice" in top.outputs)
    top.instantiate(scale, "The block's scale [3.10, steps 2 to 5].")
    top.instantiate(lane, "Each element's code [3.10, steps 6 and 7].", unit.lanes)


def _add_intermediates(top: SvModule, unit: BlockUnit) -> None:
    """§6.2: they are float32 with one NaN, and tell nothing more of a block that is not finite."""
    signals, finite = top.signals, f"rq_is_finite({top.signals['amax']})"
    for name in signals.keys() & {"minimum", "maximum", "extreme", "choice"}:
        signals[name] = f"{finite} ? {signals[name]} : " + ("8'd0" if name == "choice" else "32'h7fc00000")
    signals["amax"] = narrow(signals["amax"], FLOAT32)
    if unit.recipe.transform:
        lane = top.design.module("rq_widened", "One element as a float32.")
        lane.output("wide", 32, widen(lane.input("input", bits_in(unit.dtype)), unit.dtype).text)
        top.instantiate(lane, "x as float32 [6.2].", unit.lanes)
        signals["transformed"] = signals["wide"]


def quantize_model(top: SvModule, unit: BlockUnit) -> None:
    _add_codes(top, unit)
    flags, intermediates = "o_flags" in top.outputs, "o_scaled" in top.outputs
    if flags or intermediates:
        extras = extras_module(top.design, unit, flags, intermediates)
        top.instantiate(extras, "What each element gives beside its code [6.2].", unit.lanes)
    if intermediates:
        _add_intermediates(top, unit)
    _connect_outputs(top)


def dequantize_model(top: SvModule, unit: BlockUnit, output: DType) -> None:
    _connect_inputs(top)
    lane = value_module(top.design, unit, output, "tensor_amax" in top.signals)
    top.instantiate(lane, "Each code's value [3.9].", unit.lanes)
    _connect_outputs(top)


def fake_quantize_model(top: SvModule, unit: BlockUnit, output: DType) -> None:
    _add_codes(top, unit)
    dequantize_model(top, unit, output)
