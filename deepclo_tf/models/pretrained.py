"""Build a network as timm lays it out, and fill it from a checkpoint: wholly, or not at all.

- A checkpoint is refused for another architecture, or for a missing, unused or misshapen tensor.
  Only its classifier is dropped. Pickled files (`.bin`, `.pt`) are never read.
- Pixels are normalised inside the model as the checkpoint's `config.json` or
  `preprocessor_config.json` states. On disk these are read beside a file named `model.safetensors`.
  Without them, the statistics are those of the network's default checkpoint.
- With a checkpoint, ResNet-50, MobileNetV3 and EfficientNet-B0 are laid out as in timm, which pads
  and strides differently from Keras, and images of any size are taken as they are. A Keras weights
  file of either layout loads under the same name. It does not hold the normalisation, so after
  fine-tuning a checkpoint with unusual statistics, give the `.keras` file as the model.
- A transformer enlarges images to a whole number of patches, and its position embeddings are
  interpolated to that grid as the checkpoint's library does it.
"""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import layers
from PIL import Image

from deepclo_tf.errors import InputError
from deepclo_tf.models import hub, marks
from deepclo_tf.models.backbones import vit
from deepclo_tf.models.backbones.blocks import centred
from deepclo_tf.models.zoo import PRETRAINED, Tensor


def backbone(pixels: Tensor, *, name: str, checkpoint: hub.Checkpoint | None = None) -> Tensor:
    """Apply the network `name`, behind the preprocessing that its weights expect.

    Args:
        pixels: Symbolic images of 0–255.
        name: A key of `zoo.PRETRAINED`.
        checkpoint: The weights, which are random without one.

    Returns:
        The feature map.
    """
    network, config = PRETRAINED[name], checkpoint.config if checkpoint else {}
    if checkpoint:
        _require_fit(checkpoint, name, channels=pixels.shape[-1])
    x = _normalised(pixels, name, checkpoint)

    size = tuple(x.shape[1:3]) if network.patch else (None, None)
    inputs = keras.Input((*size, x.shape[-1]))
    is_stated = network.patch and "layer_norm_eps" in config
    options = {"epsilon": config["layer_norm_eps"]} if is_stated else {}
    model = keras.Model(inputs, network.layers(inputs, **options), name=f"{name}_backbone")
    if checkpoint:
        _load(checkpoint, model, name)
        marks.mark(model, marks.PRETRAINED)
    return model(x)


