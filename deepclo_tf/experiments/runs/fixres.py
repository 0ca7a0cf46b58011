"""The end of a FixRes run: fine-tune the classifier on whole images."""

import keras

import deepclo_tf as clo
from deepclo_tf._compat import distribution
from deepclo_tf.datasets import augment
from deepclo_tf.experiments.runs import task
from deepclo_tf.experiments.runs.assembly import Assembly
from deepclo_tf.models.fixres import at_resolution, freeze_for_fixres

_RATE_SHARE = 0.05


def at_full_size(assembly: Assembly) -> keras.Model:
    keras.utils.set_random_seed(assembly.settings.seed)
    model = at_resolution(assembly.model, assembly.data.image_shape)
    freeze_for_fixres(model)
    task.compile_model(model, assembly.settings)
    return model


def fine_tuned(assembly: Assembly) -> keras.Model:
    """Return the model for full-size images, and charge the run for the steps."""
    settings, train, steps = assembly.settings, assembly.data.train, assembly.fixres_steps
    model = at_full_size(assembly)
    preprocess, weights = task.preprocessing(settings), assembly.examples.weights
    course = clo.Course(
        model,
        clo.Examples(train.images, train.labels, preprocess=preprocess, weights=weights),
        steps=steps,
        batch_size=settings.batch_size,
        augment=augment.get(settings.augment),
        learning_rate=lambda step, steps: _RATE_SHARE * settings.learning_rate * (1 - step / steps),
        seed=settings.seed + 1,
    )
    distribution.fit(model, course.dataset(), steps_per_epoch=steps, callbacks=[course])
    assembly.course.costs["training"].add(course.costs["training"])
    return model
