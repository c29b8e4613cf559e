"""The part `matmul` of `make gpu-check`: the cupy backend's products, compared and timed."""

import time
from dataclasses import dataclass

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
# A unit, and a recipe for its bfloat16 operands or None.
TIMED = (("h100", None), ("h100_promote128", "fp8_row"), ("b200", "nvfp4"), ("exact", None))


@dataclass(frozen=True)
class Extents:
    forms: int  # so many of FORMS, and of TIMED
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


def _seconds(work):
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def _check_timed(extents, unit, recipe):
    """A whole call on operands that lie on the device, so with the copies to the host and back."""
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
    rq.matmul(*some, unit, backend="cupy")  # compiles the kernel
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
    for unit, recipe in TIMED[: extents.forms]:
        label = f"{unit}, {recipe or 'bfloat16'}, M = N = K = {extents.side}"
        yield _labelled(label, _check_timed, extents, unit, recipe)
