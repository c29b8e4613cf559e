"""Golden vectors of dot products against the oracle: results, §7.10, §7.11 and §7.12, and what they catch."""

import json
from fractions import Fraction

import jsonschema
import numpy as np
import pytest

import refquant as rq
from refquant.diagnosis.products import fitting
from refquant.vectors.batch import Batch
from refquant.vectors.operations import make_signature
from refquant.vectors.patterns import thin
from refquant.vectors.products import results
from refquant.vectors.stream import batches
from tests.helpers import ROOT, f32
from tests.oracle import matrix_units as oracle
from tests.products.stimulus import record_of

FORMS = [
    ("float16", {"accumulator": "h100", "output": "float16"}),
    ("bfloat16", {"accumulator": "cdna3", "lanes": 11, "tininess": "after"}),
    ("bfloat16", {"accumulator": "cdna2", "lanes": 7}),
    ("float32", {"accumulator": "a100", "lanes": 5, "addend": False}),
    ("float32", {"accumulator": "fma", "lanes": 3, "rounding": "toward_negative"}),
    ("e5m2", {"accumulator": "h100_mma_sync", "second": "e4m3", "lanes": 40}),
    ("mxfp4", {"accumulator": "b200"}),
    ("nvfp4", {"accumulator": "b200", "output": "bfloat16", "lanes": 32}),
    ("fp8_tensor", {"accumulator": "h100", "output": "float16", "lanes": 8}),
    ("mxfp8_e5m2", {"lanes": 8, "output": "bfloat16", "rounding": "toward_zero", "tininess": "after"}),
    ("nvfp4", {"lanes": 24, "output": "float16", "rounding": "toward_positive"}),
    ("fp8_row", {"lanes": 4, "rounding": "ties_away", "second": "mxint8"}),
]


def smoke(scheme, options):
    signature = make_signature(scheme, op="dot", **options)
    return signature, Batch.join(list(batches(signature, "smoke")))


def operands(signature, data, row):
    def one(side):
        element = getattr(side.element, "name", side.element)
        if not side.recipe:
            return oracle.Operand(element, data[side.codes][row].tolist())
        g = Fraction(float(f32(int(data[side.g][row, 0]))[0])) if side.g in data else None
        scales = getattr(side.scale_format, "name", "float32"), data[side.scales][row].tolist(), side.block
        return oracle.Operand(element, data[side.codes][row].tolist(), *scales, g)

    c = [int(data["addend"][row, 0])] if "addend" in data else [0]
    return [*map(one, signature.sides), *c]


@pytest.mark.parametrize(("scheme", "options"), FORMS, ids=str)
@pytest.mark.sample(short=4)
def test_results_and_flags_are_the_oracles(scheme, options):
    signature, batch = smoke(scheme, options)
    batch = batch.take(thin(len(batch), 250)).with_fields(signature.extras)
    for row in range(len(batch)):
        given = *operands(signature, batch.data, row), signature.dtype
        if signature.accumulator:
            due = oracle.dot(record_of(signature.accumulator), *given, tininess=signature.tininess)
        else:
            due = oracle.exact_dot(*given, rounding=signature.rounding, tininess=signature.tininess)
        assert (batch.data["values"][row, 0], batch.data["flags"][row, 0]) == due, row


@pytest.mark.parametrize(("scheme", "width"), [("e2m1", 14), ("mxfp8_e4m3", 42), ("e5m2", 70), ("int8", 21)])
def test_integer_sums_are_the_oracles(scheme, width):
    signature, batch = smoke(scheme, {"output": "integer"})
    assert signature.sum_bits == width
    for row in thin(len(batch), 200):
        due = oracle.integer_sum(*operands(signature, batch.data, row)[:2])
        special = batch.data["special"][row, 0] if "special" in batch.data else 0
        assert (due.width, due.bits, due.special) == (width, batch.data["sum"][row, 0], special)


@pytest.mark.parametrize("output", ["float32", "float16"])
def test_the_bound_accepts_what_the_oracle_does(output):
    signature, batch = smoke("mxfp8_e5m2", {"lanes": 4, "output": output})
    batch = batch.take(thin(len(batch), 500))
    rough = results.values(signature, batch.data, rq.Accumulator("rough", bits=8, rounding="toward_zero"))
    found = results.within_bound(signature, batch.data, rough[:, None], 9).tolist()
    pairs = enumerate(zip(rough.tolist(), batch.data["values"][:, 0].tolist(), strict=True))
    assert found == [
        oracle.accepts(9, *pair, *operands(signature, batch.data, i), output) for i, pair in pairs
    ]
    assert 10 < found.count(False) < 400


