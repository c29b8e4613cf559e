"""Which text makes each module for casts and recipes, and which check it has to pass."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from refquant.floats import INFINITY, Array, DType, widen
from refquant.formats import Cast, Format
from refquant.quantized import Job, QuantizedTensor
from refquant.recipes import Recipe
from refquant.reference import tensors
from refquant.reference.blocks import magnitudes
from refquant.reference.casts import Noise

from ..kernels import selfcheck
from . import operations, sources
from .device import DeviceArray, upload
from .geometry import Arrangement, dense_fusion, fusions
from .module import Check, Module, checked, uploading
from .noise import attach_noise


@checked
def encoder(cast: Cast, dtype: DType) -> tuple[str, Check]:
    check = selfcheck.check_stochastic_encode if cast.rounding == "stochastic" else selfcheck.check_encode
    return sources.encoder(cast, dtype), partial(check, uploading(operations.encode), cast, dtype)


@checked
def decoder(fmt: Format) -> tuple[str, Check]:
    return sources.decoder(fmt), partial(selfcheck.check_decode, uploading(operations.decode), fmt)


def _without_globals(x: Array, job: Job) -> tuple[Array, Job]:
    """A case in which A is measured. What lies above the job's A goes, or most scales would be zeros."""
    if job.amax is not None:
        sizes, x = magnitudes(widen(x)), x.copy()
        x[(sizes > job.amax.view(np.uint32)) & (sizes < INFINITY)] = 0
    return x, replace(job, amax=None, global_scale=None)


def _fused_cases(recipe: Recipe, dtype: DType, kernel: str, given: bool) -> Iterator[tuple[Array, Job]]:
    """The usual hard cases, and what they lack for these kernels. Each kernel takes those that fit it."""
    for x, job in selfcheck.hard_cases(recipe, dtype):
        if not given:
            x, job = _without_globals(x, job)
        elif job.amax is job.global_scale is None:
            continue
        if kernel == "columns":
            padded = np.resize(x, (len(x) + -len(x) % 8, x.shape[1]))
            x, job = padded.T, replace(job, block=job.block[::-1])
        yield x, job
        # Their one block of several long runs holds a NaN, which would hide a team's mistake.
        for rows in (1, 40) if kernel == "teams" and job.block[1] == x.shape[1] else ():
            yield x, replace(job, block=(min(rows, job.block[0]), 64))


@checked
def fused_quantizer(
    recipe: Recipe, dtype: DType, kernel: str, run: int, output: DType | None, given: bool
) -> tuple[str, Check]:
    def check(module: Module) -> None:
        for x, job in _fused_cases(recipe, dtype, kernel, given):
            task = operations.Task.of(array := upload(x), job)
            for fusion in fusions(task.merge(), recipe.element.bits, output):
                if (fusion.kernel, fusion.run) != (kernel, run):
                    continue
                expected = tensors.quantize(x, job)
                if output is None:
                    q = operations.plan_fused(module, task, fusion)(array, job)
                    for field in ("amax", "global_scale", "scales", "zero_points", "data"):
                        selfcheck.require_same(field, getattr(q, field), getattr(expected, field))
                else:
                    values = operations.plan_fake(module, task, fusion, output)(array, job)
                    selfcheck.require_same("values", values, tensors.dequantize(expected, output))

    return sources.fused_quantizer(recipe, dtype, kernel, run, output, given), check


@checked
def general_quantizer(recipe: Recipe, dtype: DType) -> tuple[str, Check]:
    def quantize(module: Module, x: DeviceArray, job: Job, noise: Noise | None = None) -> QuantizedTensor:
        return operations.plan_general(module, operations.Task.of(x, job))(x, attach_noise(job, noise))

    if recipe.rounding == "stochastic":
        check = partial(selfcheck.check_every_job, uploading(quantize), recipe, dtype, None)
    else:
        check = partial(selfcheck.check_quantize, uploading(quantize), recipe, dtype)
    return sources.general_quantizer(recipe, dtype), check


def _dequantize(module: Module, q: QuantizedTensor, dtype: DType, dense: bool = False) -> DeviceArray:
    values, bits = Arrangement.dense(q.shape, dtype), q.recipe.element.bits
    fusion = dense_fusion(values.merge(q.block, bits)) if dense else None
    return operations.plan_dequantize(module, values, q.block, bits, fusion)(q)


@checked
def dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType]) -> tuple[str, Check]:
    check = partial(selfcheck.check_dequantize, _dequantize, recipe, dtype, stored=stored)
    return sources.dequantizer(recipe, dtype, stored), check


def _dequantize_densely(module: Module, q: QuantizedTensor, dtype: DType) -> DeviceArray:
    """The check's narrow block is not for this kernel. It is widened, but does not divide the tensor."""
    if q.block[1] % 16 == 0:
        return _dequantize(module, q, dtype, dense=True)
    kept = np.s_[:, : -(-q.shape[1] // 48)]
    zero_points = None if q.zero_points is None else q.zero_points[kept]
    wide = replace(q, block=(q.block[0], 48), scales=q.scales[kept], zero_points=zero_points)
    found = _dequantize(module, wide, dtype, dense=True)
    selfcheck.require_same("values", found, tensors.dequantize(wide, dtype))
    return tensors.dequantize(q, dtype)  # leaves the caller nothing more to find


@checked
def dense_dequantizer(recipe: Recipe, dtype: DType, stored: tuple[DType, DType]) -> tuple[str, Check]:
    check = partial(selfcheck.check_dequantize, _dequantize_densely, recipe, dtype, stored=stored)
    return sources.dense_dequantizer(recipe, dtype, stored), check
