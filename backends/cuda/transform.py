"""The Python half of transform.cu. The recipe's other kernels then take its result as their input."""

from functools import partial

from refquant.floats import DType

from ..kernels import selfcheck
from . import device, sources
from .device import DeviceArray
from .geometry import merge
from .module import Check, Module, checked, uploading


def _launch(module: Module, x: DeviceArray) -> DeviceArray:
    out, merged = device.empty(x.shape, sources.transformed_dtype(x.dtype)), merge(x)
    module.launch("rq_transform_chunks", merged.chunks, x, merged.record(), out)
    return out


@checked
def _transformer(signs: str, dtype: DType) -> tuple[str, Check]:
    check = partial(selfcheck.check_transform, uploading(_launch), signs, dtype)
    return sources.transformer(signs, dtype), check


def apply(x: DeviceArray, signs: str) -> DeviceArray:
    """x' (§3.18) of a non-empty `x`, as a dense array."""
    return _launch(_transformer(signs, x.dtype), x)
