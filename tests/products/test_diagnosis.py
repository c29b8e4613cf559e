"""The causes that `verify` names for a dot unit. Faulty units are made through the public `matmul`."""

import math

import numpy as np
import pytest

import refquant as rq
from refquant.compare.tally import Tally
from refquant.diagnosis.causes import diagnose
from refquant.vectors.batch import Batch
from refquant.vectors.operations import make_signature
from refquant.vectors.stream import batches

B200 = rq.get_accumulator("b200_f8f6f4")


def computed(data, unit=B200):
    a, b = (
        rq.QuantizedTensor.from_codes(data[f"{x}_codes"][:, None], data[f"{x}_scales"][:, None], "mxfp8_e4m3")
        for x in "ab"
    )
    addend = data["addend"].view(np.float32)[:, None]
    return rq.matmul(a, b, unit, addend=addend, backend="numpy").view(np.uint32).reshape(-1)


def diagnosis(target, **options):
    signature = make_signature("mxfp8_e4m3", op="dot", **{"accumulator": B200, "lanes": 64} | options)
    batch, tally = Batch.join(list(batches(signature, "smoke"))), Tally(signature)
    tally.add(
        batch,
        {signature.results[0].name: target({k: v.copy() for k, v in batch.data.items()})}
        | {f.name: batch.data[f.name] for f in signature.results[1:]},
    )
    diagnose(tally)
    assert not tally.passed and "bug" not in "".join(tally.diagnosis)
    return tally.diagnosis


def causes(lines):
    return [line.partition(" (explains ")[0] for line in lines if "(explains " in line]


@pytest.mark.matrix(short=lambda changes: "flush" not in changes)
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bits": 24}, "24 bits are kept, not 25"),
        ({"step": 16}, "a step adds 16 products, not 32"),
        ({"floor": -130}, "the window's floor is at exponent -130, not -133"),
        ({"rounding": "ties_even"}, "results are rounded ties_even, not toward_zero"),
        ({"zero": "exact"}, "an exact zero is +0, and underflow keeps its sign"),
        ({"nan": "quiet"}, "a NaN has only its quiet bit set"),
        ({"promote": 64}, "each 64 or more products are summed from zero, and then added to c"),
        ({"flush": True}, "subnormal operands and results are flushed to zero"),
        ({"bits": 24, "floor": None}, "24 bits are kept, not 25; the window has no floor at exponent -133"),
        ({"bits": None, "floor": None}, "no term is cut to a window of 25 bits"),
        ({"bits": 13, "keep": 13}, "13 bits are kept, not 25; results have 13 fraction bits, not 23"),
    ],
    ids=str,
)
@pytest.mark.sample(short=2, long=5)
def test_another_accumulator_is_named(changes, cause):
    assert causes(diagnosis(lambda data: computed(data, B200.replace(**changes)))) == [cause]


def edited(name, where, change, unit=B200):
    def target(data):
        data[name][:, where] = change(data[name], data[name][:, where])
        return computed(data, unit)

    return target


def without(lanes, unit=B200):
    def target(data):
        data["a_codes"][:, lanes] = data["b_codes"][:, lanes] = 0
        return computed(data, unit)

    return target


def block(data, number, addend):
    """The operands of one of the two steps."""
    lanes, one = np.s_[:, 32 * number : 32 * number + 32], np.s_[:, number : number + 1]
    found = {name: data[name][lanes if "codes" in name else one] for name in data if name[1] == "_"}
    return found | {"addend": addend.reshape(-1, 1)}


def backwards(data):
    return computed(block(data, 0, computed(block(data, 1, data["addend"]))))


FAULTS = {
    "the steps are taken from the last to the first": backwards,
    "lane 31 is left out": without([31]),
    "lanes 48 to 63 are left out": without(range(48, 64)),
    "lane 5 is left out; 24 bits are kept, not 25": without([5], B200.replace(bits=24)),
    "lane 9 is subtracted": edited("b_codes", 9, lambda _, x: x ^ 0x80),
    "bit 0 of b's codes is stuck at 0 in lane 2": edited("b_codes", 2, lambda _, x: x & 0xFE),
    "lane 7 takes a's element from lane 6": edited("a_codes", 7, lambda codes, _: codes[:, 6]),
    "the addend is left out": edited("addend", 0, lambda _, x: 0),
    "in b, every block takes the scale of the first": edited("b_scales", 1, lambda scales, _: scales[:, 0]),
    "results are 2 vectors late": lambda data: np.roll(computed(data), 2),
    "bit 0 of the result is stuck at 1": lambda data: computed(data) | 1,
}


