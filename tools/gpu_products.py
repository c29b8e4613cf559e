"""The part `matmul` of `make gpu-check`: the cupy backend's products, compared and timed."""

import time
from dataclasses import dataclass, replace

import numpy as np

import refquant as rq
from refquant import registry
from refquant.accumulators import Input
from refquant.arrays import on_device, to_host
from refquant.errors import BackendError
from refquant.floats import bits_of, float_dtype, narrow
from refquant.formats import FORMATS
from refquant.reference.matmul import matmul
from refquant_backends.cuda import device
from refquant_backends.kernels.productcheck import hard_job
from refquant_backends.kernels.products import Form

E4M3, E2M1, E8M0 = FORMATS["e4m3"], FORMATS["e2m1"], FORMATS["e8m0"]
# A unit, its operands, the result's type, and whether there is an epilogue.
FORMS = (
    ("h100", Input("bfloat16"), "float32", False),
    ("a100", Input("float16"), "float16", False),
    ("a100", Input("float32"), "float32", False),
    ("h100_mma_sync", Input(E4M3), "float32", False),
    ("h100_promote128", Input(E4M3), "bfloat16", True),
    ("b200", Input(E4M3, E8M0, 32), "float32", False),
    ("b200", Input(E2M1, E4M3, 16), "float32", True),
    ("cdna1", Input("float16"), "float32", False),
    ("cdna2", Input("bfloat16"), "float32", False),
    ("cdna3", Input(FORMATS["e5m2fnuz"]), "float32", False),
    ("fma", Input("float32"), "float32", False),
    ("pairwise", Input("float32"), "float32", False),
    ("exact", Input("float32"), "float32", False),
)
# A unit, and the recipes of two operands that lie on the device. None is a bfloat16 array.
ON_DEVICE = (
    ("h100_promote128", "fp8_1x128", "fp8_128x128"),
    ("h100", None, None),
    ("b200", "mxfp6_e2m3", "mxfp4"),
    ("b200", "nvfp4@te-2.20-row", "nvfp4@compressed-tensors-0.21"),
    ("exact", "fp8_row@compressed-tensors-0.21", "q8_0@ggml-0.21"),
    ("exact", "fp8_tensor", None),
)
# A unit, and a recipe for its bfloat16 operands or None.
TIMED = (("h100", None), ("h100_promote128", "fp8_row"), ("b200", "nvfp4"), ("exact", None))


@dataclass(frozen=True)
class Extents:
    forms: int  # so many each of FORMS, ON_DEVICE and TIMED
    jobs: tuple[tuple[tuple[int, int, int], int], ...]  # the results' shape and K, for hard operands
    side: int  # M, N and K of the products that are timed
    sample: int  # so many of their rows and columns are compared


def _check_form(extents, unit, operand, result, epilogue):
    row = rq.get_accumulator(unit).row_for(operand, operand, "float32" if epilogue else result)
    form, wrong, total = Form(row, operand, operand, result, epilogue), 0, 0
    for seed, (shape, length) in enumerate(extents.jobs, 20):
        job = hard_job(form, shape, length, 128, seed)
        found = registry.get_backend("cupy").matmul(job)
        wrong, total = wrong + np.count_nonzero(bits_of(found) != bits_of(matmul(job))), total + found.size
    return f"{wrong} of {total} results differ", not wrong


def _on_device(x):
    """An array, misaligned and with its axes reversed in memory, or a tensor of such arrays."""
    if isinstance(x, rq.QuantizedTensor):
        parts = {name: getattr(x, name) for name in ("global_scale", "amax")}
        numbers = {name: device.upload(np.asarray(v)) for name, v in parts.items() if v is not None}
        return replace(x, data=_on_device(x.data), scales=_on_device(x.scales), **numbers)
    shifted = device.upload(np.frombuffer(b"-" + x.T.tobytes(), np.uint8))[1:]
    return shifted.view(x.dtype).reshape(x.shape[::-1]).transpose()


def _check_on_device(unit, *recipes):
    """Some rows are so small that their scales, and the results, are subnormal, which CuPy would flush."""
    rng = np.random.default_rng(0)

    def values(*shape, dtype):
        sizes = 2.0 ** np.resize([0, -124, 5, -132], shape[:-1])[..., None]
        return narrow((rng.standard_normal(shape) * sizes).astype(np.float32), float_dtype(dtype))

    x, c = (
        (values(2, 3, 288, dtype="bfloat16"), values(130, 288, dtype="bfloat16")),
        values(3, 130, dtype="float32"),
    )
    a, b = (rq.quantize(v, name, backend="numpy") if name else v for v, name in zip(x, recipes, strict=True))
    found = rq.matmul(_on_device(a), _on_device(b), unit, addend=_on_device(c))
    wrong = np.count_nonzero(
        bits_of(to_host(found)) != bits_of(rq.matmul(a, b, unit, addend=c, backend="numpy"))
    )
    return f"{wrong} of {found.size} results differ", not wrong and on_device(found)


def _seconds(work):
    wait = device.cupy().cuda.Device().synchronize
    wait()
    began, result = time.perf_counter(), work()
    wait()
    return result, time.perf_counter() - began


def _check_timed(extents, unit, recipe):
    """A whole call on operands that lie on the device."""
    rng, side = np.random.default_rng(0), extents.side
    x = [narrow(rng.standard_normal((side, side), np.float32), float_dtype("bfloat16")) for _ in range(2)]
    given = [rq.quantize(device.upload(each), recipe) if recipe else device.upload(each) for each in x]
    rows = np.linspace(0, side - 1, extents.sample).astype(int)

    def sampled(whole, operand):
        if recipe is None:
            return whole[rows]
        q = operand.to_host()
        known = {"global_scale": q.global_scale, "block": q.block}
        return rq.QuantizedTensor.from_codes(q.codes[rows], q.scales[rows], q.recipe, **known)

    some = list(map(sampled, x, given))
    rq.matmul(*map(_on_device, some), unit)  # compiles the kernels
    found, seconds = _seconds(lambda: rq.matmul(*given, unit))
    expected, slow = _seconds(lambda: rq.matmul(*some, unit, backend="numpy"))
    wrong = np.count_nonzero(bits_of(to_host(found)[np.ix_(rows, rows)]) != bits_of(expected))
    rates = f"{side**3 / seconds:.1e} products/s, and the reference {expected.size * side / slow:.1e}"
    text = f"{wrong} of {expected.size} sampled results differ; {seconds:.3f} s, {rates}"
    return text, not wrong and on_device(found)


def _labelled(label, work, *arguments):
    """A kernel that is refused is a failure, and the others are still tried."""
    try:
        text, right = work(*arguments)
    except BackendError as error:
        text, right = str(error), False
    return f"{label}: {text}", right


def check(extents):
    for unit, operand, result, epilogue in FORMS[: extents.forms]:
        label = f"{unit}, {operand.describe()} to {result}{' with an epilogue' * epilogue}"
        yield _labelled(label, _check_form, extents, unit, operand, result, epilogue)
    for unit, *recipes in ON_DEVICE[: extents.forms]:
        label = f"{unit}, {' by '.join(name or 'bfloat16' for name in recipes)} on the device"
        yield _labelled(label, _check_on_device, unit, *recipes)
    for unit, recipe in TIMED[: extents.forms]:
        label = f"{unit}, {recipe or 'bfloat16'}, M = N = K = {extents.side}"
        yield _labelled(label, _check_timed, extents, unit, recipe)
