"""The entry point for relevance tests."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..progress import ProgressOption
from .result import RelevanceResult
from .session import RelevanceSession


def relevance_test(
    learner: Any,
    X: Any,
    y: Any,
    features: Any,
    *,
    method: str = "pcm",
    loss: Any = "auto",
    n_splits: int = 5,
    combine: str = "hommel",
    ratio: float | str = "auto",
    perturbation: float | str = 1.0,
    removal: str = "mask",
    pretrained: bool = False,
    fit_params: Mapping[str, Any] | None = None,
    groups: Any = None,
    n_jobs: int | None = None,
    rng: Any = None,
    progress: ProgressOption = None,
) -> RelevanceResult:
    """Test whether groups of features, chosen beforehand, help to predict y beyond the other features.

    Each split fits the learner on some rows, once with every feature and once without each group, and tests on the
    other rows.

    Parameters
    ----------
    learner : estimator, Keras model or function
        A scikit-learn estimator or pipeline; a compiled Keras model, or a function of no arguments that makes one;
        or a function ``fit(X, y)`` that returns a predict function, and may take a ``seed``. It is never changed.
    X : array or DataFrame
        One row per observation: a table, images, volumes or sequences.
    y : array_like
        Numbers, labels or one-hot rows.
    features : dict
        For each hypothesis by name: column numbers or names, slices, or a boolean mask over one row.
    method : {"pcm", "one-split", "two-split"}
        "pcm", the projected covariance measure, tests whether the features change the mean or the class
        probabilities of y. The split tests compare risks under ``loss``.
    loss : {"auto", "squared", "absolute", "cross-entropy", "zero-one"}, Keras loss or function
        A function takes ``(y, prediction)`` and returns one value per row. With "pcm" it only sets the scale of the
        risk difference.
    n_splits : int
    combine : {"hommel", "bonferroni", "first-quantile", "median", "cauchy", "harmonic", "geometric"}
        How the splits' p-values become one.
    ratio : float, "auto", "log-ratio" or "adaptive"
        The share of rows kept for inference. "auto" is "log-ratio" for the split tests. For "pcm", which has
        nothing to tune, "auto" and "adaptive" are half of up to 5,000 rows, and √(1250 N) of more.
    perturbation : float or "adaptive"
        The noise that the one-split test adds, in standard deviations of the loss.
    removal : {"mask", "permute"}
        Whether removed features are set to a typical value of the estimation rows, or shuffled between rows.
    pretrained : bool
        Declares that the learner's weights were trained on other data, so that each fit may start from them.
    fit_params : dict, optional
        Passed to each fit, such as ``{"epochs": 20}``. Values with one entry per row are split with the rows.
    groups : array_like, optional
        A label per row, such as the patient. A group stays on one side, and counts once in the standard error.
    n_jobs : int, optional
        Fits to run side by side. None follows `joblib.parallel_config`; without one, it is two threads for a Keras
        model on small data, and otherwise one fit at a time. The result does not depend on it.
    rng : int or numpy.random.Generator, optional
    progress : callable or bool, optional
        Receives a `Progress`, and may raise `Cancelled`.

    Returns
    -------
    RelevanceResult

    Raises
    ------
    InputError
        If the input cannot be tested, or a fit fails or diverges. Any exception raised once fitting has begun has
        the hypotheses that finished in its ``partial`` attribute.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import Ridge
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 4))
    >>> y = X[:, 0] + rng.normal(size=300)
    >>> result = relevance_test(Ridge(), X, y, {"first": [0], "last two": [2, 3]}, rng=0)
    >>> (result.pvalues < 0.05).to_dict()
    {'first': True, 'last two': False}
    """
    session = RelevanceSession(
        learner,
        X,
        y,
        explore=0.0,
        method=method,
        n_splits=n_splits,
        combine=combine,
        ratio=ratio,
        perturbation=perturbation,
        n_jobs=n_jobs,
        loss=loss,
        removal=removal,
        pretrained=pretrained,
        fit_params=fit_params,
        groups=groups,
        rng=rng,
    )
    return session.test(features, progress)
