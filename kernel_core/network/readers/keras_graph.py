"""A Keras configuration as steps, with nested models and shared layers written out."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from kernel_core.errors import ModelError
from kernel_core.network.model import Network
from kernel_core.network.readers import ends, keras_layers, keras_ops, limits
from kernel_core.network.readers.tracer import REMEDY, Ref, Rule, Step, Tracer, needed, substitute

Entry = dict[str, Any]
"""One layer or model as Keras writes it: its class_name, its config and where its inputs come from."""
WEIGHTS = "weights of this layer"
_HARMLESS = re.compile(
    r".*_(initializer|regularizer|constraint)|name|trainable|dtype|autocast|batch_input_shape|input_shape|input_dim"
    r"|units|filters|kernel_size|depth_multiplier|rank|lora_rank|lora_alpha|shared_axes|seed"
    r"|momentum|renorm.*|synchronized|fused|virtual_batch_size|fill_mode|fill_value"
)
_WHOLE_NUMBERS = re.compile(r"\b(u?int\d+|bool)\b")
_MIXING = ("Reshape", "Flatten", "RepeatVector", "ops.Reshape", "tf.reshape", "tf.Reshape")


def _is_builtin(entry: Entry) -> bool:
    """Only .keras files say where a class is from."""
    return str(entry.get("module", "keras")).split(".")[0] in keras_layers.PACKAGES


def is_model(entry: Entry) -> bool:
    return entry["class_name"] in ("Sequential", "Functional", "Model") and _is_builtin(entry)


def layers_of(model: Entry) -> list[Entry]:
    config = model.get("config", {})
    if not is_model(model) or (isinstance(config, dict) and "layers" not in config):
        raise ModelError(
            f"{model['class_name']!r:.80} is a subclassed model, whose layers are joined by code. If only its training "
            f"is custom, save keras.Model(model.inputs, model.outputs). {REMEDY}"
        )
    return config if isinstance(config, list) else config["layers"]


def find_rule(kind: str) -> Rule | None:
    return keras_layers.RULES.get(kind) or keras_ops.RULES.get(kind)


def network(model: Entry, keras2: bool) -> Network:
    """The network of a model's configuration, which holds the weights too."""
    writer = _Writer(keras2)
    output = writer.model(model, (), None, training=False)[0]
    tracer = Tracer(needed(writer.steps, output), output, find_rule)
    shape = ends.source(tracer)[1].extras["shape"]
    if not shape:
        raise ModelError("The model does not state its input's shape. Start it with keras.Input, and save it again.")
    first = bool(ends.channels_first(tracer, _role, max(len(shape), 2), "input"))
    output_first = ends.channels_first(tracer, _role, max(len(shape), 2), "output")
    for step in tracer.steps.values():
        if first and _follows_global_layout(step):
            raise ModelError(
                f"Layer {step} cannot be treated exactly. With channels first, what it does depends on "
                f"keras.config.image_data_format(), which the model does not record. {REMEDY}"
            )
    signal = any("1D" in step.kind for step in tracer.steps.values())
    name = model["config"].get("name") if isinstance(model["config"], dict) else None
    return ends.network(
        tracer, shape[1:], str(name or "network"), first, first if output_first is None else output_first, signal
    )


def _follows_global_layout(step: Step) -> bool:
    if step.kind == "Rescaling":
        return not step.extras["keras2"] and np.ndim(step.options["scale"]) == 1 < np.size(step.options["scale"])
    return step.kind == "ops.Resize" and not step.options.get("data_format")


def _role(step: Step) -> ends.Role:
    if step.kind == "Permute":
        return (0, *step.options["dims"])
    if step.kind in ("ops.Transpose", "tf.transpose", "tf.Transpose"):
        axes = np.ravel(step.options.get("axes", step.args[1:]))
        return (axes % len(axes)).tolist() if axes.dtype.kind == "i" else "mixes"
    if step.kind in _MIXING:
        return "mixes"
    if step.kind not in keras_layers.IDENTITIES and isinstance(layout := step.options.get("data_format"), str):
        return "first" if layout == "channels_first" else "last"
    return "keeps"


