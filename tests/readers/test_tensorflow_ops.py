"""Each TensorFlow function that Keras 2 saves as a layer agrees with TensorFlow, under each of its names."""

import operator

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.json_format import MessageToDict

from kernel_core.network.readers import keras_graph, keras_ops

IMAGE = 3 * np.random.default_rng(0).normal(size=(1, 6, 8, 4)).astype(np.float32)
X = ["x", 0, 0]
ROW = [1.5, -2.0, 3.0, 0.5]
PADS = [[0, 0], [1, 2], [3, 0], [0, 0]]

FUNCTIONS = {  # the settings, under TensorFlow's names; the image is the first argument unless they say otherwise
    "__operators__.add math.add math.subtract math.multiply math.truediv math.divide": {"y": ROW},
    "math.maximum math.minimum": {"y": ROW},
    "math.square math.negative math.abs math.sigmoid math.tanh math.erf math.exp math.softplus": {},
    "nn.relu nn.relu6 nn.elu nn.selu nn.softmax nn.log_softmax identity stop_gradient convert_to_tensor": {},
    "math.reduce_mean math.reduce_sum math.reduce_max math.reduce_min": {"axis": [1, 2], "keepdims": True},
    "math.pow": {"y": 3.0},
    "math.add_n": {"first": [X, X]},
    "concat": {"first": [X, X], "axis": 2},
    "stack": {"first": [X, X], "axis": 2},
    "linalg.matmul": {"b": np.outer(ROW, [1, -2]).tolist()},
    "nn.bias_add": {"bias": ROW},
    "nn.leaky_relu": {"alpha": 0.4},
    "nn.gelu": {"approximate": True},
    "nn.silu": {"beta": 1.7},
    "nn.depth_to_space nn.space_to_depth": {"block_size": 2},
    "clip_by_value": {"clip_value_min": -1.0, "clip_value_max": 2.0},
    "cast": {"dtype": "float64"},
    "split": {"num_or_size_splits": 2, "axis": 1},
    "reshape": {"shape": [-1, 4, 12, 4]},
    "transpose": {"perm": [0, 2, 1, 3]},
    "expand_dims": {"axis": 2},
    "squeeze": {"axis": [0]},
    "broadcast_to": {"shape": [1, 3, 6, 8, 4]},
    "tile": {"multiples": [1, 2, 1, 3]},
    "repeat": {"repeats": 2, "axis": 1},
    "reverse": {"axis": [1, 3]},
    "pad": {"paddings": PADS, "constant_values": 2.0},
    "image.resize": {"size": [9, 5], "method": "bicubic", "antialias": True},
    "compat.v1.image.resize_bilinear compat.v1.image.resize_nearest_neighbor": {"size": [9, 5], "align_corners": True},
}
RAW = {
    "Add AddV2 Sub Mul RealDiv Maximum Minimum": {"y": ROW},
    "Square Neg Abs Identity Relu Relu6 Sigmoid Tanh Erf Exp Softplus Elu Selu Softmax LogSoftmax": {},
    "Mean Sum Max Min": {"axis": [1, 2], "keep_dims": True},
    "Pow": {"y": 3.0},
    "BiasAdd": {"bias": ROW},
    "LeakyRelu": {"alpha": 0.4},
    "DepthToSpace SpaceToDepth": {"block_size": 2},
    "ConcatV2 Pack": {"first": [X, X], "axis": 2},
    "Reshape": {"shape": [-1, 4, 12, 4]},
    "Transpose": {"perm": [0, 2, 1, 3]},
    "ExpandDims": {"axis": 2},
    "Squeeze": {"axis": [0]},
    "Tile": {"multiples": [1, 2, 1, 3]},
    "ReverseV2": {"axis": [1, 3]},
    "Pad": {"paddings": PADS},
    "MirrorPad": {"paddings": PADS, "mode": "SYMMETRIC"},
    "StridedSlice": {"begin": [0, 4], "end": [0, 0], "strides": [1, -2], "end_mask": 3},
    "ResizeBilinear ResizeNearestNeighbor": {"size": [9, 5], "half_pixel_centers": True},
}
ON_SHAPES = ["__operators__.floordiv", "floor_div", "math.floordiv"]


def cases(table):
    return [pytest.param(name, dict(settings), id=name) for names, settings in table.items() for name in names.split()]


def function_layer(name, function, first, **settings):
    calls = [[*first, settings]] if isinstance(first[0], str) else [[[*ref, settings] for ref in first]]
    return {"class_name": "TFOpLambda", "name": name, "config": {"function": function}, "inbound_nodes": calls}


def assert_agrees(layers, expected):
    source = {"class_name": "InputLayer", "name": "x", "config": {"batch_input_shape": IMAGE.shape}}
    config = {"layers": [source, *layers], "input_layers": [X], "output_layers": [["y", 0, 0]]}
    found = keras_graph.network({"class_name": "Functional", "config": config}, keras2=True)(IMAGE[0])
    np.testing.assert_allclose(np.squeeze(found), np.squeeze(expected), rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize(("name", "settings"), cases(FUNCTIONS))
def test_function(name, settings):
    first, x = settings.pop("first", X), tf.constant(IMAGE)
    expected = operator.attrgetter(name)(tf)(x if first is X else [x, x], **settings)
    assert_agrees([function_layer("y", name, first, **settings)], tf.nest.flatten(expected)[0])


@pytest.mark.parametrize(("name", "settings"), cases(RAW))
def test_raw_operator(name, settings):
    first, function = settings.pop("first", X), getattr(tf.raw_ops, name).__wrapped__
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, IMAGE.shape)
        y = function(x if first is X else [x, x], **settings)
    constants = {
        place: tf.get_static_value(value).tolist() for place, value in enumerate(y.op.inputs) if value is not x
    }
    config = {"node_def": MessageToDict(y.op.node_def), "constants": constants}
    calls = [[X] if first is X else first]
    with tf.compat.v1.Session(graph=graph) as session:
        expected = session.run(y, {x: IMAGE})
    assert_agrees(
        [{"class_name": "TensorFlowOpLayer", "name": "y", "config": config, "inbound_nodes": calls}], expected
    )


@pytest.mark.parametrize("name", ON_SHAPES)
def test_arithmetic_on_shapes(name):
    raw = {"class_name": "TensorFlowOpLayer", "name": "shape", "inbound_nodes": [[X]]}
    raw["config"] = {"node_def": {"op": "Shape", "attr": {"out_type": {"type": "DT_INT32"}}}}
    layers = [
        raw if name == "floor_div" else function_layer("shape", "compat.v1.shape", X),
        function_layer("small", "cast", ["shape", 0, 0], dtype="uint8"),
        function_layer("row", name, ["small", 0, 0], y=1.5),
        function_layer("y", "math.multiply", X, y=["row", 0, 0]),
    ]
    assert_agrees(layers, IMAGE * [0, 4, 5, 2])


def test_every_name_is_compared():
    names = " ".join([*FUNCTIONS, *RAW, *ON_SHAPES, "shape Shape"]).replace("compat.v1.", "").split()
    in_exported_files = {"tf.__operators__.getitem"}
    assert {kind for kind in keras_ops.RULES if kind.startswith("tf.")} == {
        f"tf.{n}" for n in names
    } | in_exported_files
