"""checker.sv, which judges a unit's results for a golden set's operation, in a prover or in a simulation."""

from refquant_backends.rtl.checker import Result, checker_text
from refquant_backends.rtl.text import literal, number

from ..formats import Format
from ..vectors.patterns import Patterns
from ..vectors.products.signature import DotSignature
from ..vectors.signature import Field, Signature, block_unit
from .dumps import HexLayout
from .sv_model import model_design


def _not_negative(signature: Signature, field: Field) -> str | None:
    """A unit may ignore the sign of a scale, unless its recipe can give a negative one."""
    if isinstance(signature, DotSignature):
        (recipe,) = (side.recipe for side in signature.sides if side.scales == field.name)
    else:
        recipe = signature.recipe
    fmt, sign = field.kind, number(1 << field.bits - 1, field.bits)
    if recipe is None or recipe.has_signed_scales or (isinstance(fmt, Format) and not fmt.signed):
        return None
    is_nan = isinstance(fmt, Format) and fmt.nan_code == fmt.sign_bit
    scale = f"i_{field.name}[{field.bits} * (lane % {field.lanes}) +: {field.bits}]"
    return f"{scale} {'<=' if is_nan else '<'} {sign}"


def domain(signature: Signature) -> dict[str, str]:
    """What the reference asks of the operands: in words, and in SystemVerilog that holds for each `lane`."""
    found = {}
    for field in signature.operands:
        name, port = field.name, f"i_{field.name}"
        if name == "tensor_amax":
            found[f"{name} is finite and not negative"] = f"{port} < 32'h7f800000"
        elif field.per == "tensor":
            found[f"{name} is finite and positive"] = f"{port} != 32'h0 && {port} < 32'h7f800000"
        elif name.endswith("scales") and (condition := _not_negative(signature, field)):
            found[f"{name} are not negative"] = condition
        elif name == "input":
            size = f"{port}[{field.bits} * lane +: {field.bits - 1}]"
            infinity = number(int(Patterns(signature.float_dtype).infinity), field.bits - 1)
            if signature.refuses_not_finite:
                found["every input is finite"] = f"{size} < {infinity}"
            elif signature.is_cast and signature.cast.refuses_nan:
                found["no input is NaN"] = f"{size} <= {infinity}"
    return found


def sv_checker_files(signature: Signature, layout: HexLayout) -> dict[str, str]:
    """checker.sv, by name. It judges the results, and no flags or intermediates."""
    design = model_design(signature, (*signature.operands, *signature.results), layout)
    results = [Result(field.name, field.bits, field.lanes, field.kind) for field in signature.results]
    unit = block_unit(signature) if "input" in signature.fields and not signature.is_cast else None
    title = f"// A checker of {literal(signature.name[:200])}, for the op {signature.op.name}.\n"
    conditions = list(domain(signature).values())
    return {"checker.sv": checker_text(design, results, unit, conditions, signature.lanes, title)}
