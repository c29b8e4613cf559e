"""Dequantize: a block's codes and scale to its values (§3.9)."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ... import ops
from ...backend import Backend
from ...floats import Array, Arrays, bits_of
from ...quantized import QuantizedTensor
from ...reference.casts import encode
from ...reference.trace import Trace
from ..boundaries import scale_ends
from ..cases import Cases, Maker, PartPlan
from ..code_cases import (
    WIDE,
    as_quantized,
    finite_codes,
    finite_scales,
    global_scales,
    nan_scale,
    random_global,
    stored,
    telling_codes,
)
from ..coverage import BinGroup, end_bins
from ..operation import CText, Operation
from ..signature import Field, Signature, field_of, stored_fields


def _products(g: int | None, main: bool, plan: PartPlan) -> Iterator[Cases]:
    recipe = plan.signature.recipe
    tags = ("code",) if main else ("code", "global", "order")
    finite = finite_codes(recipe.element)
    special = np.setdiff1d(np.arange(2**recipe.element.bits), finite)
    scales = np.append(finite_scales(recipe), nan_scale(recipe))
    for codes, smoke, standard in ((finite, 128, 8192), (special, 4, 256)):
        rows = plan.rows(codes)
        pairs = np.arange(len(scales) * len(rows))
        pairs = plan.some(pairs, smoke, standard) if main else plan.some(pairs, smoke // 8, standard // 16)
        if len(pairs):
            yield Cases(stored(rows[pairs % len(rows)], scales[pairs // len(rows)], g), tags)


def _lanes(g: int | None, plan: PartPlan) -> Iterator[Cases]:
    """Every code in every lane."""
    recipe = plan.signature.recipe
    count, scales = 2**recipe.element.bits, finite_scales(recipe)
    codes = (plan.some(np.arange(count), 16, 2048)[:, None] + np.arange(plan.lanes)) % count
    yield Cases(stored(codes, np.full(len(codes), scales[len(scales) // 2]), g), ("lane", "code"))


class Dequantize(Operation):
    name = "dequantize"
    takes_recipe = on_backends = traced = True
    random_parts = (2, 256)
    sampled_through = "quantize"
    scheme_fields = ("element", "decode")
    c_text = CText("model_recipe.h", ("global", "scales", "codes", "values"))

    def describe(self, signature: Signature) -> str:
        return f"dequantize to {signature.dtype}"

    def operands(self, signature: Signature) -> tuple[Field, ...]:
        return stored_fields(signature.recipe, signature.lanes)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("values", signature.float_dtype, signature.lanes),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        return {"values": backend.dequantize(as_quantized(signature.recipe, given), signature.float_dtype)}

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        if not signature.has_global:
            return {"products": partial(_products, None, True), "lanes": partial(_lanes, None)}
        tried = global_scales(signature.recipe, level == "smoke") or {"unit": int(WIDE.nearest(1)[0])}
        makers: dict[str, Maker] = {
            f"products-{name}": partial(_products, g, name == "unit") for name, g in tried.items()
        }
        return makers | {"lanes": partial(_lanes, next(iter(tried.values())))}

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        recipe, draws, count = plan.signature.recipe, plan.draws, plan.limit(32, 2048)
        scales = draws.below(
            recipe.narrow_scale.max_code + 1 if recipe.narrow_scale else WIDE.infinity, count
        )
        codes = draws.choose(finite_codes(recipe.element), count, plan.lanes)
        yield Cases(stored(codes, scales, random_global(recipe, draws)), ("random",))

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        floor, ceiling = scale_ends(signature.recipe)
        scale = np.abs(signature.fields["scales"].values(operands["scales"][:, 0]))
        ends = {"scale-floor": scale <= floor, "scale-ceiling": scale >= ceiling}
        return super().tags(signature, operands, amax) | ends

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        recipe, dtype = signature.recipe, signature.float_dtype
        field = signature.fields["scales"]
        scales = field.typed(finite_scales(recipe)[[0, -1], None].astype(field.storage))
        codes = np.array([[0, recipe.element.max_code]], np.uint8)
        tried = list(global_scales(recipe, False).values()) if signature.has_global else []
        gs = WIDE.values(np.array(tried) if tried else WIDE.nearest(1))
        runs = (Trace(recipe, output=dtype, codes=codes, scale=scales, g=g) for g in gs)
        return super().coverage(signature) | {"ends of the values": end_bins("values", dtype, runs)}

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        recipe, fields = plan.signature.recipe, plan.signature.fields
        sizes = WIDE.values(WIDE.nearest(2.0**-5) + plan.draws.below(10 * WIDE.normal, 263))
        scales = bits_of(sizes) if recipe.scale_cast is None else encode(sizes, recipe.scale_cast)
        g = global_scales(recipe, True).get("unit", int(WIDE.nearest(1)[0])) if recipe.global_scale else None
        for codes in telling_codes(recipe.element, plan):
            operands = stored(codes, scales, g)
            yield {name: array.astype(fields[name].storage) for name, array in operands.items()}

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        def dequantize(codes: Array, scales: Array, g: np.float32 | None = None) -> Array:
            q = QuantizedTensor.from_codes(codes, scales, signature.recipe, global_scale=g)
            return ops.dequantize(q, dtype=signature.float_dtype, backend=backend)

        return dequantize

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        recipe, dtype = signature.recipe, signature.float_dtype

        def dequantize(x: Array, **options: Any) -> Array:
            q = ops.quantize(x, recipe, backend="numpy", **options)
            if not x.flags.c_contiguous:
                q = dataclasses.replace(q, data=np.asfortranarray(q.data), scales=np.asfortranarray(q.scales))
            return ops.dequantize(q, dtype=dtype, backend=backend)

        fake_quantize = partial(ops.fake_quantize, recipe=recipe, dtype=dtype, backend=backend)
        return {"": dequantize, "fake_quantize, ": fake_quantize}


OPERATION = Dequantize()
