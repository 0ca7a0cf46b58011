"""What curricula need of `tf.data` beyond its documented behaviour."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

_REORDERING = ("Shuffle", "Filter", "Skip", "Shard", "Interleave", "Directed")


def without_lookahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Stop tf.data from running the last stages early, before a callback has had its say."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    return dataset.with_options(options)


def with_own_threads(dataset: tf.data.Dataset, count: int) -> tf.data.Dataset:
    """Also do without tf.data's tuning thread, for which the end of a `fit` can wait a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.private_threadpool_size = count
    return dataset.with_options(options)


def counter() -> tf.Variable:
    """Return a plain variable on the host, even inside a strategy's scope or a graph."""

    def create() -> tf.Variable:
        with tf.device("CPU"):
            return tf.Variable(0, trainable=False, dtype=tf.int64)

    # Scopes belong to threads, and there is no public way to step out of one.
    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(create).result()


def seed_variables(traced: Any) -> list[tf.Variable]:
    """Return the random states of the Keras layers that a concrete function calls."""
    return [each for each in traced.variables if "seed_generator_state" in each.name]


def is_batched(dataset: tf.data.Dataset) -> bool:
    if all(
        each.shape.rank and each.shape[0] is None for each in tf.nest.flatten(dataset.element_spec)
    ):
        return True
    names = (type(stage).__name__.lower() for stage in _stages(dataset))
    return "unbatch" not in next((name for name in names if "batch" in name), "unbatch")


def file_paths(dataset: tf.data.Dataset) -> tuple[Sequence[str] | None, bool]:
    """Return the paths behind a dataset from a directory, and whether it keeps their order."""
    stages = list(_stages(dataset))
    paths = next((stage.file_paths for stage in stages if hasattr(stage, "file_paths")), None)
    return paths, not any(word in type(stage).__name__ for stage in stages for word in _REORDERING)


def _stages(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """Yield a dataset and those that it was made from, the last stage first."""
    yield dataset
    for source in dataset._inputs():
        yield from _stages(source)
