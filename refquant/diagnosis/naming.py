"""Which scheme made these results? `verify`, `conform`, `audit` and `identify` all ask here.

A caller says only how to hold one scheme against its own data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from ..formats import Cast
from ..recipes import Recipe, catalog
from ..vectors.operations import get_operation
from .variations import describe, relatives, variations

_Item = TypeVar("_Item")

# A stored tensor states its formats, so those are not in question.
_STORED_FIELDS = tuple(
    field for field in get_operation("quantize").scheme_fields if field not in ("element", "scale_format")
)
_MAX_ALIKE = 3


def known_recipes(
    fits: Callable[[Recipe], bool], first: Sequence[Recipe] = (), library: str = ""
) -> list[Recipe]:
    """Those that fit the data: from `first`, then from the catalog, with the recipes of `library` ahead."""
    listed = sorted(catalog().values(), key=lambda recipe: library not in recipe.library)
    return [r for r in dict.fromkeys([*first, *listed]) if r.rounding != "stochastic" and fits(r)]


def other_schemes(
    scheme: Cast | Recipe, fields: tuple[str, ...], *, listed: bool
) -> Iterator[tuple[str, Cast | Recipe]]:
    """The schemes to try in place of `scheme`, each with how it differs in `fields`, in words.

    They are its relatives in the catalog, if `listed`, and then each change of one field.
    """
    for other in relatives(scheme) if listed and isinstance(scheme, Recipe) else ():
        pairs = [(field, getattr(other, field), getattr(scheme, field)) for field in fields]
        changes = [describe(field, new, old) for field, new, old in pairs if new != old]
        # Data without a g cannot try a recipe that needs one.
        if changes and (getattr(scheme, "global_scale", None) or not other.global_scale):
            yield f"matches `{other.name}`: {'; '.join(changes)}", other
    yield from variations(scheme, fields)


def nearest(items: Iterable[_Item], distance: Callable[[_Item], Any]) -> list[_Item]:
    """All the items that are tied for the least distance, in order. A distance of None rules one out."""
    best: list[_Item] = []
    least = None
    for item in items:
        found = distance(item)
        if found is not None and (least is None or found <= least):
            best, least = [*best, item] if found == least else [item], found
    return best


def name_change(
    fitting: Sequence[Recipe],
    closest: Sequence[Recipe],
    reproduces: Callable[[Recipe], bool],
    also: tuple[str, ...] = (),
) -> str | None:
    """For data that no known recipe gives: one that gives every bit of it after one change, in words.

    The plain recipes among `fitting` are tried first, and then the `closest`. `also`: more fields to change.
    """
    for recipe in dict.fromkeys([*(recipe for recipe in fitting if not recipe.library), *closest]):
        others = other_schemes(recipe, (*_STORED_FIELDS, *also), listed=False)
        if found := [words for words, other in others if isinstance(other, Recipe) and reproduces(other)]:
            return f"{recipe.name} gives it with one change: {', or '.join(found[:_MAX_ALIKE])}"
    return None
