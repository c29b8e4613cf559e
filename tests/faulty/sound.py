"""A correct implementation in vectorised numpy, cut into small steps so that a fault can replace just one."""

import numpy as np

F32 = np.float32

# Exponent bits, mantissa bits, bias, and the codes that are not ordinary numbers.
FLOATS = {
    "e2m1": (2, 1, 1, {}),
    "e2m3": (2, 3, 1, {}),
    "e3m2": (3, 2, 3, {}),
    "e4m3": (4, 3, 7, {0x7F: np.nan}),
    "e5m2": (5, 2, 15, {0x7C: np.inf, 0x7D: np.nan, 0x7E: np.nan, 0x7F: np.nan}),
    "e4m3fnuz": (4, 3, 8, {}),
    "e5m2fnuz": (5, 2, 16, {}),
}
# Bits, fraction bits, and the lowest integer that a cast gives.
INTEGERS = {"int4": (4, 0, -8), "int8": (8, 0, -128), "int8_q6": (8, 6, -127)}
NAN_CODES = {"e4m3": 0x7F, "e5m2": 0x7E, "e4m3fnuz": 0x80, "e5m2fnuz": 0x80, "e8m0": 0xFF}

# The element, and the block's rows and columns. None is a whole axis.
RECIPES = {
    "mxfp4": ("e2m1", 1, 32),
    "mxfp6_e2m3": ("e2m3", 1, 32),
    "mxfp6_e3m2": ("e3m2", 1, 32),
    "mxfp8_e4m3": ("e4m3", 1, 32),
    "mxfp8_e5m2": ("e5m2", 1, 32),
    "mxint8": ("int8_q6", 1, 32),
    "mxfp4_rceil": ("e2m1", 1, 32),
    "mxfp8_e4m3_rceil": ("e4m3", 1, 32),
    "mxfp8_e5m2_rceil": ("e5m2", 1, 32),
    "nvfp4": ("e2m1", 1, 16),
    "nvfp4_2d": ("e2m1", 16, 16),
    "fp8_tensor": ("e4m3", None, None),
    "fp8_row": ("e4m3", 1, None),
    "fp8_1x128": ("e4m3", 1, 128),
    "fp8_128x128": ("e4m3", 128, 128),
}


def value_table(name):
    """The float32 value of every code."""
    if name == "e8m0":
        return np.append(np.ldexp(1.0, np.arange(-127, 128)), np.nan).astype(F32)
    if name in INTEGERS:
        bits, point, _ = INTEGERS[name]
        half = 2 ** (bits - 1)
        return (np.concatenate([np.arange(half), np.arange(-half, 0)]) / 2**point).astype(F32)
    width, m, bias, specials = FLOATS[name]
    exponent, mantissa = np.divmod(np.arange(2 ** (width + m)), 2**m)
    positive = np.ldexp(mantissa / 2**m + (exponent > 0), np.maximum(exponent, 1) - bias).astype(F32)
    positive[list(specials)] = list(specials.values())
    table = np.concatenate([positive, -positive])
    if name.endswith("fnuz"):
        table[0x80] = np.nan
    return table


class Cast:
    """One format. A cast is a search among the midpoints of its values."""

    def __init__(self, name):
        self.name = name
        self.table = value_table(name)
        self.sign_bit = 0 if name == "e8m0" else len(self.table) // 2
        positive = self.table[: self.sign_bit or None]
        self.largest = positive[np.isfinite(positive)][-1]
        self.magnitudes = positive[np.isfinite(positive)].astype(np.float64)
        if name in INTEGERS:
            self.magnitudes = np.append(self.magnitudes, -self.table[self.sign_bit])
        self.midpoints = (self.magnitudes[:-1] + self.magnitudes[1:]) / 2

    def nearest(self, magnitude):
        """The magnitude code: ties to even, saturating."""
        below = np.searchsorted(self.midpoints, magnitude, "left")
        above = np.searchsorted(self.midpoints, magnitude, "right")
        return np.where(below % 2 == 0, below, above)

    def signed(self, code, negative):
        if self.name in INTEGERS:
            k = np.clip(np.where(negative, -code, code), INTEGERS[self.name][2], self.sign_bit - 1)
            return k % len(self.table)
        if self.name.endswith("fnuz"):
            negative = negative & (code > 0)
        return code + self.sign_bit * negative

    def encode(self, x):
        x = np.asarray(x).astype(np.float64)
        codes = self.signed(self.nearest(np.abs(x)), np.signbit(x))
        if self.name in NAN_CODES:
            invalid = np.isnan(x) | (x < 0) if self.name == "e8m0" else np.isnan(x)
            codes = np.where(invalid, NAN_CODES[self.name] | self.sign_bit * np.signbit(x), codes)
        return codes.astype(np.uint8)

    def decode(self, codes):
        return self.table[codes]


