"""The models on random bit patterns, since a prover gives them every input. Icarus runs them."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

from refquant.floats import FLOAT32, MAGNITUDE, SIGN, bits_of, float_dtype, narrow
from refquant.formats import FORMATS, ROUNDINGS, Format
from refquant.golden.dumps import HexLayout
from refquant.golden.sv_model import model_design
from refquant.recipes import Recipe, catalog
from refquant.recipes.expressions import parse
from refquant.reference.blocks import evaluate
from refquant.reference.trace import Trace
from refquant.vectors.operations import make_signature
from refquant.vectors.signature import DTYPES, Field
from refquant_backends.rtl.floats import SvFloat, expression
from refquant_backends.rtl.text import SvFile
from tests.helpers import ROOT
from tests.reference.random_recipes import random_recipe
from tests.rtl.patterns import field_patterns, float_patterns, random_data
from tests.rtl.simulate import check_patterns, check_words, lint, needs

pytestmark = needs("iverilog", "verilator", "yosys")

# At the ends of what a format may be.
ODD_FORMATS = [
    Format("lowest", exponent_bits=3, mantissa_bits=5, bias=128, signed=False, specials="ieee"),
    Format("highest", exponent_bits=2, mantissa_bits=1, bias=-124),
    Format("subnormals", exponent_bits=1, mantissa_bits=2, bias=0, specials="ieee"),
    Format("two_bits", exponent_bits=1, mantissa_bits=0, bias=1),
    Format(
        "few_powers", exponent_bits=2, mantissa_bits=0, bias=-3, signed=False, has_zero=False, specials="fn"
    ),
    Format("low_integer", exponent_bits=0, mantissa_bits=7, bias=134),
    Format("high_integer", exponent_bits=0, mantissa_bits=8, bias=-120, signed=False),
    Format.from_table("around_zero", [-1e30, -1e-45, 1e-45, 3]),
]


def check(folder, signature, rows, reverse_lanes=False):
    """With every flag and intermediate, and through the linters."""
    check_patterns(folder, signature, random_data(signature, signature.fields.values(), rows), reverse_lanes)
    lint(folder)


@pytest.mark.sample(short=1, long=9)
@pytest.mark.parametrize(
    ("text", "dtype", "precisions"),
    [
        ("u / v", "float32", (24, 24)),
        *((f"u {operator} v", "float32", (24, 24)) for operator in "*+-"),
        *((f"u {operator} v", "float32", (24, 1)) for operator in "*/"),
        *((f"u {operator} v", "float32", (8, 3)) for operator in "*/"),
        ("flush(min(w(u), v), max(v, 0))", "bfloat16", (24, 24)),
        ("nonzero(w(u), square(abs(v)))", "float16", (24, 11)),
    ],
)
def test_float32_arithmetic(tmp_path, text, dtype, precisions):
    """§3.1, against the processor's own."""
    operands = float_patterns(np.random.default_rng(1), FLOAT32, 3000, 2)
    operands[::2, 1] = operands[::-2, 1]  # some far apart
    words, design = {}, SvFile()
    module = design.module("rq_model", "")
    for name, column, precision in zip("uv", operands.T, precisions, strict=True):
        size = (column & MAGNITUDE) >> (24 - precision) << (24 - precision)
        size = np.where(size >> 23, size, size >> column % 24)  # subnormals with as many bits, lower down
        words[name] = (column & SIGN | size)[:, None]
        module.input(name, 32)
    values = {name: SvFloat(f"i_{name}", precision) for name, precision in zip("uv", precisions, strict=True)}
    result = expression(design, parse(text), values.get, {}, float_dtype(dtype))
    module.output("r", 32, f"rq_to_float32({result.text})")
    with np.errstate(all="ignore"):
        expected = evaluate(parse(text), {k: w.view(FLOAT32) for k, w in words.items()}, float_dtype(dtype))
    given = {Field(name, 32): word for name, word in words.items()}
    check_words(
        tmp_path, design.text(""), "rq_model", given, {Field("r", 32): bits_of(narrow(expected, FLOAT32))}
    )


