"""`refquant recipes`."""

from typing import Annotated

import typer

from ..recipes import Recipe, catalog, get_recipe
from .console import print_table


def _summary(recipe: Recipe) -> list[object]:
    block = " x ".join("whole axis" if extent == -1 else str(extent) for extent in recipe.block) or "tensor"
    scale = recipe.narrow_scale.name if recipe.narrow_scale else "float32"
    return [recipe.name, recipe.element.name, block, scale, recipe.evidence or "spec", recipe.description]


def command(
    name: Annotated[str | None, typer.Argument(help="Print this recipe, or check this TOML file.")] = None,
) -> None:
    """List the recipes, or print one in full as a TOML file to start your own from."""
    if name is None:
        header = ("name", "element", "block", "scale", "evidence", "description")
        print_table(header, map(_summary, catalog().values()))
    else:
        print(get_recipe(name).to_toml(), end="")
