"""`native` beside other libraries' compiled kernels, once their results agree. Part of `make peers`.

ggml is a C library. GGML_LIBRARY names a libggml-cpu, such as that of conda-forge's llama.cpp.
"""

import ctypes
import ctypes.util
import os
import sys
from functools import partial
from pathlib import Path

import numkong
import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import refquant as rq

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from benchmarks.measuring import compare, matrix


def quantize_linear(x):
    graph = helper.make_graph(
        [helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])],
        "quantize",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("y", TensorProto.INT8, None)],
        [
            helper.make_tensor("scale", TensorProto.FLOAT, [], [0.04]),
            helper.make_tensor("zero", TensorProto.INT8, [], [0]),
        ],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # or idle threads keep the cores busy
    options.intra_op_num_threads = int(os.environ.get("REFQUANT_THREADS") or 0)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    ours = partial(rq.quantize, x, "int8_tensor", scales=np.float32([[0.04]]))
    theirs = partial(session.run, None, {"x": x})
    assert np.array_equal(ours().data.view(np.int8), theirs()[0])
    return ours, theirs


def q8_0(x, path):
    """A block is a float16 scale and 32 codes. Ties go to even in ggml's x86 code, and away in its C."""
    function = ctypes.CDLL(path).quantize_row_q8_0
    function.argtypes, function.restype = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64], None

    def theirs():
        blocks = np.empty(x.size // 32, [("scale", "f2"), ("codes", "i1", 32)])
        function(x.ctypes.data, blocks.ctypes.data, x.size)
        return blocks

    ours = partial(rq.quantize, x, "q8_0@ggml-0.21")
    q, blocks = ours(), theirs()
    assert np.array_equal(q.scales.ravel(), blocks["scale"])
    assert np.mean(q.data.view(np.int8).reshape(-1, 32) != blocks["codes"]) < 1e-4
    return ours, theirs


def fp8_decode(x):
    codes = rq.encode(x, "e4m3")
    tensor = numkong.astype(x, "e4m3")
    ours, theirs = partial(rq.decode, codes, "e4m3"), partial(tensor.astype, "float32")
    assert np.array_equal(ours(), np.asarray(theirs()))
    return ours, theirs


def main():
    x = matrix(4096)
    pairs = {"onnxruntime's QuantizeLinear": quantize_linear(x), "NumKong's E4M3 decode": fp8_decode(x)}
    if path := os.environ.get("GGML_LIBRARY") or ctypes.util.find_library("ggml-cpu"):
        pairs["ggml's Q8_0, in C"] = q8_0(x, path)
    else:
        print("ggml's Q8_0 is left out: name a libggml-cpu in GGML_LIBRARY")
    for title, (ours, theirs) in pairs.items():
        compare(title, {"native": ours, "library": theirs}, [("native", "library")], 31)


if __name__ == "__main__":
    main()
