"""Write the Keras 2 and tf2onnx files in this folder, with Keras 2's own outputs. Needs tf_keras and tf2onnx."""

import os
import sys
from pathlib import Path

import numpy as np


def main(folder):
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import tf2onnx
    import tf_keras as keras
    from tf_keras import layers as L

    def nested():
        x = keras.Input((9, 10, 3))
        shared = L.Conv2D(3, 1, activation="hard_sigmoid")
        block = keras.Sequential([L.SeparableConv2D(3, 3, padding="same"), L.BatchNormalization(), L.LeakyReLU(0.1)])
        block.layers[0].trainable = False
        inner = keras.Input((9, 10, 3))
        inner = keras.Model(inner, L.Dense(3, activation="swish")(block(shared(inner))))
        y = keras.Sequential([L.RandomFlip(), L.Rescaling(0.5, 1), L.Normalization(mean=1, variance=2)])(x)
        y = L.Conv2D(2, 3, 2, "same")(L.Add()([inner(inner(y)), shared(shared(x))]))
        y = L.UpSampling2D(interpolation="bilinear")(L.Conv2DTranspose(2, 4, 3, "same", output_padding=1)(y))
        return keras.Model(x, L.Conv2D(1, 1)(L.PReLU(shared_axes=[1, 2])(y)))

    def operations():
        x = keras.Input((8, 10, 4))
        y = tf.nn.relu6(2 - x / 3) * tf.sigmoid(x) + tf.reduce_mean(x, [1, 2], keepdims=True) - tf.abs(x)[:, ::-1]
        y = tf.pad(tf.nn.bias_add(y, [1.0, 2, 3, 4]), [[0, 0], [1, 1], [2, 0], [0, 0]], "REFLECT")
        a, b = tf.split(tf.clip_by_value(y, -1, 3), [1, -1], axis=-1)
        y = tf.nn.depth_to_space(tf.concat([tf.nn.leaky_relu(b - 1), tf.nn.gelu(a, True)], -1), 2)
        y = tf.image.resize(tf.transpose(y, [0, 2, 1, 3]), tf.shape(x)[1:3])
        y = tf.maximum(y, tf.expand_dims(x[:, :, :, 0], -1))
        return keras.Model(x, tf.reshape(y, [tf.shape(y)[0], -1]))

    def raw():
        """Operations as Keras saved them before 2.4."""

        def op(name, inputs, constants=None, **attributes):
            operands = [*inputs, *(constants or {})]
            attributes = {"T": {"type": "DT_FLOAT"}} | attributes
            node = {"name": name, "op": name, "input": [f"in{i}" for i in range(len(operands))], "attr": attributes}
            return keras.src.engine.base_layer.TensorFlowOpLayer(node, name, constants)(inputs)

        x = keras.Input((6, 8, 2))
        y = op("AddV2", [op("Relu6", [op("Sub", [x], {0: np.float32(2)})]), x])
        y = op("ResizeBilinear", [y], {1: np.int32([9, 11])}, align_corners={"b": True})
        y = op("ResizeNearestNeighbor", [y], {1: np.int32([6, 8])})
        y = op("ConcatV2", [y, x], {2: np.int32(3)}, N={"i": "2"})
        y = op("MirrorPad", [y], {1: np.int32([[0, 0], [1, 2], [0, 0], [0, 0]])}, mode={"s": "UkVGTEVDVA=="})
        ranges = {1: np.int32([0, 1, 0]), 2: np.int32([0, 3, 0]), 3: np.int32([1, 1, 2])}
        masks = {"begin": 4, "end": 4, "ellipsis": 1, "new_axis": 0, "shrink_axis": 0}
        masks = {f"{name}_mask": {"i": str(bits)} for name, bits in masks.items()}
        y = op("StridedSlice", [y], ranges, Index={"type": "DT_INT32"}, **masks)
        return keras.Model(x, op("Mean", [y], {1: np.int32([2])}, keep_dims={"b": True}))

    def sequential():
        return keras.Sequential(
            [
                L.Conv2D(3, 3, activation=tf.nn.relu, input_shape=(10, 10, 1)),
                L.DepthwiseConv2D(2, depth_multiplier=2, activation=L.LeakyReLU()),
                L.AveragePooling2D(3, 2, "same"),
                L.Flatten(),
                L.Dropout(0.5),
                L.Dense(3, activation=tf.nn.softmax),
            ]
        )

    def signal():
        return keras.Sequential(
            [keras.Input((16, 6)), L.Conv1D(2, 3, padding="causal"), L.MaxPool1D(), L.UpSampling1D()]
        )

    rng = np.random.default_rng(0)
    answers = {}
    for make in (nested, operations, raw, sequential, signal):
        model = make()
        for weight in model.weights:
            values = rng.normal(size=weight.shape)
            weight.assign(0.5 + values**2 if "variance" in weight.name else values / 2)
        x = rng.normal(size=(1, *model.input_shape[1:])).astype(np.float32)
        for suffix in ("h5",) if make is raw else ("h5", "keras", "onnx"):
            path = folder / f"keras2-{make.__name__}.{suffix}"
            if suffix == "onnx":
                signature = [tf.TensorSpec(model.input_shape)]
                tf2onnx.convert.from_keras(model, signature, opset=13, output_path=str(path))
            else:
                model.save(path)
            answers |= {f"{path.name} in": x[0], f"{path.name} out": model(x, training=False).numpy()[0]}
    np.savez_compressed(folder / "keras2.npz", **answers)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
