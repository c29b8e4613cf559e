"""The audit of tensors that leave a fit little to go on: small, sparse, constant or ruled by outliers."""

from dataclasses import replace

import numpy as np
import pytest

from .blind import sound
from .blind.running import Case, audit, random_weights
from .blind.schemes import BFLOAT16, SCHEMES, Scheme, rounded

INT4, ROWS = Scheme("int4", "float32", (1, 32)), SCHEMES["fp8-row"]
WRONG_SCALES = "the scales do not belong to the codes"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def blamed(tmp_path):
    """For each stored tensor, its damage, or None."""

    def run(x, *stored):
        findings = audit([Case("", None, each) for each in stored], x, tmp_path, backend="numpy")
        return [found.notes[0] if found.verdict == "damaged" else None for found in findings]

    return run


def test_integers_may_have_negative_scales(blamed, rng):
    x = random_weights("normal", (16, 128), rng)

    def signed(x):
        """As AutoRound does it: each block's amax gets the code -8."""
        blocks = x.reshape(16, 4, 32)
        extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]
        return replace(INT4.fit(x), scales=np.float32(extremes / -8)).holding(x)

    plain, flips = sound.plain(INT4, x), np.ones((16, 4), "f4")
    flips[3, 1] = -1
    rotated = signed(x @ np.linalg.qr(rng.standard_normal((128, 128)))[0])
    assert blamed(x, signed(x), rotated) == [None, None]
    assert all(blamed(x, *(replace(q, scales=q.scales * flips) for q in (plain, signed(x)))))
    assert all(blamed(x, replace(signed(x), scales=np.abs(signed(x).scales))))


@pytest.mark.parametrize("shape", [(1, 32), (16, 64)])
def test_equal_weights_may_be_clipped_but_not_halved(blamed, shape):
    x = np.full(shape, 0.75, "f4")
    clipped, halved = (INT4.fit(x, shrink).holding(x) for shrink in (0.8, 0.5))
    assert [bool(damage) for damage in blamed(x, clipped, halved)] == [False, True]


def test_rescaled_columns_of_one_row_or_of_sparse_weights(blamed, rng):
    row = random_weights("normal", (1, 128), rng)
    assert blamed(row, *(sound.columns_grown(INT4, row, rng) for _ in range(4))) == [None] * 4
    x = random_weights("normal", (64, 256), rng) * (rng.random((64, 256)) < 0.01)
    schemes = (INT4, SCHEMES["fp8-tensor"], ROWS)
    assert blamed(x, *(sound.rows_and_columns_rescaled(s, x, rng) for s in schemes)) == [None] * 3


def test_tuning_beside_an_outlier_or_a_pruned_column(blamed, rng):
    x = random_weights("normal", (64, 128), rng)
    pruned = sound.with_error_feedback(ROWS, x * (np.arange(128) % 31 > 0), rng)
    assert blamed(x, pruned) == [None]
    x[5, 7] = 9.4375
    assert blamed(x, *(sound.with_error_feedback(SCHEMES["mxfp8"], x, rng) for _ in range(3))) == [None] * 3


def test_tuned_codes_that_outliers_leave_at_zero(blamed, rng):
    x = random_weights("uneven", (128, 384), rng)
    q = sound.with_error_feedback(SCHEMES["int4"], x, rng)
    order = [0, 2, 4, 6, 1, 3, 5, 7]
    assert blamed(
        x,
        q,
        replace(q, scales=np.ones_like(q.scales)),
        replace(q, scales=np.roll(q.scales, 1)),
        replace(q, codes=q.codes.reshape(-1, 8)[:, order].reshape(x.shape)),
    ) == [
        None,
        "the scales are all 1",
        WRONG_SCALES,
        f"the codes are those of other columns: each 8 are in the order {order}",
    ]


def test_codes_and_scales_of_a_small_tensor(blamed, rng):
    x = random_weights("normal", (2, 64), rng)
    q = sound.plain(SCHEMES["nvfp4-modelopt"], x)
    signs = np.where(np.arange(64) < 32, 1, -1)
    assert blamed(
        x,
        replace(q, codes=q.codes.reshape(-1, 4, 2)[:, ::-1].reshape(x.shape)),
        replace(q, codes=q.codes * signs),
        replace(q, scales=q.scales / np.float32([[1], [2]])),
    ) == [
        "the codes are the right ones in another order",
        "part of it does not follow from the original under any scales",
        "the scales are halved in 1 of their 2 rows, first in row 1",
    ]


def test_scales_that_changed_without_their_codes(blamed, rng):
    """Factors for the rows account for nearly all of it, and no recipe has exactly these codes."""
    x = random_weights("normal", (32, 384), rng)
    q = sound.plain(SCHEMES["int4"], x)
    assert blamed(x, replace(q, scales=rounded(np.sqrt(q.scales), BFLOAT16))) == [WRONG_SCALES]


def test_lost_bytes_among_weights_of_one_size(blamed, rng):
    x = rng.integers(-1, 2, (32, 128)).astype("f4")
    q = sound.plain(INT4, x)
    assert blamed(x, replace(q, codes=q.codes * (np.arange(32) < 24)[:, None])) == [
        "a stretch of it is zeros"
    ]


def test_zeros_that_moved_and_a_lone_scale_get_no_false_cause(blamed, rng):
    x = random_weights("normal", (32, 128), rng)
    x[3] = 0
    q = sound.plain(SCHEMES["mxfp8"], x)
    assert blamed(x, replace(q, codes=np.roll(q.codes, 16, 0))) == ["the codes are those of other rows"]
    x = random_weights("normal", (8, 128), rng) * 8
    q = sound.plain(SCHEMES["mxfp4"], x)
    scales = q.scales.copy()
    scales[tuple(np.argwhere(scales == 2**-4)[0])] = 2**4
    assert "inverted" not in blamed(x, replace(q, scales=scales))[0]


def test_a_rotation_from_the_left_keeps_the_columns_outliers(blamed, rng):
    x = random_weights("normal", (64, 384), rng)
    x[:, 5] *= 32
    x[:, 128:256] *= 4
    assert blamed(x, sound.rotated_from_the_left(SCHEMES["int4"], x, rng)) == [None]


def test_narrow_scales_in_another_order(blamed, rng):
    x = rounded(random_weights("normal", (64, 128), rng) * np.linspace(1, 4, 64)[:, None], BFLOAT16)
    q = sound.plain(ROWS, x)
    assert blamed(x, replace(q, scales=np.sort(q.scales, 0))) == [
        "the scales are the right ones in another order"
    ]
