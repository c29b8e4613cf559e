"""Other ways to judge underflow."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ...floats import Array
from ...formats import Format
from ...reference.casts import decode
from ...reference.flags import UNDERFLOW, cast_flags
from ...reference.trace import Trace
from ..sample import RESULT, Fault, Stage


def _on_the_rounded_result(fmt: Format, flags: Array, run: Trace) -> Array:
    return np.where(np.abs(decode(run["codes"], fmt)) < 2.0**fmt.emin, flags, flags & ~np.uint8(UNDERFLOW))


def flag_faults(stage: Stage) -> Iterator[Fault]:
    signature = stage.sample.batch.signature
    other = "after" if signature.tininess == "before" else "before"

    def with_other_tininess(flags: Array, run: Trace) -> Array:
        cast = run.scheme if signature.is_cast else run.scheme.element_cast
        return flags & ~np.uint8(UNDERFLOW) | cast_flags(run["y"], cast, other) & UNDERFLOW

    yield Fault(
        f"underflow is judged {other} rounding, which IEEE 754 allows: write the set with --tininess {other}",
        1,
        RESULT,
        with_other_tininess,
    )
    words = "underflow is judged on the rounded result, so it is not flagged where that is normal"
    yield Fault(words, 1.1, RESULT, partial(_on_the_rounded_result, signature.cast.format))
