"""Muon against its definition, worked in NumPy, and in everything that handles an optimizer."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

import deepclo_tf as clo
from deepclo_tf import migrations
from deepclo_tf.engine.trial import Snapshot, training_variables
from deepclo_tf.optimizers import Muon
from deepclo_tf.recipes import defaults, images
from deepclo_tf.recipes.settings import RunSettings
from deepclo_tf.recipes.study import fresh_session
from tests import toys
from tests.runs import runs

IMAGES, LABELS = toys.task()


def orthogonalised(matrix):
    """Newton–Schulz's iterations are a polynomial of each singular value."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= np.linalg.norm(values) + 1e-7
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return left * values @ right


def by_hand(weight, gradients, rates, *, is_kernel):
    weight = np.array(weight, float)
    velocity = 0
    for raw, rate in zip(gradients, rates, strict=True):
        gradient = raw / max(1, np.linalg.norm(raw))
        if not is_kernel:
            velocity = 0.9 * velocity - 2 * rate * gradient
            weight += 0.9 * velocity - 2 * rate * gradient
            continue
        velocity = 0.8 * velocity + gradient
        ahead = gradient + 0.8 * velocity
        matrix = ahead.reshape(-1, weight.shape[-1])
        turn = orthogonalised(matrix).reshape(weight.shape) / np.sqrt(min(matrix.shape))
        norm = np.linalg.norm(weight)
        direction = weight / (norm or 1) - rate * turn
        direction /= np.linalg.norm(direction)
        weight = (norm - 2 * rate * np.vdot(ahead, direction)) * direction
    return weight


