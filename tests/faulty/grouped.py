"""Correct implementations of §3.13 to §3.19, cut into steps as sound.py's are. They take short blocks too."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

from .sound import F32, Cast

BF16 = ml_dtypes.bfloat16
FLT_MAX = np.finfo(F32).max
NF4 = np.frombuffer(
    bytes.fromhex(
        "BF800000 BF3239B1 BF066B30 BECA32A0 BE91A24D BE3D353F BDBA7871 00000000"
        "3DA2FAFF 3E24CAE3 3E7C04DD 3EAD033A 3EE1A4B8 3F1007AB 3F3913B3 3F800000"
    ),
    ">f4",
).astype(F32)


class Integer:
    """An integer format. Ties go to even."""

    def __init__(self, name):
        bits = int(name[-1])
        self.count, self.least = 2**bits, 0 if name[0] == "u" else -(2 ** (bits - 1))
        self.largest = self.least + self.count - 1

    def encode(self, x):
        whole = np.clip(np.rint(np.asarray(x, np.float64)), self.least, self.largest)
        return (np.nan_to_num(whole).astype(int) % self.count).astype(np.uint8)

    def decode(self, codes):
        return ((codes.astype(int) - self.least) % self.count + self.least).astype(F32)


class Table:
    """§2.8."""

    largest = 1
    thresholds = (NF4[:-1] + NF4[1:]) / F32(2)

    def encode(self, x):
        return np.searchsorted(self.thresholds, np.asarray(x, np.float64), "left").astype(np.uint8)

    def decode(self, codes):
        return NF4[codes]


def element(name):
    return Table() if name == "nf4" else Integer(name) if "int" in name else Cast(name)


def nonzero(u, v):
    return np.where(u == 0, F32(v), u)


def half_away(y):
    y = y.astype(np.float64)
    return np.trunc(y + np.copysign(0.5, y))


class Grouped:
    """Blocks along a row, and §3.8's scale. Each step gets `c`, which holds all that is known before it."""

    scale_type = F32
    has_zero_point = False

    def __init__(self, name, width):
        """`width` is a number, "row" or "tensor"."""
        self.element, self.width = element(name), width

    def split(self, x):
        """The whole blocks and then any short ones, each shaped rows x blocks x lanes."""
        if isinstance(self.width, str):
            return [x.reshape(1 if self.width == "tensor" else len(x), 1, -1)]
        whole = x.shape[1] - x.shape[1] % self.width
        parts = [x[:, :whole].reshape(len(x), -1, self.width), x[:, None, whole:]]
        return [part for part in parts if part.size]

    def w(self, c, u):
        return u.astype(c.dtype).astype(F32)

    def prepare(self, c, x):
        return x

    def minimum(self, c):
        least = c.x.min(axis=-1, keepdims=True)
        return np.where(np.signbit(c.x).any(axis=-1, keepdims=True), -np.abs(least), least)

    def maximum(self, c):
        most = c.x.max(axis=-1, keepdims=True)
        return np.where(np.signbit(c.x).all(axis=-1, keepdims=True), most, np.abs(most))

    def scale_input(self, c):
        return nonzero(c.a / F32(self.element.largest), 1)

    def store(self, c, t):
        kind = self.scale_type or c.dtype
        return (np.clip(t, -FLT_MAX, FLT_MAX) if kind == F32 else t).astype(kind)

    def scale_value(self, scales):
        return scales.astype(F32)

    def nan_scale(self, scales):
        return F32("nan").astype(scales.dtype)

    def zero_point(self, c):
        return np.zeros(c.a.shape, np.uint8)

    def scaled(self, c):
        return c.x / c.s

    def cast(self, c, y):
        return self.element.encode(y)

    def scale_and_cast(self, c, t):
        c.t = t
        scales = self.store(c, t)
        c.s = self.scale_value(scales)
        c.z = self.zero_point(c)
        y = self.scaled(c)
        return np.where(np.isnan(y), 0, self.cast(c, y)).astype(np.uint8), scales, c.z

    def blocks(self, c):
        return self.scale_and_cast(c, self.scale_input(c))

    def quantize(self, x):
        c, found = SimpleNamespace(dtype=x.dtype, g=None), []
        for blocks in self.split(self.prepare(c, x.astype(F32))):
            finite = np.isfinite(blocks).all(axis=-1, keepdims=True)
            c.x = np.where(finite, blocks, F32(0))
            c.a, c.lo, c.hi = np.abs(c.x).max(axis=-1, keepdims=True), self.minimum(c), self.maximum(c)
            codes, scales, points = self.blocks(c)
            scales = np.where(finite, scales, self.nan_scale(scales))
            results = codes * finite, scales, np.where(finite, points, points.dtype.type(0))
            found.append([result.reshape(len(blocks), -1) for result in results])
        codes, scales, points = (np.concatenate(parts, axis=1) for parts in zip(*found, strict=True))
        g = () if c.g is None else (c.g[..., 0],)
        return codes.reshape(x.shape), scales, *[points] * self.has_zero_point, *g

    def product(self, q, s, *others):
        return q * s

    def dequantize(self, codes, scales, *others):
        def spread(array):
            return array if isinstance(self.width, str) else array.repeat(self.width, 1)[:, : codes.shape[1]]

        others = [spread(array) if self.has_zero_point else array for array in others]
        values = self.product(self.element.decode(codes), spread(self.scale_value(scales)), *others)
        return np.where(np.isnan(values), F32("nan"), values)


