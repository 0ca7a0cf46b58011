"""Every example in the manual and in scripts/examples runs, and learns what it claims to."""

import functools
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

import deepclo_tf as clo
from deepclo_tf.cli import main
from tests import toys

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
# Their commands are the measurements themselves, which take hours and need the published data.
MEASUREMENTS = {"results.md", "performance.md", "papers.md"}
BRIEFLY = {
    "compare": ["--steps", "10", "--batch-size", "16", "--seeds", "1"],
    "finetune": ["--steps", "3", "--rounds", "1"],
    "audit": ["--backbone", "pixels"],
}
# Only the README fine-tunes the default network, which takes a minute.
SMALL = {"backbone": "pixels", "model": "resnet18"}


def examples_of(page):
    """Yield each Python block, and the arguments of each `deepclo` command, in order."""
    for kind, block in re.findall(r"(?s)```(\w*)\n(.*?)```", page.read_text(encoding="utf-8")):
        if kind == "python":
            yield block
        elif kind == "sh" and page.name not in MEASUREMENTS:
            for line in re.findall(r"(?m)^deepclo (.*)", block.replace("\\\n", "")):
                yield shlex.split(line, comments=True)


def accuracy(model, images, labels):
    return np.mean(model.predict(images, verbose=0).argmax(axis=1) == labels)


def check_own_curriculum(names):
    assert accuracy(names["model"], names["train"].images[:], names["train"].labels) > 0.9
    assert (names["summary"].metric, len(names["summary"].arms)) == ("accuracy", 4)
    assert all(arm.score > 0.5 for arm in names["summary"].arms)


def check_course(names):
    assert names["history"].course.step == 3 * 41  # 1,294 rows
    assert names["course"].step == 100
    assert len(names["fitness"].decisions) >= 3
    assert accuracy(names["model"], *names["held_out"]) > 0.9


def check_finetune(names):
    assert names["history"].history["accuracy"][-1] > 0.85
    fresh = clo.models.build("resnet18", weights="pretrained", **names["task"])
    before, after = ([w for w in m.get_weights() if w.ndim == 4] for m in (fresh, names["model"]))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.array_equal(before[-1], after[-1])


def check_audit(names):
    found = names["found"]
    assert found.flagged[:30].sum() >= 27
    assert found.flagged[30:].mean() < 0.01


def check_export(names):
    command = [sys.executable, "deploy/classify.py", min(Path("new_photos").iterdir())]
    assert ",one," in subprocess.check_output(command, text=True)


def check_readme(names):
    assert names["history"].course.step == names["history"].course.steps
    assert names["decisions"][0].measure == "mi"


def check_deep_clo(names):
    history = names["history"]
    assert history.course.costs["baseline"].steps == history.course.steps
    assert history.fitness.decisions[0].omega == pytest.approx(1, abs=0.2)
    assert names["fitness"].decisions
    assert next(iter(names["short_first"])).numpy().tolist() == [b"fine", b"not good at all"]


CHECKS = {
    "README.md": check_readme,
    "docs/deep-clo.md": check_deep_clo,
    "docs/own-curriculum.md": check_own_curriculum,
    "docs/course.md": check_course,
    "docs/finetune.md": check_finetune,
    "docs/audit.md": check_audit,
    "docs/runs.md": check_export,
}
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.mark.parametrize(
    "page", [page.relative_to(ROOT).as_posix() for page in PAGES if any(examples_of(page))]
)
def test_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.lay_out_photos(tmp_path, 60)
    keras.utils.set_random_seed(0)
    briefly = dict(BRIEFLY)
    if page != "README.md":
        briefly["finetune"] = [*BRIEFLY["finetune"], *(f"--{k}={v}" for k, v in SMALL.items())]
    monkeypatch.setattr(clo, "compare", functools.partial(clo.compare, seeds=2))
    monkeypatch.setattr(
        clo, "finetune", functools.partial(clo.finetune, steps=3, rounds=1, **SMALL)
    )
    names = {"__name__": "page"}
    for example in examples_of(ROOT / page):
        if isinstance(example, str) and (module := re.match(r"# (\w+)\.py\n", example)):
            Path(f"{module[1]}.py").write_text(example, encoding="utf-8")
        elif isinstance(example, str):
            exec(example, names)
        else:
            assert main([*example, *briefly.get(example[0], [])]) == 0, example
    if page in CHECKS:
        CHECKS[page](names)


@pytest.mark.parametrize("script", sorted(path.name for path in ROOT.glob("scripts/examples/*.py")))
def test_a_script_gains_its_curriculum_by_one_line(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toys.lay_out_photos(tmp_path, 130)
    path = ROOT / "scripts/examples" / script
    assert len(re.findall(r"(?m)^.*\bclo\.", path.read_text(encoding="utf-8"))) == 1
    names = runpy.run_path(str(path))
    history = names["history"]
    epoch = sum(1 for _ in names["train_ds"]) if "train_ds" in names else 45  # 1,437 rows
    assert (history.epoch, history.course.step) == (list(range(10)), 10 * epoch)
    assert history.history["val_accuracy"][-1] > 0.85
