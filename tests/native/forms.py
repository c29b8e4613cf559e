"""Random records, operands and jobs for the tests of compiled matrix products."""

import dataclasses

import numpy as np

import refquant as rq
from refquant.accumulators import OUTPUTS, Accumulator, Input
from refquant.errors import InvalidValueError
from refquant.floats import bits_of, float_dtype
from refquant.formats import BASIC_ROUNDINGS, FORMATS, OTHER_ML_DTYPES, Format
from refquant_backends.kernels.productcheck import hard_job
from refquant_backends.kernels.products import Form, extent

ODD_FORMATS = [
    Format("high", exponent_bits=3, mantissa_bits=2, bias=-100),
    Format("low", exponent_bits=3, mantissa_bits=4, bias=128, specials="ieee"),
    Format("broad", exponent_bits=7, mantissa_bits=0, bias=63, specials="fn"),
    Format("unsigned", exponent_bits=0, mantissa_bits=8, bias=3, signed=False),
    Format("ue5m3", exponent_bits=5, mantissa_bits=3, bias=15, specials="fn", signed=False),
]
# No unit takes a table.
NARROW = [fmt for fmt in (*FORMATS.values(), *OTHER_ML_DTYPES.values(), *ODD_FORMATS) if not fmt.table]
SCALES = [FORMATS["e8m0"], FORMATS["e8m0"], FORMATS["e4m3"], FORMATS["e5m2"], ODD_FORMATS[1], ODD_FORMATS[4]]


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _record(rng):
    kind = pick(rng, "fused", "fused", "fused", "fused", "late", "tree")
    fields = {
        "step": pick(rng, None, 1, 2, 3, 4, 8, 16, 32, 32, 33, 64, 200),
        "keep": pick(rng, None, None, None, 1, 9, 13, 22),
        "rounding": pick(rng, "toward_zero", "ties_even", *BASIC_ROUNDINGS),
        "overflow": pick(rng, "infinity", "ieee", "saturate"),
        "zero": pick(rng, "exact", "plus", "ieee"),
        "nan": pick(rng, "ones", "quiet"),
        "promote": pick(rng, None, None, None, 1, 20, 32, 128),
        "inputs": pick(rng, (), (), ("tf32", "float16", "bfloat16", *NARROW)),
        **{name: bool(rng.random() < 0.2) for name in ("flush", "widen", "reorder")},
    }
    if kind == "late":
        fields |= {"bits": pick(rng, 1, 13, 24, 24, 30), "lanes": pick(rng, 1, 2)}
    elif kind == "fused" and rng.random() < 0.75:
        fields["bits"] = pick(rng, 1, 13, 23, 24, 25, 25, 35, int(rng.integers(1, 64)), 100, 255)
        fields["floor"] = pick(rng, None, None, -133, -21, 3, -600, 600)
        fields["group"] = pick(rng, 1, 1, 1, 2, 4, 16)
    return Accumulator("random", kind=kind, **fields)


def _input(rng):
    if rng.random() < 0.35:
        return Input(pick(rng, *OUTPUTS))
    element = pick(rng, FORMATS["e4m3"], FORMATS["e2m1"], pick(rng, *NARROW), pick(rng, *NARROW))
    return (
        Input(element, pick(rng, *SCALES), pick(rng, 1, 7, 16, 32, 32))
        if rng.random() < 0.5
        else Input(element)
    )


def random_form(rng):
    """A valid record, with operands that it takes."""
    while True:
        a = _input(rng)
        b, result, epilogue = (
            pick(rng, a, a, _input(rng)),
            pick(rng, "float32", *OUTPUTS),
            rng.random() < 0.25,
        )
        try:
            unit = _record(rng).row_for(a, b, "float32" if epilogue else result)
        except InvalidValueError:
            continue
        return Form(unit, a, b, result, bool(epilogue))


def banded(rng, element, shape, centres, spread):
    """Patterns within `spread` binades of 2**centres, with signs. Some draws have many zeros or ties."""
    values = np.ldexp(1 + rng.random(shape), centres + rng.integers(-spread, spread + 1, shape))
    if rng.random() < 0.4:
        fractions, exponents = np.frexp(values)
        values = np.ldexp(np.round(fractions * 4) / 4, exponents)
    values *= rng.random(shape) < pick(rng, 1, 1, 0.9, 0.1)
    if not isinstance(element, Format) or element.signed:
        values *= rng.choice([1, pick(rng, 1, -1, -1, -1)], shape)
    if isinstance(element, Format):
        return rq.encode(values, element, backend="numpy")
    with np.errstate(over="ignore"):
        return bits_of(values.astype(float_dtype(element)))


def _centres(rng, element, shape):
    """An exponent for each row: all near 1, or all near one place in the format's range."""
    least, top, _ = extent(element)
    centre = pick(rng, 0, 0, int(rng.integers(least, top)), pick(rng, -58, -50, 61))
    return np.clip(centre + rng.integers(-4, 5, (*shape[:-1], 1)), least, top - 1)


def _banded_operand(rng, operand):
    """The operand with new values, and the exponent of each row's."""
    given, shape = operand.input, operand.elements.shape
    centres = _centres(rng, given.element, shape)
    changes = {"elements": banded(rng, given.element, shape, centres, pick(rng, 0, 2, 8, 20))}
    if given.scale_format:
        more = _centres(rng, given.scale_format, shape)
        scales = banded(rng, given.scale_format, operand.scales.shape, more, pick(rng, 0, 2, 12))
        changes["scales"], centres = np.where(scales == 255, 127, scales).astype(np.uint8), centres + more
    return dataclasses.replace(operand, **changes), centres


def random_job(rng, form):
    """Rows of every character, or all in one band, in a ragged matrix or in a stack of small ones."""
    shape = pick(rng, (1, 17, 37), (2, 5, 70), (1, 66, 3), (1, 35, 33), (90, 1, 1), (7, 2, 3), (1, 1, 2))
    length, run = int(rng.integers(1, pick(rng, 9, 70, 300))), form.unit.group * pick(rng, 1, 5, 32, 128)
    job = hard_job(form, shape, length, run, int(rng.integers(1000)))
    if rng.random() < 0.6:
        (a, of_a), (b, of_b) = _banded_operand(rng, job.a), _banded_operand(rng, job.b)
        centres = of_a[job.pairs[:, 0]] + of_b[job.pairs[:, 1]].swapaxes(1, 2)
        addend = banded(rng, form.result, shape, centres, pick(rng, 2, 30)).view(job.addend.dtype)
        job = dataclasses.replace(job, a=a, b=b, addend=addend)
    return dataclasses.replace(job, addend=np.zeros_like(job.addend)) if rng.random() < 0.3 else job
