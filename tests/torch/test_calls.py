"""The backend that the layer takes for CUDA tensors. The stand-in's arrays take the place of those."""

import numpy as np
import torch

import refquant as rq
from refquant.torch.calls import call_core
from refquant_backends.cuda.device import upload
from tests.cuda.conftest import cupy  # noqa: F401
from tests.helpers import BF16, assert_same_bits


def test_stochastic_rounding_stays_on_the_device_unless_a_host_backend_is_named(cupy):  # noqa: F811
    x, bits = np.linspace(-6, 6, 64).astype(BF16), np.arange(0, 256, 4, np.uint8)
    options = {"rounding": "stochastic", "random_bits": upload(bits), "random_width": 8}
    arguments = rq.fake_quantize, torch.device("cuda"), upload(x), "nvfp4"
    expected = call_core(*arguments, backend="numpy", **options)
    assert type(expected) is np.ndarray
    assert_same_bits(call_core(*arguments, **options).get(), expected)
