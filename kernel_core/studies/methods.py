"""The package's tests in the form that a study calls: ``test(data, rng)``."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import kernel_core as kc

from ..errors import InputError
from ..network.load import loaded
from ..selective.inference import naive_test
from ..validation import one_of

_METHODS = ("naive", "selective", "over-conditioned", "randomized", "permutation")
_DEFAULT_RANDOMIZE = 0.5


def image_tests(
    network: Any, methods: str | Sequence[str] = ("naive", "selective"), *, n_resamples: int = 999, **options: Any
) -> dict[str, Callable[[np.ndarray, np.random.Generator], float]]:
    """Return tests of the region that ``network`` marks, by name, for `run_study`.

    Parameters
    ----------
    network : Network, or what `load_network` takes
    methods : sequence of str
        Any of ``"naive"`` (the z-test that ignores the selection), ``"selective"``, ``"over-conditioned"``,
        ``"randomized"`` and ``"permutation"``.
    n_resamples : int
        For the permutation test.
    **options
        As for `selective_test`. ``covariance="estimate"`` applies `estimate_noise` to each image. ``randomize`` is
        for the randomized method alone, and 0.5 by default.

    Examples
    --------
    >>> from kernel_core.studies import Images, run_study
    >>> study = run_study(Images(16), image_tests(kc.data.example_network("paper"), sigma=1.0), 200, rng=0)
    >>> (study.to_frame()["rate"] < 0.1).to_dict()
    {'naive': False, 'selective': True}
    """
    methods = [methods] if isinstance(methods, str) else list(methods)
    for method in methods:
        one_of("Each method", method, _METHODS)
    if options.get("randomize") is not None and "randomized" not in methods:
        raise InputError("randomize is for the method 'randomized'. Add that to methods, or leave randomize out.")
    check_options(kc.selective_test, options)
    network, gamma = loaded(network), options.pop("randomize", None)
    settings = {
        "naive": _taken_by(naive_test, options),
        "selective": options,
        "over-conditioned": options | {"conditioning": "activations"},
        "randomized": options | {"randomize": _DEFAULT_RANDOMIZE if gamma is None else gamma},
        "permutation": _taken_by(kc.pixel_permutation_test, options) | {"n_resamples": n_resamples},
    }
    return {method: _ImageTest(network, method, settings[method]) for method in methods}


@dataclass(frozen=True)
class _ImageTest:
    network: Any
    method: str
    options: dict[str, Any]

    def __call__(self, image: np.ndarray, rng: np.random.Generator) -> float:
        options = options_for(image, self.options)
        if self.method == "naive":
            return naive_test(self.network, image, **options)
        test: Any = kc.pixel_permutation_test if self.method == "permutation" else kc.selective_test
        return test(self.network, image, rng=rng, progress=False, **options).pvalue


def _taken_by(test: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in inspect.signature(test).parameters if name in options}


class Relevance:
    """`relevance_test` for `run_study`, whose source then returns ``(X, y)``. Each hypothesis is a series.

    Parameters
    ----------
    learner, features, **options
        As for `relevance_test`.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from kernel_core.studies import run_study
    >>> def source(rng):
    ...     X = rng.standard_normal((200, 2))
    ...     return X, X[:, 0] + rng.standard_normal(200)
    >>> test = Relevance(Ridge(), {"used": [0], "unused": [1]}, n_splits=1)
    >>> run_study(source, test, 3, rng=0).to_frame(alpha=0.001)["rejected"].to_dict()
    {'used': 3, 'unused': 0}
    """

    def __init__(self, learner: Any, features: Any, **options: Any) -> None:
        check_options(kc.relevance_test, options)
        self.learner, self.features, self.options = learner, features, options

    def __call__(self, data: tuple[Any, Any], rng: np.random.Generator) -> Any:
        X, y = data
        return kc.relevance_test(self.learner, X, y, self.features, rng=rng, progress=False, **self.options)


def check_options(test: Callable[..., Any], options: dict[str, Any]) -> None:
    """Refuse before the work starts what ``test`` would refuse by name, and what each repeat gets for itself."""
    parameters = inspect.signature(test).parameters.values()
    allowed = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name not in ("rng", "progress")]
    for option in options:
        one_of("Each option", option, allowed)
    if isinstance(options.get("covariance"), str):
        one_of("covariance, as text,", options["covariance"], ["estimate"])


def options_for(image: np.ndarray, options: dict[str, Any]) -> dict[str, Any]:
    """Fill in ``covariance="estimate"`` for one image."""
    if not isinstance(options.get("covariance"), str):
        return options
    return options | {"covariance": kc.estimate_noise(image, include=options.get("include"))}
