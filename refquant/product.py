"""What a backend is asked to multiply. Every field has been checked already.

Arrays lie on the host. Only for the backend `cupy` may some lie on the current GPU, aligned.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .accumulators import Accumulator, Input
from .floats import Array

if TYPE_CHECKING:
    from .quantized import QuantizedTensor


@dataclass(frozen=True, eq=False)
class Matrices:
    """One operand: a stack of matrices, each of rows that run along K. Arrays may have any strides.

    elements: [count, rows, K] unsigned bit patterns in native byte order, one code in a byte.
    scales: [count, rows, blocks] uint8 codes of `input.scale_format`, or None if that is.
    factors: [count, rows, runs] float32 (§7.9), or None if there is no epilogue.
    tensor: in place of `factors`, the operand on a GPU from which a kernel is to work them out.
    """

    input: Input
    elements: Array
    scales: Array | None = None
    factors: Array | None = None
    tensor: "QuantizedTensor | None" = None


@dataclass(frozen=True, eq=False)
class Product:
    """Result i is matrix pairs[i, 0] of `a` by matrix pairs[i, 1] of `b`, plus addend[i]. No extent is 0.

    unit: one row of an accumulator, which takes these operands.
    addend: [len(pairs), M, N] of the results' type, in native byte order. Its strides may be 0.
    run: the length of a run of the epilogue (§7.9), or None without one.
    """

    unit: Accumulator
    a: Matrices
    b: Matrices
    pairs: Array
    addend: Array
    run: int | None = None

    @property
    def unit_output(self) -> str:
        """The type of the unit's own c and d."""
        return "float32" if self.run else self.addend.dtype.name
