"""The catalog against what the real libraries returned for our own inputs (§3.10, §3.13 to §3.18).

The plain `mx*` names were recorded from torchao 0.18, and each variant from the version that it names.
"""

import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from tests.helpers import BF16, DATA, assert_same_bits

RECORDED = {}
for file in ("recorded_recipes.npz", "recorded_serving.npz", "recorded_extended.npz"):
    with np.load(DATA / file) as archive:
        RECORDED |= archive
NAMES = sorted({key.split("/")[0] for key in RECORDED} - {"input"})
# d-Matrix returns values and no codes, and gguf leaves the least of two zeros to numpy.
FREE_ZERO_SIGN = {("bfp16_64", "values"), ("sbfp12_16", "values"), ("q4_1", "zero_points")}


def test_every_variant_has_a_recording_and_its_provenance():
    assert len(NAMES) == 49
    for name, recipe in catalog().items():
        if "@" in name:
            assert (name in NAMES) == (recipe.evidence == "run")
            assert recipe.library and recipe.version and recipe.evidence and recipe.deviations


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.matrix(short=lambda backend, name: backend == "numpy" or name == "mxfp4")
@pytest.mark.sample(long=16)
def test_recorded_bits(name, backend):
    inputs = {key.split("/")[1] for key in RECORDED if key.startswith(f"{name}/")}
    assert len(inputs) >= 2
    for key in sorted(inputs):
        x, prefix = RECORDED[f"input/{key}"], f"{name}/{key}/"
        q = rq.quantize(x.view(BF16) if key.startswith("bf16") else x, name, backend=backend)
        for field in (entry.removeprefix(prefix) for entry in RECORDED if entry.startswith(prefix)):
            actual = rq.dequantize(q, backend=backend) if field == "values" else np.asarray(getattr(q, field))
            actual = actual.astype(np.float32) if actual.itemsize == 2 else actual  # as it was recorded
            expected = RECORDED[prefix + field]
            if (name.partition("@")[0], field) in FREE_ZERO_SIGN:
                actual, expected = actual + 0, expected + 0
            assert_same_bits(actual, expected)
