"""What an observer's `dtype` stands for, and the scale and zero point that follow from it (§5.4, §5.5)."""

import os
import re
import warnings
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidTypeError, InvalidValueError, check_integer, show, unknown_name
from ..floats import NAN, Array
from ..formats import FORMATS, ML_DTYPES_NAMES, Format, find_format, get_format

QSCHEMES = (
    "per_tensor_affine",
    "per_tensor_symmetric",
    "per_channel_affine",
    "per_channel_symmetric",
    "per_channel_affine_float_qparams",
)

TORCH_RANGES = {
    "quint8": (0, 255),
    "uint8": (0, 255),
    "qint8": (-128, 127),
    "int8": (-128, 127),
    "uint16": (0, 65535),
    "int16": (-32768, 32767),
    "qint32": (-(2**31), 2**31 - 1),
    "int32": (-(2**31), 2**31 - 1),
    "quint4x2": (0, 15),
    "uint4": (0, 15),
}
_SHORTHAND = re.compile(r"XP\[(\d{1,9}), ?([+-]?\d{1,9})\]\(([A-Za-z_])([A-Za-z_])([NSUD])\)", re.ASCII)


@dataclass(frozen=True)
class IntegerRange:
    """The codes from `low` to `high`. `middle` is the zero point of the symmetric schemes."""

    low: int
    high: int
    middle: int = 0


def is_dmx_format(value: object) -> bool:
    return any(kind.__module__.partition(".")[0] == "dmx" for kind in type(value).__mro__)


def plain_name(value: object) -> object:
    """The name of a torch or numpy dtype, a torch qscheme or a dmx format; anything else as it is."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return str(getattr(value, "__name__", value))
    if is_dmx_format(value):
        return repr(value)  # its shorthand, where `str` gives prose
    if isinstance(value, str) or type(value).__module__.partition(".")[0] == "torch":
        return str(value).removeprefix("torch.")
    return value


def _shorthand_range(text: str) -> tuple[int, int]:
    match = _SHORTHAND.fullmatch(text)
    if match is None:
        raise InvalidValueError(
            f"dtype {show(text)} is not fixed point like XP[8,0](CSN); "
            "give a floating-point format by its name, such as e4m3 or e2m1"
        )
    bits = check_integer(f"the number of bits in {text}", int(match[1]), 1, 24)
    if int(match[2]) != 0 or match[3] != "C":
        raise InvalidValueError(
            f"dtype {text} has no integer range: that needs 0 fraction bits and the flag C"
        )
    high = 2 ** (bits - 1) - 1
    low = -high if match[4] == "S" else -high - 1
    if low == high:
        raise InvalidValueError(f"dtype {text} has only the code 0, so no scale fits it")
    return low, high


def _natural(dtype: object) -> tuple[int, int] | Format:
    """The range of an integer type, or a format that is not a plain integer."""
    if isinstance(dtype, os.PathLike) or (isinstance(dtype, str) and dtype.lower().endswith(".toml")):
        dtype = get_format(dtype)
    if isinstance(dtype, str):
        if "[" in dtype:
            return _shorthand_range(dtype)
        if dtype.lower() in TORCH_RANGES:
            return TORCH_RANGES[dtype.lower()]
        if find_format(dtype) is None:
            raise unknown_name("dtype", dtype, ["XP[8,0](CSN)", *TORCH_RANGES, *FORMATS, *ML_DTYPES_NAMES])
        dtype = find_format(dtype)
    if not isinstance(dtype, Format):
        raise InvalidTypeError(f"dtype must be a name or a Format, not {show(dtype)}")
    if dtype.is_integer and dtype.bias == 0:
        return -dtype.max_negative_magnitude, dtype.max_code
    return dtype


def levels_of(dtype: object) -> int | Format:
    """How many codes an integer dtype's bits hold, used or not; any other format as it is."""
    natural = _natural(dtype)
    if isinstance(natural, Format):
        return natural
    if isinstance(dtype, str) and dtype.lower() == "quint4x2":  # torch counts the bits of the pair
        return 256
    return 1 << (natural[1] - natural[0]).bit_length()


