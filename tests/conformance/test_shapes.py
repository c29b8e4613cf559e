"""Functions that are right in small calls and wrong in others, often in one position only."""

from collections import defaultdict

import numpy as np
import pytest

from refquant.conformance import shapes
from refquant.conformance.filling import SWEPT_ELEMENTS
from refquant.conformance.run import conform
from refquant.conformance.targets import CallableTarget
from refquant.errors import InvalidValueError
from refquant.recipes import catalog
from refquant.vectors.operations import make_signature
from tests.conformance.support import TYPES, report, right, whole_blocks
from tests.faulty.sound import RECIPES, implementation, quietly
from tests.helpers import DATA, bits

pytestmark = pytest.mark.usefixtures("no_diagnosis")


def faulty_unit(scheme, fault):
    """The sound implementation with one step changed, in every position."""
    unit = implementation(scheme)
    cast = getattr(unit, "element", unit)
    signed, decode = cast.signed, cast.decode
    if fault in ("ties away", "ties to zero"):
        cast.nearest = lambda size: np.searchsorted(
            cast.midpoints, size, "right" if "away" in fault else "left"
        )
    elif fault == "truncation":
        cast.nearest = lambda size: np.searchsorted(cast.magnitudes, size, "right") - 1
    elif fault == "lost sign":
        cast.signed, cast.decode = (
            lambda code, negative: signed(code, False),
            lambda codes: abs(decode(codes)),
        )
    elif fault.startswith("stale"):
        axis, value = int(fault.endswith("left")), unit.scale_value
        unit.scale_value = lambda scales: np.roll(value(scales), 1, axis)
    elif fault.startswith("amax"):
        amax, lane = unit.amax, {"first": 0, "last": -1}[fault.split()[-1]]
        unit.amax = lambda blocks: amax(np.delete(blocks, lane, axis=-1))
    return unit


def first(result):
    return result[0] if isinstance(result, tuple) else result


def unseen(scheme, op, dtype, kind):
    """The faults and shapes of call with positions in which no call would show that fault, and how many."""
    good, calls = right(scheme, op, dtype), defaultdict(list)
    grids = shapes.grids(make_signature(scheme, op=op, dtype=dtype), kind, "smoke", False)
    # An element that is alone in its block cannot be just any tie.
    wanted = {
        g.shape(g.signature.operands[0]) for g in grids if not 0 < g.short[1] == g.signature.shape[-1] - 1
    }

    def record(*arguments):
        if arguments[0].shape in wanted:
            calls[arguments[0].shape].append(arguments)
        return good(*arguments)

    assert not report(record, scheme, op=op, dtype=dtype, shapes=["none", kind])
    assert set(calls) == wanted
    faults = ["lost sign"] + ["ties away", "ties to zero", "truncation"] * (not op.startswith("de"))
    if scheme in RECIPES:
        faults += ["stale from above", "stale from the left"]
        faults += ["amax without the first", "amax without the last"] * (
            op != "dequantize" and kind == "large"
        )
    found = {}
    for shape, made in calls.items():
        expected = [good(*arguments) for arguments in made]
        for fault in faults:
            unit = faulty_unit(scheme, fault)
            bad, seen = right(scheme, op, dtype, unit), np.zeros(shape, bool)
            for arguments, wanted_result in zip(made, expected, strict=True):
                seen |= bits(first(bad(*arguments))) != bits(first(wanted_result))
            if fault.startswith(("stale", "amax")):
                seen = unit.split(whole_blocks(seen, scheme)).any(axis=-1)
                if fault.startswith("stale"):  # the first blocks have no such neighbour
                    seen = np.delete(seen, 0, int(fault.endswith("left")))
            found[fault, shape] = int((~seen).sum())
    return {key: count for key, count in found.items() if count}


