"""Small ONNX models, written in ONNX's own text form, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import kernel_core as kc


def model(body, shape, opset=19, functions="", **constants):
    """A model from ``x`` to ``y``. A constant given as a tuple is random weights of that shape."""
    dimensions = ",".join(map(str, shape))
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> g (float[{dimensions}] x) => (y) {{ {body} }}'
        + functions
    )
    proto.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    rng = np.random.default_rng(0)
    for name, value in constants.items():
        array = rng.normal(size=value) if isinstance(value, tuple) else np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def run(proto, batch):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: batch.astype(np.float32)})[0]


def assert_agrees(proto, shape=None, channels_first=True):
    shape = shape or [side.dim_value for side in proto.graph.input[0].type.tensor_type.shape.dim]
    batch = 3 * np.random.default_rng(1).normal(size=shape)
    image, expected = batch[0], run(proto, batch)[0]
    if channels_first:
        image = np.moveaxis(image, 0, -1)
        expected = np.moveaxis(expected, 0, -1) if expected.ndim == image.ndim else expected
    found = kc.load_network(proto.SerializeToString())(image)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max())
