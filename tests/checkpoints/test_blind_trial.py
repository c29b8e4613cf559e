"""A sample of tools/audit_trial.py, with each kind of damage that it once missed."""

import numpy as np
import pytest

from .blind import sound
from .blind.running import audit, make_cases, random_weights
from .blind.schemes import BFLOAT16, SCHEMES, rounded


@pytest.mark.parametrize(
    ("scheme", "base", "damage"),
    [
        ("nvfp4", sound.plain, "codes all zero"),
        ("mxfp8", sound.searched, "scales tiny in some rows"),
        ("fp8-row", sound.plain, "codes zero in some columns"),
        ("fp8-block", sound.plain, "codes of a neighbour"),
        ("int4", sound.plain, "scales of a neighbour, in some rows"),
        ("int4", sound.plain, "codes all zero"),
        ("int4-zero-point", sound.plain, "zero points zero"),
        ("int4", sound.plain, "scales raised to a power of two"),
        ("fp8-tensor", sound.plain, "codes zero at the end"),
    ],
)
@pytest.mark.long
@pytest.mark.parametrize("kind", ["normal", "uneven"])
def test_the_damage_is_found_and_nothing_sound_is_blamed(scheme, base, damage, kind, tmp_path):
    rng = np.random.default_rng(1)
    x = random_weights(kind, (256, 384), rng)
    methods = (base, sound.columns_pruned, sound.rows_and_columns_rescaled, sound.rotated_in_runs)
    cases = [c for c in make_cases(SCHEMES[scheme], x, rng, methods, [base]) if c.damage in (None, damage)]
    blamed = [
        c.damage
        for c, found in zip(cases, audit(cases, x, tmp_path), strict=True)
        if found.verdict == "damaged"
    ]
    assert blamed == [case.damage for case in cases if case.damage] != []


@pytest.mark.parametrize("seed", range(3))
def test_zero_points_are_blamed_under_rescaled_columns_only_if_they_are_wrong(seed, tmp_path):
    rng = np.random.default_rng(seed)
    x = random_weights("uneven", (128, 256), rng)

    def rescaled(scheme, x, rng):
        return sound.plain(scheme, x * rng.lognormal(0, 0.3, x.shape[1]))

    wrong = ("zero points zero", "zero points of a neighbour", "zero points transposed")
    cases = make_cases(SCHEMES["int4-zero-point"], x, rng, [rescaled], [rescaled])
    others = {"codes negated", "codes without signs"}
    cases = [case for case in cases if case.damage in (None, *others, *wrong)]
    found = dict(zip((case.damage for case in cases), audit(cases, x, tmp_path), strict=True))
    assert found.pop(None).verdict != "damaged"
    assert {finding.verdict for finding in found.values()} == {"damaged"}
    blamed = {damage for damage, finding in found.items() if "zero points do not" in finding.notes[0]}
    assert blamed == found.keys() - others != set()


def test_one_factor_is_found_where_it_saturates_the_scales_of_some_rows(tmp_path):
    rng = np.random.default_rng(0)
    x = random_weights("normal", (128, 384), rng)
    x[0, 0] = 1
    x = rounded((x * np.linspace(0.6, 1, len(x))[:, None]).clip(-0.09, 0.09), BFLOAT16)
    cases = make_cases(SCHEMES["nvfp4"], x, rng, [sound.searched], [sound.searched])
    cases = [case for case in cases if case.damage in (None, "scales for 240, not 448")]
    assert [found.verdict == "damaged" for found in audit(cases, x, tmp_path)] == [False, True]


@pytest.mark.parametrize("scheme", ["fp8-row", "mxfp4"])
def test_moved_rows_are_found_though_some_are_like_those_in_their_places(scheme, tmp_path):
    rng = np.random.default_rng(0)
    x = random_weights("normal", (128, 256), rng)
    x[64:80] = rounded(x[:16] + x[64:80] / 4, BFLOAT16)
    methods = (sound.plain, sound.trained_on, sound.rotated_from_the_left)
    cases = make_cases(SCHEMES[scheme], x, rng, methods, [sound.plain])
    cases = [case for case in cases if case.damage in (None, "codes with halves exchanged")]
    blamed = {
        case.damage: found.notes[0]
        for case, found in zip(cases, audit(cases, x, tmp_path), strict=True)
        if found.verdict == "damaged"
    }
    assert blamed == {"codes with halves exchanged": "the codes are those of other rows"}
