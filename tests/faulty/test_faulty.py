"""The sound implementation equals the oracle, and every fault is as wrong as its record says."""

import subprocess
import sys

import numpy as np
import pytest

from tests import oracle
from tests.faulty import FAULTS, correct
from tests.faulty.sound import FLOATS, INTEGERS, RECIPES
from tests.helpers import INPUT_DTYPES, ROOT, assert_same_bits
from tests.reference import exact, stimulus


def every_fault(condition=lambda fault: True):
    return pytest.mark.parametrize("fault", list(filter(condition, FAULTS)), ids=lambda fault: fault.name)


def cast_inputs(scheme, dtype):
    fmt = oracle.FORMATS[scheme]
    x = stimulus.cast_inputs(fmt, dtype)
    return stimulus.without_nan(x) if fmt.specials == "none" else x


def all_codes(name):
    return np.arange(2 ** oracle.FORMATS[name].bits, dtype=np.uint8)


def tensors(recipe, dtype):
    """Whole blocks: aimed ones over the range of `dtype`, then zeros, a NaN and an infinity among noise."""
    rng = np.random.default_rng(3)
    _, height, width = RECIPES[recipe]
    if recipe.startswith("nvfp4"):
        yield from (stimulus.nvfp4_tensor(a, dtype, rng, rows=16) for a in stimulus.tensor_amaxes(dtype))
    elif height == 1:
        amax = stimulus.amaxes(recipe, dtype, rng)
        picked = np.concatenate([amax[: 20 : 1 + (width or 0) // 64], amax[20:-3:16], amax[-3:]])
        yield stimulus.aimed_blocks(recipe, picked, width or 9, rng)
    if height == 128:
        yield stimulus.noise((128, 128), dtype, rng)
        return
    x = stimulus.noise((2 * (height or 1), 2 * (width or 5)), dtype, rng)
    yield x.copy()
    x[: height or 1] = -0.0
    yield x.copy()
    x[0, 0], x[-1, -1] = np.nan, -np.inf
    yield x


def results(output):
    return [np.asarray(part) for part in output] if isinstance(output, tuple) else [output]


def values(fault, output):
    """The numbers that an output stands for."""
    if fault.op == "encode":
        return correct(fault.scheme, "decode")(output)
    return correct(fault.scheme, "dequantize")(*output) if fault.op == "quantize" else output


def same_values(fault, arguments):
    got, wanted = fault.function(*arguments), correct(fault.scheme, fault.op)(*arguments)
    return np.array_equal(values(fault, got), values(fault, wanted), equal_nan=True)


def is_finite_case(fault, arguments):
    """A block to quantize holds no NaN or infinity. For the other operations, the standards cover those."""
    return fault.op != "quantize" or np.isfinite(arguments[0].astype(np.float32)).all()


def ordinary_arguments(fault):
    if fault.op == "encode":
        return [(cast_inputs(fault.scheme, fault.input),)]
    if fault.op == "decode":
        return [(all_codes(fault.scheme),)]
    inputs = [(x,) for x in tensors(fault.scheme, np.dtype(fault.input))]
    return inputs if fault.op == "quantize" else [correct(fault.scheme, "quantize")(*x) for x in inputs]


@pytest.mark.parametrize("name", [*FLOATS, "e8m0", *INTEGERS])
def test_sound_casts_equal_the_oracle(name):
    for dtype in [*INPUT_DTYPES, np.float64]:
        x = cast_inputs(name, dtype)
        exact.assert_same_codes(correct(name, "encode")(x), exact.encode(x, name), x)
    assert_same_bits(correct(name, "decode")(all_codes(name)), exact.decode(all_codes(name), name))


@pytest.mark.parametrize("recipe", oracle.RECIPES)
@pytest.mark.matrix(short=lambda recipe: recipe in ("mxfp4", "mxint8", "nvfp4", "fp8_row"))
def test_sound_recipes_equal_the_oracle(recipe):
    for dtype in INPUT_DTYPES[: 1 if recipe == "fp8_128x128" else None]:
        for x in tensors(recipe, dtype):
            codes, scales, g, _ = exact.quantize(x, recipe)
            wanted = (codes, scales) if g is None else (codes, scales, g)
            for got, part in zip(correct(recipe, "quantize")(x), wanted, strict=True):
                assert_same_bits(got, part)
            assert_same_bits(
                correct(recipe, "dequantize")(*wanted), exact.dequantize(codes, scales, recipe, g)
            )


def test_there_are_enough_faults_and_their_names_differ():
    assert len({fault.name for fault in FAULTS}) == len(FAULTS)
    assert sum(not fault.strict_only for fault in FAULTS) >= 45
    assert {fault.op for fault in FAULTS} == {"encode", "decode", "quantize", "dequantize"}


@every_fault()
def test_the_witness_shows_the_fault(fault):
    got = results(fault.function(*fault.witness))
    wanted = results(correct(fault.scheme, fault.op)(*fault.witness))
    assert [part.tobytes() for part in got] != [part.tobytes() for part in wanted]
    if fault.op in ("encode", "quantize"):
        assert fault.witness[0].dtype == fault.input
    if not fault.strict_only:
        assert is_finite_case(fault, fault.witness)
        assert not same_values(fault, fault.witness)


@every_fault()
def test_a_fault_is_well_behaved_apart_from_its_results(fault):
    """A crash or a bad shape would be caught for the wrong reason, and so prove nothing about the vectors."""
    element = oracle.RECIPES[fault.scheme].element if fault.op.endswith("quantize") else fault.scheme
    for arguments in ordinary_arguments(fault):
        before = [np.asarray(argument).tobytes() for argument in arguments]
        got = results(fault.function(*arguments))
        wanted = results(correct(fault.scheme, fault.op)(*arguments))
        assert [(part.dtype, part.shape) for part in got] == [(part.dtype, part.shape) for part in wanted]
        assert [np.asarray(argument).tobytes() for argument in arguments] == before
        if fault.op in ("encode", "quantize"):
            assert got[0].max() < 2 ** oracle.FORMATS[element].bits
        if fault.strict_only and is_finite_case(fault, arguments):
            assert same_values(fault, arguments)


def test_nothing_here_imports_refquant():
    code = "import sys, tests.faulty; sys.exit('refquant' in sys.modules or 'tests.oracle' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=False).returncode == 0
