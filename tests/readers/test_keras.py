"""Every Keras layer agrees with Keras itself, in memory and from both kinds of file, or is refused by name."""

import io
import json
import pickle
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers as L
from keras import ops
from keras.src.ops.core import Cast
from keras.src.ops.numpy import Abs, Amax, Amin

import kernel_core as kc
from kernel_core.network.readers import activations, keras_graph, keras_layers, keras_ops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SHAPES = {1: (11, 4), 2: (7, 10, 4), 3: (5, 6, 7, 4)}
IMAGE = SHAPES[2]


def build(function, shape=IMAGE):
    x = keras.Input(shape)
    return randomized(keras.Model(x, function(x)))


def randomized(model):
    rng = np.random.default_rng(0)
    for weight in model.weights:
        values = rng.normal(size=weight.shape)
        if "float" in weight.dtype:
            weight.assign(0.5 + values**2 if "variance" in weight.name else values / 2)
    for layer in model.layers:
        if isinstance(layer, L.Normalization):
            layer.finalize_state()
    return model


def assert_agrees(model, source=None, shape=None, channels_first=False, xla=False):
    run = tf.function(model, jit_compile=True) if xla else model
    batch = 3 * np.random.default_rng(1).normal(size=(1, *(shape or model.input_shape[1:])))
    image, expected = batch[0], np.asarray(keras.tree.flatten(run(batch, training=False))[0])[0]
    if channels_first:
        image = np.moveaxis(image, 0, -1)
        expected = np.moveaxis(expected, 0, -1) if expected.ndim == image.ndim else expected
    found = kc.load_network(source or model)(image)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def assert_files_agree(model, folder, **options):
    assert_agrees(model, **options)
    for name in ("model.keras", "model.h5"):
        model.save(folder / name)
        assert_agrees(model, folder / name, **options)


WINDOWED = ["Conv{}D", "Conv{}DTranspose", "DepthwiseConv{}D", "SeparableConv{}D", "MaxPooling{}D", "AveragePooling{}D"]


@pytest.mark.parametrize(
    ("name", "rank"), [(name, rank) for name in WINDOWED for rank in (1, 2, 3) if hasattr(L, name.format(rank))]
)
def test_windows_with_random_settings(name, rank):
    rng = np.random.default_rng(rank)
    for trial in range(10):
        window, strides = (tuple(row) for row in rng.integers(1, 4, (2, rank)).tolist())
        settings = {"strides": strides, "padding": ("same", "valid")[trial % 2]}
        if "Pool" in name:
            settings["pool_size"] = window
        else:
            settings |= {"kernel_size": window, "use_bias": trial % 3 > 0}
            settings |= {} if "Depthwise" in name else {"filters": 6}
            if name.startswith(("Depthwise", "Separable")):
                settings |= {"strides": strides[0], "depth_multiplier": 1 + trial % 3}
            if trial >= 7 and (rank < 3 or "Transpose" not in name):
                settings |= {"strides": 1, "dilation_rate": 2}
            elif "Transpose" in name and trial >= 3 and rank < 3:
                settings["output_padding"] = tuple(rng.integers(0, strides).tolist())
            if name == "Conv{}D" and trial in (2, 3):
                settings["groups"] = 2
        xla = "Transpose" in name and "dilation_rate" in settings  # on some processors TensorFlow has no other kernel
        assert_agrees(build(getattr(L, name.format(rank))(**settings), SHAPES[rank]), xla=xla)


def case(name, function, shape=IMAGE):
    return pytest.param(function, shape, id=name)


def layer(name, *args, shape=IMAGE, **settings):
    return case(f"{name}{args}{settings}", lambda x: getattr(L, name)(*args, **settings)(x), shape)


def merge(name):
    return case(name, lambda x: getattr(L, name)()([x, L.Dense(4)(L.GlobalMaxPooling2D()(x))]))


