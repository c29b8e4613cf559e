"""The oracle's own footing: its float arithmetic against the processor's, and its independence."""

import ast
import sys

import numpy as np
import pytest

from tests import oracle
from tests.helpers import BF16, ROOT, bits, f32
from tests.reference import exact, stimulus
from tests.reference.any_recipe import catalog_fields

EDGES = [0, 1, 2, 3, 0x007FFFFF, 0x00800000, 0x3F000000, 0x3F800000, 0x3FC00000, 0x7F7FFFFF, 0x7F800000]
EDGES += [0x7FC00000] + [word | 0x80000000 for word in EDGES]


def words_of(x):
    """Bits, with every NaN as the positive quiet one."""
    return bits(np.where(np.isnan(x), x.dtype.type("nan"), x)).tolist()


@pytest.mark.parametrize(
    ("exact", "hardware"),
    [
        (oracle.multiply, np.multiply),
        (oracle.divide, np.divide),
        (oracle.add, np.add),
        (oracle.subtract, np.subtract),
    ],
)
def test_arithmetic_is_binary32(exact, hardware):
    """§3.1."""
    pairs = np.random.default_rng(1).integers(0, 2**32, (5000, 2)).tolist()
    pairs += [(u, v) for u in EDGES for v in EDGES]
    left, right = zip(*pairs, strict=True)
    with np.errstate(all="ignore"):
        assert [exact(u, v) for u, v in pairs] == words_of(hardware(f32(*left), f32(*right)))


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BF16], ids=str)
def test_narrowing_is_ties_even(dtype):
    words = np.random.default_rng(2).integers(0, 0x7F800000, 3000, np.uint32)
    words = np.concatenate([words, words & 0xFFFFF000, words & 0xFFFF8000 | 0x80000000])
    with np.errstate(over="ignore"):
        expected = words_of(words.view(np.float32).astype(dtype))
    assert [oracle.convert(word, "float32", dtype.name) for word in words.tolist()] == expected


def test_the_oracle_imports_only_the_standard_library():
    imported = set()
    for path in (ROOT / "tests" / "oracle").glob("*.py"):
        if path.name.startswith("test_"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module)
    assert "fractions" in imported
    assert imported <= sys.stdlib_module_names


@pytest.mark.parametrize("name", oracle.RECIPES)
def test_the_general_recipe_agrees_with_each_plain_one(name):
    """The two are written from different clauses."""
    x = exact.words(
        stimulus.hard_tensor((3, 18), np.dtype(np.float32), np.random.default_rng(list(name.encode())))
    )
    plain = oracle.quantize(x, name, shape=(3, 18))
    q = oracle.general.quantize(x, catalog_fields(name), shape=(3, 18))
    assert (q.codes, q.scales, q.scales_shape) == (plain.codes, plain.scales, plain.scales_shape)
    expected = oracle.dequantize(q.codes, q.scales, name, shape=(3, 18), global_scale=plain.global_scale)
    assert oracle.general.dequantize(q, catalog_fields(name), shape=(3, 18)) == expected