class Blocks:
    """What all recipes share. `blocks` has the scales' two axes, then one for the lanes of a block."""

    nan_scale = F32("nan")

    def __init__(self, name):
        self.name = name
        element, *self.block = RECIPES[name]
        self.element = Cast(element)

    def extents(self, shape):
        return [extent or length for extent, length in zip(self.block, shape, strict=True)]

    def split(self, x):
        height, width = self.extents(x.shape)
        rows, columns = x.shape[0] // height, x.shape[1] // width
        return x.reshape(rows, height, columns, width).swapaxes(1, 2).reshape(rows, columns, height * width)

    def join(self, blocks, shape):
        return blocks.reshape(*blocks.shape[:2], *self.extents(shape)).swapaxes(1, 2).reshape(shape)

    def widen(self, x):
        return x.astype(F32)

    def is_finite(self, blocks):
        return np.isfinite(blocks).all(axis=-1)

    def amax(self, blocks):
        return np.where(np.isfinite(blocks), np.abs(blocks), F32(0)).max(axis=-1)

    def global_scale(self, x):
        return None

    def scale(self, a, g):
        raise NotImplementedError

    def scale_value(self, scales):
        return scales

    def scaled(self, blocks, s, g):
        return blocks / s

    def cast(self, y):
        return self.element.encode(y)

    def product(self, q, s, g):
        return q * s

    def quantize(self, x):
        x = self.widen(x)
        blocks, g = self.split(x), self.global_scale(x)
        finite = self.is_finite(blocks)
        scales = self.scale(self.amax(blocks), g)
        codes = self.cast(self.scaled(blocks, self.scale_value(scales)[..., None], g))
        codes = self.join(np.where(finite[..., None], codes, 0).astype(np.uint8), x.shape)
        scales = np.where(finite, scales, self.nan_scale).astype(self.nan_scale.dtype)
        return (codes, scales) if g is None else (codes, scales, F32(g))

    def dequantize(self, codes, scales, global_scale=None):
        q = self.split(self.element.decode(codes))
        g = None if global_scale is None else F32(global_scale)
        values = self.product(q, self.scale_value(scales).reshape(*q.shape[:2], 1), g).astype(F32)
        return self.join(np.where(np.isnan(values), F32("nan"), values), codes.shape)


class Mx(Blocks):
    """§3.5 and §3.6."""

    nan_scale = np.uint8(0xFF)
    e8m0 = Cast("e8m0")

    def exponent(self, a):
        significand, exponent = np.frexp(a)
        top_significand, top_exponent = np.frexp(self.element.largest)
        return exponent - top_exponent + (self.name.endswith("rceil") & (significand > top_significand))

    def scale(self, a, g):
        return np.where(a > 0, np.clip(self.exponent(a) + 127, 0, 254), 0).astype(np.uint8)

    def scale_value(self, scales):
        return self.e8m0.decode(scales)


class Nvfp4(Blocks):
    """§3.7."""

    nan_scale = np.uint8(0x7F)
    e4m3 = Cast("e4m3")

    def tensor_amax(self, x):
        return np.abs(x[np.isfinite(x)]).max(initial=0)

    def global_scale(self, x):
        return self.tensor_amax(x) / F32(2688) or F32(1)

    def scale(self, a, g):
        return self.e4m3.encode(a / (F32(6) * g))

    def scale_value(self, scales):
        return self.e4m3.decode(scales)

    def scaled(self, blocks, s, g):
        return blocks / np.where(s * g == 0, F32("inf"), s * g)

    def product(self, q, s, g):
        return q * (s * g)


class Fp8(Blocks):
    """§3.8."""

    def scale(self, a, g):
        s = a / F32(448)
        return np.where(s == 0, F32(1), s)


def implementation(scheme):
    if scheme not in RECIPES:
        return Cast(scheme)
    return {"mx": Mx, "nv": Nvfp4, "fp": Fp8}[scheme[:2]](scheme)


def quietly(function):
    """Overflow and NaN are part of the job here, and the tests turn numpy's warnings into errors."""

    def call(*arguments):
        with np.errstate(all="ignore"):
            return function(*arguments)

    return call


def correct(scheme, op):
    """The right function for a built-in format or plain recipe."""
    return quietly(getattr(implementation(scheme), op))
