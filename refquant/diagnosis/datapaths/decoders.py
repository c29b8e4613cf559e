"""The value of every code under each slip in a decoder."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ...floats import Array
from ...formats import Format
from ...reference.casts import code_values
from .designs import DECODERS, Design
from .encoders import constants_of
from .slips import Known, Slip, results, sites


@dataclass(frozen=True, eq=False)
class SlippedDecoders:
    """`tables` has a row of float64 values for each of the `slips`, and no two rows are equal."""

    slips: list[Slip]
    tables: Array
    known: Known

    def words(self, row: int) -> str:
        return self.slips[row].words(self.known)


def _with_signs(fmt: Format, design: Design, sizes: Array) -> list[Array]:
    """A sign may be copied, multiplied in or set, which differ where a slip makes a magnitude negative."""
    negative = np.arange(2**fmt.bits) & fmt.sign_bit != 0
    if design.signed:
        return [sizes]
    pairs = (-np.abs(sizes), np.abs(sizes)), (-sizes, sizes), (-np.abs(sizes), sizes)
    return [np.where(negative, *pair) for pair in pairs[: 3 if np.signbit(sizes).any() else 1]]


@lru_cache(maxsize=2)
def slipped_decoders(fmt: Format) -> SlippedDecoders:
    right = code_values(fmt).astype(np.float64)
    known = constants_of(fmt) | {
        "code": np.arange(len(right)),
        "special": np.where(np.isinf(right), right, np.nan),
    }

    def is_right(design: Design, values: Array) -> bool:
        return np.array_equal(_with_signs(fmt, design, values)[0], right, equal_nan=True)

    found: dict[bytes, Slip] = {}
    for site, values in results(sites(DECODERS, known, is_right), known, len(right)):
        for tables in _with_signs(fmt, site.design, np.where(np.isnan(values), np.nan, values)):
            for number, table in enumerate(tables.astype(np.float64)):
                if (key := table.tobytes()) not in found or site.edits[number][1] + 0.15 < found[key].rarity:
                    found[key] = site.slip(number)
    order = sorted(found, key=lambda key: found[key].rarity)
    tables = np.frombuffer(b"".join(order), np.float64).reshape(-1, len(right))
    return SlippedDecoders([found[key] for key in order], tables, known)
