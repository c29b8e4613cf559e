"""A third set of kernels written from chapters 1 to 3 of the spec alone, for `mutate` to break.

They follow the habits of GPU kernels: a program for each group, pointer offsets, warp reductions and
conversions through float16. The calling conventions, `UNITS` and `STAGES` are as in `units`.
"""

import numpy as np

# Conversions from float32.


def cvt_e4m3(x):
    ax = np.abs(np.clip(x, -448.0, 448.0))
    exp_bits = np.maximum(ax.view(np.int32) & 0x7F800000, 0x3C800000)
    # One ulp of the bias is one e4m3 step in this binade, so the sum's low bits count the steps.
    bias = (exp_bits + (20 << 23)).view(np.float32)
    steps = (ax + bias).view(np.int32) & 0x1F
    out = ((exp_bits - 0x3C800000) >> 20) + steps
    out = np.where(x != x, 0x7F, out)
    return np.where(x.view(np.int32) < 0, out | 0x80, out).astype(np.uint8)


def cvt_e5m2(x):
    ax = np.minimum(np.abs(x), 57344.0)
    # e5m2 is the top byte of a float16. Narrowing to odd keeps the second rounding from being a double one.
    half = ax.astype(np.float16)
    back = half.astype(np.float32)
    truncated = half.view(np.uint16).astype(np.int32) - (back > ax)
    h = truncated | (back != ax)
    out = (h + 0x7F + ((h >> 8) & 1)) >> 8
    out = np.where(x != x, 0x7E, out)
    return (out | ((x.view(np.int32) >> 24) & 0x80)).astype(np.uint8)


def cvt_e2m1(x):
    ax = np.minimum(np.abs(x), 6.0)
    # The grid is uniform on each of [0, 2], [2, 4] and [4, 6].
    low = np.rint(ax * 2.0)
    mid = np.rint(ax) + 2.0
    high = np.rint(ax * 0.5) + 4.0
    idx = np.where(ax < 2.0, low, np.where(ax < 4.0, mid, high)).astype(np.uint32)
    sign = x.view(np.uint32) >> 31
    return ((sign << 3) | idx).astype(np.uint8)


# Conversions to float32.


def upcast_e4m3(q):
    w = q.astype(np.uint16) << 8
    half = ((w & 0x8000) | ((w & 0x7F00) >> 1)).view(np.float16)
    out = half.astype(np.float32) * 256.0
    return np.where(np.abs(out) > 448.0, np.copysign(np.float32(np.nan), out), out)


def upcast_e5m2(q):
    exp = (q.astype(np.int32) & 0x7C) >> 2
    frac = (q & 0x3).astype(np.float32) / 4.0
    out = np.where(exp == 0, frac * 2.0**-14, np.ldexp(1.0 + frac, exp - 15))
    out = np.where(exp == 31, np.where(frac > 0.0, np.float32(np.nan), np.float32(np.inf)), out)
    return np.where(q > 0x7F, -out, out)


def upcast_e2m1(q):
    w = q.astype(np.uint16)
    half = (((w & 0x8) << 12) | ((w & 0x7) << 9)).view(np.float16)
    return half.astype(np.float32) * 2.0**14


def upcast_e8m0(sf):
    scale = np.ldexp(np.float32(1.0), sf.astype(np.int32) - 127)
    return np.where(sf != 255, scale, np.float32(np.nan))


def mx_dequant_groups(q, sf):
    out = upcast_e2m1(q) * upcast_e8m0(sf)[:, None]
    return np.where(out == out, out, np.float32(np.nan))


def nv_dequant_groups(q, sf, global_scale):
    scale = upcast_e4m3(sf) * global_scale
    out = upcast_e2m1(q) * scale[:, None]
    return np.where(out == out, out, np.float32(np.nan))


# The per-tensor scale.


