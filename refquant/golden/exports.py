"""The files of a golden set: hex words, parameters for SystemVerilog, and the vectors as C, JSON or lines."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature
from ..vectors.tags import listed_tags, tag_names
from .dumps import HexLayout
from .hex import format_lines, hex_strings
from .manifest import NUMBERS, TAG_MASKS, field_data, needed_version, signature_data

JSON_KIND = "refquant vectors"
_NOTICE = "// Written by `refquant vectors`. manifest.json describes the set."


@dataclass(frozen=True)
class Contents:
    """What every file of one set is written from."""

    signature: Signature
    fields: tuple[Field, ...]
    layout: HexLayout
    origin: dict[str, Any]

    @property
    def tags(self) -> dict[str, str]:
        return listed_tags(
            self.signature.op.own_tags, self.origin.get("stream"), self.signature.format_version
        )


@dataclass
class Export:
    """A file: an opening, some text for every batch, and a closing that knows the number of vectors."""

    name: str
    rows: Callable[[Batch], bytes] = lambda batch: b""
    opening: str = ""
    closing: Callable[[int], str] = lambda count: ""
    between: bytes = b""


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


def _hex(contents: Contents, field: Field) -> Export:
    def rows(batch: Batch) -> bytes:
        columns = batch.data | {NUMBERS.name: batch.numbers[:, None], TAG_MASKS.name: batch.tags[:, None]}
        return contents.layout.text(columns[field.name], field)

    return Export(f"{field.name}.hex", rows)


def _svh_text(contents: Contents, count: int) -> str:
    """Local parameters, to include inside a module. There is no guard, so that several modules can."""
    signature, fields, layout = contents.signature, contents.fields, contents.layout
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


def _c_header(contents: Contents) -> Export:
    signature, fields = contents.signature, contents.fields

    def count(field: Field) -> int:
        return field.lanes * -(-field.bits // 64)

    def member(field: Field, lanes: list[int]) -> str:
        if field.bits > 64:
            lanes = [lanes[0] >> 64 * word & 2**64 - 1 for word in range(count(field))]
        return hex(lanes[0]) if len(lanes) == 1 else f"{{{','.join(map(hex, lanes))}}}"

    def rows(batch: Batch) -> bytes:
        table = enumerate(zip(*(batch.data[field.name].tolist() for field in fields), strict=True))
        return "".join(
            f"    {{{quoted(batch.id(i))}, {', '.join(map(member, fields, row))}}},\n" for i, row in table
        ).encode()

    def closing(count: int) -> str:
        values = _names(signature) | _parameters(signature, fields, count)
        return (
            "};\n\n"
            + "".join(f"#define RQ_{name} {value}\n" for name, value in values.items())
            + "\n#endif\n"
        )

    members = "".join(
        f"    uint{8 * f.storage.itemsize}_t {f.name}{f'[{count(f)}]' * (count(f) > 1)};"
        + " // the lowest 64 bits first" * (f.bits > 64)
        + "\n"
        for f in fields
    )
    opening = (
        f"{_NOTICE}\n#ifndef RQ_VECTORS_H\n#define RQ_VECTORS_H\n\n#include <stdint.h>\n\n"
        "// Bit patterns, with one lane in each array element.\ntypedef struct {\n    const char *id;\n"
        f"{members}}} rq_vector;\n\nstatic const rq_vector rq_vectors[] = {{\n"
    )
    return Export("vectors.h", rows, opening, closing)


def _json(contents: Contents) -> Export:
    """As spec/vectors/schema.json describes it, with one vector a line."""
    signature, fields = contents.signature, contents.fields

    def rows(batch: Batch) -> bytes:
        vectors = as_dicts(
            batch, {field.name: hex_strings(batch.data[field.name], field) for field in fields}
        )
        return ",\n".join(json.dumps(vector, separators=(",", ":")) for vector in vectors).encode()

    data = {"format": JSON_KIND, "format_version": needed_version(signature)} | signature_data(signature)
    # The files of stream 1 are as they were released, before streams had versions.
    data |= {key: value for key, value in contents.origin.items() if (key, value) != ("stream", 1)}
    data |= {"tags": contents.tags, "fields": {f.name: field_data(signature, f) for f in fields}}
    opening = json.dumps(data, indent=1).removesuffix("\n}") + ',\n "vectors": [\n'
    return Export("vectors.json", rows, opening, lambda count: f'\n ],\n "count": {count}\n}}\n', b",\n")


def as_dicts(batch: Batch, columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Each vector's id and tags, and its entry of each column."""
    for row, mask in enumerate(batch.tags.tolist()):
        yield {"id": batch.id(row), "tags": tag_names(mask)} | {
            k: column[row] for k, column in columns.items()
        }


OPTIONAL: dict[str, Callable[[Contents], Export]] = {
    "json": _json,
    "c-header": _c_header,
    "lines": lambda contents: Export("vectors.txt", partial(format_lines, fields=contents.fields)),
}


def exports(contents: Contents, optional: Sequence[str]) -> list[Export]:
    """The files that every set has, then those of OPTIONAL that were asked for."""
    found = [_hex(contents, field) for field in (*contents.fields, NUMBERS, TAG_MASKS)]
    found.append(Export("params.svh", closing=partial(_svh_text, contents)))
    return found + [OPTIONAL[key](contents) for key in optional]
