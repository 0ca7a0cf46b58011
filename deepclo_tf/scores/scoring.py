"""Score examples, without going on to train by the scores."""

from collections.abc import Sequence
from typing import Any

import keras

from deepclo_tf.engine.course import Course
from deepclo_tf.engine.curriculum import Curriculum
from deepclo_tf.engine.task.examples import Examples
from deepclo_tf.engine.view import View
from deepclo_tf.scores.names import OF_ONE_RUN, TEACHER_SCORES
from deepclo_tf.scores.scores import Scores, source_name
from deepclo_tf.scores.teacher import Teacher


def score(
    model: keras.Model,
    examples: Examples,
    names: Sequence[str] | str = ("teacher", *OF_ONE_RUN),
    *,
    steps: int,
    **options: Any,
) -> dict[str, Scores]:
    """Say how hard each example is, by several scores at once. The model ends as it began.

    Args:
        model: a compiled model, which serves as the teacher.
        names: any that `Pacing` takes, but for "self". A teacher's scores share one run, except
            "consistency", which trains three more.
        steps: how long a teacher trains.
        options: as for `Course`, such as `batch_size`, `augment` and `learning_rate`.

    Returns:
        The `Scores` by name. Each one's `cost` is what it would have cost alone.
    """
    scoring = _Scoring([names] if isinstance(names, str) else list(names))
    Course(model, examples, scoring, steps=steps, **options)
    return scoring.found


class _Scoring(Curriculum):
    def __init__(self, names: list[str]) -> None:
        self._sources = {source_name(name): name for name in names}
        self.found: dict[str, Scores] = {}

    def start(self, view: View) -> None:
        also = dict.fromkeys(self._sources)
        for name, source in self._sources.items():
            is_taught = isinstance(source, str) and name in TEACHER_SCORES
            teacher = Teacher(score=name, _also=also) if is_taught else source
            self.found[name] = Scores.for_course(view, teacher)