@pytest.mark.parametrize(
    ("scheme", "op", "dtype", "kind"),
    [
        ("e2m1", "encode", "float16", "large"),
        ("e4m3", "decode", "float32", "large"),
        ("mxfp4", "quantize", "bfloat16", "large"),
        ("nvfp4", "fake_quantize", "float32", "large"),
        ("nvfp4", "dequantize", "float16", "large"),
        ("fp8_row", "quantize", "float16", "large"),
        ("mxfp4", "quantize", "float32", "ragged"),
    ],
)
@pytest.mark.matrix(short=lambda op: op == "decode")
@pytest.mark.sample(long=1)
def test_every_position_holds_a_case_for_each_fault(scheme, op, dtype, kind):
    assert unseen(scheme, op, dtype, kind) == {}


PATHS = {
    "aligned": lambda rows, columns: rows % 128 == columns % 128 == 0,
    "tall": lambda rows, columns: rows > 256,
    "wide": lambda rows, columns: columns > 4096,
    "tall and wide": lambda rows, columns: rows > 256 and columns > 4096,
}
PLACES = {
    "last row": np.s_[-1],
    "last column": np.s_[:, -1],
    "last element": np.s_[-1, -1],
    "a tile's corner": np.s_[127:128, 127:128],
}


def planted(scheme, op, dtype, fault, applies, place):
    """Right, but for `place` in the calls that the fault applies to."""
    good, bad = right(scheme, op, dtype), right(scheme, op, dtype, faulty_unit(scheme, fault))

    def function(x, *others):
        result = good(x, *others)
        if applies(x):
            first(result)[place] = first(bad(x, *others))[place]
        return result

    return function


@pytest.mark.parametrize(
    ("scheme", "op", "dtype", "fault", "path", "place"),
    [
        ("mxfp4", "quantize", "float32", "ties away", "aligned", "a tile's corner"),
        ("mxfp4", "quantize", "bfloat16", "lost sign", "wide", "last element"),
        ("mxint8", "quantize", "float16", "truncation", "tall", "last element"),
        ("nvfp4", "quantize", "bfloat16", "ties away", "tall and wide", "last element"),
        ("nvfp4_2d", "fake_quantize", "float32", "ties to zero", "wide", "last column"),
        ("fp8_1x128", "quantize", "float16", "amax without the last", "tall", "last row"),
        ("fp8_tensor", "quantize", "bfloat16", "ties away", "tall and wide", "last element"),
        ("fp8_row", "dequantize", "float32", "stale from above", "tall", "last element"),
        ("mxfp8_e4m3", "dequantize", "bfloat16", "stale from the left", "aligned", "a tile's corner"),
    ],
)
@pytest.mark.matrix(short=lambda path: path == "aligned")
def test_a_fault_on_one_path_and_in_one_place_is_caught(scheme, op, dtype, fault, path, place):
    level = "standard" if scheme == "nvfp4" else "smoke"
    function = planted(scheme, op, dtype, fault, lambda x: PATHS[path](*x.shape), PLACES[place])
    assert report(function, scheme, op=op, dtype=dtype, level=level).startswith("FAIL")


def test_the_report_names_the_call_and_the_place():
    function = planted("mxfp4", "quantize", "float32", "lost sign", lambda x: len(x) == 128, np.s_[127, 5])
    assert not report(function, "mxfp4", shapes=["none"])
    text = report(function, "mxfp4")
    assert "wrong in a call of shape 128 x 128" in text
    assert "1 codes differ, in rows 127 to 127 and columns 5 to 5" in text


@pytest.mark.parametrize("fault", ["first", "last", "last column", "no g"])
@pytest.mark.matrix(short=lambda fault: fault == "last")
def test_a_wrong_global_scale_on_one_path_is_caught(fault):
    unit, good = implementation("nvfp4"), implementation("nvfp4")
    kept = {"first": np.s_[1:], "last": np.s_[:-1], "no g": np.s_[:]}

    def global_scale(x):
        if not PATHS["aligned"](*x.shape):
            return good.global_scale(x)
        seen = x[:, :-1] if fault == "last column" else x.ravel()[kept[fault]]
        return np.float32(1) if fault == "no g" else good.global_scale(seen)

    unit.global_scale = global_scale
    assert "in a call of shape 128 x 128" in report(lambda x: quietly(unit.quantize)(x)[:2], "nvfp4")


