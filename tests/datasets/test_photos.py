"""Deep and oddly tagged files, written here from the formats' specifications."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from deepclo_tf.datasets.source import load_test
from deepclo_tf.errors import InputError

VALUES = np.random.default_rng(0).integers(0, 4096, (6, 8, 3))
GREY = VALUES[..., :1]
OPAQUE = np.full((6, 8, 1), 65535)


def png(values):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    kind = {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]]
    # The Sub filter, under which a reader must know how wide a pixel is.
    pixels = values.astype(">u2").view(np.uint8)
    rows = b"".join(b"\1" + row.tobytes() for row in np.diff(pixels, axis=1, prepend=np.uint8(0)))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 6, 16, kind, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def tiff(values, photometric, order="<", deflate=False, planar=1, bits=16):
    body = values.astype(f"{order}u2").tobytes()
    if bits == 12:
        body = bytes.fromhex("".join(f"{value:03x}" for value in values.flat))
    body = zlib.compress(body) if deflate else body
    tags = {256: 8, 257: 6, 258: bits, 259: 8 if deflate else 1, 262: photometric, 273: 8}
    tags |= {277: values.shape[2], 278: 6, 279: len(body), 284: planar}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return header + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def netpbm(magic, values, most):
    text = " ".join(map(str, values.flat)).encode()
    body = text if magic in ("P2", "P3") else values.astype(">u2").tobytes()
    return f"{magic}\n# note\n8 6\n{most}\n".encode() + body


@pytest.fixture
def decode(tmp_path):
    def decode(content, value_range=None, shape=(6, 8, 3)):
        (tmp_path / "a").mkdir(exist_ok=True)
        (tmp_path / "a/image.png").write_bytes(content)
        test = load_test(tmp_path, class_names=["a"], image_shape=shape, value_range=value_range)
        return test.images[np.array([0])][0]

    return decode


TWELVE_BITS = {
    "png": (png(VALUES), VALUES),
    "grey png": (png(GREY), GREY),
    "png with alpha": (png(np.dstack([VALUES, OPAQUE])), VALUES),
    "grey png with alpha": (png(np.dstack([GREY, OPAQUE])), GREY),
    "transparent png": (png(np.dstack([VALUES, 0 * OPAQUE])), 4095),
    "tiff": (tiff(VALUES, 2), VALUES),
    "big-endian tiff": (tiff(VALUES, 2, ">"), VALUES),
    "deflated tiff": (tiff(VALUES, 2, ">", deflate=True), VALUES),
    "white is zero": (tiff(GREY, 0), 4095 - GREY),
    "deflated white is zero": (tiff(GREY, 0, deflate=True), 4095 - GREY),
    **{
        f"{magic} to {most}": (netpbm(magic, values, most), values)
        for magic, values in (("P2", GREY), ("P3", VALUES), ("P5", GREY), ("P6", VALUES))
        for most in (4095, 65535)
    },
}


@pytest.mark.parametrize("kind", TWELVE_BITS)
def test_value_range_applies_to_the_stored_values(decode, kind):
    content, shown = TWELVE_BITS[kind]
    assert np.abs(decode(content, (0, 4095)) - shown * 255 / 4095).max() <= 0.5


@pytest.mark.parametrize(
    "content",
    [tiff(65535 - GREY * 16, 0), tiff(GREY, 1, bits=12), netpbm("P5", GREY, 4095), png(GREY * 16)],
    ids=["white is zero", "12-bit tiff", "pgm", "png"],
)
def test_without_a_range_the_files_own_applies(decode, content):
    assert np.abs(decode(content) - GREY * 255 / 4095).max() <= 1


@pytest.mark.parametrize(
    ("content", "value_range", "cause"),
    [
        (png(GREY), (0, 255), "clipped"),
        (png(VALUES), (0, 255), "clipped"),
        (png(GREY // 16), None, "blank"),
        (tiff(VALUES, 2, planar=2), None, "separate planes"),
        (netpbm("P5", GREY, 4095)[:-1], (0, 4095), "image.png"),
    ],
    ids=["grey", "colour", "8 bits in 16", "planar", "cut"],
)
def test_pixels_that_would_be_wrong_are_refused(decode, content, value_range, cause):
    with pytest.raises(InputError, match=cause):
        decode(content, value_range)


def test_a_doubtful_range_is_pointed_out_from_the_cache_too(decode, tmp_path, caplog):
    decode(png(GREY))
    load_test(tmp_path, class_names=["a"], image_shape=(6, 8, 3))
    assert caplog.text.count("--value-range") == 2


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_every_orientation_agrees_with_pillow(decode, tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.Base.Make] = "camera"
    Image.fromarray(VALUES.astype(np.uint8)).save(path := tmp_path / f".x.{suffix}", exif=exif)
    with Image.open(path) as image:
        upright = np.asarray(ImageOps.exif_transpose(image))
    content = path.read_bytes()
    if suffix == "jpg":  # The camera's name becomes a resolution, which should be a fraction.
        assert content.count(b"\x01\x0f\x00\x02") == 1
        content = content.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")
    assert np.array_equal(decode(content, shape=upright.shape), upright)
