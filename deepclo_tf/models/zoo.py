"""The tables of named networks and their checkpoints. Reading them does not load TensorFlow."""

import math
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from deepclo_tf.errors import InputError, one_of, whole_number

Tensor = Any  # Keras 2 has no public name for a symbolic tensor.
Stage = Callable[..., Tensor]
Shape = tuple[int, int, int]
Weights = str | os.PathLike[str] | None

HUB_PREFIX = "hf://"
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")
# The commit of each default checkpoint that has been tested. A publisher can change `main`.
_REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "timm/efficientnet_b0.ra_in1k": "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
    "timm/mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
    "timm/mobilenetv3_small_100.lamb_in1k": "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vit_large_patch16_224.augreg_in21k_ft_in1k": "0930ab3308b84cb2ae091a4a80703c459412a4c7",
}


def _stage(function: str, **options: Any) -> Stage:
    """Bind `options` to a function of this package, which is imported when first called."""

    def stage(x: Tensor, **more: Any) -> Tensor:
        return pkgutil.resolve_name(f"{__package__}.{function}")(x, **options, **more)

    return stage


def _pooled(dropout: float) -> Stage:
    return _stage("backbones.heads:pooled", dropout=dropout)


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


@dataclass(frozen=True)
class Pretrained:
    """A network as timm lays it out, and how to know its checkpoints.

    Attributes:
        layers: Normalised images to a feature map.
        repository: That of the checkpoint which `weights="pretrained"` means, on Hugging Face.
        mark: The name and shape of a tensor that no other network of the table has.
        known_as: A pattern for the architecture that a checkpoint's `config.json` states.
        rates: Peak rates of SGD and of Adam for fine-tuning, at a batch of 128.
        optimizer: The one to prefer for fine-tuning, "sgd" or "adam".
        requires: Settings of transformers that change the function but no tensor's shape.
        dropout: The rate before the classifier.
        patch: The side of a patch, for a transformer.
        mean: That of pixels of 0–1, where the checkpoint states none.
        std: Their standard deviation, likewise.
    """

    layers: Stage
    repository: str
    mark: tuple[str, tuple[int, ...]]
    known_as: str
    rates: tuple[float, float]
    optimizer: str = "sgd"
    requires: Mapping[str, Any] = field(default_factory=dict)
    dropout: float = 0.0
    patch: int | None = None
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @property
    def source(self) -> str:
        """The default checkpoint's address, with its revision."""
        return f"{HUB_PREFIX}{self.repository}@{_REVISIONS.get(self.repository, 'main')}"


def _resnet(layers: int, depths: Sequence[int], mark: tuple[str, tuple[int, ...]]) -> Pretrained:
    return Pretrained(
        _stage("backbones.convnets:resnet", depths=depths, bottleneck=layers >= 50),
        f"timm/resnet{layers}.a1_in1k",
        mark,
        known_as=f"resnet({layers})?",
        rates=(0.1, 4e-3),
        requires={
            "hidden_act": "relu",
            "downsample_in_first_stage": False,
            "downsample_in_bottleneck": False,
        },
    )


def _mobile(layers: Stage, checkpoint: str, head: tuple[int, int], **traits: Any) -> Pretrained:
    traits.setdefault("rates", (0.02, 1e-3))
    return Pretrained(
        layers,
        f"timm/{checkpoint}",
        ("conv_head.weight", (*head, 1, 1)),
        known_as=checkpoint.partition(".")[0],
        dropout=0.2,
        **traits,
    )


