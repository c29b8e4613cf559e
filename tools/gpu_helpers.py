"""What the parts of `make gpu-check` share: making inputs and comparing results, on the device if large."""

from functools import cache

import numpy as np

import refquant as rq
from refquant.arrays import to_host
from refquant.floats import float_dtype, narrow
from refquant_backends.cuda import device
from refquant_backends.cuda.module import Module

BFLOAT16 = float_dtype("bfloat16")

# Large inputs are made and large outputs compared on the device, by kernels that share no code with ours.
HELPERS = """
typedef unsigned char u8;
typedef unsigned u32;
typedef unsigned long long u64;
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(256) name
#define FOR_EACH(i, n) \\
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < n; i += (u64)gridDim.x * blockDim.x)

KERNEL(repeat)(const u8 *period, u64 length, u8 *out, u64 size) {
  FOR_EACH(i, size) out[i] = period[i % length];
}
KERNEL(compare_repeated)(const u8 *period, u64 length, const u8 *found, u64 size, u64 *wrong) {
  FOR_EACH(i, size) if (found[i] != period[i % length]) atomicAdd(wrong, 1ull);
}
KERNEL(count_from)(u32 first, u32 *out, u64 size) {
  FOR_EACH(i, size) out[i] = first + (u32)i;
}
KERNEL(compare_codes)(const u8 *table, const u32 *x, const u8 *codes, u64 size, u64 *wrong) {
  FOR_EACH(i, size) if (codes[i] != table[x[i] >> 14 | (x[i] % 0x4000 != 0)]) atomicAdd(wrong, 1ull);
}
KERNEL(compare_ranks)(
    const int *ranks, u32 count, u32 nan, const u32 *x, const u8 *codes, u64 size, u64 *wrong) {
  FOR_EACH(i, size) {
    const int magnitude = x[i] & 0x7FFFFFFF, rank = x[i] >> 31 ? -magnitude : magnitude;
    const u32 code = codes[i];
    const bool above = !code || (code <= count && ranks[code - 1] < rank);
    const bool between = above && (code == count || rank <= ranks[code]);
    if (magnitude > 0x7F800000 ? code != nan : !between) atomicAdd(wrong, 1ull);
  }
}
KERNEL(fill_late)(u32 value, u32 delay, u32 *out, u64 size) {
  u32 spin = value;
  for (u32 i = 0; i < delay; i++) spin = spin * spin + i;
  FOR_EACH(i, size) out[i] = value;
  if (spin == 0x9E3779B1u && delay % 2) out[0] = spin; /* never, but the compiler has to keep the loop */
}
"""


@cache
def _helpers(cupy):
    return Module(HELPERS)


def launch(name, size, *arguments):
    _helpers(device.cupy()).launch(name, min(size, 2**20), *arguments)


def count_wrong(name, size, *arguments):
    wrong = device.cupy().zeros((), np.uint64)
    launch(name, size, *arguments, np.uint64(size), wrong)
    return int(wrong)


def _bytes(array):
    return device.upload(array).reshape(-1).view(np.uint8)


def repeated(period, shape):
    out = device.empty(shape, period.dtype)
    launch("repeat", out.nbytes, _bytes(period), np.uint64(period.nbytes), _bytes(out), np.uint64(out.nbytes))
    return out


def is_repeat(found, period):
    arguments = _bytes(period), np.uint64(period.nbytes), _bytes(found)
    return count_wrong("compare_repeated", found.nbytes, *arguments) == 0


def same(actual, expected):
    if isinstance(expected, rq.QuantizedTensor):
        fields = ("data", "scales", "codes", "zero_points", "global_scale", "amax")
        return all(same(getattr(actual, name), getattr(expected, name)) for name in fields)
    if expected is None:
        return actual is None
    actual = np.asarray(to_host(actual))
    return actual.shape == np.shape(expected) and actual.tobytes() == expected.tobytes()


def normal(shape, dtype):
    return narrow(np.random.default_rng(0).standard_normal(shape, np.float32), dtype)
