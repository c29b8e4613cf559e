"""The synthesizable SystemVerilog model of a golden set, whose ports are the set's hex files."""

from refquant_backends.rtl.text import SvFile, SvModule, comment, literal

from ..errors import InvalidValueError
from ..vectors.signature import Field, Signature
from .dumps import HexLayout

MAX_MODEL_LANES = 1024

_NOTES = """\
// Written by `refquant vectors --sv-model`.
//
// rq_model, at the end, is combinational and uses integers only. Each of its ports is one vector of the hex
// file of that name, with lane 0 in the {end} bits. Numbers in brackets are clauses of refquant's
// specification.
"""


def model_design(signature: Signature, fields: tuple[Field, ...], layout: HexLayout) -> SvFile:
    """The modules of model.sv, with a port of `rq_model` for each of `fields`."""
    if signature.lanes > MAX_MODEL_LANES and not signature.matrix:  # --lanes cannot shorten a matrix
        raise InvalidValueError(
            f"a SystemVerilog model has at most {MAX_MODEL_LANES} lanes, and these vectors have "
            f"{signature.lanes}; ask for fewer with --lanes"
        )
    design = SvFile(layout.reverse_lanes)
    top = SvModule(design, "rq_model", "One vector's operands, and its results.")
    for field in fields:
        if field in signature.operands:
            top.input(field.name, field.width)
        else:
            top.outputs[f"o_{field.name}"] = field.width
    signature.op.sv_model(signature, top)
    design.modules[top.name] = top
    return design


def sv_model_files(signature: Signature, fields: tuple[Field, ...], layout: HexLayout) -> dict[str, str]:
    """model.sv, by name."""
    design = model_design(signature, fields, layout)
    title = f"// A bit-exact model of {literal(signature.name[:200])}.\n"
    lanes = f"{signature.lanes} lane{'s' * (signature.lanes > 1)}"
    notes = _NOTES.format(end="highest" if layout.reverse_lanes else "lowest")
    heading = title + comment(f"The op is {signature.op.name}, with {signature.dtype} and {lanes}.") + notes
    return {"model.sv": design.text(heading)}