def _transformer(
    repository: str, patch: int, width: int, depth: int, *, layer_scale: bool = False, **traits: Any
) -> Pretrained:
    return Pretrained(
        _stage("backbones.vit:vit", patch=patch, width=width, depth=depth, layer_scale=layer_scale),
        repository,
        ("patch_embed.proj.weight", (width, 3, patch, patch)),
        requires={"hidden_act": "gelu", "num_attention_heads": width // 64},
        optimizer="adam",
        patch=patch,
        **traits,
    )


def _vit(size: str, patch: int, repository: str) -> Pretrained:
    width, depth = {"base": (768, 12), "large": (1024, 24)}[size]
    traits: dict[str, Any] = {"rates": (3e-3, 5e-5), "mean": (0.5,) * 3, "std": (0.5,) * 3}
    known_as = f"vit(_{size}_patch{patch}_(224|384))?"
    return _transformer(repository, patch, width, depth, known_as=known_as, **traits)


PRETRAINED = {
    "resnet18": _resnet(18, (2, 2, 2, 2), ("layer1.0.conv1.weight", (64, 64, 3, 3))),
    "resnet50": _resnet(50, (3, 4, 6, 3), ("layer1.0.conv1.weight", (64, 64, 1, 1))),
    "efficientnet_b0": _mobile(
        _stage("backbones.convnets:efficientnet_b0"), "efficientnet_b0.ra_in1k", (1280, 320)
    ),
    "mobilenet_v3_small": _mobile(
        _stage("backbones.convnets:mobilenet_v3", large=False),
        "mobilenetv3_small_100.lamb_in1k",
        (1024, 576),
        # LAMB left its first kernels 25 times smaller than the large network's. Before BatchNorm,
        # an SGD step that suits the other layers overwrites them.
        rates=(1e-3, 1e-3),
        optimizer="adam",
    ),
    "mobilenet_v3_large": _mobile(
        _stage("backbones.convnets:mobilenet_v3", large=True),
        "mobilenetv3_large_100.ra_in1k",
        (1280, 960),
    ),
    "vit_b16": _vit("base", 16, "google/vit-base-patch16-224"),
    "vit_b32": _vit("base", 32, "timm/vit_base_patch32_224.augreg_in21k_ft_in1k"),
    "vit_l16": _vit("large", 16, "timm/vit_large_patch16_224.augreg_in21k_ft_in1k"),
    "vit_l32": _vit("large", 32, "timm/vit_large_patch32_384.orig_in21k_ft_in1k"),
    "dinov2_small": _transformer(
        "facebook/dinov2-small",
        patch=14,
        width=384,
        depth=12,
        layer_scale=True,
        known_as="dinov2|vit_small_patch14_dinov2",
        rates=(2e-4, 2e-5),
    ),
}


def as_in_timm(name: str) -> Network:
    """Return the network that checkpoints of `name` fit. Its backbone takes `checkpoint=`."""
    network = PRETRAINED[name]
    backbone, head = _stage("pretrained:backbone", name=name), _pooled(network.dropout)
    if network.patch:
        return Network(backbone, head, 1, fixed_size="its position embeddings are for one size")
    return Network(backbone, head, least_side=1)


def _from_keras(application: str, pixels: str, **traits: Any) -> Network:
    backbone = _stage("backbones.applications:application", name=application, pixels=pixels)
    return Network(backbone, has_imagenet_weights=True, **traits)


def _efficientnet(index: int, dropout: float) -> Network:
    return _from_keras(f"EfficientNetB{index}", "efficientnet", head=_pooled(dropout))


def _mobilenet_v3(size: str, units: int) -> Network:
    return _from_keras(
        f"MobileNetV3{size}", "raw", head=_stage("backbones.heads:mobilenet_v3", units=units)
    )


def _nasnet(size: str) -> Network:
    return _from_keras(f"NASNet{size}", "centred", fixed_size="Keras pads its cells for one size")


ZOO = {
    "small_cnn": Network(
        _stage("backbones.small_cnn:small_cnn"), _stage("backbones.heads:small_cnn"), least_side=1
    ),
    "resnet20": Network(_stage("backbones.resnets:resnet20"), least_side=1),
    "resnet18": as_in_timm("resnet18"),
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
        "VGG16",
        "caffe",
        head=_stage("backbones.heads:vgg"),
        fixed_size="its dense layers read one size",
    ),
    "densenet121": _from_keras("DenseNet121", "torch"),
    "nasnet_mobile": _nasnet("Mobile"),
    "nasnet_large": _nasnet("Large"),
    **{name: as_in_timm(name) for name, network in PRETRAINED.items() if network.patch},
}


def fine_tuning_optimizer(name: str) -> str:
    """Return "sgd" or "adam", for fine-tuning the network `name` of `PRETRAINED`.

    >>> fine_tuning_optimizer("mobilenet_v3_small")
    'adam'
    """
    return PRETRAINED[one_of("pretrained model", name, PRETRAINED)].optimizer


def fine_tuning_rate(name: str, optimizer: str, batch_size: int) -> float:
    """Return a peak learning rate for fine-tuning from a checkpoint, under a triangular schedule.

    The rates of `resnet18` and `mobilenet_v3_small` are the best of three in runs of 30 steps
    (`scripts/check_zoo.py tune`), and the others are conventional. Longer runs may prefer less.

    Args:
        name: A key of `PRETRAINED`, in any case.
        optimizer: "sgd", with momentum 0.9. Any other is given Adam's rate.
        batch_size: SGD's rate grows with it (Goyal et al., 2017) and Adam's with its square root
            (Malladi et al., 2022), up to 256.

    Returns:
        The rate, to three digits.

    >>> fine_tuning_rate("vit_b16", "sgd", 64)
    0.0015
    """
    sgd, adam = PRETRAINED[one_of("pretrained model", name, PRETRAINED)].rates
    batches = min(whole_number("batch_size", batch_size) / 128, 2)
    rate = sgd * batches if optimizer.lower() == "sgd" else adam * math.sqrt(batches)
    return float(f"{rate:.3g}")


def image_shape(input_shape: Sequence[int]) -> Shape:
    """Return `input_shape` as (height, width, channels)."""
    try:
        height, width, channels = input_shape
    except (TypeError, ValueError):
        raise InputError(
            "input_shape must be (height, width, channels), such as (28, 28, 1); "
            f"received {input_shape!r}."
        ) from None
    return (
        whole_number("The height in input_shape", height),
        whole_number("The width in input_shape", width),
        whole_number("The number of channels in input_shape", channels),
    )


def is_name(model: object) -> TypeGuard[str]:
    """Tell a plain name from a path, an address, `module:function` or an object."""
    return isinstance(model, str) and not any(mark in model for mark in ":./\\")


def wants_imagenet(weights: Weights) -> bool:
    return isinstance(weights, str) and weights.lower() == "imagenet"


def wants_pretrained(weights: Weights) -> bool:
    return isinstance(weights, str) and weights.lower() == "pretrained"


def wants_checkpoint(weights: Weights) -> bool:
    """Return whether `weights` is "pretrained", `hf://…`, a safetensors file or a folder."""
    if not isinstance(weights, str | os.PathLike) or wants_imagenet(weights):
        return False
    text = os.fspath(weights)
    return (
        wants_pretrained(weights)
        or text.startswith(HUB_PREFIX)
        or text.endswith(".safetensors")
        or os.path.isdir(os.path.expanduser(text))
    )