def statistics(name: str, checkpoint: hub.Checkpoint | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation, for pixels of 0–1, that the weights expect."""
    config = checkpoint.config if checkpoint else {}
    if not config.get("do_normalize", True):
        return np.zeros(3), np.ones(3)
    of_timm = config.get("pretrained_cfg", {})
    mean = of_timm.get("mean", config.get("image_mean", PRETRAINED[name].mean))
    std = of_timm.get("std", config.get("image_std", PRETRAINED[name].std))
    return np.broadcast_to(mean, 3), np.broadcast_to(std, 3)


def _require_fit(checkpoint: hub.Checkpoint, name: str, *, channels: int) -> None:
    if (held := hub.architecture(checkpoint)) != name:
        raise InputError(
            f"{checkpoint.label} holds {held}, not {name}. Choose that model, or other weights."
        )
    if channels not in (1, 3):
        raise InputError(
            f"Pretrained weights need grey or RGB images; these have {channels} channels. "
            "Convert the images."
        )


def _normalised(x: Tensor, name: str, checkpoint: hub.Checkpoint | None) -> Tensor:
    if x.shape[-1] == 1:
        x = layers.Concatenate()([x, x, x])
    if x.shape[-1] != 3:
        return centred(x)
    mean, std = statistics(name, checkpoint)
    scale = 1 / (255 * std)
    return layers.Rescaling(scale.tolist(), (-mean / std).tolist(), name=marks.PIXELS)(x)


class _Tensors:
    """A checkpoint's tensors, each to be taken once, and what was wrong with those asked for."""

    def __init__(self, checkpoint: hub.Checkpoint) -> None:
        self.left = checkpoint.tensors()
        self.antialiases = checkpoint.antialiases_positions()
        self.faults: dict[str, list[str]] = {"missing": [], "misshapen": [], "not finite": []}

    def take(self, name: str, shape: Sequence[int]) -> np.ndarray:
        tensor = self.left.pop(name, None)
        if tensor is None:
            self.faults["missing"].append(name)
        elif tensor.shape != tuple(shape):
            self.faults["misshapen"].append(f"{name} {tensor.shape} for {tuple(shape)}")
        elif not np.isfinite(tensor).all():
            self.faults["not finite"].append(name)
        else:
            return tensor
        return np.zeros(shape, "float32")

    def complaints(self) -> list[str]:
        return [
            f"{len(names)} {fault} ({', '.join(names[:3])}{', …' * (len(names) > 3)})"
            for fault, names in (self.faults | {"unused": sorted(self.left)}).items()
            if names
        ]


def _load(checkpoint: hub.Checkpoint, model: keras.Model, name: str) -> None:
    tensors = _Tensors(checkpoint)
    values = [(layer, _values(layer, tensors, model)) for layer in model.layers if layer.weights]
    if complaints := tensors.complaints():
        raise InputError(
            f"The tensors of {checkpoint.label} are not those of {name}: {'; '.join(complaints)}. "
            f"Give a whole checkpoint of that network, such as {PRETRAINED[name].source}."
        )
    for layer, arrays in values:
        layer.set_weights(arrays)


def _values(layer: layers.Layer, tensors: _Tensors, model: keras.Model) -> list[np.ndarray]:
    """Return the weights of `layer` in Keras's order and layout."""
    shapes = [tuple(weight.shape) for weight in layer.weights]
    if layer.name == vit.POSITIONS:
        return [_positions(tensors, *model.get_layer(vit.PATCHES).output.shape[1:])]
    if isinstance(layer, layers.MultiHeadAttention):
        arrays = _attention(tensors, layer.name, width=shapes[0][0])
        return [array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]
    if isinstance(layer, layers.EinsumDense):
        return [tensors.take(f"{layer.name}.gamma", shapes[0])]

    # Which of Keras's axes each of PyTorch's is.
    axes = list(reversed(range(len(shapes[0]))))
    if len(axes) == 4:
        axes = [2, 3, 0, 1] if isinstance(layer, layers.DepthwiseConv2D) else [3, 2, 0, 1]
    weight = tensors.take(f"{layer.name}.weight", [shapes[0][axis] for axis in axes])
    vectors = zip(("bias", "running_mean", "running_var"), shapes[1:], strict=False)
    return [
        weight.transpose(np.argsort(axes)),
        *(tensors.take(f"{layer.name}.{part}", shape) for part, shape in vectors),
    ]


def _attention(tensors: _Tensors, name: str, *, width: int) -> list[np.ndarray]:
    def linear(part: str, outputs: int) -> list[np.ndarray]:
        kernel = tensors.take(f"{name}.{part}.weight", (outputs, width)).T
        return [kernel, tensors.take(f"{name}.{part}.bias", (outputs,))]

    if f"{name}.qkv.weight" in tensors.left:  # timm keeps the three in one matrix.
        kernels, biases = (np.split(each, 3, axis=-1) for each in linear("qkv", 3 * width))
        arrays = [each for pair in zip(kernels, biases, strict=True) for each in pair]
    else:
        arrays = [each for part in ("query", "key", "value") for each in linear(part, width)]
    return arrays + linear("proj", width)


def _positions(tensors: _Tensors, rows: int, columns: int, width: int) -> np.ndarray:
    """Return the class token and the position embeddings, interpolated to this grid of patches."""
    side = math.isqrt(max(np.size(tensors.left.get("pos_embed", 0)) // width - 1, 1))
    (table,) = tensors.take("pos_embed", (1, 1 + side**2, width))
    first = table[:1] + tensors.take("cls_token", (1, 1, width))[0]
    grid = table[1:].reshape(side, side, width)
    cubic = _antialiased_cubic if tensors.antialiases else _cubic
    grid = np.einsum("ri,cj,ijd->rcd", cubic(side, rows), cubic(side, columns), grid, optimize=True)
    return np.concatenate([first, grid.reshape(-1, width)])[None].astype("float32")


def _antialiased_cubic(old: int, new: int) -> np.ndarray:
    """Return the matrix of PyTorch's antialiased bicubic interpolation, which is Pillow's."""
    identity = Image.fromarray(np.eye(old, dtype="float32"))
    return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))


def _cubic(old: int, new: int) -> np.ndarray:
    """Return the matrix of PyTorch's bicubic interpolation. TensorFlow's has another kernel."""
    a = -0.75
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d = np.abs(centres - taps)
    weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
