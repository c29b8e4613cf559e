"""Calling the core from torch: outside its graphs, or from a custom op, which takes no records."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch

from ..accumulators import Accumulator
from ..arrays import as_array
from ..errors import BackendError, InvalidTypeError, show
from ..recipes import Recipe, get_recipe
from ..recipes.catalog import RecipeLike
from .tensors import check_tensor, to_tensor

_Result = TypeVar("_Result")
_Value = TypeVar("_Value")
_Arguments = ParamSpec("_Arguments")


def never_compiled(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keep torch.compile out of a function, and refuse to be traced.

    The compiler would replace the core's numpy with its own arithmetic. A trace would record the core's
    result as a constant.
    """

    def untraced(is_exporting: bool, arguments: Any, keywords: Any) -> _Result:
        if is_exporting or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            raise BackendError(
                f"{function.__qualname__} cannot be traced or exported, as it runs outside torch"
            )
        return function(*arguments, **keywords)

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if "torch._dynamo" not in sys.modules:  # so nothing is being compiled or exported
            return untraced(False, arguments, keywords)
        import refquant.torch.compiler as compiler

        return compiler.outside_graph(untraced, arguments, keywords)  # type: ignore[no-any-return]

    # The compiler counts its visits by code object, and warns at the ninth.
    call.__code__ = call.__code__.replace(co_name=function.__name__)  # type: ignore[attr-defined]
    return call


def fixed_when_traced(function: Callable[[_Value], _Result]) -> Callable[[_Value], _Result]:
    """torch.compile calls such a function once, and keeps its result while the argument is the same."""

    @wraps(function)
    def call(value: _Value) -> _Result:
        if not torch.compiler.is_dynamo_compiling():
            return function(value)
        from .compiler import as_fixed

        return as_fixed(function, value)  # type: ignore[no-any-return]

    return call


def call_core(
    function: Callable[..., _Result], device: torch.device, *args: Any, backend: str = "auto", **options: Any
) -> _Result:
    """Call a function of the core for tensors on `device`.

    A model repeats its calls, so `auto` takes `native` however small they are. Where that cannot run, the
    core chooses. For CUDA it takes `cupy`, as the core's own choice for stochastic rounding is the host.
    """
    if backend == "auto" and device.type == "cuda":
        return function(*args, backend="cupy", **options)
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
