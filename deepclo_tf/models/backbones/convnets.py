"""ResNet, MobileNetV3 and EfficientNet as timm lays them out, so that its checkpoints fit.

Each layer with weights is named after the module that it stands for. These are not Keras's
networks of the same names: they pad evenly, and a bottleneck strides in its 3×3 convolution.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from keras import layers

from deepclo_tf.models.backbones.blocks import batch_norm, hard_sigmoid, hard_swish
from deepclo_tf.models.zoo import Tensor

Activation = Callable[[Tensor], Tensor]


def _relu(x: Tensor) -> Tensor:
    return layers.ReLU()(x)


def _swish(x: Tensor) -> Tensor:
    return layers.Activation("swish")(x)


class _Block(NamedTuple):
    """An inverted residual block. `squeezed` is the width of its squeeze-and-excitation, if any."""

    size: int
    stride: int
    expanded: int
    squeezed: int
    filters: int
    activation: Activation = hard_swish


_MOBILENET_V3_SMALL = (
    [_Block(3, 2, 16, 8, 16, _relu)],
    [_Block(3, 2, 72, 0, 24, _relu), _Block(3, 1, 88, 0, 24, _relu)],
    [_Block(5, 2, 96, 24, 40), *[_Block(5, 1, 240, 64, 40)] * 2],
    [_Block(5, 1, 120, 32, 48), _Block(5, 1, 144, 40, 48)],
    [_Block(5, 2, 288, 72, 96), *[_Block(5, 1, 576, 144, 96)] * 2],
)
_MOBILENET_V3_LARGE = (
    [_Block(3, 1, 16, 0, 16, _relu)],
    [_Block(3, 2, 64, 0, 24, _relu), _Block(3, 1, 72, 0, 24, _relu)],
    [_Block(5, 2, 72, 24, 40, _relu), *[_Block(5, 1, 120, 32, 40, _relu)] * 2],
    [_Block(3, 2, 240, 0, 80), _Block(3, 1, 200, 0, 80), *[_Block(3, 1, 184, 0, 80)] * 2],
    [_Block(3, 1, 480, 120, 112), _Block(3, 1, 672, 168, 112)],
    [_Block(5, 2, 672, 168, 160), *[_Block(5, 1, 960, 240, 160)] * 2],
)
# For each stage: kernel size, stride, expansion, filters, blocks.
_EFFICIENTNET_B0 = (
    (3, 1, 1, 16, 1),
    (3, 2, 6, 24, 2),
    (5, 2, 6, 40, 2),
    (3, 2, 6, 80, 3),
    (5, 1, 6, 112, 3),
    (5, 2, 6, 192, 4),
    (3, 1, 6, 320, 1),
)


def resnet(x: Tensor, *, depths: Sequence[int], bottleneck: bool) -> Tensor:
    """ResNet (He et al., 2016), with `depths` blocks in its four stages."""
    x = _relu(_norm(_conv(x, "conv1", 64, 7, stride=2), "bn1"))
    # After a ReLU, padding with zeros changes no maximum.
    x = layers.MaxPooling2D(3, strides=2)(layers.ZeroPadding2D(1)(x))
    for stage, depth in enumerate(depths):
        width = 64 * 2**stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            if bottleneck:
                convolutions = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            else:
                convolutions = [(width, 3, stride), (width, 3, 1)]
            x = _residual_block(x, f"layer{stage + 1}.{block}", convolutions, stride)
    return x


def mobilenet_v3(x: Tensor, *, large: bool) -> Tensor:
    """MobileNetV3 (Howard et al., 2019). It pools before its last layer, so its map is 1×1."""
    stages = _MOBILENET_V3_LARGE if large else _MOBILENET_V3_SMALL
    x = hard_swish(_norm(_conv(x, "conv_stem", 16, 3, stride=2), "bn1"))
    for stage, blocks in enumerate(stages):
        for index, block in enumerate(blocks):
            x = _inverted_residual(x, f"blocks.{stage}.{index}", block, _relu, hard_sigmoid)
    last = f"blocks.{len(stages)}.0"
    x = hard_swish(_norm(_conv(x, f"{last}.conv", 6 * x.shape[-1], 1), f"{last}.bn1"))
    x = layers.GlobalAveragePooling2D(keepdims=True)(x)
    return hard_swish(layers.Conv2D(1280 if large else 1024, 1, name="conv_head")(x))


def efficientnet_b0(x: Tensor) -> Tensor:
    """EfficientNet-B0 (Tan and Le, 2019), without stochastic depth."""
    x = _swish(_norm(_conv(x, "conv_stem", 32, 3, stride=2), "bn1"))
    for stage, (size, stride, expansion, filters, depth) in enumerate(_EFFICIENTNET_B0):
        for index in range(depth):
            width = x.shape[-1]
            block = _Block(
                size, 1 if index else stride, expansion * width, width // 4, filters, _swish
            )
            gate = layers.Activation("sigmoid")
            x = _inverted_residual(x, f"blocks.{stage}.{index}", block, _swish, gate)
    return _swish(_norm(_conv(x, "conv_head", 1280, 1), "bn2"))


def _residual_block(
    x: Tensor, name: str, convolutions: Sequence[tuple[int, int, int]], stride: int
) -> Tensor:
    residual = x
    for number, (filters, size, step) in enumerate(convolutions, start=1):
        residual = _conv(residual, f"{name}.conv{number}", filters, size, stride=step)
        if number < len(convolutions):
            residual = _relu(_norm(residual, f"{name}.bn{number}"))
    # A block that starts as the identity trains sooner (Goyal et al., 2017).
    residual = _norm(residual, f"{name}.bn{number}", gamma_initializer="zeros")
    if x.shape[-1] != filters:
        x = _conv(x, f"{name}.downsample.0", filters, 1, stride=stride)
        x = _norm(x, f"{name}.downsample.1")
    return _relu(layers.Add()([x, residual]))


def _inverted_residual(
    x: Tensor, name: str, block: _Block, squeeze: Activation, gate: Activation
) -> Tensor:
    expands = block.expanded != x.shape[-1]
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    y = x
    if expands:
        y = block.activation(_norm(_conv(y, f"{name}.conv_pw", block.expanded, 1), next(norms)))
    y, padding = _padded(y, block.size, block.stride)
    y = layers.DepthwiseConv2D(
        block.size, block.stride, padding, use_bias=False, name=f"{name}.conv_dw"
    )(y)
    y = block.activation(_norm(y, next(norms)))
    if block.squeezed:
        scale = layers.GlobalAveragePooling2D(keepdims=True)(y)
        scale = squeeze(layers.Conv2D(block.squeezed, 1, name=f"{name}.se.conv_reduce")(scale))
        scale = gate(layers.Conv2D(block.expanded, 1, name=f"{name}.se.conv_expand")(scale))
        y = layers.Multiply()([y, scale])
    projection = f"{name}.conv_pwl" if expands else f"{name}.conv_pw"
    y = _norm(_conv(y, projection, block.filters, 1), next(norms))
    return layers.Add()([x, y]) if block.stride == 1 and x.shape[-1] == block.filters else y


def _conv(x: Tensor, name: str, filters: int, size: int, *, stride: int = 1) -> Tensor:
    x, padding = _padded(x, size, stride)
    return layers.Conv2D(
        filters, size, stride, padding, use_bias=False, kernel_initializer="he_normal", name=name
    )(x)


def _padded(x: Tensor, size: int, stride: int) -> tuple[Tensor, str]:
    """With a stride, "same" pads the bottom and right more, where PyTorch pads evenly."""
    if stride == 1 or size == 1:
        return x, "same"
    return layers.ZeroPadding2D(size // 2)(x), "valid"


def _norm(x: Tensor, name: str, **options: Any) -> Tensor:
    return batch_norm(x, epsilon=1e-5, name=name, **options)
