"""The MXFP4 quantizer of gguf, the Python package.

refquant conform with_gguf.py:mxfp4 --scheme mxfp4
"""

import gguf
import numpy as np


def mxfp4(x):
    with np.errstate(all="ignore"):
        blocks = gguf.quantize(x, gguf.GGMLQuantizationType.MXFP4).reshape(-1, 17)
    # The scale comes first. Then byte j holds elements j and j + 16.
    codes = np.concatenate([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], axis=1)
    return codes.reshape(x.shape), blocks[:, 0].reshape(len(x), -1)
