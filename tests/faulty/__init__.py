"""One correct implementation and many deliberately wrong ones, for testing the conformance suite.

Nothing here imports refquant. `correct(scheme, op)` and each `Fault.function` are called like this:

    encode       f(x) -> codes             x is 1-D; ties to even, saturating; no NaN for a format without one
    decode       f(codes) -> float32
    quantize     f(x) -> (codes, scales)   x is 2-D, of whole blocks; NVFP4 adds global_scale, from x's amax
    dequantize   f(codes, scales) -> float32; NVFP4 also takes global_scale
"""

from . import casts, elements, plumbing, scales, two_level
from .records import Fault
from .sound import correct

FAULTS = [fault for module in (casts, scales, elements, two_level, plumbing) for fault in module.FAULTS]

__all__ = ["FAULTS", "Fault", "correct"]
