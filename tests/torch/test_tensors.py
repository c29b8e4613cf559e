"""Tensors cross to the core and back with their bits, and what cannot is refused by name."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from refquant import RefquantError
from refquant.torch.tensors import check_floats, to_array, to_tensor


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_a_round_trip_shares_memory(dtype):
    x = torch.tensor([[1.5, -0.0, 3.0], [0.25, -2.0, 6.0]]).to(dtype).T
    back = to_tensor(to_array(x))
    assert (back.dtype, back.stride(), back.data_ptr()) == (dtype, x.stride(), x.data_ptr())


def test_arrays_that_torch_cannot_share_are_copied():
    assert to_tensor(np.broadcast_to(np.float32(2), (2,))).tolist() == [2, 2]
    assert to_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert to_tensor(np.float32(2)).shape == ()


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ([1.0], "must be a tensor"),
        (torch.ones(2, device="meta"), "device meta"),
        (torch.ones(2).to_sparse(), "sparse_coo"),
        (torch.ones(2, dtype=torch.int32), "not torch.int32"),
    ],
)
def test_what_the_core_cannot_take_is_refused(x, cause):
    with pytest.raises(RefquantError, match=cause):
        check_floats(x)


def test_observers_and_quantizers_run_without_torchs_compiler():
    """It takes as long to import as torch does."""
    code = (
        "import sys, torch, refquant.torch as rqt; "
        "rqt.TensorQuantizer()(rqt.MinMaxObserver()(torch.ones(2))); "
        "assert 'torch._dynamo' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
