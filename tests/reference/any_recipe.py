"""The comparison of the product with the oracle under any recipe, and hard cases to make it on."""

import math
import tomllib
from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import refquant as rq
from tests import oracle
from tests.helpers import BF16, INPUT_DTYPES, ROOT, assert_same_bits
from tests.oracle import general
from tests.reference import exact, stimulus
from tests.reference.exact import array, words
from tests.reference.random_recipes import uses
from tests.reference.stimulus import narrow

DTYPES = [*INPUT_DTYPES, np.dtype(np.float64)]


@cache
def catalog_entries():
    files = sorted((ROOT / "refquant" / "recipes").glob("*.toml"))
    return {name: entry for path in files for name, entry in tomllib.loads(path.read_text("utf-8")).items()}


def catalog_fields(name):
    """An entry with what it takes from its base, read without the product's help."""
    entry = dict(catalog_entries()[name])
    return (catalog_fields(entry.pop("base")) if "base" in entry else {}) | entry | {"name": name}


def stored_dtype(name, dtype):
    kind = general.storage(name, np.dtype(dtype).name)
    return {"bfloat16": BF16}.get(kind, kind) if isinstance(kind, str) else np.uint8


def zero_point_format(fields):
    return fields.get("zero_point_format") or fields["element"]


def trailing_block(fields, ndim, axis=-1, block=None):
    """The block that `axis` and `block` give, over the trailing axes. None is the whole tensor."""
    block = fields["block"] if block is None else block
    if isinstance(block, int):
        return (block, *[1] * (ndim - 1 - axis % ndim))
    return None if block == "tensor" else tuple(block)


def ask_oracle(x, fields, *, axis=-1, block=None, random_width=None, **supplied):
    """Its Result, and a function from a Result and a dtype to values. The options are those of `quantize`."""
    for name in supplied.keys() & {"amax", "global_scale"}:
        rows = math.prod(x.shape[:-1]) if fields.get("global_block") == "row" else 1
        supplied[name] = np.resize(np.float32(supplied[name]), rows)
    where = {"shape": x.shape, "block": trailing_block(fields, x.ndim, axis, block)}
    supplied = {name: list(words(value)) for name, value in supplied.items()}
    q = general.quantize(words(x), fields, dtype=x.dtype.name, random_width=random_width, **where, **supplied)

    def values(q, dtype):
        found = general.dequantize(q, fields, input_dtype=x.dtype.name, dtype=np.dtype(dtype).name, **where)
        return array(found, dtype, x.shape)

    return q, values


def check(x, fields, *, output=np.float32, backend="numpy", **options):
    """Hold every bit of quantize, dequantize and fake_quantize against the oracle. Returns the tensor."""
    recipe = fields["name"] if fields["name"] in catalog_entries() else rq.Recipe.from_dict(fields)
    try:
        expected, values = ask_oracle(x, fields, **options)
    except general.NotFiniteError:
        for function in (rq.quantize, rq.fake_quantize):
            # A caller's g is checked first.
            cause = "no NaN to mark" + "|overflow" * ("global_scale" in options)
            with pytest.raises(rq.RefquantError, match=cause):
                function(x, recipe, backend=backend, **options)
        return None

    q = rq.quantize(x, recipe, backend=backend, **options)
    rows = (*x.shape[:-1], 1) if fields.get("global_block") == "row" else ()
    for name, dtype, shape in [
        ("amax", np.float32, rows),
        ("global_scale", np.float32, rows),
        ("scales", stored_dtype(fields["scale_format"], x.dtype), expected.scales_shape),
        ("zero_points", stored_dtype(zero_point_format(fields), x.dtype), expected.scales_shape),
    ]:
        assert (getattr(q, name) is None) == (getattr(expected, name) is None), name
        if getattr(q, name) is not None:
            assert_same_bits(getattr(q, name), array(getattr(expected, name), dtype, shape))
    exact.assert_same_codes(q.codes, array(expected.codes, np.uint8, x.shape), x, fields)
    decoded = values(expected, output)
    assert_same_bits(rq.dequantize(q, dtype=output, backend=backend), decoded)
    assert_same_bits(rq.fake_quantize(x, recipe, dtype=output, backend=backend, **options), decoded)
    return q


