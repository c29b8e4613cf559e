"""The quick searches choose what a literal reading of the clauses does."""

import math

import ml_dtypes
import numpy as np
import pytest

import refquant as rq

SEEDS = range(24)


def random_counts(seed, size=260):
    """Bell-shaped, heavy-tailed, sparse or flat; with gaps, a spike at zero or an empty end."""
    rng, position = np.random.default_rng(seed), np.linspace(0, 1, size)
    shapes = [
        3000 * np.exp(-12 * position**2),
        2000 / (1 + 60 * position) ** 2,
        0.05 + 0 * position,
        40 * (position > 0.6),
    ]
    counts = rng.poisson(shapes[seed % 4]) * (10**9 if seed % 5 == 0 else 1)
    counts[0] += 10**5 * (seed % 3 == 0)
    last = size - 1 - 50 * (seed % 7 == 0)
    counts[last] += 1
    counts[last + 1 :] = 0
    return counts


def holding(counts, width=1.0, **settings):
    calibrator = rq.HistogramCalibrator(num_bins=len(counts), **settings)
    bins = {"hist": counts, "width": width, "top": width * len(counts)}
    calibrator.load_state_dict(calibrator.state_dict() | bins)
    return calibrator


def divergence(h, i, groups):
    group = np.arange(i) * groups // i
    sums, occupied = np.bincount(group, h[:i]), np.bincount(group, h[:i] > 0)
    q = np.where(h[:i] > 0, sums[group] / np.maximum(occupied[group], 1), 0)
    p = h[:i].astype(float)
    p[-1] += h[i:].sum()
    if (q[p > 0] == 0).any():
        return math.inf
    p, q = p[p > 0] / p.sum(), q[p > 0] / q.sum()
    return math.fsum(p * np.log(p / q))


@pytest.mark.parametrize("seed", SEEDS)
def test_entropy(seed):
    """§5.11."""
    counts = random_counts(seed)
    h, end = np.r_[counts[1], counts[1:]], np.flatnonzero(counts)[-1] + 1
    for bits, unsigned, start, stride in (
        (8, False, 128, 1),
        (4, True, 16, 1),
        (5, False, 3, 7),
        (12, False, 1, 1),
    ):
        cuts = [
            i for i in range(start, end + 1, stride) if all(2 * c[:i].sum() >= c.sum() for c in (counts, h))
        ]
        found = {i: divergence(h, i, 2 ** (bits - 1 + unsigned)) for i in cuts}
        wanted = max((i for i in cuts if found[i] <= min(found.values()) + 2**-36), default=end)
        calibrator = holding(counts, num_bits=bits, unsigned=unsigned)
        assert calibrator.compute_amax("entropy", start_bin=start, stride=stride) == wanted


def fake_quantize(c, amax, num_bits):
    if isinstance(num_bits, int):
        bound = np.float32(2 ** (num_bits - 1) - 1)
        return np.minimum(np.rint(c * (bound / amax)), bound) / (bound / amax) * (amax > 2**-24)
    kind = getattr(ml_dtypes, num_bits)
    bound = np.float32(ml_dtypes.finfo(kind).max)
    scale = (1 / amax) * bound
    y = np.minimum(c * scale, bound).astype(kind).astype(np.float32) / scale
    return y * (c >= 2**-24) if num_bits == "float8_e4m3fn" else y


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("width", [float(np.float32(0.0137)), 2.0**-31])
def test_mse(seed, width):
    """§5.12. The smaller width puts 2**-24 among the centres."""
    counts = random_counts(seed)
    edges = (np.arange(len(counts) + 1) * width).astype(np.float32)
    c, end = (edges[1:] + edges[:-1]) / 2, np.flatnonzero(counts)[-1] + 1
    for num_bits in (2, 4, 6, 8, 16, "float8_e4m3fn", "float4_e2m1fn", "float8_e5m2"):
        errors = {
            i: math.fsum((fake_quantize(c, c[i], num_bits) - c) ** 2 * counts.astype(np.float32))
            for i in range(5, end, 2)
        }
        calibrator = holding(counts, width, num_bits=num_bits)
        assert calibrator.compute_amax("mse", start_bin=5, stride=2) == c[min(errors, key=errors.get)]


def test_data_that_ends_before_the_first_cut_is_not_clipped():
    calibrator = holding(np.r_[5, 5, 5, np.zeros(200, int)])
    assert (calibrator.compute_amax("entropy"), calibrator.compute_amax("mse")) == (3, 2.5)
    only_first = holding(np.r_[5, np.zeros(200, int)])
    assert (only_first.compute_amax("entropy"), only_first.compute_amax("mse")) == (1, 0.5)


def test_a_percentile_that_rounding_never_reaches_stops_at_the_data():
    """§5.10: ten times 0.1 is below 1 in float64."""
    assert holding(np.r_[[1] * 10, [0] * 6]).compute_amax("percentile", percentile=100) == 10


@pytest.mark.parametrize("spellings", [((2, 1), "e2m1"), (4, "int4"), (8, rq.get_format("int8_q6"))])
def test_spellings_of_num_bits(spellings):
    first, second = (
        holding(random_counts(1), num_bits=n).compute_amax("mse", start_bin=5) for n in spellings
    )
    assert first == second
