"""Progressive resolution: small images first, the full size last."""

import math
from collections.abc import Sequence

import numpy as np

from deepclo_tf.engine.curriculum import Curriculum
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, number_in


class Resolution(Curriculum):
    """Shrink the images, so that early steps are cheaper. The model must take any size.

    Args:
        scales: each side's share of the full size, for equal parts of training. The last is 1.
    """

    lag = math.inf

    def __init__(self, scales: Sequence[float] = (0.5, 0.75, 1.0)) -> None:
        self._scales = [number_in("Each scale", s, "(0, 1]") for s in np.ravel(scales).tolist()]
        if self._scales[-1:] != [1]:
            raise InputError(f"scales must end at the full size, 1; received {scales!r}.")

    def start(self, view: View) -> None:
        self._steps = view.steps
        self.complete_from = math.ceil(view.steps * self._scales.index(1) / len(self._scales))
        for scale in self._scales:
            if not view.model_takes(scale):
                size = "×".join(str(max(1, round(side * scale))) for side in view.image_size())
                raise InputError(
                    f"The model does not take images of {size}, which resolution needs. Give it "
                    "keras.Input((None, None, channels)) and global pooling in place of Flatten, "
                    "or use larger scales."
                )

    def scale(self, view: View) -> float:
        return self.scale_at(view.step)

    def scale_at(self, step: int) -> float:
        return self._scales[min(step * len(self._scales) // self._steps, len(self._scales) - 1)]
