"""Turn what the user calls a model into a Keras model."""

from typing import Any

from deepclo_tf.errors import one_of


def names() -> list[str]:
    """Return the names of the zoo's networks."""
    return ["small_cnn"]


def build(
    model: Any,
    *,
    input_shape: tuple[int, int, int],
    num_classes: int,
    weights: str | None = None,
    variable_size: bool = False,
) -> Any:
    """Return an uncompiled classifier: pixels of 0–255 in, float32 logits out."""
    one_of("model", model, names())
    import keras

    from deepclo_tf.models.small_cnn import small_cnn

    images = keras.Input((None, None, input_shape[2]) if variable_size else input_shape)
    features = small_cnn(keras.layers.Rescaling(1 / 127.5, -1)(images), min(input_shape[:2]))
    features = keras.layers.GlobalAveragePooling2D()(features)
    logits = keras.layers.Dense(num_classes, dtype="float32", name="logits")(features)
    return keras.Model(images, logits, name="small_cnn")
