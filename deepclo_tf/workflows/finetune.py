"""From labelled images to a finished model: audit, try a few recipes, and train the best on all."""

import dataclasses
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf import digests, files, migrations, text
from deepclo_tf.datasets import Data
from deepclo_tf.datasets.leaks import Learnt
from deepclo_tf.datasets.prepare import fingerprint
from deepclo_tf.errors import InputError
from deepclo_tf.finetuning.candidates import Candidate, candidates_for, model_and_weights
from deepclo_tf.finetuning.contest import Contest
from deepclo_tf.finetuning.lessons import Lesson, Material
from deepclo_tf.finetuning.standings import Fit
from deepclo_tf.models import features
from deepclo_tf.recipes import fingerprints, images
from deepclo_tf.recipes.options import checked, described
from deepclo_tf.recipes.settings import FinetuneSettings, RunSettings, Settings
from deepclo_tf.recipes.study import fresh_session
from deepclo_tf.recipes.task import Task
from deepclo_tf.runs import cluster, identity, outputs, records, repairs, sources, splits
from deepclo_tf.runs.records import Record, RunFolder
from deepclo_tf.workflows import lineage, train
from deepclo_tf.workflows.folders import output_folder
from deepclo_tf.workflows.report import Trained


def finetune(
    data: Any,
    *,
    model: Any = None,
    out: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Trained:
    """Repair the labels, try a few recipes on held-out images, and train the best on everything.

    Calling it again resumes. It resets Keras's global session and seeds.

    Args:
        data: as for `datasets.load`, such as a folder with a folder of photos for each class.
        model: a pretrained model's name, such as "mobilenet_v3_large", a checkpoint, or a trained
            model as `models.build` takes it. The candidates are then recipes for that network. By
            default they are a head on frozen DINOv2, and fine-tuning of MobileNetV3-large.
        out: the run's folder. By default, one under `runs/`.
        settings: any other flag of `deepclo finetune`, such as `image_size=224`.

    Returns:
        The run, for `evaluate`, `predict` and `export`.
    """
    started = time.monotonic()
    given = checked(FinetuneSettings, {"data": data, "model": model} | settings)
    if given.data is None:
        raise InputError("Give the images to learn from, as in: deepclo finetune --data photos/")
    out = output_folder(out, "finetune", given, FinetuneSettings)

    stored = identity.stored(out, "config.json")
    if migrations.was_a_preset(stored, vars(given)):
        preset = migrations.preset_settings(vars(given), *model_and_weights(given))
        result = train.train(checked(RunSettings, preset), out)
        return Trained.with_page(out) if RunFolder(out).is_over else Trained(out, result)

    with cluster.joined(out) as folder, fresh_session(given.precision):
        _finetune(given, RunFolder(folder), started)
        if folder != out:  # Only the chief of a cluster writes into it.
            return Trained(out, RunFolder(folder).result())
    return Trained.with_page(out)


def _finetune(settings: FinetuneSettings, folder: RunFolder, started: float) -> None:
    stored = identity.stored(folder.path, "config.json")
    sources.check_present(stored, vars(settings))
    earlier = lineage.earlier_run(settings)
    if earlier and settings.image_size is None:
        settings = dataclasses.replace(settings, image_size=earlier.config()["image_shape"][:2])
    learnt = lineage.learnt_by(earlier, settings.data) if earlier else {}
    loaded = images.load(settings, migrations.rules_of(stored), learnt)
    if earlier and learnt is None and not loaded.has_own_test:
        raise lineage.unknown_training(earlier)

    material = Material(loaded, settings)
    known = earlier.config()["class_names"] if earlier else None
    candidates = candidates_for(settings, loaded.image_shape, loaded.class_names, known)
    config = _config(settings, loaded, material, candidates)
    cluster.check_agreement(fingerprints.essence(config))
    contest = Contest(candidates, material, settings, folder, started)

    with files.locked(folder.path):
        if stored := identity.stored(folder.path, "config.json"):
            identity.check_same(folder.path, stored, config)
            identity.check_comparable(folder.path, stored, config)
        if folder.is_over:
            if folder.result()["test"] and (folder / "split.npz").exists():
                folder.check_model()  # Only the chief of a cluster holds it.
            return
        outputs.claim(folder, stored | config)
        _announce(material, candidates)

        training = material.lesson(np.arange(material.num_training))
        for candidate in candidates:
            contest.enter(candidate, training)
        contest.replay()

        everything = material.lesson(np.arange(material.num_usable))
        task, final = contest.finish(everything)

        leader = contest.standings.leader
        folder.write_history(contest.standings.tried[leader].history if leader else [])
        with records.receipt_of(folder.path).replacing(records.FINAL_FILES) as drafts:
            result = contest.summary(final, has_model=bool(task))
            result |= _of_labels(material, everything)
            if task and final:
                _draft(drafts, task, final, material, everything, learnt or {})
                result["model_sha256"] = digests.of_file(drafts / "model.keras")
            records.write_json(drafts / "result.json", result)
        contest.clear()


def _config(
    settings: FinetuneSettings, loaded: Data, material: Material, candidates: list[Candidate]
) -> Record:
    """Return the run's identity: its settings, and the hashes of all that it depends on."""
    network = candidates[0].network
    model = network.name if network.checkpoint else lambda **_: network.make()
    hashed = Settings(model=model, weights="random", augment=settings.augment)
    hashes = fingerprints.of_recipe(hashed, loaded)
    paths = (each for each in (settings.model, settings.weights) if isinstance(each, str))
    checkpoints = filter(None, (each.network.checkpoint for each in candidates))
    hashes["details"]["the model's file or weights"] = digests.digest(
        [
            *map(digests.of_file, map(os.path.expanduser, paths)),
            *map(features.identity, checkpoints),
        ]
    )
    resolved = dataclasses.replace(settings, batch_size=material.batch_size)
    return hashes | {
        "settings": described(resolved, FinetuneSettings) | {"curriculum": None},
        "data_fingerprint": fingerprint(loaded),
        "class_names": loaded.class_names,
        "image_shape": loaded.image_shape,
        "rules": migrations.Rules().number,
    }


def _announce(material: Material, candidates: list[Candidate]) -> None:
    tested = len(material.splits["test"])
    plan = []
    if material.backbone:
        plan.append(f"Audit the labels with {material.backbone}, and repair them.")
    names = "; ".join(each.name for each in candidates)
    plan.append(f"Train on {material.num_training:,} images: {names}.")
    if len(candidates) > 1:
        plan.append(f"Choose on {len(material.splits['validation']):,} validation images.")
    if material.data.has_own_test:
        plan.append(f"Train again on {material.num_usable:,} images, and test on your {tested:,}.")
    else:
        plan.append(f"Test on {tested:,} others, and train again on all {material.num_usable:,}.")
    for number, line in enumerate(plan, 1):
        print(text.paragraph(f"{number}. {line}"), file=sys.stderr)


def _of_labels(material: Material, everything: Lesson) -> Record:
    record: Record = {"repaired_labels": {"validation": 0, "test": 0}}
    if audit := everything.audit:
        shares = material.wrong_shares(audit)
        record["audit"] = {
            "backbone": material.backbone,
            "wrong_share": audit.wrong_share,
            "is_reliable": audit.is_reliable,
            "probe_accuracy": None,
            **{name: {"wrong_share": share} for name, share in shares.items()},
        }
    return record


def _draft(
    drafts: Path, task: Task, final: Fit, material: Material, everything: Lesson, learnt: Learnt
) -> None:
    """Write the model, and what `evaluate` and the run's page read."""
    assert final.test is not None
    task.save(drafts)
    outputs.draft_predictions(drafts, material.splits["test"], final.test)
    if everything.audit:
        repairs.draft(drafts, everything.split, everything.audit.posteriors)
    trained = material.splits.keys() - ({"test"} if material.data.has_own_test else set())
    records.write_arrays(drafts / splits.FILE, splits.record(material.splits, learnt, trained))
