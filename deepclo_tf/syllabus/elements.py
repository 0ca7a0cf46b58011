"""Find the images in a dataset's element."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from deepclo_tf.errors import InputError

ImageKey = int | str | tuple[int | str, ...] | Callable[..., Any] | None


def image_position(spec: Any, image: ImageKey) -> int:
    """Return the images' place among `tf.nest.flatten(element)`.

    `image` is an index, a key, a path of them, or a function from the element to one component.
    By default it is the element's first component, or the part of that which looks like images.
    """
    specs = tf.nest.flatten(spec)
    places = tf.nest.pack_sequence_as(spec, list(range(len(specs))))
    inputs = places[0] if isinstance(places, tuple) else places
    if image is None:
        found = tf.nest.flatten(inputs)
        if len(found) > 1:
            found = [place for place in found if (specs[place].shape.rank or 0) >= 3]
    else:
        found = tf.nest.flatten(_follow(places, inputs, image))
    if len(found) != 1 or not isinstance(found[0], int):
        raise InputError(
            f"Cannot tell which component holds the images (image={image!r}). Pass image= with "
            "its key, index or path, such as image='pixels' or image=(0, 'pixels'). "
            f"Elements are {spec}."
        )
    return found[0]


def check_batched_together(spec: Any, images: tf.TensorSpec) -> None:
    """Refuse components that do not have one row per image."""
    for part in tf.nest.flatten(spec):
        if not isinstance(part, tf.TensorSpec):
            raise InputError(
                f"A syllabus permutes dense tensors only; received {part}. Pad it first."
            )
        if part.shape.rank == 0 or not part.shape[:1].is_compatible_with(images.shape[:1]):
            raise InputError(
                f"Every component needs one row per image, but images have shape {images.shape} "
                f"and another has {part.shape}. Call .batch() on the dataset before the syllabus."
            )


def _follow(places: Any, inputs: Any, image: Any) -> Any:
    try:
        if callable(image):
            takes_parts = isinstance(places, tuple) and image.__code__.co_argcount != 1
            return image(*places) if takes_parts else image(places)
        if isinstance(image, str) and isinstance(inputs, Mapping):
            return inputs[image]
        for key in image if isinstance(image, tuple | list) else (image,):
            places = places[key]
    except (LookupError, TypeError, AttributeError):
        return None
    return places
