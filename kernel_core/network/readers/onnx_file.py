"""An ONNX model as steps, with its functions and branches written out."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, MutableMapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from kernel_core.errors import ModelError
from kernel_core.network.model import Network
from kernel_core.network.readers import ends, limits, onnx_rules, onnx_spatial
from kernel_core.network.readers.tracer import Ref, Step, Tracer, needed

_STANDARD = ("", "ai.onnx")
_MIXING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Shape", "Size", "Gemm", "If")


def from_bytes(data: bytes, name: str, folder: Path | None) -> Network:
    """An ONNX file. It has no signature, so whatever is of no other known kind comes here."""
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise ModelError(
            "The file is truncated or damaged, or is not a Keras (.keras, .h5) or ONNX model. "
            "Download or save it again."
        )
    return from_proto(model, name, folder)


def from_proto(model: onnx.ModelProto, name: str, folder: Path | None = None) -> Network:
    """``folder`` is where the weights may lie if they are in files of their own; None allows no such files."""
    writer = _Writer(model, folder)
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {value.name: value for value in model.graph.input if value.name not in weights}
    names = {name: writer.add(Step(name, "Input", ())) for name in inputs}
    output = writer.graph(model.graph, names, {}, model.opset_import)[0]
    tracer = Tracer(needed(writer.steps, output), output, onnx_rules.find_rule)
    dimensions = inputs[ends.source(tracer)[1].name].type.tensor_type.shape.dim
    if len(dimensions) < 2:
        raise ModelError("The model's input must state its axes, a batch axis first. Export it with an example batch.")
    for step in tracer.steps.values():
        step.extras["batch"] = dimensions[0].dim_value
    shape = [dimension.dim_value if dimension.dim_value > 0 else None for dimension in dimensions[1:]]
    first = ends.channels_first(tracer, _role, len(dimensions), "input")
    if first is None:  # no layer says; few channels are more likely than few rows
        few = [side is not None and side <= ends.MOST_COLOURS for side in (shape[0], shape[-1])]
        from_tensorflow = model.producer_name.startswith(("tf2onnx", "keras"))
        first = not from_tensorflow and (few[0] if few[0] != few[1] else len(shape) > 2)
    output_first = ends.channels_first(tracer, _role, len(dimensions), "output")
    return ends.network(tracer, shape, name, first, output_first, _reads_a_signal(tracer))


def _role(step: Step) -> ends.Role:
    if step.kind in onnx_spatial.CHANNELS_FIRST:
        return "first"
    if step.kind == "Transpose":
        return step.options.get("perm", "mixes")
    dropping = step.kind.startswith("Reduce") and not step.options.get("keepdims", 1)
    return "mixes" if dropping or step.kind in _MIXING else "keeps"


def _reads_a_signal(tracer: Tracer) -> bool:
    """Whether the first convolution, if any, is other than a 2-D one of a single channel."""
    conv = next((step for step in tracer.steps.values() if step.kind == "Conv" and len(step.refs) > 1), None)
    if conv is None:
        return False
    kernel = np.shape(tracer.steps[conv.refs[1].key].options.get("value", 0))
    return len(kernel) != 4 or kernel[1] != 1 or conv.options.get("group", 1) != 1


class _Writer:
    """Collects steps, numbered as they come."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None):
        self.functions = {(function.domain, function.name, function.overload): function for function in model.functions}
        self.folder = folder
        self.steps: dict[Hashable, Step] = {}
        self.nodes = self.weights = 0

    def add(self, step: Step) -> Ref:
        self.steps[len(self.steps)] = step
        return Ref(len(self.steps) - 1)

    def graph(
        self, graph: onnx.GraphProto, names: MutableMapping[str, Any], given: Mapping[str, Any], opsets: Iterable[Any]
    ) -> list[Ref]:
        limits.check(len(graph.initializer), 8 * limits.MAX_NODES, "arrays of weights")
        for tensor in graph.initializer:
            names[tensor.name] = self.add(Step(tensor.name, "Constant", (), {"value": self._array(tensor)}))
        self._nodes(graph.node, names, given, opsets)
        return [_lookup(names, value.name) for value in graph.output]

    def _nodes(
        self, nodes: Any, names: MutableMapping[str, Any], given: Mapping[str, Any], opsets: Iterable[Any]
    ) -> None:
        """``given`` holds the attributes of the function call that these nodes are the body of."""
        opset = max(
            (entry.version for entry in opsets if entry.domain in _STANDARD), default=onnx.defs.onnx_opset_version()
        )
        self.nodes += len(nodes)
        limits.check(self.nodes, limits.MAX_NODES, "nodes")
        for node in nodes:
            args: list[Any] = [_lookup(names, name) if name else None for name in node.input]
            stated = {a.name: given.get(a.ref_attr_name) if a.ref_attr_name else a for a in node.attribute}
            attributes = {key: value for key, value in stated.items() if value is not None}
            if function := self.functions.get((node.domain, node.op_type, node.overload)):
                inner = dict.fromkeys(function.input) | dict(zip(function.input, args, strict=False))
                defaults = {attribute.name: attribute for attribute in function.attribute_proto}
                self._nodes(function.node, inner, defaults | attributes, function.opset_import)
                names.update(zip(node.output, [_lookup(inner, name) for name in function.output], strict=False))
                continue
            kind = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
            if kind == "Where" and self._guards_softplus(args):
                kind, args = "Identity", args[2:]
            if kind == "If":
                branches = [attributes.pop(key).g for key in ("then_branch", "else_branch")]
                args += [self.graph(branch, ChainMap({}, names), given, opsets) for branch in branches]
            options = {key: self._value(attribute) for key, attribute in attributes.items()}
            if kind == "Cast" and isinstance(options.get("to"), int):
                target = onnx.TensorProto.DataType.Name(options["to"])
                kind = f"Cast to {target}" if target.startswith(("FLOAT8", "FLOAT4")) else kind  # these quantize
                options["to"] = _dtype(options["to"])
            extras = {"opset": opset, "outputs": len(node.output)}
            ref = self.add(Step(str(node.name or "".join(node.output[:1])), str(kind), args, options, extras))
            names.update({name: Ref(ref.key, index) for index, name in enumerate(node.output) if name})

    def _guards_softplus(self, args: list[Any]) -> bool:
        """PyTorch writes softplus as ``x if x > 20 else softplus(x)``; in float32 the two are equal there."""
        test, curve = self.steps[args[0].key], self.steps[args[2].key]
        if (test.kind, curve.kind) != ("Greater", "Softplus") or not test.args[0] == curve.args[0] == args[1]:
            return False
        bound = self.steps[test.args[1].key].options.get("value", 0)
        return np.size(bound) == 1 and bool(bound >= 20)

    def _value(self, attribute: onnx.AttributeProto) -> Any:
        match attribute.type:
            case attribute.TENSOR:
                return self._array(attribute.t)
            case attribute.STRING:
                return attribute.s.decode()
            case attribute.INT | attribute.FLOAT | attribute.INTS | attribute.FLOATS:
                return onnx.helper.get_attribute_value(attribute)
        return "unsupported"

    def _array(self, tensor: onnx.TensorProto) -> np.ndarray:
        if min(tensor.dims, default=0) < 0:
            raise ModelError(f"The model file is damaged: the weights {tensor.name!r:.200} have a negative size.")
        self.weights += math.prod(tensor.dims)
        limits.check(self.weights, limits.MAX_WEIGHTS, "weights")
        if tensor.data_location == tensor.EXTERNAL:
            tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=self._external(tensor))
        return onnx.numpy_helper.to_array(tensor).astype(_dtype(tensor.data_type), copy=False)

    def _external(self, tensor: onnx.TensorProto) -> bytes:
        where = {entry.key: entry.value for entry in tensor.external_data}
        location = where.get("location", "")
        if self.folder is None:
            raise ModelError(
                f"The model keeps its weights in an external file, {location!r:.200}. Load it by its path, or make "
                "one file of it: onnx.save(onnx.load('model.onnx'), 'whole.onnx')."
            )
        path = (self.folder / location).resolve()
        if not path.is_relative_to(self.folder.resolve()):
            raise ModelError(f"The model names an external file, {location!r:.200}, outside its own folder.")
        if not path.is_file():
            raise ModelError(f"The model keeps its weights in {location!r:.200}. Put that file beside it.")
        size = math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        with path.open("rb") as file:
            file.seek(int(where.get("offset", 0)))
            return file.read(min(size, path.stat().st_size))


def _dtype(code: int) -> np.dtype:
    """NumPy's type for one of ONNX's. Short floats become float32."""
    if "FLOAT" in onnx.TensorProto.DataType.Name(code):
        return np.dtype(np.float32)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    if dtype.kind not in "fiub":
        raise ModelError(
            f"The model holds values of type {onnx.TensorProto.DataType.Name(code)}, which is not supported."
        )
    return dtype


def _lookup(names: Mapping[str, Any], name: str) -> Ref:
    if name not in names:
        raise ModelError(f"The model file is damaged: it uses {name!r:.200} before anything computes it.")
    return names[name]
