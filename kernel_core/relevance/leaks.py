"""Find what a learner may already have learnt and would keep when it is copied."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from ..errors import InputError
from .rows import Data


def check_untrained(estimator: Any, make: Callable[[], Any] | None, rows: Data) -> None:
    """Refuse a clone that may start from earlier weights. ``make`` is the function that made the original, if any."""
    trained = _holds_weights(estimator, False, make is None, set())
    if not trained and not hasattr(estimator, "get_params"):
        # Without get_params a clone is a deep copy. A network that is new each time predicts differently each time.
        first = _prediction(estimator, rows)
        trained = first is not None and (make is None or np.array_equal(first, np.asarray(_prediction(make(), rows))))
    if trained:
        raise InputError(
            f"The {type(estimator).__name__} already has weights, which every refit would start from, and they may "
            "have been learnt from these rows. Pass its class, or a function that makes it with new random weights, "
            "or pass pretrained=True if they were not learnt from these rows."
        )


def _prediction(estimator: Any, rows: Data) -> np.ndarray | None:
    """What it predicts without being fitted, if it can and that depends on the row."""
    try:
        model = copy.deepcopy(estimator)
        prediction = np.asarray(getattr(model, "predict_proba", model.predict)(rows.copy()))
        return prediction if (prediction != prediction[0]).any() else None
    except Exception:  # An unfitted object may fail in any way.
        return None


def _holds_weights(part: Any, copied: bool, networks: bool, seen: set[int]) -> bool:
    """Whether it holds a fitted estimator that cloning ``copied`` whole, or, if ``networks`` count, any network."""
    if id(part) in seen or inspect.isclass(part) or inspect.isroutine(part) or inspect.ismodule(part):
        return False
    seen.add(id(part))
    if "keras" in sys.modules and isinstance(part, sys.modules["keras"].Model):
        return networks and bool(part.weights)
    if hasattr(part, "state_dict") and hasattr(part, "parameters"):
        return networks and bool(list(part.parameters()))
    if isinstance(part, list | tuple | dict):
        inside = list(part.values() if isinstance(part, dict) else part)
    else:
        state = getattr(part, "__dict__", {})
        if copied and isinstance(part, BaseEstimator):
            learnt = {name for name in state if name.endswith("_") and not name.startswith("_")}
            if learnt - set(inspect.signature(type(part)).parameters):
                return True
        inside, copied = list(state.values()), copied or not hasattr(part, "get_params")
    return any(_holds_weights(item, copied, networks, seen) for item in inside)
