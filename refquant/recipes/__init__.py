"""Quantization schemes as data: the `Recipe` record, its expressions and the catalog."""

from .catalog import catalog, get_recipe, get_scheme, plain_recipes
from .recipe import Recipe

__all__ = ["Recipe", "catalog", "get_recipe", "get_scheme", "plain_recipes"]
