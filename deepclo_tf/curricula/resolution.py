"""Progressive resolution: small images first, the full size last."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from deepclo_tf.engine.curriculum import ROLES, Curriculum, Draw, Lesson, Request, Setting
from deepclo_tf.errors import InputError, number_in


class Resolution(Curriculum):
    """Shrink the images, so that early steps are cheaper. The model must take any size.

    Args:
        scales: each side's share of the full size, for equal parts of training. The last is 1.
    """

    name = "resolution"
    _role = ROLES[2]
    _needs = frozenset({"resize"})

    def __init__(self, scales: Sequence[float] = (0.5, 0.75, 1.0)) -> None:
        self._scales = [number_in("Each scale", s, "(0, 1]") for s in np.ravel(scales).tolist()]
        if self._scales[-1:] != [1]:
            raise InputError(f"scales must end at the full size, 1; received {scales!r}.")

    def _begin(self, setting: Setting) -> None:
        super()._begin(setting)
        self._full_size_from = math.ceil(setting.steps * self._scales.index(1) / len(self._scales))
        inputs = setting.learner.inputs(np.arange(1))
        for scale in self._scales:
            small = resized(inputs, scale)
            try:
                # Traced, not run: a graph checks every shape, whereas Keras may skip eager checks.
                setting.learner.forward.get_concrete_function(tf.TensorSpec(small.shape))
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                raise InputError(
                    f"The model does not take images of shape {tuple(small.shape[1:])}, which "
                    "resolution needs. Give it keras.Input((None, None, channels)) and global "
                    "pooling in place of Flatten, or use larger scales."
                ) from error

    def _lesson(self, request: Request, draw: Draw) -> Lesson:
        return draw(request.count)._replace(scale=self._scale_at(request.step))

    def _scale_at(self, step: int) -> float:
        part = step * len(self._scales) // self._setting.steps
        return self._scales[min(part, len(self._scales) - 1)]


def resized(images: tf.Tensor, scale: tf.Tensor | float) -> tf.Tensor:
    """Return float32 images with each side multiplied by `scale`."""
    if images.shape.rank == 3:
        return resized(images[..., None], scale)[..., 0]
    sides = tf.round(tf.cast(tf.shape(images)[1:3], tf.float32) * scale)
    return tf.image.resize(images, tf.maximum(tf.cast(sides, tf.int32), 1))
