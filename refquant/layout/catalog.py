"""Finding a layout: in the catalog by name, or in a user's TOML file."""

import os
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import TypeAlias

from ..errors import InvalidTypeError, InvalidValueError, show, unknown_name
from ..formats import MAX_FILE_BYTES, is_toml_path
from ..records import naming, read_toml, record_fields
from .record import FIELDS, Layout

LayoutLike: TypeAlias = str | os.PathLike[str] | Layout

# The defaults, for codes (§4.1) and for scales (§4.2).
PACKING, SWIZZLE = "onnx", "cublas"


@cache
def layouts() -> Mapping[str, Layout]:
    """Every built-in layout by name."""
    tables = tomllib.loads(Path(__file__).with_name("layouts.toml").read_text("utf-8"))
    return MappingProxyType({name: Layout(name, **table) for name, table in tables.items()})


def _read_file(path: Path) -> Layout:
    """`base` names a layout of the catalog, whose fields the file's own replace."""
    with naming(path, keep_type=True):
        table = {"name": path.stem} | read_toml(path, "a layout file", MAX_FILE_BYTES)
        if table.keys() & {"element", "exponent_bits", "kind"}:
            raise InvalidValueError("it is a recipe, a format or an accumulator, not a layout")
        fields = record_fields(table, "layout", (*FIELDS, "base"), ())
        if "base" not in fields:
            return Layout.from_dict(fields)
        base = fields.pop("base")
        if not isinstance(base, str) or base.lower() not in layouts():
            raise unknown_name("base layout", base, layouts())
        return layouts()[base.lower()].replace(**({"description": "", "evidence": None} | fields))


def get_layout(layout: LayoutLike, /) -> Layout:
    """The `Layout` that a catalog name, in any letter case, or the path of a TOML file stands for."""
    if isinstance(layout, Layout):
        return layout
    if isinstance(layout, str) and (listed := layouts().get(layout.lower())):
        return listed
    if not isinstance(layout, str | os.PathLike):
        raise InvalidTypeError(f"a layout is a name, a Layout or the path of a TOML file, not {show(layout)}")
    if not is_toml_path(layout):
        raise unknown_name("layout", layout, layouts())
    return _read_file(Path(os.fsdecode(layout)))


def _holding(layout: LayoutLike, holds: str, verb: str) -> Layout:
    found = get_layout(layout)
    if found.holds != holds:
        fitting = ", ".join(name for name, other in layouts().items() if other.holds == holds)
        needs = f"{verb} needs a layout of {holds}, such as {fitting}"
        raise InvalidValueError(f"layout {show(found.name)} holds {found.holds}, and {needs}")
    return found


def code_layout(layout: LayoutLike) -> Layout:
    return _holding(layout, "codes", "packing")


def scale_layout(layout: LayoutLike) -> Layout:
    return _holding(layout, "scales", "swizzling")