def per_tensor_scale(x):
    ax = np.nan_to_num(np.abs(x), nan=0.0, posinf=0.0)
    partial = ax.reshape(-1, 16).max(axis=0)
    scale = partial.max() / 2688.0
    return scale if scale != 0.0 else np.float32(1.0)


# Group scales.


def group_absmax(y):
    # Each thread reduces its own vector, then four threads shuffle. `maximum` passes a NaN on.
    local = np.abs(y).reshape(len(y), 4, -1).max(axis=2)
    lane = np.arange(4)
    local = np.maximum(local, local[:, lane ^ 2])
    local = np.maximum(local, local[:, lane ^ 1])
    return local[:, 0]


def pack_ue8m0(amax_bits, target_max_pow2):
    unbiased = ((amax_bits >> 23) & 0xFF).astype(np.int32) - 127
    shared = np.clip(unbiased - target_max_pow2, -127, 127)
    return (shared + 127).astype(np.uint8)


def sf_mxfp4(amax):
    sf = pack_ue8m0(amax.view(np.uint32), 2)
    return np.where(np.isfinite(amax), sf, 255)


def sf_mxfp8(amax):
    sf = pack_ue8m0(amax.view(np.uint32), 8)
    return np.where(np.isfinite(amax), sf, 255)


def sf_mxfp8_rceil(amax):
    # A significand above 1.75, which is that of 448, carries into the exponent.
    sf = pack_ue8m0(amax.view(np.uint32) + 0x1FFFFF, 8)
    return np.where(np.isfinite(amax), sf, 255)


def sf_fp8(amax):
    fp8_max = 448.0
    sf = amax / fp8_max
    sf = np.where(sf > 0.0, sf, 1.0)
    return np.where(amax < np.inf, sf, np.float32(np.nan))


def sf_nvfp4(amax, global_scale):
    sf = np.minimum(amax / (global_scale * 6.0), 448.0)
    binade = (sf.view(np.uint32) & 0x7F800000).view(np.float32)
    step = np.maximum(binade * 0.125, 2.0**-9)
    rounded = np.rint(sf / step) * step
    # Rebiased as a float16, the rounded value holds its e4m3 code just below the top exponent bit.
    code = (rounded / 256.0).astype(np.float16).view(np.uint16) >> 7
    return np.where(np.isfinite(amax), code, 0x7F).astype(np.uint8)


# Scaling and casting the elements.


def mx_quant_groups(y, sf, cvt):
    # The reciprocal of a power of two is exact, and no finite group has a scale that makes it subnormal.
    inv_scale = ((254 - sf.astype(np.int32)) << 23).view(np.float32)
    scaled = y * inv_scale[:, None]
    valid = sf < 255
    return cvt(np.where(valid[:, None], scaled, 0.0))


def fp8_quant_groups(y, sf):
    y_s = sf[:, None]
    return cvt_e4m3(np.where(y_s == y_s, y / y_s, 0.0))


def nv_quant_groups(y, sf, global_scale):
    block_scale = (sf.astype(np.uint16) << 7).view(np.float16).astype(np.float32) * 256.0
    total_scale = (block_scale * global_scale)[:, None]
    scaled = np.where(total_scale != 0.0, y / total_scale, y * 0.0)
    valid = sf < 0x7F
    return cvt_e2m1(np.where(valid[:, None], scaled, 0.0))


# Launching. Each program handles one group, and the programs run down the columns of groups.


