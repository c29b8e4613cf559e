"""The part `tensor-cores` of `make gpu-check`, on emulated instructions and through NVIDIA's compiler."""

import re
import sys

import pytest

import refquant as rq
from tests.cuda import emulator
from tools import cuda_matrix, gpu_check, mma, tensor_cores
from tools.tensor_cores import Effort

H100 = rq.get_accumulator("h100")
CAPABILITIES = (70, 75, 80, 86, 89, 90, 100)
INSTRUCTIONS = {
    str(route): (capability, route)
    for capability in (70, 75, 90)
    for route in mma.routes(capability)
    if not route.is_library
}
MMA, WGMMA = (
    "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32",
    "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e5m2",
)
VOLTA = "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32"
FAST, PROMOTED = (f"torch._scaled_mm(e4m3, e4m3, use_fast_accum={fast})" for fast in (True, False))


@pytest.fixture
def gpu(cupy, monkeypatch):
    """gpu(compute capability, the units that it really has, a fault in the kernel)."""

    def equip(capability, units=None, edit=lambda text: text):
        emulator.equip(cupy, capability, units, edit, monkeypatch.setattr)
        library = (units or emulator.UNITS[capability])[1:]
        monkeypatch.setitem(sys.modules, "torch", emulator.fake_torch(*library) if library else None)
        return cupy

    monkeypatch.setattr(mma, "GEMM_SIDE", 16)
    return equip


def route_named(capability, name):
    return next(route for route in mma.routes(capability) if str(route) == name)


def findings_of(capability, name):
    """The failures, and all the text."""
    number = mma.routes(capability).index(route_named(capability, name))
    found = list(tensor_cores.check_route(capability, number, 1, True))
    return [f.text for f in found if f.right is False], "\n".join(f.text for f in found)


@pytest.mark.parametrize("name", INSTRUCTIONS)
@pytest.mark.matrix(short=lambda name: name in (MMA, WGMMA))
@pytest.mark.sample(long=8)
def test_the_kernel_has_the_documented_layout(gpu, name):
    capability, route = INSTRUCTIONS[name]
    gpu(capability)
    assert tensor_cores.check_layout(route).right


@pytest.mark.long
@pytest.mark.parametrize(
    ("capability", "name"),
    [(c, str(r)) for c in (70, 75, 89, 90) for r in mma.routes(c) if r.a != r.b or r.k < 32]
    + [(100, FAST), (100, PROMOTED)],
)
@pytest.mark.sample(long=2)
def test_a_gpu_that_is_its_preset_passes(gpu, capability, name):
    """Of FP8, the mixed pairs. Hard cases also show the order along K, which exact sums do not."""
    gpu(capability)
    failures, text = findings_of(capability, name)
    preset = tensor_cores.preset_for(capability, route_named(capability, name))
    assert failures == [] and "\nprobe: step=" in text
    assert f"hard cases differ from {preset}" in text if preset else "there is no preset" in text
    assert preset is None or re.search(rf"the same bits as [\w, ]*\b{preset}\b", text)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (MMA, {"bits": 24}),
        (MMA, {"step": 8}),
        (MMA, {"nan": "quiet"}),
        (MMA, {"rounding": "ties_even"}),
        (MMA.replace("f16", "bf16"), {"floor": -132}),
        (MMA.replace("f16", "bf16"), {"zero": "exact"}),
        (MMA.replace("f16", "bf16"), {"overflow": "ieee"}),
        (WGMMA, {"keep": 14}),
        (WGMMA, {"flush": True}),
    ],
    ids=str,
)
@pytest.mark.matrix(short=lambda changes: changes == {"bits": 24})
def test_hard_cases_notice_one_wrong_field(gpu, name, changes):
    gpu(90, [H100.replace(**changes)] * 3)
    verdict, parts, first = tensor_cores.check_cases(route_named(90, name), "h100", 1, True)
    assert verdict.right is False and parts.text.startswith("by part: ")
    got, due = re.search(r"the GPU gives (\w+); h100 gives (\w+)$", first.text).groups()
    assert got != due


