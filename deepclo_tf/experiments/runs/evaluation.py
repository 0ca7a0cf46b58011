"""Score a saved run, on its own test set or on other data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf.errors import InputError, one_of
from deepclo_tf.experiments import metrics, records
from deepclo_tf.experiments.records import Record, RunFolder
from deepclo_tf.experiments.runs.settings import EvaluationSettings, Settings


def evaluate(path: Path, settings: EvaluationSettings) -> tuple[Record, list[str]]:
    """Return the metrics, and the run's class names."""
    run = RunFolder(path)
    if (run / "comparison.json").exists():
        raise InputError(f"{path} is a comparison. Name one of its runs: {path}/runs/ARM/seed-N.")
    config = run.config()
    if not run.is_over:
        raise InputError(f"The run in {path} is not over. Repeat its command to finish it.")
    if run.result()["test"] is None:
        raise InputError(f"The run in {path} diverged or was a tuning trial, so it has no model.")
    names, chosen = config["class_names"], settings.positive_class
    positive = class_number(
        config["settings"]["positive_class"] if chosen is None else chosen, names
    )
    if settings.data is None:
        saved = records.read_arrays(run / "predictions.npz")
        labels, probabilities = saved["labels"], saved["probabilities"]
    else:
        labels, probabilities = _predict(run, config, settings)
    return metrics.evaluate(labels, probabilities, positive_class=positive), names


def class_number(chosen: str | int | None, names: Sequence[str]) -> int | None:
    """Return the class with that name or, failing that, that number.

    >>> [class_number(chosen, ["cat", "dog"]) for chosen in ("Dog", "0", 1)]
    [1, 0, 1]
    """
    if chosen is None:
        return None
    if chosen not in names and str(chosen) in map(str, range(len(names))):
        return int(chosen)
    return names.index(chosen if chosen in names else one_of("positive class", chosen, names))


def _predict(
    run: RunFolder, config: Record, settings: EvaluationSettings
) -> tuple[Any, np.ndarray]:
    # Saved predictions are scored without waiting for TensorFlow to start.
    from deepclo_tf import models
    from deepclo_tf.datasets.source import load_test
    from deepclo_tf.experiments.runs import task

    names, shape = config["class_names"], config["image_shape"]
    test = load_test(
        settings.data,
        class_names=names,
        image_shape=shape,
        value_range=settings.value_range,
        skip_bad_images=settings.skip_bad_images,
    )
    model = models.build(str(run / "model.keras"), input_shape=shape, num_classes=len(names))
    patches = {key: value for key, value in config["settings"].items() if key.startswith("patch_")}
    predictor = task.Predictor(model, task.preprocessing(Settings(**patches)))
    return test.labels, predictor.probabilities(test)
