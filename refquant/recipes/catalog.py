"""Finding a recipe: in the catalog by name, or in a user's TOML file."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from ..errors import InvalidTypeError, InvalidValueError, show, unknown_name
from ..formats import (
    FORMATS,
    MAX_FILE_BYTES,
    P3109_NAMES,
    TABLE_ROUNDING,
    Cast,
    Format,
    find_format,
    get_format,
    is_toml_path,
)
from ..records import naming, read_toml
from .checks import NOTES
from .recipe import Recipe

RecipeLike: TypeAlias = str | os.PathLike[str] | Recipe


def _build(table: Mapping[str, Any], known: Mapping[str, Recipe]) -> Recipe:
    """A recipe from its table. `base` names a recipe that supplies the arithmetic the table leaves out."""
    fields = dict(table)
    if "base" in fields:
        base = fields.pop("base")
        if not isinstance(base, str) or base.lower() not in known:
            raise unknown_name("base recipe", base, known)
        inherited = {k: v for k, v in known[base.lower()].to_dict().items() if k not in NOTES}
        if "element" in fields and inherited["rounding"] == TABLE_ROUNDING:  # that mode came with the table
            del inherited["rounding"]
        fields = inherited | fields
    # TOML has no null, so `false` removes an optional field that the base has.
    for key in (
        "global_scale",
        "amax_from_global",
        "zero_scale",
        "zero_point",
        "zero_point_format",
        "error",
        "transform",
    ):
        if fields.get(key) is False:
            del fields[key]
    return Recipe.from_dict(fields)


def _read_catalog(file: str, known: Mapping[str, Recipe]) -> Mapping[str, Recipe]:
    recipes = dict(known)
    for name, table in tomllib.loads(Path(__file__).with_name(file).read_text("utf-8")).items():
        recipes[name] = _build({"name": name} | table, recipes)
    return MappingProxyType(recipes)


@cache
def plain_recipes() -> Mapping[str, Recipe]:
    """The recipes that the specification defines, by name."""
    return _read_catalog("plain.toml", {})


@cache
def catalog() -> Mapping[str, Recipe]:
    """Every built-in recipe by name: the plain ones, then other libraries' variants."""
    recipes = plain_recipes()
    for file in ("variants.toml", "serving.toml", "weights.toml", "mx_1_1.toml"):
        recipes = _read_catalog(file, recipes)
    return recipes


def _read_file(path: Path) -> Recipe | Format:
    with naming(path, keep_type=True):
        table = {"name": path.stem} | read_toml(path, "a recipe or format file", MAX_FILE_BYTES)
        if table.keys() & {"exponent_bits", "mantissa_bits", "bias", "table"}:
            return Format.from_dict(table)
        for key in ("element", "scale_format"):  # a format's file is looked for beside this one
            if isinstance(name := table.get(key), str) and name.lower().endswith(".toml"):
                table[key] = get_format(path.parent / name)
        return _build(table, catalog())


def _find(scheme: object) -> Recipe | Format | None:
    if isinstance(scheme, Recipe):
        return scheme
    if not isinstance(scheme, str | os.PathLike):
        raise InvalidTypeError(f"a recipe is a name, a Recipe or the path of a TOML file, not {show(scheme)}")
    if isinstance(scheme, str):
        key = scheme.lower()
        if found := plain_recipes().get(key) or find_format(key) or catalog().get(key):
            return found
    return _read_file(Path(os.fsdecode(scheme))) if is_toml_path(scheme) else None


def get_recipe(recipe: RecipeLike, /) -> Recipe:
    """The `Recipe` that a catalog name, in any letter case, or the path of a TOML file stands for."""
    found = _find(recipe)
    if isinstance(found, Format):
        raise InvalidValueError(f"{show(recipe)} is a format, not a recipe; a recipe is, for example, mxfp4")
    if found is None:
        raise unknown_name("recipe", recipe, catalog())
    return found


def get_scheme(scheme: RecipeLike | Format) -> Format | Recipe:
    """A format or a recipe, whichever `scheme` stands for."""
    if found := scheme if isinstance(scheme, Format) else _find(scheme):
        return found
    raise unknown_name("format or recipe", scheme, [*FORMATS, *catalog()], P3109_NAMES)


def with_cast(scheme: RecipeLike | Format | Cast, **given: Any) -> Cast | Recipe:
    """A scheme under a user's `rounding`, `saturate` and `nan`. Those that are None stay as they are."""
    found = scheme if isinstance(scheme, Cast) else get_scheme(scheme)
    options = {name: value for name, value in given.items() if value is not None}
    if not isinstance(found, Recipe):
        return dataclasses.replace(found if isinstance(found, Cast) else Cast(found), **options)
    if "nan" in options:
        raise InvalidValueError(f"nan={show(options['nan'])} has no use with a recipe, as §3.3 applies")
    return found.with_cast(**options)
