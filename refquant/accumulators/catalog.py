"""Finding an accumulator: in the catalog by name, or in a user's TOML file."""

import os
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from ..errors import InvalidTypeError, InvalidValueError, show, unknown_name
from ..formats import MAX_FILE_BYTES, is_toml_path
from ..records import naming, read_toml, record_fields
from .accumulator import FIELDS, Accumulator

AccumulatorLike: TypeAlias = str | os.PathLike[str] | Accumulator


@cache
def accumulators() -> Mapping[str, Accumulator]:
    """Every built-in accumulator by name."""
    tables = tomllib.loads(Path(__file__).with_name("units.toml").read_text("utf-8"))
    return MappingProxyType({name: Accumulator(name, **table) for name, table in tables.items()})


def _beside(path: Path, table: Any) -> Any:
    """A table in which a format's file is looked for beside `path`."""
    if not isinstance(table, dict):
        return table
    if isinstance(inputs := table.get("inputs"), list):
        is_file = [isinstance(name, str) and name.lower().endswith(".toml") for name in inputs]
        table["inputs"] = [path.parent / n if file else n for n, file in zip(inputs, is_file, strict=True)]
    if isinstance(table.get("rows"), list):
        table["rows"] = [_beside(path, row) for row in table["rows"]]
    return table


def _read_file(path: Path) -> Accumulator:
    """`base` names a unit of the catalog, in each of whose rows the file's own fields replace the unit's."""
    with naming(path, keep_type=True):
        if not (given := read_toml(path, "an accumulator file", MAX_FILE_BYTES)):
            raise InvalidValueError("it has no fields; `refquant accumulators h100` prints a file that has")
        table = _beside(path, {"name": path.stem} | given)
        if table.keys() & {"element", "exponent_bits"}:
            raise InvalidValueError("it is a recipe or a format, not an accumulator")
        fields = record_fields(table, "accumulator", (*FIELDS, "base"), ())
        if "base" not in fields:
            return Accumulator(**fields)
        base = fields.pop("base")
        if not isinstance(base, str) or base.lower() not in accumulators():
            raise unknown_name("base accumulator", base, accumulators())
        return accumulators()[base.lower()].replace(**({"description": ""} | fields))


def get_accumulator(unit: AccumulatorLike, /) -> Accumulator:
    """The `Accumulator` that a catalog name, in any letter case, or the path of a TOML file stands for."""
    if isinstance(unit, Accumulator):
        return unit
    if not isinstance(unit, str | os.PathLike):
        raise InvalidTypeError(
            f"an accumulator is a name, an Accumulator or the path of a TOML file, not {show(unit)}"
        )
    if isinstance(unit, str) and unit.lower() in accumulators():
        return accumulators()[unit.lower()]
    if not is_toml_path(unit):
        raise unknown_name("accumulator", unit, accumulators())
    return _read_file(Path(os.fsdecode(unit)))
