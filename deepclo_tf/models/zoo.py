"""The table of named networks. Reading it does not load TensorFlow."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Tensor = Any  # Keras 2 has no public name for a symbolic tensor.
Stage = Callable[..., Tensor]


def _stage(function: str, **options: Any) -> Stage:
    """Bind `options` to a function of this package, which is imported when first called."""

    def stage(x: Tensor, **more: Any) -> Tensor:
        return pkgutil.resolve_name(f"{__package__}.{function}")(x, **options, **more)

    return stage


def _pooled(dropout: float) -> Stage:
    return _stage("heads:pooled", dropout=dropout)


_PLAIN_HEAD = _pooled(dropout=0.0)


@dataclass(frozen=True)
class Network:
    """How to assemble one network.

    Attributes:
        backbone: Pixels of 0–255 to a feature map.
        head: The feature map to the vector that the classifier reads.
        least_side: Images with a shorter side than this are enlarged to it.
        has_imagenet_weights: Whether `backbone` takes `pretrained=True`.
        fixed_size: Why the image size cannot vary, if it cannot.
    """

    backbone: Stage
    head: Stage = _PLAIN_HEAD
    least_side: int = 32
    has_imagenet_weights: bool = False
    fixed_size: str | None = None


def _from_keras(application: str, pixels: str, **traits: Any) -> Network:
    backbone = _stage("backbones.applications:application", name=application, pixels=pixels)
    return Network(backbone, has_imagenet_weights=True, **traits)


def _efficientnet(index: int, dropout: float) -> Network:
    return _from_keras(f"EfficientNetB{index}", "efficientnet", head=_pooled(dropout))


def _mobilenet_v3(size: str, units: int) -> Network:
    return _from_keras(f"MobileNetV3{size}", "raw", head=_stage("heads:mobilenet_v3", units=units))


def _nasnet(size: str) -> Network:
    return _from_keras(f"NASNet{size}", "centred", fixed_size="Keras pads its cells for one size")


ZOO = {
    "small_cnn": Network(
        _stage("backbones.small_cnn:small_cnn"), _stage("heads:small_cnn"), least_side=1
    ),
    "resnet20": Network(_stage("backbones.resnets:resnet20"), least_side=1),
    "resnet50": _from_keras("ResNet50", "caffe"),
    "resnet101": _from_keras("ResNet101", "caffe"),
    "resnext50": Network(_stage("backbones.resnets:resnext", depths=(3, 4, 6, 3))),
    "resnext101": Network(_stage("backbones.resnets:resnext", depths=(3, 4, 23, 3))),
    "bit_r50x1": Network(_stage("backbones.bit:bit", depths=(3, 4, 6, 3), width=1)),
    "bit_r152x4": Network(_stage("backbones.bit:bit", depths=(3, 8, 36, 3), width=4)),
    "efficientnet_b0": _efficientnet(0, dropout=0.2),
    "efficientnet_b1": _efficientnet(1, dropout=0.2),
    "efficientnet_b2": _efficientnet(2, dropout=0.3),
    "efficientnet_b3": _efficientnet(3, dropout=0.3),
    "efficientnet_b4": _efficientnet(4, dropout=0.4),
    "efficientnet_b5": _efficientnet(5, dropout=0.4),
    "efficientnet_b6": _efficientnet(6, dropout=0.5),
    "efficientnet_b7": _efficientnet(7, dropout=0.5),
    "efficientnet_l2": Network(
        _stage("backbones.applications:scaled_efficientnet", width=4.3, depth=5.3), _pooled(0.5)
    ),
    "efficientnet_v2l": _from_keras("EfficientNetV2L", "raw", head=_pooled(0.4)),
    "mobilenet_v1": _from_keras("MobileNet", "centred"),
    "mobilenet_v3_small": _mobilenet_v3("Small", units=1024),
    "mobilenet_v3_large": _mobilenet_v3("Large", units=1280),
    "inception_v2": Network(_stage("backbones.inception_v2:inception_v2"), _pooled(0.2)),
    "inception_v3": _from_keras("InceptionV3", "centred", least_side=75),
    "vgg16": _from_keras(
        "VGG16", "caffe", head=_stage("heads:vgg"), fixed_size="its dense layers read one size"
    ),
    "densenet121": _from_keras("DenseNet121", "torch"),
    "nasnet_mobile": _nasnet("Mobile"),
    "nasnet_large": _nasnet("Large"),
}
