"""The catalog in words: each recipe's group, and how it differs from the plain recipe nearest to it."""

from collections.abc import Iterable

from ..errors import InvalidValueError, show
from .catalog import catalog, plain_recipes
from .checks import NOTES
from .recipe import Recipe

OWN = "refquant"


def source_of(recipe: Recipe) -> str:
    """The library or the standard that a catalog recipe follows."""
    return recipe.library or OWN


def block_words(recipe: Recipe) -> str:
    return " x ".join("row" if extent == -1 else str(extent) for extent in recipe.block) or "tensor"


def scale_words(recipe: Recipe) -> str:
    return recipe.narrow_scale.name if recipe.narrow_scale else str(recipe.scale_format or "float32")


def changes_from(plain: Recipe, recipe: Recipe) -> list[str]:
    """The fields, other than notes, in which two recipes differ."""
    one, other = plain.to_dict(), recipe.to_dict()
    return [
        key for key in other | one if key not in (*NOTES, "format_version") and one.get(key) != other.get(key)
    ]


def nearest_plain(recipe: Recipe) -> Recipe:
    """The plain recipe that a variant is named after, or else the one that it is most like."""

    def distance(plain: Recipe) -> tuple[object, ...]:
        shape = (
            plain.element.bits != recipe.element.bits,
            plain.element.is_integer != recipe.element.is_integer,
        )
        return plain.name != recipe.name.partition("@")[0], shape, len(changes_from(plain, recipe))

    return min(plain_recipes().values(), key=distance)


def select(words: Iterable[str] = (), **exact: str | None) -> list[Recipe]:
    """The catalog by source, the plain recipes first, and only those that every filter lets through.

    words: each is part of the name, the source or the description. exact: `library`, `element` or `evidence`.
    """
    found = sorted(catalog().values(), key=lambda recipe: recipe.library.casefold())
    for key, wanted in exact.items():
        values = {
            r.name: {"library": source_of(r), "element": r.element.name, "evidence": r.evidence or "spec"}[
                key
            ]
            for r in catalog().values()
        }
        if wanted is not None:
            chosen = {name for name, value in values.items() if value.casefold() == wanted.casefold()}
            if key == "library":  # as it is spelt in names, such as te for TransformerEngine
                chosen |= {name for name in values if f"@{wanted.casefold()}-" in name}
            if not chosen:
                choices = ", ".join(sorted(set(values.values()), key=str.casefold))
                raise InvalidValueError(f"no recipe has the {key} {show(wanted)}; choose from {choices}")
            found = [recipe for recipe in found if recipe.name in chosen]
    for word in words:
        found = [r for r in found if word.casefold() in f"{r.name} {source_of(r)} {r.description}".casefold()]
    return found
