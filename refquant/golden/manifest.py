"""The manifest of a golden set: what it tests, how its files are laid out, and their hashes."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ..errors import InvalidValueError, RefquantError, check_integer, show
from ..formats import FORMATS, Cast, Format, get_format
from ..recipes import Recipe, catalog
from ..vectors.cases import BATCH_ELEMENTS
from ..vectors.operations import get_operation
from ..vectors.signature import Field, Signature
from .dumps import Layout

MANIFEST = "manifest.json"
KIND = "refquant golden set"
FORMAT_VERSION = 1

MAX_MANIFEST_BYTES = 2**26
MAX_FILES = 64
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}", re.ASCII)

# Beside the signature's own fields, each vector's number within its batch's name, and its tags.
NUMBERS = Field("ids", 64)
TAG_MASKS = Field("tags", 32)

_T = TypeVar("_T")


@dataclass(frozen=True)
class BatchEntry:
    """The next `count` vectors of a set. `amax` is the bits of the A that they share."""

    name: str
    count: int
    amax: int | None = None


@dataclass(frozen=True)
class Manifest:
    """files: the SHA-256 of each, by name. notes: whatever else describes the set, and is never read back."""

    signature: Signature
    layout: Layout
    fields: tuple[Field, ...]
    batches: tuple[BatchEntry, ...]
    files: dict[str, str]
    notes: dict[str, Any]

    @property
    def count(self) -> int:
        return sum(entry.count for entry in self.batches)


def signature_data(signature: Signature) -> dict[str, Any]:
    """A signature as plain data, with the whole of its recipe or cast."""
    scheme = signature.scheme
    data: dict[str, Any] = {"scheme": signature.name, "op": signature.op.name, "dtype": signature.dtype}
    data |= {"lanes": signature.lanes, "shape": list(signature.shape)}
    if isinstance(scheme, Cast):
        fmt = scheme.format
        return data | {
            "cast": vars(scheme) | {"format": fmt.name if FORMATS.get(fmt.name) == fmt else fmt.to_dict()}
        }
    data["recipe"] = scheme.to_dict()
    return data | ({"second_recipe": signature.second.to_dict()} if signature.second else {})


def field_data(signature: Signature, field: Field) -> dict[str, Any]:
    role = "operand" if field in signature.operands else "result" if field in signature.results else "extra"
    kind = "flags" if field.kind is None else field.kind.name
    return {"role": role, "type": kind, "bits": field.bits, "lanes": field.lanes, "width": field.width}


def manifest_text(manifest: Manifest) -> str:
    signature = manifest.signature
    data = {"format": KIND, "format_version": FORMAT_VERSION} | signature_data(signature)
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


def _get(table: object, key: str, kind: type[_T]) -> _T:
    if not isinstance(table, dict) or key not in table:
        raise InvalidValueError(f"{show(key)} is missing")
    if type(table[key]) is not kind:
        raise InvalidValueError(f"{show(key)} should be of type {kind.__name__}, not {show(table[key])}")
    return table[key]  # type: ignore[no-any-return]


def _truly_named(recipe: Recipe) -> Recipe:
    """The first release wrote a recipe under its catalog name even after --rounding had changed it."""
    listed = catalog().get(recipe.name, recipe)
    same = listed.replace(rounding=recipe.rounding, saturate=recipe.saturate) == recipe
    return listed.with_cast(recipe.rounding, recipe.saturate) if same else recipe


def _signature(data: dict[str, Any]) -> Signature:
    scheme: Cast | Recipe
    if "cast" in data:
        cast = _get(data, "cast", dict)
        fmt = Format.from_dict(cast["format"]) if type(cast.get("format")) is dict else None
        options = _get(cast, "rounding", str), _get(cast, "saturate", bool), _get(cast, "nan", str)
        scheme = Cast(fmt or get_format(_get(cast, "format", str)), *options)
    else:
        scheme = _truly_named(Recipe.from_dict(_get(data, "recipe", dict)))
    second = Recipe.from_dict(data["second_recipe"]) if "second_recipe" in data else None
    return Signature(
        scheme,
        get_operation(_get(data, "op", str)),
        _get(data, "dtype", str),
        _get(data, "lanes", int),
        second,
    )


def _entry(data: object, signature: Signature) -> BatchEntry:
    count = check_integer(
        "a batch's count", _get(data, "count", int), 1, BATCH_ELEMENTS // signature.lanes + 1
    )
    amax = _get(data, "amax", str) if isinstance(data, dict) and "amax" in data else None
    if amax is not None and not re.fullmatch("[0-7][0-9a-f]{7}", amax):
        raise InvalidValueError(f"a batch's amax should be 8 hex digits, not {show(amax)}")
    return BatchEntry(_get(data, "name", str), count, None if amax is None else int(amax, 16))


def _files(data: dict[str, Any]) -> dict[str, str]:
    files = _get(data, "files", dict)
    if len(files) > MAX_FILES:
        raise InvalidValueError(f"it lists {len(files)} files, and a set has at most {MAX_FILES}")
    for name in files:
        if not _FILE_NAME.fullmatch(name):
            raise InvalidValueError(f"{show(name)} is not the name of a file in the set's own folder")
    return {name: _get(entry, "sha256", str) for name, entry in files.items()}


def _parse(data: Any) -> Manifest:
    if not isinstance(data, dict) or data.get("format") != KIND:
        raise InvalidValueError("it is not the manifest of a golden set")
    if (version := _get(data, "format_version", int)) != FORMAT_VERSION:
        raise InvalidValueError(
            f"it has format_version {show(version)}, and this refquant reads {FORMAT_VERSION}"
        )
    signature, listed, files = _signature(data), _get(data, "fields", dict), _files(data)
    fields = tuple(f for f in signature.fields.values() if f.name in listed or f not in signature.extras)
    if listed != {field.name: field_data(signature, field) for field in fields}:
        raise InvalidValueError(f"its fields are not those of {show(signature.describe())}")
    for field in (*fields, NUMBERS, TAG_MASKS):
        _get(files, f"{field.name}.hex", str)
    layout = Layout(*(_get(_get(data, "layout", dict), key, bool) for key in vars(Layout())))
    entries = tuple(_entry(entry, signature) for entry in _get(data, "batches", list))
    manifest = Manifest(signature, layout, fields, entries, files, {})
    if manifest.count != _get(data, "count", int):
        raise InvalidValueError(f"its count is {show(data['count'])}, but its batches hold {manifest.count}")
    return manifest


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InvalidValueError(f"{folder} is not a golden set: it has no {MANIFEST}")
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InvalidValueError(f"a manifest has at most {MAX_MANIFEST_BYTES} bytes")
        return _parse(json.loads(path.read_bytes()))
    except RefquantError as error:
        raise InvalidValueError(f"{path}: {error}") from None
    except OSError as error:
        raise InvalidValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidValueError(f"{path} is not valid JSON: {error}") from None
