"""One run: an arm trained with one seed, resumable, into one folder."""

import dataclasses
import functools
import importlib.util
import time
from pathlib import Path

from deepclo_tf.errors import DivergedError, InputError
from deepclo_tf.experiments import records
from deepclo_tf.experiments.records import Record, RunFolder
from deepclo_tf.experiments.runs import arms, cluster, fixres, identity, outcome, recipes, task
from deepclo_tf.experiments.runs.assembly import Assembly
from deepclo_tf.experiments.runs.progress import Progress
from deepclo_tf.experiments.runs.settings import RunSettings
from deepclo_tf.experiments.runs.study import Study
from deepclo_tf.experiments.runs.trainer import Trainer

# Scoring an example costs about a third of training on it.
_FORWARD_SHARE = 1 / 3


def train(settings: RunSettings, out: Path) -> Record:
    """Train one model, or finish training it, and return its result."""
    arms.parse(settings.curriculum)
    with cluster.joined(out) as folder:
        run = Run(Study(settings), settings, RunFolder(folder))
        cluster.check_agreement(identity.essence(run.config()))
        run.check_folder()
        if not run.folder.is_over:
            run.rehearse()
        return run.complete(Progress(1, run.effort))


class Run:
    """A tuning trial (`is_trial`) never reads the test set, and keeps no model."""

    def __init__(
        self, study: Study, settings: RunSettings, folder: RunFolder, *, is_trial: bool = False
    ) -> None:
        self._study, self.folder, self._is_trial = study, folder, is_trial
        self.arm = arms.parse(settings.curriculum)
        settings = recipes.resolved(settings, study.prepared(settings.seed))
        self.settings = dataclasses.replace(
            settings,
            curriculum=self.arm.name,
            steps=self.arm.steps or settings.steps,
            learning_rate=self.arm.learning_rate or settings.learning_rate,
        )

    @property
    def effort(self) -> float:
        """A rough cost in plain steps, for estimates of time."""
        steps = effort = self.settings.steps
        for part in self.arm.parts:
            if part.trains_teacher:
                effort += part.options.get("teacher_steps", steps) * part.options.get("folds", 1)
            if part.family == "select" and part.variant not in ("stale", "random"):
                effort += steps * part.options.get("candidates", 4) * _FORWARD_SHARE
        return effort + (steps if self.arm.fitness else 0)

    def rehearse(self) -> None:
        """Raise whatever mistake the settings hold, without training or writing."""
        if self.settings.tensorboard and not importlib.util.find_spec("tensorboard"):
            raise InputError("TensorBoard logs need TensorBoard. Run: pip install tensorboard")
        with task.fresh_session(self.settings.precision):
            assembly = self._assemble(cache=None)
            assembly.dataset()
            assembly.fitness(assembly.measure_baseline())
            if assembly.fixres_steps:
                fixres.at_full_size(assembly)

    def check_folder(self) -> None:
        identity.check_unused(self.folder.path, "config.json")
        if (self.folder / "config.json").exists():
            identity.check_same(self.folder.path, self.folder.config(), self.config())

    def complete(self, progress: Progress, *, wait: bool = False) -> Record:
        """Do what is left of the run, and return its result."""
        with records.locked(self.folder.path, wait=wait):
            self.check_folder()
            if not self.folder.is_over:
                records.write_json(self.folder / "config.json", self.config())
                with (
                    progress.following(self._label, self.settings.steps, self.effort),
                    task.fresh_session(self.settings.precision),
                ):
                    self._train(progress)
            (self.folder / "checkpoint.npz").unlink(missing_ok=True)
        return self.folder.result()

    @property
    def _label(self) -> str:
        which = (
            f"rate {self.settings.learning_rate:g}"
            if self._is_trial
            else f"seed {self.settings.seed}"
        )
        return f"{self.arm.name}, {which}"

    def _train(self, progress: Progress) -> None:
        started = time.perf_counter()
        try:
            assembly = self._assemble(cache=self.folder / "scores.npz")
            trainer = Trainer(assembly, self.folder, progress, started)
        except DivergedError:
            outcome.write_early_divergence(
                self.folder, self.settings, time.perf_counter() - started
            )
            return
        trainer.fit()
        outcome.write(self.folder, assembly, trainer, self._study.positive_class, self._is_trial)
        if trainer.was_interrupted:
            raise KeyboardInterrupt

    def _assemble(self, cache: Path | None) -> Assembly:
        settings, data = self.settings, self._study.prepared(self.settings.seed)
        build = functools.partial(
            task.build_model, settings, data.image_shape, len(data.class_names), seed=settings.seed
        )
        families = {part.family for part in self.arm.all_parts}
        try:
            model = build(variable_size=bool(families & {"resolution", "auto"}))
        except InputError:
            if "auto" not in families:
                raise
            model = build(variable_size=False)
        task.compile_model(model, settings)
        return Assembly(self.arm, settings, self._study.loaded, data, model, cache)

    def config(self) -> Record:
        read = {name: identity.file_digest(name) for p in self.arm.all_parts for name in p.files}
        return {
            "settings": identity.described(self.settings, RunSettings),
            **self._study.identity,
            "file_fingerprints": read,
        }
