"""Inception v2 (Ioffe and Szegedy, 2015), with the stem and widths of TF-Slim's version."""

from keras import layers

from deepclo_tf.models.backbones.blocks import centred, conv, norm_relu
from deepclo_tf.models.zoo import Tensor


def inception_v2(pixels: Tensor) -> Tensor:
    x = layers.SeparableConv2D(64, 7, 2, "same", depth_multiplier=8, activation="relu")(
        centred(pixels)
    )
    x = _halved(_tower(_halved(x), 64, 192))

    x = _mixed(x, 64, (64, 64), (64, 96, 96), 32)
    x = _mixed(x, 64, (64, 96), (64, 96, 96), 64)
    x = _reduction(x, (128, 160), (64, 96, 96))
    x = _mixed(x, 224, (64, 96), (96, 128, 128), 128)
    x = _mixed(x, 192, (96, 128), (96, 128, 128), 128)
    x = _mixed(x, 160, (128, 160), (128, 160, 160), 96)
    x = _mixed(x, 96, (128, 192), (160, 192, 192), 96)
    x = _reduction(x, (128, 192), (192, 256, 256))
    x = _mixed(x, 352, (192, 320), (160, 224, 224), 128)
    return _mixed(x, 352, (192, 320), (192, 224, 224), 128, pool=layers.MaxPooling2D)


def _mixed(
    x: Tensor,
    pointwise: int,
    short: tuple[int, ...],
    long: tuple[int, ...],
    after_pool: int,
    *,
    pool: type[layers.Layer] = layers.AveragePooling2D,
) -> Tensor:
    """Join four branches, each given by the filters of its convolutions."""
    pooled = pool(3, strides=1, padding="same")(x)
    return layers.Concatenate()(
        [_tower(x, pointwise), _tower(x, *short), _tower(x, *long), _tower(pooled, after_pool)]
    )


def _reduction(x: Tensor, short: tuple[int, ...], long: tuple[int, ...]) -> Tensor:
    return layers.Concatenate()(
        [_tower(x, *short, last_stride=2), _tower(x, *long, last_stride=2), _halved(x)]
    )


def _tower(x: Tensor, *widths: int, last_stride: int = 1) -> Tensor:
    """Apply a 1×1 convolution of the first width, then a 3×3 one of each other width."""
    for depth, filters in enumerate(widths, start=1):
        stride = last_stride if depth == len(widths) else 1
        x = norm_relu(conv(x, filters, 1 if depth == 1 else 3, stride=stride), scale=False)
    return x


def _halved(x: Tensor) -> Tensor:
    return layers.MaxPooling2D(3, strides=2, padding="same")(x)
