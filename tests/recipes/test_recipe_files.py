"""Users' recipes: files, fields and the expression grammar (§3.10)."""

import json
import random
import re

import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from refquant.recipes.expressions import Constant, parse
from tests.helpers import DATA, bits

SAMPLE = DATA / "recipes" / "version1.toml"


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


@pytest.mark.parametrize("recipe", [*catalog().values(), rq.get_recipe(SAMPLE)], ids=lambda r: r.name)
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
        ("format_version = 2", "format_version 2"),
        ('element = "e9m9"', "'e9m9'"),
        ('element = "e8m0"', "has no zero"),
        ("element = { name = 'x' }", "exponent_bits"),
        ('scale_format = "e2m1"', "has no NaN"),
        ("block = [16, 0]", "[16, 0]"),
        ('rounding = "nearest"', "'nearest'"),
        ('scale_rounding = "stochastic"', "'stochastic'"),
        ("zero_scale = 0.3", "0.3"),
        ("saturate = 1", "not 1"),
        ("scale_input = 3", "not 3"),
        ('scale_input = "a + 1"', "found '+'"),
        ('scale_input = "-a"', "found '-'"),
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


def test_damaged_files_give_a_working_recipe_or_a_clear_error(tmp_path):
    rng = random.Random(0)
    words = re.findall(r"\w+|\W", SAMPLE.read_text())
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
    for _ in range(1500):
        edited = list(words)
        for _ in range(rng.randint(1, 2)):
            edited[rng.randrange(len(edited))] = rng.choice(extras)
        try:
            rq.fake_quantize(np.ones((2, 3), np.float32), load(tmp_path, "".join(edited)))
            accepted += 1
        except rq.RefquantError:
            pass
    assert 20 < accepted < 1000


def test_any_value_in_any_field_gives_a_recipe_or_a_clear_error():
    whole = rq.get_recipe(SAMPLE).to_dict()
    for field in whole:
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
