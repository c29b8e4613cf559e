"""The Python half of noise.cuh: the random numbers of stochastic rounding (§2.7), for the kernels."""

from dataclasses import dataclass

import numpy as np

from refquant.arrays import on_device
from refquant.errors import BackendError
from refquant.quantized import Job
from refquant.reference.casts import Noise

from . import device


@dataclass(frozen=True)
class JobWithNoise(Job):
    """A job that takes its random numbers through a plan, which holds none itself."""

    noise: Noise | None = None


def attach_noise(job: Job, noise: Noise | None) -> Job:
    return job if noise is None else JobWithNoise(**vars(job), noise=noise)


def noise_arguments(rounding: str, noise: Noise | None) -> tuple[object, ...]:
    """The arguments RQ_NOISE. Numbers from the host go up in the narrowest type that holds them."""
    if rounding != "stochastic":
        return ()
    if noise is None:
        raise BackendError("stochastic rounding needs random numbers; call the backend's with_noise first")
    bits = noise.bits
    if not on_device(bits):
        bits = bits.astype(np.min_scalar_type(2**noise.width - 1), copy=False)
    return device.dense(bits, bits.itemsize), np.int32(bits.itemsize), np.int32(noise.width)
