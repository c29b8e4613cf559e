"""The Python half of transform.cu. The recipe's other kernels then take its result as their input."""

from functools import lru_cache, partial

import numpy as np

from refquant.floats import FLOAT32, Array, DType, narrow, widen
from refquant.recipes import Recipe
from refquant.reference.transform import transform

from ..kernels import selfcheck
from . import device, sources
from .device import DeviceArray
from .geometry import merge
from .module import Check, Module, checked


@lru_cache(maxsize=512)
def what_follows(recipe: Recipe) -> Recipe:
    """The recipe without its transform."""
    return recipe.replace(transform=None)


def _launch(module: Module, x: DeviceArray) -> DeviceArray:
    out, merged = device.empty(x.shape, sources.transformed_dtype(x.dtype)), merge(x)
    module.launch("rq_transform_chunks", merged.chunks, x, merged.record(), out)
    return out


def _check_inputs(dtype: DType) -> Array:
    """Rows of like sizes, from subnormal to huge; two of sizes far apart, one of them with a NaN; and zeros."""
    noise = selfcheck.scramble(8 * 256).reshape(8, 256)
    fields = np.uint32([0, 104, 120, 127, 247, 90, 90, 0])[:, None] + (noise >> 23 & 7)
    fields[5:7, ::2] += 42
    x = ((noise & 0x807FFFFF) | (fields << 23)).view(FLOAT32)
    x[5, 2::4], x[6, 3], x[7] = -x[5, ::4], np.nan, -0.0
    return narrow(x, dtype)


def _check(signs: str, dtype: DType, module: Module) -> None:
    x = _check_inputs(dtype)
    expected = narrow(transform(widen(x), signs, dtype), sources.transformed_dtype(dtype))
    selfcheck.require_same("transformed values", _launch(module, device.upload(x)), expected)


@checked
def _transformer(signs: str, dtype: DType) -> tuple[str, Check]:
    return sources.transformer(signs, dtype), partial(_check, signs, dtype)


def apply(x: DeviceArray, signs: str) -> DeviceArray:
    """x' (§3.18) of a non-empty `x`, as a dense array."""
    return _launch(_transformer(signs, x.dtype), x)
