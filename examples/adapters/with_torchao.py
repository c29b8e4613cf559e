"""torchao's MX and NVFP4 quantizers, in eager mode on the CPU.

refquant conform with_torchao.py:nvfp4 --scheme nvfp4
"""

import torch
from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale
from with_torch import tensor

import refquant as rq


def mxfp4(x):
    scales, data = to_mx(tensor(x), torch.float4_e2m1fn_x2, 32)
    return rq.unpack(data.view(torch.uint8), "e2m1"), scales


def mxfp8_e4m3(x):
    scales, codes = to_mx(tensor(x), torch.float8_e4m3fn, 32)
    return codes, scales


def mxfp8_e4m3_rceil(x):
    scales, codes = to_mx(tensor(x), torch.float8_e4m3fn, 32, ScaleCalculationMode.RCEIL)
    return codes, scales


def nvfp4(x):
    g = per_tensor_amax_to_scale(tensor(x).abs().max())
    scales, data = nvfp4_quantize(tensor(x), 16, g)
    return rq.unpack(data.view(torch.uint8), "e2m1"), scales, g
