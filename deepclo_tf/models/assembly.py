"""Put a zoo network together: enlargement, backbone, head, classifier, weights."""

import keras
from keras import layers

from deepclo_tf.errors import InputError
from deepclo_tf.models.files import load_weights
from deepclo_tf.models.zoo import ZOO, Shape, Stage, Tensor, Weights, wants_imagenet


def assemble(
    name: str, shape: Shape, num_classes: int, weights: Weights, *, head: Stage
) -> keras.Model:
    """Return the backbone called `name` under `head` and a float32 classifier."""
    network = ZOO[name]
    images = keras.Input(shape, name="images")
    pixels = _enlarged(images, network.least_side)
    if wants_imagenet(weights):
        _require_imagenet_weights(name, channels=shape[2])
        features = network.backbone(pixels, pretrained=True)
    else:
        features = network.backbone(pixels)
    logits = layers.Dense(num_classes, dtype="float32", name="logits")(head(features))
    model = keras.Model(images, logits, name=name)

    if weights is not None and not wants_imagenet(weights):
        backbones = [layer for layer in model.layers if isinstance(layer, keras.Model)]
        load_weights(weights, into=[model, *backbones])
    return model


def _enlarged(images: Tensor, least_side: int) -> Tensor:
    _, height, width, _ = images.shape
    zoom = least_side / min(height, width)
    if zoom <= 1:
        return images
    return layers.Resizing(round(height * zoom), round(width * zoom))(images)


def _require_imagenet_weights(name: str, channels: int) -> None:
    if not ZOO[name].has_imagenet_weights:
        pretrained = [other for other, network in ZOO.items() if network.has_imagenet_weights]
        raise InputError(
            f"Keras has no ImageNet weights for {name}. Start from random weights or a weights "
            f"file, or choose from: {', '.join(pretrained)}."
        )
    if channels not in (1, 3):
        raise InputError(
            f"ImageNet weights need grey or RGB images; these have {channels} channels. "
            "Convert the images, or start from random weights."
        )
