"""Outputs of the libraries that the observers and quantizers follow. tests/data/observers has the details."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from tests.helpers import DATA, assert_same_bits

FOLDER = DATA / "observers"
CASES = json.loads((FOLDER / "recorded.json").read_text())


@cache
def _arrays():
    with np.load(FOLDER / "recorded.npz") as arrays:
        return dict(arrays)


def assert_same_values(actual, expected):
    """The same dtype, shape and bits, except that any NaN equals any other."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    both = np.isnan(actual) & np.isnan(expected)
    assert_same_bits(actual[~both], expected[~both])


@dataclass
class Case:
    record: dict

    @property
    def params(self):
        return json.loads(json.dumps(self.record["params"]))

    @property
    def inputs(self):
        return {role: _arrays()[name] for role, name in self.record["inputs"].items()}

    @property
    def batches(self):
        return [x for role, x in self.inputs.items() if role[1:].isdigit()]

    @property
    def expected(self):
        return {role: _arrays()[name] for role, name in self.record["expected"].items()}

    def check(self, actual, *, from_edges=()):
        """Every recorded output is in `actual`. PyTorch's edges depend on its vector width, by an ulp."""
        for role, wanted in self.expected.items():
            if role in self.record.get("tolerance", {}):
                assert abs(actual[role] - wanted) <= self.record["tolerance"][role]["atol"], role
            elif role in from_edges:
                assert (actual[role].dtype, actual[role].shape) == (wanted.dtype, wanted.shape)
                np.testing.assert_allclose(actual[role], wanted, rtol=1e-6, atol=0, err_msg=role)
            else:
                assert_same_values(actual[role], wanted)


def cases(*systems):
    """Runs a test on each recorded case of these systems."""
    chosen = [record for record in CASES if record["system"] in systems]
    return pytest.mark.parametrize("case", [Case(r) for r in chosen], ids=[record["id"] for record in chosen])
