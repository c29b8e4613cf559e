"""Casts, quantize and dequantize through the public functions."""

import numpy as np

import refquant as rq

from .measuring import BACKENDS, DTYPES, SIDES, extra_megabytes, matrix, medians, ratio, require


class Casts:
    params = (SIDES, ["e4m3", "e2m1", "e8m0"], DTYPES, BACKENDS)
    param_names = ("side", "format", "dtype", "backend")

    def setup(self, side, fmt, dtype, backend):
        require(backend)
        self.x = matrix(side, dtype)
        self.codes = rq.encode(self.x, fmt, backend=backend)
        rq.decode(self.codes[:1], fmt, backend=backend)

    def time_encode(self, side, fmt, dtype, backend):
        rq.encode(self.x, fmt, backend=backend)

    def time_decode(self, side, fmt, dtype, backend):
        rq.decode(self.codes, fmt, backend=backend)

    def peakmem_encode(self, side, fmt, dtype, backend):
        rq.encode(self.x, fmt, backend=backend)


class Blocks:
    params = (SIDES, ["mxfp4", "mxfp8_e4m3", "nvfp4", "fp8_128x128"], DTYPES, BACKENDS)
    param_names = ("side", "recipe", "dtype", "backend")

    def setup(self, side, recipe, dtype, backend):
        require(backend)
        self.x = matrix(side, dtype)
        self.q = rq.quantize(self.x, recipe, backend=backend)
        rq.fake_quantize(self.x[:1], recipe, dtype=dtype, backend=backend)

    def time_quantize(self, side, recipe, dtype, backend):
        rq.quantize(self.x, recipe, backend=backend)

    def time_dequantize(self, side, recipe, dtype, backend):
        rq.dequantize(self.q, dtype=dtype, backend=backend)

    def peakmem_quantize(self, side, recipe, dtype, backend):
        rq.quantize(self.x, recipe, backend=backend)

    def peakmem_dequantize(self, side, recipe, dtype, backend):
        rq.dequantize(self.q, dtype=dtype, backend=backend)


class AgainstACopy:
    """Ratios within one run, which a noisy machine moves far less than times."""

    params = (SIDES, ["mxfp4", "mxfp8_e4m3", "nvfp4"])
    param_names = ("side", "recipe")
    unit = "ratio"

    def setup(self, side, recipe):
        require("native")
        self.x, self.spare = matrix(side), matrix(side)

    def quantizing(self, recipe, x=None, **options):
        return lambda: rq.quantize(self.x if x is None else x, recipe, backend="native", **options)

    def track_quantize_over_copyto(self, side, recipe):
        return ratio(self.quantizing(recipe), lambda: np.copyto(self.spare, self.x))

    def track_bfloat16_over_float32(self, side, recipe):
        return ratio(self.quantizing(recipe, matrix(side, "bfloat16")), self.quantizing(recipe))

    def track_first_axis_over_last(self, side, recipe):
        return ratio(self.quantizing(recipe, axis=0), self.quantizing(recipe))

    def track_squares_over_rows(self, side, recipe):
        return ratio(self.quantizing(recipe, block=rq.get_recipe(recipe).block * 2), self.quantizing(recipe))

    def track_dequantize_over_copy(self, side, recipe):
        q = self.quantizing(recipe)()
        return ratio(lambda: rq.dequantize(q, backend="native"), self.x.copy)


class Scaling:
    """Time an element, and memory beyond input and output, should not grow with the tensor."""

    params = ([1, 16, 160], ["mxfp4", "nvfp4"], BACKENDS)
    param_names = ("mebi_elements", "recipe", "backend")
    timeout = 300

    def setup(self, size, recipe, backend):
        require(backend)
        self.x = matrix(256 * size, columns=4096)
        rq.quantize(self.x[:1], recipe, backend=backend)

    def track_nanoseconds_an_element(self, size, recipe, backend):
        seconds = medians({"": lambda: rq.quantize(self.x, recipe, backend=backend)}, rounds=5)[""]
        return 1e9 * seconds / self.x.size

    def track_extra_megabytes(self, size, recipe, backend):
        return extra_megabytes(lambda: rq.quantize(self.x, recipe, backend=backend))

    track_nanoseconds_an_element.unit = "ns"
    track_extra_megabytes.unit = "MB"


class Latency:
    params = (["mxfp4", "nvfp4"],)
    param_names = ("recipe",)

    def setup(self, recipe):
        self.block = matrix(1, columns=rq.get_recipe(recipe).block[0])
        self.q = rq.quantize(self.block, recipe)

    def time_quantize_one_block(self, recipe):
        rq.quantize(self.block, recipe)

    def time_dequantize_one_block(self, recipe):
        rq.dequantize(self.q)

    def time_encode_one_block(self, recipe):
        rq.encode(self.block, "e2m1")


class Error:
    """A change here means that bits have changed, or numpy's generator has."""

    params = (["mxfp4", "mxfp4_rceil", "nvfp4", "mxfp6_e2m3", "mxfp8_e4m3", "mxint8", "fp8_1x128"],)
    param_names = ("recipe",)
    unit = "RMS error over RMS"

    def track_relative_error(self, recipe):
        x = matrix(256).astype(np.float64)
        return float(np.linalg.norm(rq.fake_quantize(x, recipe, backend="numpy") - x) / np.linalg.norm(x))


class Import:
    def timeraw_import_after_numpy(self):
        return "import refquant", "import numpy"