ACTIVATIONS = sorted(activations.BY_NAME.keys() - {"softmax_v2", "log_softmax_v2"})
LAYERS = [
    *(layer("Activation", name) for name in ACTIVATIONS),
    *(case(f"tf {f.__name__}", lambda x, f=f: L.Activation(f)(x)) for f in (tf.nn.softmax, tf.nn.log_softmax)),
    *(case(f"gelu {n}", lambda x, m=m: L.Activation(m.gelu)(x / 3)) for n, m in (("ops", ops), ("tf", tf.nn))),
    *(layer(f"Global{how}Pooling{n}D", shape=SHAPES[n], keepdims=n == 2) for how in ("Max", "Average") for n in SHAPES),
    *(layer(f"Adaptive{how}Pooling{n}D", 2, shape=(*[6] * n, 2)) for how in ("Max", "Average") for n in SHAPES),
    *(layer(f"{name}{n}D", 2, shape=SHAPES[n]) for name in ("UpSampling", "ZeroPadding", "Cropping") for n in SHAPES),
    *(layer("UpSampling2D", (2, 3), interpolation=how) for how in ("bilinear", "bicubic", "lanczos3", "lanczos5")),
    *(
        layer("Resizing", 12, 3, interpolation=how, antialias=antialias)
        for how in ("nearest", "bilinear", "bicubic", "lanczos3")
        for antialias in (False, True)
    ),
    *map(merge, ["Add", "Subtract", "Multiply", "Average", "Maximum", "Minimum"]),
    *(case(f"Concatenate{axis}", lambda x, axis=axis: L.Concatenate(axis)([x, L.ReLU()(x)])) for axis in (1, 2, -1)),
    layer("Resizing", 6, 5, crop_to_aspect_ratio=True),
    layer("CenterCrop", 4, 5),
    layer("CenterCrop", 9, 9),
    layer("RandomCrop", 7, 10),
    layer("ZeroPadding2D", ((0, 1), (2, 3))),
    layer("Cropping2D", ((0, 1), (2, 0))),
    layer("Conv1D", 3, 3, padding="causal", dilation_rate=2, shape=SHAPES[1]),
    layer("Dense", 3, "relu"),
    layer("Dense", 3, "softmax", use_bias=False, shape=(6,)),
    case("layer as activation", lambda x: L.Conv2D(2, 3, activation=L.LeakyReLU(0.1))(x)),
    layer("BatchNormalization", epsilon=0.1),
    layer("BatchNormalization", axis=1, scale=False),
    layer("BatchNormalization", center=False, shape=(6,)),
    layer("Normalization"),
    layer("Normalization", axis=(1, 3), invert=True),
    layer("Normalization", axis=None, mean=2.0, variance=3.0),
    layer("Normalization", mean=[1, 2, 3, 4], variance=[4, 3, 2, 1]),
    layer("Rescaling", 1 / 255, -1),
    layer("Rescaling", [1, 2, 3, 4]),
    layer("ReLU", max_value=2.0, negative_slope=0.1),
    layer("ReLU", max_value=1e18),
    layer("LeakyReLU"),
    layer("PReLU"),
    layer("PReLU", shared_axes=[1, 2]),
    layer("ELU", 0.4),
    layer("ELU", 2.5),
    layer("Softmax", axis=1),
    layer("Flatten"),
    layer("Reshape", (5, -1, 2)),
    layer("Permute", (3, 1, 2)),
    layer("RepeatVector", 3, shape=(6,)),
]


@pytest.mark.parametrize(("function", "shape"), LAYERS)
def test_layer(function, shape):
    assert_agrees(build(function, shape))


def test_layers_that_only_act_in_training():
    arguments = {"RandomColorJitter": {"hue_factor": 0.5}, "RandomShear": {"x_factor": 0.3}}
    arguments |= {
        "RandomTranslation": {"height_factor": 0.3, "width_factor": 0.3},
        "RandomPosterization": {"factor": 2},
    }
    arguments |= {name: {} for name in ("Identity", "ActivityRegularization", "RandomFlip", "RandAugment", "AugMix")}
    for name in keras_layers.IDENTITIES:
        if hasattr(L, name):
            kind, rank = getattr(L, name), int(name[-2]) if name.startswith("Spatial") else 2
            assert_agrees(build(kind(**arguments[name]) if name in arguments else kind(0.5), (*[8] * rank, 3)))


