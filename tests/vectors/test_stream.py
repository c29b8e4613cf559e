"""The stimulus: right expected values, no holes, and batches that are tensors."""

import hashlib
import itertools
import pickle
from fractions import Fraction

import numpy as np
import pytest

import refquant as rq
from refquant.formats import DETERMINISTIC_ROUNDINGS, FORMATS
from refquant.recipes import catalog
from refquant.vectors.batch import solve
from refquant.vectors.coverage import Coverage
from refquant.vectors.draws import Draws
from refquant.vectors.operations import make_signature
from refquant.vectors.signature import DTYPES
from refquant.vectors.stream import batches, parse_shard, parts
from tests import oracle
from tests.faulty import correct
from tests.faulty.sound import RECIPES
from tests.helpers import assert_same_bits, bits
from tests.vectors import schemes
from tests.vectors.targets import ADDED, operand_lines, result_lines, run, stream

SCHEMES = [*FORMATS, *RECIPES]  # test_stages.py has the other plain recipes


def holes(found):
    coverage = Coverage(found[0].signature)
    for batch in found:
        coverage.add(batch)
    assert coverage.bins
    return {name: group["holes"] for name, group in coverage.to_dict().items() if group["holes"]}


def digest(found):
    text = b"".join(operand_lines(batch) + result_lines(batch) + batch.tags.tobytes() for batch in found)
    return hashlib.sha256(text).hexdigest()[:16]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.matrix(short=lambda scheme: scheme in (*FORMATS, "mxfp4", "nvfp4", "fp8_row"))
@pytest.mark.sample(short=6)
def test_standard_has_no_holes_and_an_independent_implementation_passes(scheme):
    cases = [(None, dtype) for dtype in DTYPES] + [
        ("decode" if scheme in FORMATS else "dequantize", "float32")
    ]
    for op, dtype in cases:
        found = stream(scheme, op, dtype)
        assert holes(found) == {}
        tally = run(correct(scheme, found[0].signature.op.name), found)
        assert tally.passed, tally.mismatches[:1]


def test_coverage_sees_what_is_missing():
    found = [batch for batch in stream("mxfp4") if batch.name.startswith("random")]
    missing = holes(found)
    assert {"special in lane", "amax beside a scale step", "input class"} <= set(missing)
    assert "FF" in missing["scale"]


# Each group is one function under several names, on blocks of ordinary size.
ALIKE = [{"mxfp4@ocp-1.1", "mxfp4@torchao-0.18-even"}, {"uint8_tensor", "uint8_tensor@onnxruntime-1.32"}]


def rivals_of(one, dtype):
    """The other recipes whose results have the same fields."""
    others = [make_signature(other, dtype=dtype) for other in catalog().values() if other is not one]
    own = make_signature(one, dtype=dtype)
    return [
        s
        for s in others
        if (s.results, s.recipe.block) == (own.results, one.block) and {s.name, one.name} not in ALIKE
    ]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.long
def test_ordinary_vectors_tell_every_two_recipes_apart(dtype):
    untold = []
    for one in catalog().values():
        rivals = rivals_of(one, dtype)
        for batch in batches(make_signature(one, dtype=dtype)) if rivals else ():
            if not batch.tagged("range-end", "nan", "infinity").any():
                results = [solve(rival, {"input": batch.data["input"]}) for rival in rivals]
                same = [
                    all((r[f.name] == batch.data[f.name]).all() for f in batch.signature.results)
                    for r in results
                ]
                rivals = list(itertools.compress(rivals, same))
            if not rivals:
                break
        untold += [{one.name, rival.name} for rival in rivals]
    # No quotient of two bfloat16 lies close enough to a threshold of nf4 for a reciprocal to matter.
    # From float32, w does nothing. So each of these pairs differs only in a zero block's scale.
    pair = {"bfloat16": ("nf4_g64", "nf4@bitsandbytes-0.50")}.get(
        dtype, ("fp8_row", "fp8_row@compressed-tensors-0.21")
    )
    assert untold == [set(pair)] * 2
    for one, other in (pair, pair[::-1]):
        rival = make_signature(other, dtype=dtype)
        zeros = (
            b for b in batches(make_signature(one, dtype=dtype), "smoke") if b.tagged("zero-block").any()
        )
        assert any(
            (solve(rival, {"input": b.data["input"]})["scales"] != b.data["scales"]).any() for b in zeros
        )


