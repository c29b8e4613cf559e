"""The C model of dot products, compiled as users compile it and held to the reference bit for bit."""

import re
import subprocess

import numpy as np
import pytest

import refquant as rq
from refquant.accumulators import get_accumulator
from refquant.golden.c_model import c_model_files
from refquant.vectors.operations import make_signature
from refquant.vectors.products.results import expected
from refquant.vectors.products.sides import truncated
from refquant.vectors.stream import batches
from tests.golden.test_c_model import ODD, STRICT, compile_in, self_test
from tests.vectors import schemes

NVFP4, FP8 = rq.get_recipe("nvfp4"), rq.get_recipe("fp8_1x128")
UINT8 = rq.Format("uint8", exponent_bits=0, mantissa_bits=8, bias=0, signed=False)
DIVIDING = "nvfp4@compressed-tensors-0.21"
SHORT_FP8 = FP8.replace(name="fp8/8", block=8)
THIRDS = rq.get_recipe("mxfp4").replace(name="thirds", decode="q * S / 3")
KNOTTED = NVFP4.replace(name="knotted", decode="q * (S / (g * g)) * (7 / (Q / g)) / 0x1.8p-100 * 0x1p-99")

# Each is a scheme and the options of its signature.
FORMS = {
    # The exact product of §6.4
    "mxfp4": ("mxfp4", {}),
    "mixed blocks": ("mxfp6_e3m2", {"second": "mxint8", "lanes": 75, "rounding": "toward_negative"}),
    "one lane": ("e2m1", {"lanes": 1, "addend": False}),
    "wide floats": ("float32", {"second": "bfloat16", "lanes": 9, "output": "float16"}),
    "no zero": ("e8m0", {"second": "e5m2fnuz", "lanes": 5, "output": "bfloat16", "rounding": "ties_away"}),
    # The same, with a G or float32 scales
    "nvfp4": ("nvfp4", {}),
    "G divides": (DIVIDING, {"lanes": 40}),
    "G divides, toward zero": (DIVIDING, {"second": "float32", "lanes": 7, "rounding": "toward_zero"}),
    "G divides, upward": (DIVIDING, {"second": ODD, "output": "float16", "rounding": "toward_positive"}),
    "G from A": ("nvfp4@te-2.20", {"second": DIVIDING, "output": "bfloat16"}),
    "G is constant": (THIRDS, {"second": "e4m3", "addend": False, "rounding": "ties_zero"}),
    "G has many factors": (KNOTTED, {"rounding": "toward_negative"}),
    "a block of two axes": ("nvfp4_2d", {}),
    "float32 scales": (
        SHORT_FP8,
        {"second": FP8.replace(name="fp8/5", block=5, element="e5m2"), "lanes": 21},
    ),
    "products of 64 bits": (SHORT_FP8.replace(element=UINT8), {"lanes": 16}),
    "float32 scales with g": (NVFP4.replace(scale_format="float32"), {"second": "mxfp8_e5m2", "lanes": 64}),
    "a row": ("fp8_row", {"second": "fp8_tensor"}),
    # Units
    "b200": ("mxfp8_e4m3", {"accumulator": "b200"}),
    "groups": ("mxfp4", {"accumulator": "b200", "lanes": 160}),
    "float16 out": ("float16", {"accumulator": "a100", "output": "float16", "lanes": 19}),
    "tf32": ("float32", {"accumulator": "h100", "addend": False}),
    "reordered": ("e4m3", {"second": "e5m2", "accumulator": "h100_mma_sync", "lanes": 70}),
    "another rounding": ("bfloat16", {"accumulator": "h100", "rounding": "toward_positive"}),
    "tree": ("bfloat16", {"accumulator": "cdna2", "lanes": 11}),
    "late": ("e4m3fnuz", {"accumulator": "cdna3"}),
    "fma": ("float32", {"accumulator": "fma", "lanes": 6, "output": "bfloat16"}),
    # Units with an epilogue
    "nvfp4 on b200": ("nvfp4", {"accumulator": "b200"}),
    "a factor that divides": (
        DIVIDING,
        {"second": "nvfp4@te-2.20", "accumulator": "b200", "output": "float16"},
    ),
    "one factor": (THIRDS, {"second": "e5m2", "accumulator": "pairwise"}),
    "promoted": ("fp8_1x128", {"second": "fp8_128x128", "accumulator": "h100_promote128", "lanes": 300}),
    "runs": (SHORT_FP8, {"second": FP8.replace(block=24), "accumulator": "ada", "lanes": 53}),
    "exact, as a unit": (KNOTTED.replace(scale_format="float32"), {"accumulator": "exact", "lanes": 32}),
    # The integer sum of §7.11
    "43 bits": ("e4m3", {"output": "integer", "sum_bits": 43}),
    "70 bits": ("e5m2", {"output": "integer"}),
    "64 bits": ("mxint8", {"second": "e2m3", "output": "integer", "sum_bits": 64, "lanes": 11}),
    "1024 bits": ("e2m1", {"second": UINT8, "output": "integer", "sum_bits": 1024, "lanes": 3}),
    "far apart": ("e8m0", {"second": schemes.FORMATS[4], "output": "integer", "lanes": 4}),
}
QUICK = ("G divides", "products of 64 bits", "b200", "runs", "70 bits")
SANITIZED = "-O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
BUILDS = [
    f"gcc -std=c99 {SANITIZED}",
    "g++ -x c++ -O3",
    "clang -std=c99 -O2",
    "clang++ -x c++ -std=c++11 -O0",
]

