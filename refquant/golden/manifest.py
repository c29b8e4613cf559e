"""The manifest of a golden set: what it tests, how its files are laid out, and their hashes."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InvalidValueError, check_integer, show
from ..files.dtypes import check_shape
from ..formats import Cast, Format, format_data, get_format
from ..layout import Layout, scale_layout
from ..recipes import Recipe, catalog
from ..records import check_version, naming, parse_json, read_limited, typed_field
from ..vectors.cases import BATCH_ELEMENTS
from ..vectors.operations import get_operation
from ..vectors.products.signature import DotSignature
from ..vectors.signature import MAX_LANES, Field, Signature
from .dumps import HexLayout

MANIFEST = "manifest.json"
KIND = "refquant golden set"
FORMAT_VERSION = 2  # the latest

MAX_MANIFEST_BYTES = 2**26
MAX_FILES = 64
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)

# Beside the signature's own fields, each vector's number within its batch's name, and its tags.
NUMBERS = Field("ids", 64)
TAG_MASKS = Field("tags", 32)


@dataclass(frozen=True)
class BatchEntry:
    """The next `count` vectors of a set. `amax` is the bits of the A that they share."""

    name: str
    count: int
    amax: int | None = None


@dataclass(frozen=True)
class Manifest:
    """files: the SHA-256 of each, by name. notes: all else about the set; only `shard` is read back."""

    signature: Signature
    layout: HexLayout
    fields: tuple[Field, ...]
    batches: tuple[BatchEntry, ...]
    files: dict[str, str]
    notes: dict[str, Any]

    @property
    def count(self) -> int:
        return sum(entry.count for entry in self.batches)


def needed_version(signature: Signature) -> int:
    """The earliest format of manifests and of vectors.json that can describe a signature."""
    return 2 if signature.layout else signature.format_version


def signature_data(signature: Signature) -> dict[str, Any]:
    """A signature as plain data, with the whole of its recipe or cast."""
    scheme = signature.scheme
    data: dict[str, Any] = {"scheme": signature.name, "op": signature.op.name, "dtype": signature.dtype}
    data |= {"lanes": signature.lanes, "shape": list(signature.shape)}
    data |= {"random_width": signature.random_width} if signature.random_width else {}
    data |= {"tininess": signature.tininess} if signature.tininess != "before" else {}
    data |= {"scale_layout": signature.layout.to_dict()} if signature.layout else {}
    if isinstance(signature, DotSignature):
        return data | signature.to_data()
    if isinstance(scheme, Cast):
        return data | {"cast": vars(scheme) | {"format": format_data(scheme.format)}}
    return data | {"recipe": scheme.to_dict()}


def field_data(signature: Signature, field: Field) -> dict[str, Any]:
    role = "operand" if field in signature.operands else "result" if field in signature.results else "extra"
    kind = field.name if field.kind is None else field.kind.name
    return {"role": role, "type": kind, "bits": field.bits, "lanes": field.lanes, "width": field.width}


def manifest_text(manifest: Manifest) -> str:
    signature = manifest.signature
    data = {"format": KIND, "format_version": needed_version(signature)} | signature_data(signature)
    data |= {"count": manifest.count} | manifest.notes | {"layout": vars(manifest.layout)}
    data["fields"] = {field.name: field_data(signature, field) for field in manifest.fields}
    data["files"] = {name: {"sha256": digest} for name, digest in manifest.files.items()}
    entries = [
        json.dumps({"name": e.name, "count": e.count} | ({} if e.amax is None else {"amax": f"{e.amax:08x}"}))
        for e in manifest.batches
    ]
    head = json.dumps(data, indent=2).removesuffix("\n}")
    text = f'{head},\n  "batches": [\n    ' + ",\n    ".join(entries) + "\n  ]\n}\n"
    if len(text) > MAX_MANIFEST_BYTES:
        raise InvalidValueError(f"the manifest would have more than {MAX_MANIFEST_BYTES} bytes; write less")
    return text


def _truly_named(recipe: Recipe) -> Recipe:
    """The first release wrote a recipe under its catalog name even after --rounding had changed it."""
    listed = catalog().get(recipe.name, recipe)
    if recipe.format_version > 1 or listed.format_version > 1:
        return recipe
    same = listed.replace(rounding=recipe.rounding, saturate=recipe.saturate) == recipe
    return listed.with_cast(recipe.rounding, recipe.saturate) if same else recipe


def _signature(data: dict[str, Any]) -> Signature:
    op, dtype = get_operation(typed_field(data, "op", str)), typed_field(data, "dtype", str)
    if op.multiplies:
        return DotSignature.from_data(op, data)
    scheme: Cast | Recipe
    if "cast" in data:
        cast = typed_field(data, "cast", dict)
        fmt = Format.from_dict(cast["format"]) if type(cast.get("format")) is dict else None
        options = (
            typed_field(cast, "rounding", str),
            typed_field(cast, "saturate", bool),
            typed_field(cast, "nan", str),
        )
        scheme = Cast(fmt or get_format(typed_field(cast, "format", str)), *options)
    else:
        scheme = _truly_named(Recipe.from_dict(typed_field(data, "recipe", dict)))
    lanes = check_integer("lanes", typed_field(data, "lanes", int), 1, MAX_LANES)
    matrix = check_shape(typed_field(data, "shape", list), "shape") if op.matrices else None
    if matrix is not None and (len(matrix) != 2 or math.prod(matrix) != lanes):
        raise InvalidValueError(f"its shape {show(matrix)} is no matrix of {lanes} lanes")
    width, tininess = data.get("random_width"), data.get("tininess", "before")
    placed = (
        scale_layout(Layout.from_dict(data["scale_layout"])) if matrix and "scale_layout" in data else None
    )
    return Signature(scheme, op, dtype, lanes, width, tininess, matrix=matrix, layout=placed)


def _entry(data: object, signature: Signature) -> BatchEntry:
    count = check_integer(
        "a batch's count", typed_field(data, "count", int), 1, BATCH_ELEMENTS // signature.lanes + 1
    )
    amax = typed_field(data, "amax", str) if isinstance(data, dict) and "amax" in data else None
    if amax is not None and not re.fullmatch("[0-7][0-9a-f]{7}", amax):
        raise InvalidValueError(f"a batch's amax should be 8 hex digits, not {show(amax)}")
    return BatchEntry(typed_field(data, "name", str), count, None if amax is None else int(amax, 16))


def _files(data: dict[str, Any]) -> dict[str, str]:
    files = typed_field(data, "files", dict)
    if len(files) > MAX_FILES:
        raise InvalidValueError(f"it lists {len(files)} files, and a set has at most {MAX_FILES}")
    for name in files:
        if not _FILE_NAME.fullmatch(name):
            raise InvalidValueError(f"{show(name)} is not the name of a file in the set's own folder")
    return {name: typed_field(entry, "sha256", str) for name, entry in files.items()}


def _parse(data: dict[str, Any]) -> Manifest:
    if data.get("format") != KIND:
        raise InvalidValueError("it is not the manifest of a golden set")
    check_version(typed_field(data, "format_version", int), "it", latest=FORMAT_VERSION)
    signature, listed, files = _signature(data), typed_field(data, "fields", dict), _files(data)
    fields = tuple(f for f in signature.fields.values() if f.name in listed or f not in signature.extras)
    if listed != {field.name: field_data(signature, field) for field in fields}:
        raise InvalidValueError(f"its fields are not those of {show(signature.describe())}")
    for field in (*fields, NUMBERS, TAG_MASKS):
        typed_field(files, f"{field.name}.hex", str)
    layout = HexLayout(
        *(typed_field(typed_field(data, "layout", dict), key, bool) for key in vars(HexLayout()))
    )
    entries = tuple(_entry(entry, signature) for entry in typed_field(data, "batches", list))
    manifest = Manifest(signature, layout, fields, entries, files, {"shard": data.get("shard")})
    if manifest.count != typed_field(data, "count", int):
        raise InvalidValueError(f"its count is {show(data['count'])}, but its batches hold {manifest.count}")
    return manifest


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InvalidValueError(f"{folder} is not a golden set: it has no {MANIFEST}")
    with naming(path):
        return _parse(parse_json(read_limited(path, "a manifest", MAX_MANIFEST_BYTES), "it"))
