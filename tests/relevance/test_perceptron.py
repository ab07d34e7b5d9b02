"""The small network behind the default test."""

import numpy as np

from kernel_core.relevance.perceptron import Perceptron


def test_it_learns_each_target_from_the_rows_that_have_it():
    inputs = np.random.default_rng(0).normal(size=(1500, 20))
    truth = np.column_stack([np.abs(inputs[:, 0] + inputs[:, 1]) - 1, np.tanh(2 * inputs[:, 2]) + 1])
    targets = truth.copy()
    targets[:500], targets[500:1000, 1] = np.nan, np.nan
    network = Perceptron(inputs, 2)
    network.train(targets, 300, warm_up=False)
    errors = network.values(slice(500))[-1] - truth[:500]
    assert ((errors**2).mean(axis=0) < 0.05 * truth.var(axis=0)).all()
