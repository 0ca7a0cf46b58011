"""The files of run folders and comparison folders.

`config.json` has the `settings` with every default filled in, `class_names`, `image_shape`, and the
hashes that recognise the run: `data_fingerprint`, `model_fingerprint`, `file_fingerprints` and
`details`. `sources` gives the `kind` of each source of data (`folder`, `file`, `tfds`, `digits` or
`memory`), and any absolute `path` and path `from_here`. `rules` is 4.

A line of `history.jsonl` has `step`, `executed_steps`, `seconds`, `loss` (the mean since the last
line), `learning_rate`, and `omega` if fitness is checked. `val_loss` and `val_accuracy` are read on
up to 2,000 validation images for some lines, and are `null` in the others.

`result.json` has these fields:

- `status` is `finished` or `diverged`. A diverged run has no model or predictions, and its
  `validation` and `test` are `null`.
- `curriculum`, `seed`, `augment` and `device` are as run.
- `steps` are the gradient steps that the final model kept. `total_steps`, `examples_forwarded` and
  `seconds` are all-in, from building the model to the last step.
- `costs` has `steps`, `examples` and `seconds` for each of `training`, `scoring`, `teacher`,
  `baseline` (measuring β) and `discarded`.
- `validation` and `test` hold the metrics. A tuning trial never reads the test set, so its `test`
  is `null`.
- `model_sha256` is the hash of `model.keras`. A run of version 1 has none, so its model can be
  swapped unnoticed.
- `decisions` has each fitness check's `step`, `measure`, `loss`, `baseline`, `omega` and `signal`.
  `tolerance` is theirs, or `null`.
- `stability` has each reading of H(T|X), as `step`, `entropy`, `classes` and `starts_stage`.
  `groups` are LGL's classes by stage, or `null`.
- `explanation` is what the curriculum found and chose, as sentences for people to read.
- `audit`, if the arm used one, has its `backbone`, `wrong_share` and `is_reliable`, and as
  `probe_accuracy` and `probe_interval` the test accuracy of the audit's classifier alone. Its
  `validation` and `test` each hold that split's estimated `wrong_share`.
- `repaired_labels` counts the validation and test labels that a model had repaired. Both are 0,
  unless an earlier release began the run.
- `never_served` counts, by class, the training examples that no step saw.

In a run of `finetune`, the history is the winner's on the training split. `steps` are the saved
model's, and those of the candidates count as `discarded`. It has these further fields:

- `candidates` has, for each that was tried, its `name`, its `steps`, whether it `stopped_early`,
  and its `validation` score by `choice_metric`. That is over both folds if it was tried twice, and
  `null` if it diverged.
- `winner` names the one that was chosen, and `trained_on` counts the saved model's images.
- If `is_score_of_saved_model` is false, `test` and `predictions.npz` are of the winner as it was
  trained on `scored_model_trained_on` images.

The `.npz` files hold these arrays:

- `predictions.npz` has the test set's `labels` (N,), `probabilities` (N, classes) and `objects`
  (N,), a number for the object that each image shows.
- `split.npz` has, for each of `train`, `validation`, `test` and `unlabelled`, its rows in the
  source, as `train_ids`, and for a folder their paths, as `train_files`.
  `learnt_<height>x<width>x<channels>` holds a 64-bit digest of each image that the run trained on
  at that shape, or that a run which it went on from did. `earlier_…` holds the latter alone, and
  `chosen_…` the validation images.
- `mistakes.npz` has the `rows` in `predictions.npz`, and `thumbnails` as data URIs.
- `repairs.npz` has `ids`, any `files`, the `labels` as given, `suggested`, `confidence`, and
  `thumbnails` of the first 120. `labelled` counts the labels that were audited.
- `served.npz` has `steps` (S,), the first `images` of each batch in served order, as uint8
  thumbnails (S, n, h, w, c), and their `labels` (S, n).

`comparison.json` has the `settings` that all arms share, `data_fingerprint`, `sources`,
`class_names`, `arms` (`shuffle` first), `seeds` (a list), `budgets` (other step counts of the
baseline), `metric`, and the `learning_rates` tried (empty without tuning). For your own compiled
model, it also has its `metrics` and their `scale`.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from deepclo_tf import digests, files
from deepclo_tf.errors import InputError
from deepclo_tf.receipts import Receipt

FORMAT_VERSION = 2
BASELINE = "shuffle"
WEIGHTED_BASELINE = "shuffle:weighted"

HISTORY = "history.jsonl"
# What a run leaves when it ends. The result comes last, since it says that the run is over.
FINAL_FILES = (
    "model.keras",
    "model.weights.h5",
    "mistakes.npz",
    "predictions.npz",
    "repairs.npz",
    "served.npz",
    "split.npz",
    "suspects.csv",
    "result.json",
)
EVERY_FILE = (
    *("config.json", "comparison.json", HISTORY, "scores.npz", "checkpoint.npz"),
    "candidates.npz",
    *FINAL_FILES,
    *("summary.csv", "report.csv", "report.html"),
)

Record = dict[str, Any]


def receipt_of(folder: Path) -> Receipt:
    """Return the receipt of a run's or a comparison's folder, which also covers its report."""
    return Receipt(folder, "run")


def write_json(path: Path, record: Record) -> None:
    with files.open_replacing(path) as file:
        file.write(json.dumps(_versioned(record), indent=2) + "\n")


def write_lines(path: Path, records: list[Record]) -> None:
    with files.open_replacing(path) as file:
        file.writelines(json.dumps(_versioned(record)) + "\n" for record in records)


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with files.open_replacing(path, "wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)


def read_json(path: Path) -> Record:
    with files.reading(path):
        return _checked(json.loads(path.read_bytes()), path)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with files.reading(path), np.load(path, allow_pickle=False) as archive:
        return _checked(dict(archive), path)


@dataclass(frozen=True)
class RunFolder:
    """One run. It is over, finished or diverged, once `result.json` exists."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def is_over(self) -> bool:
        return (self / "result.json").exists()

    def config(self) -> Record:
        return read_json(self / "config.json")

    def result(self) -> Record:
        return read_json(self / "result.json")

    def history(self) -> list[Record]:
        path = self / HISTORY
        with files.reading(path):
            return [_checked(json.loads(line), path) for line in path.read_bytes().splitlines()]

    def write_history(self, lines: list[Record]) -> None:
        with receipt_of(self.path).replacing([HISTORY]) as drafts:
            write_lines(drafts / HISTORY, lines)

    def check_model(self) -> None:
        """Refuse a `model.keras` that is missing, or is not the one that the result is about."""
        model = self / "model.keras"
        if self.result().get("has_model") is False:
            raise InputError(
                f"The run in {self.path} kept no model, because of --no-save-models. To get one, "
                "train its arm again with deepclo train."
            )
        if not model.is_file():
            raise InputError(f"{model} is missing. Put it back, or train again in another folder.")
        saved = self.result().get("model_sha256")
        if saved and saved != digests.of_file(model):
            raise InputError(
                f"{model} is not the model that the run saved, so its scores and classes may not "
                "hold. Put the run's own back. To go on from another model, give that as --model "
                "to train or finetune."
            )


