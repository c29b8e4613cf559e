"""A batch of vectors with their expected results."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..backend import Backend, NumpyBackend
from ..floats import FLOAT32, Array, bits_of, narrow, require_ieee_arithmetic, widen
from ..quantized import Job, QuantizedTensor, scale_dtype
from ..recipes import Recipe
from ..reference import dot, flags
from ..reference.blocks import Steps, magnitudes
from .signature import Field, Subject
from .tags import tag_mask, tag_names

REFERENCE = NumpyBackend()


@dataclass(frozen=True, eq=False)
class Batch:
    """Vectors that belong together. With a global scale they are one tensor.

    name, numbers: vector i has the stable id "name/numbers[i]".
    tags: a uint32 mask for each vector (tags.py).
    data: for each operand and result of the subject, unsigned bit patterns shaped vectors x lanes.
    amax: the A that the vectors' g came from, where they share one.
    """

    subject: Subject
    name: str
    numbers: Array
    tags: Array
    data: dict[str, Array]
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
        """A field as the library takes it: floats in their own dtype, and codes as uint8."""
        kind = self.subject.fields[name].kind
        return self.data[name].view(kind) if isinstance(kind, np.dtype) else self.data[name]

    def take(self, rows: slice | Array) -> "Batch":
        data = {name: array[rows] for name, array in self.data.items()}
        return dataclasses.replace(self, numbers=self.numbers[rows], tags=self.tags[rows], data=data)

    def steps(self) -> Steps:
        """The recipe bound to each vector's g."""
        g, amax = (self.typed(name) if name in self.data else None for name in ("global", "tensor_amax"))
        return Steps(self.subject.recipe, self.subject.float_dtype, g, amax)

    def with_fields(self, fields: Iterable[Field]) -> "Batch":
        """This batch with flags and intermediates in `data` too, if `fields` has any."""
        if all(field.name in self.data for field in fields):
            return self
        subject, x = self.subject, self.typed("input")
        if subject.op == "encode":
            return dataclasses.replace(self, data=self.data | {"flags": flags.cast_flags(x, subject.cast)})
        steps = self.steps()
        y = steps.element_input(widen(x), steps.scale_values(self.typed("scales")))
        amax = magnitudes(widen(x)).max(axis=1, keepdims=True).view(np.float32)
        extras = {
            "flags": flags.element_flags(y, subject.cast),
            "amax": bits_of(narrow(amax, FLOAT32)),
            "scaled": bits_of(narrow(y, FLOAT32)),
        }
        return dataclasses.replace(self, data=self.data | extras)


def _quantize(subject: Subject, x: Array, amax: np.float32 | None, backend: Backend) -> dict[str, Array]:
    if subject.has_global and amax is None and not subject.stacks and len(x) > 1:  # a tensor each
        each = [_quantize(subject, vector[None], None, backend) for vector in x]
        return {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    q = backend.quantize(x, Job(subject.recipe, (1, subject.lanes), amax)).to_host()
    data = {"codes": q.codes, "scales": bits_of(q.scales)}
    for name, value in (("global", q.global_scale), ("tensor_amax", q.amax)):
        if name in subject.fields:
            data[name] = bits_of(np.full((len(x), 1), value, np.float32))
    return data


def as_quantized(recipe: Recipe, data: dict[str, Array], prefix: str = "") -> QuantizedTensor:
    """Stored codes and scales that share one g, as a tensor with a block in each row."""
    codes, g = data[f"{prefix}codes"], data.get(f"{prefix}global")
    return QuantizedTensor.from_codes(
        codes,
        data[f"{prefix}scales"].view(scale_dtype(recipe)),
        recipe,
        block=codes.shape[1],
        global_scale=None if g is None else g.view(np.float32)[0, 0],
    )


def _dot(subject: Subject, data: dict[str, Array]) -> Array:
    assert subject.second is not None
    a = dot.Operand.of(as_quantized(subject.recipe, data, "a_"))
    b = dot.Operand.of(as_quantized(subject.second, data, "b_"))
    rows = [dataclasses.replace(operand, terms=operand.terms[:, None]) for operand in (a, b)]
    return dot.dot(rows[0], rows[1], data["addend"].view(np.float32)[:, None])[:, 0]


def solve(
    subject: Subject, given: dict[str, Array], amax: np.float32 | None = None, backend: Backend = REFERENCE
) -> dict[str, Array]:
    """The operands `given`, with what follows from them. For quantize, g comes from `amax` or the input."""
    require_ieee_arithmetic()
    match subject.op:
        case "encode":
            found = {"codes": backend.encode(given["input"].view(subject.float_dtype), subject.cast)}
        case "decode":
            found = {"values": backend.decode(given["codes"], subject.cast.format)}
        case "quantize":
            found = _quantize(subject, given["input"].view(subject.float_dtype), amax, backend)
        case "dequantize":
            found = {"values": backend.dequantize(as_quantized(subject.recipe, given), subject.float_dtype)}
        case _:
            found = {"values": _dot(subject, given)}
    return given | {name: bits_of(array) for name, array in found.items()}
