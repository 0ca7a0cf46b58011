"""Arms × seeds, paired, each at its own best learning rate."""

import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from deepclo_tf.experiments import plan, records
from deepclo_tf.experiments.records import BusyError, ComparisonFolder, RunFolder
from deepclo_tf.experiments.runs import arms, identity, options, recipes
from deepclo_tf.experiments.runs.progress import Progress
from deepclo_tf.experiments.runs.run import Run
from deepclo_tf.experiments.runs.settings import ComparisonSettings, RunSettings, Settings
from deepclo_tf.experiments.runs.study import Study
from deepclo_tf.experiments.verdicts import Summary, summarise

# Rates are tuned on a seed that no compared run has, so that none is chosen for its luck.
_TUNING_SEED = 1_000_000


def compare(
    *,
    data: Any = "digits",
    model: str | Callable[..., Any] = "small_cnn",
    curricula: Sequence[str] = (),
    steps: int | None = None,
    seeds: int = 5,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Summary:
    """Train each curriculum and `shuffle` on the same seeds, and say which are better.

    Calling it again resumes, and may add seeds or arms. It resets Keras's global session and
    seeds between runs.

    Args:
        data: as for `datasets.load`, such as `{"x_train": x, "y_train": y}`.
        model: as for `models.build`: a name, a `.keras` file, or your own function
            `build(input_shape, num_classes)` that returns a new model each time.
        curricula: arms such as "pacing:entropy" or "syllabus:mi,window=16".
        steps: the gradient steps that each final model keeps.
        out: the folder for the runs and `report.html`. By default, one under `runs/`.
        settings: any other flag of `deepclo compare`, such as `label_noise=0.2`.

    Returns:
        The verdicts. Print them, or read `.arms` and `.report`.
    """
    given = {"data": data, "model": model, "curricula": curricula, "steps": steps, "seeds": seeds}
    checked = options.checked(ComparisonSettings, given | settings)
    for arm in checked.curricula:
        arms.parse(arm)
    path = Path(out).expanduser() if out else identity.default_folder("compare", checked, Settings)
    _Comparison(checked, ComparisonFolder(path)).complete()
    # Plotting is loaded only now that there is something to plot.
    from deepclo_tf.reports import write_report

    with records.locked(path, wait=True):
        write_report(path)
    return summarise(path)


class _Comparison:
    def __init__(self, settings: ComparisonSettings, folder: ComparisonFolder) -> None:
        self._share = plan.share(settings.shard)
        self._study, self._folder = Study(settings), folder
        self._settings = recipes.resolved(settings, self._study.prepared(0))
        self._plan = plan.requested(self._settings, self._study, folder)
        budgets = map(records.baseline_at, self._plan["budgets"])
        self._arms = list(dict.fromkeys([*self._plan["arms"], *budgets]))

    def complete(self) -> None:
        pairs = [(arm, seed) for seed in self._plan["seeds"] for arm in self._arms][self._share]
        untuned = [self._run(arm, seed, self._folder.run(arm, seed)) for arm, seed in pairs]
        to_do = [run for run in untuned if not run.folder.is_over]
        for run in {run.arm.name: run for run in to_do}.values():
            run.rehearse()
        plan.record(self._plan, self._folder)

        trials = {arm: self._trials(arm) for arm in dict.fromkeys(arm for arm, _ in pairs)}
        every_trial = [trial for each in trials.values() for trial in each]
        to_do += [trial for trial in every_trial if not trial.folder.is_over]
        progress = Progress(len(to_do), sum(run.effort for run in to_do))
        _complete_all(every_trial, progress)
        rates = {arm: self._best_rate(each) for arm, each in trials.items()}
        runs = [
            self._run(arm, seed, self._folder.run(arm, seed), rates[arm]) for arm, seed in pairs
        ]
        _complete_all(runs, progress)

    def _trials(self, arm: str) -> list[Run]:
        rates = [] if arms.parse(arm).learning_rate else self._plan["learning_rates"]
        return [self._run(arm, _TUNING_SEED, self._folder.trial(arm, rate), rate) for rate in rates]

    def _best_rate(self, trials: list[Run]) -> float | None:
        def score(trial: Run) -> tuple[float, float]:
            validation = trial.folder.result()["validation"]
            if validation is None:
                return -math.inf, -math.inf
            return validation[self._plan["metric"]] or 0.0, -validation["loss"]

        return max(trials, key=score).settings.learning_rate if trials else None

    def _run(self, arm: str, seed: int, folder: RunFolder, rate: float | None = None) -> Run:
        shared = {name: getattr(self._settings, name) for name in options.names(Settings)}
        settings = RunSettings(**shared, curriculum=arm, seed=seed)
        settings = dataclasses.replace(settings, learning_rate=rate or settings.learning_rate)
        return Run(self._study, settings, folder, is_trial=seed == _TUNING_SEED)


def _complete_all(runs: list[Run], progress: Progress) -> None:
    """Do the runs that no other process is doing, then wait for the rest or take them over."""
    for run in runs:
        run.check_folder()
    busy = []
    for run in runs:
        try:
            run.complete(progress)
        except BusyError:
            busy.append(run)
    for run in busy:
        run.complete(progress, wait=True)
