"""The fields of an accumulator in words."""

from typing import Any

from ...accumulators.inputs import TF32
from ...floats import FLOAT_TYPES
from .fitting import Fields

_CHOICES: dict[str, dict[Any, str]] = {
    "kind": {
        "fused": "c and a step's products are added at once (§7.5)",
        "late": "c joins after a step's products are added (§7.6)",
        "tree": "each product is rounded, and they are added in a tree (§7.7)",
    },
    "lanes": {1: "a step's products are aligned together", 2: "even and odd products are aligned apart"},
    "overflow": {
        "infinity": "overflow gives infinity in every rounding mode",
        "ieee": "overflow follows the rounding mode, as in IEEE 754",
        "saturate": "overflow gives the largest finite value",
    },
    "zero": {
        "plus": "every zero result is +0",
        "exact": "an exact zero is +0, and underflow keeps its sign",
        "ieee": "zeros get their signs as in IEEE 754",
    },
    "nan": {"ones": "a NaN has all its bits set but the sign", "quiet": "a NaN has only its quiet bit set"},
    "flush": {
        True: "subnormal operands and results are flushed to zero",
        False: "subnormals are not flushed",
    },
    "widen": {
        True: "elements are aligned as float16, so subnormals are normalised first",
        False: "elements are aligned in their own format",
    },
    "reorder": {
        True: "in each 32, the products at k mod 4 < 2 are added first",
        False: "the products are added in their own order",
    },
    TF32: {
        True: "the low 13 bits of each element are ignored, as in tf32",
        False: "elements keep all 23 bits",
    },
}


def _number(name: str, now: object, was: object, output: str) -> str:
    match name:
        case "bits" if now is None:
            return f"no term is cut to a window of {was} bits"
        case "bits":
            return f"{now} bits are kept" + (" below the largest term" if was is None else f", not {was}")
        case "step":
            return f"a step adds {now or 'all the'} products, not {was or 'all of them'}"
        case "floor" if now is None:
            return f"the window has no floor at exponent {was}"
        case "floor":
            return f"the window's floor is at exponent {now}" + f", not {was}" * (was is not None)
        case "keep":
            full = FLOAT_TYPES[output][0]
            return f"results have {now or full} fraction bits, not {was or full}"
        case "group" if now == 1:
            return f"products are aligned one by one, not in groups of {was}"
        case "group":
            return f"each {now} products are added exactly, and aligned by their scales"
    if now is None:
        return f"the sum is one chain from c, with no promotion after {was} products"
    return f"each {now} products are summed from zero, and then added to c" + f", not each {was}" * bool(was)


def differences(found: Fields, due: Fields, output: str) -> str:
    """What a unit with the fields `found` does otherwise. A number may be given as a range, in words."""
    parts = []
    for name, value in found.items():
        implied = found["kind"] != due["kind"] or (found["bits"] is None and name != "bits")
        if value == due[name] or (
            implied and name in ("bits", "floor", "group", "lanes") and value in (None, 1)
        ):
            continue
        if name == "rounding":
            parts.append(f"results are rounded {value}, not {due[name]}")
        else:
            parts.append(
                _CHOICES[name][value] if name in _CHOICES else _number(name, value, due[name], output)
            )
    return "; ".join(parts)