OPERATIONS = {
    "arithmetic": lambda x: (2 - x) * (x + np.arange(4.0, dtype="float32")) / 3 - (-x) + x**2 + ops.square(abs(x)),
    "extremes": lambda x: ops.maximum(x, 1.0) + ops.minimum(x, -x) + ops.clip(x, -1, 2),
    "reductions": lambda x: (
        ops.mean(x, (1, 2)) + ops.max(ops.sum(x, 1), 1) + ops.min(x, axis=[1, 2], keepdims=True)[:, 0, 0]
    ),
    "slices": lambda x: x[:, 1:-1, ::-2, :3] + x[..., 2:, :5, 0, None],
    "layout": lambda x: ops.transpose(ops.reshape(ops.expand_dims(x, 1), (-1, 14, 5, 4)), (0, 2, 1, 3)),
    "joins": lambda x: ops.squeeze(ops.stack([ops.concatenate(ops.split(x, [1], -1)[::-1], -1)], 1), 1),
    "copies": lambda x: ops.flip(ops.tile(x, (1, 2, 1, 1)), 2) + ops.repeat(ops.cast(x, "float32"), 2, 1),
    "pads": lambda x: sum(
        ops.pad(x, ((0, 0), (1, 2), (3, 0), (0, 0)), m) for m in ("constant", "reflect", "symmetric")
    ),
    "matmul": lambda x: ops.matmul(x, np.arange(8.0, dtype="float32").reshape(4, 2)),
    "pools": lambda x: ops.max_pool(x, 2) + ops.average_pool(x, 3, 2, "same")[:, :3],
    "resize": lambda x: ops.image.resize(x, (9, 4)) + ops.image.resize(x, (9, 4), "nearest"),
    "kinks": lambda x: sum(
        f(x) for f in (ops.relu, ops.relu6, ops.leaky_relu, ops.hard_sigmoid, ops.hard_silu, ops.hard_tanh)
    ),
    "curves": lambda x: sum(f(x) for f in (ops.sigmoid, ops.tanh, ops.erf, ops.softplus, ops.log_sigmoid, ops.silu)),
    "units": lambda x: sum(f(x) for f in (ops.elu, ops.selu, ops.celu, ops.gelu)) + ops.gelu(x, False) + ops.exp(x / 9),
    "functions": lambda x: ops.softmax(keras.activations.relu(x, 0.1, 3.0)),
    "folded relu": lambda x: keras.activations.relu(x, -1.0, 1.0),
    "far bounds": lambda x: ops.clip(x, -1e20, 1e20) + ops.clip(2000 * x, -1500, 1e30) / 2000,
    "synonyms": lambda x: ops.divide(ops.absolute(ops.copy(x)), 2) + Abs()(ops.stop_gradient(x)),
    "amax": lambda x: ops.broadcast_to(Amax(1, True)(x) + Amin(2, True)(x), (1, *IMAGE)),
    "gate": lambda x: ops.log_softmax(ops.glu(x), 2),
}


def test_every_operation_is_compared():
    kinds = {f"ops.{type(step).__name__}" for function in OPERATIONS.values() for step in build(function).operations}
    assert {kind for kind in keras_ops.RULES if kind.startswith("ops.")} <= kinds


@pytest.mark.parametrize("name", ["BatchNormalizationV1", "SyncBatchNormalization"])
def test_older_names_of_batch_normalization(name):
    model = build(L.BatchNormalization())
    config = json.loads(model.to_json())
    config["config"]["layers"][1] |= {"class_name": name, keras_graph.WEIGHTS: model.get_weights()}
    assert_agrees(model, keras_graph.network(config, keras2=True))


def test_the_scaled_sum_of_inception_resnet(tmp_path):
    from keras.src.applications.inception_resnet_v2 import CustomScaleLayer

    assert_files_agree(build(lambda x: CustomScaleLayer(0.17)([x, L.Dense(4)(x)])), tmp_path)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations(name, tmp_path):
    model = build(OPERATIONS[name])
    assert_agrees(model)
    model.save(tmp_path / "model.keras")
    assert_agrees(model, tmp_path / "model.keras")


