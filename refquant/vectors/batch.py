"""A batch of vectors with their expected results."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from ..backend import Backend, NumpyBackend
from ..floats import Array, Arrays, bits_of, require_ieee_arithmetic
from ..formats import Cast
from ..ops import with_noise
from ..recipes import Recipe
from ..reference.casts import Noise
from ..reference.trace import Hooks, Trace
from .cases import measured_tags
from .frames import cast_input
from .signature import Field, Signature
from .tags import tag_mask, tag_names

REFERENCE = NumpyBackend()
# The stage of the trace that a field holds, where their names differ.
STAGES = {"global": "g", "tensor_amax": "A", "scales": "scale", "amax": "a", "scaled": "y"}
STAGES |= {"zero_points": "zero_point", "transformed": "x", "minimum": "lo", "maximum": "hi", "extreme": "m"}


@dataclass(frozen=True, eq=False)
class Batch:
    """Vectors that belong together. With a global scale they are one tensor, or under §3.17 one row.

    name, numbers: vector i has the stable id "name/numbers[i]".
    tags: a uint32 mask for each vector (tags.py).
    data: for each operand and result of the signature, unsigned bit patterns shaped vectors x lanes.
    amax: the A that the vectors' g came from, where they share one. Several rows under §3.17 do not.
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

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        """The vectors of several batches, in order, under the name and the A of the first."""
        names = [name for name in batches[0].data if all(name in batch.data for batch in batches)]
        data = {name: np.concatenate([batch.data[name] for batch in batches]) for name in names}
        numbers = np.concatenate([batch.numbers for batch in batches])
        tags = np.concatenate([batch.tags for batch in batches])
        return dataclasses.replace(batches[0], numbers=numbers, tags=tags, data=data)

    def under_its_global(self) -> "Batch":
        """This batch for a target that is handed g and not A, and so takes the A that g implies (§3.11)."""
        if "tensor_amax" not in self.data:
            return self
        run, data = self.trace(A=None), dict(self.data)
        for name in ("tensor_amax", *(field.name for field in self.signature.results)):
            data[name] = bits_of(np.broadcast_to(run[STAGES.get(name, name)], data[name].shape).copy())
        return dataclasses.replace(self, data=data)

    def take(self, rows: slice | Array) -> "Batch":
        data = {name: array[rows] for name, array in self.data.items()}
        return dataclasses.replace(self, numbers=self.numbers[rows], tags=self.tags[rows], data=data)

    @property
    def needs_global(self) -> bool:
        """Whether only a target that is handed g can run it, since g does not follow from its input."""
        if self.amax is None or "input" not in self.data:
            return False
        return not self.signature.shares_amax or self.signature.amax_of(self.data["input"]) != self.amax

    def trace(self, scheme: Cast | Recipe | None = None, hooks: Hooks = (), **given: Any) -> Trace:
        """The trace of the operands under the signature's scheme or another. `given` replaces operands."""
        signature = self.signature
        stages: dict[str, Any] = {STAGES.get(f.name, f.name): self.typed(f.name) for f in signature.operands}
        x, noise = stages.pop("input", None), _noise(signature, self.data)
        stages |= given
        block = signature.block if signature.blocks > 1 else None
        return Trace(scheme or signature.scheme, x, block, signature.output_dtype, hooks, noise, **stages)

    def settled(self, actual: Arrays) -> "Batch":
        """This batch, expecting the further neighbour where a target that draws its own r gave that."""
        if not self.signature.draws_its_own:
            return self
        field, scheme = self.signature.results[0], self.signature.scheme
        up = self.trace(dataclasses.replace(scheme, rounding="toward_positive"))
        down = self.trace(dataclasses.replace(scheme, rounding="toward_negative"))
        further = bits_of(np.where(np.signbit(cast_input(up)), down[field.name], up[field.name]))
        given = actual[field.name]
        took_it = (given == further) | (field.values(given) == field.values(further))
        chosen = np.where(took_it, further, self.data[field.name])
        return dataclasses.replace(self, data=self.data | {field.name: chosen})

    def with_fields(self, fields: Iterable[Field]) -> "Batch":
        """This batch with flags and intermediates in `data` too, if `fields` has any."""
        if all(field.name in self.data for field in fields):
            return self
        extras = self.signature.op.expected_extras(self)
        return dataclasses.replace(self, data=self.data | {k: bits_of(v) for k, v in extras.items()})

    def with_operands(
        self, operands: Arrays, signature: Signature | None = None, amax: np.float32 | None = None
    ) -> "Batch":
        """A batch of this name with other vectors, under their own A or else `amax`."""
        signature, count = signature or self.signature, len(next(iter(operands.values())))
        if amax is None and signature.shares_amax and "input" in operands:
            amax = signature.amax_of(operands["input"])
        tags = measured_tags(signature, operands, amax)
        return Batch(signature, self.name, np.arange(count), tags, solve(signature, operands, amax), amax)

    def in_rows(self, operands: Arrays, amax: Array, signature: Signature | None = None) -> "Batch":
        """As `with_operands`, under §3.17. `amax` is a column with the A of each vector's row."""
        signature, column = signature or self.signature, cast(np.float32, amax)
        tags, data = measured_tags(signature, operands, column), solve(signature, operands, column)
        return Batch(signature, self.name, np.arange(len(amax)), tags, data)


def _noise(signature: Signature, operands: Arrays) -> Noise | None:
    """Where the target draws its own r, 0 stands for it, which gives the neighbour nearer zero."""
    if not signature.is_stochastic:
        return None
    zeros = np.broadcast_to(np.uint8(0), operands["input"].shape)
    return Noise(operands.get("random", zeros), signature.random_width or 1)


def solve(
    signature: Signature,
    given: Arrays,
    amax: np.float32 | None = None,
    backend: Backend = REFERENCE,
) -> Arrays:
    """The operands `given`, with what follows from them. `amax` is their tensor's A, if not their own.

    Under §3.17 it may be a column, with the A of each vector's row. Without it, each vector is a row.
    """
    require_ieee_arithmetic()
    noise = _noise(signature, given)
    found = signature.op.expected(signature, given, amax, with_noise(backend, noise))
    return given | {name: array if array.dtype == object else bits_of(array) for name, array in found.items()}
