"""Read one image file as a viewer would show it."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from deepclo_tf.datasets import pixels

MAX_MEGAPIXELS = 80
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "JPEG2000", "AVIF", "TGA")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_TOO_LARGE = f"over the limit of {MAX_MEGAPIXELS} megapixels; scale it down"


def shape_of(path: Path) -> tuple[int, int, int]:
    """Return the height, width and channels (1 or 3), decoding only a small image."""
    with _open(path) as image:
        is_grey = _is_grey(image)
        # A large image is resized whichever way it is turned.
        is_small = max(image.size) <= pixels.MAX_NATIVE_SIDE
        if is_small:
            ImageOps.exif_transpose(image, in_place=True)
        return image.height, image.width, 1 if is_grey else 3


def decode(
    path: Path, shape: tuple[int, ...], value_range: tuple[float, float] | None
) -> np.ndarray:
    """Return the image upright, on white where it is transparent, as uint8 of `shape`."""
    with _open(path) as image:
        # JPEG can decode straight to a fraction of its size, which is several times faster.
        side = 2 * max(shape[:2])
        image.draft(None, (side, side))
        is_16_bit = image.mode.startswith("I;16") or image.format in ("PNG", "PPM")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in _DEEP_MODES:
            values = np.asarray(image)
            is_16_bit = is_16_bit and image.mode != "F"
            levels = pixels.deep_to_uint8(values.astype("u2") if is_16_bit else values, value_range)
        else:
            levels = np.asarray(_on_white(image).convert("L" if shape[2] == 1 else "RGB"))
    return pixels.fit_image(np.atleast_3d(levels), shape)


def explain(error: Exception, path: Path) -> str:
    """Say in a few words why a file could not be read."""
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        is_empty = path.stat().st_size == 0
        return "the file is empty" if is_empty else "damaged, or in a format that is not supported"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


def _open(path: Path) -> Image.Image:
    Image.init()
    image = Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])
    if image.width * image.height > MAX_MEGAPIXELS * 1e6:
        image.close()
        raise Image.DecompressionBombError(_TOO_LARGE)
    return image


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    return image.mode in ("1", "L", "LA", *_DEEP_MODES)


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
