"""The data of a command, loaded once for all of its runs."""

from typing import Any

from deepclo_tf import datasets
from deepclo_tf.datasets import Data
from deepclo_tf.datasets.prepare import fingerprint, prepare
from deepclo_tf.errors import InputError
from deepclo_tf.experiments.records import Record
from deepclo_tf.experiments.runs import recipes, task
from deepclo_tf.experiments.runs.evaluation import class_number
from deepclo_tf.experiments.runs.settings import DataSettings, Settings


class Study:
    """The loaded data, and the fingerprints by which a folder recognises it and the model."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.loaded = load(settings)
        names, shape = self.loaded.class_names, self.loaded.image_shape
        if settings.num_classes not in (None, len(names)):
            raise InputError(
                f"num_classes is {settings.num_classes}, but the data has {len(names)} classes. "
                "Correct it, or leave it out."
            )
        self.positive_class = class_number(settings.positive_class, names)
        with task.fresh_session():
            model = task.model_fingerprint(
                recipes.resolved(settings, self.loaded), shape, len(names)
            )
        self.identity: Record = {
            "data_fingerprint": fingerprint(self.loaded),
            "model_fingerprint": model,
            "class_names": names,
            "image_shape": shape,
        }

    def prepared(self, seed: int) -> Data:
        """Return the data as this seed splits, thins and mislabels it."""
        return prepare(
            self.loaded,
            seed=seed,
            validation_fraction=self._settings.validation_fraction,
            label_noise=self._settings.label_noise,
            noise_kind=self._settings.noise_kind,
            imbalance=self._settings.imbalance,
        )


def load(settings: DataSettings) -> Data:
    size: Any = settings.image_size
    return datasets.load(
        settings.data,
        image_size=size[0] if size and len(size) == 1 else size,
        value_range=settings.value_range,
        skip_bad_images=settings.skip_bad_images,
        test_data=settings.test_data,
    )
