"""The host run can fail: each fault that is planted here is caught."""

import numpy as np
import pytest

import refquant as rq
from refquant.errors import BackendError
from refquant_backends.cuda import module, operations, sweeps
from refquant_backends.cuda.device import upload
from tests.cuda import cases, host
from tests.cuda.machine import Misuse
from tests.helpers import BF16

X = np.ones((4, 64), BF16)


def plant(cupy, old, new, only_in=""):
    def edit(text):
        assert old in text or only_in not in text, f"{old!r} is no longer in the source"
        return text.replace(old, new) if only_in in text else text

    cupy.machine.edit = edit


@pytest.fixture
def unchecked(monkeypatch):
    """No check before first use, so that the tests themselves have to notice."""
    monkeypatch.setattr("refquant_backends.kernels.selfcheck._jobs", lambda *_: ())


def test_a_flush_is_refused_before_first_use(cupy):
    flushed = "rq_float(a & RQ_INFINITY ? a : a & RQ_SIGN) operator"
    plant(cupy, "rq_float(a) operator", flushed)
    for _ in range(2):
        with pytest.raises(BackendError, match="other data than the reference, so it will not be used"):
            rq.quantize(X, "mxfp4", backend="cupy")


@pytest.mark.parametrize(
    ("old", "new", "work"),
    [
        ("(y >> 28 & 8)", "0", lambda x: rq.encode(x, "e2m1")),
        ("rq_code_value(rq_get(run, i))", "0", lambda x: rq.decode(x.view(np.uint8), "e4m3")),
        ("= rq_global(A[rq_thread()])", "= RQ_ONE", lambda x: rq.quantize(x, "nvfp4", block=8)),
        ("g[row] = k.g", "g[row] = k.A", lambda x: rq.quantize(x, "nvfp4")),
        ("rq_finite_size(rq_load(raw))", "rq_size(rq_load(raw))", lambda x: rq.quantize(x, "nvfp4")),
        (
            "rq_field(packed, i,",
            "rq_field(packed, i ^ 1,",
            lambda x: rq.dequantize(rq.quantize(x, "mxfp4", block=8), dtype=BF16),
        ),
        ("atomicAdd(counts + bin, 1ull)", "{}", lambda x: rq.HistogramCalibrator().collect(x)),
        ("if (threadIdx.x == 0) rq_publish", "if (false) rq_publish", lambda x: rq.MinMaxObserver()(x)),
        ("row < count; row++", "row < 1; row++", lambda x: rq.MinMaxObserver()(x)),
        ("if (i + 1 < c.count) rq_advance(t, cursor);", "", lambda x: rq.TensorQuantizer()(x)),
    ],
    ids=["encode", "decode", "g", "fused g", "A", "dequantize", "histogram", "spans", "strips", "scale"],
)
@pytest.mark.matrix(short=lambda old: old.startswith("rq_field"))
def test_other_wrong_kernels_are_refused_too(cupy, old, new, work):
    plant(cupy, old, new, only_in=old)
    with pytest.raises(BackendError, match="will not be used"):
        work(upload(X))


def test_a_32_bit_index(cupy):
    plant(cupy, "typedef rq_i64 rq_index;", "typedef rq_u32 rq_index;", only_in="RQ_NAMED(runs)")
    with pytest.raises(AssertionError, match="Mismatched elements"):
        cases.compare_far_end("mxfp4", BF16, cupy)


def test_a_dropped_tail_block(cupy, unchecked):
    plant(cupy, "if (block >= blocks) return;", "if (block + 1 >= blocks) return;")
    with pytest.raises(AssertionError, match="Mismatched elements"):
        cases.compare_quantize(X, upload(X), "mxfp4")


def test_a_block_too_many(cupy, unchecked):
    plant(cupy, "if (block >= blocks) return;", "if (block > blocks) return;")
    with pytest.raises(Misuse, match="wrote outside an array"):
        rq.quantize(upload(X), "mxfp4")


def test_a_missing_barrier(cupy, unchecked):
    plant(cupy, "__syncthreads();", "")
    with pytest.raises(AssertionError, match="Mismatched elements"):
        cases.compare_moving_maximum("fp8_128x128", BF16, (128, 128))


@pytest.mark.parametrize(
    ("block", "message"), [((3, 32), "a shuffle names a thread"), ((96, 32), "a barrier waits for a thread")]
)
def test_a_thread_that_exits_too_early(cupy, unchecked, block, message):
    plant(cupy, "const rq_elements run = inside", "if (!inside) return; const rq_elements run = inside")
    with pytest.raises(Misuse, match=message):
        rq.quantize(upload(np.ones((96, 64), BF16)), "mxfp4", block=block)


@pytest.mark.parametrize("wrong", [float, np.float32, int, np.int32])
def test_a_wrong_scalar_type(cupy, monkeypatch, wrong):
    monkeypatch.setattr(operations, "word", wrong)
    monkeypatch.setattr(operations, "_complete_scalars", operations._complete_globals)  # which keeps nothing
    with pytest.raises(Misuse, match=r"argument 3 of rq_quantize_runs is u4, not"):
        rq.quantize(upload(X), "nvfp4", amax=1)


def test_a_misaligned_load(cupy, monkeypatch):
    monkeypatch.setattr("refquant_backends.cuda.geometry.ALIGNMENT", 2)
    with pytest.raises(Misuse, match="misaligned address"):
        rq.quantize(upload(X).reshape(-1)[1:33], "mxfp4")


def test_too_many_threads(cupy, monkeypatch):
    monkeypatch.setitem(module.Module.prepare.__kwdefaults__, "group", 512)
    with pytest.raises(Misuse, match="512 threads in a thread block"):
        rq.encode(upload(X), "e2m1")


def test_wrong_fast_paths(cupy):
    cupy.machine.flags = host.FAST
    cupy.machine.edit = lambda text: text.replace("rq_fms(by.d, estimate, x)", "0").replace(
        "#define RQ_FOUR 0x40800000u", "#define RQ_FOUR 0x40810000u"
    )
    for name in ("fp4", "reciprocal", "reciprocal_range"):
        assert sweeps.sweep(name, 101)[1] > 0
