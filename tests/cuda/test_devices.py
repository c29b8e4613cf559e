"""Where arrays lie, which stream is used, what waits for the device, and the errors."""

import contextlib
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.arrays import on_device, to_host
from refquant.errors import BackendError
from refquant.options import check_job
from refquant_backends.cuda.device import upload
from tests.cuda.cases import misaligned
from tests.cuda.machine import PER_THREAD, Misuse, catch_up
from tests.helpers import BF16, assert_same_bits, assert_same_tensor
from tests.oracle.layout import CODE_LAYOUTS, SCALE_LAYOUTS
from tests.reference.stimulus import noise

X = noise((6, 64), BF16, np.random.default_rng(0))
Q = rq.quantize(X, "nvfp4", backend="numpy")
VALUES = rq.dequantize(Q, dtype=BF16, backend="numpy")


def test_host_arrays_come_back_and_device_arrays_stay(cupy):
    q = rq.quantize(X, "nvfp4", backend="cupy")
    assert (type(q.data), type(q.global_scale)) == (np.ndarray, np.float32)
    assert_same_tensor(q, Q)
    assert_same_bits(rq.dequantize(q, dtype=BF16, backend="cupy"), VALUES)

    q = rq.quantize(upload(X), "nvfp4")
    assert all(map(on_device, (q.data, q.scales, q.codes, q.global_scale, q.amax)))
    assert_same_bits(rq.dequantize(q, dtype=BF16).get(), VALUES)
    assert_same_bits(rq.dequantize(q, dtype=BF16, backend="numpy"), VALUES)
    assert_same_tensor(rq.quantize(upload(X), "nvfp4", backend="numpy"), Q)


def test_layout_on_the_device(cupy):
    """§4.1, §4.2."""
    q = rq.QuantizedTensor.from_codes(
        upload(Q.codes.astype(np.int32)), upload(Q.scales), "nvfp4", global_scale=Q.global_scale
    )
    assert_same_bits(q.data.get(), Q.data)
    assert_same_bits(rq.unpack(q.data, "e2m1").get(), Q.codes)
    assert_same_bits(rq.swizzle(q.scales).get(), rq.swizzle(Q.scales))
    assert_same_bits(rq.unswizzle(rq.swizzle(q.scales), Q.scales.shape).get(), Q.scales)


def test_other_layouts_on_the_device(cupy):
    """§4.3, §4.9."""
    for name, twin in CODE_LAYOUTS.items():
        data = np.uint8([list(twin(row)) for row in Q.codes.tolist()])
        assert_same_bits(rq.pack(upload(Q.codes), "e2m1", layout=name).get(), data)
        assert_same_bits(rq.unpack(upload(data), "e2m1", layout=name).get(), Q.codes)
    for name, twin in SCALE_LAYOUTS.items():
        data = np.uint8([byte or 0 for byte in twin(Q.scales.tolist())])
        assert_same_bits(rq.swizzle(upload(Q.scales), layout=name).get(), data)
        stored = upload(data.view(f"<u{rq.get_layout(name).word}"))
        assert_same_bits(rq.unswizzle(stored, Q.scales.shape, layout=name).get(), Q.scales)


def test_stored_parts_may_lie_anywhere_and_anyhow(cupy):
    shifted = upload(np.r_[0, Q.data.ravel()].astype(np.uint8))[1:].reshape(Q.data.shape)
    for change in (
        {"data": shifted},
        {"data": upload(Q.data.T).transpose(), "scales": upload(Q.scales[::-1])[::-1]},
        {"data": upload(Q.data), "global_scale": upload(np.array([[Q.global_scale]], np.float64))},
        {"scales": upload(Q.scales), "global_scale": upload(np.array(Q.global_scale))},
    ):
        values = rq.dequantize(rq.QuantizedTensor(**vars(Q) | change), dtype=BF16, backend="cupy")
        assert on_device(values) == ("data" in change)
        assert_same_bits(to_host(values), VALUES)


def test_nothing_waits_for_the_device(cupy):
    x = upload(X)

    def work():
        q = rq.quantize(x, "nvfp4")
        rq.dequantize(q, dtype=BF16), q.codes, rq.swizzle(q.scales), rq.fake_quantize(x, "nvfp4", dtype=BF16)
        rq.quantize(x, "mxfp4", scales=rq.quantize(x, "mxfp4").scales)
        rq.decode(rq.encode(x, "e4m3"), "e4m3"), rq.encode(x, "e2m1", nan="zero")

    work()
    cupy.machine.downloads = 0
    work()
    assert cupy.machine.downloads == 0


