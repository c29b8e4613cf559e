"""What an operation tells the rest of refquant about itself. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from refquant_backends.rtl.text import SvModule

from ..backend import Backend
from ..errors import InvalidValueError
from ..floats import Array, Arrays
from ..formats import Cast, Format
from ..layout import Layout
from ..recipes import Recipe
from ..tiling import Shape
from .batch import Batch
from .cases import Cases, Maker, PartPlan
from .coverage import BinGroup, code_bins
from .signature import DTYPES, Field, Signature
from .tags import near_range_end


class CText(NamedTuple):
    """The file of backends/kernels that has an op's C functions, and the fields of its self-test's rows."""

    interface: str
    columns: tuple[str, ...]


@dataclass(frozen=True)
class Operation(ABC):
    """A subclass sets `name`, and writes the abstract methods. What else it leaves out, it is refused for."""

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    takes_recipe: ClassVar[bool | None] = False  # and otherwise a format; None for either
    multiplies: ClassVar[bool] = False  # two operands, so that its signature is a DotSignature
    dtypes: ClassVar[tuple[str, ...]] = DTYPES
    rounds: ClassVar[bool] = False  # to the element format, so that rounding, saturate and nan apply
    on_backends: ClassVar[bool] = False  # `expected` runs on any backend, and `on_backend` is written
    by_default: ClassVar[bool] = True  # a backend gets it without being asked
    callable: ClassVar[bool] = True  # a target can be asked for it
    may_return_global: ClassVar[bool] = False  # a function may add its g to the results
    may_widen: ClassVar[bool] = False  # a function may return float32 for a 16-bit input
    matrices: ClassVar[tuple[Shape, ...]] = ()  # to try if a vector is a matrix, the default first
    random_parts: ClassVar[tuple[int, int]] = (1, 256)  # at the levels standard and exhaustive
    sampled_through: ClassVar[str | None] = None  # the op that turns a user's tensor into its operands
    open_tags: ClassVar[tuple[str, ...]] = ()  # of vectors whose results no standard fixes
    own_tags: ClassVar[tuple[str, ...]] = ()  # that no other op has, and stream 1 did not know
    traced: ClassVar[bool] = False  # its fields are stages of the trace, which a diagnosis can alter
    scheme_fields: ClassVar[tuple[str, ...]] = ()  # that a diagnosis may try other values of
    c_text: ClassVar[CText | None] = None

    def lacks(self, what: str) -> InvalidValueError:
        return InvalidValueError(f"op {self.name} has no {what}")

    def fits(self, scheme: Format | Cast | Recipe) -> bool:
        return self.takes_recipe in (None, isinstance(scheme, Recipe))

    def describe(self, signature: Signature) -> str:
        """Its part of a report's heading."""
        return f"{self.name} from {signature.dtype}" if len(self.dtypes) > 1 else self.name

    # Fields and expected results

    @abstractmethod
    def operands(self, signature: Signature) -> tuple[Field, ...]: ...

    @abstractmethod
    def results(self, signature: Signature) -> tuple[Field, ...]: ...

    @abstractmethod
    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        """The results for the operands' patterns, and any operand that follows from the others, such as g."""

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        return ()

    def expected_extras(self, batch: Batch) -> Arrays:
        return {}

    def left_open(self, batch: Batch, field: Field, actual: Array, standard: str) -> Array:
        """The vectors in which `standard` allows `actual` for this field, though it has another value."""
        return np.zeros(len(batch), bool)

    def tolerated(self, batch: Batch, field: Field, actual: Array, bound: int | None) -> Array:
        """The vectors in which `actual` passes, whatever its bits. `bound` is that of §7.12."""
        return np.zeros(len(batch), bool)

    def unjudged(self, signature: Signature) -> Arrays:
        """For each result that has some, the lanes that may hold anything, even x or z digits."""
        return {}

    # Stimulus, tags and coverage

    def matrices_in(self, layout: Layout | None) -> tuple[Shape, ...]:
        """`matrices`, and any others that it takes to test this layout."""
        return self.matrices

    @abstractmethod
    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        """The parts of the stream that are the same for every seed, by name."""

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        """More directed parts, which the first version of the stream lacks."""
        return {}

    @abstractmethod
    def random(self, plan: PartPlan) -> Iterable[Cases]:
        """One random part."""

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        """For each tag that follows from the operands, however they were made, the vectors that have it."""
        sizes = {signature.fields[k]: np.abs(signature.fields[k].values(v)) for k, v in operands.items()}
        scales = (near_range_end(size).any(axis=1) for field, size in sizes.items() if field.per != "element")
        return {
            "nan": np.any([np.isnan(size).any(axis=1) for size in sizes.values()], axis=0),
            "infinity": np.any([np.isinf(size).any(axis=1) for size in sizes.values()], axis=0),
            "range-end": np.any(list(scales), axis=0),
        }

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        return code_bins(signature)

    # Calling a target

    def arguments(self, signature: Signature) -> tuple[Field, ...]:
        """The operands that a Python function gets. It returns the results, as a tuple if several."""
        return signature.operands

    def telling(self, plan: PartPlan) -> Iterable[Arrays]:
        """Sets of operands to fill large tensors with, so that between them a fault shows in any position.

        The sets are as long as each other, and share one g.
        """
        return ()

    def contexts(self, batch: Batch) -> Iterable[tuple[str, Batch]]:
        """Vectors that passed, among others that must not change them. A function may refuse these."""
        return ()

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        """A backend as a function under test, through the public API."""
        raise self.lacks("form that a backend offers")

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        """Public calls f(x, **options) to try on awkward arrays. Any but the first get small arrays only."""
        return {"": self.on_backend(signature, backend)}

    # SystemVerilog

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        """Write the body of `rq_model`. Its ports are declared: one for each field that the set has."""
        raise self.lacks("SystemVerilog model")

    # Diagnosis

    def leading_lane(self, batch: Batch, row: int) -> int | None:
        """The lane that decides a vector's shared results, if one does."""
        return None

    def simpler(self, batch: Batch, row: int, lane: int) -> Iterable[Batch]:
        """Batches that end in a plainer form of a vector that fails in `lane`, the plainest first."""
        return ()
