"""A Keras model's architecture and training recipe, apart from its weights."""

from __future__ import annotations

import copy
import random
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.src.random import seed_generator

from ..errors import InputError

_building = threading.Lock()
_known_weights: weakref.WeakValueDictionary[int, keras.Variable] = weakref.WeakValueDictionary()
"""The weights of every original and copy that is alive, by id. A fresh copy has none of them."""


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers and dropout from Python's global generator, which other threads use too."""
    with _building:
        shared, seed_generator.python_random = seed_generator.python_random, random.Random(seed)
        try:
            yield
        finally:
            seed_generator.python_random = shared


def _layers(model: keras.Model) -> list[keras.Layer]:
    """Every layer at any depth, each before those inside it, but not the inputs, which building may add."""
    return [layer for layer in model._flatten_layers() if not isinstance(layer, keras.layers.InputLayer)]


class Blueprint:
    """Builds fresh copies of a compiled model, in this process or another.

    Parameters
    ----------
    model : keras.Model
    make : callable or None
        The function that made it, used only if the model cannot be rebuilt from its config.
    pretrained : bool
        Whether copies start from the model's weights.

    Attributes
    ----------
    notes : tuple of str
    """

    def __init__(self, model: keras.Model, make: Callable[[], keras.Model] | None, pretrained: bool) -> None:
        if keras.backend.backend() != "tensorflow":
            raise InputError(
                "Keras models are trained on TensorFlow. Set KERAS_BACKEND=tensorflow, or pass a function."
            )
        if not model.compiled or model.optimizer is None:
            raise InputError("The Keras model is not compiled. Call model.compile(optimizer=..., loss=...) first.")
        layers = _layers(model)
        self.pretrained = pretrained
        self.loss = model.loss
        self._make: Callable[[], keras.Model] | None = None
        self._options = {"loss_weights": model._compile_config.config.get("loss_weights")}
        self._options["run_eagerly"] = model.run_eagerly
        self._frozen = [not layer.trainable for layer in layers]
        # An adapted Normalization layer holds statistics of X alone, which say nothing about y.
        self._kept = {
            position: [variable.numpy() for variable in _own_weights(layer)]
            for position, layer in enumerate(layers)
            if _own_weights(layer) and (pretrained or isinstance(layer, keras.layers.Normalization))
        }
        self.notes: tuple[str, ...] = ()
        if any(self._frozen[i] and _own_weights(layer) and i not in self._kept for i, layer in enumerate(layers)):
            self.notes = (
                "The model's frozen layers were given fresh random weights, because theirs may have been learnt from "
                "these rows. Pass pretrained=True to keep them, if they were learnt from other data.",
            )
        _known_weights.update({id(weight): weight for weight in model.weights})
        try:
            self._read_config(model, layers)
            self._construct(0)
        except (InputError, TypeError, ValueError, NotImplementedError) as error:
            if make is None and isinstance(error, InputError):
                raise
            if make is None:
                raise InputError(
                    "The Keras model cannot be rebuilt from its config. Give its custom parts a get_config method, "
                    f"or pass a function that makes and compiles it. Keras says: {str(error)[:300]}"
                ) from error
            self._make = make
            self._check_that_make_is_fresh()

    def _read_config(self, model: keras.Model, layers: list[keras.Layer]) -> None:
        metrics = {key: model._compile_config.config.get(key) for key in ("metrics", "weighted_metrics")}
        # Keras stores wrapped methods on each layer; those would drag the layer and its weights along.
        owned = [
            v for owner in (*layers, model.optimizer) for k, v in vars(owner).items() if not hasattr(type(owner), k)
        ]
        parts = [*layers, model.optimizer, *keras.tree.flatten(metrics), *owned]
        named = [part if hasattr(part, "__name__") else type(part) for part in parts if part is not None]
        self._custom = {
            part.__name__: part
            for part in named
            if callable(part) and not part.__module__.startswith(("keras.", "builtins", "tensorflow.", "numpy"))
        }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The object being serialized includes a `lambda`")
            self._config = keras.saving.serialize_keras_object(model)
            self._recipe = keras.saving.serialize_keras_object(metrics | {"optimizer": model.optimizer})
        self._config.pop("compile_config", None)
        # A serialized lambda loses its globals, so the config points to the live function instead.
        functions = {layer.name: layer.function for layer in layers if isinstance(layer, keras.layers.Lambda)}
        for entry in _entries(self._config):
            if entry.get("class_name") == "Lambda":
                key = f"function of {entry['config']['name']}"
                self._custom[key], entry["config"]["function"] = functions[entry["config"]["name"]], key

    def _check_that_make_is_fresh(self) -> None:
        first, second = self._construct(1), self._construct(2)
        pairs = list(zip(first.weights, second.weights, strict=True))
        if first is second:
            raise InputError("The function returns the same model or layers each time. Make new ones inside it.")
        if not self.pretrained and any(a.ndim > 1 and np.ptp(a.numpy()) > 0 and np.array_equal(a, b) for a, b in pairs):
            raise InputError(
                "The function returns a model with the same weights each time, which may have been learnt from "
                "these rows. Leave its weights random, or pass pretrained=True."
            )

    def _construct(self, seed: int, sample: np.ndarray | None = None) -> keras.Model:
        with _seeded(seed), keras.saving.custom_object_scope(self._custom):
            if self._make is None:
                # The config comes from a live model in this program, never from a file.
                model = keras.saving.deserialize_keras_object(copy.deepcopy(self._config), safe_mode=False)
            else:
                model = self._make()
            if sample is not None and not all(layer.built for layer in _layers(model)):
                model(sample)
            self._check_unshared(model)
        return model

    def _check_unshared(self, model: keras.Model) -> None:
        """Refuse a copy with weights that are not its own, which would leak into its fits and be changed by them."""
        for layer in _layers(model):
            fixed = isinstance(layer, keras.layers.Normalization) or (self.pretrained and not layer.trainable)
            if not fixed and any(id(weight) in _known_weights for weight in _own_weights(layer)):
                raise InputError(
                    f"Every copy of the Keras model has the same model or layer inside it, {layer.name!r}, whose "
                    "weights may have been learnt from these rows. It was made outside its class or function: make it "
                    "inside. If the weights were learnt from other data, freeze it and pass pretrained=True."
                )
        _known_weights.update({id(weight): weight for weight in model.weights})

    def build(self, seed: int, sample: np.ndarray) -> keras.Model:
        """A copy with fresh weights, built for rows like ``sample``."""
        model = self._construct(seed, sample)
        # Outer layers come first, so a layer's own flag overrides the one that it inherits.
        for position, (layer, frozen) in enumerate(zip(_layers(model), self._frozen, strict=False)):
            if layer.trainable == frozen:
                layer.trainable = not frozen
            if position in self._kept:
                for variable, value in zip(_own_weights(layer), self._kept[position], strict=True):
                    variable.assign(value)
                if isinstance(layer, keras.layers.Normalization):
                    layer.finalize_state()
        return model

    def compile(self, model: keras.Model) -> None:
        """Give a copy the original's loss and metrics, and a fresh optimizer like the original's."""
        if self._make is None:
            recipe = keras.saving.deserialize_keras_object(self._recipe, custom_objects=self._custom, safe_mode=False)
            keras.Model.compile(model, loss=self.loss, **recipe, **self._options)
        model.optimizer.build(model.trainable_weights)


def _own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """A layer's weights without those of the layers inside it."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def _entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in a nested config."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from _entries(item)
