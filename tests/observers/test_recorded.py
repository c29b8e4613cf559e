"""The same numbers as dmx-compressor, torch.ao and pytorch-quantization, on every backend."""

import numpy as np

import refquant as rq
from tests.observers.recorded import CASES, cases

OBSERVERS = (
    "dmx_minmax",
    "ao_minmax",
    "ao_per_channel",
    "ao_moving_average",
    "ao_moving_average_per_channel",
)
CALIBRATORS = ("max_calibrator", "histogram_calibrator")
QUANTIZERS = ("tensor_quant", "fake_tensor_quant", "scaled_e4m3", "clip", "tensor_quantizer")


def test_every_case_has_a_test():
    assert len(CASES) == 71
    assert {record["system"] for record in CASES} == {*OBSERVERS, *CALIBRATORS, *QUANTIZERS}


@cases(*OBSERVERS)
def test_observer(case, backend, recwarn):
    """§5.4, §5.5, §5.6."""
    params = case.params
    reset_before = params.pop("reset_before", None)
    kind = rq.MovingAverageMinMaxObserver if "averaging_constant" in params else rq.MinMaxObserver
    observer = kind(**params, backend=backend)
    for index, batch in enumerate(case.batches):
        if index == reset_before:
            observer.reset_min_max_vals()
        assert observer(batch) is batch
    scale, zero_point = observer.calculate_qparams()
    case.check(observer.state_dict() | {"scale": scale, "zero_point": zero_point})
    assert len(recwarn) == (case.record["note"] in ("nan", "empty"))


@cases("max_calibrator")
def test_max_calibrator(case, backend):
    calibrator = rq.MaxCalibrator(**case.params, backend=backend)
    for batch in case.batches:
        calibrator.collect(batch)
    case.check({"amax": calibrator.compute_amax()})


@cases("histogram_calibrator")
def test_histogram_calibrator(case, backend):
    """§5.8, §5.10, §5.11, §5.12. Bins are at least 3e-4 apart in size, so 1e-6 pins the very bin."""
    params = case.params
    methods = params.pop("compute")
    calibrator = rq.HistogramCalibrator(**params, backend=backend)
    for batch in case.batches:
        calibrator.collect(batch)
    found = {f"amax_{name}": calibrator.compute_amax(**arguments) for name, arguments in methods.items()}
    found["edges"] = calibrator.edges
    assert calibrator.hist.dtype == np.int64
    case.check(found | {"hist": calibrator.hist.astype(np.float32)}, from_edges=found)


@cases("tensor_quant", "fake_tensor_quant")
def test_function(case, backend):
    """§5.13, §5.16."""
    x, amax, grad_y = (case.inputs[role] for role in ("x", "amax", "grad_y"))
    fake = case.record["system"] == "fake_tensor_quant"
    quantizer = rq.TensorQuantizer(
        rq.QuantDescriptor(**case.params, amax=amax, fake_quant=fake), backend=backend
    )
    found = {"grad_x": quantizer.backward(x, grad_y).x}
    if fake:
        found["y"] = rq.fake_tensor_quant(x, amax, **case.params, backend=backend)
    else:
        found["y"], found["scale"] = rq.tensor_quant(x, amax, **case.params, backend=backend)
    case.check(found)
    case.check(found | {"y": quantizer(x), "scale": quantizer.scale})


def _run(quantizer, case):
    x = case.inputs["x"]
    grads = quantizer.backward(x, case.inputs["grad_y"])
    return {"y": quantizer(x), "grad_x": grads.x, "grad_lo": grads.clip_min, "grad_hi": grads.clip_max}


@cases("scaled_e4m3")
def test_fp8(case, backend):
    """§5.14."""
    case.check(
        _run(rq.TensorQuantizer(rq.QuantDescriptor((4, 3), amax=case.inputs["amax"]), backend=backend), case)
    )


@cases("clip")
def test_clip(case, backend):
    quantizer = rq.TensorQuantizer(rq.QuantDescriptor(learn_amax=True), if_quant=False, backend=backend)
    quantizer.clip.clip_value_min, quantizer.clip.clip_value_max = case.inputs["lo"], case.inputs["hi"]
    case.check(_run(quantizer, case))


@cases("tensor_quantizer")
def test_tensor_quantizer(case, backend):
    """§5.15."""
    params = case.params
    descriptor = rq.QuantDescriptor(**params["descriptor"])
    quantizer = rq.TensorQuantizer(descriptor, **params["quantizer"], backend=backend)
    quantizer.pre_quant_scale = case.inputs.get("pre_quant_scale")
    if case.batches:
        quantizer.disable_quant()
        quantizer.enable_calib()
        for batch in case.batches:
            quantizer(batch)
        quantizer.disable_calib()
        quantizer.enable_quant()
        quantizer.load_calib_amax(**params["load_calib_amax"])
        if descriptor.learn_amax:
            quantizer.init_learn_amax()
    found = _run(quantizer, case)
    case.check(found | {"amax": quantizer.amax, "step_size": quantizer.step_size, "scale": quantizer.scale})
