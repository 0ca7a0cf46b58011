import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from deepclo_tf.curricula.auto import trust
from deepclo_tf.engine.task import predictions
from deepclo_tf.scores.probe import disagreement, is_clearly_worse


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 12), st.floats(0.01, 0.45), st.integers(0, 99))
def test_weighted_cross_entropy_has_the_gradient_of_the_noisy_likelihood(classes, rate, seed):
    logits = np.random.default_rng(seed).normal(0, 2, classes)
    swaps = np.where(np.arange(classes) == 0, 1 - rate, rate / (classes - 1))

    def loss(logits):
        return -np.log(special.softmax(logits) @ swaps)

    expected = [(loss(logits + h) - loss(logits - h)) / 2e-5 for h in 1e-5 * np.eye(classes)]
    shares = special.softmax(logits)
    weight = trust(tf.constant(shares[:1]), tf.constant(rate, tf.float64), classes)
    np.testing.assert_allclose(weight * (shares - np.eye(classes)[0]), expected, atol=1e-7)


def test_without_wrong_labels_every_weight_is_exactly_one():
    weights = trust(tf.constant([0.0, 1e-30, 0.3, 1.0]), tf.constant(0.0), 10)
    assert weights.numpy().tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("labels", [[1, 0], [[1], [0]], [[0.0, 1.0], [1.0, 0.0]]])
@pytest.mark.parametrize(
    ("outputs", "are_logits"),
    [
        ([[0.2, 0.8], [0.4, 0.6]], False),
        (np.log([[2, 8], [4, 6]]), True),
        ([[0.8], [0.6]], False),
        (np.log([[4], [1.5]]), True),
    ],
)
def test_a_labels_probability_is_read_from_any_output(labels, outputs, are_logits):
    rows = predictions.as_rows(tf.constant(labels), 2)
    shares = np.sum(rows * np.exp(predictions.log_probabilities(outputs, are_logits)), axis=1)
    np.testing.assert_allclose(shares, [0.8, 0.4], rtol=1e-6)


def test_only_the_surest_predictions_count():
    sureness = np.linspace(0.99, 0.51, 1000)
    labels = (np.arange(1000) % 4 == 0) | (np.arange(1000) >= 100)
    found = disagreement(np.log([sureness, 1 - sureness]).T, labels.astype(int))
    assert found == (25, 100)
    # Two standard errors are 7.5 points at 17%, and 7.7 at 18%.
    assert found.exceeds(0.17)
    assert not found.exceeds(0.18)


@pytest.mark.parametrize(
    ("hits", "rivals", "size", "is_worse"),
    [(500, 610, 1000, True), (500, 590, 1000, False), (5, 8, 10, False), (990, 1000, 1000, True)],
)
def test_a_gap_must_be_both_wide_and_beyond_chance(hits, rivals, size, is_worse):
    assert is_clearly_worse(np.arange(size) < hits, np.arange(size) < rivals) is is_worse
