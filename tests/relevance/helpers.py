import numpy as np
from sklearn.linear_model import Ridge

import kernel_core as kc

GROUPS = {"used": [0], "unused": [2, 3]}


def regression(n=200, seed=0, d=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    return X, 1.5 * X[:, 0] + X[:, 1] + rng.normal(size=n)


def run(learner, X, y, features=GROUPS, **options):
    return kc.relevance_test(learner, X, y, features, **{"rng": 0, "n_splits": 1, "progress": False} | options)


def numbered(X):
    """X with each row's number in a last column."""
    return np.column_stack([X, np.arange(len(X))])


class Spy:
    """A ridge fit function that keeps what it was fitted on and asked about. It does not use the last column."""

    def __init__(self):
        self.fitted, self.predicted = [], []

    def __call__(self, X, y):
        self.fitted.append(X.copy())
        model = Ridge().fit(X[:, :-1], y)

        def predict(X):
            self.predicted.append(X.copy())
            return model.predict(X[:, :-1])

        return predict


def ids(X):
    return set(X[:, -1].astype(int))