@dataclass(frozen=True)
class ComparisonFolder:
    """`comparison.json`, and a run for each arm and seed."""

    path: Path

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def plan(self) -> Record:
        return read_json(self / "comparison.json")

    def run(self, arm: str, seed: int) -> RunFolder:
        return RunFolder(self.path / "runs" / _slug(arm) / f"seed-{seed}")

    def trial(self, arm: str, learning_rate: float) -> RunFolder:
        return RunFolder(self.path / "tuning" / _slug(arm) / f"rate-{learning_rate!r}")


def baseline_at(steps: int) -> str:
    """Return the name of the baseline's arm with another budget."""
    return f"{BASELINE},steps={steps}"


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _versioned(record: Record) -> Record:
    return plain(record | {"format_version": FORMAT_VERSION})


def _checked(record: Any, path: Path) -> Any:
    if not int(record["format_version"]) <= FORMAT_VERSION:
        raise InputError(f"{path} is from a newer release. Upgrade deepclo_tf to read it.")
    return record


def _slug(arm: str) -> str:
    """Return a folder name that is safe on any system and that no other arm has."""
    readable = re.sub(r"[^a-z0-9]+", "-", arm.lower()).strip("-")[:60]
    return arm if arm == readable else f"{readable}-{digests.of_bytes([arm.encode()])[:6]}"
