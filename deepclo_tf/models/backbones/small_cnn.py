"""Four convolutions: the network for quick experiments on a CPU."""

from keras import layers

from deepclo_tf.models.backbones.blocks import centred, norm_relu
from deepclo_tf.models.zoo import Tensor


def small_cnn(pixels: Tensor) -> Tensor:
    """Return 64 feature maps a few pixels across, whatever the size of the images."""
    side = min(pixels.shape[1:3])
    first_stride = 2 if side >= 24 else 1
    stages = (  # filters, stride, pooling window
        (16, first_stride, max(1, round(side / 56))),
        (32, 1, 2 if side >= 12 else 1),
        (32, 1, 2),
        (64, 1, 1),
    )
    x = centred(pixels)
    for filters, stride, window in stages:
        x = layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x)
        if window > 1:
            # Pooling first leaves a fraction of the work for BatchNorm, which is slow on a CPU.
            x = layers.MaxPooling2D(window, padding="same")(x)
        x = norm_relu(x)
    return x
