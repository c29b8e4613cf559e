"""Dequantize: a block's codes and scale to its values (§3.9)."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from refquant_backends.rtl.models import dequantize_model
from refquant_backends.rtl.text import SvModule

from ... import ops
from ...backend import Backend
from ...floats import Array, Arrays, bits_of, narrow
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
from ..extended.stored import completed, stored_makers
from ..operation import CText, Operation
from ..patterns import Patterns
from ..signature import Field, Signature, block_unit, field_of, stored_fields, tensor_field


def _products(g: int | None, main: bool, plan: PartPlan) -> Iterator[Cases]:
    recipe, dtype = plan.signature.recipe, plan.signature.float_dtype
    tags = ("code",) if main else ("code", "global", "order")
    finite = finite_codes(recipe.element)
    special = np.setdiff1d(np.arange(2**recipe.element.bits), finite)
    scales = np.append(finite_scales(recipe, dtype), nan_scale(recipe, dtype))
    for codes, smoke, standard in ((finite, 128, 8192), (special, 4, 256)):
        rows = plan.rows(codes)
        pairs = np.arange(len(scales) * len(rows))
        pairs = plan.some(pairs, smoke, standard) if main else plan.some(pairs, smoke // 8, standard // 16)
        if len(pairs):
            yield Cases(completed(plan, stored(rows[pairs % len(rows)], scales[pairs // len(rows)], g)), tags)


def _lanes(g: int | None, plan: PartPlan) -> Iterator[Cases]:
    """Every code in every lane."""
    recipe = plan.signature.recipe
    count, scales = 2**recipe.element.bits, finite_scales(recipe, plan.signature.float_dtype)
    codes = (plan.some(np.arange(count), 16, 2048)[:, None] + np.arange(plan.lanes)) % count
    operands = stored(codes, np.full(len(codes), scales[len(scales) // 2]), g)
    yield Cases(completed(plan, operands), ("lane", "code"))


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
        return (*stored_fields(signature), *[tensor_field("global")] * signature.has_global)

    def results(self, signature: Signature) -> tuple[Field, ...]:
        return (field_of("values", signature.float_dtype, signature.lanes),)

    def expected(
        self, signature: Signature, given: Arrays, amax: np.float32 | None, backend: Backend
    ) -> Arrays:
        dtype = signature.float_dtype
        return {"values": backend.dequantize(as_quantized(signature.recipe, given, dtype=dtype), dtype)}

    def directed(self, signature: Signature, level: str) -> dict[str, Maker]:
        if not signature.has_global:
            return {"products": partial(_products, None, True), "lanes": partial(_lanes, None)}
        tried = global_scales(signature.recipe, level == "smoke") or {"unit": int(WIDE.nearest(1)[0])}
        makers: dict[str, Maker] = {
            f"products-{name}": partial(_products, g, name == "unit") for name, g in tried.items()
        }
        return makers | {"lanes": partial(_lanes, next(iter(tried.values())))}

    def added_in_stream_2(self, signature: Signature, level: str) -> dict[str, Maker]:
        return stored_makers(signature)

    def random(self, plan: PartPlan) -> Iterator[Cases]:
        recipe, draws, count = plan.signature.recipe, plan.draws, plan.limit(32, 2048)
        fmt, dtype = recipe.narrow_scale, recipe.scale_dtype(plan.signature.float_dtype)
        scales = draws.below(fmt.max_code + 1 if fmt else Patterns(dtype).infinity, count)
        codes = draws.choose(finite_codes(recipe.element), count, plan.lanes)
        yield Cases(completed(plan, stored(codes, scales, random_global(recipe, draws))), ("random",))

    def tags(self, signature: Signature, operands: Arrays, amax: np.float32 | None) -> Arrays:
        floor, ceiling = scale_ends(signature.recipe, signature.float_dtype)
        scale = np.abs(signature.fields["scales"].values(operands["scales"]))
        ends: dict[str, Any] = {
            "scale-floor": (scale <= floor).any(axis=1),
            "scale-ceiling": (scale >= ceiling).any(axis=1),
        }
        return super().tags(signature, operands, amax) | ends

    def coverage(self, signature: Signature) -> dict[str, BinGroup]:
        recipe, dtype = signature.recipe, signature.float_dtype
        field = signature.fields["scales"]
        scales = field.typed(finite_scales(recipe, dtype)[[0, -1], None].astype(field.storage))
        codes = np.array([[0, recipe.element.max_code]], np.uint8)
        tried = list(global_scales(recipe, False).values()) if signature.has_global else []
        gs = WIDE.values(np.array(tried) if tried else WIDE.nearest(1))
        runs = (
            Trace(recipe, output=dtype, codes=codes, scale=scales, z=np.zeros((1, 1), np.float32), g=g)
            for g in gs
        )
        return super().coverage(signature) | {"ends of the values": end_bins("values", dtype, runs)}

    def telling(self, plan: PartPlan) -> Iterator[Arrays]:
        recipe, fields = plan.signature.recipe, plan.signature.fields
        sizes = WIDE.values(WIDE.nearest(2.0**-5) + plan.draws.below(10 * WIDE.normal, 263))
        cast, dtype = recipe.scale_cast, recipe.scale_dtype(plan.signature.float_dtype)
        scales = bits_of(narrow(sizes, dtype)) if cast is None else encode(sizes, cast)
        g = global_scales(recipe, True).get("unit", int(WIDE.nearest(1)[0])) if recipe.global_scale else None
        for codes in telling_codes(recipe.element, plan):
            operands = completed(plan, stored(codes, scales, g))
            yield {name: array.astype(fields[name].storage) for name, array in operands.items()}

    def on_backend(self, signature: Signature, backend: str) -> Callable[..., Any]:
        def dequantize(codes: Array, scales: Array, *others: Any) -> Array:
            given = dict(zip([field.name for field in signature.operands[2:]], others, strict=True))
            q = QuantizedTensor.from_codes(
                codes,
                scales,
                signature.recipe,
                global_scale=given.get("global"),
                zero_points=given.get("zero_points"),
            )
            return ops.dequantize(q, dtype=signature.float_dtype, backend=backend)

        return dequantize

    def array_calls(self, signature: Signature, backend: str) -> dict[str, Callable[..., Any]]:
        recipe, dtype = signature.recipe, signature.float_dtype

        def dequantize(x: Array, **options: Any) -> Array:
            q = ops.quantize(x, recipe, backend="numpy", **options)
            if not x.flags.c_contiguous:
                q = dataclasses.replace(q, data=np.asfortranarray(q.data), scales=np.asfortranarray(q.scales))
                if q.zero_points is not None:
                    q = dataclasses.replace(q, zero_points=np.asfortranarray(q.zero_points))
            return ops.dequantize(q, dtype=dtype, backend=backend)

        fake_quantize = partial(ops.fake_quantize, recipe=recipe, dtype=dtype, backend=backend)
        return {"": dequantize, "fake_quantize, ": fake_quantize}

    def sv_model(self, signature: Signature, top: SvModule) -> None:
        dequantize_model(top, block_unit(signature), signature.float_dtype)


OPERATION = Dequantize()
