"""Each tag is paired with named faults of the kind that it claims to catch. Random tags fail the pairing."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from refquant.conformance.calling import answer
from refquant.files import LazyTensor
from refquant.vectors.operations import make_signature
from refquant.vectors.products import results
from refquant.vectors.sample import sampled_batches
from refquant.vectors.stream import batches
from refquant.vectors.tags import TAGS
from tests.faulty import FAULTS, STAGE_FAULTS, correct
from tests.faulty.records import Faults, replaced, word
from tests.faulty.sound import F32, value_table
from tests.vectors.targets import stream

# Every vector that shows one of these faults has the tag.
ALWAYS = {
    "code": ["dequantize-reads-the-nan-code-as-480"],
    "sticky": ["cast-sticky-bit-misses-a-middle-bit"],
    "overflow": ["cast-clamps-only-from-480", "element-overflow-carries-into-the-sign"],
    "underflow": ["cast-rounds-subnormals-twice", "cast-flushes-subnormal-results"],
    "subnormal": ["cast-flushes-float16-subnormals", "input-subnormals-are-flushed"],
    "zero": ["cast-takes-the-sign-from-a-comparison"],
    "nan": ["cast-saturates-nan", "amax-skips-nan"],
    "infinity": ["cast-takes-infinity-for-nan", "amax-skips-infinity"],
    "scale-floor": ["scale-wraps-below-zero", "nvfp4-dequantize-reads-subnormal-scales-as-normal"],
    "scale-ceiling": ["scale-stops-at-code-253", "largest-block-scale-is-read-as-nan"],
    "zero-block": ["scale-of-a-zero-block-is-one"],
    "range-end": ["element-multiplier-overflows", "element-loses-the-inverse-of-scale-code-254"],
    "row": ["all-rows-share-one-amax"],
    "real": ["pruned-blocks-are-left-compacted"],
}
# The tag makes one of these likelier. It says what a vector was built for, and others show the fault by luck.
LIKELIER = {
    "code": ["element-never-takes-one-code"],
    "tie": ["cast-ties-away", "element-ties-away"],
    "sticky": ["element-sticky-bit-misses-a-middle-bit"],
    "binade": ["cast-loses-the-longest-carry", "scale-is-one-too-small-at-a-power-of-two"],
    "underflow": ["element-shift-count-wraps-at-32"],
    "lane": ["upper-lanes-are-not-checked-for-specials", "amax-drops-opposite-neighbours"],
    "scale-step": ["scale-comparison-misses-the-lowest-bit", "scale-rounds-a-float32-logarithm-up"],
    "zero-block": ["scale-of-a-zero-block-is-zero-and-divides"],
    "order": [
        "element-multiplies-by-the-reciprocal-of-the-scale",
        "nvfp4-dequantize-applies-the-global-scale-last",
    ],
    "global": ["global-scale-is-ignored", "nvfp4-dequantize-divides-by-the-global-scale"],
    "cancellation": ["dot-accumulates-in-float64"],
    "random": ["dequantize-has-crosstalk-between-lanes"],
    "window": ["dot-keeps-one-bit-more"],
    "floor": ["dot-has-no-floor"],
    "step": ["dot-takes-longer-steps"],
    "min-max": ["minimum-starts-from-zero"],
    "zero-point": ["half-zero-point-ties-away"],
    "search": ["errors-are-added-backward"],
    "transform": ["sums-are-taken-in-float64", "runs-of-two-elements-skip-the-transform"],
}
OTHER_UNITS = {
    "dot-keeps-one-bit-more": {"bits": 26},
    "dot-has-no-floor": {"floor": None},
    "dot-takes-longer-steps": {"step": 17},
}
TIMES_LIKELIER = 3
CHANCE = 1e-6

OWN_FAULTS = fault = Faults()


@fault.dequantize("mxfp8_e4m3", "product", [0x7F], 0x7F)
def dequantize_reads_the_nan_code_as_480(good, q, s, g):
    return replaced(q, np.isnan(q), 480) * s


@fault.quantize("mxfp8_e4m3", "cast", [256, 5 * 2.0**-9])
def element_never_takes_one_code(good, y):
    return replaced(good.cast(y), good.cast(y) == 5, 4)


@fault.dequantize("nvfp4", "scale_value", [0x1], 0x7E, 1)
def largest_block_scale_is_read_as_nan(good, scales):
    return good.scale_value(replaced(scales, scales == 0x7E, 0x7F))


@fault.encode("e4m3", "encode", np.inf)
def cast_takes_infinity_for_nan(good, x):
    return good.encode(replaced(x, np.isinf(x), np.nan))


@fault.quantize("mxfp4", "cast", [4, word(0x40200100)])
def element_sticky_bit_misses_a_middle_bit(good, y):
    return good.cast((y.view(np.uint32) & 0xFFFFFEFF).view(F32))


@fault.encode("e4m3", "encode", word(0x3FFFFFFF))
def cast_loses_the_longest_carry(good, x):
    """The one that runs through the whole significand and into the exponent."""
    return good.encode(replaced(x, ~x.view(np.uint32) << 9 == 0, x / 2))


@fault.quantize("mxfp4", "is_finite", [1] * 31 + [np.inf])
def upper_lanes_are_not_checked_for_specials(good, blocks):
    return good.is_finite(blocks[..., :24])


@fault.quantize("mxfp4", "amax", [4, -4, 1])
def amax_drops_opposite_neighbours(good, blocks):
    """The first rank of comparators passes on neither of two lanes that differ in sign alone."""
    return good.amax(replaced(blocks, blocks == -blocks[..., np.arange(32) ^ 1], 0))


@fault.quantize("nvfp4", "global_scale", [7])
def global_scale_is_ignored(good, x):
    return F32(1)


@fault.dequantize("mxfp4", "product", [0xB, 0x2], 0x7F)
def dequantize_has_crosstalk_between_lanes(good, q, s, g):
    """It needs two unrelated codes side by side, which no directed vector aims at."""
    return replaced(q, (q == 1) & (np.roll(q, 1, -1) == -1.5), -q) * s


@fault.quantize("mxfp4", "cast", [4, 0, 1, 0] * 8)
def pruned_blocks_are_left_compacted(good, y):
    """A path for 2:4 sparsity, which only a pruned model takes, forgets where the zeros were."""
    zeros = (y == 0).reshape(*y.shape[:2], 8, 4)
    order = np.argsort(zeros, axis=-1, kind="stable")
    compacted = np.take_along_axis(y.reshape(zeros.shape), order, -1).reshape(y.shape)
    return good.cast(replaced(y, (zeros.sum(axis=-1) == 2).all(axis=-1, keepdims=True), compacted))


BY_NAME = {fault.name: fault for fault in (*FAULTS, *OWN_FAULTS, *STAGE_FAULTS)}


def pruned_weights():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((512, 4), np.float32) * (rng.random((512, 4)).argsort(axis=1) < 2)
    return LazyTensor("pruned", (16, 128), x.dtype, Path(), values=x.reshape(16, 128))


def float64_accumulator_errs(batch):
    """Where adding the terms in turn gives another float32 than their exact sum. Each fits a float64."""
    a, b = (
        value_table("e5m2")[batch.data[f"{side}_codes"]].astype(np.float64)
        * value_table("e8m0")[batch.data[f"{side}_scales"]]
        for side in "ab"
    )
    with np.errstate(all="ignore"):
        terms = np.hstack([a * b, batch.typed("addend")])
        terms[~np.isfinite(terms).all(axis=1)] = 0
        return np.float32(terms.cumsum(axis=1)[:, -1]) != np.float32([math.fsum(row) for row in terms])


@dataclass(frozen=True)
class Evidence:
    """For each vector: whether a fault shows on it, whether its part is a random one, and its tags."""

    shows: np.ndarray
    drawn: np.ndarray
    tagged: dict


def tags_of(found):
    return {tag: np.concatenate([batch.tagged(tag) for batch in found]) for tag in TAGS}


@cache
def evidence(name):
    """On the standard vectors, and for the fault of a pruned model on that model's blocks too."""
    if name == "dot-accumulates-in-float64":
        found = stream("mxfp8_e5m2", "dot")
        shows = map(float64_accumulator_errs, found)
    elif name in OTHER_UNITS:
        signature = make_signature("bfloat16", accumulator="h100", lanes=32)
        found, other = list(batches(signature)), signature.unit.replace(**OTHER_UNITS[name])
        shows = (
            results.values(signature, batch.data, other) != batch.data["values"][:, 0] for batch in found
        )
    else:
        fault = BY_NAME[name]
        found = stream(fault.scheme, fault.op, fault.input)
        if name in ALWAYS["real"]:
            found = [*found, *sampled_batches([pruned_weights()], make_signature(fault.scheme))]
        shows = (differs(fault, batch) for batch in found)
    drawn = [np.full(len(batch), batch.name.startswith("random")) for batch in found]
    return Evidence(np.concatenate(list(shows)), np.concatenate(drawn), tags_of(found))


