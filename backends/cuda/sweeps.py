"""The exhaustive checks of the fast paths. On a GPU they test the instructions, and elsewhere their twins."""

import numpy as np

from refquant.arrays import to_host, using_device
from refquant.formats import FORMATS, Cast

from ..kernels.render import render_encode
from . import device, sources
from .module import Module, for_blackwell

# By name: the number of batches, and the cases in each. They are those of sweeps.cu.
SWEEPS = {
    "fp4": (2**20, 2**12),
    "e4m3": (2**20, 2**12),
    "e5m2": (2**20, 2**12),
    "fp4_pair": (2**20, 2**12),
    "narrow": (2**20, 2**12),
    "float16": (2**16, 1),
    "reciprocal": (2**23, 2**10),
    "reciprocal_range": (2**10, 2**17),
}


def source() -> str:
    casts = [
        f"#define rq_code rq_plain_{name}\n{render_encode(Cast(FORMATS[name]))}"
        "#undef rq_code\n#undef RQ_BITS\n#undef RQ_REFUSES_NAN\n"
        for name in ("e2m1", "e4m3", "e5m2")
    ]
    return sources.assemble("".join(casts), "shortcuts.cuh", "sweeps.cu")


def sweep(name: str, step: int = 1) -> tuple[int, int]:
    """How many cases were tried, and how many differ. Only one batch in `step` is tried.

    Before Blackwell, fp4_pair tries its twin.
    """
    cupy = device.cupy()
    batches, size = SWEEPS[name]
    tried = len(range(0, batches, step))
    with using_device(None):
        differences = cupy.zeros((), np.uint64)
        module = (name == "fp4_pair" and for_blackwell(source())) or Module(source())
        module.launch(f"rq_sweep_{name}", tried, np.uint32(batches), np.uint32(step), differences)
        return tried * size, int(to_host(differences))