def cast_cases():
    """Each format with each mode. The other options take turns."""
    dtypes, saturate = itertools.cycle([*DTYPES, "float64", "float32"]), itertools.cycle([False, False, True])
    for n, (fmt, mode) in enumerate(itertools.product([*FORMATS.values(), *ODD_FORMATS], ROUNDINGS)):
        options = {"dtype": next(dtypes), "saturate": next(saturate), "nan": ("max", "zero")[n // 3 % 2]}
        options |= {"random_width": 1 + n % 29} if mode == "stochastic" else {"tininess": "after"}
        if not fmt.table or mode == "ties_even":
            yield pytest.param(fmt, options | {"rounding": mode}, id=f"{fmt.name}-{mode}")


@pytest.mark.sample(short=2, long=19)
@pytest.mark.parametrize(("fmt", "options"), list(cast_cases()))
def test_encode(tmp_path, fmt, options):
    """§2.1 to §2.8, and §6.1."""
    signature = make_signature(fmt, **options)
    check(tmp_path, signature, 1000)


@pytest.mark.sample(short=1, long=7)
@pytest.mark.parametrize("fmt", [*FORMATS.values(), *ODD_FORMATS], ids=lambda fmt: fmt.name)
def test_decode(tmp_path, fmt):
    """§1.6, on every code."""
    signature, codes = make_signature(fmt, op="decode"), np.arange(2**fmt.bits, dtype=np.uint8)[:, None]
    check_patterns(
        tmp_path, signature, {"codes": codes, "values": bits_of(Trace(signature.cast, codes=codes)["values"])}
    )
    lint(tmp_path)


@pytest.mark.sample(short=1, long=11)
@pytest.mark.parametrize(("number", "name"), list(enumerate(catalog())))
@pytest.mark.parametrize("op", ["dequantize", "quantize"])
def test_the_catalog(tmp_path, op, number, name):
    """§3.10, in short blocks."""
    lanes = len(catalog()[name].transform or "+++")
    check(tmp_path, make_signature(name, op=op, dtype=DTYPES[number % 3], lanes=lanes), 200)


@pytest.mark.sample(short=0, long=7)
@pytest.mark.parametrize("seed", range(1000, 1040))
def test_any_recipe(tmp_path, seed):
    """§3.13 to §3.18."""
    recipe = Recipe.from_dict(random_recipe(seed))
    recipe = recipe.replace(block=len(recipe.transform or "+++"))
    width = 5 if recipe.rounding == "stochastic" else None
    check(tmp_path, make_signature(recipe, dtype=DTYPES[seed % 3], random_width=width), 100, bool(seed % 2))


@pytest.mark.sample(short=1, long=3)
@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "uint4_g128", "int4_g128@compressed-tensors-0.21-asym"])
def test_a_lane_alone_takes_any_scale(tmp_path, name):
    signature, rng = make_signature(name, dtype="bfloat16", lanes=1), np.random.default_rng(2)
    design = model_design(signature, signature.chosen_fields(), HexLayout())
    files = {"input": "input", "global": "global", "scale": "scales", "zero_point": "zero_points"}
    fields = {port[2:]: signature.fields[files[port[2:]]] for port in design.modules["rq_lane"].inputs}
    words = {port: field_patterns(rng, field, 1500) for port, field in fields.items()}
    stages = {"g" if port == "global" else port: fields[port].typed(word) for port, word in words.items()}
    codes = Trace(signature.recipe, stages.pop("input"), **stages)["codes"]
    given = {Field(port, fields[port].bits): word for port, word in words.items()}
    check_words(
        tmp_path, design.text(""), "rq_lane", given, {Field("code", signature.cast.format.bits): codes}
    )


@pytest.mark.long
def test_a_sample_of_the_matrix():
    """Verilator, on whole standard sets."""
    only = r"^(e4m3 encode from b?float16 \(ties_even|mxfp4 quantize from bfloat16)"
    command = [sys.executable, ROOT / "tools" / "sv_matrix.py", "casts", "quantize", "--only", only]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 casts on every 16-bit input" in done.stdout
    assert "quantize: 1 models" in done.stdout