class _Writer:
    """Collects steps. A step's key is its scope (the calls of nested models around it), its layer and its call."""

    def __init__(self, keras2: bool):
        self.keras2 = keras2
        self.steps: dict[Hashable, Step] = {}
        self.count = 0

    def model(self, entry: Entry, scope: tuple, inputs: list[Ref] | None, training: bool) -> list[Ref]:
        """Write a model out, and return its outputs. The outermost has no ``inputs``."""
        write = self._sequential if entry["class_name"] == "Sequential" else self._functional
        return write(entry, scope, inputs, training)

    def _input(self, key: Hashable, config: Entry) -> Ref:
        shape = _decode(config.get("batch_shape") or config.get("batch_input_shape"))
        sides = [None if side is None else int(side) for side in shape or ()]
        self.steps[key] = Step(str(config.get("name")), "Input", (), extras={"shape": sides})
        return Ref(key)

    def _sequential(self, entry: Entry, scope: tuple, inputs: list[Ref] | None, training: bool) -> list[Ref]:
        layers = layers_of(entry)
        if inputs is None:
            inputs = [self._input((*scope, "input"), {"batch_shape": _sequential_shape(entry)})]
        for index, layer in enumerate(layers):
            if layer["class_name"] != "InputLayer":
                argument = inputs[0] if len(inputs) == 1 else inputs
                inputs = self._call(layer, (*scope, index), [argument], {"training": training})
        return inputs

    def _functional(self, entry: Entry, scope: tuple, inputs: list[Ref] | None, training: bool) -> list[Ref]:
        layers = {layer["name"]: layer for layer in layers_of(entry)}
        calls = {name: [_arguments(node) for node in layer.get("inbound_nodes", ())] for name, layer in layers.items()}
        outputs = _flatten(_references(entry["config"]["output_layers"]))
        if not self.keras2:  # Keras 3 numbers the calls of a nested Functional from 1 here, and from 0 elsewhere
            shifted = {name for name, layer in layers.items() if layer["class_name"] == "Functional"}
            outputs = [Ref((ref.key[0], ref.key[1] - (ref.key[0] in shifted)), ref.index) for ref in outputs]
        # Versions differ in where the numbering of a layer's calls starts, but every call is used, so rank them.
        numbers = defaultdict(set)
        substitute((calls, outputs), lambda ref: numbers[ref.key[0]].add(ref.key[1]))
        ranks = {(name, number): rank for name in numbers for rank, number in enumerate(sorted(numbers[name]))}

        def resolve(ref: Any) -> Ref:
            name = ref.key[0]
            if len(calls[name]) > 1 and len(numbers[name]) != len(calls[name]):
                raise ModelError(f"The model file is damaged: the calls of layer {name!r:.200} cannot be told apart.")
            return Ref((*scope, name, ranks[ref.key] if len(calls[name]) > 1 else 0), ref.index)

        for index, ref in enumerate(_flatten(_references(entry["config"]["input_layers"]))):
            name = ref.key[0]
            if inputs is None:
                self._input((*scope, name, 0), layers[name]["config"])
            else:
                self.steps[*scope, name, 0] = Step(name, "Outputs", [inputs[index]])
        for name, layer in layers.items():
            for number, call in enumerate(calls[name]):
                args, kwargs = substitute(call, resolve)
                if kwargs.get("training") is None:
                    kwargs["training"] = training
                self._call(layer, (*scope, name, number), args, kwargs)
        return [resolve(ref) for ref in outputs]

    def _call(self, entry: Entry, key: tuple, args: list[Any], kwargs: dict[str, Any]) -> list[Ref]:
        self.count += 1
        limits.check(self.count, limits.MAX_NODES, "layers")
        kind, training = str(entry["class_name"]), bool(kwargs.pop("training"))
        if is_model(entry):
            outputs = self.model(entry, key, _flatten([args, kwargs]), training)
            self.steps[key] = Step(str(entry.get("name")), "Outputs", outputs)
            return [Ref(key, index) for index in range(len(outputs))]
        config = _decode(entry["config"])
        name = str(entry.get("name") or config.get("name"))
        if not _is_builtin(entry):
            kind = f"custom {kind}"
        elif kind in keras_ops.WRAPPERS or (f"ops.{kind}" in keras_ops.RULES and "trainable" not in config):
            kind, args, kwargs = keras_ops.unwrap(kind, config, args, kwargs)
            config = {}
        elif whole := _WHOLE_NUMBERS.search(str(config.get("dtype"))):  # it rounds its input, or its weights
            kind = f"{whole[0]} {kind}"
        options = {key: value for key, value in config.items() if not _HARMLESS.fullmatch(key)} | kwargs
        extras = {"weights": entry.get(WEIGHTS, []), "keras2": self.keras2, "training": training, "config": config}
        self.steps[key] = Step(name, kind, args, options, extras)
        return [Ref(key)]


