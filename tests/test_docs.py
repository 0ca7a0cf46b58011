"""The pages that are whole programs run, and learn what they claim to."""

import re
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

import deepclo_tf as clo


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run(page, blocks=None):
        source = (Path(__file__).parents[1] / "docs" / page).read_text(encoding="utf-8")
        monkeypatch.chdir(tmp_path)
        keras.utils.set_random_seed(0)
        names = {"__name__": "page"}
        for block in re.findall(r"```python\n(.*?)```", source, re.DOTALL)[:blocks]:
            exec(block, names)
        return names

    return run


def test_a_curriculum_of_ones_own(run):
    names = run("own-curriculum.md", 2)
    assert names["course"].step == 150
    assert names["model"].evaluate(names["train"].images[:], names["train"].labels)[1] > 0.9


def test_a_text_model_and_a_regression(run):
    names = run("other-tasks.md", 2)
    assert names["classifier"].evaluate(names["tokens"], names["moods"] == "good")[1] == 1
    # Least squares leaves 0.48 of the variance, and the mean alone all of it.
    assert names["regressor"].evaluate(names["table"], names["progression"])[0] < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "metric", "arms", "low", "high"),
    [("own-curriculum.md", "accuracy", 4, 0.5, 1), ("other-tasks.md", "mae", 2, 0.4, 0.75)],
)
def test_their_comparisons(run, page, metric, arms, low, high):
    summary = run(page)["summary"]
    assert (summary.metric, len(summary.arms)) == (metric, arms)
    assert all(low < arm.score <= high for arm in summary.arms)


@pytest.mark.slow
def test_two_phase_transfer_learning(run):
    names = run("transfer-learning.md")
    assert names["course"].step == 100
    assert int(np.array(names["model"].optimizer.iterations)) == 70
    assert names["accuracy"] > 0.85
    fresh = clo.models.build(
        "resnet18", input_shape=(32, 32, 1), num_classes=10, weights="pretrained"
    )
    first_kernels = (
        next(w for w in m.get_weights() if w.ndim == 4) for m in (fresh, names["model"])
    )
    assert not np.allclose(*first_kernels)


def test_the_table_of_relabel_is_that_of_the_committed_summaries():
    root = Path(__file__).parents[1]
    table = runpy.run_path(str(root / "scripts/benchmark/relabel_table.py"))["table"]()
    assert table.count("\n") > 2
    assert table in (root / "docs/audit.md").read_text(encoding="utf-8")
