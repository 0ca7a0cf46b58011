"""Four convolutions."""

from typing import Any

import keras


def small_cnn(x: Any, side: int) -> Any:
    """Return the feature map for images whose shorter side is `side`."""
    pools = (side >= 48, side >= 6, side >= 96, False)
    for index, filters in enumerate((16, 32, 32, 64)):
        strides = 2 if index == 0 and side >= 24 else 1
        x = keras.layers.Conv2D(filters, 3, strides, "same", use_bias=False)(x)
        if pools[index]:
            x = keras.layers.MaxPooling2D(padding="same")(x)
        x = keras.layers.ReLU()(keras.layers.BatchNormalization(momentum=0.9)(x))
    return x
