"""Builds small ONNX networks. `python -m tests.pyacl.networks` remakes those of the examples."""

import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

EXAMPLE_MODELS = Path(__file__).parents[2] / "scenarios" / "pyacl" / "models"


def network(nodes, inputs, outputs, **weights):
    """`inputs` and `outputs` map names to shapes of floats, or to (NumPy type, shape)."""

    def described(tensors):
        for name, shape in tensors.items():
            dtype, dims = shape if isinstance(shape, tuple) else ("float32", shape)
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            yield helper.make_tensor_value_info(name, kind, dims)

    constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "net", [*described(inputs)], [*described(outputs)], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.checker.check_model(model)
    return model.SerializeToString()


def onnx_runtime_gives(model, **inputs):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(None, inputs)


def example_networks():
    """A filter for each direction of line; the one that responds most names the picture."""
    across, falling = np.outer([0, 1, 0], [1, 1, 1]), np.eye(3)
    filters = (np.float32([across, across.T, falling, falling[::-1]])[:, None] * 3 - 1) / 2
    mixing = np.float32(np.eye(4) * 1.25 - 0.25)
    front = [
        helper.make_node("Conv", ["image", "filters"], ["responses"]),
        helper.make_node("Relu", ["responses"], ["positive"]),
        helper.make_node("GlobalMaxPool", ["positive"], ["strongest"]),
        helper.make_node("Flatten", ["strongest"], ["features"]),
    ]
    back = [
        helper.make_node("MatMul", ["features", "mixing"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["scores"]),
    ]
    image, features, scores = (
        {"image": ["N", 1, 8, 8]},
        {"features": ["N", 4]},
        {"scores": ["N", 4]},
    )
    return {
        "classifier.onnx": network(front + back, image, scores, filters=filters, mixing=mixing),
        "features.onnx": network(front, image, features, filters=filters),
        "head.onnx": network(back, features, scores, mixing=mixing),
    }


if __name__ == "__main__":
    for name, content in example_networks().items():
        (EXAMPLE_MODELS / name).write_bytes(content)
