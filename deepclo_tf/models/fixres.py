"""FixRes (Touvron et al., 2019): after training, fine-tune briefly at the test resolution."""

from collections.abc import Sequence

import keras
from keras import layers

from deepclo_tf.errors import InputError
from deepclo_tf.models import resolution
from deepclo_tf.models.inspection import leaf_layers
from deepclo_tf.models.zoo import image_shape


def at_resolution(model: keras.Model, input_shape: Sequence[int]) -> keras.Model:
    """Return a copy of `model`, with the same weights, that takes images of `input_shape`.

    A model that flattens its feature map or resizes its input is refused.

    >>> from deepclo_tf.models import build
    >>> model = build("small_cnn", input_shape=(24, 24, 3), num_classes=10)
    >>> at_resolution(model, (32, 32, 3)).input_shape
    (None, 32, 32, 3)
    """
    shape = image_shape(input_shape)
    return resolution.for_size(model, shape, trial=shape)


def freeze_for_fixres(model: keras.Model) -> None:
    """Leave only the classifier trainable, while BatchNorm's statistics go on adapting.

    The classifier is the last dense or convolutional layer. Compile the model afterwards.
    The freeze is not saved: a reloaded model trains in full.
    """
    linear = [each for each in leaf_layers(model) if isinstance(each, layers.Dense | layers.Conv2D)]
    if not linear:
        raise InputError(
            f"FixRes finds no classifier to fine-tune in the model {model.name}. "
            "End the model in a Dense layer."
        )
    classifier = linear[-1]

    # Variables are frozen rather than layers, since a frozen BatchNorm keeps its old statistics.
    if hasattr(keras, "Variable"):
        kept = {id(variable) for variable in classifier.trainable_weights}
        for variable in model.trainable_weights:
            variable.trainable = id(variable) in kept
    else:
        for layer in model.submodules:
            if isinstance(layer, layers.Layer) and layer is not classifier:
                _freeze_keras_2_variables(layer)


def _freeze_keras_2_variables(layer: layers.Layer) -> None:
    """Keras 2 has no public way to do this. The order of the weights is kept, for saving."""
    layer._non_trainable_weights[:0] = layer._trainable_weights
    layer._trainable_weights.clear()
