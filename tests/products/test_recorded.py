"""The catalog against a peer, and against the definitions of the plain sums: §7.3, §7.5, §7.6, §7.7, §7.8."""

import numpy as np
import pytest

from tests.products.cases import computed, groups

GROUPS = groups()


@pytest.mark.parametrize("key", GROUPS)
def test_the_reference_gives_the_recorded_bits(key):
    np.testing.assert_array_equal(computed(key, GROUPS[key], "numpy"), GROUPS[key]["d"])
