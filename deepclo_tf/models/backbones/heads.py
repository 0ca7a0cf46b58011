"""What lies between a backbone's feature map and the classifier."""

from keras import layers

from deepclo_tf.models.backbones.blocks import hard_swish
from deepclo_tf.models.zoo import Tensor


def pooled(features: Tensor, *, dropout: float) -> Tensor:
    x = layers.GlobalAveragePooling2D()(features)
    return layers.Dropout(dropout)(x) if dropout else x


def small_cnn(features: Tensor) -> Tensor:
    # Maxima are several times larger than means, too large for a high learning rate.
    return layers.Rescaling(1 / 3)(layers.GlobalMaxPooling2D()(features))


def mobilenet_v3(features: Tensor, *, units: int) -> Tensor:
    x = layers.Dense(units)(layers.GlobalAveragePooling2D()(features))
    return layers.Dropout(0.2)(hard_swish(x))


def vgg(features: Tensor) -> Tensor:
    x = layers.Flatten()(features)
    for _ in range(2):
        x = layers.Dropout(0.5)(layers.Dense(4096, activation="relu")(x))
    return x
