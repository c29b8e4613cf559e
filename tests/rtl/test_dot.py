"""The SystemVerilog model of dot products, in Icarus, against the reference's bits and flags.

§6.3, §6.4, §6.5, §7.3, §7.4, §7.5, §7.6, §7.7, §7.8, §7.9, §7.10, §7.11.
"""

import numpy as np
import pytest

import refquant as rq
from refquant.accumulators import Accumulator, get_accumulator
from refquant.errors import InvalidValueError
from refquant.vectors.operations import make_signature
from tests.golden.test_dot_model import DIVIDING, FORMS, NVFP4, SHORT_FP8, golden, signature_of
from tests.rtl.dot_cases import beyond_the_set, model_code, model_text, random_signature, with_results
from tests.rtl.simulate import check_files, check_patterns, check_set, lint, needs, quietly

pytestmark = needs("iverilog", "verilator", "yosys")


def check(folder, signature, count):
    data = golden(signature, "smoke")
    rows = np.linspace(0, len(data["a_codes"]) - 1, 2 * count, dtype=int)
    given = with_results(signature, {field.name: data[field.name][rows] for field in signature.operands})
    beyond = beyond_the_set(signature, data, count)
    check_patterns(folder, signature, {name: np.vstack([given[name], beyond[name]]) for name in given})
    return 4 * count


SETS = [
    "e4m3 --accumulator h100 --lanes 4 --flags",
    "e5m2 --output integer --lanes 3 --sum-bits 80",
    "nvfp4@te-2.20 --second mxfp4 --lanes 20 --reverse-lanes --flags --tininess after",
    "fp8_1x128 --accumulator pairwise --lanes 3 --output bfloat16 --no-addend",
    "e4m3fnuz --accumulator cdna3 --lanes 5 --reverse-lanes",
    "e2m1 --output integer --lanes 2",
    "nvfp4 --accumulator b200 --lanes 20",
    "float16 --accumulator a100 --output float16 --lanes 2",
    "bfloat16 --accumulator cdna1 --lanes 3",
]


@pytest.mark.sample(short=1, long=2)
@pytest.mark.parametrize("options", SETS)
def test_a_set_agrees_with_its_model_which_every_tool_takes(refquant, tmp_path, options):
    arguments = ["--op", "dot", "--level", "smoke", "--count", 200, "--sv-model", "--out", tmp_path]
    done = refquant("vectors", *options.split(), *arguments)
    assert done.status == 0, done.err
    check_set(tmp_path)
    lint(tmp_path)


@pytest.mark.sample(short=1, long=3)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_that_the_c_model_has(tmp_path, form):
    check(tmp_path, signature_of(form), 64)


@pytest.mark.sample(short=1, long=8)
@pytest.mark.parametrize("seed", range(201))
def test_a_random_unit(tmp_path, seed):
    check(tmp_path, random_signature(seed), 100)


AS_YOSYS_READS_IT = {
    "a quotient": ("nvfp4@te-2.20", {"second": DIVIDING, "output": "float16", "tininess": "after"}),
    "a late step": ("e5m2fnuz", {"second": "e4m3fnuz", "accumulator": "cdna3"}),
    "an integer": ("e5m2", {"second": "int8", "output": "integer", "sum_bits": 99}),
    "a window": ("mxfp8_e5m2", {"accumulator": "b200"}),
    "blocks": (SHORT_FP8.replace(block=2), {"second": "mxint8", "rounding": "toward_negative"}),
    "groups": ("nvfp4", {"accumulator": "b200", "output": "bfloat16"}),
    "promotion": ("e4m3", {"accumulator": "h100_mma_sync", "output": "float16"}),
    "a tree": ("bfloat16", {"accumulator": "cdna2"}),
    "no window": ("float16", {"accumulator": "cdna1"}),
    "runs": (SHORT_FP8.replace(block=2), {"second": "nvfp4@te-2.20", "accumulator": "fma"}),
}