@pytest.mark.parametrize("cause", FAULTS)
@pytest.mark.sample(short=2, long=6)
def test_a_miswiring_is_named(cause):
    assert causes(diagnosis(FAULTS[cause])) == [cause]


def test_a_lane_is_missed_in_an_integer_sum():
    def target(data):
        a, b = (np.nan_to_num(rq.decode(data[f"{x}_codes"], "e4m3").astype(float)) * 2**9 for x in "ab")
        return (a * b)[:, 1:].sum(axis=1).astype(np.int64) % 2**43

    assert causes(diagnosis(target, accumulator=None, output="integer")) == ["lane 0 is left out"]


def only_when_negative(data):
    data["a_codes"][:, 31] *= data["a_codes"][:, 31] < 0x80
    return computed(data)


def narrower_when_c_is_odd(data):
    return np.where(data["addend"][:, 0] & 1, computed(data, B200.replace(bits=24)), computed(data))


def zero_when_small(data):
    """No flush of subnormals, though it gives that fault's zeros."""
    found = computed(data)
    return np.where(found & 0x7FFFFFFF < 0x10000000, 0, found)


def addend_in_a_step_of_its_own(data):
    sums = computed(data | {"addend": 0 * data["addend"]}).view(np.float32)[:, None, None]
    unit, c = B200.table[0].replace(inputs=[], scales=[]), data["addend"].view(np.float32)[:, None]
    return (
        rq.matmul(sums, np.ones((1, 1), np.float32), unit, addend=c, backend="numpy").view(np.uint32).ravel()
    )


LIKE_KNOWN = [only_when_negative, narrower_when_c_is_odd, zero_when_small, addend_in_a_step_of_its_own]


@pytest.mark.parametrize("target", LIKE_KNOWN)
@pytest.mark.long
def test_a_fault_that_is_only_like_a_known_one_gets_no_cause(target):
    lines = diagnosis(target)
    assert causes(lines) == [] and lines[0].startswith("cause not found") and "smallest case" in lines[-1]


def twos_complement(data):
    """One fused step of 32 lanes in Python's integers, whose shifts round toward minus infinity."""
    found = computed(data)
    a, b = (rq.decode(data[f"{x}_codes"], "e4m3").astype(float) for x in "ab")
    scales = data["a_scales"][:, 0].astype(int) + data["b_scales"][:, 0] - 254
    exponents = sum(np.maximum(np.frexp(x)[1] - 1, -6) for x in (a, b)) + scales[:, None]
    for row in np.flatnonzero(found & 0x7FFFFFFF != 0x7FFFFFFF):
        c = data["addend"][row].view(np.float32).item()
        if math.isfinite(c):
            products = a[row] * b[row] * 2.0 ** scales[row]
            top = max([-133, *exponents[row][products != 0], *[max(math.frexp(c)[1] - 1, -126)] * (c != 0)])
            total = sum(math.floor(x * 2.0 ** (25 - top)) for x in (*products, c)) * 2.0 ** (top - 25)
            place = 2.0 ** (max(math.frexp(total)[1] - 1, -126) - 23)
            with np.errstate(over="ignore"):
                found[row] = np.float32(math.trunc(total / place) * place).view(np.uint32)
    return found


def test_a_cut_that_no_record_has_is_named():
    due = "terms are cut toward minus infinity, as a shift in two's complement does"
    assert causes(diagnosis(twos_complement, lanes=32)) == [due]


def test_a_narrow_integer_sum_is_named():
    def target(data):
        a, b = (np.nan_to_num(rq.decode(data[f"{x}_codes"], "e4m3").astype(float)) * 2**9 for x in "ab")
        return ((a * b).sum(axis=1).astype(np.int64) << 23 >> 23) % 2**42

    assert causes(diagnosis(target, accumulator=None, output="integer", lanes=32)) == [
        "the sum wraps at 41 bits"
    ]
