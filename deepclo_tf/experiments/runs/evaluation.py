"""Score a saved run, on its own test set or on other data."""

from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf.errors import InputError
from deepclo_tf.experiments import metrics, records
from deepclo_tf.experiments.records import Record, RunFolder
from deepclo_tf.experiments.runs.settings import EvaluationSettings, Settings


def evaluate(path: Path, settings: EvaluationSettings) -> tuple[Record, list[str]]:
    """Return the metrics, and the run's class names."""
    run = RunFolder(path)
    if (run / "comparison.json").exists():
        raise InputError(f"{path} is a comparison. Name one of its runs: {path}/runs/ARM/seed-N.")
    config = run.config()
    if "image_shape" not in config:
        raise InputError(
            f"The run in {path} is of your own pipeline. Its metrics are in result.json."
        )
    if not run.is_over:
        raise InputError(f"The run in {path} is not over. Repeat its command to finish it.")
    if run.result()["test"] is None:
        raise InputError(f"The run in {path} diverged or was a tuning trial, so it has no model.")
    names, chosen = config["class_names"], settings.positive_class
    positive = metrics.class_number(
        config["settings"]["positive_class"] if chosen is None else chosen, names
    )
    if settings.data is None:
        saved = records.read_arrays(run / "predictions.npz")
        labels, probabilities = saved["labels"], saved["probabilities"]
    else:
        labels, probabilities = _predict(run, config, settings)
    return metrics.evaluate(labels, probabilities, positive_class=positive), names


def _predict(
    run: RunFolder, config: Record, settings: EvaluationSettings
) -> tuple[Any, np.ndarray]:
    # Saved predictions are scored without waiting for TensorFlow to start.
    from deepclo_tf import models
    from deepclo_tf.datasets.source import load_test
    from deepclo_tf.experiments.runs import images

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
    predictor = images.Predictor(model, images.preprocessing(Settings(**patches)))
    return test.labels, predictor.probabilities(test)