def differs(fault, batch):
    right, given = answer(correct(fault.scheme, fault.op), batch), answer(fault.function, batch)
    return np.any([(right[field] != given[field]).any(axis=1) for field in right], axis=0)


def chance(shows, tagged):
    """Chernoff's bound on the chance that as many tags, placed at random, cover as much of the fault."""
    hits, count, share = (shows & tagged).sum(), shows.sum(), tagged.mean()
    if hits <= count * share:
        return 1
    cells = (hits, count * share), (count - hits, count * (1 - share))
    return math.exp(-sum(seen * math.log(seen / expected) for seen, expected in cells if seen))


def objections(tag, choose):
    """Why the vectors that `choose` picks, given those of each tag, cannot be the ones with this tag."""
    for name in ALWAYS.get(tag, ()):
        found = evidence(name)
        shows, tagged = found.shows, choose(found.tagged)
        if (shows & ~tagged).any() or chance(shows, tagged) > CHANCE:
            yield f"{name}: {counts(shows, tagged)}"
    for name in LIKELIER.get(tag, ()):
        found = evidence(name)
        # Random vectors claim every kind of fault, so the directed ones are compared among themselves.
        compared = ~found.drawn | (tag == "random")
        shows, tagged = found.shows[compared], choose(found.tagged)[compared]
        if chance(shows, tagged) > CHANCE or shows[tagged].mean() < TIMES_LIKELIER * shows[~tagged].mean():
            yield f"{name}: {counts(shows, tagged)}"
    if tag == "sweep":
        # It claims any fault at all, so the hardest: one that is wrong for a single input, whichever that is.
        found = stream("e4m3", "encode", "float16")
        swept = np.concatenate([batch.data["input"] for batch in found])[choose(tags_of(found))]
        if not np.array_equal(np.sort(swept.ravel()), np.arange(2**16)):
            yield "cast-is-wrong-for-one-input: these are not the float16 inputs, once each"


