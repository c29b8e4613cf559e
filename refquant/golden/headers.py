"""The parameters of a golden set for SystemVerilog, and its vectors for C."""

from collections.abc import Sequence

from ..floats import Array
from ..vectors.signature import Field, Signature
from .dumps import HexLayout

_NOTICE = "// Written by `refquant vectors`. manifest.json describes the set."


def quoted(text: str) -> str:
    """A string literal that C and SystemVerilog read alike: anything unusual is an octal escape."""
    raw = text.encode("utf-8", "replace")
    safe = (chr(b) if bytes([b]).isalnum() or b in b" _-.@+,:=" else f"\\{b:03o}" for b in raw)
    return f'"{"".join(safe)}"'


def _parameters(signature: Signature, fields: Sequence[Field], count: int) -> dict[str, int]:
    found = {"COUNT": count, "LANES": signature.lanes}
    for field in fields:
        name = field.name.upper()
        found |= {f"{name}_BITS": field.bits, f"{name}_LANES": field.lanes}
    return found


def _names(signature: Signature) -> dict[str, str]:
    return {
        "SCHEME": quoted(signature.name),
        "OP": quoted(signature.op.name),
        "DTYPE": quoted(signature.dtype),
    }


def svh_text(signature: Signature, fields: Sequence[Field], layout: HexLayout, count: int) -> str:
    """Local parameters, to include inside a module. There is no guard, so that several modules can."""
    numbers = _parameters(signature, fields, count)
    numbers |= {"REVERSE_LANES": int(layout.reverse_lanes), "ELEMENT_PER_LINE": int(layout.element_per_line)}
    for field in fields:
        word, name = layout.word(field), field.name.upper()
        numbers |= {f"{name}_WIDTH": word.width, f"{name}_WORDS": count * field.lanes // word.lanes}
    lines = [_NOTICE, "// Each NAME.hex fits `logic [RQ_NAME_WIDTH-1:0] memory [0:RQ_NAME_WORDS-1]`."]
    lines.append("/* verilator lint_off UNUSED */")
    lines += [f"localparam RQ_{name} = {text};" for name, text in _names(signature).items()]
    for name, value in numbers.items():
        wide = value >= 2**31
        lines.append(
            f"localparam longint RQ_{name} = 64'd{value};" if wide else f"localparam int RQ_{name} = {value};"
        )
    return "\n".join([*lines, "/* verilator lint_on UNUSED */", ""])


def c_opening(signature: Signature, fields: Sequence[Field]) -> str:
    members = [
        f"    uint{8 * f.storage.itemsize}_t {f.name}{f'[{f.lanes}]' * (f.lanes > 1)};" for f in fields
    ]
    lines = [_NOTICE, "#ifndef RQ_VECTORS_H", "#define RQ_VECTORS_H", "", "#include <stdint.h>", ""]
    lines += [
        "// Bit patterns, with one lane in each array element.",
        "typedef struct {",
        "    const char *id;",
    ]
    return "\n".join([*lines, *members, "} rq_vector;", "", "static const rq_vector rq_vectors[] = {", ""])


def c_rows(ids: Sequence[str], columns: Sequence[Array]) -> str:
    def member(lanes: list[int]) -> str:
        return hex(lanes[0]) if len(lanes) == 1 else f"{{{','.join(map(hex, lanes))}}}"

    rows = zip(ids, *(column.tolist() for column in columns), strict=True)
    return "".join(f"    {{{quoted(name)}, {', '.join(map(member, row))}}},\n" for name, *row in rows)


def c_closing(signature: Signature, fields: Sequence[Field], count: int) -> str:
    values = _names(signature) | _parameters(signature, fields, count)
    return "\n".join(
        ["};", "", *(f"#define RQ_{name} {value}" for name, value in values.items()), "", "#endif", ""]
    )
