"""Statistics of one measure's values. They use ranks, since an order depends on nothing else.

- "Explained by class" says whether sorting by the measure would also sort by class, and leave each
  batch with few classes. It is (H − k + 1)/(n − k), for the Kruskal–Wallis H of n images in k
  classes.
- "Train-test gap" says whether the test images are unlike the training images, as a
  Kolmogorov–Smirnov distance.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from deepclo_tf.reports.profile import glossary

# Cohen's bounds for a medium and a large share of variance.
MODERATE, STRONG = 0.06, 0.14


@dataclass(frozen=True, eq=False)
class Distribution:
    """One measure over a data set.

    Attributes:
        train, test: its value for each image.
        rows, labels: the row and class of each value in `train`. A distance leaves out the row of
            its own reference.
    """

    name: str
    is_distance: bool
    is_built_in: bool
    train: np.ndarray
    test: np.ndarray
    rows: np.ndarray
    labels: np.ndarray

    @property
    def title(self) -> str:
        """Its name, spelt out."""
        title = glossary.MEASURES[self.name].title if self.is_built_in else self.name
        return self.name if title == self.name else f"{title} ({self.name})"

    @property
    def is_constant(self) -> bool:
        return bool(self.train.min() == self.train.max())

    @cached_property
    def order(self) -> np.ndarray:
        return np.argsort(self.train, kind="stable")

    @cached_property
    def by_class(self) -> dict[int, np.ndarray]:
        return {int(k): self.train[self.labels == k] for k in np.unique(self.labels)}

    @cached_property
    def confounding(self) -> float:
        """The share of the ranks' variance that class explains, less what chance would explain."""
        count, classes = len(self.train), len(self.by_class)
        if self.is_constant or not 1 < classes < count:
            return 0.0
        kruskal_wallis = stats.kruskal(*self.by_class.values()).statistic
        return float(np.clip((kruskal_wallis - classes + 1) / (count - classes), 0, 1))

    @property
    def strength(self) -> str:
        if self.confounding >= STRONG:
            return "strong"
        return "moderate" if self.confounding >= MODERATE else "weak"

    @cached_property
    def shift(self) -> tuple[float, float]:
        """The Kolmogorov-Smirnov distance between train and test, and its p-value."""
        found = stats.ks_2samp(self.train, self.test, method="asymp")
        return float(found.statistic), float(found.pvalue)

    def crowding(self, *, highest: bool) -> tuple[int, float, float]:
        """Return the class most in excess in an outer tenth, with its share there and overall."""
        ends = quantiles(self.train, [0.1, 0.9])
        inside = self.train >= ends[1] if highest else self.train <= ends[0]
        overall = np.bincount(self.labels) / len(self.labels)
        there = np.bincount(self.labels[inside], minlength=len(overall)) / inside.sum()
        label = int((there - overall).argmax())
        return label, float(there[label]), float(overall[label])


def quantiles(values: np.ndarray, shares: list[float]) -> np.ndarray:
    """Return values that occur, since an infinite one (PSNR's) cannot be interpolated."""
    return np.quantile(values, shares, method="nearest")
