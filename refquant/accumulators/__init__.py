"""Matrix units as data: the `Accumulator` record, what its rows take, and the catalog."""

from .accumulator import Accumulator
from .catalog import AccumulatorLike, accumulators, get_accumulator
from .inputs import OUTPUTS, Input

__all__ = ["OUTPUTS", "Accumulator", "AccumulatorLike", "Input", "accumulators", "get_accumulator"]
