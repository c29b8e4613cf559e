"""Whether a target that rounds stochastically with a generator of its own is unbiased."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ..floats import Array, Arrays, bits_of
from ..reference.casts import round_magnitude
from ..vectors.batch import Batch
from ..vectors.boundaries import tensor_amaxes
from ..vectors.draws import Draws
from ..vectors.frames import cast_input
from ..vectors.inverse import untransformed
from ..vectors.patterns import Patterns

# The chance that an unbiased target fails, if its draws are independent and have at least 4 bits.
FALSE_ALARMS = 1e-9
_STEPS = 16
_ELEMENTS = 2**20


def bias_batch(like: Batch) -> Batch:
    """Elements at sixteenths of a step above the format's values, beside a maximum that fixes the scale."""
    signature, draws = like.signature, Draws("bias")
    grid, fmt = Patterns(signature.float_dtype), signature.cast.format
    shape = (max(_ELEMENTS // signature.lanes, 1), signature.lanes)
    levels = np.array([fmt.magnitude(code) for code in range(fmt.max_code + 1)])
    codes = draws.below(fmt.max_code, *shape) >> draws.below(2, *shape) * max(fmt.exponent_bits - 1, 0)
    y = levels[codes] + np.diff(levels)[codes] * (1 + draws.below(_STEPS - 1, *shape)) / _STEPS
    lead = fmt.max
    if signature.has_global:
        lead = grid.values(tensor_amaxes(signature.recipe, grid, True)["unit"])[0]
    x = (
        grid.nearest(y * (lead / fmt.max))
        | draws.below(1 + (fmt.signed or signature.is_extended), *shape) * grid.sign
    )
    if not signature.is_cast:
        x[np.arange(len(x)), draws.below(signature.lanes, len(x))] = grid.nearest(lead)
    if signature.run_length > 1:
        x = untransformed(signature, x)
    return like.with_operands({"input": grid.stored(x)})


def _groups(batch: Batch, y: Array, fraction: Array) -> Iterator[tuple[str, Array]]:
    fmt = batch.signature.cast.format
    yield "elements", np.ones(y.shape, bool)
    for sign, on_side in (("positive", y > 0), ("negative", y < 0)):
        yield f"{sign} elements", on_side
        for size, within in (("", np.abs(y) >= 2.0**fmt.emin), ("small ", np.abs(y) < 2.0**fmt.emin)):
            for step in range(1, _STEPS):
                words = f"{size}{sign} elements {step}/{_STEPS} of a step above a value"
                yield words, on_side & within & (np.rint(fraction * _STEPS) == step)
    for lane in range(batch.signature.lanes) if 1 < batch.signature.lanes <= 128 else ():
        yield f"elements in lane {lane}", np.broadcast_to(np.arange(batch.signature.lanes) == lane, y.shape)


def find_bias(batch: Batch, actual: Arrays) -> str | None:
    """The clearest bias in words, if one is beyond chance. Every result is one of its two neighbours."""
    field, fmt, y = batch.signature.results[0], batch.signature.cast.format, cast_input(batch.trace())
    levels = np.array([fmt.magnitude(code) for code in range(fmt.max_code + 2)])
    lower = round_magnitude(y, fmt, "toward_zero").clip(0, fmt.max_code)
    fraction = (np.abs(y) - levels[lower]) / np.diff(levels)[lower]
    usable, rough = (lower < fmt.max_code) & (fraction > 0), fraction * _STEPS % 1 != 0
    if batch.signature.is_extended:  # y cannot always be aimed, and z moves the limits
        modes = ("toward_positive", "toward_negative")
        up, down = (batch.trace(dataclasses.replace(batch.signature.scheme, rounding=mode)) for mode in modes)
        usable &= field.values(bits_of(up[field.name])) != field.values(bits_of(down[field.name]))
    else:
        usable &= ~rough
    rounded_up = field.values(actual[field.name]) != field.values(batch.data[field.name])
    found = []
    for words, members in _groups(batch, y, fraction):
        chosen = members & usable
        if count := int(chosen.sum()):
            share, due = rounded_up[chosen].mean(), fraction[chosen].mean()
            words = f"of {count} {words}, {share:.2%} round away from zero, where {due:.2%} should"
            excess = max(abs(share - due) - rough[chosen].mean() / _STEPS, 0)  # 4 bits hold no finer fraction
            found.append((2 * count * excess**2, words))
    if not found:
        return "no input of this type lies between two codes, so bias cannot be measured"
    # Hoeffding's bound for each group, with the chance of a false alarm shared out among them.
    strength, words = max(found)
    return f"the rounding is biased: {words}" if strength > math.log(2 * len(found) / FALSE_ALARMS) else None