def test_channels_first(tmp_path):
    first = {"data_format": "channels_first"}

    def features(x):
        x = L.BatchNormalization(axis=1)(L.Conv2D(4, 3, **first)(L.ZeroPadding2D(1, **first)(L.Rescaling(2.0)(x))))
        x = L.UpSampling2D(interpolation="bilinear", **first)(L.MaxPooling2D(**first)(L.PReLU(shared_axes=[2, 3])(x)))
        return L.Concatenate(axis=1)([x, L.Dropout(0.5)(x)])

    for head in (L.ReLU(), L.Flatten(**first), L.Flatten(), L.GlobalAveragePooling2D(**first)):
        assert_files_agree(build(lambda x, head=head: head(features(x)), (3, 6, 8)), tmp_path, channels_first=True)


@pytest.mark.parametrize("permute", [lambda x, axes: L.Permute(axes)(x), lambda x, axes: ops.transpose(x, (0, *axes))])
def test_the_channels_are_followed_through_a_permutation(permute):
    assert_agrees(
        build(lambda x: permute(L.Conv2D(2, 1)(permute(x, (2, 3, 1))), (3, 1, 2)), (4, 4, 4)), channels_first=True
    )


@pytest.mark.parametrize("function", [lambda x: L.Rescaling([1, 2, 3])(x), lambda x: ops.image.resize(x, (4, 4))])
def test_what_follows_the_global_layout_is_refused_with_channels_first(function):
    with pytest.raises(kc.ModelError, match="image_data_format"):
        kc.load_network(build(lambda x: function(L.MaxPooling2D(1, data_format="channels_first")(x)), (3, 3, 3)))


def test_a_frozen_gamma(tmp_path):
    model = build(lambda x: keras.Sequential([L.BatchNormalization()])(L.BatchNormalization()(x)))
    model.layers[1].gamma.trainable = model.layers[2].layers[0].gamma.trainable = False
    assert_files_agree(model, tmp_path)


def test_a_normalization_is_read_as_it_computes_after_set_weights():
    model = build(L.Normalization())
    model.set_weights([weights + 1 for weights in model.get_weights()])
    assert_agrees(model)


@pytest.mark.parametrize("second", ["own", "other"])
def test_blocks_that_share_a_layer_and_repeat_a_name(second, tmp_path):
    shared = L.Dense(4)
    a, b = (keras.Sequential([L.Dense(4, name=name), shared]) for name in ("own", second))
    model = build(lambda x: b(a(x)))
    model.save(tmp_path / "model.keras")
    if second == "other":
        assert_agrees(model, tmp_path / "model.keras")
    else:
        with pytest.raises(kc.ModelError, match="repeat names"):
            kc.load_network(tmp_path / "model.keras")


def test_weights_filed_elsewhere_do_not_shift_the_rest(tmp_path):
    """Older versions of Keras file a layer under an attribute that names it."""
    build(lambda x: [y := L.Dense(4)(x), L.Dense(4)(y)]).save(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras") as old, zipfile.ZipFile(tmp_path / "moved.keras", "w") as new:
        weights = io.BytesIO(old.read("model.weights.h5"))
        with h5py.File(weights, "r+") as file:
            file.move("layers/dense", "encoder")
        for name in old.namelist():
            new.writestr(name, weights.getvalue() if name.endswith(".h5") else old.read(name))
    with pytest.raises(kc.ModelError, match="unusual place"):
        kc.load_network(tmp_path / "moved.keras")


def test_nested_and_shared_layers(tmp_path):
    def block():
        return keras.Sequential([L.Conv2D(4, 3, padding="same"), L.BatchNormalization(), L.Conv2D(4, 1)])

    def outer(x):
        shared, frozen = L.Conv2D(4, 1), block()
        inner = build(lambda x: [shared(frozen(x)), block()(L.Dense(4)(x))])
        frozen.trainable = False
        inner(keras.Input(IMAGE))  # a call that is no part of the model
        a, b = inner(keras.Sequential([L.RandomFlip()])(x))
        return [inner(shared(shared(a) + L.Conv2D(4, 1)(b)))[1], L.LayerNormalization()(a)]

    assert_files_agree(build(outer), tmp_path)


def test_a_nested_model_whose_layers_were_renamed(tmp_path):
    inner = keras.Sequential([keras.Input(IMAGE), L.Conv2D(4, 1, trainable=False), L.BatchNormalization(), L.Dense(4)])
    for index, layer in enumerate(inner.layers):
        layer.name = f"renamed{index}"
    model = build(inner)
    assert_files_agree(model, tmp_path)
    inner.trainable, inner.layers[-1].trainable = False, True
    model.save(tmp_path / "unclear.h5")
    with pytest.raises(kc.ModelError, match=r"'renamed0'.*weights"):
        kc.load_network(tmp_path / "unclear.h5")


def test_sequential_with_free_sides_and_an_optimizer(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 2)), L.Conv2D(3, 3), L.MaxPooling2D(), L.Conv2D(1, 1)])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    assert_files_agree(randomized(model), tmp_path, shape=(9, 12, 2))
    network = kc.load_network(model)
    image = np.random.default_rng(0).normal(size=(6, 6, 2))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network))(image), network(image))


