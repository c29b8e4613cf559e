"""The cupy backend: timings where there is a GPU, and instruction counts where there is NVRTC."""

import sys
from pathlib import Path

import numpy as np

import refquant as rq
from refquant import registry
from refquant.floats import float_dtype, narrow
from refquant_backends.cuda import device

sys.path.append(str(Path(__file__).parent.parent))  # asv puts only this folder on the path
from tools import cuda_matrix


class OnDevice:
    """A square matrix that is already on the GPU. Each timing is one call, and waits for the result."""

    params = ([256, 4096, 16384], ["mxfp4", "mxfp8_e4m3", "nvfp4", "fp8_128x128"], ["bfloat16", "float32"])
    param_names = ("side", "recipe", "dtype")

    def setup(self, side, recipe, dtype):
        if reason := registry.why_unavailable("cupy"):
            raise NotImplementedError(reason)
        rows = narrow(np.random.default_rng(0).standard_normal((256, side), np.float32), float_dtype(dtype))
        self.x = device.upload(np.tile(rows, (side // 256, 1)))
        self.out = device.empty(self.x.shape, self.x.dtype)
        self.q = rq.quantize(self.x, recipe)
        self.wait = device.cupy().cuda.get_current_stream().synchronize
        self.observer = rq.MinMaxObserver()
        for name in dir(self):  # the first call compiles and checks a kernel
            if name.startswith("time_"):
                getattr(self, name)(side, recipe, dtype)

    def time_copy(self, side, recipe, dtype):
        """The baseline, one memcpy. CuPy's `x.copy()` would be an elementwise kernel."""
        self.out.data.copy_from_device_async(self.x.data, self.x.nbytes)
        self.wait()

    def time_quantize(self, side, recipe, dtype):
        rq.quantize(self.x, recipe)
        self.wait()

    def time_dequantize(self, side, recipe, dtype):
        rq.dequantize(self.q, dtype=dtype)
        self.wait()

    def time_fake_quantize(self, side, recipe, dtype):
        rq.fake_quantize(self.x, recipe, dtype=dtype)
        self.wait()

    def time_quantize_columns(self, side, recipe, dtype):
        rq.quantize(self.x, recipe, block=self.q.block[::-1])
        self.wait()

    def time_encode(self, side, recipe, dtype):
        rq.encode(self.x, self.q.recipe.element, nan="zero")
        self.wait()

    def time_min_max(self, side, recipe, dtype):
        self.observer(self.x)
        self.wait()


class Instructions:
    """sm_90 instructions an element on a kernel's main path. docs/gpu.md gives the method and the budgets."""

    params = (
        list(cuda_matrix.BUDGETS),
        list(cuda_matrix.BUDGETS["quantize"]),
        ["bfloat16", "float16", "float32"],
    )
    param_names = ("work", "recipe", "dtype")
    unit = "instructions an element"

    def setup(self, work, recipe, dtype):
        if reason := cuda_matrix.why_unavailable():
            raise NotImplementedError(reason)
        self.all, self.integer = cuda_matrix.count_instructions(recipe, dtype, work)

    def track_all(self, work, recipe, dtype):
        return self.all

    def track_integer(self, work, recipe, dtype):
        return self.integer
