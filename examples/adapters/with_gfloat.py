"""gfloat's casts and MX blocks.

refquant conform with_gfloat.py:mxfp4 --scheme mxfp4 --level smoke
"""

import gfloat
import numpy as np
from gfloat import formats


def _cast(info):
    def encode(x):
        with np.errstate(all="ignore"):
            return gfloat.encode_ndarray(info, gfloat.round_ndarray(info, x.astype(np.float64), sat=True))

    return encode


def _blocks(info, dtype):
    """gfloat takes the logarithm of amax in the type that it is given."""

    def one(block):
        scale = gfloat.compute_scale_amax(info.etype.emax, block)
        return list(gfloat.encode_block(info, scale, block / scale))

    def quantize(x):
        with np.errstate(all="ignore"):
            words = np.array([one(block) for block in x.astype(dtype).reshape(-1, info.k)])
        return words[:, 1:].reshape(x.shape), words[:, 0].reshape(len(x), -1)

    return quantize


e2m1 = _cast(formats.format_info_ocp_e2m1)
e4m3 = _cast(formats.format_info_ocp_e4m3)
mxfp4 = _blocks(formats.format_info_mxfp4_e2m1, np.float32)
mxfp4_in_float64 = _blocks(formats.format_info_mxfp4_e2m1, np.float64)
