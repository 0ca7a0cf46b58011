"""A step of `fit` with a curriculum, against a plain one on a prefetched pipeline."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import timing

import deepclo_tf as clo

_STEPS = {8: 100, 128: 24}
_WARM_UP = 5


class _Stopwatch(keras.callbacks.Callback):
    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch + 1 == _WARM_UP:
            self._start = timing.clocks()
        elif batch + 1 == self.params["steps"]:
            self.per_step = (timing.clocks() - self._start) / (batch + 1 - _WARM_UP)


def against_plain_fit(images: np.ndarray, labels: np.ndarray, repeats: int) -> Iterator[list[str]]:
    found = [_step_times(images, labels, batch, repeats) for batch in _STEPS]
    yield ["A step of fit with", *(f"Batch {batch}" for batch in _STEPS)]
    yield ["nothing", *(f"{1000 * np.median(times['plain'][:, 0]):.1f} ms" for times in found)]
    for name in list(found[0])[1:]:
        yield [name, *(timing.ratio(times[name], times["plain"], 2) for times in found)]


def model_and_batches(
    images: np.ndarray, labels: np.ndarray, batch: int
) -> tuple[keras.Model, tf.data.Dataset]:
    model = clo.models.build(
        "small_cnn", input_shape=images.shape[1:], num_classes=labels.max() + 1
    )
    model.compile(keras.optimizers.SGD(0.01, 0.9), keras.losses.SparseCategoricalCrossentropy(True))
    batches = (
        tf.data.Dataset.from_tensor_slices((images, labels)).repeat().shuffle(2048).batch(batch)
    )
    return model, batches


def _step_times(
    images: np.ndarray, labels: np.ndarray, batch: int, repeats: int
) -> dict[str, np.ndarray]:
    model, batches = model_and_batches(images, labels, batch)
    steps = _WARM_UP + _STEPS[batch]
    total = steps * (repeats + 1)
    setups = dict.fromkeys(["plain", "nothing, again (the noise)"], (batches.prefetch(2), []))
    for measure in ("entropy", "kl", "ssim", "psnr", "mi"):
        syllabus = clo.Syllabus(measure)
        fitness = clo.SyllabusFitness(syllabus, baseline=[100] * steps, pi=100)
        setups[f"`syllabus:{measure}` and fitness"] = (batches.apply(syllabus), [fitness])
    for curriculum in (
        clo.Pacing(),
        clo.LocalToGlobal(),
        clo.Selection("stale"),
        clo.Selection("loss"),
    ):
        course = clo.Course(
            model, clo.Examples(images, labels), curriculum, steps=total, batch_size=batch
        )
        setups[f"`{curriculum.name}`"] = (course.dataset(), [course])
    ahead = clo.Course(
        model, clo.Examples(images, labels), clo.Pacing(), steps=total, batch_size=batch
    )
    setups["`pacing:entropy` and `.prefetch(2)`"] = (ahead.dataset().prefetch(2), [ahead])

    def turn(data: tf.data.Dataset, callbacks: list[Any]) -> np.ndarray:
        watch = _Stopwatch()
        model.fit(
            data, steps_per_epoch=steps, callbacks=[*callbacks, watch], shuffle=False, verbose=0
        )
        return watch.per_step

    return timing.in_turns(
        {name: functools.partial(turn, *setup) for name, setup in setups.items()}, repeats
    )
