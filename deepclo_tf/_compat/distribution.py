"""Training under MultiWorkerMirroredStrategy, where Keras 3's own `fit` fails.

Every worker runs the same seeded pipeline and the same callbacks, and trains on its own rows of
each batch. Under any other strategy, or none, these functions leave the work to Keras.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf.errors import InputError


def has_workers(strategy: tf.distribute.Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def check_batch_size(model: keras.Model, batch_size: int) -> None:
    if batch_size % (replicas := model.distribute_strategy.num_replicas_in_sync):
        raise InputError(
            f"A batch of {batch_size} does not divide evenly over {replicas} replicas, which would "
            f"distort the gradient. Make batch_size a multiple of {replicas}."
        )


def fit(model: keras.Model, batches: tf.data.Dataset, **options: Any) -> None:
    """Call `model.fit` quietly, or do what it would."""
    if has_workers(model.distribute_strategy):
        _fit_on_workers(model, batches, **options)
    else:
        model.fit(batches, **{"verbose": 0, "shuffle": False, **options})


def new_train_function(model: keras.Model) -> Callable[[Any], Any]:
    """Return what `fit` calls with its iterator, built on the model's present `train_step`."""
    strategy, train_step = model.distribute_strategy, model.train_step
    if not has_workers(strategy):
        model.make_train_function(force=True)
        return model.train_function

    def on_replica(batch: Any) -> Any:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group

        def own_rows(part: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.stack(tf.split(part, strategy.num_replicas_in_sync)), replica)

        train_step(tf.nest.map_structure(own_rows, batch))

    @tf.function(reduce_retracing=True, autograph=False)
    def step(batch: Any) -> Any:
        strategy.run(on_replica, args=(batch,))
        return model.get_metrics_result()

    return lambda iterator: step(next(iterator))


def gatherer(strategy: tf.distribute.Strategy, rows: tf.Variable) -> Callable[[], np.ndarray]:
    """Return a function that reads the rows of every replica, in the order of the batch."""
    if has_workers(strategy):
        gather = tf.function(lambda: _all_gather(strategy, lambda replica: rows), autograph=False)
        return lambda: gather().numpy()
    return lambda: np.concatenate([p.numpy() for p in strategy.experimental_local_results(rows)])


def from_chief(strategy: tf.distribute.Strategy, values: np.ndarray) -> np.ndarray:
    """Return the first worker's `values`, so that no rounding makes workers decide differently."""
    if not has_workers(strategy):
        return values
    received = _broadcaster(strategy, values.dtype)(values.ravel()).numpy()
    return received.reshape(-1, *values.shape[1:])


@functools.cache
def _broadcaster(strategy: tf.distribute.Strategy, dtype: np.dtype) -> Callable[..., tf.Tensor]:
    # Workers pair their collective ops by the order of tracing, so all must trace alike: once.
    @tf.function(input_signature=[tf.TensorSpec([None], dtype)], autograph=False)
    def broadcast(values: tf.Tensor) -> tf.Tensor:
        return _all_gather(
            strategy, lambda replica: values[: tf.where(replica == 0, tf.size(values), 0)]
        )

    return broadcast


def _all_gather(strategy: tf.distribute.Strategy, offer: Callable[[tf.Tensor], Any]) -> tf.Tensor:
    def on_replica() -> tf.Tensor:
        return tf.identity(offer(tf.distribute.get_replica_context().replica_id_in_sync_group))

    return strategy.gather(strategy.run(on_replica), axis=0)


def _fit_on_workers(
    model: keras.Model,
    batches: tf.data.Dataset,
    *,
    steps_per_epoch: int,
    callbacks: Sequence[keras.callbacks.Callback],
    epochs: int = 1,
) -> None:
    model.train_function, model.stop_training = new_train_function(model), False
    hooks = keras.callbacks.CallbackList(callbacks, model=model, steps=steps_per_epoch)
    iterator = iter(batches)
    hooks.on_train_begin()
    for epoch in range(epochs):
        model.reset_metrics()
        hooks.on_epoch_begin(epoch)
        for batch in range(steps_per_epoch):
            hooks.on_train_batch_begin(batch)
            logs = model.train_function(iterator)
            hooks.on_train_batch_end(batch, logs)
            if model.stop_training:
                break
        hooks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    hooks.on_train_end()