@pytest.mark.parametrize("scheme", ["nvfp4", "fp8_1x128", "fp8_row", "fp8_tensor"])
@pytest.mark.matrix(short=lambda scheme: scheme == "fp8_1x128")
def test_a_reciprocal_on_one_path_is_caught(scheme):
    unit = implementation(scheme)
    unit.scaled = lambda blocks, s, g: blocks * (1 / np.where(s == 0, np.inf, s * (g or 1)))
    good, bad = right(scheme, "quantize"), right(scheme, "quantize", unit=unit)
    assert "in a call of shape" in report(lambda x: (bad if PATHS["aligned"](*x.shape) else good)(x), scheme)


@pytest.mark.parametrize("lane", [5, 18, 30])
@pytest.mark.matrix(short=lambda lane: lane == 5)
def test_one_block_that_misses_any_lane_is_caught(lane):
    good = right("mxfp4", "quantize")

    def quantize(x):
        codes, scales = good(x)
        if x.shape == (128, 128):
            scales[77, 0] = good(np.where(np.arange(32) == lane, 0, x[77:78, :32]))[1][0, 0]
        return codes, scales

    assert "1 scales differ, in rows 77 to 77" in report(quantize, "mxfp4")


def test_a_cast_that_does_not_saturate_its_last_element_is_caught():
    def encode(x):
        codes = right("e4m3", "encode")(x)
        codes[-1] |= len(x) > 10**5 and abs(x[-1]) > 500
        return codes

    assert "1 codes differ, at indices" in report(encode, "e4m3")


@pytest.mark.parametrize(
    ("scheme", "op", "axis", "fault"),
    [
        ("mxfp4", "quantize", 1, "ties away"),
        ("nvfp4_2d", "quantize", 0, "ties away"),
        ("nvfp4_2d", "dequantize", 1, "lost sign"),
        ("fp8_128x128", "fake_quantize", 0, "truncation"),
        ("fp8_128x128", "quantize", 1, "lost sign"),
    ],
)
@pytest.mark.matrix(short=lambda scheme: scheme == "mxfp4")
def test_a_fault_in_a_short_last_block_needs_ragged(scheme, op, axis, fault):
    extent = RECIPES[scheme][1 + axis]
    function = planted(scheme, op, "float32", fault, lambda x: x.shape[axis] % extent, np.s_[-1, -1])
    assert not report(function, scheme, op=op, shapes=["none"])
    assert "in a call of shape" in report(function, scheme, op=op, shapes=["none", "ragged"])


def test_an_amax_that_misses_the_end_of_a_short_block_is_caught():
    def quantize(x):
        codes, scales = right("mxfp4", "quantize")(x)
        if x.shape[1] % 32 > 1:
            scales[-1, -1] = right("mxfp4", "quantize")(x[:, :-1])[1][-1, -1]
        return codes, scales

    assert "1 scales differ" in report(quantize, "mxfp4", shapes=["none", "ragged"])


@pytest.mark.parametrize(
    ("view", "misread"),
    [
        ("transposed", lambda x: x.ravel("K").reshape(x.shape)),
        ("with padded rows", lambda x: x if x.base is None else np.resize(x.base.ravel("K"), x.shape)),
        (
            "with a step between elements",
            lambda x: x if x.strides[1] != 2 * x.itemsize else x.base[:, : x.shape[1]],
        ),
        ("at an offset of one element", lambda x: x.base[:-1].reshape(x.shape) if x.ctypes.data % 8 else x),
    ],
)
def test_a_function_that_ignores_strides_needs_strided(view, misread):
    def quantize(x):
        return right("mxfp4", "quantize")(x if view != "transposed" and x.flags.f_contiguous else misread(x))

    assert not report(quantize, "mxfp4", shapes=["none"])
    assert f", {view}: " in report(quantize, "mxfp4", shapes=["none", "strided"])


