"""`refquant recipes`."""

from typing import Annotated

import typer

from ..errors import InvalidValueError, refuse_options
from ..recipes import Recipe, get_recipe
from ..recipes.listing import block_words, scale_words, select, source_of
from .console import print_table

_HEADER = ("name", "library", "element", "block", "scale", "evidence", "description")


def _summary(recipe: Recipe) -> list[object]:
    shape = [recipe.element.name, block_words(recipe), scale_words(recipe)]
    return [recipe.name, source_of(recipe), *shape, recipe.evidence or "spec", recipe.description]


def command(
    name: Annotated[str | None, typer.Argument(help="Print this recipe, or check this TOML file.")] = None,
    library: Annotated[
        str | None,
        typer.Option(help="List those of this library, such as vllm; refquant has the plain ones."),
    ] = None,
    element: Annotated[str | None, typer.Option(help="List those with this element format.")] = None,
    evidence: Annotated[
        str | None, typer.Option(help="List those that are spec, run, source or docs.")
    ] = None,
    search: Annotated[
        list[str] | None, typer.Option(help="List those with this in their name, library or description.")
    ] = None,
) -> None:
    """List the recipes by library, or print one in full as a TOML file to start your own from."""
    if name is not None:
        filters = {"--library": library, "--element": element, "--evidence": evidence, "--search": search}
        refuse_options("with a recipe's name", filters)
        print(get_recipe(name).to_toml(), end="")
        return
    if not (found := select(search or (), library=library, element=element, evidence=evidence)):
        raise InvalidValueError("no recipe matches; run refquant recipes alone to see them all")
    print_table(_HEADER, map(_summary, found))
