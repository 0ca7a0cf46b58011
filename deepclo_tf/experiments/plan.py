"""What a comparison asks for, and how it joins what its folder already holds."""

import re

import numpy as np

from deepclo_tf.errors import InputError, one_of
from deepclo_tf.experiments import metrics, records
from deepclo_tf.experiments.records import BASELINE, WEIGHTED_BASELINE, ComparisonFolder, Record
from deepclo_tf.experiments.runs import arms, identity
from deepclo_tf.experiments.runs.settings import ComparisonSettings, Settings
from deepclo_tf.experiments.runs.study import Study

DEFAULT_ARMS = ("auto", "syllabus:mi", "pacing:entropy", "select:learnable")
# Classes are skewed if the largest is more than this many times the smallest.
_SKEW = 2


def requested(settings: ComparisonSettings, study: Study, folder: ComparisonFolder) -> Record:
    """Return the plan of this command alone, having checked that it may share the folder."""
    stored = _stored(folder)
    sizes = np.bincount(study.prepared(0).train.labels)
    is_skewed = sizes.max() > _SKEW * sizes.min()
    usual = "balanced_accuracy" if is_skewed else "accuracy"
    metric = (settings.metric or stored.get("metric", usual)).replace("-", "_")
    named = settings.curricula or stored.get("arms", DEFAULT_ARMS)
    baselines = [BASELINE, WEIGHTED_BASELINE] if is_skewed else [BASELINE]
    plan = {
        "settings": identity.described(settings, Settings),
        **study.identity,
        "arms": list(dict.fromkeys([*baselines, *(arms.parse(text).name for text in named)])),
        "seeds": list(range(settings.seeds)),
        "budgets": sorted(set(settings.budgets) - {settings.steps}),
        "metric": one_of("metric", metric, metrics.DECIDING),
        "learning_rates": sorted(set(settings.learning_rates)),
    }
    _check_joins(folder, stored, plan)
    return plan


def record(plan: Record, folder: ComparisonFolder) -> None:
    """Add the plan's arms, seeds and budgets to the folder's."""
    with records.locked(folder.path, wait=True):
        stored = _stored(folder)
        _check_joins(folder, stored, plan)
        joined = {"arms": list(dict.fromkeys(stored.get("arms", []) + plan["arms"]))}
        joined |= {key: sorted({*stored.get(key, ()), *plan[key]}) for key in ("seeds", "budgets")}
        records.write_json(folder / "comparison.json", plan | joined)


def share(shard: str | None) -> slice:
    """Return the runs of shard `i/n`. Shards count from 0 or from 1, since 0 and n are the same.

    >>> list(range(7))[share("1/3")], list(range(7))[share("3/3")]
    ([1, 4], [0, 3, 6])
    """
    match = re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", shard or "0/1")
    index, count = map(int, match.groups()) if match else (0, 0)
    if not index <= count > 0:
        raise InputError(f"shard must be i/n with i from 1 to n, such as 2/4; received {shard!r}.")
    return slice(index % count, None, count)


def _stored(folder: ComparisonFolder) -> Record:
    identity.check_unused(folder.path, "comparison.json")
    return folder.plan() if (folder / "comparison.json").exists() else {}


def _check_joins(folder: ComparisonFolder, stored: Record, plan: Record) -> None:
    def with_rules(each: Record) -> Record:
        rules = {key: each[key] for key in ("metric", "learning_rates")}
        return each | {"settings": each["settings"] | rules}

    if stored:
        identity.check_same(folder.path, with_rules(stored), with_rules(plan))