def test_scales_are_strided_too():
    def dequantize(codes, scales):
        return right("mxfp4", "dequantize")(codes, scales.ravel("K").reshape(scales.shape))

    assert ", transposed: " in report(dequantize, "mxfp4", op="dequantize", shapes=["none", "strided"])


@pytest.mark.parametrize("scheme", ["e2m1", "mxfp4", "fp8_128x128"])
@pytest.mark.parametrize("wraps", [None, "reading", "writing"])
@pytest.mark.matrix(short=lambda scheme, wraps: scheme == "mxfp4" and wraps != "reading")
def test_an_index_that_wraps_needs_huge(monkeypatch, scheme, wraps):
    """Scaled down, with 2^20 for 2^31."""
    monkeypatch.setattr(shapes, "HUGE_ELEMENTS", 2**20)
    monkeypatch.setattr(shapes, "_PERIOD", (131, 512))
    op = "quantize" if scheme in RECIPES else "encode"

    def function(x):
        wrapped = np.arange(x.size) % 2**20
        result = right(scheme, op)(x.ravel()[wrapped].reshape(x.shape) if wraps == "reading" else x)
        if wraps == "writing":  # the end is right, and lands on the start as well
            first(result).flat[wrapped[2**20 :]] = first(result).ravel()[2**20 :]
        return result

    assert ("repeats one pattern" in (text := report(function, scheme, shapes=["none", "huge"]))) == bool(
        wraps
    )
    assert wraps or not text


def test_huge_is_refused_where_it_cannot_fit(monkeypatch):
    monkeypatch.setattr(shapes, "HUGE_ELEMENTS", 2**50)
    with pytest.raises(InvalidValueError, match="the huge shape needs"):
        report(right("mxfp4", "quantize"), "mxfp4", shapes=["huge"])


def test_a_pass_says_which_shapes_were_not_tried():
    target = CallableTarget("f", 0, right("e2m1", "decode"))
    done = conform(target, [make_signature("e2m1", op="decode")], level="smoke", shapes=["none,strided"])
    tried, others = done.notes
    assert tried.startswith("Shapes tried: strided (")
    assert all(words in others for words in ("not tried: large (", "; ragged (", "; huge (", "take 10.7 GB"))
    assert done.as_data()["results"][0]["shapes_tried"] == ("strided",)


ODD_BLOCKS = [(-1, 1), (2, -1, 8), (5, 3), 1, 48]


@pytest.mark.parametrize(
    ("turn", "scheme"), list(enumerate([*catalog(), DATA / "recipes" / "version1.toml", *ODD_BLOCKS]))
)
@pytest.mark.matrix(short=lambda scheme: scheme in ("nvfp4", "fp8_tensor"))
@pytest.mark.sample(long=10)
def test_the_reference_passes_on_every_kind_of_shape(monkeypatch, turn, scheme):
    """It gets whole tensors, and the suite works from single blocks. Ops and types take turns."""
    monkeypatch.setattr(shapes, "_LARGE_AT_SMOKE", ((3, 200), (130, 96)))
    monkeypatch.setattr(shapes, "_RAGGED", ((1, 1), (5, 100)))
    monkeypatch.setattr(shapes, "_STRIDED", ((5, 96),))
    monkeypatch.setattr(shapes, "_PERIOD", (5, 96))
    monkeypatch.setattr(shapes, "HUGE_ELEMENTS", 2**17)
    monkeypatch.setitem(SWEPT_ELEMENTS, "smoke", 2**15)
    scheme = catalog()["nvfp4"].replace(block=scheme) if scheme in ODD_BLOCKS else scheme
    op, dtype = ("fake_quantize", "quantize", "dequantize")[turn % 3], list(TYPES)[turn // 3 % 3]
    signature = make_signature(scheme, op=op, dtype=dtype)
    function = signature.op.on_backend(signature, "numpy")
    assert not report(function, scheme, op=op, dtype=dtype, strict=True, shapes=["ragged,strided,huge"])
