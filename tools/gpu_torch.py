"""The parts of `make gpu-check` on streams, on torch's CUDA tensors, and on refquant.torch."""

import importlib
from functools import partial

import numpy as np

import refquant as rq
from refquant.floats import FLOAT32, bits_of
from refquant_backends.cuda import device
from tools.gpu_helpers import BFLOAT16, launch, normal, same


def _late_sixes(x, sizes):
    """Fill float32 zeros with 6, after a delay. Work on another stream would still see zeros."""
    launch("fill_late", 1, np.float32(6).view(np.uint32), np.uint32(sizes.delay), x, np.uint64(x.size))


def check_stream(sizes):
    cupy = device.cupy()
    expected = rq.quantize(np.full(4096, 6, np.float32), "nvfp4", backend="numpy")
    for attempt in ("first", "second"):  # the first may check a kernel, which waits and would hide a race
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.zeros(4096, np.float32)
            _late_sixes(x, sizes)
            right = same(rq.quantize(x, "nvfp4"), expected)
        yield f"a non-blocking stream, {attempt} use", right


def _torch_with_cuda():
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        torch = None
    if torch is None or not torch.cuda.is_available():
        print("not run: torch tensors, as there is no torch with CUDA")
        return None
    return torch


def check_tensors(sizes):
    if (torch := _torch_with_cuda()) is None:
        return
    x, streams = normal((64, 256), BFLOAT16), device.cupy().cuda.Stream
    expected = rq.quantize(x, "nvfp4", backend="numpy")
    values = rq.dequantize(expected, dtype=BFLOAT16, backend="numpy")
    source = torch.from_numpy(x.view(np.int16)).view(torch.bfloat16).cuda()
    rq.dequantize(rq.quantize(source, "nvfp4"), dtype=BFLOAT16)  # a first use waits, which would hide a race
    torch.cuda.synchronize()
    for name, stream in (("default", torch.cuda.current_stream()), ("side", torch.cuda.Stream())):
        for own_name, own in (("default", streams.null), ("per-thread", streams.ptds)):
            with torch.cuda.stream(stream), own:
                tensor = torch.zeros_like(source)
                torch.cuda._sleep(4 * sizes.delay)
                q = rq.quantize(tensor.copy_(source), "nvfp4")
                tensor.zero_()  # too early, unless this stream waits for the kernels
                back = torch.from_dlpack(bits_of(rq.dequantize(q, dtype=torch.bfloat16)).view(np.int16))
                right = same(back.cpu().numpy(), values) and same(q, expected)
            yield f"a bfloat16 tensor on torch's {name} stream, under CuPy's {own_name} one", right


def _with_gradient(function, batches):
    x = batches[0].clone().requires_grad_()
    y = function(x)
    y.backward(batches[1])
    return [y, x.grad]


def _observed(make, batches):
    observer = make().to(batches[0].device)
    for batch in batches:
        observer(batch)
    return [*observer.calculate_qparams(), *observer.state_dict().values()]


def _calibrated(make, batches):
    """The last batch is left out, so that there is something to clip."""
    quantizer = make().to(batches[0].device)
    quantizer.disable_quant(), quantizer.enable_calib()
    for batch in batches[:-1]:
        quantizer(batch)
    quantizer.load_calib_amax(*["entropy"] * isinstance(quantizer.calibrator, rq.HistogramCalibrator))
    quantizer.enable_quant(), quantizer.disable_calib()
    return [quantizer.amax, *_with_gradient(quantizer, batches[::-1])]


def _through_a_unit(rqt, batches):
    layer = importlib.import_module("torch").nn.Linear(256, 64).to(batches[0])
    layer.load_state_dict({"weight": batches[1], "bias": batches[2][:, 0]})
    rqt.quantize_model(layer, weights="nvfp4", activations="nvfp4", accumulator="b200")
    return [layer(batches[0])]


def layer_uses(rqt):
    """By label, functions from some batches to a list of tensors."""
    names = [name for name in rqt.__all__ if name.endswith("Observer")]
    uses = {name: partial(_observed, getattr(rqt, name)) for name in names}
    for settings in (
        {},
        {"axis": 0},
        {"num_bits": (4, 3)},
        {"calib_method": "histogram"},
        {"recipe": "nvfp4"},
    ):
        make = partial(rqt.TensorQuantizer, rqt.QuantDescriptor(**settings))
        uses[f"TensorQuantizer {settings}, calibrated, and its gradient"] = partial(_calibrated, make)
    for recipe, options in (
        ("mxfp4", {}),
        ("mxfp8_e4m3", {"axis": 0}),
        ("nvfp4", {}),
        ("nvfp4", {"amax": 2.0}),
        ("nvfp4", {"global_scale": 2.0**-10}),
        ("int8_tensor", {"scales": [[2.0**-6]]}),
    ):
        function = partial(rqt.fake_quantize, recipe=recipe, **options)
        uses[f"fake_quantize {recipe} {options} and its gradient"] = partial(_with_gradient, function)
    uses["stochastic fake_quantize"] = lambda batches: [
        rqt.fake_quantize(
            batches[0], "mxfp4", rounding="stochastic", random_bits=(batches[1] > 0).byte(), random_width=1
        )
    ]
    uses["quantize and dequantize"] = lambda batches: [rqt.dequantize(rqt.quantize(batches[0], "nvfp4"))]
    uses["matmul"] = lambda batches: [rqt.matmul(batches[0].half(), batches[1].half(), "h100")]
    uses["a Linear layer with an accumulator"] = partial(_through_a_unit, rqt)
    return uses


def compare_layer(torch, place):
    """refquant.torch on the device `place` against the CPU. The results must stay on that device."""

    def facts(tensor):
        return (
            tensor.dtype,
            tensor.shape,
            tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes(),
        )

    host = torch.from_numpy(normal((3, 64, 256), FLOAT32) * np.float32([[[1]], [[0.5]], [[3]]]))
    for label, use in layer_uses(importlib.import_module("refquant.torch")).items():
        right = True
        for dtype in (torch.float32, torch.bfloat16):
            found, expected = (use(list(host.to(dtype).to(each))) for each in (place, "cpu"))
            right &= list(map(facts, found)) == list(map(facts, expected))
            right &= all(tensor.device.type == place for tensor in found)
        yield f"refquant.torch: {label}", right


def check_layer(sizes):
    return compare_layer(torch, "cuda") if (torch := _torch_with_cuda()) else ()