def _custom_range(quant_min: object, quant_max: object) -> tuple[int, int]:
    if quant_min is None or quant_max is None:
        raise InvalidValueError(
            f"give both quant_min and quant_max, not {show(quant_min)} and {show(quant_max)}"
        )
    low = check_integer("quant_min", quant_min, -(2**31), 0)
    return low, check_integer("quant_max", quant_max, 0, 2**31 - 1)


def resolve_target(
    dtype: object, qscheme: str, quant_min: object, quant_max: object, reduce_range: bool
) -> IntegerRange | Format:
    """The integer range or the float format that an observer's arguments stand for (§5.4)."""
    natural = _natural(dtype)
    custom = quant_min is not None or quant_max is not None
    if isinstance(natural, Format):
        if custom or reduce_range:
            raise InvalidValueError(
                f"quant_min, quant_max and reduce_range need an integer dtype, not {natural.name}"
            )
        return natural
    unsigned = natural[0] == 0
    low, high = _custom_range(quant_min, quant_max) if custom else natural
    if reduce_range and (custom or high - low in (254, 255)):
        if unsigned and not custom and qscheme.endswith("symmetric"):
            raise InvalidValueError(
                f"reduce_range leaves {qscheme} no zero point in an unsigned dtype; "
                "give quant_min and quant_max"
            )
        low, high = low // 2, high // 2
    if low == high:
        raise InvalidValueError(f"the range from {low} to {high} has only one code, so no scale fits it")
    if not unsigned:
        return IntegerRange(low, high)
    return IntegerRange(low, high, (low + high) // 2 if custom else (high + 1) // 2)


def ends_of(target: IntegerRange | Format) -> tuple[float, float]:
    """The lowest and highest code of an integer range; the lowest value and Q of a format."""
    if isinstance(target, IntegerRange):
        return target.low, target.high
    return target.min if target.table else -target.max * target.signed, target.max


def torch_range(dtype: str, low: int, high: int, custom: bool) -> IntegerRange:
    """A range with torch.ao's own symmetric zero point, even where that is not its middle (§5.4)."""
    if dtype in ("quint8", "uint8"):
        return IntegerRange(low, high, (low + high) // 2 if custom else 128)
    return IntegerRange(low, high, 2**15 if dtype == "uint16" else 0)


def _affine(below: Array, above: Array, target: IntegerRange, eps: Array) -> tuple[Array, Array]:
    scale = np.maximum((above - below) / np.float32(target.high - target.low), eps)
    point = target.low - np.rint(below / scale).astype(np.float64)
    return scale, np.where(np.isnan(point), 0, point.clip(target.low, target.high)).astype(np.int32)


def _qparams(
    low: Array, high: Array, target: IntegerRange | Format, qscheme: str, eps: Array
) -> tuple[Array, Array]:
    below, above = np.minimum(low, 0), np.maximum(high, 0)
    largest = np.abs(np.maximum(-below, above))
    if isinstance(target, Format):
        return np.maximum(largest / np.float32(target.max), eps), np.zeros(low.shape, np.int64)
    if qscheme.endswith("symmetric"):
        scale = np.maximum(largest / np.float32((target.high - target.low) / 2), eps)
        return scale, np.full(low.shape, target.middle, np.int64)
    if qscheme.endswith("float_qparams"):
        scale = (high - low) / np.float32(target.high - target.low)
        scale = np.where(scale > eps, scale, np.float32(1))
        point = -low / scale
        return scale, np.where(np.isnan(point), NAN, point)
    return _affine(below, above, target, eps)


def default_qparams() -> tuple[Array, Array]:
    """The scale and zero point before any data, with a warning."""
    warnings.warn("nothing has been observed, so the scale is 1 and the zero point 0", stacklevel=3)
    return np.ones(1, np.float32), np.zeros(1, np.int64)


def qparams(
    low: Array, high: Array, target: IntegerRange | Format, qscheme: str, eps: Array
) -> tuple[Array, Array]:
    """The scale and zero point for each minimum and maximum, which are 1-D and float32 (§5.5)."""
    with np.errstate(all="ignore"):
        scale, point = _qparams(low, high, target, qscheme, eps)
    return np.where(np.isnan(scale), NAN, scale), point
