"""Progressive freezing: early layers stop training first, so the backward pass stops short."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from deepclo_tf.curricula.registry import register
from deepclo_tf.curricula.resolution import for_step
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, number_in
from deepclo_tf.models.marks import pretrained_layers


@register("freezing")
class Freezing(Curriculum):
    """Freeze the layers nearest the input, after FreezeOut (Brock et al., 2017).

    A frozen BatchNorm uses its moving statistics.

    Source: *FreezeOut: Accelerate Training by Progressively Freezing Layers*, read against the
    README of ajbrock/FreezeOut. They anneal each layer's own learning rate to zero before they
    freeze it. We freeze blocks of layers under one rate.

    Args:
        shares: the share of the model's depth that is frozen, for equal parts of training. Depth
            counts the layers that have a kernel.
    """

    lag = math.inf
    needs_ids = False

    def __init__(self, shares: Sequence[float] = (0.0, 0.0, 0.5)) -> None:
        self._shares = [number_in("Each share", s, "[0, 1)") for s in np.ravel(shares).tolist()]
        if not self._shares:
            raise InputError("shares must hold a number for each part of training; it is empty.")

    def start(self, view: View) -> None:
        self._ends = [depth_at(view.layers, share) for share in self._shares]

    def frozen(self, view: View) -> list[keras.layers.Layer]:
        return view.layers[: for_step(self._ends, view.step, view.steps)]

    def get_state(self) -> State:
        return {}


def depth_at(layers: Sequence[keras.layers.Layer], share: float) -> int:
    """Return how many layers, from the first, hold this share of those that have a kernel."""
    has_kernel = [any(len(weight.shape) > 1 for weight in layer.weights) for layer in layers]
    places = np.flatnonzero(has_kernel).tolist()
    count = int(share * len(places))
    return places[count] if count else 0


def pretrained_places(view: View) -> set[int]:
    """Return the places in `view.layers` of the layers whose weights this package loaded."""
    loaded = set(map(id, pretrained_layers(view.model)))
    return {place for place, layer in enumerate(view.layers) if id(layer) in loaded}
