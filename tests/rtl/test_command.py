"""`refquant vectors --sv-model`: the model gives the bits of the set that it comes with."""

import json
import re

import pytest

import refquant as rq
from tests.rtl.simulate import check_set, lint, needs, quietly

pytestmark = needs("iverilog", "verilator", "yosys")

SHORT = [
    "e4m3 --flags --no-saturate",
    "mxfp4 --lanes 4",
    "nvfp4 --input bfloat16 --lanes 4 --flags --intermediates",
]
SETS = [
    *SHORT,
    "e5m2 --op decode --lanes 2",
    "e2m1 --rounding stochastic --random-width 8 --lanes 3",
    "nf4 --input float64 --flags",
    "mxfp8_e4m3_rceil --input bfloat16 --rounding stochastic --random-width 32",
    "nvfp4@te-2.20 --op dequantize --input float16 --lanes 4",
    "uint4_g128 --lanes 4 --flags --input float16",
    # The order of the lanes decides a sum, a transform and the first of two extremes.
    "nvfp4@te-2.20-4over6 --lanes 4 --reverse-lanes --intermediates",
    "nvfp4@te-2.20-rht --input float16 --reverse-lanes --intermediates",
    "q4_0@ggml-0.21 --lanes 4 --op fake_quantize --reverse-lanes",
    "nvfp4@te-2.20 --lanes 2 --op fake_quantize",
]
DIRECTIVES = [
    "a\nmodule evil; endmodule",
    "a */ evil /* \r\x0c\u2028é",
    'a" `include "evil" \\',
    "synthesis translate_off",
    "/* synopsys translate_off */",
    "verilator lint_off evil",
]


@pytest.fixture
def write(refquant, tmp_path):
    def run(*options, count=120):
        out = tmp_path / "set"
        done = refquant("vectors", *options, "--level", "smoke", "--count", count, "--sv-model", "--out", out)
        assert done.status == 0, done.err
        return out

    return run


def recipe_file(folder, recipe):
    (folder / "mine.toml").write_text(recipe.to_toml())
    return folder / "mine.toml"


def code_of(folder):
    return re.sub(r"//.*", "", (folder / "model.sv").read_text())


@pytest.mark.matrix(short=lambda options: options in SHORT)
@pytest.mark.parametrize("options", SETS)
def test_a_set_agrees_with_its_model(write, options):
    folder = write(*options.split(), count=120 if options in SHORT else 250)
    check_set(folder)
    lint(folder)


def test_a_wrong_model_is_noticed(write):
    model = write("e2m1", count=300) / "model.sv"
    model.write_text(model.read_text().replace("half && (sticky || lower[0])", "half"))
    with pytest.raises(pytest.fail.Exception, match="codes is wrong"):
        check_set(model.parent)


def test_the_model_is_a_file_of_the_set(refquant, write):
    folder = write("e2m1", "--c-model", "--element-per-line", "--lanes", 2)
    assert {"model.sv", "model.c"} <= json.loads((folder / "manifest.json").read_text())["files"].keys()
    assert "[63:0] i_input" in code_of(folder)
    assert refquant("verify", folder, "--codes", folder / "codes.hex").status == 0
    assert refquant("vectors", "e2m1", "--level", "smoke", "--force", "--out", folder).status == 0
    assert not (folder / "model.sv").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("e4m3 --op swizzle --shape 130,50", "op swizzle has no SystemVerilog model"),
        ("fp8_128x128", "at most 1024 lanes, and these vectors have 16384; ask for fewer with --lanes"),
        ("e4m3 --rounding stochastic", "give --random-width"),
        ("mine.toml", "a model takes one block at a time"),
        ("mine.toml --op dequantize", "a model takes one block at a time"),
    ],
)
def test_the_rest_is_refused_before_anything_is_written(refquant, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    file = recipe_file(tmp_path, rq.get_recipe("mxfp4").replace(block=4, transform="+-" * 4))
    done = refquant("vectors", *options.split(), "--sv-model", "--out", "set")
    assert done.status == 2
    assert words in " ".join(done.err.split())
    assert list(tmp_path.iterdir()) == [file]


def test_standard_output_has_no_model(refquant):
    done = refquant("vectors", "e4m3", "--sv-model", "--out", "-")
    assert (done.status, done.out) == (2, "")
    assert "--sv-model" in done.err


@pytest.mark.sample(short=1, long=5)
@pytest.mark.parametrize("text", DIRECTIVES)
def test_a_users_words_stay_in_one_comment(write, tmp_path, text):
    def model(words):
        element = rq.Format(words, exponent_bits=2, mantissa_bits=1, bias=1)
        recipe = rq.get_recipe("mxfp4").replace(name=words, description=words, element=element, block=2)
        recipe = recipe.replace(element_input="x\n/\rS" if words == text else "x / S")
        return (write(recipe_file(tmp_path, recipe), "--force", count=8) / "model.sv").read_bytes()

    plain, (first, rest) = model("plain"), model(text).split(b"\n", 1)
    assert rest == plain.split(b"\n", 1)[1]
    written = re.fullmatch(rb'// A bit-exact model of "([\w\\]*)"\.', first)[1]
    assert written.decode("unicode_escape").encode("latin-1").decode() == text
    lint(tmp_path / "set")


def test_only_the_functions_in_use_are_written(write):
    code = code_of(write("nvfp4", "--lanes", 2, count=8))
    defined = re.findall(r"^function automatic (?:\S+ )?(\w+)\(", code, re.MULTILINE)
    assert set(re.findall(r"\b(rq_\w+)\(", code)) == set(defined)
    assert [name for name in defined if code.count(f"{name}(") < 2] == []
    assert "rq_add" not in defined


def test_nested_squares_are_written_once(write, tmp_path):
    recipe = rq.get_recipe("int4_g32").replace(block=2, scale_input="square(" * 30 + "a" + ")" * 30)
    assert len(code_of(write(recipe_file(tmp_path, recipe), "--op", "quantize", count=8))) < 20_000


@pytest.mark.matrix(short=lambda scheme, multipliers: not multipliers)
@pytest.mark.parametrize(("scheme", "multipliers"), [("mxfp8_e4m3_rceil", 0), ("nvfp4", 2)])
def test_powers_of_two_and_constants_need_no_general_arithmetic(write, scheme, multipliers):
    """NVFP4 multiplies g by 6, and by the four bits of S."""
    script = "read_verilog -sv model.sv; hierarchy -top rq_model; proc; opt -full; wreduce; opt_clean"
    checks = f"select -assert-none t:$div t:$mod; select -assert-count {multipliers} t:$mul"
    quietly(write(scheme, "--lanes", 2, count=8), "yosys", "-q", "-p", f"{script}; {checks}")


@pytest.mark.long
def test_it_synthesizes_to_gates(write):
    script = "read_verilog -sv model.sv; synth -top rq_model -noabc; check -assert"
    gates = "select -assert-none t:$_*FF* t:$_*LATCH*; select -assert-min 500 t:$_*"
    quietly(write("mxfp4", "--input", "bfloat16", count=8), "yosys", "-q", "-p", f"{script}; {gates}")
