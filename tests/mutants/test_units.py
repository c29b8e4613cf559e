"""The units are right, and their mutants are wrong and reproducible."""

import dataclasses
import inspect

import numpy as np
import pytest

import refquant
from tests.mutants import fifth_units, fourth_units, library_units, other_units, third_units, units
from tests.mutants.mutate import KINDS, correct, differs, inputs, mutants


def reference(scheme, op, arguments):
    if op == "encode":
        return refquant.encode(*arguments, scheme, backend="numpy")
    if op == "decode":
        return refquant.decode(*arguments, scheme, backend="numpy")
    if op == "quantize":
        q = refquant.quantize(*arguments, scheme, backend="numpy")
        return tuple(part for part in (q.codes, q.scales, q.zero_points, q.global_scale) if part is not None)
    if (scheme, op) in library_units.UNITS:
        codes, scales, *more = arguments
        q = refquant.QuantizedTensor.from_codes(codes, scales, scheme, zero_points=more[0] if more else None)
        return refquant.dequantize(q, backend="numpy")
    codes, scales, *g = arguments
    blank = refquant.quantize(np.zeros(codes.shape, np.float32), scheme, backend="numpy")
    packed = codes[:, 0::2] | codes[:, 1::2] << 4
    q = dataclasses.replace(blank, data=packed, scales=scales, global_scale=g[0] if g else None, amax=None)
    return refquant.dequantize(q, backend="numpy")


def describe(result):
    parts = result if isinstance(result, tuple) else (result,)
    return [(part.shape, part.dtype) for part in parts]


ALIKE = [units, other_units, third_units, fourth_units, fifth_units]
MODULES = {module.__name__.rpartition(".")[2]: module for module in (*ALIKE, library_units)}


@pytest.fixture(scope="module", params=MODULES)
def module(request):
    return MODULES[request.param]


@pytest.mark.parametrize(
    ("name", "scheme", "op"), [(name, *unit) for name, module in MODULES.items() for unit in module.UNITS]
)
def test_unit_equals_the_reference(name, scheme, op):
    module = MODULES[name]
    for arguments in inputs(scheme, op, 0):
        got, expected = correct(scheme, op, module)(*arguments), reference(scheme, op, arguments)
        assert describe(got) == describe(expected)
        assert not differs(got, expected)


def test_the_modules_of_the_plain_recipes_have_the_same_units_and_stages():
    for module in ALIKE:
        assert list(module.UNITS) == list(units.UNITS)
        assert list(module.STAGES) == list(units.STAGES)


def test_each_function_has_one_stage(module):
    staged = [function.__name__ for functions in module.STAGES.values() for function in functions]
    assert sorted(staged) == [name for name, _ in inspect.getmembers(module, inspect.isfunction)]


@pytest.fixture(scope="module")
def few(module):
    return mutants(0, 10, module)


def test_mutants_differ_on_their_witnesses(module, few):
    for mutant in few:
        expected = correct(mutant.scheme, mutant.op, module)(*mutant.witness)
        assert differs(mutant.function(*mutant.witness), expected), mutant.name


def test_mutants_are_distinct_and_of_every_kind(few):
    assert len({mutant.name for mutant in few}) == len(few)
    assert [mutant.kind for mutant in few] == [*KINDS, *KINDS]


def test_the_seed_fixes_the_mutants(module, few):
    assert mutants(0, 5, module) == few[:5]
    assert mutants(1, 5, module) != few[:5]
