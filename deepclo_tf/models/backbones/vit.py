"""The Vision Transformer (Dosovitskiy et al., 2021), and DINOv2's variant (Oquab et al., 2024).

It is made of Keras's own layers, so that a saved model loads without this package. Each layer with
weights is named after the module of timm that it stands for.
"""

import math

import keras
from keras import layers

from deepclo_tf.models.zoo import Tensor

HEAD_WIDTH = 64
PATCHES = "patch_embed.proj"
POSITIONS = "pos_embed"


def vit(
    x: Tensor,
    *,
    patch: int,
    width: int,
    depth: int,
    layer_scale: bool = False,
    epsilon: float = 1e-6,
) -> Tensor:
    """Return the class token as a 1×1 feature map.

    Args:
        x: Normalised images of a known size. They are enlarged to a whole number of patches.
        patch: The side of a patch.
        width: The length of a token.
        depth: The number of blocks.
        layer_scale: Scale each residual branch by a learned vector, as DINOv2 does.
        epsilon: That of layer normalisation.
    """
    rows, columns = (math.ceil(side / patch) for side in x.shape[1:3])
    if (rows * patch, columns * patch) != tuple(x.shape[1:3]):
        x = layers.Resizing(rows * patch, columns * patch)(x)
    x = layers.Conv2D(width, patch, patch, name=PATCHES)(x)
    x = _with_class_token_and_positions(layers.Reshape((rows * columns, width))(x))

    def norm(x: Tensor, name: str) -> Tensor:
        return layers.LayerNormalization(epsilon=epsilon, name=name)(x)

    def add(x: Tensor, branch: Tensor, name: str) -> Tensor:
        if layer_scale:
            scale = layers.EinsumDense(
                "btd,d->btd", (None, width), kernel_initializer="ones", name=name
            )
            branch = scale(branch)
        return layers.Add()([x, branch])

    for index in range(depth):
        name = f"blocks.{index}"
        queries = tokens = norm(x, f"{name}.norm1")
        if index == depth - 1:  # Nothing reads the other tokens after this.
            x, queries = (layers.Cropping1D((0, rows * columns))(each) for each in (x, tokens))
        attention = layers.MultiHeadAttention(width // HEAD_WIDTH, HEAD_WIDTH, name=f"{name}.attn")
        x = add(x, attention(queries, tokens), f"{name}.ls1")
        hidden = layers.Dense(4 * width, "gelu", name=f"{name}.mlp.fc1")(norm(x, f"{name}.norm2"))
        x = add(x, layers.Dense(width, name=f"{name}.mlp.fc2")(hidden), f"{name}.ls2")
    return layers.Reshape((1, 1, width))(norm(x, "norm"))


def _with_class_token_and_positions(patches: Tensor) -> Tensor:
    """Put an empty token first and add a learned table, whose first row is the class token."""
    tokens = layers.ZeroPadding1D((1, 0))(patches)
    # Keras has no layer that only holds a table. A kernel multiplied by ones is one.
    ones = layers.Rescaling(0.0, offset=1.0)(tokens[:, :, :1])
    table = layers.EinsumDense(
        "bto,otd->btd",
        tuple(tokens.shape[1:]),
        kernel_initializer=keras.initializers.RandomNormal(stddev=0.02),
        name=POSITIONS,
    )
    return layers.Add()([tokens, table(ones)])
