"""What lies between a backbone's feature map and the classifier."""

from keras import layers

from deepclo_tf.models.zoo import Tensor


def pooled(features: Tensor, *, dropout: float) -> Tensor:
    x = layers.GlobalAveragePooling2D()(features)
    return layers.Dropout(dropout)(x) if dropout else x


def small_cnn(features: Tensor) -> Tensor:
    # Maxima are several times larger than means, too large for a high learning rate.
    return layers.Rescaling(1 / 3)(layers.GlobalMaxPooling2D()(features))


def mobilenet_v3(features: Tensor, *, units: int) -> Tensor:
    x = layers.Dense(units)(layers.GlobalAveragePooling2D()(features))
    # Hard swish, spelt out because Keras 2 lacks it.
    gate = layers.ReLU(max_value=1.0)(layers.Rescaling(1 / 6, offset=0.5)(x))
    return layers.Dropout(0.2)(layers.Multiply()([x, gate]))


def vgg(features: Tensor) -> Tensor:
    x = layers.Flatten()(features)
    for _ in range(2):
        x = layers.Dropout(0.5)(layers.Dense(4096, activation="relu")(x))
    return x
