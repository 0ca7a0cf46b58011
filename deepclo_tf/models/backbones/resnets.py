"""The residual networks that Keras lacks."""

from collections.abc import Sequence

from keras import layers

from deepclo_tf.models.backbones.blocks import batch_norm, centred, conv, norm_relu
from deepclo_tf.models.zoo import Tensor


def resnet20(pixels: Tensor) -> Tensor:
    """The CIFAR network of He et al. (2016), whose shortcuts have no parameters."""
    x = norm_relu(conv(centred(pixels), 16, 3))
    for filters in (16, 32, 64):
        for _ in range(3):
            x = _basic_block(x, filters)
    return x


def resnext(pixels: Tensor, *, depths: Sequence[int]) -> Tensor:
    """ResNeXt 32×4d (Xie et al., 2017), with `depths` blocks in its four stages."""
    x = norm_relu(conv(centred(pixels), 64, 7, stride=2))
    x = layers.MaxPooling2D(3, strides=2, padding="same")(x)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            x = _grouped_bottleneck(x, 128 * 2**stage, stride=2 if stage and not block else 1)
    return x


def _basic_block(x: Tensor, filters: int) -> Tensor:
    widens = x.shape[-1] != filters
    residual = norm_relu(conv(x, filters, 3, stride=2 if widens else 1))
    residual = batch_norm(conv(residual, filters, 3))
    if widens:
        x = layers.MaxPooling2D(1, strides=2)(x)
        x = layers.Concatenate()([x, layers.Rescaling(0.0)(x)])
    return layers.ReLU()(layers.Add()([x, residual]))


def _grouped_bottleneck(x: Tensor, width: int, *, stride: int) -> Tensor:
    residual = norm_relu(conv(x, width, 1))
    residual = norm_relu(conv(residual, width, 3, stride=stride, groups=32))
    # A block that starts as the identity trains sooner (Goyal et al., 2017).
    residual = batch_norm(conv(residual, 2 * width, 1), gamma_initializer="zeros")
    if x.shape[-1] != 2 * width:
        x = batch_norm(conv(x, 2 * width, 1, stride=stride))
    return layers.ReLU()(layers.Add()([x, residual]))
