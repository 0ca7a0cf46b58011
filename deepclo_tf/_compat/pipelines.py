"""What every curriculum's dataset has in common."""

from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf


def without_lookahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Stop tf.data from running the last stages early, before a callback has had its say."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    return dataset.with_options(options)


def without_autotuning(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Do without tf.data's tuning thread, for which the end of a long `fit` can wait a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def pipeline_counter() -> tf.Variable:
    """Return a plain variable on the host, even inside a strategy's scope or a graph."""

    def create() -> tf.Variable:
        with tf.device("CPU"):
            return tf.Variable(0, trainable=False, dtype=tf.int64)

    # Scopes belong to threads, and there is no public way to step out of one.
    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(create).result()
