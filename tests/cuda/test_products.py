"""Matrix products on the GPU backend: its kernel on the host shim, and through NVIDIA's compiler."""

import dataclasses
import re
import sys

import ml_dtypes
import numpy as np
import pytest

import refquant as rq
from refquant import registry
from refquant.accumulators import OUTPUTS, Accumulator, Input
from refquant.accumulators.accumulator import CHOICES, SWITCHES
from refquant.errors import BackendError
from refquant.formats import FORMATS
from refquant.reference.matmul import matmul
from refquant_backends.cuda import products, sources
from refquant_backends.cuda.device import upload
from refquant_backends.kernels.productcheck import hard_job
from refquant_backends.kernels.products import Form
from tests.cuda.test_devices import Torch
from tests.helpers import BF16, assert_same_bits
from tests.products.cases import computed, groups
from tools import cuda_matrix

GROUPS = groups()
E4M3, E2M1, E8M0 = FORMATS["e4m3"], FORMATS["e2m1"], FORMATS["e8m0"]
A, B = (np.random.default_rng(n).standard_normal((n, 70)).astype(BF16) for n in (5, 9))
D = rq.matmul(A, B, "h100", backend="numpy")


def form(unit, operand, result="float32", epilogue=False):
    operand = operand if isinstance(operand, Input) else Input(operand)
    row = rq.get_accumulator(unit).row_for(operand, operand, "float32" if epilogue else result)
    return Form(row, operand, operand, result, epilogue)


KINDS = {
    "window": form("h100", "bfloat16"),
    "float16 results": form("a100", "float16", "float16"),
    "tf32": form("a100", "float32"),
    "reordered": form("h100_mma_sync", E4M3),
    "promoted, with an epilogue": form("h100_promote128", E4M3, "bfloat16", epilogue=True),
    "scales": form("b200", Input(E4M3, E8M0, 32)),
    "groups": form("b200", Input(E2M1, E4M3, 16), epilogue=True),
    "wide window": form(Accumulator("wide", step=8, bits=200), "float32"),
    "no window": form("cdna1", "float16"),
    "late": form("cdna3", "bfloat16"),
    "two lanes": form("cdna3", FORMATS["e5m2fnuz"]),
    "tree": form("cdna2", "float16"),
    "whole tree": form("pairwise", "float32"),
    "fma": form("fma", "float32"),
    "exact": form("exact", Input(FORMATS["e5m2"], E8M0, 32), "float16"),
}


