"""Curriculum by smoothing: blur the feature maps, less and less."""

import math

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf.curricula.registry import register
from deepclo_tf.engine.curriculum import Curriculum, State
from deepclo_tf.engine.view import View
from deepclo_tf.errors import InputError, number_in

_DECAY = 0.9
# Below this, a 3×3 Gaussian gives a neighbour less than a thousandth.
_NARROWEST = 0.25
_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.DepthwiseConv2D, keras.layers.SeparableConv2D)
_NO_BLUR = np.array([0, 1, 0], np.float32)


@register("smoothing")
class Smoothing(Curriculum):
    """Blur each spatial convolution's output by a 3×3 Gaussian, before its activation.

    The Gaussian's standard deviation is multiplied by 0.9 at equal intervals (Sinha, Garg and
    Larochelle, 2020). Depthwise and separable convolutions count. 1×1 kernels and 1×1 maps, as in
    shortcuts and squeeze-and-excitation gates, are left alone. The blur is in the training step
    alone, so the model stays as it was, and validation means little until the blur has ended.

    Source: *Curriculum by Smoothing*, read against pairlab/CBS. Their blur is part of the model,
    and narrows for ever. Their 200 epochs reach ¼ after the same 35%. Blurring depthwise and
    separable convolutions is our addition.

    Args:
        std: at the start, in cells of the feature map.
        until: the share of training at which it has fallen below ¼, and the blur ends.
    """

    lag = math.inf
    needs_ids = False

    def __init__(self, *, std: float = 1.0, until: float = 0.35) -> None:
        self._first = number_in("std", std, f"({_NARROWEST}, 100]")
        self._until = number_in("until", until, "(0, 1)")

    def start(self, view: View) -> None:
        shapes = (tuple(weight.shape) for weight in view.model.weights)
        if not any(len(shape) == 4 and shape[:2] != (1, 1) for shape in shapes):
            raise InputError(
                "smoothing blurs the outputs of Conv2D, DepthwiseConv2D and SeparableConv2D layers "
                "whose kernel is larger than 1×1. The model has none."
            )
        count = math.ceil(math.log(_NARROWEST / self._first, _DECAY))
        self.complete_from = math.ceil(self._until * view.steps)
        self.reviews = [math.ceil(self.complete_from * n / count) for n in range(1, count + 1)]
        self._taps = view.variable(_NO_BLUR)
        self.set_state({"std": self._first})

    def preactivation(self, layer: keras.layers.Layer, outputs: tf.Tensor) -> tf.Tensor:
        if not isinstance(layer, _CONVOLUTIONS) or max(layer.kernel_size) == 1:
            return outputs
        is_first = layer.data_format == "channels_first"
        *axes, channel_axis = (2, 3, 1) if is_first else (1, 2, 3)
        # Across a single cell there is only padding to mix in. The size may be unknown until now.
        down, across = (tf.where(tf.shape(outputs)[a] > 1, self._taps, _NO_BLUR) for a in axes)
        kernel = (down[:, None] * across)[..., None, None]
        kernel = tf.cast(tf.tile(kernel, [1, 1, outputs.shape[channel_axis], 1]), outputs.dtype)
        layout = "NCHW" if is_first else "NHWC"
        return tf.nn.depthwise_conv2d(outputs, tf.stop_gradient(kernel), [1] * 4, "SAME", layout)

    def review(self, view: View) -> None:
        decays = sum(step <= view.step for step in self.reviews)
        self.set_state({"std": self._first * _DECAY**decays * (view.step < self.complete_from)})

    def get_state(self) -> State:
        return {"std": self._std}

    def set_state(self, state: State) -> None:
        self._std = state["std"]
        neighbour = math.exp(-0.5 / self._std**2) if self._std else 0.0
        self._taps.assign(np.array([neighbour, 1, neighbour], np.float32) / (1 + 2 * neighbour))
