"""The files of a golden set. Each is an opening, some bytes for every batch, and a closing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import check_choice
from ..vectors.batch import Batch
from ..vectors.signature import Field, Signature
from ..vectors.tags import TAGS, tag_names
from . import headers
from .dumps import HexLayout
from .hex import hex_strings
from .lines import format_lines
from .manifest import NUMBERS, TAG_MASKS, field_data, signature_data

JSON_KIND = "refquant vectors"
JSON_VERSION = 1


@dataclass(frozen=True)
class Contents:
    """What every file of one set is written from."""

    signature: Signature
    fields: tuple[Field, ...]
    layout: HexLayout
    origin: dict[str, Any]


@dataclass
class Export:
    name: str
    contents: Contents

    def opening(self) -> bytes:
        return b""

    def rows(self, batch: Batch, first: bool) -> bytes:
        return b""

    def closing(self, count: int) -> bytes:
        return b""


@dataclass
class _Hex(Export):
    field: Field

    def rows(self, batch: Batch, first: bool) -> bytes:
        columns = batch.data | {NUMBERS.name: batch.numbers[:, None], TAG_MASKS.name: batch.tags[:, None]}
        return self.contents.layout.text(columns[self.field.name], self.field)


class _Parameters(Export):
    def closing(self, count: int) -> bytes:
        contents = self.contents
        return headers.svh_text(contents.signature, contents.fields, contents.layout, count).encode()


class _Lines(Export):
    def rows(self, batch: Batch, first: bool) -> bytes:
        return format_lines(batch, self.contents.fields)


class _Header(Export):
    def opening(self) -> bytes:
        return headers.c_opening(self.contents.signature, self.contents.fields).encode()

    def rows(self, batch: Batch, first: bool) -> bytes:
        ids = [batch.id(row) for row in range(len(batch))]
        return headers.c_rows(ids, [batch.data[field.name] for field in self.contents.fields]).encode()

    def closing(self, count: int) -> bytes:
        return headers.c_closing(self.contents.signature, self.contents.fields, count).encode()


class _Json(Export):
    """As spec/vectors/schema.json describes it, with one vector a line."""

    def opening(self) -> bytes:
        signature = self.contents.signature
        data = {"format": JSON_KIND, "format_version": JSON_VERSION} | signature_data(signature)
        data |= self.contents.origin | {"tags": TAGS}
        data["fields"] = {field.name: field_data(signature, field) for field in self.contents.fields}
        return (json.dumps(data, indent=1).removesuffix("\n}") + ',\n "vectors": [\n').encode()

    def rows(self, batch: Batch, first: bool) -> bytes:
        columns = {f.name: hex_strings(batch.data[f.name], f) for f in self.contents.fields}
        vectors = (
            {"id": batch.id(row), "tags": tag_names(mask)}
            | {name: words[row] for name, words in columns.items()}
            for row, mask in enumerate(batch.tags.tolist())
        )
        text = ",\n".join(json.dumps(vector, separators=(",", ":")) for vector in vectors)
        return (text if first else f",\n{text}").encode()

    def closing(self, count: int) -> bytes:
        return f'\n ],\n "count": {count}\n}}\n'.encode()


OPTIONAL = {
    "json": ("vectors.json", _Json),
    "c-header": ("vectors.h", _Header),
    "lines": ("vectors.txt", _Lines),
}


def exports(contents: Contents, optional: Sequence[str]) -> list[Export]:
    """The files that every set has, then those of OPTIONAL that were asked for."""
    found: list[Export] = [_Hex(f"{f.name}.hex", contents, f) for f in (*contents.fields, NUMBERS, TAG_MASKS)]
    found.append(_Parameters("params.svh", contents))
    for key in dict.fromkeys(optional):
        name, kind = OPTIONAL[check_choice("export", key, OPTIONAL)]
        found.append(kind(name, contents))
    return found
