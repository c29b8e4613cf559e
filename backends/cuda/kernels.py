"""Which text makes each module for casts and recipes, and which check it has to pass."""

import dataclasses
from functools import partial

from refquant.floats import Array, DType
from refquant.formats import Cast, Format
from refquant.quantized import Job, QuantizedTensor
from refquant.recipes import Recipe
from refquant.reference import tensors

from ..kernels import selfcheck
from . import operations, sources
from .device import upload
from .geometry import find_fusion, merge
from .module import Check, Module, checked, uploading


@checked
def encoder(cast: Cast, dtype: DType) -> tuple[str, Check]:
    check = partial(selfcheck.check_encode, uploading(operations.encode), cast, dtype)
    return sources.encoder(cast, dtype), check


@checked
def decoder(fmt: Format) -> tuple[str, Check]:
    return sources.decoder(fmt), partial(selfcheck.check_decode, uploading(operations.decode), fmt)


@checked
def fused_quantizer(recipe: Recipe, dtype: DType, run: int, teams: bool) -> tuple[str, Check]:
    def quantize(module: Module, x: Array, job: Job) -> QuantizedTensor:
        array = upload(x)
        fusion = find_fusion(merge(array, job.block, recipe.element.bits), run)
        if fusion is None or (fusion.team > 1 and not teams):
            return tensors.quantize(x, job)  # not a job for this kernel; other blocks of the check are
        if job.amax is not None:  # the check measures A only with a block that is never fused
            measuring = dataclasses.replace(job, amax=None)
            g = operations.quantize_fused(module, array, measuring, fusion, teams).global_scale
            selfcheck.require_same("global_scale", g, tensors.quantize(x, measuring).global_scale)
        return operations.quantize_fused(module, array, job, fusion, teams)

    def with_teams(module: Module, x: Array, job: Job) -> QuantizedTensor:
        """The check's one block of several long runs holds a NaN, which would hide a team's mistake."""
        for rows in (1, 40) if teams and job.block[1] == x.shape[1] else ():
            other = dataclasses.replace(job, block=(min(rows, job.block[0]), 64))
            actual, expected = quantize(module, x, other), tensors.quantize(x, other)
            for field in ("scales", "zero_points", "data"):
                selfcheck.require_same(field, getattr(actual, field), getattr(expected, field))
        return quantize(module, x, job)

    check = partial(selfcheck.check_quantize, with_teams, recipe, dtype)
    return sources.fused_quantizer(recipe, dtype, run, teams), check


@checked
def general_quantizer(recipe: Recipe, dtype: DType) -> tuple[str, Check]:
    check = partial(selfcheck.check_quantize, uploading(operations.quantize_general), recipe, dtype)
    return sources.general_quantizer(recipe, dtype), check


@checked
def dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType]) -> tuple[str, Check]:
    check = partial(selfcheck.check_dequantize, operations.dequantize, recipe, dtype, stored=stored)
    return sources.dequantizer(recipe, dtype, stored), check
