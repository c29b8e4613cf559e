"""ONNX's own node cases, taken from the onnx package (§3.15). Those with 16-bit elements are out of scope."""

import importlib

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case import node

import refquant as rq
from tests.helpers import assert_same_bits

OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
LINEAR = rq.get_recipe("uint8_tensor@onnxruntime-1.32")


def arrays(values):
    return [numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values]


def cases(op):
    """Importing an op's module registers its cases. `collect_testcases` would build those of every op."""
    importlib.import_module(f"{node.__name__}.{op.lower()}")
    found = []
    for case in node._NodeTestCases:
        (inputs, outputs), first = map(arrays, case.data_sets[0]), case.model.graph.node[0]
        codes = inputs[0] if op == "DequantizeLinear" else outputs[0]
        if first.op_type == op and codes.itemsize == 1:
            found.append(pytest.param(inputs, outputs, {a.name: a.i for a in first.attribute}, id=case.name))
    assert len(found) >= (4 if op.startswith("Dynamic") else 10)
    return found


def blocks(shape, attributes, scale, zero_point=None):
    """ONNX's three granularities as a block shape, with a scale and a zero point for each block."""
    axis, size = attributes.get("axis", 1), attributes.get("block_size")
    block = [1 if size else -1] * len(shape)
    if scale.size > 1:
        block[axis] = size or 1
    counts = [
        1 if extent == -1 else -(-length // extent) for length, extent in zip(shape, block, strict=True)
    ]
    return (
        block,
        scale.reshape(counts),
        np.zeros(counts, np.uint8) if zero_point is None else zero_point.reshape(counts),
    )


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
@pytest.mark.parametrize(("inputs", "outputs", "attributes"), cases(OPS[0]))
def test_quantize_linear(inputs, outputs, attributes, backend):
    (x, *rest), (y,) = inputs, outputs
    block, scales, zero_points = blocks(x.shape, attributes, *rest)
    recipe = LINEAR.replace(element=y.dtype.name)
    q = rq.quantize(x, recipe, block=block, scales=scales, zero_points=zero_points, backend=backend)
    assert_same_bits(q.codes, y.view(np.uint8) & 2**recipe.element.bits - 1)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
@pytest.mark.parametrize(("inputs", "outputs", "attributes"), cases(OPS[1]))
@pytest.mark.sample(long=6)
def test_dequantize_linear(inputs, outputs, attributes, backend):
    (x, *rest), (y,) = inputs, outputs
    block, scales, zero_points = blocks(x.shape, attributes, *rest)
    recipe = LINEAR.replace(element=x.dtype.name)
    q = rq.QuantizedTensor.from_codes(x, scales, recipe, block=block, zero_points=zero_points)
    assert_same_bits(rq.dequantize(q, dtype=y.dtype, backend=backend), y)


@pytest.mark.matrix(short=lambda backend: backend == "numpy")
@pytest.mark.parametrize(("inputs", "outputs", "attributes"), cases(OPS[2]))
def test_dynamic_quantize_linear(inputs, outputs, attributes, backend):
    q = rq.quantize(inputs[0], LINEAR, backend=backend)
    for actual, expected in zip(
        (q.codes, q.scales.reshape(()), q.zero_points.reshape(())), outputs, strict=True
    ):
        assert_same_bits(actual, expected)
