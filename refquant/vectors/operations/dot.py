"""Dot: a dot product plus an addend, exact (§6.4) or as a matrix unit computes it (chapter 7)."""

from collections.abc import Callable, Iterator

import numpy as np

from refquant_backends.rtl.dot import dot_model
from refquant_backends.rtl.text import SvModule

from ...accumulators import OUTPUTS
from ...backend import Backend
from ...floats import Array, Arrays
from ...formats import Format
from ...reference.flags import FLAG_NAMES, OVERFLOW, UNDERFLOW
from ..batch import Batch
from ..cases import Cases, Maker, PartPlan
from ..coverage import BinGroup, code_bins, named_bins
from ..operation import CText, Operation
from ..products import one_block, results, stimulus
from ..products.model import model_of
from ..products.signature import DotSignature
from ..signature import Field, Signature, field_of
from ..stream import batches


def as_dot(signature: Signature) -> DotSignature:
    assert isinstance(signature, DotSignature)
    return signature


class Dot(Operation):
    name = "dot"
    takes_recipe = None
    multiplies = True
    dtypes = OUTPUTS
    callable = False
    random_parts = (2, 256)
    own_tags = ("window", "floor", "step")
    c_text = CText("model_dot.h", ())  # its fields vary, and the self-test has them all

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        dot = as_dot(signature)
        addend = (field_of("addend", dot.float_dtype),) * dot.has_addend
        return (*dot.sides[0].fields, *dot.sides[1].fields, *addend)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        if bits := (dot := as_dot(signature)).sum_bits:
            special = any(isinstance(s.element, Format) and s.element.nan_code is not None for s in dot.sides)
            return Field("sum", bits, per="block"), *[Field("special", 1, per="block")] * special
        return (field_of("values", signature.output_dtype),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        return results.expected(as_dot(signature), given)

    def extras(self, signature: Signature) -> tuple[Field, ...]:
        return () if as_dot(signature).sum_bits else (Field("flags", 8, per="block"),)

    def expected_extras(self, batch: Batch) -> Arrays:
        return {"flags": results.flags(as_dot(batch.signature), batch.data)[:, None]}

    def tolerated(self, batch: Batch, field: Field, actual: Array, bound: int | None) -> Array:
        if field.name == "sum" and "special" in batch.data:
            special: Array = batch.data["special"][:, 0] == 1
            return special
        if field.name == "values" and bound is not None:
            return results.within_bound(as_dot(batch.signature), batch.data, actual, bound)
        return super().tolerated(batch, field, actual, bound)

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        return one_block.directed(signature) if signature.first_stream == 1 else {}

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        return stimulus.directed()

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        if plan.signature.first_stream == 1:
            return one_block.random(plan)
        return stimulus.make(stimulus.random_terms, True, plan)

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        found, dot = super().tags(signature, operands, amax), as_dot(signature)
        if dot.first_stream == 1:
            return found
        sizes = [np.abs(side.elements(operands)) / 2.0**side.normal_exponent for side in dot.sides]
        found["subnormal"] = np.any([((size > 0) & (size < 1)).any(axis=1) for size in sizes], axis=0)
        if dot.sum_bits:
            return found
        flags = results.flags(dot, operands)
        return found | {"overflow": flags & OVERFLOW != 0, "underflow": flags & UNDERFLOW != 0}

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        dot, groups = as_dot(signature), code_bins(signature)
        if dot.first_stream == 1:
            return groups

        def alone(batch: Batch) -> Array:
            live = results.real_products(dot, batch.data) != 0
            return np.flatnonzero(live[live.sum(axis=1) == 1].any(axis=0))

        if dot.lanes <= 1024 and all(isinstance(s.element, str) or s.element.has_zero for s in dot.sides):
            groups["a product alone in lane"] = BinGroup(np.arange(dot.lanes), alone, str)
        if not dot.sum_bits:  # the formats decide which flags can be raised at all
            tests = {name: _raises(flag) for flag, name in FLAG_NAMES.items()}
            smoke = list(batches(dot, "smoke"))
            groups["flag"] = named_bins({n: t for n, t in tests.items() if any(t(b).any() for b in smoke)})
        return groups

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        dot = as_dot(signature)
        dot_model(top, model_of(dot), dot.accumulator is None, dot.tininess)


def _raises(flag: int) -> Callable[[Batch], Array]:
    return lambda batch: results.flags(as_dot(batch.signature), batch.data) & flag != 0


OPERATION = Dot()