def test_a_model_without_a_channel_axis_takes_a_grey_image():
    model = build(lambda x: L.Reshape((6, 7))(L.Dense(42)(L.Flatten()(x))), (6, 7))
    assert kc.load_network(model).input_shape == (6, 7, 1)
    assert_agrees(model)


class Conv2D(L.Conv2D):
    """Not the layer whose name it has."""

    def call(self, inputs):
        return ops.sin(super().call(inputs))


def relu(x):
    return ops.sin(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: L.Lambda(lambda x: x, name="culprit")(x),
        lambda x: Conv2D(2, 1, name="culprit")(x),
        lambda x: L.LayerNormalization(name="culprit")(x),
        lambda x: L.GroupNormalization(2, name="culprit")(x),
        lambda x: L.MultiHeadAttention(1, 2, name="culprit")(x, x),
        lambda x: L.Dense(2, "softsign", name="culprit")(x),
        lambda x: L.Dense(2, relu, name="culprit")(x),
        lambda x: L.Dense(2, "softmax", name="culprit")(x),
        lambda x: L.ReLU(threshold=0.5, name="culprit")(x),
        lambda x: L.Activation("linear", dtype="int32", name="culprit")(x),
        lambda x: Cast("float32")(Cast("float8_e4m3fn", name="culprit")(x)),
        lambda x: L.Dropout(0.5, name="culprit")(x, training=True),
        lambda x: L.BatchNormalization(name="culprit")(x, training=True),
        lambda x: keras.Sequential([L.Dropout(0.5, name="culprit")])(x, training=True),
        lambda x: L.Resizing(4, 4, pad_to_aspect_ratio=True, name="culprit")(x),
    ],
)
def test_what_is_not_exact_is_refused_by_name(function, tmp_path):
    model = build(lambda x: L.Dense(1)(function(x)))
    model.save(tmp_path / "model.keras")
    for source in (model, tmp_path / "model.keras"):
        with pytest.raises(kc.ModelError, match=r"'culprit'.*cannot be treated exactly.*randomize"):
            kc.load_network(source)


def test_models_that_are_not_one_graph_of_one_image(tmp_path):
    class Subclassed(keras.Model):
        def call(self, x):
            return x

    a, b = keras.Input(IMAGE), keras.Input(IMAGE)
    with pytest.raises(kc.ModelError, match="one input"):
        kc.load_network(keras.Model([a, b], a + b))
    with pytest.raises(kc.ModelError, match="subclassed"):
        kc.load_network(Subclassed())
    with pytest.raises(kc.ModelError, match="input's shape"):
        kc.load_network(keras.Sequential([L.Dense(2)]))
    build(L.Dense(2)).save_weights(tmp_path / "only.weights.h5")
    with pytest.raises(kc.ModelError, match="weights alone"):
        kc.load_network(tmp_path / "only.weights.h5")