def random_form(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def operand(elements):
        element = pick(*elements)
        scaled = not isinstance(element, str) and pick(False, True)
        return Input(element, pick(E8M0, E4M3), group * pick(1, 3, 8)) if scaled else Input(element)

    fields = {name: pick(*choices) for name, choices in CHOICES.items()}
    fields |= {name: pick(False, False, True) for name in SWITCHES}
    kind, step, group = fields["kind"], pick(1, 2, 3, 8, 16, 33), 1
    if kind == "late":
        fields |= {"bits": int(rng.integers(1, 31)), "lanes": pick(1, 2)}
    elif kind == "fused" and (bits := pick(None, 5, 13, 25, 35, 70, 255)):
        group = 1 if fields["reorder"] else pick(1, 1, 4)
        fields |= {"bits": bits, "floor": pick(None, -133, -20), "group": group}
    unit = Accumulator(
        "random",
        step=step * group if kind == "late" else pick(None, step * group, step * group),
        promote=pick(None, None, 7 * group, 32),
        keep=pick(None, None, 3, 13),
        **fields,
    )
    narrow = [FORMATS[name] for name in ("e2m1", "e2m3", "e3m2", "e4m3", "int4")]
    elements = narrow if group > 1 else [*narrow, FORMATS["e5m2"], FORMATS["e4m3fnuz"], *OUTPUTS, *OUTPUTS]
    a, b, epilogue = operand(elements), operand(elements), pick(False, False, True)
    found = Form(unit, a, b, pick(*(OUTPUTS if epilogue else unit.output_types)), epilogue)
    assert unit.row_for(a, b, found.unit_output) == unit
    return found


def compare(job):
    found = registry.get_backend("cupy").matmul(job)
    assert type(found) is np.ndarray
    assert_same_bits(found, matmul(job))


def compare_ragged(form, rng):
    for count, most in ((1, 40), (3, 9), (300, 1)):
        m, n, length = (int(rng.integers(1, top + 1)) for top in (most, most, 300))
        run = form.unit.group * int(rng.integers(1, 70))
        compare(hard_job(form, (count, m, n), length, run, int(rng.integers(100))))


@pytest.mark.parametrize("key", GROUPS)
@pytest.mark.matrix(short=lambda key: key in ("peer/h100_bf16@chain", "peer/b200_nvfp4", "peer/cdna2_f16"))
@pytest.mark.sample(long=14)
def test_the_recorded_bits(cupy, key):
    np.testing.assert_array_equal(computed(key, GROUPS[key], "cupy"), GROUPS[key]["d"])
    assert cupy.machine.launches


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.matrix(short=lambda kind: kind in ("window", "promoted, with an epilogue"))
@pytest.mark.sample(long=6)
def test_ragged_matrices(cupy, kind):
    compare_ragged(KINDS[kind], np.random.default_rng(len(kind)))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.matrix(short=lambda seed: seed < 2)
@pytest.mark.sample(long=8)
def test_random_records(cupy, seed):
    rng = np.random.default_rng(seed)
    compare_ragged(random_form(rng), rng)


@pytest.mark.parametrize("shape", [(), (9,), (5, 1), (3, 1, 1), (2, 1, 5, 9), (3, 1, 9), (2, 3, 5, 9)])
def test_operands_and_addends_broadcast(cupy, shape):
    a, b = np.stack([A, A[::-1]])[:, None], np.stack([B, B[:, ::-1], -B])
    c = np.asfortranarray(np.random.default_rng(0).standard_normal(shape, np.float32))[..., ::-1]
    found, expected = (rq.matmul(a, b, "h100", addend=c, backend=name) for name in ("cupy", "numpy"))
    assert_same_bits(found, expected)


@pytest.mark.parametrize(
    ("budget", "fewest", "most", "size"), [(770, 1, 99, 11), (1, 7, 99, 7), (9999, 1, 44, 44)]
)
def test_a_large_job_is_split(cupy, monkeypatch, budget, fewest, most, size):
    products.multiplier(KINDS["window"])
    cupy.machine.launches.clear()
    for name, value in {"PRODUCTS_A_LAUNCH": budget, "FEWEST_RESULTS": fewest, "MOST_RESULTS": most}.items():
        monkeypatch.setattr(products, name, value)
    assert_same_bits(rq.matmul(A, B, "h100", backend="cupy"), D)
    assert len(cupy.machine.launches) == -(-D.size // size)


def far_results(cupy):
    """The last results of more than 2^32, of which only these are computed, and what they should be."""
    job = hard_job(KINDS["window"], (1, 1, 1), 3, 0)
    a, b = (np.resize(A.view(np.uint16), (1, rows, 3)) for rows in (70_001, 70_003))
    c = np.broadcast_to(np.arange(70_001, dtype=np.float32)[:, None], (1, 70_001, 70_003))
    job = dataclasses.replace(job, addend=c, a=dataclasses.replace(job.a, elements=a))
    job = dataclasses.replace(job, b=dataclasses.replace(job.b, elements=b))
    module = products.multiplier(KINDS["window"])
    found = products.some_results(
        module, products.arguments(job), c.size - 300, cupy.empty(300, c.dtype)
    ).get()
    last = a[0, -1:].view(BF16), b[0, -300:].view(BF16)
    return found, rq.matmul(*last, "h100", addend=70_000, backend="numpy")[0]


def test_results_beyond_32_bits(cupy):
    assert_same_bits(*far_results(cupy))


@pytest.mark.long
def test_a_32_bit_index_would_be_noticed(cupy):
    cupy.machine.edit = lambda text: text.replace("typedef rq_i64 rq_index;", "typedef rq_u32 rq_index;")
    with pytest.raises(AssertionError, match="Mismatched elements"):
        assert_same_bits(*far_results(cupy))


def test_elements_beyond_32_bits(cupy):
    """`a` is the last matrix of a stack of more than 2^32 rows, whose memory is only reserved."""
    job, count = hard_job(KINDS["window"], (1, 5, 9), 2, 0), 2**32 // 5 + 2
    stack = cupy.zeros((2, count, 5), np.uint16)
    stack[:, -1] = upload(job.a.elements[0].T)
    given = products.arguments(dataclasses.replace(job, pairs=np.array([[count - 1, 0]])))
    given[0], given[3] = stack, np.int64(count * 5)
    found = products.some_results(products.multiplier(KINDS["window"]), given, 0, cupy.empty(45, np.float32))
    assert_same_bits(found.get(), matmul(job).reshape(-1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("top - RQ_WINDOW : RQ_LEAST_PLACE", "top - RQ_WINDOW - 1 : RQ_LEAST_PLACE"),
        ("pairs[2 * pair + 1]", "pairs[2 * pair]"),
        ("row * row_stride + ", ""),
        ("rq_thread() >= count", "rq_thread() + 1 >= count"),
    ],
)
@pytest.mark.matrix(short=lambda old: old.startswith("pairs"))
def test_a_wrong_kernel_is_refused_before_first_use(cupy, old, new):
    assert old in sources.multiplier(KINDS["window"])
    cupy.machine.edit = lambda text: text.replace(old, new)
    for _ in range(2):
        with pytest.raises(BackendError, match="other products than the reference, so it will not be used"):
            rq.matmul(A, B, "h100", backend="cupy")


def test_the_result_lies_where_an_operand_does(cupy):
    assert type(rq.matmul(A, B, "h100", backend="cupy")) is np.ndarray
    cupy.machine.launches.clear()
    with cupy.cuda.Device(1):
        a, b, c = upload(A.T).transpose(), upload(B[::-1])[::-1], upload(D)
    for found in (rq.matmul(a, b, "h100"), rq.matmul(A, b, "h100"), rq.matmul(a, B, "h100", backend="numpy")):
        with cupy.cuda.Device(1):
            assert_same_bits(found.get(), D)
    assert {device for _, device, _ in cupy.machine.launches} == {1}
    empty = rq.matmul(a[:, :0], b[:, :0], "h100", addend=c)
    with cupy.cuda.Device(1):
        assert_same_bits(empty.get(), D)
    with pytest.raises(rq.RefquantError, match="different GPUs, 0 and 1"):
        rq.matmul(upload(A), b, "h100")


@pytest.mark.parametrize("dtype", [BF16, ml_dtypes.float8_e4m3fn])
@pytest.mark.matrix(short=lambda dtype: dtype is BF16)
def test_torch_tensors_use_torchs_stream(cupy, monkeypatch, dtype):
    torch, operands = Torch(cupy), (A.astype(dtype), B.astype(dtype))
    monkeypatch.setitem(sys.modules, "torch", torch)
    torch.handle = 0x7700
    with torch.working(1):
        a, b, c = (torch.Tensor(torch, upload(x)) for x in (*operands, D))
    found = rq.matmul(a, b, "h100", addend=c)
    assert {tuple(place) for _, *place in cupy.machine.launches} == {(1, 0x7700)}
    with cupy.cuda.Device(1):
        assert_same_bits(found.get(), rq.matmul(*operands, "h100", addend=D, backend="numpy"))


def test_out_of_memory_is_clear(cupy):
    products.multiplier(KINDS["window"])
    cupy.machine.memory_limit = 100
    with pytest.raises(BackendError, match="the GPU is out of memory"):
        rq.matmul(A, B, "h100", backend="cupy")


@pytest.mark.parametrize("architecture", cuda_matrix.ARCHITECTURES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.matrix(short=lambda kind, architecture: architecture == 90 and kind in ("groups", "exact"))
@pytest.mark.sample(long=10)
def test_it_compiles_to_integer_arithmetic(real_cupy, kind, architecture):
    text = sources.multiplier(KINDS[kind])
    built = cuda_matrix.build(text, architecture)
    assert text.isascii() and ".entry rq_matmul(" in built.ptx
    assert cuda_matrix.audit(built, cuda_matrix.needs_stack(text)) == []
    assert not re.search(r"\.b?f(16|32|64)\b", built.ptx)


def test_the_matrix_builds_every_row_of_the_catalog():
    forms = list(cuda_matrix.product_forms())
    assert {f.unit for f in forms} == {
        row for unit in cuda_matrix.accumulators().values() for row in unit.table
    }
    assert all(f.unit.row_for(f.a, f.b, f.unit_output) == f.unit for f in forms)
    stacks = {kind for kind, f in KINDS.items() if cuda_matrix.needs_stack(sources.multiplier(f))}
    assert {"exact", "tree"} <= stacks and not {"window", "groups", "late"} & stacks
