"""Fake quantize: a block of numbers to the values of its codes, with no codes or scale in between."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from refquant_backends.rtl.models import fake_quantize_model
from refquant_backends.rtl.text import SvModule

from ... import ops
from ...backend import Backend
from ...floats import Array, Arrays
from ...recipes.expressions import names_in
from ..batch import Batch
from ..coverage import BinGroup
from ..signature import Field, Signature, block_unit, field_of
from .quantize import Quantize


class FakeQuantize(Quantize):
    name = "fake_quantize"
    by_default = may_return_global = False
    may_widen = True
    sampled_through = "fake_quantize"
    scheme_fields = (*Quantize.scheme_fields, "decode")
    c_text = None

    def describe(self, signature: Signature) -> str:
        return super().describe(signature) + (f" to {signature.output}" if signature.output else "")

    def uses_amax(self, signature: Signature) -> bool:
        return super().uses_amax(signature) or "A" in names_in(signature.recipe.decode)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("values", signature.output_dtype, signature.lanes),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        if self.is_a_tensor_each(signature, given, amax):
            return super().expected(signature, given, amax, backend)
        x = given["input"].view(signature.float_dtype)
        job = self.job(signature, len(x), amax)
        shared = super().expected(signature, given, amax, backend) if signature.has_global else {}
        operands = {name: array for name, array in shared.items() if name in signature.fields}
        return operands | {"values": backend.fake_quantize(x, job, signature.output_dtype)}

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        return ()

    def left_open(self, batch: Batch, field: Field, actual: Array, standard: str) -> Array:
        """A block that is not finite, unless its scale must be NaN, since all its values then are."""
        return super().left_open(batch, field, actual, standard) & (standard == "mx-1.0")

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        return super().coverage(signature) | {"ends of the values": self.end_bins(signature, "values")}

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        call = self.array_calls(signature, backend)[""]
        return lambda x, *random: call(x, **signature.random_options(*random))

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        recipe, dtype = signature.recipe, signature.output_dtype
        return {"": partial(ops.fake_quantize, recipe=recipe, dtype=dtype, backend=backend)}

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        fake_quantize_model(top, block_unit(signature), signature.output_dtype)


OPERATION = FakeQuantize()
