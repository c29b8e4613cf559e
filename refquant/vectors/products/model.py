"""What the C model and the SystemVerilog model of a dot product are rendered from."""

import numpy as np

from refquant_backends.kernels.model.dot import DotModel
from refquant_backends.kernels.products import Form

from .signature import DotSignature


def model_of(signature: DotSignature) -> DotModel:
    (a, b), unit = signature.sides, signature.accumulator
    for side in (a, b):  # this refuses a recipe that has no dot product (§6.3)
        side.real_factors(dict.fromkeys((side.codes, side.g), np.full((1, 1), 0x3F800000, np.uint32)))
    epilogue = unit is not None and signature.has_epilogue
    row = signature.unit if unit is None else signature.row_of(unit)
    return DotModel(
        Form(row, a.input, b.input, signature.dtype, epilogue),
        signature.lanes,
        (a.recipe, b.recipe),
        (a.block, b.block),
        {field.name: field.width for field in signature.operands},
        exact_factors=unit is None and signature.has_epilogue,
        sum_bits=signature.sum_bits,
    )
