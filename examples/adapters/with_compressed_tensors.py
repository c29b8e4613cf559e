"""compressed-tensors' min-max scales, then its own compressors or its `quantize`.

refquant conform with_compressed_tensors.py:mxfp4 --scheme mxfp4
"""

import torch
from compressed_tensors.compressors import MXFP4PackedCompressor, NVFP4PackedCompressor
from compressed_tensors.quantization import preset_name_to_scheme, quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from with_torch import tensor

import refquant as rq


def _compress(compressor, preset, weight, g=None):
    scheme = preset_name_to_scheme(preset, ["Linear"])
    groups = weight.unflatten(1, (-1, scheme.weights.group_size))
    scale, _ = calculate_qparams(groups.amin(-1), groups.amax(-1), scheme.weights, g)
    state = compressor.compress({"weight": weight, "weight_scale": scale, "weight_global_scale": g}, scheme)
    return rq.unpack(state["weight_packed"], "e2m1"), state["weight_scale"], g


def mxfp4(x):
    return _compress(MXFP4PackedCompressor, "MXFP4A16", tensor(x))


def nvfp4(x):
    weight = tensor(x)
    return _compress(NVFP4PackedCompressor, "NVFP4A16", weight, generate_gparam(weight.min(), weight.max()))


def _quantize(preset, weight, dtype):
    args = preset_name_to_scheme(preset, ["Linear"]).weights
    groups = weight.unflatten(1, (-1, args.group_size or weight.shape[1]))
    scale, zero_point = calculate_qparams(groups.amin(-1), groups.amax(-1), args)
    zero_point = None if args.symmetric else zero_point
    return quantize(weight, scale, zero_point, args, dtype), scale, zero_point


def int4(x):
    return _quantize("W4A16", tensor(x), torch.int8)[:2]


def int4_asymmetric(x):
    return _quantize("W4A16_ASYM", tensor(x), torch.int8)


def fp8_row(x):
    return _quantize("FP8_DYNAMIC", tensor(x), torch.float8_e4m3fn)[:2]
