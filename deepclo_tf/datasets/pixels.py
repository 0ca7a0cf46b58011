"""Bring pixels to uint8, and images to one size and number of channels."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from deepclo_tf.datasets.data import Images
from deepclo_tf.errors import InputError, number_in, whole_number

log = logging.getLogger(__name__)

MAX_SIDE = 2048
MAX_NATIVE_SIDE = 256
DEFAULT_SIZE = (128, 128)
NAME_THE_RANGE = "value_range=(low, high), or --value-range LOW HIGH on the command line"
_MAX_BYTES_RESIZED_AHEAD = 2**30
_CHUNK_BYTES = 2**22


def checked_size(image_size: Any) -> tuple[int, int] | None:
    """Return (height, width) from one side or two."""
    if image_size is None:
        return None
    sides = [image_size] if np.ndim(image_size) == 0 else list(image_size)
    if len(sides) not in (1, 2):
        raise InputError(f"image_size must be a side or (height, width); received {image_size!r}.")
    sides = [whole_number("image_size (--image-size)", side, most=MAX_SIDE) for side in sides]
    return sides[0], sides[-1]


def checked_range(value_range: Any) -> tuple[float, float] | None:
    if value_range is None:
        return None
    if np.shape(value_range) == (2,):
        low, high = (number_in("Each end of value_range", v, "(-inf, inf)") for v in value_range)
        if low < high:
            return low, high
    raise InputError(f"Give {NAME_THE_RANGE}, with low below high; received {value_range!r}.")


def default_size(sizes: set[tuple[int, int]]) -> tuple[int, int]:
    """Keep the native size if there is only one and it is small.

    >>> default_size({(28, 28)}), default_size({(28, 28), (30, 40)}), default_size({(900, 900)})
    ((28, 28), (128, 128), (128, 128))
    """
    if len(sizes) == 1 and max(min(sizes)) <= MAX_NATIVE_SIDE:
        return min(sizes)
    log.info("Resizing images to %d×%d. Choose another size with --image-size.", *DEFAULT_SIZE)
    return DEFAULT_SIZE


def chunks(images: Images) -> list[np.ndarray]:
    """Return all row numbers, in pieces of a few megabytes of images."""
    step = max(1, _CHUNK_BYTES // math.prod(images.shape[1:]))
    return [np.arange(at, min(at + step, len(images))) for at in range(0, len(images), step)]


def to_uint8(values: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    """Map `value_range` linearly to 0–255, clip, and round to the nearest level.

    >>> to_uint8(np.array([-2.0, -1.0, 0.5, 1.0]), (-1, 1))
    array([  0,   0, 191, 255], dtype=uint8)
    """
    low, high = value_range
    levels = (values.astype(np.float64) - low) * 255 / (high - low)
    return np.rint(levels.clip(0, 255)).astype(np.uint8)


def deep_to_uint8(image: np.ndarray, value_range: tuple[float, float] | None) -> np.ndarray:
    """Convert one decoded image of more than 8 bits. Only uint16 has a range of its own."""
    if value_range is None and image.dtype != np.uint16:
        raise InputError(f"Pixels of type {image.dtype} need {NAME_THE_RANGE}.")
    if not np.isfinite(image).all():
        raise InputError("The image holds NaN or infinity.")
    return to_uint8(image, value_range or (0, 65535))


def fit_image(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Stretch one uint8 image, (H, W, C), to `shape`, turning it grey or colour as needed."""
    if pixels.shape == shape:
        return pixels
    height, width, channels = shape
    if pixels.shape[2] == 3:
        picture = Image.fromarray(pixels)
        planes = [picture.convert("L") if channels == 1 else picture]
    else:
        planes = [Image.fromarray(pixels[..., channel]) for channel in range(pixels.shape[2])]
    resized = [plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes]
    return np.broadcast_to(np.dstack([np.asarray(plane) for plane in resized]), shape)


def fit_images(images: Images, shape: tuple[int, ...]) -> Images:
    """Return the images at `shape`: converted now if that takes little memory, else when read."""
    if images.shape[1:] == shape:
        return images
    channels = images.shape[3]
    if channels != shape[2] and {channels, shape[2]} != {1, 3}:
        raise InputError(
            f"The images have {channels} channels where {shape[2]} are needed, and only grey and "
            f"RGB convert to each other. Save them with {shape[2]} channels."
        )
    fitted = _Fitted(images, (len(images), *shape))
    if isinstance(images, np.ndarray) and math.prod(fitted.shape) <= _MAX_BYTES_RESIZED_AHEAD:
        return fitted[np.arange(len(fitted))]
    return fitted


@dataclass(frozen=True)
class _Fitted:
    images: Images
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray:
        originals = self.images[rows]
        batch = np.empty((len(originals), *self.shape[1:]), np.uint8)
        for position, original in enumerate(originals):
            batch[position] = fit_image(original, self.shape[1:])
        return batch
