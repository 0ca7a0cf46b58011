"""Every difference between Keras 3 and Keras 2 (TensorFlow 2.15, the last with Addons)."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

IS_KERAS_3 = not keras.__version__.startswith("2.")


def built_optimizer_variables(model: keras.Model) -> list[Any]:
    """Return the optimizer's variables, creating the slots that it would create on step one."""
    optimizer = model.optimizer
    with model.distribute_strategy.scope():
        if IS_KERAS_3:
            if not optimizer.built:
                optimizer.build(model.trainable_variables)
            return list(optimizer.variables)
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)
        if isinstance(optimizer, tf.keras.optimizers.legacy.Optimizer):
            optimizer._create_all_weights(model.trainable_variables)
        else:
            optimizer.build(model.trainable_variables)
    return list(optimizer.variables())


def has_schedule(optimizer: Any) -> bool:
    config = getattr(optimizer, "inner_optimizer", optimizer).get_config()
    return isinstance(config.get("learning_rate"), dict)


def set_learning_rate(optimizer: Any, rate: float) -> None:
    optimizer.learning_rate.assign(np.float32(rate))


def steps_per_execution(model: keras.Model) -> int:
    return int(model.steps_per_execution if IS_KERAS_3 else model._steps_per_execution.numpy())