def test_the_callers_stream_is_used(cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert_same_bits(rq.fake_quantize(upload(X), "nvfp4", dtype=BF16).get(), VALUES)
        late = upload(X)
    assert {handle for *_, handle in cupy.machine.launches} == {stream.ptr}
    with pytest.raises(Misuse, match="may still be writing"):  # the stand-in does notice a wrong stream
        rq.quantize(late, "nvfp4")


def test_work_follows_its_array_and_each_device_checks_its_kernels(cupy):
    rq.quantize(upload(X), "nvfp4").to_host()
    first = [name for name, *_ in cupy.machine.launches]
    cupy.machine.launches.clear()
    with cupy.cuda.Device(1):
        x = upload(X)
    q = rq.quantize(x, "nvfp4")
    assert cupy.machine.launches == [(name, 1, 0) for name in first]
    results = q.data, q.codes, rq.swizzle(q.scales), rq.dequantize(q, dtype=BF16), rq.decode(q.codes, "e2m1")
    assert {array.device.id for array in results} == {1}
    assert_same_tensor(q.to_host(), Q)
    assert cupy.cuda.Device().id == 0


def test_arrays_on_two_devices(cupy):
    with cupy.cuda.Device(1):
        scales = upload(Q.scales)
    for work in (
        lambda: rq.quantize(upload(X), "nvfp4", scales=scales),
        lambda: rq.fake_quantize(upload(X), "nvfp4", scales=scales),
        lambda: rq.QuantizedTensor.from_codes(upload(Q.codes), scales, "nvfp4", global_scale=1),
    ):
        with pytest.raises(rq.RefquantError, match="different GPUs, 0 and 1"):
            work()


def test_out_of_memory_is_clear_and_leaves_nothing_broken(cupy):
    x = upload(X)
    cupy.machine.memory_limit = 100
    for work in (lambda: rq.quantize(x, "nvfp4"), lambda: rq.pack(x.view(np.uint8), "e4m3")):
        with pytest.raises(BackendError, match="the GPU is out of memory: Out of memory allocating"):
            work()
    cupy.machine.memory_limit = 2**30
    assert_same_tensor(rq.quantize(x, "nvfp4").to_host(), Q)


def test_a_failed_compilation_is_one_line(cupy):
    cupy.machine.edit = lambda text: "#error no headers\n"
    with pytest.raises(BackendError, match=r"^cannot build the kernel rq_encode_chunks: .*no headers$"):
        rq.encode(upload(X), "e4m3")


@pytest.mark.parametrize(
    "work",
    [
        lambda put: rq.encode(put(np.array([1] * 20 + [np.nan], BF16)), "e2m1"),
        lambda put: rq.encode(put(np.arange(4)), "e2m1"),
        lambda put: rq.decode(put(np.array([3, 16], np.uint8)), "e2m1"),
        lambda put: rq.decode(put(np.array([-1])), "e4m3"),
        lambda put: rq.quantize(put(np.array(1, BF16)), "mxfp4"),
        lambda put: rq.quantize(put(X), "nvfp4", scales=put(Q.scales | 0x80)),
        lambda put: rq.quantize(put(X), "nvfp4", scales=put(Q.scales[1:])),
        lambda put: rq.quantize(put(X), "fp8_row", scales=put(np.full((6, 1), -0.0, np.float32))),
        lambda put: rq.quantize(put(X), "nvfp4", amax=put(np.ones(2, np.float32))),
        lambda put: rq.QuantizedTensor(**vars(Q) | {"global_scale": put(np.ones(2, np.float32))}),
    ],
)
def test_bad_input_gets_the_references_error(cupy, work):
    with pytest.raises(rq.RefquantError) as expected:
        work(np.asarray)
    with pytest.raises(expected.type) as found:
        work(upload)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize(
    ("recipe", "name", "dtype", "refusals"),
    [
        ("nvfp4", "scales", np.uint8, 2),
        ("fp8_row", "scales", np.float32, 5),
        ("q4_0@ggml-0.21", "scales", np.float16, 2),
        (rq.get_recipe("q4_1@ggml-0.21").replace(element_input="(x - z) / S"), "zero_points", np.float16, 4),
    ],
)
def test_given_scales_are_judged_as_on_the_host_and_good_ones_stay(
    cupy, monkeypatch, recipe, name, dtype, refusals
):
    """§3.11."""
    sizes, get = [], cupy.ndarray.get
    monkeypatch.setattr(cupy.ndarray, "get", lambda array: (sizes.append(array.size), get(array))[1])

    def refusal(stored):
        try:
            check_job(X.shape, recipe, block=16, **{name: stored})
        except rq.RefquantError as error:
            return str(error)

    floats = [0, 65504, -0.0, -65504, np.inf, -np.inf, np.nan, -np.nan]
    refused = 0
    for value in (0, 0x7E, 0x7F, 0x80, 0xFF) if dtype is np.uint8 else floats:
        stored = np.ones((6, 4), dtype)
        stored[4, 2] = value
        expected = refusal(stored)
        refused += expected is not None
        assert refusal(misaligned(stored, 1)) == expected
        sizes.clear()
        assert refusal(upload(stored.T).transpose()) == expected
        assert sizes == [1] or expected or np.isnan(value)
    assert refused == refusals


def test_empty_and_scalar_arrays(cupy):
    for shape in ((0, 32), (3, 0)):
        x = np.zeros(shape, BF16)
        q = rq.quantize(upload(x), "nvfp4")
        assert_same_tensor(q.to_host(), rq.quantize(x, "nvfp4", backend="numpy"))
        assert rq.dequantize(q, dtype=BF16).shape == rq.encode(upload(x), "e2m1").shape == shape
    assert_same_bits(rq.encode(upload(np.array(-6, BF16)), "e2m1").get(), np.uint8(15))


def test_the_other_byte_order_on_a_device_is_refused(cupy):
    with pytest.raises(BackendError, match="must be little-endian, not >f2"):
        rq.encode(upload(X).view(">f2"), "e2m1")
    for function in (rq.quantize, rq.fake_quantize):
        with pytest.raises(BackendError, match="must be little-endian, not >f2"):
            function(upload(X).view(">f2"), "mxfp4")


def test_observers_and_quantizers_take_device_arrays(cupy):
    def run(x):
        quantizer = rq.TensorQuantizer(rq.QuantDescriptor(axis=0))
        return to_host(quantizer(x))

    assert_same_bits(run(upload(X)), run(X))
    assert "rq_scale_chunks" in {name for name, *_ in cupy.machine.launches}


@pytest.mark.parametrize(
    ("setting", "reason"),
    [({"driver": 0}, "there is no NVIDIA driver"), ({"device_count": 0}, "there is no CUDA device")],
)
def test_what_is_missing_is_named(cupy, refquant, setting, reason):
    vars(cupy.machine).update(setting)
    assert registry.why_unavailable("cupy") == reason
    assert reason in " ".join(refquant("backends").out.split())
    with pytest.raises(BackendError, match=reason):
        rq.encode(X, "e4m3", backend="cupy")


def test_a_missing_compiler_or_an_old_cupy_is_named(cupy, monkeypatch):
    def no_library():
        raise OSError("libnvrtc.so.13: cannot open shared object file")

    cupy.cuda.nvrtc.getVersion = no_library
    assert "NVRTC is missing" in registry.why_unavailable("cupy")
    monkeypatch.setitem(sys.modules, "cupy", type("old", (), {"__version__": "13.6.0", "cuda": cupy.cuda}))
    assert registry.why_unavailable("cupy").startswith("CuPy 13.6.0 is too old")


def test_without_cupy():
    script = (
        "import sys; sys.modules['cupy'] = None\n"
        "import refquant, refquant.registry, refquant_backends.cuda\n"
        "print(refquant.encode([6.0], 'e2m1'), refquant.registry.why_unavailable('cupy'))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout == "[7] CuPy is not installed; install the extra cuda12 or cuda13\n"


class Torch:
    """As much of torch as a CUDA tensor needs. Its export follows torch.Tensor.__dlpack__."""

    uint8, int16, int32 = "torch.uint8", "torch.int16", "torch.int32"

    def __init__(self, cupy):
        self.cupy, self.handle = cupy, 0
        self.cuda = SimpleNamespace(
            is_initialized=lambda: True,
            current_stream=lambda device: SimpleNamespace(cuda_stream=self.handle),
            device=cupy.cuda.Device,
        )

    class Tensor:
        is_cuda = True

        def __init__(self, torch, array):
            self.torch, self.array = torch, array
            self.dtype, self.device = f"torch.{array.dtype.name}", array.device.id

        def detach(self):
            return self

        resolve_neg = detach

        def element_size(self):
            return self.array.itemsize

        def view(self, dtype):
            return type(self)(self.torch, self.array.view(dtype.removeprefix("torch.")))

        def __dlpack_device__(self):
            return 2, self.device

        def __dlpack__(self, *, stream, max_version):
            if stream == PER_THREAD:
                raise BufferError("torch cannot export to the per-thread default stream")
            stream = self.device, 0 if stream == 1 else stream
            machine = self.array.machine
            assert self.device == machine.device and self.dtype != "torch.bfloat16"
            catch_up(machine.clock(stream), machine.clock((self.device, self.torch.handle)))
            return self.array

    @contextlib.contextmanager
    def working(self, device):
        """torch's own work, on its current stream."""
        external = SimpleNamespace(__cuda_stream__=lambda: (0, self.handle))
        with self.cupy.cuda.Device(device), self.cupy.cuda.Stream.from_external(external):
            yield


@pytest.mark.parametrize(("device", "handle"), [(0, 0), (0, 0x7700), (1, 0x7700)])
def test_torch_tensors_use_torchs_stream(cupy, monkeypatch, device, handle):
    torch = Torch(cupy)
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.handle = handle
    with torch.working(device):
        tensor = torch.Tensor(torch, upload(X))
    q = rq.quantize(tensor, "nvfp4")
    values, codes = rq.dequantize(q, dtype="torch.bfloat16"), q.codes
    assert {tuple(place) for _, *place in cupy.machine.launches} == {(device, handle)}
    with cupy.cuda.Device(device):  # CuPy's own stream is back, and may use the results at once
        assert cupy.cuda.get_current_stream().ptr == 0
        assert_same_bits(values.get(), VALUES)
        assert_same_bits(codes.get(), Q.codes)


@pytest.mark.parametrize("handle", [0, 0x7700])
def test_torch_tensors_under_the_per_thread_default_stream(cupy, monkeypatch, handle):
    torch = Torch(cupy)
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.handle = handle
    with torch.working(0):
        tensor = torch.Tensor(torch, upload(X))
    with cupy.cuda.Stream(ptds=True):
        assert_same_tensor(rq.quantize(tensor, "nvfp4").to_host(), Q)
    assert {stream for *_, stream in cupy.machine.launches} == {handle or PER_THREAD}


def test_torchs_default_stream_waits_for_cupys_own(cupy, monkeypatch):
    torch, default = Torch(cupy), cupy.cuda.Stream(null=True)
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.handle = 0
    with cupy.cuda.Stream(non_blocking=True):
        q = rq.quantize(upload(X), "nvfp4")
    with default:
        assert_same_tensor(q.to_host(), Q)


def test_a_misaligned_strided_view_reaches_the_host(cupy):
    raw = upload(np.frombuffer(b"\0" + X.tobytes(), np.uint8))
    view = raw[1:].view(X.dtype).reshape(X.shape)[:, ::2]
    assert_same_bits(rq.encode(view, "e4m3", backend="numpy"), rq.encode(X[:, ::2], "e4m3"))


@pytest.mark.parametrize("dtype", ["<u2", "<i4", ">u2", ">i8"])
@pytest.mark.parametrize("offset", [0, 1])
def test_codes_in_wide_integers_that_are_misaligned_or_byte_swapped(cupy, dtype, offset):
    found = rq.decode(misaligned(np.array([[1, 15]], dtype), offset), "e2m1")
    assert_same_bits(found.get(), np.float32([[0.5, -6]]))
    with pytest.raises(rq.RefquantError, match="from 0 to 15, not 256"):
        rq.decode(misaligned(np.array([1, 256], dtype), offset), "e2m1")


def test_torchs_stream_waits_for_cupys_and_gives_it_back(cupy, monkeypatch):
    torch, own = Torch(cupy), cupy.cuda.Stream().use()
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.handle = 0x7700
    rq.quantize(upload(X), "nvfp4")
    assert_same_tensor(rq.quantize(upload(X), "nvfp4").to_host(), Q)
    assert cupy.cuda.get_current_stream() is own
