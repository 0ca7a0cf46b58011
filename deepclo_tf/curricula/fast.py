"""The same steps for less time: small images first, and early layers frozen."""

import math

import keras
import numpy as np

from deepclo_tf.curricula.freezing import Freezing
from deepclo_tf.curricula.resolution import Resolution
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View

_SCALES = (0.5, 0.5, 0.75, 1.0)
_SMALLEST_SIDE = 18
_FROZEN_IF_NEW: tuple[float, ...] = (0.0, 0.0, 0.0, 0.4)
_FROZEN_IF_TRAINED = (0.5,)


class Fast(Curriculum):
    """Make steps cheaper, in the way that suits the model. `course.explanation` says how.

    A new model gets `Resolution((0.5, 0.5, 0.75, 1)) + Freezing((0, 0, 0, 0.4))`, never below 18
    pixels, and without the first if it takes one size only. A trained one gets `Freezing([0.5])`:
    its early layers have settled already, and at another size than its own they do worse.
    """

    lag = math.inf

    def start(self, view: View) -> None:
        scales, sizes = _scales(view)
        # Whether batches can be resized is settled now, before any saved state is known.
        self.unused = () if min(scales) < 1 else ("scale",)
        shares, said = _FROZEN_IF_NEW, [sizes, "Early layers are frozen for the last quarter."]
        if _is_trained(view.model):
            scales, shares = [1.0], _FROZEN_IF_TRAINED
            said = ["The model is trained already, so its first half stays frozen."]
        self._view = view
        self.set_state({"scales": scales, "shares": list(shares), "explanation": said})

    def scale(self, view: View) -> float | None:
        return self._sizes.scale(view) if self._sizes else None

    def frozen(self, view: View) -> list[keras.layers.Layer]:
        return self._freezing.frozen(view)

    def get_state(self) -> State:
        """A resumed model looks trained, so the choice is saved with it."""
        return self._choice

    def set_state(self, state: State) -> None:
        self._choice, self.explanation = state, state["explanation"]
        self._freezing = Freezing(state["shares"])
        self._sizes = Resolution(state["scales"]) if min(state["scales"]) < 1 else None
        for part in filter(None, (self._freezing, self._sizes)):
            part.start(self._view)
        self.complete_from = self._sizes.complete_from if self._sizes else 0


def _scales(view: View) -> tuple[list[float], str]:
    side = min(view.image_size()) if view.examples.has_images else 0
    if side * _SCALES[2] < _SMALLEST_SIDE:
        return [1.0], "Full size throughout: these are not images that can shrink."
    scales = [max(scale, _SMALLEST_SIDE / side) for scale in _SCALES]
    if not all(map(view.model_takes, scales[:-1])):
        return [1.0], "Full size throughout: the model does not take smaller images."
    sides = ", ".join(str(round(scale * side)) for scale in scales)
    return scales, f"A quarter of the steps each at {sides} pixels."


def _is_trained(model: keras.Model) -> bool:
    """Biases, and the scales and statistics of normalisation, start with all entries equal."""
    vectors = [w.numpy() for w in model.weights if len(w.shape) == 1 and w.shape[0] > 1]
    return 2 * sum(np.ptp(each) > 0 for each in vectors) > len(vectors)
