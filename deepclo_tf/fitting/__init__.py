"""`model.fit`, with a curriculum."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from deepclo_tf.engine.course import Course
from deepclo_tf.engine.curriculum import Curriculum
from deepclo_tf.engine.step.stages import Schedule
from deepclo_tf.engine.task.transform import Augment
from deepclo_tf.engine.trial import check_compiled
from deepclo_tf.errors import InputError, whole_number
from deepclo_tf.fitting import deep_clo, inputs
from deepclo_tf.syllabus.syllabus import Syllabus


def fit(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    batch_size: int | None = None,
    epochs: int = 1,
    verbose: int | str = "auto",
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    validation_split: float = 0.0,
    validation_data: Any = None,
    shuffle: bool | str = True,
    class_weight: Mapping[Any, float] | None = None,
    sample_weight: Any = None,
    initial_epoch: int = 0,
    steps_per_epoch: int | None = None,
    validation_steps: int | None = None,
    validation_batch_size: int | None = None,
    validation_freq: int | Sequence[int] = 1,
    *,
    curriculum: Curriculum | Syllabus | None = None,
    augment: Augment | None = None,
    learning_rate: Schedule | None = None,
    seed: int = 0,
    fitness: Mapping[str, Any] | None = None,
) -> keras.callbacks.History:
    """Train a compiled model as `model.fit` does, with a curriculum.

        history = clo.fit(model, x, y, curriculum=clo.Auto(), epochs=10, validation_split=0.1)

    The arguments up to `validation_freq` are `model.fit`'s own. `x` may also be `Examples`.

    With a `Syllabus`, a stretch is one epoch, or 500 steps if that is less. It is shortened further
    where discarding one for each measure would lose over half of training. While β is measured,
    Keras's `LearningRateScheduler`, `ReduceLROnPlateau` and `EarlyStopping` run, and your other
    callbacks do not. A stretch at another learning rate than β's is kept without a verdict.

    Args:
        curriculum: any `Curriculum`, or a sum of them. With None, training is ordinary. A
            `Syllabus` runs Deep-CLO's Algorithm 2, which first trains ordinarily to measure β, and
            undoes that. So it takes twice the steps.
        augment, learning_rate, seed: as for `Course`.
        fitness: with a `Syllabus`, any options of `SyllabusFitness`, such as `pi`. Also
            `stretches`, which limits the checks and their cost, and `callbacks`, those of your own
            that set the learning rate and must therefore run while β is measured.

    Returns:
        Keras's `History`. Its `course` is the `Course`, and its `fitness` is the
        `SyllabusFitness`, or None without a syllabus.
    """
    syllabus = None
    if isinstance(curriculum, Syllabus):  # It orders the batches of an ordinary course.
        syllabus = curriculum
        curriculum = None
    if fitness is not None and syllabus is None:
        raise InputError("fitness= is for a Syllabus. Leave it out with any other curriculum.")
    if validation_split and validation_data is None:
        (x, y, sample_weight), validation_data = inputs.split(x, y, sample_weight, validation_split)
    others = tf.nest.flatten(callbacks or [])
    training = inputs.read(x, y, sample_weight, batch_size, steps_per_epoch, shuffle)
    new_course = functools.partial(
        Course,
        model,
        training.data,
        epochs=epochs,
        steps_per_epoch=steps_per_epoch,
        batch_size=training.batch_size,
        class_weight=class_weight,
        augment=augment,
        learning_rate=learning_rate,
        seed=_seed_of_call(model, seed, initial_epoch, others),
        shuffle=training.shuffle,
        in_phases=syllabus is not None,  # Stretches that are discarded leave the course short.
    )
    with contextlib.closing(new_course(curriculum)) as course:
        options = {
            "epochs": epochs,
            "verbose": verbose,
            "validation_data": validation_data,
            "shuffle": False,
            "initial_epoch": initial_epoch,
            "steps_per_epoch": course.epoch_steps,
            "validation_steps": validation_steps,
            "validation_batch_size": validation_batch_size or batch_size,
            "validation_freq": validation_freq,
        }
        batches = course.dataset()
        callbacks = course.callbacks(others)
        check = None
        if syllabus:
            batches = batches.apply(syllabus)
            check = deep_clo.check_of(
                model, syllabus, course, new_course, others, options, fitness or {}
            )
            callbacks = check.among(callbacks)
        history = model.fit(batches, callbacks=callbacks, **options)
    history.course = course
    history.fitness = check
    return history


def _seed_of_call(
    model: keras.Model, seed: int, initial_epoch: int, callbacks: Sequence[keras.callbacks.Callback]
) -> int:
    """Give each call in a loop its own order and augmentation. One that resumes keeps its seed."""
    check_compiled(model)
    has_backup = any(isinstance(each, keras.callbacks.BackupAndRestore) for each in callbacks)
    trained = 0 if initial_epoch or has_backup else int(np.array(model.optimizer.iterations))
    return whole_number("seed", seed, least=0) + trained