@pytest.mark.long
@pytest.mark.sample(long=1)
@pytest.mark.parametrize("form", AS_YOSYS_READS_IT)
def test_the_netlist_that_yosys_makes_has_the_same_bits(tmp_path, form):
    """A proof is about this reading of the model, and not about a simulator's."""
    scheme, options = AS_YOSYS_READS_IT[form]
    signature = make_signature(scheme, op="dot", lanes=3, **options)
    count = check(tmp_path, signature, 50)
    script = "read_verilog -sv model.sv; prep -top rq_model; opt_clean -purge; write_verilog -noattr model.sv"
    quietly(tmp_path, "yosys", "-q", "-p", script)
    check_files(tmp_path, signature, tuple(signature.fields.values()), count)


def test_infinities_that_meet_in_a_group_are_invalid(tmp_path):
    """§7.10: a group is a sum, whatever the other terms are."""
    unit = Accumulator("pairs", bits=20, group=2)
    signature = make_signature("e5m2", op="dot", second="e2m1", accumulator=unit, lanes=4, addend=False)
    codes = np.uint8([[0x7C, 0xFC, 0, 0], [0x7C, 0xFC, 0x7F, 0], [0x7C, 0, 0xFC, 0x7F]])
    data = with_results(signature, {"a_codes": codes, "b_codes": np.full_like(codes, 2)})
    assert data["flags"][:, 0].tolist() == [0x10, 0x10, 0]
    check_patterns(tmp_path, signature, data)


@pytest.mark.long
@pytest.mark.parametrize(("accumulator", "nan"), [(None, 0x7FC00000), ("fma", 0x7FFFFFFF)])
def test_a_g_without_a_value_gives_nan_and_a_g_of_zero_gives_the_addend(tmp_path, accumulator, nan):
    """§6.3. Here A = 2^-30 * g * g, which is infinite for a large g and 0 for a small one."""
    recipe = rq.get_recipe("nvfp4@te-2.20").replace(amax_from_global="g * g * 0x1p-30", element="e5m2")
    signature = make_signature(recipe, op="dot", lanes=1, second="e2m1", accumulator=accumulator)
    g = np.uint32([0, 0x80000000, 0xBF800000, 0x7F800000, 0x7F800001, 0x7F000000, 1, 1])[:, None]
    given = {"a_codes": 0x3C, "a_scales": 0x38, "b_codes": 2, "addend": 0x40000000, "values": nan, "flags": 0}
    data = {name: np.full(g.shape, value, signature.fields[name].storage) for name, value in given.items()}
    data["values"][-2] = 0x40000000
    data["a_codes"][-1], data["flags"][-1] = 0x7C, 0x10  # infinity times 0
    check_patterns(tmp_path, signature, data | {"a_global": g})


def test_names_stay_comments():
    name = '*/ "\n`include "x" /* verilator lint_off // synthesis translate_off \\ é\0'
    element = rq.Format(name, exponent_bits=2, mantissa_bits=1, bias=1)
    recipe = NVFP4.replace(name=name, description=name, element=element)
    unit = get_accumulator("fma").replace(name=name * 500, description=name)
    odd = make_signature(recipe, op="dot", second=element, accumulator=unit, lanes=2)
    plain = make_signature("nvfp4", op="dot", second="e2m1", accumulator="fma", lanes=2)
    text = model_text(odd)
    assert text.isascii() and "`include" not in text and "synthesis " not in text
    assert model_code(odd) == model_code(plain)


@pytest.mark.parametrize(
    ("options", "words"),
    [("fp8_128x128", "at most 1024 lanes"), ("uint4_g128", "zero point"), ("nf4", "table")],
)
def test_what_has_no_model_is_refused_by_name(refquant, tmp_path, options, words):
    done = refquant("vectors", options, "--op", "dot", "--sv-model", "--out", tmp_path / "set")
    assert done.status == 2 and words in done.err and not (tmp_path / "set").exists()


def test_a_recipe_with_no_dot_product_has_no_model():
    with pytest.raises(InvalidValueError, match="S to multiply once"):
        model_text(make_signature(NVFP4.replace(decode="q * (S * S * g)"), op="dot"))