def program_ids(shape, group_size):
    m, n = shape
    pid = np.arange(m * (n // group_size))
    return pid % m, pid // m


def group_offsets(shape, group_size):
    pid_m, pid_n = program_ids(shape, group_size)
    start = pid_m * shape[1] + pid_n * group_size
    return start[:, None] + np.arange(group_size)[None, :]


def load_groups(x, group_size):
    return x.ravel()[group_offsets(x.shape, group_size)]


def store_groups(y, shape, group_size):
    out = np.zeros(y.size, y.dtype)
    out[group_offsets(shape, group_size)] = y
    return out.reshape(shape)


def load_sf(sf, shape, group_size):
    pid_m, pid_n = program_ids(shape, group_size)
    return sf[pid_m, pid_n]


def store_sf(sf, shape):
    # The programs leave the scales column-major.
    return np.ascontiguousarray(sf.reshape(-1, shape[0]).T)


def cast_to_mxfp4(x):
    y = load_groups(x, 32)
    sf = sf_mxfp4(group_absmax(y))
    q = mx_quant_groups(y, sf, cvt_e2m1)
    return store_groups(q, x.shape, 32), store_sf(sf, x.shape)


def cast_to_mxfp8(x):
    y = load_groups(x, 32)
    sf = sf_mxfp8(group_absmax(y))
    q = mx_quant_groups(y, sf, cvt_e4m3)
    return store_groups(q, x.shape, 32), store_sf(sf, x.shape)


def cast_to_mxfp8_rceil(x):
    y = load_groups(x, 32)
    sf = sf_mxfp8_rceil(group_absmax(y))
    q = mx_quant_groups(y, sf, cvt_e4m3)
    return store_groups(q, x.shape, 32), store_sf(sf, x.shape)


def cast_to_fp8(x):
    y = load_groups(x, 128)
    sf = sf_fp8(group_absmax(y))
    q = fp8_quant_groups(y, sf)
    return store_groups(q, x.shape, 128), store_sf(sf, x.shape)


def cast_to_nvfp4(x):
    global_scale = per_tensor_scale(x)
    y = load_groups(x, 16)
    sf = sf_nvfp4(group_absmax(y), global_scale)
    q = nv_quant_groups(y, sf, global_scale)
    return store_groups(q, x.shape, 16), store_sf(sf, x.shape), global_scale


def cast_from_mxfp4(q, sf):
    y = mx_dequant_groups(load_groups(q, 32), load_sf(sf, q.shape, 32))
    return store_groups(y, q.shape, 32)


def cast_from_nvfp4(q, sf, global_scale):
    y = nv_dequant_groups(load_groups(q, 16), load_sf(sf, q.shape, 16), global_scale)
    return store_groups(y, q.shape, 16)


UNITS = {
    ("e4m3", "encode"): cvt_e4m3,
    ("e5m2", "encode"): cvt_e5m2,
    ("e2m1", "encode"): cvt_e2m1,
    ("e4m3", "decode"): upcast_e4m3,
    ("e5m2", "decode"): upcast_e5m2,
    ("mxfp4", "quantize"): cast_to_mxfp4,
    ("mxfp8_e4m3", "quantize"): cast_to_mxfp8,
    ("mxfp8_e4m3_rceil", "quantize"): cast_to_mxfp8_rceil,
    ("fp8_1x128", "quantize"): cast_to_fp8,
    ("nvfp4", "quantize"): cast_to_nvfp4,
    ("mxfp4", "dequantize"): cast_from_mxfp4,
    ("nvfp4", "dequantize"): cast_from_nvfp4,
}

STAGES = {
    "global": (per_tensor_scale,),
    "scale": (group_absmax, pack_ue8m0, sf_mxfp4, sf_mxfp8, sf_mxfp8_rceil, sf_fp8, sf_nvfp4),
    "element": (cvt_e4m3, cvt_e5m2, cvt_e2m1, mx_quant_groups, fp8_quant_groups, nv_quant_groups),
    "decode": (upcast_e4m3, upcast_e5m2, upcast_e2m1, upcast_e8m0, mx_dequant_groups, nv_dequant_groups),
    "layout": (
        program_ids,
        group_offsets,
        load_groups,
        store_groups,
        load_sf,
        store_sf,
        cast_to_mxfp4,
        cast_to_mxfp8,
        cast_to_mxfp8_rceil,
        cast_to_fp8,
        cast_to_nvfp4,
        cast_from_mxfp4,
        cast_from_nvfp4,
    ),
}
