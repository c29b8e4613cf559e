"""Random bit patterns for a signature's operands, with the reference's results.

A golden set holds only operands that a tensor can give. A prover tries them all: a negative g, a NaN scale.
"""

import numpy as np

from refquant.floats import FLOAT32, FLOAT_TYPES, bits_of, widen
from refquant.reference.blocks import Steps, row_amax
from refquant.vectors.batch import STAGES, Batch


def float_patterns(rng, dtype, rows, lanes=1):
    """Most rows lie within a few binades, often at an end of the range. Some have a special value."""
    (precision, emax), shape = FLOAT_TYPES[dtype.name], (rows, lanes)
    top = 2 * emax + 1
    centres = [rng.integers(0, top, rows), rng.integers(0, precision, rows), top - rng.integers(1, 9, rows)]
    centre = np.choose(rng.integers(0, 5, rows), [*centres, *[emax + rng.integers(-14, 15, rows)] * 2])
    spread = rng.choice([1, 3, 8, 30, top], rows)
    field = np.clip(centre[:, None] - rng.integers(0, spread[:, None], shape), 0, top - 1)
    # Few leading bits, and then all zeros or all ones, make ties and their neighbours.
    cut = np.maximum(rng.integers(-precision, precision + 1, shape), 0)
    mantissa = (rng.integers(0, 2**precision, shape) >> cut << cut) + rng.choice([0, 0, 0, 1, -1], shape)
    sizes = np.clip((field << precision) + mantissa, 0, (top << precision) - 1)
    infinity = top << precision
    specials = [0, 0, 1, infinity - 1, infinity, infinity + 1, infinity + 2 ** (precision - 1)]
    sizes = np.where(rng.random(shape) < 0.15 / lanes, rng.choice(specials, shape), sizes)
    sizes[rng.random(rows) < 0.02] = 0
    signs = rng.integers(0, 2, shape).astype(np.uint64) << np.uint64(8 * dtype.itemsize - 1)
    return (sizes.astype(np.uint64) | signs).astype(f"u{dtype.itemsize}")


def field_patterns(rng, field, rows):
    if isinstance(field.kind, np.dtype):
        return float_patterns(rng, field.kind, rows, field.lanes)
    return rng.integers(0, 2**field.bits, (rows, field.lanes)).astype(field.storage)


def random_batch(signature, rows, seed=0):
    """Operands alone. Two rows in three have the g and the A that their input could have had."""
    rng = np.random.default_rng(seed)
    data = {field.name: field_patterns(rng, field, rows) for field in signature.operands}
    if "input" in data and signature.has_global:
        with np.errstate(all="ignore"):
            amax = row_amax(widen(data["input"].view(signature.float_dtype)))
            amax = amax * rng.choice([1, 1, 1.7, 30, 9000], (rows, 1)).astype(FLOAT32)
        usual = {"tensor_amax": amax, "global": Steps(signature.recipe, signature.float_dtype, amax=amax).g}
        for name in usual.keys() & data.keys():
            data[name] = np.where(np.arange(rows)[:, None] % 3, bits_of(usual[name]), data[name])
    if signature.cast.refuses_nan and "input" in data:
        data["input"][np.isnan(signature.fields["input"].values(data["input"]))] = 0
    return Batch(signature, "random", np.arange(rows), np.zeros(rows, np.uint32), data)


def random_data(signature, fields, rows, seed=0):
    """The patterns of each of `fields`."""
    batch = random_batch(signature, rows, seed)
    with np.errstate(all="ignore"):
        run = batch.trace()
        found = {f.name: run[STAGES.get(f.name, f.name)] for f in signature.results}
        found |= signature.op.expected_extras(batch) if set(fields) & set(signature.extras) else {}
    data = batch.data | {name: bits_of(np.ascontiguousarray(array)) for name, array in found.items()}
    return {field.name: np.broadcast_to(data[field.name], (rows, field.lanes)) for field in fields}
