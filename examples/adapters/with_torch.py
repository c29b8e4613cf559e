"""PyTorch's casts on the CPU. E4M3 saturates and E5M2 does not.

refquant conform with_torch.py:e4m3 --scheme e4m3
"""

import torch


def tensor(x):
    """A numpy array as a tensor. torch does not know ml_dtypes' bfloat16."""
    if x.dtype.name == "bfloat16":
        return torch.from_numpy(x.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(x)


def e4m3(x):
    return tensor(x).to(torch.float8_e4m3fn)


def e5m2(x):
    return tensor(x).to(torch.float8_e5m2)


def e8m0(x):
    return tensor(x).to(torch.float8_e8m0fnu)