@pytest.mark.parametrize(
    ("scheme", "unit", "changes"),
    [
        ("bfloat16", "h100", {"bits": [24, 26], "floor": [-132, -134, None], "step": [8, 15, 17, None]}),
        (
            "bfloat16",
            "h100",
            {"zero": ["exact", "ieee"], "overflow": ["ieee"], "flush": [True], "keep": [22]},
        ),
        ("e4m3", "h100", {"bits": [12, 14], "keep": [12, 14], "step": [16, 31], "widen": [True]}),
        ("e4m3", "h100_promote128", {"promote": [None, 64, 96, 256]}),
        ("mxfp4", "b200", {"bits": [34, 36], "group": [1], "step": [32], "floor": [-138, None]}),
        ("e4m3fnuz", "cdna3", {"lanes": [1], "bits": [23, 25], "kind": ["fused"]}),
    ],
    ids=str,
)
def test_smoke_vectors_tell_a_unit_from_its_neighbours(scheme, unit, changes):
    signature, batch = smoke(scheme, {"accumulator": unit})
    pool, fields = fitting.Observed(signature, batch.data, batch.data["values"][:, 0]), signature.unit
    for name, values in changes.items():
        for value in values:
            other = fitting.as_unit(fitting.fields_of(fields) | {name: value}, signature)
            assert pool.misses(other).any(), (name, value)


def write(refquant, folder, *options):
    done = refquant("vectors", *options, "--op", "dot", "--level", "smoke", "--out", folder)
    assert done.status == 0, done.err
    return folder


@pytest.mark.parametrize(
    "line",
    [
        "float16 --accumulator h100 --flags --no-addend",
        "mxfp8_e4m3 --second mxfp4 --lanes 96 --output bfloat16 --rounding toward_zero --reverse-lanes",
        "e5m2 --output integer --sum-bits 73 --element-per-line --c-header --lines",
    ],
)
@pytest.mark.sample(short=1)
def test_a_set_of_each_form_verifies_and_fits_the_schema(refquant, tmp_path, line):
    folder = write(refquant, tmp_path / "set", *line.split(), "--json")
    data = json.loads((folder / "vectors.json").read_text())
    jsonschema.validate(
        data | {"vectors": data["vectors"][::50]}, json.loads((ROOT / "spec/vectors/schema.json").read_text())
    )
    names = [name for name, field in data["fields"].items() if field["role"] != "operand"]
    dumps = [word for name in names for word in (f"--{name}", folder / f"{name}.hex")]
    assert refquant("verify", folder, *dumps).out.startswith("PASS")
    words = (folder / f"{names[0]}.hex").read_text().split()
    words[7] = f"{int(words[7], 16) ^ 1:x}"
    (tmp_path / "bad.hex").write_text("\n".join(words))
    done = refquant("verify", folder, dumps[0], tmp_path / "bad.hex", *dumps[2:])
    assert done.status == 1 and "1 wrong" in done.out and "bug" not in done.out


def test_a_sum_is_not_compared_under_its_flag_but_the_flag_is(refquant, tmp_path):
    folder = write(refquant, tmp_path / "set", "e4m3", "--output", "integer", "--sum-bits", 43)
    sums, flags = ((folder / name).read_text().split() for name in ("sum.hex", "special.hex"))
    garbage = ["x" if flag == "1" else word for word, flag in zip(sums, flags, strict=True)]
    (tmp_path / "sum").write_text("\n".join(garbage))
    (tmp_path / "never").write_text("0\n" * len(flags))
    assert (
        refquant("verify", folder, "--sum", tmp_path / "sum", "--special", folder / "special.hex").status == 0
    )
    done = refquant("verify", folder, "--sum", tmp_path / "sum", "--special", tmp_path / "never")
    assert done.status == 1 and f"special is missing in {flags.count('1')} of" in done.out
    done = refquant("verify", folder, "--sum", tmp_path / "sum", "--special", tmp_path / "never", "--ulps", 1)
    assert done.status == 2 and "an integer sum has one right answer" in done.err


