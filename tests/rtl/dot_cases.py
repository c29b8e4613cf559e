"""The dot products whose SystemVerilog models are tested, and operands beyond their golden sets."""

import contextlib
import itertools
import re

import numpy as np

import refquant as rq
from refquant.accumulators import OUTPUTS, Accumulator, accumulators
from refquant.accumulators.accumulator import CHOICES
from refquant.accumulators.inputs import parse_scales
from refquant.errors import InvalidValueError
from refquant.formats import FORMATS
from refquant.golden.dumps import HexLayout
from refquant.golden.sv_model import sv_model_files
from refquant.recipes import catalog
from refquant.vectors.operations import make_signature
from refquant.vectors.products import results
from tests.golden.test_dot_model import NVFP4, SHORT_FP8, THIRDS, any_bits

NARROW = ["e2m1", "e3m2", "e4m3", "e5m2", "e5m2fnuz", "e8m0", "int8", "uint4", "binary5p1se", "binary6p3ue"]
SHORT_BLOCKS = [
    rq.get_recipe("mxfp8_e5m2").replace(block=4),
    rq.get_recipe("mxint8").replace(block=8),
    NVFP4.replace(block=4),
    NVFP4.replace(block=4, scale_format="e5m2"),
    THIRDS.replace(block=4),
    SHORT_FP8,
]


def random_signature(seed):
    """A unit with every field of §7.1 drawn, on operands and a result that it takes."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    kind = ("fused", "late", "tree", "fused")[seed % 4]
    fields = {name: pick(*CHOICES[name]) for name in ("rounding", "overflow", "zero", "nan")}
    fields |= {name: pick(False, False, True) for name in ("flush", "widen", "reorder")}
    fields |= {"step": pick(1, 2, 3, 4, 7, None), "promote": pick(None, None, 4, 6)}
    fields |= {"keep": pick(None, None, 1, 5, 13, 22)}
    if kind == "late":
        fields |= {"step": fields["step"] or 8, "bits": pick(1, 3, 12, 24, 30), "lanes": pick(1, 2)}
    elif seed % 4 == 0 or (kind == "fused" and pick(False, True)):
        fields |= {"bits": pick(1, 4, 13, 25, 60, 255), "floor": pick(None, None, -600, -133, -20, 5, 600)}
    operands = [*NARROW, *SHORT_BLOCKS, *OUTPUTS, *OUTPUTS]
    a, b = pick(*operands), pick(*operands)
    if seed % 8 == 0:
        fields |= {"group": pick(2, 4), "step": pick(4, 8, None), "promote": pick(None, 8), "reorder": False}
        a, b = pick("e5m2", "int8", *SHORT_BLOCKS), pick("e2m1", "binary5p3se", SHORT_BLOCKS[3])
    return make_signature(
        a,
        op="dot",
        second=b,
        accumulator=Accumulator(f"random {seed}", kind=kind, **fields),
        lanes=pick(1, 3, 6, 9, 11, 14) + 28 * (fields["reorder"] and pick(False, False, True)),
        output="float32" if kind == "late" else pick("float32", *OUTPUTS),
        addend=pick(True, True, True, False),
        tininess=pick("before", "after"),
    )


def with_results(signature, operands):
    flags = {} if signature.sum_bits else {"flags": results.flags(signature, operands)[:, None]}
    return operands | results.expected(signature, operands) | flags


def beyond_the_set(signature, data, count):
    """The set's vectors with random fields and addends that cancel, and as many of random bits alone."""
    random, mixed = np.random.default_rng(1), any_bits(signature, data, count)
    operands = {}
    for field in signature.operands:
        own = mixed[field.name]
        bits = random.integers(0, 2**field.bits, own.shape).astype(own.dtype)
        operands[field.name] = np.vstack([own, own if field.name.endswith("global") else bits])
    return with_results(signature, operands)


def model_text(signature):
    return sv_model_files(signature, signature.chosen_fields(), HexLayout())["model.sv"]


def model_code(signature):
    """model.sv without its lines of comment."""
    return re.sub(r"(?m)^ *//.*\n", "", model_text(signature))


def distinct(signatures):
    """One for each model. Many names share theirs."""
    return list({model_code(signature): signature for signature in signatures}.values())


def _operands_of(row):
    """What a row takes, or for one that takes anything, a few."""
    if not row.inputs:
        return ["float32", "bfloat16", "mxfp8_e4m3", "nvfp4"]
    if (scales := parse_scales(row.scales[0])) is None:
        return ["float32" if element == "tf32" else element for element in row.inputs]
    base = rq.get_recipe("mxfp4") if scales[0].name == "e8m0" else NVFP4
    return [base.replace(element=element, block=scales[1]) for element in row.inputs]


def catalog_units():
    """Every row of every accumulator, with each of its inputs as a, and the next as b."""
    for unit in accumulators().values():
        for row in unit.table:
            taken = _operands_of(row)
            for a, b in zip(taken, taken[1:] + taken[:1], strict=True):
                options = {"output": row.output_types[0], "lanes": None if row.inputs else 8}
                yield make_signature(a, op="dot", second=b, accumulator=unit, **options)


def catalog_schemes():
    """The exact dot product of every recipe that has one, and that and the integer sum of every format."""
    for recipe in catalog().values():
        with contextlib.suppress(InvalidValueError):
            yield make_signature(recipe, op="dot", lanes=min(make_signature(recipe, op="dot").lanes, 256))
    formats = [fmt for fmt in FORMATS.values() if not fmt.table]
    for scheme, output in zip([*OUTPUTS, *formats], itertools.cycle(OUTPUTS)):
        yield make_signature(scheme, op="dot", lanes=8, output=output)
    for fmt in formats:
        yield make_signature(fmt, op="dot", lanes=8, output="integer")