# For each vector it reads every field packed and then as an array, and writes both results.
# Each field has memory of its own, so that a sanitizer sees a read beyond it.
DRIVER = """
#include "model.c"
#include <stdio.h>
#include <stdlib.h>
static const size_t sizes[] = {%(sizes)s};
int main(void) {
  rq_u32 *f[RQ_ROWS(sizes)], out[2][%(words)d];
  for (int i = 0; i < RQ_ROWS(sizes); i++) f[i] = (rq_u32 *)malloc(4 * sizes[i]);
  while (fread(f[0], 4, sizes[0], stdin)) {
    for (int i = 1; i < RQ_ROWS(sizes); i++)
      if (fread(f[i], 4, sizes[i], stdin) != sizes[i]) abort();
    %(calls)s
    fwrite(out, sizeof out, 1, stdout);
  }
  for (int i = 0; i < RQ_ROWS(sizes); i++) free(f[i]);
  return rq_model_self_test();
}
"""


def signature_of(name):
    scheme, options = FORMS[name]
    return make_signature(scheme, op="dot", **options)


def write_model(folder, signature):
    for name, text in c_model_files(signature).items():
        (folder / name).write_text(text)


def as_words(patterns, field):
    """Lane 0 lowest, with ones in the bits that DPI-C leaves undefined."""
    bits = (patterns[..., None].astype(np.uint32) >> np.arange(field.bits, dtype=np.uint32) & 1).astype(bool)
    bits = np.pad(bits.reshape(len(patterns), -1), ((0, 0), (0, -field.width % 32)), constant_values=True)
    return np.packbits(bits, axis=1, bitorder="little").view("<u4")


