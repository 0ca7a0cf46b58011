"""What `compare` returns. docs/verdicts.md says how to read it."""

from dataclasses import dataclass
from pathlib import Path

from deepclo_tf.experiments.verdicts import wording
from deepclo_tf.experiments.verdicts.statistics import Equivalent


@dataclass(frozen=True, kw_only=True)
class Arm:
    """How one arm did. Scores are shares of 1, and what is not known is None.

    Attributes:
        name: the arm, such as "pacing:entropy".
        verdict: "better", "worse", "no detectable difference", "no verdict", "diverged" or
            "baseline".
        seeds: how many of its runs are over.
        score: the deciding metric on the test set, as a mean over seeds.
        steps, examples, seconds: the all-in cost of a run, as a mean over seeds.
        against: the arm that `verdict`, `difference` and `interval` refer to.
        difference: the mean of this arm's score minus that arm's, seed by seed.
        interval: (low, high) for the difference. All arms' intervals hold together at 95%.
        equal_steps, equal_seconds: what the baseline needs to score the same.
        notes: what to know before quoting the verdict.
    """

    name: str
    verdict: str
    seeds: int
    score: float | None
    steps: float | None
    examples: float | None
    seconds: float | None
    against: str | None = None
    difference: float | None = None
    interval: tuple[float, float] | None = None
    equal_steps: Equivalent | None = None
    equal_seconds: Equivalent | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Summary:
    """A comparison's findings. Print it for a table and the verdicts in words.

    Attributes:
        metric: the name of the metric that decides.
        arms: each `Arm`, the baseline first.
        notes: what to know about the comparison as a whole.
        report: the path of report.html.
    """

    metric: str
    arms: tuple[Arm, ...]
    notes: tuple[str, ...]
    report: Path

    def __str__(self) -> str:
        return wording.as_text(self)