class Onnx(Grouped):
    """§3.19, with a zero point that is added after rounding."""

    has_zero_point = True

    def scale_input(self, c):
        return nonzero((np.maximum(c.hi, 0) - np.minimum(c.lo, 0)) / F32(self.element.largest), 1)

    def zero_point(self, c):
        return self.element.encode(0 - np.minimum(c.lo, 0) / c.s)

    def cast(self, c, y):
        return self.element.encode(np.rint(y) + c.z)

    def product(self, q, s, z):
        return (q - self.element.decode(z)) * s


class Bitsandbytes(Grouped):
    def scale_input(self, c):
        return c.a

    def scaled(self, c):
        return c.x * (1 / np.maximum(c.a, F32(1e-38)))


class Q8(Grouped):
    """ggml's Q8_0."""

    scale_type = np.float16

    def scale_input(self, c):
        return c.a / F32(127)

    def scaled(self, c):
        return c.x * (1 / nonzero(c.t, "inf"))

    def cast(self, c, y):
        return self.element.encode(half_away(y))


class Q4(Q8):
    """ggml's Q4_0."""

    def extreme(self, c):
        return np.take_along_axis(c.x, np.abs(c.x).argmax(axis=-1, keepdims=True), -1) + F32(0)

    def scale_input(self, c):
        return self.extreme(c) / F32(-8)

    def scaled(self, c):
        return super().scaled(c) + F32(8.5)

    def cast(self, c, y):
        return self.element.encode(np.trunc(y))

    def product(self, q, s):
        return (q - 8) * s


class Q41(Q4):
    """ggml's Q4_1."""

    has_zero_point = True

    def scale_input(self, c):
        return (c.hi - c.lo) / F32(15)

    def zero_point(self, c):
        return c.lo.astype(np.float16)

    def scaled(self, c):
        return (c.x - c.lo) * (1 / nonzero(c.t, "inf")) + F32(0.5)

    def product(self, q, s, z):
        return q * s + z.astype(F32)


class Compressed(Grouped):
    """compressed-tensors' INT4, which computes and stores in the input's type."""

    scale_type = None

    def scale_input(self, c):
        return self.w(c, c.a / F32(7.5))

    def epsilon(self, c):
        return ml_dtypes.finfo(c.dtype).eps

    def store(self, c, t):
        return Grouped.store(self, c, nonzero(t, self.epsilon(c)))

    def scaled(self, c):
        return self.w(c, c.x / c.s)


class Asymmetric(Compressed):
    """The same with a zero point, which is added before rounding."""

    has_zero_point = True

    def scale_input(self, c):
        return self.w(c, self.w(c, np.maximum(c.hi, 0) - np.minimum(c.lo, 0)) / F32(15))

    def zero_point(self, c):
        return self.element.encode(self.w(c, -8 - self.w(c, np.minimum(c.lo, 0) / c.t)))

    def scaled(self, c):
        return self.w(c, self.w(c, c.x / c.s) + self.element.decode(c.z))

    def product(self, q, s, z):
        return (q - self.element.decode(z)) * s


class Engine(Grouped):
    """TransformerEngine's NVFP4."""

    e4m3, top = Cast("e4m3"), F32(2688)

    def tensor_amax(self, sizes):
        return sizes.max(keepdims=True)

    def prepare(self, c, x):
        c.A = self.tensor_amax(np.where(np.isfinite(x), np.abs(x), F32(0)))[..., None]
        c.g = np.minimum(self.top / nonzero(c.A, self.top), FLT_MAX)
        return x

    def scale_input(self, c):
        return c.a * (c.g * (F32(1) / F32(6)))

    def store(self, c, t):
        return self.e4m3.encode(t)

    def scale_value(self, scales):
        return self.e4m3.decode(scales)

    def nan_scale(self, scales):
        return np.uint8(0x7F)

    def scaled(self, c):
        return c.x * np.minimum(1 / (c.s * (1 / c.g)), FLT_MAX)

    def cast(self, c, y):
        return self.element.encode(y + F32(0))

    def product(self, q, s, g):
        return q * ((s * (self.top / g)) * (1 / self.top))


