import itertools

import numpy as np
import pytest
import tensorflow as tf

from deepclo_tf.datasets import augment
from deepclo_tf.errors import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (64, 8, 16, 3), np.uint8)
SEED = np.array([1, 2])


def test_names():
    assert [augment.get(name.upper()) is None for name in augment.NAMES] == [True, False, False]
    assert augment.get(print) is print
    with pytest.raises(InputError, match="Did you mean 'flip'"):
        augment.get("flips")


@pytest.mark.parametrize("channels", [1, 3])
def test_flip_mirrors_about_half(channels):
    images = IMAGES[..., :channels]
    flipped = augment.get("flip")(images, SEED).numpy()
    mirrored = (flipped == images[:, :, ::-1]).all(axis=(1, 2, 3))
    assert np.array_equal(flipped[~mirrored], images[~mirrored])
    assert 20 < mirrored.sum() < 44


def test_standard_gives_every_flip_and_shift_within_an_eighth_and_nothing_else():
    image = IMAGES[0]
    padded = np.pad(image, [(1, 1), (2, 2), (0, 0)], mode="reflect")
    allowed = {
        padded[top : top + 8, left : left + 16][:, ::step].tobytes()
        for top, left, step in itertools.product(range(3), range(5), (1, -1))
    }
    results = augment.get("standard")(np.stack([image] * 500), SEED).numpy()
    assert {result.tobytes() for result in results} == allowed


def test_resized_crops_lie_inside_the_image_and_vary_in_area():
    rows, columns = np.mgrid[:101, :101]
    ramp = np.dstack([rows + 100, columns + 100]).astype(np.uint8)
    crops = augment.random_resized_crop(9, min_area=0.25)(np.stack([ramp] * 500), SEED).numpy()
    assert crops.min() >= 100
    height, width = (crops[:, -1, -1] - crops[:, 0, 0]).T / 100
    assert 0.23 < (height * width).min() < 0.3 < 0.9 < (height * width).max()
    assert 0.72 < (width / height).min() < 0.8 < 1.25 < (width / height).max() < 1.39


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (augment.get("flip"), [None, 8, 16, 3]),
        (augment.get("standard"), [None, 8, 16, 3]),
        (augment.random_resized_crop(5), [None, 5, 5, 3]),
    ],
)
def test_stateless_and_statically_shaped_in_a_dataset(function, shape):
    batches = tf.data.Dataset.from_tensor_slices(IMAGES).batch(50)
    augmented = batches.map(lambda images: function(images, SEED))
    assert augmented.element_spec == tf.TensorSpec(shape, tf.uint8)
    _, short_batch = augmented
    assert np.array_equal(short_batch, function(IMAGES[50:], SEED))
    assert not np.array_equal(short_batch, function(IMAGES[50:], SEED + 1))