def layout(fields, rng):
    """A small shape that the recipe takes, at times with `axis` or `block`. Last blocks are often short."""
    block, run = fields["block"], len(fields.get("transform") or "+")
    extent = block if isinstance(block, int) else 0
    length = extent + rng.integers(1, 6) if extent > 0 and rng.random() < 0.4 else rng.integers(1, 18)
    leading = [(), (3,), (3,), (5,), (2, 2), (2, 1, 2)][rng.integers(isinstance(block, list), 6)]
    shape = (*((2,) if length > 24 else leading), int(-(-length // run) * run))
    along_rows = fields.get("global_block") == "row"
    if extent and run == 1 and not along_rows and rng.random() < 0.25:
        return shape[::-1], {"axis": int(rng.integers(-len(shape), len(shape)))}
    if rng.random() < 0.25:
        return shape, {"block": 5 if along_rows or len(shape) == 1 else [5, (2, 3)][rng.integers(2)]}
    return shape, {}


def random_stored(name, dtype, shape, rng, *, signed, nan):
    """Scales or zero points that a caller may give."""
    kind = general.storage(name, dtype.name)
    if isinstance(kind, str):
        numbers = [0, 1, 0.5, 2.0**-24, 1e-40, 60000, *np.exp(rng.normal(-1, 2, 12))]
        choices = narrow(
            [*numbers, *[np.nan] * nan, *[-0.0, -0.25, -3.3] * signed], stored_dtype(name, dtype)
        )
    else:
        allowed = {"finite", "nan"} if nan else {"finite"}
        numbers = enumerate(map(kind.value, range(2**kind.bits)))
        choices = np.uint8([code for code, v in numbers if v.kind in allowed and (signed or not v.negative)])
    return rng.choice(choices, shape)


def supplied(fields, x, options, rng):
    """Random bits where the recipe needs them, and at times A or g, scales and zero points."""
    given, y = {}, fields.get("element_input", "x / S")
    if fields.get("rounding") == "stochastic":
        width = int(rng.choice([1, 3, 8, 32]))
        given |= {"random_bits": rng.integers(0, 2**width, x.shape), "random_width": width}
    if fields.get("global_scale") and rng.random() < 0.3:
        rows = x.shape[:-1] if fields.get("global_block") == "row" and rng.random() < 0.7 else ()
        name = "amax" if rng.random() < 0.5 else "global_scale"
        given[name] = rng.choice([0.1, 1, 3, 2688, 1e-6, *[0, 1e-42, 3e38] * (name == "amax")], rows)
    extents = trailing_block(fields, x.ndim, **options) or x.shape
    extents = zip(x.shape, (1,) * (x.ndim - len(extents)) + extents, strict=True)
    shape = [1 if extent == -1 else -(-length // extent) for length, extent in extents]
    if uses(y, "S", "t") and rng.random() < 0.2:
        signed = str(fields["scale_input"]).startswith(("m /", "-m /"))
        given["scales"] = random_stored(fields["scale_format"], x.dtype, shape, rng, signed=signed, nan=True)
    if (fields.get("adds_zero_point") or uses(y, "z")) and rng.random() < 0.3:
        kind = zero_point_format(fields)
        given["zero_points"] = random_stored(kind, x.dtype, shape, rng, signed=True, nan=False)
    return given


def moved_to_ties(x, fields, options, rng):
    """`x` with elements on and beside the values and the midpoints of their blocks, whose ends stay put."""
    q, values = ask_oracle(x, fields, **options)
    others = q._replace(codes=[code ^ 1 for code in q.codes])
    with np.errstate(all="ignore"):
        own, other = (values(each, np.float64).ravel() for each in (q, others))
        aims = narrow(np.where(rng.random(x.size) < 0.7, (own + other) / 2, own), x.dtype)
    aims = stimulus.with_neighbours(aims).reshape(-1, 3)[np.arange(x.size), rng.choice([0, 1, 1, 2], x.size)]
    moved, old, new = x.flatten(), narrow(x, float).ravel(), narrow(aims, float)
    block = trailing_block(fields, x.ndim, options.get("axis", -1), options.get("block"))
    for members in oracle.recipes.tile(x.size, x.shape, block)[1]:
        low, high = old[members].min(), old[members].max()
        inside = [i for i in members if low < old[i] < high and low < new[i] < high]
        moved[inside] = aims[inside]
    return moved.reshape(x.shape)


def check_hard_case(fields, dtype, rng, backend="numpy"):
    """Draw one case and check it. Returns how many elements were compared: 0 if the case was refused."""
    shape, options = layout(fields, rng)
    x = stimulus.hard_tensor(shape, dtype, rng)
    options |= supplied(fields, x, options, rng)
    output = DTYPES[rng.choice([0, 0, 0, 1, 2, 3])]
    if rng.random() < 0.5 and "transform" not in fields:
        with suppress(general.NotFiniteError):
            x = moved_to_ties(x, fields, options, rng)
    try:
        q = check(x, fields, output=output, backend=backend, **options)
    except rq.RefquantError as error:
        # Only a user's odd recipe overflows under these values of g (§3.11).
        if (
            fields["name"] in catalog_entries()
            or "global_scale" not in options
            or "overflow" not in str(error)
        ):
            raise
        return 0
    return 0 if q is None else x.size
