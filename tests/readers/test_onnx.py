"""Every ONNX operator agrees with onnxruntime, or is refused by name."""

import itertools
import pickle

import numpy as np
import pytest
from scipy import special

import kernel_core as kc
from kernel_core.network import curves
from kernel_core.network.graph import Kind, ancestors
from kernel_core.network.readers import onnx_rules, onnx_spatial
from tests.readers.onnx_models import assert_agrees, model, run

IMAGE = (1, 4, 7, 10)
SIDES = {1: (11,), 2: (7, 10), 3: (5, 6, 7)}


def attributes(**values):
    return "<" + ", ".join(f"{key}={value}" for key, value in values.items()).replace("'", '"') + ">"


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_windows_with_random_settings(kind, rank):
    rng = np.random.default_rng(rank)
    for _ in range(40):
        window, strides = rng.integers(1, 4, (2, rank))
        auto_pad = str(rng.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
        same = auto_pad.startswith("SAME")
        strides = np.minimum(strides, window) if same and kind != "Conv" else strides
        settings = {"kernel_shape": window.tolist(), "strides": strides.tolist(), "auto_pad": repr(auto_pad)}
        if auto_pad == "NOTSET":
            settings |= {"pads": rng.integers(0, np.tile(window, 2)).tolist()}
            settings |= {"dilations": rng.integers(1, 3, rank).tolist()}
        inputs, weights = "x", {}
        if kind.endswith("Pool"):
            settings["ceil_mode"] = rng.integers(2) * (auto_pad == "NOTSET")
            settings |= {"count_include_pad": rng.integers(2)} if kind == "AveragePool" else {}
        else:
            settings["group"] = group = int(rng.choice([1, 2, 4]))
            channels = (8, 4 // group) if kind == "Conv" else (4, 8 // group)
            inputs, weights = "x, w, b", {"w": (*channels, *window), "b": (8,)}
            if kind == "ConvTranspose" and not same:
                settings["output_padding"] = rng.integers(0, strides).tolist()
        assert_agrees(model(f"y = {kind} {attributes(**settings)} ({inputs})", (1, 4, *SIDES[rank]), **weights))


COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]
METHODS = [
    *(f'mode="nearest", nearest_mode="{m}"' for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    'mode="linear"',
    'mode="cubic"',
    'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
]


@pytest.mark.parametrize(("convention", "method"), list(itertools.product(COORDINATES, METHODS)))
def test_resize(convention, method):
    node = f'y = Resize <{method}, coordinate_transformation_mode="{convention}">'
    for scales in ([2.0, 2.0], [1.7, 0.6], [0.5, 3.0]):
        assert_agrees(model(f"{node} (x, , s)", IMAGE, s=[1.0, 1.0, *scales]))
    for sizes in ([16, 13], [3, 1], [7, 20]):
        assert_agrees(model(f"{node} (x, , , s)", IMAGE, s=[1, 4, *sizes]))


def case(body, shape=IMAGE, opset=19, **constants):
    return pytest.param(body, shape, opset, constants, id=f"{' '.join(body.split())[:70]}-{opset}")


UNARY = "Relu LeakyRelu Abs Neg HardSigmoid HardSwish Sigmoid Tanh Erf Exp Softplus Elu Selu Celu Mish Identity Dropout"
CASES = [
    *(case(f"y = {name} (x)") for name in UNARY.split()),
    *(case(f"y = {name} <alpha=1.7> (x)") for name in ("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid")),
    *(case(f"y = {name} (x, c)", c=(4, 1, 10)) for name in ("Add", "Sub", "Mul", "Div", "Max", "Min", "PRelu")),
    *(case(f"y = {name} (c, x)", c=(1,)) for name in ("Add", "Sub", "Mul", "Max", "Min")),
    *(case(f"g = GlobalMaxPool (x) y = {name} (g, x)") for name in ("Add", "Sub", "Mul", "Max", "Min")),
    *(case(f"t = Tanh (x) y = {name} (x, t, c)", c=(10,)) for name in ("Sum", "Mean", "Max", "Min")),
    *(
        case(f"y = Reduce{how} <axes={axes}, keepdims={keep}> (x)", opset=12)
        for how in ("Mean", "Sum", "Max", "Min")
        for axes, keep in (([2, 3], 0), ([-1, -2], 1), ([1], 1), ([3], 1))
    ),
    *(
        case(f'y = Pad <mode="{m}"> (x, p)', p=[0, 0, 1, 2, 0, 0, 3, 0])
        for m in ("constant", "reflect", "edge", "wrap")
    ),
    *(case("y = GlobalAveragePool (x)", (1, 4, *sides)) for sides in SIDES.values()),
    *(case('y = Resize <mode="linear"> (x, , s)', (1, 4, *SIDES[n]), s=[1.0, 1.0, *[2.0] * n]) for n in (1, 3)),
    *(case(f'y = Resize <mode="{m}", antialias=1> (x, , , s)', s=[1, 4, 3, 4]) for m in ("linear", "cubic")),
    *(case(f'y = Resize <mode="{m}"> (x, s)', opset=10, s=[1.0, 1.0, 1.5, 0.7]) for m in ("nearest", "linear")),
    *(case(f'y = Upsample <mode="{m}"> (x, s)', opset=9, s=[1.0, 1.0, 2.0, 3.0]) for m in ("nearest", "linear")),
    *(case(f'y = DepthToSpace <blocksize=2, mode="{m}"> (x)', (1, 8, 5, 6)) for m in ("DCR", "CRD")),
    *(case(f'y = Gelu <approximate="{m}"> (x)', opset=20) for m in ("none", "tanh")),
    case("y = Swish <alpha=1.5> (x)", opset=24),
    case("y = Upsample <scales=[1.0, 1.0, 2.0, 2.0]> (x)", opset=7),
    case('y = Resize <axes=[2, 3], keep_aspect_ratio_policy="not_larger"> (x, , , s)', s=[15, 15]),
    case('y = Resize <axes=[3, 2], keep_aspect_ratio_policy="not_smaller"> (x, , , s)', s=[15, 12]),
    case(
        'y = Resize <coordinate_transformation_mode="tf_half_pixel_for_nn"> (x, r, s)',
        opset=11,
        r=(0,),
        s=[1, 1, 2.0, 3],
    ),
    case(
        'y = Resize <mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=2.0>'
        "(x, r, , s)",
        r=[0, 0, 0.2, -0.3, 1, 1, 1.3, 0.8],
        s=[1, 4, 6, 9],
    ),
    case("y = ConvTranspose <strides=[2, 2], output_shape=[14, 21]> (x, w)", w=(4, 2, 3, 3)),
    case("y = ConvTranspose <strides=[3, 2], output_shape=[22, 18]> (x, w)", w=(4, 2, 3, 3)),
    case("y = SpaceToDepth <blocksize=2> (x)", (1, 3, 6, 8)),
    case("y = Shrink <bias=0.5> (x)"),
    case("y = ThresholdedRelu <alpha=0.0> (x)"),
    case("y = Clip (x, a, b)", a=-1.0, b=2.0),
    case("y = Clip (x, , b)", b=2.0),
    case("y = Clip <min=0.0, max=3.4028234e38> (x)", opset=9),
    case("y = Clip (x, a, b)", a=-1e20, b=1e20),
    *(case("y = Max (x, low)", low=low) for low in (-np.inf, -3.4e38, [-1e30] * 9 + [0.5])),
    case("y = Pow (x, p)", p=3.0),
    case("y = BatchNormalization <epsilon=0.1> (x, a, b, m, v)", a=(4,), b=(4,), m=(4,), v=[1.0, 2.0, 0.5, 0.1]),
    case("y = Softmax <axis=1> (x)"),
    case("y = LogSoftmax <axis=1> (x)"),
    case("f = Flatten (x) y = Softmax (f)", opset=11),
    case("g = GlobalAveragePool (x) y = Softmax (g)", opset=11),
    case("f = Flatten (x) y = Gemm <alpha=0.5, beta=2.0, transB=1> (f, w, b)", w=(3, 280), b=(3,)),
    case("y = Gemm (x, w)", (1, 6), w=(6, 3)),
    case("y = MatMul (x, w)", w=(10, 3)),
    case("y = MatMul (w, x)", w=(5, 7)),
    case("y = Pad (x, p, v)", p=[0, 1, -1, 2, 0, 0, 3, -2], v=1.5),
    case('y = Pad <mode="wrap"> (x, p)', p=[0, 0, -3, 5, 0, 0, 4, -1]),
    case("m = ReduceMean (c) f = Cast <to=1> (m) y = Add (x, f)", c=[1, 2]),
    case("y = Pad (x, p, , a)", p=[1, 2], a=[-1]),
    case("y = Pad <pads=[0, 0, 1, 1, 0, 0, 1, 1], value=2.0> (x)", opset=9),
    case("y = Slice (x, s, e, a, k)", s=[-2, 1], e=[-(2**62), 2**62], a=[2, -1], k=[-2, 3]),
    case("y = Slice <starts=[1], ends=[-1], axes=[2]> (x)", opset=9),
    case("y = Gather <axis=1> (x, i)", i=[3, -2, 0]),
    case("a, b = Split <axis=1> (x, s) y = Concat <axis=1> (b, a, b)", s=[1, 3]),
    case("a, b, y = Split <axis=3, num_outputs=3> (x)"),
    case("a, b = Split <axis=1> (x) y = Concat <axis=-1> (b, c, a)", opset=11, c=(1, 2, 7, 3)),
    case("y = Tile (x, r)", r=[1, 2, 1, 3]),
    case("g = GlobalMaxPool (x) s = Shape (x) y = Expand (g, s)"),
    case("y = Transpose <perm=[0, 1, 3, 2]> (x)"),
    case("y = Reshape (x, s)", s=[0, -1, 0, 5]),
    case("g = GlobalMaxPool (x) s = Squeeze (g, a) y = Unsqueeze (s, a)", a=[2, -1]),
    case("g = GlobalMaxPool (x) y = Squeeze <axes=[2, 3]> (g)", opset=11),
    case("d = Cast <to=11> (x) y = CastLike (d, x)"),
    case("t = Tanh (x) y = Where (c, x, t)", c=np.arange(10) % 3 == 0),
    case(
        "w = DequantizeLinear <axis=0> (q, s) y = Conv (x, w)", q=np.arange(8, dtype="i1").reshape(2, 4, 1, 1), s=(2,)
    ),
    case("r = Range (a, b, d) m = Mod (r, b) f = Cast <to=1> (m) y = Add (x, f)", a=-12, b=8, d=2),
    case("s = Shape (x) c = ConstantOfShape <value=float[1] {2.0}> (s) y = Mul (x, c)"),
    case("n = Size (x) q = Div (n, d) f = Cast <to=1> (q) y = Add (x, f)", d=-9),
    case("c = Constant <value_floats=[1.0, 2.0]> () p = ReduceProd (c) y = Add (x, p)"),
    *(
        case(f"k = {name} (c) y = Add (x, k)", c=2.5)
        for name in ("Ceil", "Floor", "Cos", "Sin", "Log", "Reciprocal", "Round", "Sign", "Sqrt")
    ),
    *(
        case(f"k = {name} (a, b) f = Cast <to=1> (k) y = Add (x, f)", a=np.arange(10), b=4)
        for name in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
    ),
    *(
        case(f"k = {name} (a, b) n = Not (k) y = Where (n, x, c)", a=np.arange(10) < 5, b=np.arange(10) % 2 == 0, c=1.0)
        for name in ("And", "Or", "Xor")
    ),
]


@pytest.mark.parametrize(("body", "shape", "opset", "constants"), CASES)
def test_operator(body, shape, opset, constants):
    assert_agrees(model(body, shape, opset, **constants))


def test_every_rule_is_compared():
    text = " ".join(param.values[0] for param in CASES) + " = Conv = MaxPool = AveragePool = Erfc "
    assert [kind for kind in onnx_rules.RULES | onnx_spatial.RULES if f"= {kind} " not in text] == []


def test_erfc_which_onnxruntime_lacks():
    image = np.linspace(-4, 4, 9)
    np.testing.assert_allclose(kc.load_network(model("y = Erfc (x)", (1, 9)))(image), special.erfc(image), atol=1e-15)


def test_arithmetic_on_shapes_follows_the_image():
    body = """s = Shape (x) h = Slice (s, two, four) half = Div (h, two) c = Slice (s, zero, two)
        size = Concat <axis=0> (c, half) y = Resize <mode="linear"> (x, , , size)"""
    proto = model(body, ("n", 2, "h", "w"), zero=[0], two=[2], four=[4])
    for shape in ((1, 2, 9, 12), (1, 2, 20, 6)):
        assert_agrees(proto, shape)


def test_only_the_branch_taken_is_traced():
    body = """s = Shape <start=1, end=2> (x) one = Equal (s, c)
        y = If (one) <then_branch = a () => (float[] p) { p = Squeeze (x, c) },
                      else_branch = b () => (float[] q) { q = Relu (x) }>"""
    proto = model(body, (1, "c", 7, 10), c=[1])
    for branch in proto.graph.node[-1].attribute:
        branch.g.output[0].type.tensor_type.ClearField("shape")
    assert_agrees(proto, IMAGE)


def test_functions_are_written_out():
    function = """<domain: "local", opset_import: ["": 19]>
        Twice <slope> (a) => (b) { r = LeakyRelu <alpha: float = @slope> (a) b = Add (r, r) }"""
    assert_agrees(model("r = local.Twice <slope=0.5> (x) y = local.Twice <slope=0.2> (r)", IMAGE, functions=function))


@pytest.mark.parametrize(
    ("body", "curve"),
    [
        ("s = Sigmoid (x) y = Mul (x, s)", "silu"),
        ("u = Mul (x, root) s = Sigmoid (u) y = Mul (s, x)", "silu"),
        ("u = Div (x, root) e = Erf (u) g = Add (e, one) p = Mul (x, g) y = Mul (p, half)", "gelu"),
        ("u = Div (x, root) e = Erf (u) g = Add (one, e) h = Mul (half, x) y = Mul (h, g)", "gelu"),
        ("u = Add (x, one) s = Sigmoid (u) y = Mul (x, s)", "sigmoid"),
        ("e = Erf (x) g = Add (e, half) y = Mul (x, g)", "erf"),
    ],
)
def test_silu_and_gelu_are_recognised_and_their_lookalikes_are_not(body, curve):
    proto = model(body, IMAGE, root=2**0.5, one=1.0, half=0.5)
    assert_agrees(proto)
    nodes = ancestors(kc.load_network(proto).traced((7, 10, 4)).output.node)
    assert [curves.NAMES[int(node.option)] for node in nodes if node.kind is Kind.SMOOTH] == [curve]


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("a = Transpose <perm=[0, 3, 1, 2]> (x) c = Conv (a, w) y = Transpose <perm=[0, 2, 3, 1]> (c)", (1, 4, 4, 1)),
        ("a = Reshape (x, first) c = Conv (a, w) y = Reshape (c, last)", (1, 6, 6, 1)),
        ("a = Mul (x, x) f = Flatten (a) y = Relu (f)", (1, 6, 5, 3)),
    ],
)
def test_channels_last_files(body, shape):
    proto = model(body, shape, w=(1, 1, 3, 3), first=[1, 1, 6, 6], last=[1, 4, 4, 1])
    assert_agrees(proto, channels_first=False)