def test_there_are_exact_ties_under_an_awkward_g():
    """In real arithmetic with g = A / 2688, for scales and for elements (§3.7)."""
    e4m3, e2m1 = (np.float64(rq.decode(np.arange(n), name)) for name, n in (("e4m3", 127), ("e2m1", 8)))
    scale_ties, element_ties = ({Fraction(m) for m in (v[1:] + v[:-1]) / 2} for v in (e4m3, e2m1))
    scales = elements = 0
    for batch in stream("nvfp4", None, "bfloat16"):
        g = Fraction(float(batch.amax)) / 2688
        if "awkward" in batch.name and g.denominator % 3 == 0 and not batch.tagged("range-end").any():
            for x, code in zip(
                np.abs(np.float64(batch.typed("input")[:40])), batch.data["scales"], strict=False
            ):
                scales += Fraction(x.max()) / (6 * g) in scale_ties
                elements += any(Fraction(v) / (Fraction(e4m3[code[0]]) * g) in element_ties for v in x)
    assert min(scales, elements) >= 20


@pytest.mark.parametrize(("scheme", "dtype"), [("nvfp4", "float32"), ("nvfp4_2d", "float16")])
@pytest.mark.sample(short=1)
def test_each_batch_is_a_tensor_of_one_kind_that_holds_its_amax(scheme, dtype):
    found, places = stream(scheme, None, dtype, version=1), set()
    for batch in found:
        x = np.abs(batch.typed("input").astype(np.float32))
        assert len(set(np.isfinite(x).all(axis=1))) == 1
        assert x[np.isfinite(x)].max(initial=0) == batch.amax
        assert (~batch.tagged("range-end")).sum() <= 1 or not batch.tagged("range-end").any()
        places.add(int((x == batch.amax).any(axis=1).argmax()))
    assert len(places) > 10
    gs = {float(batch.typed("global")[0, 0]) for batch in found}
    assert {1.0, 8.0, 2.0**-12} <= gs
    assert {0.0, float(np.finfo(dtype).max), float(np.finfo(dtype).smallest_subnormal)} <= {
        b.amax for b in found
    }


def test_the_g_of_each_vector_gives_its_results():
    """§3.11: a unit that is fed g, and never sees the tensor, must agree."""
    for batch in stream("nvfp4"):
        q = rq.quantize(
            batch.typed("input"), "nvfp4", global_scale=batch.typed("global")[0, 0], backend="numpy"
        )
        assert_same_bits(q.codes, batch.data["codes"])
        assert_same_bits(q.scales, batch.data["scales"])


@pytest.mark.parametrize("rounding", DETERMINISTIC_ROUNDINGS)
@pytest.mark.parametrize("name", ["e2m1", "e5m2", "int4"])
def test_other_casts_equal_the_oracle_and_have_no_holes(name, rounding):
    options = {"rounding": rounding, "saturate": False, "nan": "max"}
    assert holes(list(batches(make_signature(name, lanes=3, **options)))) == {}
    for batch in batches(make_signature(name, **options), "smoke"):
        wanted = [oracle.encode(word, name, **options) for word in batch.data["input"].ravel().tolist()]
        assert batch.data["codes"].ravel().tolist() == wanted


@pytest.mark.parametrize("scheme", schemes.FORMATS + schemes.RECIPES, ids=lambda scheme: scheme.name)
@pytest.mark.sample(short=3)
def test_a_users_scheme_gets_vectors_that_the_library_agrees_with(scheme):
    for batch in batches(make_signature(scheme, dtype="bfloat16"), "smoke"):
        x, shape = batch.typed("input"), batch.signature.shape
        rows = x.reshape(-1, *(shape if len(shape) > 1 else (1, *shape)))
        tensors = [np.concatenate(rows)] if batch.signature.stacks else rows
        if isinstance(scheme, rq.Format):
            assert_same_bits(rq.encode(x, scheme), batch.data["codes"])
            continue
        amax = batch.amax if batch.name.startswith("beyond") else None
        found = [rq.quantize(x, scheme, amax=amax, backend="numpy") for x in tensors]
        for name in ("codes", "scales"):
            joined = np.concatenate([bits(getattr(q, name)).ravel() for q in found])
            assert_same_bits(joined, batch.data[name].ravel())
    for op in ["decode"] if isinstance(scheme, rq.Format) else ["dequantize", "dot"]:
        assert sum(map(len, batches(make_signature(scheme, op=op), "smoke"))) >= 4


