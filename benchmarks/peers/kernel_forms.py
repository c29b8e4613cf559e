"""`conform` with real torch, on functions that are called as DeepGEMM's and FlashInfer's are.

The functions are ours, and have only the form and the order of operations of those libraries'.

python benchmarks/peers/kernel_forms.py
"""

import time

import torch

import refquant as rq

DEEPGEMM = rq.get_recipe("mxfp8_e4m3_rceil").replace(block=128, scale_input="max(a, 0.0001) / 448")
FLASHINFER = rq.get_recipe("nvfp4@te-2.20").replace(
    global_scale="2688 * (1 / A)",
    scale_input="g * (a * (1 / 6))",
    element_input="x * (1 / nonzero(S * (1 / g), inf))",
    zero_sign="below_zero",
)
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def blocks(x, length):
    return torch.nn.functional.pad(x.float(), (0, -x.shape[1] % length)).reshape(len(x), -1, length)


def power_above(t):
    bits = t.view(torch.int32)
    return ((bits + 0x7FFFFF) >> 23).clamp(1, 254).bitwise_left_shift(23).view(torch.float32)


def e2m1_codes(y):
    middles = (E2M1[1:] + E2M1[:-1]) / 2
    below, above = (torch.bucketize(y.abs().contiguous(), middles, right=right) for right in (False, True))
    return (torch.where(below % 2 == 0, below, above) + 8 * (y < 0)).to(torch.uint8)


def per_token_cast_to_fp8(x, use_ue8m0):
    """As DeepGEMM: float8 elements, and scales as float32."""
    scales = blocks(x, 128).abs().amax(dim=2).clamp(1e-4) / 448
    scales = power_above(scales) if use_ue8m0 else scales
    y = (blocks(x, 128) * (1 / scales[..., None])).flatten(1)[:, : x.shape[1]]
    return y.to(torch.float8_e4m3fn), scales


def per_token_cast_to_fp4(x):
    """As DeepGEMM: nibbles packed in int8, and scales as float32."""
    scales = power_above(blocks(x, 32).abs().amax(dim=2).clamp(1e-4) / 6)
    codes = e2m1_codes(blocks(x, 32) * (1 / scales[..., None])).flatten(1)[:, : x.shape[1]]
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.int8), scales


def nvfp4(x, g, length):
    scales = (g * (blocks(x, length).abs().amax(dim=2) * (1 / 6))).clamp(max=448).to(torch.float8_e4m3fn)
    divisor = scales.float() * (1 / g)
    y = blocks(x, length) * torch.where(divisor == 0, 0, 1 / divisor)[..., None]
    return e2m1_codes(torch.where(y.isnan(), 0, y)).flatten(1)[:, : x.shape[1]], scales


def ref_fp4_quant(x, global_scale, block_size):
    """As FlashInfer's reference: elements and scales as their values."""
    codes, scales = nvfp4(x, global_scale, block_size)
    return torch.cat([E2M1, -E2M1])[codes.long()], scales.float()


def fp4_quantize(x, global_scale, sf_vec_size=16):
    """As FlashInfer's kernel: packed nibbles, and scales that are padded and swizzled."""
    codes, scales = nvfp4(x, global_scale, sf_vec_size)
    rows, columns = scales.shape
    padded = torch.nn.functional.pad(scales.view(torch.uint8), (0, -columns % 4, 0, -rows % 128))
    tiles = padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4)
    return (codes[:, ::2] | codes[:, 1::2] << 4).view(torch.float4_e2m1fn_x2), tiles.reshape(padded.shape)


def fake_quantize(x):
    y, scales = per_token_cast_to_fp8(x, True)
    return (blocks(y, 128) * scales[..., None]).flatten(1)[:, : x.shape[1]].to(x.dtype)


def stochastic(x, random):
    size = x.float().abs().clamp(max=6)
    lower = (torch.bucketize(size.contiguous(), E2M1, right=True) - 1).clamp(max=6)
    fraction = (size - E2M1[lower]) / (E2M1[lower + 1] - E2M1[lower])
    return lower + (fraction.double() >= 1 - random.double() / 2**16) + 8 * x.signbit()


DEEPGEMM_FP4 = rq.get_recipe("mxfp4_rceil").replace(scale_input="max(a, 0.0001) / 6")
GIVEN_G = {"pass_global_scale": True}
RUNS = {
    "DeepGEMM, FP8": (lambda x: per_token_cast_to_fp8(x, use_ue8m0=True), DEEPGEMM, {}),
    "DeepGEMM, FP4": (per_token_cast_to_fp4, DEEPGEMM_FP4, {}),
    "FlashInfer's reference": (lambda x, g: ref_fp4_quant(x, g, block_size=16), FLASHINFER, GIVEN_G),
    "FlashInfer's kernel": (fp4_quantize, FLASHINFER, GIVEN_G),
    "fake_quantize": (fake_quantize, DEEPGEMM, {"op": "fake_quantize"}),
    "stochastic rounding": (stochastic, "e2m1", {"rounding": "stochastic", "random_width": 16}),
}

if __name__ == "__main__":
    for name, (function, scheme, options) in RUNS.items():
        start = time.perf_counter()
        rq.assert_conforms(function, scheme, dtype="bfloat16", shapes=["ragged", "strided"], **options)
        print(f"{name}: passes in {time.perf_counter() - start:.0f} s")
