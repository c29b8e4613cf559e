"""The observers against torch.ao's own, batch by batch: §5.4, §5.5, §5.6, §5.19, §5.20."""

import copy
import io
import shutil
import sys
from functools import partial

import numpy as np
import pytest
import torch
from torch.ao import quantization as ao

import refquant as rq
import refquant.torch as rqt
from benchmarks import torch_observers
from refquant.observers.spread import total
from refquant.torch import observers
from refquant_backends.cuda.device import upload
from tests.cuda import standin
from tests.helpers import assert_same_bits
from tests.observers import sequences
from tests.observers.support import normal
from tests.observers.test_sharing import in_threads
from tests.test_benchmarks import run_smallest

pytestmark = pytest.mark.filterwarnings("ignore:Please use quant_min", "ignore:must run observer")

PER_TENSOR = (torch.per_tensor_affine, torch.per_tensor_symmetric)
PER_CHANNEL = (torch.per_channel_affine, torch.per_channel_symmetric, torch.per_channel_affine_float_qparams)
QSCHEMES = {
    "MinMaxObserver": PER_TENSOR,
    "MovingAverageMinMaxObserver": PER_TENSOR,
    "PerChannelMinMaxObserver": PER_CHANNEL,
    "MovingAveragePerChannelMinMaxObserver": PER_CHANNEL,
    "HistogramObserver": PER_TENSOR,
}
DTYPES = ("quint8", "qint8", "uint8", "int8", "quint4x2", "int16", "uint16", "qint32", "int32")
each_class = pytest.mark.parametrize("name", QSCHEMES)


def pair(name, **settings):
    return getattr(rqt, name)(**settings), getattr(ao, name)(**settings)


def tensors(seed, *shape):
    return [torch.tensor(x).reshape(shape) for x in sequences.batches(seed, int(np.prod(shape)))]