@pytest.mark.long
def test_a_wrong_preset_fails_it_and_the_probe_names_the_right_one(gpu, capfd):
    gpu(80, ["h100"])
    assert gpu_check.main(["--quick", "--only", "tensor-cores"]) == 1
    out = capfd.readouterr().out
    assert "PASS layout: 0 of" in out and "probe: step=16, bits=25" in out and "the same bits as h100" in out
    assert re.search(r"FAIL [1-9]\d* of the \d+ results that the probe asked for differ from a100\n", out)
    assert re.search(r"FAIL [1-9]\d* of \d+ hard cases differ from a100\n", out) and "split K" not in out


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        (
            MMA,
            "(t / 4 + i % 2 * 8) * pitch + t % 4 + i / 2 * 4",
            "(t / 4 + i / 2 * 8) * pitch + t % 4 + i % 2 * 4",
        ),
        (MMA, "t % 4 * 2 + i % 2", "t % 4 + i % 2 * 4"),
        (MMA, "left += WORDS, right += WORDS", "left += WORDS"),
        (MMA, "{%8, %9}", "{%9, %8}"),
        (VOLTA, "sizeof(result) == 2", "true"),
        (WGMMA, "(LEADING_OFFSET >> 4) << 16", "(STRIDE_OFFSET >> 4) << 16"),
        (WGMMA, "e4m3.e5m2", "e5m2.e4m3"),
        (WGMMA, "__syncthreads();\n    MULTIPLY", "MULTIPLY"),
        (WGMMA, "MULTIPLY\n    __syncthreads();", "MULTIPLY"),
    ],
)
@pytest.mark.matrix(short=lambda old: old == "{%8, %9}")
def test_a_slip_in_the_layout_is_reported_as_that(gpu, name, old, new):
    capability, route = INSTRUCTIONS[name]
    assert old in route.source()
    gpu(capability, edit=lambda text: text.replace(old, new))
    (failure,), text = findings_of(capability, name)
    assert failure == text and re.fullmatch(r"layout: [1-9].*so no preset was compared", failure)


@pytest.mark.long
def test_a_library_that_differs_is_not_held_against_the_preset(gpu):
    gpu(90, ["h100_mma_sync", H100.replace(promote=64), "h100_promote128"])
    failures, _ = findings_of(90, FAST)
    assert len(failures) == 2 and all("a library may split K" in text for text in failures)


@pytest.mark.long
def test_a_route_that_does_not_compile_hides_no_other(gpu, capfd):
    gpu(90, edit=lambda text: "#error no mma.sync\n" if "mma.sync" in text else text)
    assert gpu_check.main(["--quick", "--only", "tensor-cores"]) == 1
    _, broken, *others = capfd.readouterr().out.split("\n-- ")
    assert "FAIL did not finish" in broken and "no mma.sync" in broken
    assert len(others) == 2 and all(re.search(r"PASS 0 of \d+ hard cases", text) for text in others)


@pytest.mark.long
def test_each_route_has_a_process_of_its_own(gpu, monkeypatch, capfd):
    gpu(75)
    monkeypatch.setattr(tensor_cores, "WORKER", (sys.executable, "-m", "tests.cuda.emulator", "75"))
    verdicts = list(tensor_cores.check(Effort(total=10_000, each=1, jobs=1)))
    assert [right for _, right in verdicts] == [True] * 7
    counts = [int(re.search(r"(\d+) (distinct )?hard", verdicts[i][0])[1]) for i in (2, 5, 6)]
    assert counts[0] + counts[1] == counts[2] and "is `model`" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sys.exit('an illegal instruction')", "ended with status 1\nan illegal instruction"),
        ("pass", "ended with status 0"),
        ("time.sleep(60)", "was stopped after 3 s"),
    ],
)
@pytest.mark.matrix(short=lambda ending: "sleep" not in ending)
def test_a_process_that_ends_early_is_a_failure(gpu, monkeypatch, ending, message):
    gpu(75)
    script = f"""import sys, time; print('finding ["a start", true, 3]', flush=True); {ending}"""
    monkeypatch.setattr(tensor_cores, "WORKER", (sys.executable, "-S", "-c", script))
    monkeypatch.setattr(tensor_cores, "TIMEOUT", 3 if "sleep" in ending else 60)
    *routes, total = tensor_cores.check(Effort(total=7, each=1, jobs=2))
    assert routes == [("a start", True), (f"did not finish: its process {message}", False)] * 2
    assert total == ("the instructions ran 6 distinct hard cases, of at least 7 that are due", False)


