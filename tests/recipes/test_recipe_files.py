"""Users' recipes: files, fields and the expression grammar (§3.10)."""

import json
import random
import re

import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from refquant.recipes.expressions import Constant, parse
from refquant.recipes.recipe import FIELDS
from tests.helpers import DATA, bits

SAMPLE = DATA / "recipes" / "version1.toml"
SAMPLE_2 = SAMPLE.with_name("version2.toml")
SHIFTED = 'zero_point = "lo / S"\ndecode = "(q - z) * S"\n'


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "mine.toml"
    path.write_bytes(text.encode(encoding))
    return rq.get_recipe(path)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_version_1_keeps_its_bits(backend):
    """By hand: g = 1024 / 16 = 64; the first block has S = 16 / 16 * 64, so y = x; the second is zero."""
    x = np.array([[16, -3, 0.125], [-0.1, 5, 6], [0, -0.0, 0]], np.float32)
    q = rq.quantize(x, SAMPLE, backend=backend)
    assert (q.global_scale, q.scales.tolist()) == (64, [[21 << 3], [12 << 3]])
    assert q.codes.tolist() == [[7, 13, 1], [0, 5, 6], [0, 0, 0]]
    assert rq.dequantize(q, backend=backend).tolist() == [[16, -4, 0.25], [0, 4, 8], [0, 0, 0]]


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
def test_version_2_keeps_its_bits(backend):
    """By hand. The transform turns the row into 2, 1, 5, 2, so A = 5, g = 2, lo = 1 and hi = 5.

    Each candidate's zero point is the code of 0. The first has S = 8 and gives back 0, 0, 8, 0, with an error
    of 18. The second has S = 2, so y is 1, 0.5, 2.5 and 1. The tie goes down, and its error is 2.
    """
    q = rq.quantize(np.array([[5, -2, 2, -1]], np.float16), SAMPLE_2, backend=backend)
    assert (q.amax.tolist(), q.global_scale.tolist()) == ([[5]], [[2]])
    assert (q.scales.dtype, q.scales.tolist(), q.zero_points.tolist()) == (np.float16, [[2]], [[1]])
    assert q.codes.tolist() == [[2, 1, 3, 2]]
    assert rq.dequantize(q, backend=backend).tolist() == [[2, 0, 6, 2]]


@pytest.mark.parametrize(
    ("changes", "version"),
    [
        ({"element": "uint8", "scale_input": "max(a, 1e-3) / Q"}, 1),
        ({"element": "binary8p3sf"}, 1),
        ({"element": "binary8p3se"}, 2),
        ({"element": "nf4"}, 2),
        ({"rounding": "to_odd"}, 2),
        ({"scale_format": "e4m3", "scale_rounding": "to_odd"}, 2),
        ({"scale_format": "e3m2"}, 2),
        ({"scale_format": "bfloat16"}, 2),
        ({"zero_scale": "epsilon"}, 2),
        *(({"scale_input": text}, 2) for text in ("a + 1", "-a", "a / -1", "m", "a / L", "abs(a)")),
        *(({"element_input": text}, 2) for text in ("x / a", "x / S * t")),
        ({"decode": "q * S - 1"}, 2),
        ({"transform": "++"}, 2),
    ],
    ids=str,
)
def test_only_what_needs_version_2_gets_it(changes, version):
    stored = rq.get_recipe("fp8_row").replace(**changes).to_dict()
    assert stored["format_version"] == version
    if "element" in changes:  # the first release does not know these names
        assert stored["element"]["name"] == changes["element"]


@pytest.mark.parametrize(
    "recipe", [*catalog().values(), *map(rq.get_recipe, (SAMPLE, SAMPLE_2))], ids=lambda r: r.name
)
def test_round_trips(recipe, tmp_path):
    assert load(tmp_path, recipe.to_toml()) == recipe
    assert rq.Recipe.from_dict(json.loads(json.dumps(recipe.to_dict()))) == recipe