def counts(shows, tagged):
    sides = [f"{(shows & side).sum()} of {side.sum()}" for side in (tagged, ~tagged)]
    return f"it shows on {sides[0]} vectors with the tag, and on {sides[1]} without"


def test_every_tag_is_paired():
    assert {*ALWAYS, *LIKELIER, "sweep"} == set(TAGS)


def each_tag(test):
    """The streams of a search, of rows and of a transform take seconds."""
    short = pytest.mark.matrix(short=lambda tag: tag not in ("search", "row", "transform"))
    return pytest.mark.parametrize("tag", TAGS)(short(test))


@each_tag
@pytest.mark.sample(short=5)
def test_a_tag_marks_the_vectors_that_show_its_faults(tag):
    assert list(objections(tag, lambda tagged: tagged[tag])) == []


@each_tag
@pytest.mark.sample(short=5)
def test_each_fault_rejects_shuffled_random_and_constant_tags(tag):
    rng, faults = np.random.default_rng(0), len(ALWAYS.get(tag, []) + LIKELIER.get(tag, [])) or 1
    shuffled = [lambda tagged: rng.permutation(tagged[tag])] * 5
    tossed = [lambda tagged, p=p: rng.random(len(tagged[tag])) < p for p in (0, 0.01, 0.5, 0.99, 1)]
    for choose in shuffled + tossed:
        assert len(list(objections(tag, choose))) == faults


@each_tag
def test_no_other_tag_would_do(tag):
    passing = {other for other in TAGS if not any(objections(tag, lambda tagged, k=other: tagged[k]))}
    assert passing == {tag}