@given(
    shape=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    name=st.sampled_from(["kernel", "depthwise_kernel", "embeddings"]),
    size=st.sampled_from([0, 1e-3, 1, 30]),
    slope=st.sampled_from([1e-5, 0.1, 100]),
)
def test_any_weight_steps_as_by_hand(shape, name, size, slope):
    start, *gradients = np.random.default_rng(0).normal(size=(3, *shape))
    gradients = [slope * each for each in gradients]
    variable = keras.Variable(size * start, dtype="float64", name=name)
    optimizer = Muon(0.0625)
    for gradient in gradients:
        optimizer.apply([tf.constant(gradient)], [variable])
    is_kernel = name != "embeddings" and shape[-1] > 1
    wanted = by_hand(size * start, gradients, [0.0625] * 2, is_kernel=is_kernel)
    np.testing.assert_allclose(variable.numpy(), wanted, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("is_tall", [False, True])
def test_a_wide_kernel_is_made_orthogonal_block_by_block(is_tall, xla):
    slope = np.random.default_rng(0).normal(size=(300, 259))
    turn = np.hstack([orthogonalised(block) for block in np.split(slope, [87, 173], axis=1)])
    if not is_tall:
        slope, turn = slope.T, turn.T
    kernel = keras.Variable(np.zeros(slope.shape, "float32"), name="kernel")
    optimizer = Muon(0.1)
    optimizer.build([kernel])
    tf.function(lambda g: optimizer.apply([g], [kernel]), jit_compile=xla)(slope.astype("float32"))
    direction = kernel.numpy() / np.linalg.norm(kernel.numpy())
    np.testing.assert_allclose(direction, -turn / np.linalg.norm(turn), atol=1e-6)


def test_a_depthwise_convolution_steps_by_sgd():
    layer = layers.DepthwiseConv2D(3, use_bias=False)
    layer.build((None, 4, 4, 5))
    start = layer.kernel.numpy()
    slope = np.random.default_rng(0).normal(0, 0.01, start.shape).astype("float32")
    Muon(0.1).apply([tf.constant(slope)], [layer.kernel])
    np.testing.assert_allclose(layer.kernel.numpy(), start - 0.2 * 1.9 * slope, atol=1e-6)


def test_a_kernel_stays_without_a_gradient_or_a_rate_and_shows_divergence():
    for rate, slope, wanted in [(0.1, 0, 3), (0.0, 1, 3), (0.1, np.nan, np.nan)]:
        kernel = keras.Variable(np.full((2, 2), 3, "float32"), name="kernel")
        Muon(rate).apply([tf.fill((2, 2), float(slope))], [kernel])
        np.testing.assert_allclose(kernel.numpy(), np.full((2, 2), wanted), rtol=1e-6)


@pytest.mark.parametrize(
    ("precision", "xla"),
    [
        ("mixed_float16", True),
        pytest.param("float32", True, marks=pytest.mark.slow),
        pytest.param("mixed_bfloat16", False, marks=pytest.mark.slow),
    ],
)
def test_a_course_steps_as_by_hand_at_its_own_rates(precision, xla):
    """One window covers the image, so the gradients are those of a linear model."""
    with fresh_session(precision):
        keras.utils.set_random_seed(0)
        hidden = [layers.Rescaling(1 / 255), layers.Conv2D(6, 4), layers.Flatten(dtype="float32")]
        model = keras.Sequential([keras.Input((4, 4, 1)), *hidden])
        model.compile(Muon(), keras.losses.SparseCategoricalCrossentropy(True), jit_compile=xla)
        assert hasattr(model.optimizer, "inner_optimizer") == (precision == "mixed_float16")
        start = model.get_weights()
        rates = [0.1, 0.05, 0.02]
        examples = clo.Examples(IMAGES, LABELS)
        course = clo.Course(
            model, examples, steps=3, batch_size=120, learning_rate=lambda step, _: rates[step]
        )
        model.fit(course.dataset(), callbacks=[course], verbose=0)

    kernel, bias = start
    slopes = []
    errors = []
    for step in (1, 2, 3):
        error = np.exp(toys.log_shares([kernel.reshape(16, 6), bias], IMAGES)) - np.eye(6)[LABELS]
        slopes.append(np.tensordot(IMAGES / 255, error / 120, (0, 0)))
        errors.append(error.mean(axis=0))
        kernel = by_hand(start[0], slopes, rates[:step], is_kernel=True)
        bias = by_hand(start[1], errors, rates[:step], is_kernel=False)
    tolerance = {"float32": 1e-5, "mixed_float16": 5e-4, "mixed_bfloat16": 5e-3}[precision]
    assert np.abs(kernel - start[0]).max() > 10 * tolerance
    toys.assert_close(model.get_weights(), [kernel, bias], atol=tolerance)


@pytest.mark.slow
def test_it_goes_on_alike_after_a_rollback_and_from_a_file(tmp_path):
    model = toys.linear(optimizer=Muon(0.1, kernel_momentum=0.5, momentum=0.6))
    model.train_on_batch(IMAGES, LABELS)
    model.save(tmp_path / "model.keras")
    before = Snapshot(training_variables(model))
    model.train_on_batch(IMAGES, LABELS)
    wanted = toys.state_of(model)
    before.restore()
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        each.train_on_batch(IMAGES, LABELS)
        toys.assert_same(toys.state_of(each), wanted)


@pytest.mark.slow
def test_a_kernel_neither_moves_nor_is_rescaled_once_frozen():
    model = toys.any_size(optimizer=Muon(weight_decay=0.1), jit_compile=True)
    seen = []
    watching = toys.after_each_step(lambda: seen.append(model.get_weights()))
    curriculum = clo.Freezing([0, 0.5])
    course = clo.Course(model, clo.Examples(IMAGES, LABELS), curriculum, steps=4, batch_size=8)
    model.fit(course.dataset(), callbacks=[course, watching], verbose=0)
    has_moved = [[(a != b).any() for a, b in zip(*seen[at : at + 2], strict=True)] for at in (0, 1)]
    assert has_moved == [[True] * 4, [False, False, True, True]]


def resolved(rules=None, **given):
    return defaults.resolved(RunSettings(**given), 5000, (32, 32, 3), rules or migrations.Rules())


@pytest.mark.parametrize(
    ("given", "rate"),
    [({}, 0.08), ({"batch_size": 32}, 0.04), ({"model": "mobilenet_v1"}, 0.04)],
)
def test_the_quick_rate_falls_in_a_line_from_its_peak(given, rate):
    schedule = defaults.schedule(resolved(recipe="quick", **given), 1, [])
    found = [schedule(step, 4) for step in range(4)]
    np.testing.assert_allclose(found, rate * np.array([7, 5, 3, 1]) / 8, rtol=1e-6)


@pytest.mark.parametrize(
    ("number", "kind", "rate"), [(3, keras.optimizers.Muon, 0.01), (4, Muon, 0.08)]
)
def test_a_folder_keeps_the_muon_that_it_began_with(number, kind, rate):
    rules = migrations.rules_of({"rules": number, "settings": {}})
    model = toys.linear()
    images.compile_model(model, resolved(rules, optimizer="Muon"), rules)
    assert type(model.optimizer) is kind
    assert model.optimizer.learning_rate.numpy() == pytest.approx(rate)


def test_trained_weights_have_no_default_rate():
    given = {"optimizer": "muon", "model": "resnet18", "weights": "pretrained"}
    with pytest.raises(clo.InputError, match="--learning-rate"):
        resolved(**given)
    assert resolved(**given, learning_rate=0.002).learning_rate == 0.002


@pytest.mark.slow
def test_the_quick_recipe_learns_and_refuses_what_it_has_trained(tmp_path):
    given = {"recipe": "quick", "learning_rate": None, "batch_size": 64, "steps": 120}
    assert runs.train(tmp_path / "first", **given)["test"]["accuracy"] > 0.8
    config = json.loads((tmp_path / "first/config.json").read_text())
    assert config["settings"]["optimizer"] == "muon"
    with pytest.raises(clo.InputError, match="random weights"):
        runs.train(tmp_path / "second", **given, model=str(tmp_path / "first/model.keras"))
