"""What version 1 of each stored format wrote must always load, and mean the same."""

import numpy as np
import pytest

import refquant as rq
from tests.observers.recorded import FOLDER
from tests.observers.support import floats


def loaded(target, name):
    with np.load(FOLDER / "version1" / f"{name}.npz", allow_pickle=False) as state:
        with pytest.raises(rq.RefquantError, match="has version 2, and this refquant reads version 1"):
            target.load_state_dict({**state, "version": np.array(2)})
        target.load_state_dict(state)
    return target


def test_min_max_observer():
    observer = loaded(rq.MinMaxObserver(qscheme="per_channel_symmetric"), "min_max")
    assert observer.calculate_qparams()[0].tolist() == [2, 1]


def test_amax_history():
    history = loaded(rq.AmaxHistory(amax_history_len=3), "amax_history")
    assert (history.scale, history.amax_history.tolist()) == (56, [2, 0, 8])


def test_max_calibrator():
    assert loaded(rq.MaxCalibrator(axis=0), "max").compute_amax().tolist() == [[3], [2]]


@pytest.mark.parametrize(
    "grid, hist, top", [("first_batch", [1, 1, 1, 1, 0, 1], 1.5), ("binary", [2, 1, 2, 0], 2)]
)
def test_histogram_calibrator(grid, hist, top):
    calibrator = loaded(rq.HistogramCalibrator(num_bins=4, grid=grid), f"histogram_{grid}")
    assert (calibrator.hist.tolist(), calibrator.edges[-1]) == (hist, top)


def test_tensor_quantizer():
    quantizer = loaded(rq.TensorQuantizer(rq.QuantDescriptor(learn_amax=True)), "quantizer")
    assert quantizer(floats(-9, 1.2)).tolist() == [-4, 4] and quantizer.amax == 127


def test_descriptor():
    descriptor = rq.QuantDescriptor.from_yaml((FOLDER / "version1" / "descriptor.yaml").read_text())
    assert descriptor == rq.QuantDescriptor(4, "fc", axis=(0,), amax=[[1.5], [2.0]], calib_method="histogram")
