"""Swizzle: a matrix of one-byte scales to the padded tiles of a layout, by default those of §4.2."""

import math
from collections.abc import Iterator

import numpy as np

from ...backend import Backend
from ...errors import check_integer
from ...floats import Arrays
from ...formats import Format
from ...layout import SWIZZLE, Layout, scale_layout, swizzle
from ...layout.swizzling import open_places
from ...recipes import Recipe
from ...tiling import Shape
from ..cases import Cases, Maker, PartPlan
from ..coverage import BinGroup, lane_bins
from ..operation import Operation
from ..signature import Field, Signature

# The bytes are only moved, so two that have the same value as scales are still different.
BYTE = Format("byte", exponent_bits=0, mantissa_bits=8, bias=0, signed=False)
MAX_BYTES = 2**24


def layout_of(signature: Signature) -> Layout:
    return scale_layout(signature.layout or SWIZZLE)


def _places(plan: PartPlan) -> Iterator[Cases]:
    """Each byte's own index, one digit in base 255 at a time. None is 00, so none can pass for padding."""
    index = np.arange(plan.lanes)
    rows = [1 + index // 255**digit % 255 for digit in range(3)]
    yield Cases({"scales": np.stack([*rows, np.full(plan.lanes, 255), 0 * index])}, ("lane",))


class Swizzle(Operation):
    name = "swizzle"
    takes_recipe = None
    dtypes = ("float32",)
    random_parts = (1, 16)
    # Padded both ways; the smallest; one tile; many tiles; padded one way, and the other; tall; wide.
    matrices = ((130, 5), (1, 1), (128, 4), (384, 128), (200, 8), (128, 6), (1031, 3), (3, 4099))

    def describe(self, signature: Signature) -> str:
        words = f"swizzle of {' x '.join(map(str, signature.shape))}"
        words += f" in layout {signature.layout.name}" if signature.layout else ""
        return words + " (open padding not judged)" * bool(self.unjudged(signature))

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        if isinstance(signature.scheme, Recipe) and signature.scheme.narrow_scale is None:
            raise self.lacks("use for float32 scales: it moves bytes")
        self.results(signature)  # they may be too large
        return (Field("scales", 8, signature.lanes, BYTE),)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        size = math.prod(layout_of(signature).padded_shape(signature.shape))
        check_integer("the size of the padded matrix", size, 1, MAX_BYTES)
        return (Field("swizzled", 8, size, BYTE, "vector"),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        matrices = given["scales"].reshape(-1, *signature.shape)
        return {"swizzled": np.stack([swizzle(matrix, layout=layout_of(signature)) for matrix in matrices])}

    def unjudged(self, signature: Signature) -> Arrays:
        places = open_places(layout_of(signature), signature.shape)
        return {"swizzled": places} if places.any() else {}

    def matrices_in(self, layout: Layout | None) -> tuple[Shape, ...]:
        """One of its tiles, and several each way."""
        if layout is None or layout.is_like(scale_layout(SWIZZLE)):
            return self.matrices
        return (*self.matrices, layout.tile, (layout.tile[0] + 1, 2 * layout.tile[1] + 1))

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        return {"places": _places}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        yield Cases({"scales": plan.draws.below(256, 2 if plan.smoke else 8, plan.lanes)}, ("random",))

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        return {"byte that is not 00 in lane": lane_bins(signature, lambda batch: batch.data["scales"] != 0)}


OPERATION = Swizzle()
