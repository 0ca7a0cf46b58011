"""Muon for convolutional networks. Keras's own gives every convolution to AdamW."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf._compat import versions
from deepclo_tf.errors import InputError, number_in

# Muon's quintic, applied as often as in airbench.
_QUINTIC = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3
_SGD_FACTOR = 2
_WIDEST_BLOCK = 128


@keras.utils.register_keras_serializable("deepclo_tf")
class Muon(keras.optimizers.SGD):
    """Train every kernel by Keller Jordan's Muon, and the other weights by SGD at twice the rate.

    A kernel is a weight whose name ends in "kernel", as in Keras's convolutions and dense layers.
    It is read as a matrix W with a column for each index of its last axis. One column, as in most
    depthwise convolutions, has nothing to be orthogonal to, and is left to SGD. Let G be the
    gradient after Nesterov momentum, O that matrix made nearly orthogonal, r its shorter side and η
    the rate. A step sets the direction, and then the norm:

        D ∝ W / ‖W‖ − η O / √r,  with ‖D‖ = 1
        W ← (‖W‖ − 2η ⟨G, D⟩) D

    If r is above 128, that side is cut evenly into blocks of at most 128, and each is made
    orthogonal alone. The work then grows with the size of W, and not with that times r.

    η is about the share by which each kernel changes, whatever its size. Jordan's airbench gets
    that by fixing each norm, which suits kernels that a normalisation follows. Here the norm
    follows SGD, so that the others can grow. Each weight's gradient is first clipped to norm 1.

    The default rate is for random weights, and would soon overwrite pretrained ones. Let it fall to
    zero over the run, since the steps do not shrink with the gradient. It needs Keras 3.

    Args:
        learning_rate: η, as a number or a Keras schedule.
        kernel_momentum: the Nesterov momentum of the kernels.
        momentum: that of the other weights.
        options: those of every Keras optimizer, such as `weight_decay`.

    >>> rate = keras.optimizers.schedules.PolynomialDecay(0.04, 1000, end_learning_rate=0)
    >>> model = keras.Sequential([keras.layers.Conv2D(8, 3), keras.layers.GlobalMaxPooling2D()])
    >>> model.compile(Muon(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    """

    def __init__(
        self,
        learning_rate: Any = 0.04,
        *,
        kernel_momentum: float = 0.8,
        momentum: float = 0.9,
        **options: Any,
    ) -> None:
        if not versions.IS_KERAS_3:
            raise InputError(
                f"Muon needs Keras 3, and this is Keras {keras.__version__}. Upgrade TensorFlow, "
                "or use another optimizer, as the default recipe does."
            )
        momentum = number_in("momentum", momentum, "(0, 1)")
        super().__init__(learning_rate, momentum, nesterov=True, **{"name": "muon"} | options)
        self.kernel_momentum = number_in("kernel_momentum", kernel_momentum, "[0, 1)")

    def build(self, variables: Sequence[Any]) -> None:
        if not self.built:
            self._is_kernel = [
                each.name.endswith("kernel") and each.shape[-1] > 1 for each in variables
            ]
        super().build(variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        # In a deep network without normalisation, one spike can silence every ReLU for good.
        # Keras's `clipnorm` would clip each replica's part, and not their sum.
        gradient = tf.clip_by_norm(tf.convert_to_tensor(gradient), 1.0)
        index = self._get_variable_index(variable)
        if self._is_kernel[index]:
            velocity = gradient + self.kernel_momentum * self.momentums[index]
            ahead = gradient + self.kernel_momentum * velocity
            self.assign(self.momentums[index], velocity)
            self.assign(variable, _stepped(variable, ahead, tf.cast(learning_rate, variable.dtype)))
        else:
            super().update_step(gradient, variable, _SGD_FACTOR * learning_rate)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["nesterov"]
        return config | {"kernel_momentum": self.kernel_momentum}


def _stepped(kernel: tf.Tensor, gradient: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """Return the kernel after a step. One that starts at zero takes its direction from the step."""
    matrix = tf.reshape(gradient, (-1, kernel.shape[-1]))
    turn = tf.reshape(_orthogonalised(matrix), kernel.shape) / min(matrix.shape) ** 0.5
    direction = _unit(_unit(kernel) - rate * turn)
    norm = tf.norm(kernel) - _SGD_FACTOR * rate * tf.reduce_sum(gradient * direction)
    return norm * direction


def _orthogonalised(matrix: tf.Tensor) -> tf.Tensor:
    """Move the singular values towards 1 by Newton–Schulz iterations, and keep the vectors."""
    rows, columns = matrix.shape
    if rows < columns:  # The products are cheaper on the shorter side.
        return tf.transpose(_orthogonalised(tf.transpose(matrix)))
    if columns > _WIDEST_BLOCK:
        blocks = np.array_split(range(columns), math.ceil(columns / _WIDEST_BLOCK))
        parts = tf.split(matrix, list(map(len, blocks)), axis=1)
        return tf.concat(list(map(_orthogonalised, parts)), axis=1)
    a, b, c = _QUINTIC
    matrix /= tf.norm(matrix) + 1e-7
    for _ in range(_ITERATIONS):
        gram = tf.matmul(matrix, matrix, transpose_a=True)
        matrix = a * matrix + matrix @ (b * gram + c * (gram @ gram))
    return matrix


def _unit(values: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(values, tf.norm(values))
