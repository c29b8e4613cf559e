"""One correct implementation and many deliberately wrong ones, for testing the conformance suite.

Nothing here imports refquant. `correct(scheme, op)` and each `Fault.function` are called like this:

    encode       f(x) -> codes             x is 1-D; ties to even, saturating; no NaN for a format without one
    decode       f(codes) -> float32
    quantize     f(x) -> (codes, scales)   x is 2-D, of whole blocks; NVFP4 adds global_scale, from x's amax
    dequantize   f(codes, scales) -> float32; NVFP4 also takes global_scale

Zero points follow the scales, both as a result and as an argument.
"""

from . import casts, elements, grouped, nvfp4_stages, plumbing, scales, sound, stages, two_level
from .records import Fault

FAULTS = [fault for module in (casts, scales, elements, two_level, plumbing) for fault in module.FAULTS]

STAGE_FAULTS = stages.FAULTS

__all__ = ["FAULTS", "STAGE_FAULTS", "Fault", "correct", "nvfp4_stages"]


def correct(scheme, op):
    """The right function for a built-in format, a plain recipe, or a variant that grouped.py has."""
    module = grouped if scheme in (*grouped.SCHEMES, *grouped.FORMATS) else sound
    return sound.quietly(getattr(module.implementation(scheme), op))
