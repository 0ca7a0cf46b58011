"""Training examples that a curriculum holds out for a while, to judge itself by."""

import math

import numpy as np

from deepclo_tf.curricula import wrong_labels
from deepclo_tf.curricula.resolution import resized
from deepclo_tf.engine.curriculum import Setting, random_stream

_ONE_IN = 10
_MOST = 2000
# Two stretches of the same training differ by a few points, so only a wide gap counts.
_CLEAR_ODDS = 1.5


class Probe:
    """A tenth of each class or less, and at most 2,000 examples. The rarest classes give none.

    Attributes:
        order: every id, the probe's last.
    """

    def __init__(self, setting: Setting) -> None:
        self._learner, classes = setting.learner, setting.examples.classes
        draws = random_stream(setting.seed, "probe").random(len(classes), np.float32)
        by_class = np.lexsort((draws, classes))
        ranks = np.arange(len(classes)) - np.searchsorted(classes[by_class], classes[by_class])
        period = max(_ONE_IN, math.ceil(len(classes) / _MOST))
        is_held = ranks % period == period - 1
        self.ids = by_class[is_held]
        self.order = np.concatenate([by_class[~is_held], self.ids])
        self._labels = classes[self.ids]

    def hits(self, scale: float) -> np.ndarray:
        """Return whether the model gets each example right, at this share of its size."""
        return self._log_shares(scale).argmax(axis=1) == self._labels

    def disagreement(self, scale: float) -> wrong_labels.Disagreement:
        return wrong_labels.disagreement(self._log_shares(scale), self._labels)

    def _log_shares(self, scale: float) -> np.ndarray:
        return self._learner.log_shares(
            self.ids, lambda images: images if scale == 1 else resized(images, scale)
        )


def is_clearly_worse(hits: np.ndarray, rival: np.ndarray) -> bool:
    """Tell whether the rival has far better odds of a hit, by more than chance (McNemar)."""
    lost, won = int((rival & ~hits).sum()), int((hits & ~rival).sum())
    has_better_odds = rival.mean() * (1 - hits.mean()) > _CLEAR_ODDS * hits.mean() * (
        1 - rival.mean()
    )
    return bool(has_better_odds) and lost - won > 2 * math.sqrt(lost + won)