def assert_same_tensors(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert_same_bits(a.numpy(), b.numpy())


def assert_same_state(ours, theirs):
    """But for the sign of a zero extreme, which in torch depends on the order of the elements."""
    ours, theirs = ours.state_dict(), theirs.state_dict()
    assert list(ours) == list(theirs)
    assert_same_tensors([x + 0 for x in ours.values()], [x + 0 for x in theirs.values()])


@pytest.mark.parametrize("dtype", DTYPES)
@each_class
def test_every_dtype_qscheme_and_range(name, dtype):
    custom = {"quant_min": 0, "quant_max": 13} if "u" in dtype else {"quant_min": -7, "quant_max": 12}
    ranges = [{}, custom, {"reduce_range": True}, {"reduce_range": True, **custom}, {"eps": 0.02}]
    for seed, (qscheme, extra) in enumerate((q, r) for q in QSCHEMES[name] for r in ranges):
        settings = {"dtype": getattr(torch, dtype), "qscheme": qscheme, **extra}
        settings |= {"bins": 200} if name == "HistogramObserver" else {}
        settings |= {"ch_axis": seed % 4 - 1} if "Channel" in name else {}
        settings |= {"averaging_constant": (0.01, 0.3, 1)[seed % 3]} if "Average" in name else {}
        if dtype == "quint8" and "symmetric" in str(qscheme) and "reduce_range" in extra:
            continue  # torch refuses it
        ours, theirs = pair(name, **settings)
        for x in tensors(5 * seed, 3, 4, 2000 if name == "HistogramObserver" else 5):
            if "32" in dtype:  # further below zero, torch's zero point overflows
                x = x.abs() if "Channel" in name else x + x.abs().max() / 2
            assert ours(x) is x
            theirs(x)
        assert_same_state(ours, theirs)
        assert (ours.quant_min, ours.quant_max) == (theirs.quant_min, theirs.quant_max)
        if name != "HistogramObserver" or seed % 5 == DTYPES.index(dtype) % 5:
            assert_same_tensors(ours.calculate_qparams(), theirs.calculate_qparams())


@pytest.mark.parametrize("seed", range(100, 150))
def test_histograms_as_the_range_grows(seed):
    bins, dtype, qscheme = sequences.histogram_settings(seed)
    settings = {"bins": bins, "dtype": getattr(torch, dtype), "qscheme": getattr(torch, qscheme)}
    ours, theirs = pair("HistogramObserver", **settings)
    for x in tensors(seed, 70_000 if seed % 10 == 0 else 5000):
        ours(x), theirs(x)
        assert_same_state(ours, theirs)
    if seed % 5 < 3 and bins > 7:  # torch takes seconds to pass a bin with many of the samples
        assert_same_tensors(ours.calculate_qparams(), theirs.calculate_qparams())


def test_sums_of_any_length():
    """§5.18."""
    for count in (*range(1, 70), 511, 513, 8191, 20_000):
        terms = sequences.terms(count)
        assert_same_bits(total(terms), torch.tensor(terms).sum().numpy())


@pytest.mark.filterwarnings("ignore:.*inf")
def test_a_histogram_leaves_out_infinities():
    ours, theirs = pair("HistogramObserver")
    for x in ([np.inf], [-np.inf, -2, -1, np.inf], [np.inf, 3, 0.5]):
        ours(torch.tensor(x)), theirs(torch.tensor(x))
        assert_same_state(ours, theirs)


@pytest.mark.parametrize(
    "dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int32, torch.float8_e5m2]
)
@each_class
def test_other_inputs_count_as_float32(name, dtype):
    ours, theirs = pair(name)
    for x in (torch.tensor(normal(1, 9, 40) * 99).to(dtype).T, torch.empty(0, dtype=dtype)):
        ours(x), theirs(x.float())
    assert_same_state(ours, theirs)


@each_class
def test_views_and_gradients(name):
    ours, theirs = pair(name)
    x = torch.nn.Parameter(torch.tensor(normal(2, 300, 300)))
    for view in (x, x.T, x[:, ::2], x[:, :1].expand(300, 300), torch.complex(x, 2 * x).conj().imag):
        assert ours(view) is view
        theirs(view)
    assert_same_state(ours, theirs)
    x.detach().resize_(400, 400)  # observing has not pinned its memory


@each_class
def test_states_load_in_both_directions(name):
    ours, theirs = pair(name, eps=2**-10)
    for x in (None, *tensors(0, 4, 500)):
        if x is not None:
            ours(x), theirs(x)
        for source, fresh in zip((theirs, ours), pair(name), strict=True):
            torch.save(source.state_dict(), file := io.BytesIO())
            file.seek(0)
            fresh.load_state_dict(torch.load(file))
            assert_same_state(fresh, source)
    fresh = getattr(rqt, name)()
    fresh.load_state_dict(dict(theirs.state_dict()))  # as safetensors gives it, with no metadata
    fresh(x * 2)
    assert fresh.eps == 2**-10
    assert_same_state(ours, theirs)


@each_class
def test_a_state_that_does_not_fit_changes_nothing(name):
    ours, theirs = pair(name)
    ours(torch.eye(3)), theirs(torch.eye(3))
    with pytest.raises(RuntimeError, match="the state's max_val has shape"):
        ours.load_state_dict(ours.state_dict() | {"eps": torch.ones(1), "max_val": torch.ones(7)})
    with pytest.raises(RuntimeError, match=r"Missing key.*min_val"):
        ours.load_state_dict({key: value for key, value in ours.state_dict().items() if key != "min_val"})
    assert_same_state(ours, theirs)


@each_class
def test_reset_copy_and_a_change_of_type(name):
    ours, theirs = pair(name)
    with torch.inference_mode():
        ours(torch.ones(5, 2))
    ours.reset_min_max_vals()
    assert_same_state(ours, theirs)
    with pytest.warns(UserWarning, match="nothing has been observed"):
        assert_same_tensors(ours.calculate_qparams(), theirs.calculate_qparams())
    first, second = tensors(0, 4, 500)[:2]
    ours(first), theirs(first)
    torch.save(copy.deepcopy(ours.bfloat16()), file := io.BytesIO())
    file.seek(0)
    ours = torch.load(file, weights_only=False)
    ours(second), theirs(second)
    assert_same_state(ours, theirs)


@each_class
def test_threads_lose_no_batch(name):
    shared, theirs = pair(name)
    rows = 2 * torch.eye(64, 2048)[..., None] if "Average" not in name else torch.ones(64, 2048, 1)
    shared(rows[0] / 2), theirs(rows[0] / 2), shared(rows[0] * 2), theirs(rows[0] * 2)
    in_threads(partial(shared, row) for row in rows)
    for row in rows:
        theirs(row)
    assert_same_state(shared, theirs)


def test_a_compiled_model_observes_the_same():
    ours, theirs = pair("HistogramObserver")
    compiled = torch.compile(lambda x: ours(x * 2) + 1, backend="eager")
    for x in tensors(0, 500):
        compiled(x), theirs(x * 2)
    assert_same_state(ours, theirs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_is_refused_as_it_would_observe_nothing():
    observer, x = rqt.MinMaxObserver(), torch.ones(2)
    for trace in (partial(torch.jit.trace, check_trace=False), torch.export.export):
        with pytest.raises(rq.RefquantError, match="cannot be traced"):
            trace(observer, (x,))


@pytest.mark.parametrize("dtype", ["e4m3", torch.float8_e4m3fn, rq.get_format("e4m3")], ids=repr)
def test_float_formats(dtype):
    rows = rqt.MinMaxObserver(dtype, "per_channel_symmetric")
    rows(torch.tensor([[-448.0, 1.0], [2.0, 896.0]]))
    assert [x.tolist() for x in rows.calculate_qparams()] == [[1, 2], [0, 0]]
    assert (rows.quant_min, rows.quant_max) == (-448, 448)
    x, ours, core = tensors(1, 999)[0], rqt.HistogramObserver(64, dtype), rq.HistogramObserver(64, "e4m3")
    ours(x), core(x)
    assert_same_tensors(ours.calculate_qparams(), map(torch.tensor, core.calculate_qparams()))


@pytest.mark.parametrize("qscheme", PER_TENSOR)
def test_float8_with_a_range_follows_torch(qscheme):
    ours, theirs = pair(
        "MinMaxObserver", dtype=torch.float8_e4m3fn, qscheme=qscheme, quant_min=-448, quant_max=448
    )
    ours(x := tensors(0, 9)[0]), theirs(x)
    assert_same_tensors(ours.calculate_qparams(), theirs.calculate_qparams())


class DmxFormat:
    """As dmx-compressor's formats print."""

    __module__ = "dmx.compressor.numerical.format"

    def __init__(self, shorthand):
        self.shorthand = shorthand

    def __repr__(self):
        return self.shorthand

    def __str__(self):
        return "Simulated format, in prose"


def test_formats_of_dmx_compressor():
    int4, x = DmxFormat("XP[4,0](CSN)"), torch.tensor([[-14.0, 1.0], [2.0, 7.0], [0.0, 0.0]])
    ours, core = (
        rqt.MinMaxObserver(int4, torch.per_channel_symmetric),
        rq.MinMaxObserver(int4, "per_channel_symmetric"),
    )
    ours(x), core(x)
    assert ours.calculate_qparams()[0].tolist() == core.calculate_qparams()[0].tolist() == [2, 1]
    assert (ours.dtype, ours.quant_min, ours.quant_max) == (int4, -7, 7)
    unused = rqt.HistogramObserver(dtype=DmxFormat("BFP[8|8]{64}(SN)"), ch_axis=-1)
    unused(x)
    with pytest.raises(rq.RefquantError, match=r"BFP.* is not fixed point"):
        unused.calculate_qparams()


@pytest.mark.parametrize(
    ("dtype", "name", "value"),
    [
        (DmxFormat("XP[8,0](CSN)"), "dtype", DmxFormat("XP[4,0](CSN)")),  # as CastTo.set_format does
        ("e4m3", "dtype", "e5m2"),
        ("e4m3", "dtype", torch.qint8),
        (torch.qint8, "dtype", torch.float8_e4m3fn),
        (torch.qint8, "qscheme", torch.per_channel_symmetric),
    ],
)
def test_a_setting_that_cannot_change_is_not_ignored(dtype, name, value):
    observer = rqt.MinMaxObserver(dtype, torch.per_tensor_symmetric)
    observer.dtype = copy.deepcopy(dtype)
    observer(torch.ones(2, 2))
    assert observer.calculate_qparams()[0] < 0.01
    setattr(observer, name, value)
    with pytest.raises(rq.RefquantError, match=f"{name} has changed"):
        observer.calculate_qparams()


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda: rqt.MinMaxObserver(torch.float16), "dtype 'float16'"),
        (lambda: rqt.MinMaxObserver(torch.float32, quant_min=-1, quant_max=1), "dtype 'float32'"),
        (lambda: rqt.MinMaxObserver(quant_min=0), "give both"),
        (lambda: rqt.MinMaxObserver(qscheme=torch.per_tensor_symmetric, reduce_range=True), "reduce_range"),
        (lambda: rqt.MinMaxObserver(factory_kwargs={"dtype": torch.half}), "state is float32"),
        (lambda: rqt.PerChannelMinMaxObserver(qscheme=torch.per_tensor_affine), "qscheme"),
        (lambda: rqt.HistogramObserver(qscheme=torch.per_channel_affine), "qscheme"),
        (lambda: rqt.HistogramObserver(is_dynamic=True), "is_dynamic"),
        (lambda: rqt.MovingAverageMinMaxObserver(is_dynamic=True), "averaging_constant of 1"),
        (lambda: rqt.MinMaxObserver()([1.0]), "must be a tensor"),
        (lambda: rqt.MinMaxObserver()(torch.ones(2, device="meta")), "device meta"),
        (lambda: rqt.MinMaxObserver()(torch.ones(2).to_sparse()), "sparse_coo"),
        (lambda: rqt.MinMaxObserver()(torch.ones(2, dtype=torch.cfloat)), "complex64"),
        (lambda: rqt.PerChannelMinMaxObserver(2)(torch.ones(2, 2)), "ch_axis 2"),
        (lambda: rqt.HistogramObserver()(torch.tensor([np.nan])), "NaN"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(rq.RefquantError, match=cause):
        make()


@pytest.mark.filterwarnings("ignore:.*inf")
def test_a_batch_on_a_gpu_stays_there(monkeypatch):
    """On the stand-in for CuPy. This torch has no CUDA, so the batch alone is made a device array by hand."""
    assert shutil.which("g++")
    monkeypatch.setitem(sys.modules, "cupy", cupy := standin.create())
    x, read, get, on_host = torch.tensor(normal(3, 4, 5000)), [], cupy.ndarray.get, observers._batch
    x[1, 2], x[2, 3] = np.inf, -np.inf
    monkeypatch.setattr(observers, "_batch", lambda t: upload(x.numpy()) if t is x else on_host(t))
    for name in ("MinMaxObserver", "PerChannelMinMaxObserver", "HistogramObserver"):
        getattr(rqt, name)()(x)  # each kernel is checked before its first use
        ours, theirs = pair(name)
        with monkeypatch.context() as patch:
            patch.setattr(cupy.ndarray, "get", lambda array: (read.append(array.size), get(array))[1])
            ours(x), theirs(x)
        assert_same_state(ours, theirs)
    assert max(read) == 2048


def test_the_benchmark_runs_and_is_skipped_without_torch(monkeypatch):
    run_smallest(torch_observers.MinMax)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(NotImplementedError, match="torch"):
        torch_observers.MinMax().setup(256, "tensor", "one")
