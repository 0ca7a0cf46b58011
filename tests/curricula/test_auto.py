import re

import keras
import numpy as np
import pytest

import deepclo_tf as clo
from tests import toys

STEPS = 200
IMAGES, LABELS = toys.task(1200)


def fitted(model, images, labels, *, also=(), weights=None, **options):
    examples = clo.Examples(images, labels, weights=weights)
    course = clo.Course(model, examples, clo.Auto(), steps=STEPS, batch_size=24)
    options = {"epochs": 4, "steps_per_epoch": STEPS // 4, "verbose": 0} | options
    model.fit(course.dataset(), callbacks=[course, *also], **options)
    return course


def quick_linear(**options):
    return toys.linear(optimizer=keras.optimizers.Adam(0.1), **options)


def two_textures(first, second):
    """Noisy 32×32 images that repeat one of two 2×2 tiles."""
    labels = np.arange(600) % 2
    images = np.tile(np.array([first, second]), (1, 16, 16))[labels]
    noise = np.random.default_rng(0).integers(0, 30, images.shape)
    return (images + noise).astype("uint8")[..., None], labels


def any_size():
    keras.utils.set_random_seed(0)
    layers = [keras.Input((None, None, 1)), keras.layers.Rescaling(1 / 64, offset=-2)]
    layers += [keras.layers.Conv2D(8, 2, 2, activation="relu")]
    layers += [keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(True))
    return model


@pytest.fixture
def short_runs_may_shrink(monkeypatch):
    monkeypatch.setattr("deepclo_tf.curricula.auto._FEWEST_STEPS_TO_SHRINK", STEPS)


def test_with_clean_labels_and_one_size_it_shuffles_and_returns_the_probe():
    model = quick_linear()
    received = toys.received_by(model)
    course = fitted(model, IMAGES, LABELS)
    served = np.concatenate([toys.ids_of(step[0]) for step in received])
    before_the_review = served[: 40 * 24]
    probe = course._planner.current.parts[0]._probe.ids
    assert np.bincount(LABELS[probe]).tolist() == [20] * 6
    assert len(set(before_the_review) - set(probe)) == len(before_the_review)
    assert set(served) == set(range(1200))
    assert course.explanation == [
        "Full size throughout: images of 4 pixels are too small to shrink.",
        "Step 40: 0 of the 50 surest predictions on the probe contradict their label, so the "
        "labels are trusted.",
    ]
    assert (course.costs["discarded"].steps, course.costs["scoring"].examples) == (0, 120)


@pytest.mark.parametrize("activation", [None, "softmax"])
def test_wrong_labels_are_noticed_and_not_believed(activation):
    model = quick_linear(activation=activation)
    course = fitted(model, IMAGES, toys.mislabelled(LABELS, 0.4))
    found = re.findall(r"up to (\d+)% of labels are wrong", " ".join(course.explanation))
    assert [int(each) for each in found] == pytest.approx([40, 40], abs=15)
    # Plain cross-entropy would learn to give the true class 60%.
    assert np.exp(-toys.cross_entropies(model.get_weights(), IMAGES, LABELS)).mean() > 0.85


def test_the_users_own_weights_still_apply():
    labels, plain, weighted = toys.mislabelled(LABELS, 0.4), quick_linear(), quick_linear()
    fitted(plain, IMAGES, labels)
    course = fitted(weighted, IMAGES, labels, weights=labels != 0)
    assert any("with weighting" in line for line in course.explanation)
    for model, is_learnt in ((plain, True), (weighted, False)):
        recall = np.mean(np.argmax(model(IMAGES[LABELS == 0]), axis=1) == 0)
        assert recall > 0.9 if is_learnt else recall == 0


def test_a_trial_is_charged_and_leaves_no_trace_in_fit():
    model, counts = quick_linear(), []
    received = toys.received_by(model)
    count = toys.after_each_step(lambda: counts.append(float(model.metrics[0].count.numpy())))
    course = fitted(model, IMAGES, toys.mislabelled(LABELS, 0.4), also=[count])
    assert (len(received), course.costs["discarded"].steps) == (STEPS + 10, 10)
    assert course.step == course.costs["training"].steps == STEPS
    assert int(model.optimizer.iterations.numpy()) == STEPS
    assert counts[:50] == [counts[0] * step for step in range(1, 51)]


def test_labels_that_teach_nothing_are_not_called_wrong():
    course = fitted(quick_linear(), IMAGES, np.random.default_rng(0).permutation(LABELS))
    assert ["too near guessing" in line for line in course.explanation] == [False, True, True]
    assert course.costs["discarded"].steps == 0


@pytest.mark.usefixtures("short_runs_may_shrink")
def test_small_images_are_kept_where_they_show_enough_and_early_stopping_waits():
    model, (images, labels) = any_size(), two_textures([[40, 40]] * 2, [[200, 200]] * 2)
    received = toys.received_by(model)
    stopper = keras.callbacks.EarlyStopping(min_delta=10, patience=1)
    course = fitted(model, images, labels, also=[stopper], validation_data=(images, labels))
    sides = [step[0].shape[1] for step in received]
    assert sides == [16] * 20 + [32] * 10 + [16] * 47 + [24] * 67 + [32] * 66
    assert course.explanation[1].endswith("with small images and 100.0% without. Kept.")


@pytest.mark.usefixtures("short_runs_may_shrink")
def test_small_images_are_dropped_where_the_class_is_in_the_detail():
    model, (images, labels) = any_size(), two_textures([[0, 220]] * 2, [[0, 0], [220, 220]])
    received = toys.received_by(model)
    course = fitted(model, images, labels)
    sides = [step[0].shape[1] for step in received]
    assert sides == [16] * 20 + [32] * 10 + [16] * 10 + [32] * 170
    assert course.explanation[1].endswith("Dropped.")
    assert (np.argmax(model(images), axis=1) == labels).all()


@pytest.mark.usefixtures("short_runs_may_shrink")
def test_a_model_of_one_size_gets_that_size():
    layers = [keras.Input((32, 32, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(True))
    examples = clo.Examples(*two_textures(np.zeros((2, 2)), np.ones((2, 2))))
    course = clo.Course(model, examples, clo.Auto(), steps=STEPS)
    assert course.explanation == ["Full size throughout: the model does not take smaller images."]
    assert course.dataset().element_spec[0].shape == (32, 32, 32, 1)


@pytest.mark.parametrize(("steps", "first_side"), [(2499, 32), (2500, 16)])
def test_only_a_long_run_starts_on_small_images(steps, first_side):
    model, examples = any_size(), clo.Examples(*two_textures(np.zeros((2, 2)), np.ones((2, 2))))
    received = toys.received_by(model)
    course = clo.Course(model, examples, clo.Auto(), steps=steps)
    model.fit(course.dataset(), steps_per_epoch=1, callbacks=[course], verbose=0)
    assert [step[0].shape[1] for step in received] == [first_side]
    assert ("fewer than 2,500 steps" in course.explanation[0]) == (first_side == 32)


@pytest.mark.parametrize(("count", "steps"), [(120, 200), (1200, 20)])
def test_with_too_little_to_judge_by_it_says_so_and_uses_every_example(count, steps):
    model, examples = toys.linear(), clo.Examples(IMAGES[:count], LABELS[:count])
    course = clo.Course(model, examples, clo.Auto(), steps=steps, batch_size=60)
    model.fit(course.dataset(), steps_per_epoch=count // 60, callbacks=[course], verbose=0)
    assert [line.split(":")[0] for line in course.explanation] == ["Shuffling"]
    assert not course.never_served.any()


def test_it_keeps_the_image_size_to_itself_and_is_not_judged():
    with pytest.raises(clo.InputError, match="both decide the image size"):
        clo.Auto() + clo.Resolution()
    with pytest.raises(clo.InputError, match="judges itself"):
        clo.Course(toys.linear(), clo.Examples(IMAGES, LABELS), backups=[clo.Auto()], steps=9)
