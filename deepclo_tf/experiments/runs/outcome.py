"""What a run leaves in its folder when training ends. `result.json` is written last."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from deepclo_tf.costs import PURPOSES, Cost
from deepclo_tf.experiments import metrics, records
from deepclo_tf.experiments.records import Record, RunFolder
from deepclo_tf.experiments.runs import fixres, task
from deepclo_tf.experiments.runs.assembly import Assembly
from deepclo_tf.experiments.runs.score_sources import write_suspects
from deepclo_tf.experiments.runs.settings import RunSettings
from deepclo_tf.experiments.runs.trainer import Trainer


def write(
    folder: RunFolder, assembly: Assembly, trainer: Trainer, positive: int | None, is_trial: bool
) -> None:
    course, data, settings = assembly.course, assembly.data, assembly.settings
    model, has_diverged = assembly.model, trainer.monitor.has_diverged
    if assembly.fixres_steps and not has_diverged:
        model = fixres.fine_tuned(assembly)
    result = _unfinished(settings, course.costs, trainer.seconds()) | {
        "stability": trainer.monitor.stability,
        "groups": course.groups,
        "explanation": course.explanation,
        "never_served": course.never_served,
    }
    if fitness := trainer.fitness:
        result["decisions"] = [dataclasses.asdict(decision) for decision in fitness.decisions]
        result["tolerance"] = fitness._tolerance
    records.write_arrays(folder / "served.npz", trainer.served.arrays())
    if course.scores is not None and course.scores._is_loss:
        write_suspects(folder / "suspects.csv", course.scores, data)

    predictor = task.Predictor(model, task.preprocessing(settings))
    splits = {"validation": data.validation} | ({} if is_trial else {"test": data.test})
    predicted = {name: predictor.probabilities(split) for name, split in splits.items() if split}
    if not has_diverged and all(np.isfinite(each).all() for each in predicted.values()):
        result["status"] = "finished"
        for name, probabilities in predicted.items():
            labels = getattr(data, name).labels
            result[name] = metrics.evaluate(labels, probabilities, positive_class=positive)
        if not is_trial:
            arrays = {"labels": data.test.labels, "probabilities": predicted["test"]}
            records.write_arrays(folder / "predictions.npz", arrays)
            task.save_model(model, folder / "model.keras")
    records.write_json(folder / "result.json", result)


def write_early_divergence(folder: RunFolder, settings: RunSettings, seconds: float) -> None:
    """Record a run whose teacher or baseline diverged before its own first step."""
    records.write_lines(folder / "history.jsonl", [])
    costs = {purpose: Cost() for purpose in PURPOSES}
    records.write_json(folder / "result.json", _unfinished(settings, costs, seconds))


def _unfinished(settings: RunSettings, costs: Mapping[str, Cost], seconds: float) -> Record:
    return {
        "status": "diverged",
        "curriculum": settings.curriculum,
        "seed": settings.seed,
        "steps": costs["training"].steps,
        "total_steps": sum(cost.steps for cost in costs.values()),
        "examples_forwarded": sum(cost.examples for cost in costs.values()),
        "seconds": seconds,
        "costs": {purpose: dataclasses.asdict(cost) for purpose, cost in costs.items()},
        "validation": None,
        "test": None,
        "decisions": [],
        "tolerance": None,
        "stability": [],
        "groups": None,
        "explanation": [],
        "never_served": None,
    }
