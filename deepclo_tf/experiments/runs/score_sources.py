"""Turn an arm's mention of scores or a teacher into what the library takes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf import files, models
from deepclo_tf.datasets import Data
from deepclo_tf.engine.examples import Examples
from deepclo_tf.errors import InputError
from deepclo_tf.scores import files as score_files
from deepclo_tf.scores.scores import Scores, source_name
from deepclo_tf.scores.teacher import Teacher


@dataclass
class ScoreSources:
    """Scores for one run. With no `cache` it is a rehearsal, which computes nothing costly."""

    loaded: Data
    prepared: Data
    examples: Examples
    cache: Path | None
    teachers: int = 0

    def named(self, name: str) -> Any:
        if "." in name:
            return self._from_file(Path(name))
        return "random" if source_name(name) == "entropy" and self.cache is None else name

    def teacher(
        self, teacher: str | None = None, teacher_steps: int | None = None, folds: int = 1
    ) -> Any:
        if teacher is None:
            cache = None if self.teachers else self.cache
            self.teachers += 1
            on_the_spot = Teacher(steps=teacher_steps, folds=folds, cache=cache)
            return "random" if self.cache is None else on_the_spot
        if (teacher_steps, folds) != (None, 1):
            raise InputError("teacher= names a finished teacher, so omit teacher_steps and folds.")
        if not teacher.lower().endswith(".keras"):
            return self._from_file(Path(teacher))
        classes = len(self.loaded.class_names)
        model = models.build(teacher, input_shape=self.loaded.image_shape, num_classes=classes)
        return "random" if self.cache is None else model

    def _from_file(self, path: Path) -> Any:
        """A file has one score per row of the source, before any was held out for this run."""
        train, loaded = self.prepared.train, self.loaded.train
        if path.suffix.lower() != ".npz":
            values = score_files.read_values(path, _source_rows(self.loaded))[train.ids]
            scores = Scores(self.examples, values)
        elif len(score_files.read_saved(path)["values"]) == len(loaded):
            whole = Scores(Examples(loaded.images, loaded.labels), path)
            rows = np.argsort(loaded.ids)[np.searchsorted(np.sort(loaded.ids), train.ids)]
            scores = whole._for_rows(self.examples, rows)
        else:
            return Scores(self.examples, path)
        scores.name = path.name
        return scores


def write_suspects(path: Path, scores: Scores, data: Data) -> None:
    train = data.train
    rows = (
        (
            train.ids[i],
            train.files[train.ids[i]] if train.files else "",
            data.class_names[train.labels[i]],
            scores.values[i],
        )
        for i in scores.suspects()
    )
    files.write_csv(path, ("id", "file", "label", "score"), rows)


def _source_rows(data: Data) -> int:
    """Count the source's training rows, with those that became its validation or test split."""
    held = [split.ids for split in (data.validation, data.test) if split is not None]
    carved = [ids for ids in held if not np.isin(ids, data.train.ids).any()]
    return int(np.concatenate([data.train.ids, *carved]).max()) + 1