class Rows(Engine):
    """§3.17."""

    def tensor_amax(self, sizes):
        return sizes.max(axis=1, keepdims=True)


def _to_odd(number):
    """An integer as a float64 that rounds to float32 as it does."""
    dropped = max(abs(number).bit_length() - 50, 0)
    kept = abs(number) >> dropped | (abs(number) % 2**dropped > 0)
    return float(kept << dropped) * (-1 if number < 0 else 1)


class Rotated(Engine):
    """§3.18."""

    def matrix(self):
        signs = np.array([1 if sign == "+" else -1 for sign in "+++-+------+-+--"])
        two = np.array([[1, 1], [1, -1]])
        return signs[:, None] * np.kron(np.kron(two, two), np.kron(two, two))

    def sums(self, runs):
        """Each exact sum over 4, as float32. Runs that float64 cannot add go through Python's integers."""
        runs = runs.astype(np.float64)
        sums, exponents = runs @ self.matrix(), np.frexp(runs)[1]
        wide = exponents.max(axis=1, where=runs != 0, initial=-200) - 24 > exponents.min(
            axis=1, where=runs != 0, initial=200
        )
        whole = np.frompyfunc(int, 1, 1)(np.ldexp(runs[wide], 149)) @ self.matrix().astype(object)
        sums[wide] = np.ldexp(np.frompyfunc(_to_odd, 1, 1)(whole).astype(np.float64), -149)
        return ((sums + 0.0) / 4).astype(F32)

    def transform(self, c, x):
        runs = x.reshape(-1, 16)
        finite = np.isfinite(runs).all(axis=1, keepdims=True)
        return np.where(finite, self.w(c, self.sums(np.where(finite, runs, 0))), F32("nan")).reshape(x.shape)

    def prepare(self, c, x):
        return Engine.prepare(self, c, self.transform(c, x))


class FourOverSix(Engine):
    """§3.16."""

    top = F32(1536)

    def candidates(self, c):
        first = (c.a / F32(6)) * c.g
        return first, first * F32(1.5)

    def terms(self, c, q):
        return np.abs(((q * c.s) * c.A) / self.top - c.x)

    def total(self, terms):
        return terms.cumsum(axis=-1)[..., -1:]

    def second_wins(self, first, second):
        return second < first

    def blocks(self, c):
        tried, errors = [], []
        for t in self.candidates(c):
            tried.append(self.scale_and_cast(c, t))
            errors.append(self.total(self.terms(c, self.element.decode(tried[-1][0]))))
        return [
            np.where(self.second_wins(*errors), second, first) for first, second in zip(*tried, strict=True)
        ]


SCHEMES = {
    "int8_tensor": (Grouped, "int8", "tensor"),
    "int8_row": (Grouped, "int8", "row"),
    "int4_g128": (Grouped, "int4", 128),
    "int4_g32": (Grouped, "int4", 32),
    "nf4_g64": (Grouped, "nf4", 64),
    "uint8_tensor": (Onnx, "uint8", "tensor"),
    "uint8_row": (Onnx, "uint8", "row"),
    "uint4_g128": (Onnx, "uint4", 128),
    "nf4@bitsandbytes-0.50": (Bitsandbytes, "nf4", 64),
    "q8_0@ggml-0.21": (Q8, "int8", 32),
    "q4_0@ggml-0.21": (Q4, "uint4", 32),
    "q4_1@ggml-0.21": (Q41, "uint4", 32),
    "int4_g128@compressed-tensors-0.21": (Compressed, "int4", 128),
    "int4_g128@compressed-tensors-0.21-asym": (Asymmetric, "int4", 128),
    "nvfp4@te-2.20-row": (Rows, "e2m1", 16),
    "nvfp4@te-2.20-rht": (Rotated, "e2m1", 16),
    "nvfp4@te-2.20-4over6": (FourOverSix, "e2m1", 16),
}
FORMATS = ("int2", "uint2", "uint4", "uint8", "nf4")


def implementation(scheme):
    if scheme in FORMATS:
        return element(scheme)
    kind, *arguments = SCHEMES[scheme]
    return kind(*arguments)