def _sequential_shape(entry: Entry) -> Any:
    """The batch shape of a Sequential model, which versions state in different places."""
    first = layers_of(entry)[0]
    if is_model(first):
        inner = _sequential_shape(first)
    else:
        inner = first["config"].get("batch_shape") or first["config"].get("batch_input_shape")
    own = entry["config"].get("build_input_shape") if isinstance(entry["config"], dict) else None
    return inner or own or (entry.get("build_config") or {}).get("input_shape")


def _flatten(value: Any) -> list[Any]:
    """The references in nested lists and dictionaries, in Keras's order."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [ref for item in value for ref in _flatten(item)]
    return [value] if isinstance(value, Ref) else []


def _decode(value: Any) -> Any:
    """Undo Keras's JSON spellings of tensors, arrays, tuples and slices."""
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    config = value.get("config")
    match value.get("class_name"):
        case "__keras_tensor__":
            name, call, index = value["config"]["keras_history"]
            return Ref((name, int(call)), int(index))
        case "__tuple__" | "TensorShape":
            items = value.get("items", config.get("value") if isinstance(config, dict) else config)
            return tuple(_decode(items))
        case "__numpy__" | "__tensor__":
            return np.array(value["config"]["value"], int if "int" in value["config"]["dtype"] else float)
        case "__slice__":
            return _decode({key: value["config"][key] for key in ("start", "stop", "step")})
        case "__ellipsis__":
            return ...
    if value.keys() == {"start", "stop", "step"}:
        return slice(*(_references(value[key]) for key in ("start", "stop", "step")))
    return {key: _decode(item) for key, item in value.items()}


def _references(value: Any, kwargs: dict[str, Any] | None = None) -> Any:
    """Read [layer, call, output] as a reference. Keras 2 puts a call's keywords fourth; they go into ``kwargs``."""
    value = _decode(value)
    if isinstance(value, dict):
        return {key: _references(item, kwargs) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return value
    if len(value) not in (3, 4) or not isinstance(value[0], str) or not isinstance(value[1], int):
        return type(value)(_references(item, kwargs) for item in value)
    if len(value) == 4 and kwargs is not None:
        kwargs.update(_references(value[3] or {}))
    return value[2] if value[0] == "_CONSTANT_VALUE" else Ref((value[0], value[1]), int(value[2]))


def _arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of one call of a layer."""
    if isinstance(node, dict) and "args" in node:
        return list(_decode(node["args"])), dict(_decode(node.get("kwargs", {})))
    kwargs: dict[str, Any] = {}
    first = _references(node, kwargs)
    return [first[0] if isinstance(first, list) and len(first) == 1 else first], kwargs