def test_a_manifest_with_another_unit_is_not_blamed_on_the_design(refquant, tmp_path):
    folder = write(refquant, tmp_path / "set", "float16", "--accumulator", "h100")
    manifest = json.loads((folder / "manifest.json").read_text())
    data = smoke("float16", {"accumulator": "h100"})[1].data
    a, b = (data[name][:, None].view(np.float16) for name in ("a_codes", "b_codes"))
    c = data["addend"][:, None].view(np.float32)
    found = rq.matmul(a, b, rq.get_accumulator("h100").replace(bits=24), addend=c, backend="numpy")
    (tmp_path / "dump").write_text("".join(f"{word:08x}\n" for word in found.view(np.uint32).ravel()))
    for change, status, words in (
        ({"bits": 20}, 1, "not what its manifest describes"),
        ({"rows": [{"bits": 20}]}, 2, "must be one row"),
        ({"inputs": ["mine.toml"]}, 2, "only built-in formats"),
    ):
        edited = manifest | {"accumulator": manifest["accumulator"] | change}
        (folder / "manifest.json").write_text(json.dumps(edited))
        done = refquant("verify", folder, "--values", tmp_path / "dump")
        assert done.status == status and words in done.out + done.err and "explains" not in done.out


@pytest.mark.long
def test_a_bound_passes_a_window_that_no_distance_in_ulps_does(refquant, tmp_path):
    folder = write(refquant, tmp_path / "set", "mxfp8_e4m3")
    signature, batch = smoke("mxfp8_e4m3", {})
    found = results.values(signature, batch.data, rq.Accumulator("mine", bits=26))
    (tmp_path / "dump").write_text("".join(f"{word:08x}\n" for word in found))
    verify = "verify", folder, "--values", tmp_path / "dump", "--limit", 0
    assert "by more than 2^-20 of the largest term" in refquant(*verify, "--bound", 20).out
    assert refquant(*verify, "--bound", 27).status == refquant(*verify, "--ulps", 10**6).status == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("mxfp4 --accumulator h100", "does not take e2m1"),
        ("float16 --accumulator h100 --output bfloat16", "it gives float32 or float16"),
        ("float16 --op encode", "for the ops dot and matmul only"),
        ("float16 --output integer", "formats of up to 8 bits"),
        ("float16 --input float16", "its result's type is --output"),
        ("tf32", "unknown format"),
        ("e4m3 --op encode --accumulator h100", "op encode has no use for --accumulator"),
        ("e4m3 --op dot --output integer --sum-bits 41", "at least 42"),
        ("e4m3 --op dot --output integer --accumulator h100", "--accumulator has no use"),
        ("e4m3 --op dot --output integer --flags", "--flags has no use with an integer sum"),
        ("e4m3 --op dot --sum-bits 43", "without --output integer"),
        ("e4m3 --op dot --rounding stochastic", "unknown rounding"),
        ("e4m3 --op dot --no-saturate", "would have no effect"),
        ("e4m3 --op dot --stream 1", "stream 1 has no vectors"),
        ("e4m3 --op dot --lanes 0", "at least 1"),
        ("e4m3 --accumulator h100 --lanes 65537", "at most 65536"),
    ],
)
def test_a_form_that_cannot_be_is_refused(refquant, tmp_path, line, message):
    done = refquant("vectors", *line.split(), "--out", tmp_path / "set")
    assert done.status == 2 and message in done.err and not list(tmp_path.iterdir())


def test_measured_tags_let_a_unit_leave_out_what_it_lacks():
    left_out = ["subnormal", "overflow", "underflow", "nan", "infinity"]
    options = {"accumulator": "h100", "level": "smoke", "flags": True, "packed": False}
    vectors = list(rq.golden_vectors("bfloat16", exclude_tags=left_out, **options))
    exponents = np.array([v["a_codes"] + v["b_codes"] for v in vectors]) & 0x7FFF
    assert len(vectors) > 300 and {v["flags"] for v in vectors} == {0, 1}
    assert ((exponents == 0) | ((exponents >= 0x80) & (exponents < 0x7F80))).all()


@pytest.mark.parametrize("scheme", ["e2m1", "e4m3", "e5m2", "int8", "int8_q6"])
def test_integer_sums_need_their_whole_width(scheme):
    signature, batch = smoke(scheme, {"output": "integer"})
    sums, special = results.integer_sums(signature, batch.data)
    finite = [n for n, flag in zip(sums, special, strict=True) if not flag]
    assert max(finite).bit_length() == signature.sum_bits - 1 - (
        scheme == "int8_q6"
    )  # no cast gives its -128
    assert (-min(finite)).bit_length() >= signature.sum_bits - 2