def build(folder, signature, command):
    """run(operands): the results by name, on which the two functions must agree."""
    fields, count = signature.operands, len(signature.operands)
    packed = [f"f[{i}]" for i in range(count)]
    arrays = ["*" * f.name.endswith(("global", "addend")) + f"f[{count + i}]" for i, f in enumerate(fields)]
    name, words = ("sum", -(-signature.sum_bits // 32) + 1) if signature.sum_bits else ("dot", 1)
    calls = "".join(
        f"*out[{i}] = (rq_u32)rq_model_{name}{suffix}({', '.join(given + [f'out[{i}] + 1'] * (words > 1))});"
        for i, (suffix, given) in enumerate((("", packed), ("_arrays", arrays)))
    )
    sizes = ", ".join(map(str, [-(-f.width // 32) for f in fields] + [f.lanes for f in fields]))
    (folder / "driver.c").write_text(DRIVER % {"sizes": sizes, "words": words, "calls": calls})
    compile_in(folder, *command.split(), *STRICT, "driver.c", "-o", "driver")

    def run(data):
        columns = [as_words(data[f.name], f) for f in fields] + [data[f.name].astype("<u4") for f in fields]
        done = subprocess.run([folder / "driver"], input=np.hstack(columns).tobytes(), capture_output=True)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode()
        found, on_arrays = np.frombuffer(done.stdout, "<u4").reshape(-1, 2, words).swapaxes(0, 1)
        np.testing.assert_array_equal(found, on_arrays)
        if not signature.sum_bits:
            return {"values": found}
        sums = [[int.from_bytes(row[1:].tobytes(), "little")] for row in found]
        return {"sum": np.array(sums, object), "special": found[:, :1]}

    return run


def golden(signature, level):
    found = [batch.data for batch in batches(signature, level)]
    return {name: np.vstack([data[name] for data in found]) for name in found[0]}


def any_bits(signature, data, count):
    """Beyond the sets: scales of either sign, a g for each vector, and addends that cancel the sum."""
    random = np.random.default_rng(0)
    data = {f.name: data[f.name][random.integers(0, len(data[f.name]), count)] for f in signature.operands}
    for field in signature.operands:
        rows, new = random.random(count) < 0.3, random.integers(0, 2**field.bits, data[field.name].shape)
        if field.name.endswith("global"):
            recipe = signature.sides[field.name[0] == "b"].recipe
            least = 0x08000000 if recipe.amax_from_global else 1  # below it, A is infinite
            whole = random.integers(1, 16, new.shape).astype(np.float32).view(np.uint32)  # for ties
            rows, new = True, np.where(rows[:, None], least + new % (0x7F800000 - least), whole)
        data[field.name][rows] = new[rows]
    for side in signature.sides:  # every lane alike, and then the largest sums of all
        codes, largest = data[side.codes], np.array([[1.0], [-1.0]]) * 2.0**127 * (2 - 2.0**-23)
        codes[:64] = codes[:64, :1]
        codes[:16] = truncated(largest, side.element)[random.integers(0, 2, 16)]
        if side.recipe:
            data[side.scales][:8] = truncated(largest[:1], side.scale_format or "float32")
    if signature.has_addend:
        data["addend"][::2] = 0
        sign = 1 << signature.fields["addend"].bits - 1
        data["addend"][::2] = expected(signature, data)["values"][::2] ^ sign
    return data | expected(signature, data)


def check(run, signature, data):
    found = run(data)
    for field in signature.results:
        np.testing.assert_array_equal(found[field.name], data[field.name], field.name)


@pytest.mark.parametrize("form", QUICK)
@pytest.mark.sample(short=1)
def test_it_matches_the_smoke_set(tmp_path, form):
    write_model(tmp_path, signature := signature_of(form))
    run, data = build(tmp_path, signature, "gcc -std=c99 -O0"), golden(signature, "smoke")
    check(run, signature, data)
    check(run, signature, any_bits(signature, data, 300))


@pytest.mark.long
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sample(long=2)
def test_every_build_matches_the_standard_set(tmp_path, form):
    write_model(tmp_path, signature := signature_of(form))
    data = golden(signature, "standard")
    beyond = any_bits(signature, data, 3000)
    for command in BUILDS:
        run = build(tmp_path, signature, command)
        check(run, signature, data)
        check(run, signature, beyond)


def test_a_g_without_a_value_gives_nan_and_a_g_of_zero_gives_the_addend(tmp_path):
    """§6.3. Here A = 2^-30 * g * g, which is infinite for a large g and 0 for a small one."""
    recipe = rq.get_recipe("nvfp4@te-2.20").replace(amax_from_global="g * g * 0x1p-30", element="e5m2")
    write_model(tmp_path, signature := make_signature(recipe, op="dot", lanes=1, second="e2m1"))
    run = build(tmp_path, signature, "gcc -O0")
    g = np.uint32([0, 0x80000000, 0xBF800000, 0x7F800000, 0x7FC00000, 0x7F000000, 1, 1])[:, None]
    given = {"a_codes": 0x3C, "a_scales": 0x38, "b_codes": 2, "addend": 0x40000000}
    data = {name: np.full_like(g, value) for name, value in given.items()} | {"a_global": g}
    data["a_codes"][-1] = 0x7C  # infinity times 0
    assert run(data)["values"][:, 0].tolist() == [0x7FC00000] * 6 + [0x40000000, 0x7FC00000]


@pytest.mark.parametrize(
    ("form", "sound", "broken"),
    [
        ("b200", "#define RQ_WINDOW 25", "#define RQ_WINDOW 24"),
        ("G divides", "rq_ratio_over(G, g)", "rq_ratio_times(G, g)"),
        ("70 bits", "return special != 0", "return special == 1"),
        ("70 bits", "(rq_u32)sum.limbs[i]", "(rq_u32)sum.limbs[i % 2]"),
    ],
    ids=["window", "G", "special", "high bits"],
)
@pytest.mark.matrix(short=lambda form: form == "b200")
def test_the_self_test_notices_a_change(tmp_path, form, sound, broken):
    text = c_model_files(signature_of(form))["model.c"]
    assert sound in text
    (tmp_path / "model.c").write_text(text.replace(sound, broken))
    done = self_test(tmp_path, "gcc")
    assert (done.returncode, done.stdout[:4]) == (1, "FAIL")


def test_names_stay_text(tmp_path):
    name = '*/ "\n#error no\n`include "x" /* verilator ??/ \\ é\0'
    element = rq.Format(name, exponent_bits=2, mantissa_bits=1, bias=1)
    recipe = NVFP4.replace(name=name, description=name, element=element)
    unit = get_accumulator("fma").replace(name=name * 500, description=name)
    write_model(tmp_path, make_signature(recipe, op="dot", second=element, accumulator=unit, lanes=2))
    for file in ("model.c", "model.svh"):
        text = (tmp_path / file).read_text()
        assert text.isascii() and "#error no" not in text and "`include" not in text
        assert "verilator" not in text.partition("\n")[2]
    assert self_test(tmp_path, "gcc", "-std=c99", *STRICT).returncode == 0


@pytest.mark.parametrize("form", ["G from A", "one lane", "70 bits", "43 bits"])
@pytest.mark.matrix(short=lambda form: form == "70 bits")
def test_the_imports_have_the_fields_and_the_types_of_the_functions(tmp_path, form):
    """Verilator writes the prototypes, and C++ refuses a definition that disagrees with one."""
    write_model(tmp_path, signature := signature_of(form))
    ports = re.findall(r"bit \[(\d+):0\] (\w+)", (tmp_path / "model.svh").read_text())
    fields = [*signature.operands, *(field for field in signature.results if field.name == "sum")]
    assert ports == [(str(field.width - 1), field.name) for field in fields]
    (tmp_path / "top.sv").write_text('module top;\n`include "model.svh"\nendmodule\n')
    compile_in(tmp_path, "verilator", "-Wall", "--cc", "--dpi-hdr-only", "--Mdir", ".", "top.sv")
    root = compile_in(tmp_path, "verilator", "--getenv", "VERILATOR_ROOT").stdout.strip()
    headers = [f"-I{root}/include/vltstd", "-include", "Vtop__Dpi.h"]
    compile_in(tmp_path, "g++", *headers, "-fsyntax-only", "-x", "c++", "model.c")


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    ["e5m2 --output integer", f"{DIVIDING} --second mxfp6_e2m3 --lanes 37 --output bfloat16"],
)
def test_a_testbench_can_pass_it_the_lines_of_the_hex_files(tmp_path, refquant, options):
    refquant("vectors", *options.split(), "--op", "dot", "--level", "smoke", "--c-model", "--out", tmp_path)
    names = re.findall(r"input bit \S+ (\w+)", (tmp_path / "model.svh").read_text())
    given = ", ".join(f"{name}[i]" for name in names)
    if "integer" in options:
        test, results = f"rq_model_sum({given}, found) != 32'(special[i])", ["sum", "special"]
        test = f"if ({test}) $fatal; if (found != sum[i]) $fatal;"
    else:
        test, results = f"found = 16'(rq_model_dot({given})); if (found != values[i]) $fatal;", ["values"]
    lines = ["module top;", '`include "params.svh"', '`include "model.svh"']
    lines += [f"logic [RQ_{name.upper()}_WIDTH-1:0] {name}[RQ_COUNT];" for name in names + results]
    lines += [f"logic [RQ_{results[0].upper()}_WIDTH-1:0] found;", "initial begin"]
    lines += [f'$readmemh("{name}.hex", {name});' for name in names + results]
    lines += [f"for (int i = 0; i < RQ_COUNT; i++) begin {test} end", '$display("PASS"); $finish; end']
    (tmp_path / "top.sv").write_text("\n".join([*lines, "endmodule", ""]))
    quick = ["-MAKEFLAGS", "OPT_FAST=-O0 OPT_GLOBAL=-O0"]
    done = compile_in(tmp_path, "verilator", "--binary", *quick, "top.sv", "../model.c", check=False)
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output(["obj_dir/Vtop"], cwd=tmp_path, text=True).startswith("PASS")


def test_the_command_needs_no_compiler_and_the_model_claims_no_flags(tmp_path, refquant, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    done = refquant(
        "vectors", "mxfp4", "--op", "dot", "--count", 9, "--flags", "--c-model", "--out", tmp_path
    )
    assert done.status == 0, done.err
    for name, text in c_model_files(signature_of("mxfp4")).items():
        assert (tmp_path / name).read_text() == text and "no exception flags" in text.splitlines()[1]
