"""A seeded few of the generated faults are caught, and get no cause but their own.

The causes are model-labelled: each was read against the mutant's changed line.
"""

import functools

import pytest

from tests.mutants import third_units
from tests.mutants.mutate import mutants
from tests.mutants.scoring import score

# By the mutant's place under seed 0: the end of its changed line, and its cause, if it must be named.
LABELS = {
    0: ("np.float32(0.5)", "the global scale is nonzero(A / (Q * 448), 0x1p-1)"),
    2: ("<< 9", "each code is read shifted left by 1"),
    4: ("[:1, None]", "scales read of the call's first vector"),
    7: (">> 22 & 0xFF).astype(np.int32) - 127", "amax's exponent is read from bit 22 up"),
    8: ("254 << 23).view(np.float32)", "the scale is read as by a decoder of powers of two, with one slip"),
    9: ("start[::-1, None] + np.arange(group_size)[None, :]", "scales read in reverse order"),
    14: ("order='F').T)", "scales in another order: transposed"),
    20: ("896.0", "the scale comes from nonzero(a / 896, 1)"),
    22: (">> 19) + steps", "the exponent lies from bit 4 up"),
    24: (".T.reshape(len(y), 4, -1).max(axis=2)", None),
    27: ("(20 << 22)).view(np.float32)", "it acts like a cast that rounds by adding a power of two"),
    29: ("sf[::-1, None]", "the elements meet scales in reverse order"),
    32: ("(sign >> 3 | idx).astype(np.uint8)", "the sign of the input is ignored"),
}


@functools.cache
def drawn():
    return mutants(0, max(LABELS) + 1, units=third_units)


@pytest.mark.matrix(short=lambda number: number in (2, 4, 7, 32))
@pytest.mark.parametrize("number", LABELS)
def test_a_mutant_is_caught_and_gets_its_own_cause_or_none(number):
    mutant, (ending, cause) = drawn()[number], LABELS[number]
    assert mutant.change.endswith(ending)
    found = score(mutant)
    assert found.outcome == ("named" if cause else "not named") and not found.strictly
    assert [line[: len(cause)] for line in found.causes] == [cause] * bool(cause)
