"""An MXFP4 quantizer with a common fault, to try the diagnosis on. Mend it by following the report.

refquant conform my_kernel.py:quantize --scheme mxfp4
"""

import numpy as np

MIDPOINTS = np.array([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])


def quantize(x):
    blocks = x.reshape(len(x), -1, 32)
    fields = (blocks.view(np.uint32) >> 23 & 255).max(axis=2, keepdims=True).astype(int)
    scales = np.where(fields == 255, 255, np.maximum(fields - 2, 0))
    with np.errstate(invalid="ignore"):
        y = np.ldexp(blocks.astype(np.float64), 127 - scales)
    codes = np.searchsorted(MIDPOINTS, np.abs(y), side="right") | np.signbit(y) << 3
    return np.where(scales == 255, 0, codes).reshape(x.shape), scales[..., 0]