@pytest.mark.parametrize("scheme", schemes.FORMATS + schemes.RECIPES[2:6], ids=lambda scheme: scheme.name)
def test_a_users_scheme_has_no_holes(scheme):
    assert holes(list(batches(make_signature(scheme)))) == {}


def test_ids_are_unique_and_only_random_parts_follow_the_seed():
    signature = make_signature("nvfp4")
    first, second = (list(batches(signature, "smoke", seed)) for seed in (0, 1))
    ids = [batch.id(row) for batch in first for row in range(len(batch))]
    assert len(set(ids)) == len(ids)
    for random in (False, True):
        a, b = (
            digest(b for b in found if b.name.startswith("random") == random) for found in (first, second)
        )
        assert (a != b) == random


def test_parts_can_be_pickled_and_made_in_any_order_and_shards_cover_them():
    signature = make_signature("nvfp4", dtype="bfloat16")
    listed = pickle.loads(pickle.dumps(parts(signature, "smoke")))
    made = {part.name: list(part.batches()) for part in reversed(listed)}
    assert digest(b for part in listed for b in made[part.name]) == digest(batches(signature, "smoke"))
    shared = [part.name for k in (1, 2, 3) for part in parts(signature, "smoke", shard=parse_shard(f"{k}/3"))]
    assert sorted(shared) == sorted(made)


@pytest.mark.parametrize("count", [1, 100, 5000])
def test_count_cuts_the_stream_short_or_continues_it(count):
    whole = [b.id(row) for b in stream("mxfp4", level="smoke") for row in range(len(b))]
    found = [
        b.id(row) for b in batches(make_signature("mxfp4"), "smoke", count=count) for row in range(len(b))
    ]
    assert len(set(found)) == len(found) == count
    assert found[: len(whole)] == whole[:count]


def test_exhaustive_casts_sweep_every_input():
    found = np.concatenate(
        [b.data["input"] for b in batches(make_signature("e4m3", dtype="float16"), "exhaustive")]
    )
    assert sorted(found.ravel().tolist()) == list(range(2**16))
    listed = parts(make_signature("e4m3"), "exhaustive")
    assert [part.name for part in listed] == [f"sweep-{start:08X}" for start in range(0, 2**32, 2**20)]
    last = np.concatenate([batch.data["input"] for batch in listed[-1].batches()])
    assert_same_bits(np.sort(last.ravel()), np.arange(2**32 - 2**20, 2**32, dtype=np.uint32))


