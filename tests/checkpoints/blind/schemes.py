"""Quantizers as other tools write them, on ml_dtypes' casts."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

E2M1, E4M3, BFLOAT16 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16


def rounded(x, dtype):
    return np.asarray(x, np.float32).astype(dtype).astype(np.float32)


def words(nibbles):
    """Eight along the last axis in each int32."""
    shifted = nibbles.astype(np.uint32).reshape(len(nibbles), -1, 8) << np.arange(0, 32, 4, dtype=np.uint32)
    return np.ascontiguousarray(shifted.sum(-1, np.uint32)).view(np.int32)


@dataclass(frozen=True)
class Scheme:
    element: str  # e2m1, e4m3 or int4
    scale: str  # e4m3, e8m0, float32 or bfloat16
    block: tuple  # None is the whole axis
    zero_point: bool = False
    modelopt: bool = False

    @property
    def top(self):
        return {"e2m1": 6, "e4m3": 448, "int4": 7.5}[self.element]

    def tiles(self, x):
        rows, columns = (size or whole for size, whole in zip(self.block, x.shape, strict=True))
        return x.reshape(-1, rows, x.shape[1] // columns, columns)

    def spread(self, each, shape):
        return each.repeat(shape[0] // len(each), 0).repeat(shape[1] // each.shape[1], 1)

    def element_of(self, y):
        if self.element == "int4":
            return np.clip(np.rint(y), -8, 7)
        return rounded(np.clip(y, -self.top, self.top), E2M1 if self.element == "e2m1" else E4M3)

    def storable(self, scales):
        if self.scale == "e8m0":
            return np.exp2(np.clip(np.rint(np.log2(np.maximum(scales, 2.0**-126))), -126, 127), dtype="f4")
        if self.scale == "e4m3":
            return rounded(np.clip(scales, 2.0**-9, 448), E4M3)
        return rounded(np.maximum(scales, 2.0**-100), BFLOAT16 if self.scale == "bfloat16" else np.float32)

    def fit(self, x, shrink=1, headroom=1):
        """Min-max scales, with no codes yet."""
        tiles, g = self.tiles(x), np.float32(1)
        low, high = np.minimum(tiles.min((1, 3)), 0) * shrink, np.maximum(tiles.max((1, 3)), 0) * shrink
        amax = np.maximum(-low, high).astype("f4")
        if self.scale == "e4m3":
            g = np.float32(np.abs(x).max() * headroom / 2688)
        if self.scale == "e8m0":
            wanted = np.exp2(np.floor(np.log2(np.maximum(amax, 2.0**-100))) - np.floor(np.log2(self.top)))
        else:
            wanted = (high - low) / 15 if self.zero_point else amax / np.float32(self.top) / g
        scales = self.storable(wanted)
        points = np.clip(np.rint(-8 - low / scales), -8, 7) if self.zero_point else np.zeros_like(scales)
        return Stored(self, np.zeros_like(x), scales, g, points)


@dataclass(frozen=True)
class Stored:
    """The values of the codes, scales and zero points. The global scale multiplies."""

    scheme: Scheme
    codes: np.ndarray
    scales: np.ndarray
    g: np.float32
    points: np.ndarray

    def steps(self):
        return (self.scheme.spread(each, self.codes.shape) for each in (self.scales * self.g, self.points))

    def holding(self, x):
        steps, points = self.steps()
        return replace(self, codes=self.scheme.element_of(x / steps + points if points.any() else x / steps))

    def values(self):
        steps, points = self.steps()
        return (self.codes.astype("f8") - points) * steps

    def arrays(self):
        """By the ends of their names."""
        scheme, g = self.scheme, np.float32(self.g)
        types = {"e4m3": E4M3, "e8m0": ml_dtypes.float8_e8m0fnu, "bfloat16": BFLOAT16, "float32": "f4"}
        scales = self.scales.astype(types[scheme.scale])
        scales = scales.view("u1") if scheme.scale == "e8m0" else scales
        if scheme.element == "e4m3":
            name = "_scale_inv" if scheme.block == (128, 128) else "_scale"
            return {"": self.codes.astype(E4M3), name: scales.reshape(()) if scales.size == 1 else scales}
        if scheme.element == "int4":
            points = {"_zero_point": words(self.points.T + 8).T} if scheme.zero_point else {}
            shape = np.array(self.codes.shape)
            return {"_packed": words(self.codes + 8), "_scale": scales, "_shape": shape} | points
        packed = words(self.codes.astype(E2M1).view("u1")).view("u1")
        if scheme.modelopt:
            return {"": packed, "_scale": scales, "_scale_2": np.array(g)}
        divisor = {"_global_scale": np.array([1 / g])} if scheme.scale == "e4m3" else {}
        return {"_packed": packed, "_scale": scales} | divisor


SCHEMES = {
    "nvfp4": Scheme("e2m1", "e4m3", (1, 16)),
    "nvfp4-modelopt": Scheme("e2m1", "e4m3", (1, 16), modelopt=True),
    "mxfp4": Scheme("e2m1", "e8m0", (1, 32)),
    "mxfp8": Scheme("e4m3", "e8m0", (1, 32)),
    "fp8-tensor": Scheme("e4m3", "float32", (None, None)),
    "fp8-row": Scheme("e4m3", "bfloat16", (1, None)),
    "fp8-block": Scheme("e4m3", "float32", (128, 128)),
    "int4": Scheme("int4", "bfloat16", (1, 128)),
    "int4-zero-point": Scheme("int4", "float32", (1, 32), zero_point=True),
}
