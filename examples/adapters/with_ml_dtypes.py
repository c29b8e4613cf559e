"""ml_dtypes' casts. They do not saturate, and E8M0 ties go up.

refquant conform with_ml_dtypes.py:e4m3 --scheme e4m3 --no-saturate
"""

import ml_dtypes
import numpy as np


def _cast(dtype):
    def encode(x):
        with np.errstate(all="ignore"):
            return x.astype(dtype).view(np.uint8)

    return encode


e2m1 = _cast(ml_dtypes.float4_e2m1fn)
e4m3 = _cast(ml_dtypes.float8_e4m3fn)
e5m2 = _cast(ml_dtypes.float8_e5m2)
e8m0 = _cast(ml_dtypes.float8_e8m0fnu)
