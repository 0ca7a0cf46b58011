"""What the package assumes of TensorFlow and Keras. An upgrade that changes it fails here."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import deepclo_tf as clo
from deepclo_tf._compat.callbacks import beside
from deepclo_tf._compat.pipelines import without_lookahead
from tests import toys

BATCHES = toys.batches(*toys.task(20))


def test_the_loss_tracker_sums_an_epoch_by_example():
    model, seen = toys.linear(), []

    def note(batch, logs):
        (tracker,) = model.metrics
        seen.append((float(tracker.count), float(tracker.total) / logs["loss"]))

    noting = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    model.fit(BATCHES, epochs=2, callbacks=[noting], verbose=0)
    np.testing.assert_allclose(seen, [(8, 8), (16, 16), (20, 20)] * 2, rtol=1e-6)


def test_evaluate_leaves_a_mark():
    model = toys.linear()
    model.stop_evaluating = None
    model.evaluate(BATCHES, verbose=0)
    assert model.stop_evaluating is False


def test_a_callback_can_find_its_list():
    found = []
    stopper = keras.callbacks.EarlyStopping("loss")
    seeker = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: found.extend(beside(type(stopper)))
    )
    toys.linear().fit(BATCHES, callbacks=[seeker, stopper], verbose=0)
    assert found == [stopper]


def test_dropouts_seed_is_a_variable_but_not_a_weight():
    model = toys.stateful()
    assert len(model.variables) == len(model.weights) + 1


def test_a_last_sequential_map_sees_a_variable_at_once():
    mark = tf.Variable(0)
    stream = iter(without_lookahead(tf.data.Dataset.counter().prefetch(4).map(lambda _: mark + 0)))
    for value in range(5):
        mark.assign(value)
        assert int(next(stream)) == value


@pytest.mark.parametrize("window", [1, 2])
def test_a_short_last_batch_and_later_epochs_trace_nothing_new(window):
    traces = []

    def brightness(images):
        traces.append(images.shape)
        return tf.reduce_sum(images, axis=[1, 2, 3])

    ordered = BATCHES.apply(clo.Syllabus(brightness, window=window))
    assert [len(labels) for _ in range(2) for _, labels in ordered] == [8, 8, 4] * 2
    assert len(traces) == 1
