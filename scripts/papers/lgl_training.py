"""Training with a record of H(T|X), for the figures of the LGL supplement."""

import csv
import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import deepclo_tf as clo

BATCH_SIZE = 128
HUNDRED_CIFAR_EPOCHS = 39_100
_MOST_READINGS = 100


def new_model(name: str, data: clo.datasets.Data, classes: int) -> keras.Model:
    keras.utils.set_random_seed(0)
    return clo.models.build(name, input_shape=data.image_shape, num_classes=classes)


def held_out_images(data: clo.datasets.Data) -> np.ndarray:
    split = data.validation or data.test
    return split.images[np.arange(len(split))]


def train(name: str, data: clo.datasets.Data, steps: int, curriculum: Any = None) -> list[Any]:
    """Train a new model, and return its readings of H(T|X)."""
    model = new_model(name, data, len(data.class_names))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(momentum=0.9), loss)
    # VGG-16 has no BatchNorm, and needs the lower rate.
    peak = 0.1 if name == "small_cnn" else 0.01
    course = clo.Course(
        model,
        clo.Examples(data.train.images, data.train.labels),
        curriculum,
        steps=steps,
        batch_size=BATCH_SIZE,
        augment=tf.image.stateless_random_flip_left_right,
        learning_rate=lambda step, steps: np.interp(
            (step + 0.5) / steps, [0, 0.2, 1], [0, peak, 0]
        ),
    )
    stability = clo.Stability(held_out_images(data), every=max(50, steps // _MOST_READINGS))
    callbacks = [course, stability]
    model.fit(course.dataset(), steps_per_epoch=course.steps, callbacks=callbacks, shuffle=False)
    return stability.readings


def save(figure: Figure, series: dict[str, list[Any]], stem: Path) -> None:
    """Write the figure, and beside it the readings that it shows."""
    rows = [
        {"series": name, **dataclasses.asdict(each)} for name in series for each in series[name]
    ]
    stem.parent.mkdir(parents=True, exist_ok=True)
    with stem.with_suffix(".csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, rows[0])
        table.writeheader()
        table.writerows(rows)
    figure.savefig(stem.with_suffix(".png"), dpi=150)
    print(f"Figure: {stem.with_suffix('.png')}")