@pytest.mark.long
def test_without_a_preset_it_only_probes(gpu, capfd):
    gpu(120, ["h100"] * 3)
    assert gpu_check.main(["--quick", "--only", "tensor-cores"]) == 0
    out = capfd.readouterr().out
    assert "there is no preset for compute capability 12.0" in out and "probe: step=16, bits=25" in out
    assert "hard cases" not in out and set(re.findall(r"PASS (\w+)", out)) == {"layout"}


def test_what_cannot_run_is_named(gpu, monkeypatch, capfd):
    cupy = gpu(89)
    cupy.cuda.nvrtc.getVersion = lambda: (12, 6)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert findings_of(89, FAST) == ([], "not run: there is no torch")
    name = "mma.sync.aligned.m16n8k32.row.col.f16.e4m3.e4m3.f16"
    assert findings_of(89, name) == ([], "not run: it needs NVRTC 12.8")
    assert route_named(89, name.replace("f16", "f32")).why_unavailable() is None
    cupy.cuda.Device.compute_capability = "61"
    assert list(tensor_cores.check(gpu_check.FULL.cores)) == []
    assert "not run: this GPU has no tensor cores" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("capability", "name", "ending"),
    [
        (
            90,
            "NVIDIA H100 80GB HBM3",
            "implies h100_mma_sync and h100 and h100_promote128, measured on H100 and H200",
        ),
        (86, "NVIDIA A2", "implies a100, measured on A100 and A2"),
        (86, "NVIDIA RTX A2000", "that evidence does not cover this GPU, NVIDIA RTX A2000"),
        (103, "NVIDIA B300", "that evidence does not cover this GPU, NVIDIA B300"),
        (75, "Tesla T4", "comes from no GPU at all, so it does not cover this one"),
        (87, "Orin", "there is no preset for compute capability 8.7, so no preset is compared"),
    ],
)
def test_it_says_how_far_the_evidence_reaches(capability, name, ending):
    assert tensor_cores.coverage(capability, name).endswith(ending)


def test_a_full_run_asks_for_a_million_cases():
    assert (
        gpu_check.FULL.cores.total >= 10**6 and gpu_check.FULL.cores.jobs and not gpu_check.FULL.cores.smoke
    )


@pytest.mark.parametrize(
    ("capability", "name"),
    [(c, str(route)) for c in (*CAPABILITIES, 120) for route in mma.routes(c) if not route.is_library],
)
@pytest.mark.matrix(short=lambda capability, name: capability == 90 and name in (MMA, WGMMA))
@pytest.mark.sample(long=12)
def test_it_compiles_to_the_tensor_cores_instruction(real_cupy, capability, name):
    route = route_named(capability, name)
    # NVRTC 13 has no sm_70, but sm_75 has the same instruction.
    built = cuda_matrix.build(route.source(), "90a" if route.is_wgmma else max(capability, 75))
    assert cuda_matrix.audit(built) == [] and built.ptx.count(name) == 1
    instructions, _ = cuda_matrix.disassemble(built, "chain")
    used = re.findall(r"\b([HQ]G?MMA|FADD|HADD2|FENCE)\b", " ".join(instructions))
    is_fp8 = mma.DTYPES[route.a].itemsize == 1
    if route.is_wgmma:
        assert used == ["FENCE", "QGMMA" if is_fp8 else "HGMMA"]
    elif is_fp8 and capability in (
        90,
        100,
    ):  # as the presets for mma.sync say: two steps, and then c is added
        assert used == ["HMMA"] * 2 + (["FADD"] * 4 if route.d == "f32" else ["HADD2"] * 2)
    else:
        assert set(used) == {"QMMA" if is_fp8 else "HMMA"}
