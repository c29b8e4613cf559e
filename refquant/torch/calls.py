"""Calling the core from a custom op, whose arguments can only be tensors, numbers and text."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch

from ..accumulators import Accumulator
from ..arrays import as_array
from ..errors import BackendError, InvalidTypeError, show
from ..recipes import Recipe, get_recipe
from ..recipes.catalog import RecipeLike
from .tensors import check_tensor, to_tensor

_Result = TypeVar("_Result")
_Function = TypeVar("_Function", bound=Callable[..., Any])

# torch.compile calls such a function once, and keeps its result while the arguments are the same objects.
fixed_when_traced: Callable[[_Function], _Function] = torch.compiler.assume_constant_result


def call_core(
    function: Callable[..., _Result], device: torch.device, *args: Any, backend: str = "auto", **options: Any
) -> _Result:
    """Call a function of the core for tensors on `device`.

    A model repeats its calls, so `auto` takes `native` however small they are. Where that cannot run, the
    core chooses.
    """
    if backend == "auto" and device.type == "cpu":
        with suppress(BackendError):
            return function(*args, backend="native", **options)
    return function(*args, backend=backend, **options)


@lru_cache(maxsize=512)
def _as_json(record: Recipe | Accumulator) -> str:
    return json.dumps(record.to_dict())


@fixed_when_traced
def record_text(record: Recipe | Accumulator) -> str:
    """Every field of a record. Graphs are cached by their text, where a name or a number could be reused."""
    return _as_json(record)


def recipe_text(recipe: RecipeLike) -> str:
    """A recipe as an op's argument. A name or a path is looked up whenever the op runs."""
    if isinstance(recipe, str):
        return recipe
    if isinstance(recipe, os.PathLike):
        return _path_text(recipe)
    return record_text(recipe if isinstance(recipe, Recipe) else get_recipe(recipe))  # which refuses it


@fixed_when_traced
def _path_text(path: os.PathLike[str]) -> str:
    return os.fsdecode(path)


def recipe_of(text: str) -> Recipe:
    """The inverse of `recipe_text`."""
    return _recipe_from_json(text) if text.startswith('{"format_version"') else get_recipe(text)


@lru_cache(maxsize=512)
def _recipe_from_json(text: str) -> Recipe:
    return Recipe.from_dict(json.loads(text))


@lru_cache(maxsize=512)
def unit_of(text: str) -> Accumulator:
    """The inverse of `record_text`, for an accumulator."""
    return Accumulator.from_dict(json.loads(text))


def as_constant(value: object, name: str) -> torch.Tensor | None:
    """An option's numbers as a tensor that takes no gradient."""
    if value is None:
        return None
    if isinstance(value, torch.Tensor):
        return check_tensor(value, name).detach()
    if torch.compiler.is_dynamo_compiling():
        return torch.as_tensor(np.asarray(value))
    array = as_array(value, name)
    try:
        return to_tensor(array)
    except (TypeError, ValueError):
        raise InvalidTypeError(f"{name} must be numbers that a tensor can hold, not {show(value)}") from None
