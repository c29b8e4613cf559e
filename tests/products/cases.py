"""Dot products stored as `SOURCE/UNIT_INPUT[_OPTION...][@TAG]/ARRAY`, as arguments of `matmul`."""

from pathlib import Path

import ml_dtypes
import numpy as np

import refquant as rq
from refquant.formats import ML_DTYPES_NAMES

RECORDED = Path(__file__).parents[1] / "data" / "products" / "recorded.npz"
TYPES = {"f32": np.float32, "tf32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
TYPES |= {name: getattr(ml_dtypes, long) for long, name in ML_DTYPES_NAMES.items()}
PATHS = {"sync": "_mma_sync", "p128": "_promote128", "old": "_legacy"}
FP4 = {"mxfp4": ("e8m0", 32), "mxfp4b16": ("e8m0", 16), "nvfp4": ("e4m3", 16)}


def scaled(element, scale_format, block):
    """A recipe with no g. Only its formats and its block matter to a product."""
    return rq.Recipe("scaled", element=element, block=block, scale_format=scale_format, scale_input="a / Q")


def groups(path=RECORDED):
    with np.load(path) as file:
        found = {}
        for key in file:
            group, _, name = key.rpartition("/")
            found.setdefault(group, {})[name] = file[key]
    return found


def arguments(key, arrays):
    """a and b as [cases, 1, K], the unit's name, and the options."""
    unit, inputs, *options = key.partition("/")[2].partition("@")[0].split("_")
    unit = {"kulisch": "exact"}.get(unit, unit) + "".join(PATHS.get(option, "") for option in options)
    unit = "b200_f8f6f4" if (unit, inputs) == ("b200", "mxe2m1") else unit
    dtype = next((TYPES[option[3:]] for option in options if option.startswith("out")), np.float32)
    scales = FP4.get(inputs) or (("e8m0", 32) if inputs.startswith("mx") else None)
    elements = ["e2m1"] if inputs in FP4 else inputs.removeprefix("mx").split("x")

    def operand(side, element):
        codes = arrays[side][:, None]
        if scales is None:
            return codes.view(TYPES[element])
        return rq.QuantizedTensor.from_codes(
            codes, arrays[f"{side}_scale"][:, None], scaled(element, *scales)
        )

    addend = arrays["c"].view(dtype)[:, None, None]
    return operand("a", elements[0]), operand("b", elements[-1]), unit, {"addend": addend, "dtype": dtype}


def computed(key, arrays, backend):
    """The bits that refquant gives for a group's cases."""
    a, b, unit, options = arguments(key, arrays)
    return rq.matmul(a, b, unit, backend=backend, **options).view(arrays["d"].dtype).reshape(-1)
