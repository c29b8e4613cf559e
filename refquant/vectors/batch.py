"""A batch of vectors with their expected results."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Backend, NumpyBackend
from ..floats import Array, Arrays, bits_of, require_ieee_arithmetic
from ..formats import Cast
from ..recipes import Recipe
from ..reference.trace import Hooks, Trace
from .signature import Field, Signature
from .tags import tag_mask, tag_names

REFERENCE = NumpyBackend()
# The stage of the trace that a field holds, where their names differ.
STAGES = {"global": "g", "tensor_amax": "A", "scales": "scale"}


@dataclass(frozen=True, eq=False)
class Batch:
    """Vectors that belong together. With a global scale they are one tensor.

    name, numbers: vector i has the stable id "name/numbers[i]".
    tags: a uint32 mask for each vector (tags.py).
    data: for each operand and result of the signature, unsigned bit patterns shaped vectors x lanes.
    amax: the A that the vectors' g came from, where they share one.
    """

    signature: Signature
    name: str
    numbers: Array
    tags: Array
    data: Arrays
    amax: np.float32 | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def id(self, row: int) -> str:
        return f"{self.name}/{self.numbers[row]}"

    def tag_names(self, row: int) -> tuple[str, ...]:
        return tag_names(int(self.tags[row]))

    def tagged(self, *names: str) -> Array:
        """Which vectors have any of these tags."""
        found: Array = self.tags & tag_mask(*names) != 0
        return found

    def typed(self, name: str) -> Array:
        return self.signature.fields[name].typed(self.data[name])

    def take(self, rows: slice | Array) -> "Batch":
        data = {name: array[rows] for name, array in self.data.items()}
        return dataclasses.replace(self, numbers=self.numbers[rows], tags=self.tags[rows], data=data)

    def trace(self, scheme: Cast | Recipe | None = None, hooks: Hooks = (), **given: Any) -> Trace:
        """The trace of the operands under the signature's scheme or another. `given` replaces operands."""
        signature = self.signature
        stages: dict[str, Any] = {STAGES.get(f.name, f.name): self.typed(f.name) for f in signature.operands}
        x, output = stages.pop("input", None), signature.float_dtype
        return Trace(scheme or signature.scheme, x, output=output, hooks=hooks, **(stages | given))

    def with_fields(self, fields: Iterable[Field]) -> "Batch":
        """This batch with flags and intermediates in `data` too, if `fields` has any."""
        if all(field.name in self.data for field in fields):
            return self
        extras = self.signature.op.expected_extras(self)
        return dataclasses.replace(self, data=self.data | {k: bits_of(v) for k, v in extras.items()})

    def with_operands(self, operands: Arrays, signature: Signature | None = None) -> "Batch":
        """A batch of this name with other vectors, which have no tags."""
        signature, count = signature or self.signature, len(next(iter(operands.values())))
        data = solve(signature, operands)
        return Batch(signature, self.name, np.arange(count), np.zeros(count, np.uint32), data)


def solve(
    signature: Signature,
    given: Arrays,
    amax: np.float32 | None = None,
    backend: Backend = REFERENCE,
) -> Arrays:
    """The operands `given`, with what follows from them. `amax` is their tensor's A, if not their own."""
    require_ieee_arithmetic()
    found = signature.op.expected(signature, given, amax, backend)
    return given | {name: bits_of(array) for name, array in found.items()}
