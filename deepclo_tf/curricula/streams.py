"""What every curriculum's dataset has in common."""

import tensorflow as tf


def without_lookahead(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Stop tf.data from running the last stages early, before a callback has had its say."""
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    return dataset.with_options(options)