def test_users_text_stays_text(tmp_path, backend):
    recipe = rq.get_recipe("mxfp4").replace(name='*/ "\\\n#error é 🙂', description="\x7f\x00")
    assert load(tmp_path, recipe.to_toml()) == recipe
    assert rq.quantize(np.float32([6]), recipe, backend=backend).codes.tolist() == [7]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_base_supplies_arithmetic_but_not_provenance(tmp_path, encoding):
    recipe = load(tmp_path, 'base = "nvfp4@torchao-0.18"\r\nblock = 32', encoding)
    assert (recipe.name, recipe.block, recipe.library) == ("mine", (32,), "")
    assert recipe.element_input == "x * ((1 / g) / S)"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("blok = 16", "'blok'; did you mean block"),
        ("format_version = 3", "format_version 3"),
        ('element = "e9m9"', "'e9m9'"),
        ('element = "e8m0"', "has no zero"),
        ("element = { name = 'x' }", "exponent_bits"),
        ('scale_format = "nf4"', "scale_format nf4 is a table"),
        ("block = [16, 0]", "[16, 0]"),
        ('rounding = "nearest"', "'nearest'"),
        ('scale_rounding = "stochastic"', "'stochastic'"),
        ("zero_scale = 0.3", "0.3"),
        ("saturate = 1", "not 1"),
        ("scale_input = 3", "not 3"),
        ('scale_input = "a ^ 2"', "found '^'"),
        ('scale_input = "+a"', "found '+'"),
        ('scale_input = "a / (6"', "found the end"),
        ('scale_input = "log2(a)"', "unknown function 'log2'"),
        ('scale_input = "min(a)"', "found ')'"),
        ('scale_input = "x / 6"', "x is not one of"),
        ('scale_input = "a * 1e39"', "1e39"),
        ('scale_input = "exact(a / 6)"', "powers of two"),
        ('scale_input = "exact(a / g)"', "exact(a / D)"),
        ('scale_input = "a / A"', "amax_from_global is needed"),
        (f'scale_input = "{"(" * 500}a"', "tokens"),
        ("scale_input = \"__import__('os')\"", "unknown function"),
        ('element_input = "x * x / S"', "must occur once"),
        ('element_input = "S / x"', "must occur once"),
        ('element_input = "x / g"', "does not use"),
        ('decode = "q * min(S, 1)"', "only multiply and divide"),
        ("global_scale = false", "need a global_scale"),
        ('element_input = "S - x"', "no subtracted term"),
        ('element_input = "abs(x) / S"', "no function but w"),
        ('element_input = "x / S + z"', "z needs a zero_point"),
        ('zero_point = "lo / S"', "decode = 'q * (S * g)' does not use z"),
        ('zero_point = "z"', "zero_point = 'z': z is not one of"),
        ("adds_zero_point = true", "adds_zero_point has no use without a zero_point"),
        ('zero_point_format = "float16"', "zero_point_format has no use"),
        (f'{SHIFTED}zero_point_format = "int8"', "zero_point_format 'int8'"),
        (f'{SHIFTED}adds_zero_point = true\nelement_input = "x / S + z"', "add z twice"),
        (f'{SHIFTED}adds_zero_point = true\nzero_point_format = "input"', "leave out zero_point_format"),
        ('scale_input = ["a", "a / 2"]', "error is needed"),
        ("scale_input = []", "scale_input has 0 expressions"),
        (f"scale_input = {['a'] * 129}", "may have 1 to 128"),
        ('scale_input = ["a", 2]\nerror = "q - x"', "scale_input must be an expression"),
        ('error = "q - x"', "error has no use"),
        ('scale_input = ["a", "a / 2"]\nerror = "q * S"', "both x and q"),
        ('scale_input = ["a", "a / 2"]\nerror = "q - x"\nrounding = "stochastic"', "cannot go with an error"),
        ('zero_scale = "epsilon"', "zero_scale='epsilon' is not a positive e4m3 value"),
        ('scale_format = "float16"\nzero_scale = 1', 'take "epsilon"'),
        ('scale_format = "input"\nscale_rounding = "to_odd"', "no use with input scales"),
        ('element = "nf4"\nrounding = "ties_away"', "rounding='ties_away' has no use with 'nf4'"),
        ('rounding = "ties_down"', "unknown rounding 'ties_down'"),
        ('global_block = "rows"', "global_block 'rows'; did you mean row"),
        ('global_block = "row"\nblock = [16, 16]', "global_block='row' needs a block"),
        ('transform = "+-+"', "transform must be 2, 4, 8"),
        ('transform = "+1"', "transform must be"),
        ("transform = 16", "transform must be a text"),
        (
            "element = { name = 't', table = [0, 1, 3, 2] }",
            "table is not sorted: entries 2 and 3 are 3 and 2",
        ),
        ("element = { name = 't', table = [-0.0, 0.0, 1, 2] }", "table has a duplicate: entries 0 and 1"),
        ("element = { name = 't', table = [0, 1.0000001, 1.0000002, 2] }", "too close"),
        ("element = { name = 't', table = [0, 1, 2] }", "table has 3 values"),
        ("element = { name = 't', table = [0, 1, 2, nan] }", "table must hold numbers"),
        ("element = { name = 't', table = [0, 1, 2, '3'] }", "table must be a list of numbers"),
        ("element = { name = 't', table = [-3, -2, -1, 0] }", "table has no value above zero"),
        ("element = { name = 't', table = [0, 1, 2, 3], bias = 1 }", "bias has no use with a table"),
        ("block = ", "not valid TOML"),
    ],
)
def test_bad_fields_are_named(tmp_path, line, words):
    with pytest.raises(rq.RefquantError, match=re.escape(words)) as caught:
        load(tmp_path, f'base = "nvfp4"\n{line}\n')
    assert "mine.toml" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("0.1", 0x3DCCCCCD),
        ("0x1.8p-149", 0x00000002),
        ("3.4028235e38", 0x7F7FFFFF),
        # Just above a float32 tie, by less than a float64 can hold.
        ("1.00000005960464477539062500000001", 0x3F800001),
    ],
)
def test_constants_are_rounded_once(text, word):
    constant = parse(text)
    assert isinstance(constant, Constant)
    assert bits(np.float32(constant.value)) == word


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2], ids=lambda path: path.stem)
def test_damaged_files_give_a_working_recipe_or_a_clear_error(tmp_path, sample):
    rng = random.Random(0)
    words = re.findall(r"\w+|\W", sample.read_text())
    extras = [
        *words,
        "[]",
        "{}",
        "nan",
        "inf",
        "-1",
        "0",
        "1979-05-27",
        "9" * 5000,
        "\0",
        "exact",
        "[[",
        "base",
    ]
    accepted = 0
    for _ in range(900):
        edited = list(words)
        for _ in range(rng.randint(1, 2)):
            edited[rng.randrange(len(edited))] = rng.choice(extras)
        try:
            rq.fake_quantize(np.ones((2, 4), np.float32), load(tmp_path, "".join(edited)))
            accepted += 1
        except rq.RefquantError:
            pass
    assert 10 < accepted < 600


@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2], ids=lambda path: path.stem)
def test_any_value_in_any_field_gives_a_recipe_or_a_clear_error(sample):
    whole = rq.get_recipe(sample).to_dict()
    for field in FIELDS:
        for value in (
            None,
            True,
            -1,
            2**70,
            1.5,
            float("nan"),
            "",
            "x",
            [],
            [[]],
            ["a"],
            {},
            {"name": []},
            {1: 2},
        ):
            try:
                recipe = rq.Recipe.from_dict(whole | {field: value})
            except rq.RefquantError:
                continue
            assert rq.Recipe.from_dict(recipe.to_dict()) == recipe
