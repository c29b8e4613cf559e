"""Reading state dicts: flat mappings of names to numeric arrays, which np.savez stores without pickle."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np

from ..arrays import as_array, to_host
from ..errors import InvalidTypeError, show
from ..floats import Array, float_name, widen
from ..records import check_version
from ..reference.statistics import working
from ..tiling import Shape
from .checks import StateError

State: TypeAlias = dict[str, Array]

# A state without this key is version 1. States that have upstream's keys leave it out, so that they load
# upstream too; any later version must write it.
VERSION_KEY = "version"
VERSION = 1


def versioned(**arrays: object) -> State:
    """A state of our own design: copies of the arrays that are not None, and the version."""
    present = {key: np.array(value) for key, value in arrays.items() if value is not None}
    return {VERSION_KEY: np.array(VERSION, np.int64)} | present


def _entry(state: Mapping[str, object], key: str) -> Array:
    try:
        array = to_host(as_array(state[key], f"the state's {key}"))
    except ValueError as error:  # also np.load, on meeting a pickle
        raise StateError(f"cannot read {show(key)} from the state: {error}") from None
    if float_name(array.dtype):
        return np.array(working(array))
    if array.dtype.kind not in "iub":
        raise StateError(f"the state's {key} must hold numbers, not {array.dtype}")
    return np.array(array)


def read_state(state: object, required: Collection[str], optional: Collection[str] = ()) -> State:
    """Copies of a state's arrays on the host, once its version and keys are known to fit."""
    if not isinstance(state, Mapping):
        raise InvalidTypeError(f"a state is a mapping of names to arrays, not {show(state)}")
    if VERSION_KEY in state:
        check_version(_entry(state, VERSION_KEY).tolist(), "the state", VERSION_KEY, StateError)
    if missing := [key for key in required if key not in state]:
        raise StateError(f"the state lacks {', '.join(missing)}; its keys are {show(list(state))}")
    if extra := [key for key in state if key not in (*required, *optional, VERSION_KEY)]:
        raise StateError(f"the state has unexpected keys: {show(extra)}")
    return {key: _entry(state, key) for key in state if key != VERSION_KEY}


def shaped(state: State, key: str, shape: Shape) -> Array:
    """An entry that must have this shape."""
    if state[key].shape != shape:
        raise StateError(f"the state's {key} has shape {state[key].shape}, but {shape} is needed")
    return state[key]


def as_float32(array: Array) -> Array:
    """Any numeric array as a new float32 one."""
    return np.array(widen(array))