@pytest.mark.parametrize("scheme", ["mxfp4", "nvfp4"])
def test_exhaustive_blocks_sweep_every_pair_of_amax_and_element(scheme):
    sweeps = [
        p for p in parts(make_signature(scheme, dtype="bfloat16"), "exhaustive") if p.name.startswith("sweep")
    ]
    starts = [int(part.name[-4:], 16) for part in sweeps] + [0x7F80]
    assert starts[0] == 0
    for index in (0, len(sweeps) // 2, len(sweeps) - 1):
        x = np.concatenate([batch.data["input"] for batch in sweeps[index].batches()]).astype(np.int64)
        pairs = (x & 0x7FFF).max(axis=1, keepdims=True) << 16 | x
        for amax in range(starts[index], starts[index + 1], 7):
            elements = np.arange(amax + 1)
            here = pairs[pairs[:, 0] >> 16 == amax]
            assert np.isin(amax << 16 | np.concatenate([elements, elements | 0x8000]), here).all()


def test_the_generator_is_splitmix64():
    draws = Draws("any")
    draws.key = np.uint64(1234567)
    assert [*draws.words(1).tolist(), *draws.words(2).tolist()] == [
        6457827717110365317,
        3203168211198807973,
        9817491932198370423,
    ]
    for count in (0, 3, 8, 10, 11):
        sample = draws.sample(10, count).tolist()
        assert sample == sorted(set(sample) & set(range(10))) and len(sample) == min(count, 10)


# Waivers name vectors by id, so the same arguments must give the same vectors everywhere and for good.
@pytest.mark.parametrize(
    ("scheme", "op", "dtype", "expected", "in_stream_2"),
    [
        ("e4m3", None, "float32", "0c3de8c537110911", "35d718992c6cc373"),
        ("e5m2", None, "float64", "3f4e6c44a0029829", "74e13b6ea5adaa78"),
        ("mxfp4", None, "bfloat16", "d16ae31d45024787", None),
        ("nvfp4", None, "float32", "b5a79325b81d0909", "58ca287c3ef8aa9f"),
        ("fp8_1x128", None, "float16", "b69f1a3f65d5ed6c", None),
        ("nvfp4", "dequantize", "bfloat16", "1f6ee1f13a71d048", None),
        ("nvfp4", "dot", "float32", "775e4e86fd607c3a", "8dea7d8d7c6987fb"),
    ],
)
def test_standard_never_changes(scheme, op, dtype, expected, in_stream_2):
    signature = make_signature(scheme, op=op, dtype=dtype)
    first = stream(scheme, op, dtype, version=1)
    assert digest(first) == expected
    names = [[part.name for part in parts(signature, stream=version)] for version in (1, 2)]
    assert names[0] == [name for name in names[1] if not name.startswith(ADDED)]
    assert digest(stream(scheme, op, dtype)) == (in_stream_2 or expected)


@pytest.mark.parametrize(
    ("scheme", "options", "message"),
    [
        ("mxfp44", {}, "did you mean mxfp4"),
        ("e2m1", {"op": "quantize"}, "is a format"),
        ("mxfp4", {"op": "cast"}, "is a recipe"),
        ("mxfp4", {"dtype": "float64"}, "float64"),
        ("mxfp4", {"dtype": "int8"}, "int8"),
        ("mxfp4", {"lanes": 33}, "lanes=33"),
        ("nvfp4_2d", {"lanes": 24}, "lanes=24"),
        ("e2m1", {"lanes": 0}, "not 0"),
        ("mxfp4", {"nan": "zero"}, "nan='zero'"),
        ("mxfp4", {"second": "nvfp4"}, "no use for a second recipe"),
        ("mxfp4", {"op": "dequantize", "rounding": "ties_away"}, "rounding"),
        ("e2m1", {"rounding": "stochastic"}, "stochastic"),
        ("e2m1", {"random_width": 4}, "without the rounding mode stochastic"),
        ("e2m1", {"rounding": "stochastic", "random_width": 33}, "not 33"),
        ("e2m1", {"rounding": "stochastic", "random_width": 4, "flags": True}, "no flags under stochastic"),
        ("e2m1", {"stream": 3}, "not 3"),
        ("q4_0@ggml-0.21", {"stream": 1}, "they begin with stream 2"),
        ("e2m1", {"stream": 1, "rounding": "to_odd"}, "they begin with stream 2"),
        ("nvfp4@te-2.20-rht", {"lanes": 8}, "takes runs of 16"),
        (schemes.NVFP4.replace(block=(4, 4), transform="+" * 8), {}, "runs of 8 do not divide a row"),
        ("e2m1", {"exclude_tags": ["nans"]}, "did you mean nan"),
        ("e2m1", {"exclude_tags": 5}, "not 5"),
        ("e2m1", {"tininess": "after"}, "without flags"),
        ("e2m1", {"tininess": "never", "flags": True}, "'never'"),
        ("e2m1", {"shape": (2, 2)}, "no use for a shape"),
        ("mxfp4", {"op": "swizzle", "shape": (4,)}, "shape of a matrix"),
        ("mxfp4", {"op": "swizzle", "shape": (1000, 100)}, "size of a matrix"),
        ("fp8_row", {"op": "swizzle"}, "float32 scales"),
        ("e2m1", {"level": "full"}, "'full'"),
        ("e2m1", {"level": "exhaustive", "dtype": "float64"}, "too many"),
        ("e2m1", {"seed": -1}, "-1"),
        ("e2m1", {"count": 0}, "not 0"),
        ("e2m1", {"intermediates": True}, "op encode has no intermediates"),
        ("e2m1", {"op": "decode", "flags": True}, "op decode has no flags"),
        (schemes.MXFP4.replace(block=2**20), {}, "1048576"),
    ],
)
def test_bad_arguments_are_refused_at_once(scheme, options, message):
    with pytest.raises(rq.RefquantError, match=message):
        rq.golden_vectors(scheme, **options)
