"""The catalog against what the real libraries returned for our own pseudo-random inputs (§3.10).

The plain `mx*` names were recorded from torchao 0.18, and each variant from the version that it names.
"""

import numpy as np
import pytest

import refquant as rq
from refquant.recipes import catalog
from tests.helpers import BF16, DATA, assert_same_bits

RECORDED = {}
for file in ("recorded_recipes.npz", "recorded_serving.npz"):
    with np.load(DATA / file) as archive:
        RECORDED |= archive
NAMES = sorted({key.split("/")[0] for key in RECORDED} - {"input"})


def test_every_variant_has_a_recording_and_its_provenance():
    assert len(NAMES) == 35
    for name, recipe in catalog().items():
        if "@" in name:
            assert (name in NAMES) == (recipe.evidence == "run")
            assert recipe.library and recipe.version and recipe.evidence and recipe.deviations


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.matrix(short=lambda backend, name: backend == "numpy" or name == "mxfp4")
def test_recorded_bits(name, backend):
    inputs = [key.split("/")[1] for key in RECORDED if key.startswith(f"{name}/") and key.endswith("/codes")]
    assert len(inputs) >= 2
    for key in inputs:
        x = RECORDED[f"input/{key}"]
        q = rq.quantize(x.view(BF16) if key.startswith("bf16") else x, name, backend=backend)
        assert_same_bits(q.scales, RECORDED[f"{name}/{key}/scales"])
        assert_same_bits(q.codes, RECORDED[f"{name}/{key}/codes"])
        if f"{name}/{key}/global_scale" in RECORDED:
            assert_same_bits(q.global_scale, RECORDED[f"{name}/{key}/global_scale"])
