import keras
import numpy as np
import pytest
from keras import layers

from deepclo_tf import models
from deepclo_tf.errors import InputError
from deepclo_tf.models.fixres import at_resolution, freeze_for_fixres


def sequential(*body):
    return keras.Sequential([keras.Input((6, 6, 3)), *body, layers.Dense(2)])


def nested():
    body = [keras.Input((6, 6, 3)), layers.Conv2D(4, 3), layers.BatchNormalization()]
    return sequential(keras.Sequential(body), layers.GlobalAveragePooling2D())


def test_the_copy_computes_the_same_function_at_the_new_size(images):
    task = {"input_shape": (6, 6, 3), "num_classes": 2}
    model = models.build("small_cnn", **task)
    reference = models.build("small_cnn", **task | {"input_shape": (8, 8, 3)})
    reference.set_weights(model.get_weights())
    np.testing.assert_array_equal(at_resolution(model, (8, 8, 3))(images), reference(images))


def test_the_copy_keeps_an_adapted_normalisation(images):
    normalisation = layers.Normalization()
    normalisation.adapt(images.astype("float32"))
    model = sequential(normalisation, layers.GlobalAveragePooling2D())
    flat = np.full((1, 8, 8, 3), 200, "float32")
    logits = at_resolution(model, (8, 8, 3))(flat)
    np.testing.assert_allclose(logits, model(flat[:, :6, :6]), atol=1e-5)


@pytest.mark.parametrize(
    ("make", "shape", "cause"),
    [
        (lambda: sequential(layers.Flatten()), (8, 8, 3), "pool globally"),
        (lambda: sequential(layers.Resizing(4, 4), layers.Flatten()), (8, 8, 3), "to 4×4"),
        (nested, (2, 2, 3), "large enough"),
        (nested, (8, 8, 1), r"shape \(8, 8, 1\)"),
    ],
)
def test_a_model_that_cannot_change_size_is_refused(make, shape, cause):
    with pytest.raises(InputError, match=cause):
        at_resolution(make(), shape)


def test_fine_tuning_moves_only_the_classifier_and_the_statistics(images, tmp_path):
    original = nested()
    before = original.get_weights()
    model = at_resolution(original, (8, 8, 3))
    freeze_for_fixres(model)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.train_on_batch(images, np.array([0, 1, 1, 1]))

    def moved(model):
        return [bool((a != b).any()) for a, b in zip(before, model.get_weights(), strict=True)]

    convolution, gamma_beta, statistics, classifier = (
        [False] * 2,
        [False] * 2,
        [True] * 2,
        [True] * 2,
    )
    assert moved(model) == convolution + gamma_beta + statistics + classifier
    assert not any(moved(original))

    model.save(tmp_path / "model.keras")
    reloaded = keras.models.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_array_equal(reloaded(images), model(images))
    assert len(reloaded.trainable_weights) == 6


def test_a_model_without_a_classifier_is_refused():
    with pytest.raises(InputError, match="no classifier"):
        freeze_for_fixres(keras.Sequential([keras.Input((6, 6, 3)), layers.Flatten()]))
