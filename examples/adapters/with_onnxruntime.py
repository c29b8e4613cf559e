"""onnxruntime's Cast and DynamicQuantizeLinear operators on the CPU.

refquant conform with_onnxruntime.py:e4m3_unsaturated --scheme e4m3 --no-saturate
"""

import ctypes

import numpy as np
import onnxruntime
from onnx import TensorProto, helper


def _session(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry(
        "session.force_spinning_stop", "1"
    )  # or idle threads keep the cores busy
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def _cast(to, saturate):
    graph = helper.make_graph(
        [helper.make_node("Cast", ["x"], ["y"], to=to, saturate=saturate)],
        "cast",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None])],
        [helper.make_tensor_value_info("y", to, [None])],
    )
    session = _session(graph)

    def encode(x):
        (y,) = session.run_with_ort_values(["y"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(x)})
        return np.frombuffer(ctypes.string_at(y.data_ptr(), x.size), np.uint8)  # numpy has no such type

    return encode


e4m3 = _cast(TensorProto.FLOAT8E4M3FN, 1)
e5m2 = _cast(TensorProto.FLOAT8E5M2, 1)
e4m3_unsaturated = _cast(TensorProto.FLOAT8E4M3FN, 0)
e5m2_unsaturated = _cast(TensorProto.FLOAT8E5M2, 0)

_OUTPUTS = {"y": TensorProto.UINT8, "scale": TensorProto.FLOAT, "zero_point": TensorProto.UINT8}
_DYNAMIC = _session(
    helper.make_graph(
        [helper.make_node("DynamicQuantizeLinear", ["x"], list(_OUTPUTS))],
        "quantize",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in _OUTPUTS.items()],
    )
)


def uint8_tensor(x):
    return tuple(_DYNAMIC.run(None, {"x": x}))