def test_a_model_without_a_channel_axis_takes_a_grey_image():
    proto = model("a = Unsqueeze (x, one) c = Conv (a, w) y = Squeeze (c, one)", (1, 8, 9), one=[1], w=(1, 1, 3, 3))
    image = np.random.default_rng(0).normal(size=(8, 9))
    network = kc.load_network(proto)
    assert network.input_shape == (8, 9, 1)
    np.testing.assert_allclose(network(image), run(proto, image[None])[0], atol=1e-5)


def test_a_batch_size_fixed_at_export():
    assert_agrees(model("c = Conv (x, w) y = Reshape (c, s)", (8, 2, 5, 5), w=(3, 2, 3, 3), s=[8, 27]))


def test_a_network_survives_pickling():
    network = kc.load_network(model("c = Conv (x, w) y = Relu (c)", IMAGE, w=(3, 4, 3, 3)))
    image = np.random.default_rng(0).normal(size=(7, 10, 4))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network))(image), network(image))


@pytest.mark.parametrize("shape", [IMAGE, (1, 4, "h", "w")])
@pytest.mark.parametrize(
    "node",
    [
        "InstanceNormalization (x, c, c)",
        "LayerNormalization (x, c)",
        "LRN <size=3> (x)",
        "local.Relu (x)",
        "Softmax (x)",
        "Softsign (x)",
        "Sqrt (x)",
        "Floor (x)",
        "Div (x, x)",
        "Pow (x, half)",
        "MatMul (x, x)",
        "Conv (x, x)",
        "Cast <to=7> (x)",
        "Cast <to=17> (x)",
        'MaxPool <kernel_shape=[2, 2], dilations=[2, 2], auto_pad="SAME_UPPER"> (x)',
        "Greater (x, half)",
        "ReduceProd (x)",
        "ThresholdedRelu (x)",
        "Shrink (x)",
        "Relu <novel=1> (x)",
        "Relu <novel=0> (x)",
        "Dropout (x, half, yes)",
        "BatchNormalization <training_mode=1> (x, c, c, c, c)",
        'Resize <mode="area"> (x, , c)',
        "QuantizeLinear (x, half)",
    ],
)
def test_what_is_not_exact_is_refused_by_name(node, shape):
    proto = model(f"[culprit] a = {node} y = Relu (a)", shape, c=[1.0, 1.0, 2.0, 2.0], half=0.5, yes=True)
    with pytest.raises(kc.ModelError, match=r"'culprit'.*cannot be treated exactly.*randomize"):
        kc.load_network(proto)


@pytest.mark.parametrize(
    "node", ['AveragePool <kernel_shape=[1, 1], strides=[1, 5], auto_pad="SAME_UPPER"> (x)', "Resize (x, , s)"]
)
def test_what_runtimes_disagree_on_is_refused(node):
    with pytest.raises(kc.ModelError, match="runtimes disagree"):
        kc.load_network(model(f"y = {node}", IMAGE, s=[1, 1, 1.1, 2]))


def test_the_indices_of_a_max_pool_are_refused():
    with pytest.raises(kc.ModelError, match="output 1 of 'pool'"):
        kc.load_network(model("[pool] p, i = MaxPool <kernel_shape=[2, 2]> (x) y = Cast <to=1> (i)", IMAGE))


def test_weights_that_are_not_finite_are_refused():
    with pytest.raises(kc.ModelError, match=r"'conv'.*NaN"):
        kc.load_network(model("[conv] y = Conv (x, w)", IMAGE, w=np.full((1, 4, 1, 1), np.nan)))
