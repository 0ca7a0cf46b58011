"""The scores that a course's curricula ask for, each computed and paid for once."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from deepclo_tf.costs import Cost
from deepclo_tf.engine.curriculum import Setting
from deepclo_tf.scores.scores import Scores
from deepclo_tf.scores.teacher import Teacher, teacher_scores


class ScoreBook(dict[Any, Scores]):
    """Scores by source. `train_teacher(ids, steps, seed)` trains the course's model."""

    def __init__(
        self, costs: Mapping[str, Cost], train_teacher: Callable[[np.ndarray, int, int], None]
    ) -> None:
        self._costs, self._train_teacher = costs, train_teacher

    def look_up(self, source: Any, setting: Setting) -> Scores:
        if isinstance(source, str) and source.lower() == "teacher":
            source = Teacher()
        key = source if isinstance(source, Teacher | str) else id(source)
        if key not in self:
            if isinstance(source, Teacher):
                scores = teacher_scores(source, setting, self._train_teacher)
            else:
                scores = Scores(setting.examples, source, seed=setting.seed)
            self._costs["teacher" if scores._is_loss else "scoring"].add(scores.cost)
            self[key] = scores
        return self[key]

    @property
    def has_trained_teacher(self) -> bool:
        return any(isinstance(source, Teacher) for source in self)

    @property
    def reused_seconds(self) -> float:
        """The time that scores took before this course, which its own clock does not show."""
        return sum(scores.cost.seconds for scores in self.values() if scores._is_reused)
