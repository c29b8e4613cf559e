"""A sample of tools/audit_trial.py, with each kind of damage that it once missed."""

import numpy as np
import pytest

from .blind import sound
from .blind.running import audit, make_cases, random_weights
from .blind.schemes import SCHEMES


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
