"""Seeded batches for comparing observers with torch.ao's, live and from the recording."""

import numpy as np

from tests.observers.recorded import FOLDER

RECORDING = FOLDER / "torch_histograms.npz"
RECORDED_SEEDS = range(16)
SUM_LENGTHS = (1, 3, 7, 8, 13, 31, 32, 77, 512, 1000, 2048, 8192, 9001, 32768)


def terms(count):
    """Scattered integers whose float32 sum depends on the order."""
    return (np.arange(1, count + 1, dtype=np.int64) * 2654435761 % 2**32 - 2**31).astype(np.float32)


def batches(seed, size):
    """Two to four batches, whose range may grow: normal, long-tailed, rectified, narrow, constant."""
    rng = np.random.default_rng(seed)
    shapes = (
        lambda: rng.standard_normal(size),
        lambda: rng.laplace(size=size),
        lambda: np.maximum(rng.standard_t(3, size), 0),
        lambda: 5 + rng.random(size) / 100,
        lambda: np.full(size, rng.normal()),
    )
    unit = 10.0 ** rng.choice([0, 0, 0, 3, -4, 15])
    kinds = [seed % 5, *rng.integers(3, size=rng.integers(1, 4))]
    return [(shapes[kind]() * unit * rng.uniform(0.5, 2)).astype(np.float32) for kind in kinds]


def histogram_settings(seed):
    """bins, and the names of a dtype and a qscheme."""
    return (
        (2048, 100, 256, 7, 1000, 2048, 1)[seed % 7],
        ("quint8", "qint8", "int16")[seed % 3],
        ("per_tensor_affine", "per_tensor_symmetric")[seed % 2],
    )
