"""`finetune`: its audit, its choice among candidates, and the model that it saves."""

import json
import time
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import deepclo_tf as clo
from deepclo_tf import cli
from deepclo_tf.datasets import Split
from deepclo_tf.finetuning import contest, lessons
from deepclo_tf.finetuning.balancing import is_worth_balancing
from deepclo_tf.finetuning.candidates import Candidate
from deepclo_tf.finetuning.contest import Contest
from deepclo_tf.finetuning.racing import is_clearly_behind
from deepclo_tf.finetuning.standings import Fit, Standings
from deepclo_tf.models.heads import for_classes
from deepclo_tf.runs.progress import Progress
from tests import toys
from tests.runs import runs

IMAGES, LABELS = toys.task(600)
HEAD = {"model": f"{__name__}:wide", "head_only": True}
# Its frozen features are all but blank, so only training every layer can tell the classes apart.
TUNED = {"model": f"{__name__}:narrow", "steps": 60, "learning_rate": 0.05, "repair": False}


def wide(input_shape, num_classes, units=32):
    stack = [keras.Input(input_shape), keras.layers.Rescaling(1 / 255), keras.layers.Flatten()]
    return keras.Sequential([*stack, keras.layers.Dense(units), keras.layers.Dense(num_classes)])


def narrow(input_shape, num_classes):
    model = wide(input_shape, num_classes, units=8)
    model.layers[-2].kernel.assign(np.zeros(model.layers[-2].kernel.shape, "float32"))
    return model


def arrays(labels=LABELS, images=IMAGES):
    return {"x_train": images, "y_train": labels}


def with_test(labels=LABELS):
    return arrays(labels[:480], IMAGES[:480]) | {"x_test": IMAGES[480:], "y_test": labels[480:]}


def accuracy(run, images=IMAGES, labels=LABELS):
    return np.mean(clo.predict(run, images).probabilities.argmax(axis=1) == labels)


def split_of(run):
    return dict(np.load(run.folder / "split.npz"))


def test_wrong_labels_are_repaired_and_the_score_against_them_has_a_caveat(tmp_path):
    data = arrays(toys.mislabelled(LABELS, 0.3))
    run = clo.finetune(data, out=tmp_path, **HEAD)
    assert accuracy(run) > 0.98
    score = run.result["test"]["accuracy"]
    assert 0.6 < score < 0.8
    assert run.result["audit"]["test"]["wrong_share"] == pytest.approx(1 - score, abs=0.03)
    assert "understate" in str(run)
    repaired = np.load(tmp_path / "repairs.npz")
    assert sorted(repaired["ids"]) == np.flatnonzero(data["y_train"] != LABELS).tolist()
    assert clo.finetune(data, out=tmp_path, **HEAD).result == run.result


def test_without_repairs_the_head_learns_the_labels_as_given(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.where((LABELS == 0) & (rng.random(600) < 0.3), 1, LABELS)
    shares = []
    for repair in (True, False):
        run = clo.finetune(arrays(labels), out=tmp_path / str(repair), repair=repair, **HEAD)
        shares.append(clo.predict(run, IMAGES[LABELS == 0]).probabilities[:, 1].mean())
    assert shares == pytest.approx([0, 0.3], abs=0.06)


def test_the_saved_model_trains_on_a_drawn_test_split_and_the_score_is_the_held_out_ones(tmp_path):
    """Only a model that has seen the test images can know their random labels."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (120, 12, 12, 1), "uint8")
    labels = np.arange(120) % 2
    model = {"model": lambda **task: wide(**task, units=200), "repair": False}
    run = clo.finetune(arrays(labels, images), out=tmp_path, **HEAD | model)
    tested = split_of(run)["test_ids"]
    assert run.result["test"]["accuracy"] < 0.7
    assert accuracy(run, images[tested], labels[tested]) > 0.85
    assert (run.result["trained_on"], run.result["is_score_of_saved_model"]) == (120, False)
    with pytest.raises(clo.InputError, match="trained on"):
        clo.evaluate(run, arrays(labels, images))


def test_a_test_split_of_the_users_has_no_say_in_the_model_that_it_scores(tmp_path):
    noisy = toys.mislabelled(LABELS, 0.2)
    other = np.concatenate([noisy[:480], np.zeros(120, int)])
    one, another = (
        clo.finetune(with_test(labels), out=tmp_path / str(at), **HEAD)
        for at, labels in enumerate([noisy, other])
    )
    # The labels say which images are frames of one object, and so reorder the sums.
    for ours, theirs in zip(runs.weights(one.folder), runs.weights(another.folder), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert one.result["test"]["accuracy"] == accuracy(one, IMAGES[480:], noisy[480:])
    split = split_of(one)
    assert one.result["trained_on"] == len(split["train_ids"]) + len(split["validation_ids"])
    assert one.result["is_score_of_saved_model"]
    assert one.result["audit"]["test"]["wrong_share"] == pytest.approx(0.2, abs=0.08)
    assert another.result["audit"]["test"]["wrong_share"] == 0  # It is of a single class.


def test_a_test_split_that_label_noise_spares_gets_no_caveat(tmp_path):
    run = clo.finetune(arrays(), label_noise=0.3, out=tmp_path, **HEAD)
    assert run.result["test"]["accuracy"] > 0.98
    assert run.result["audit"]["test"]["wrong_share"] == 0
    assert run.result["audit"]["validation"]["wrong_share"] > 0.2


def test_where_the_audit_cannot_judge_it_trains_on_the_given_labels_and_says_so(tmp_path):
    run = clo.finetune(arrays(LABELS[:36], IMAGES[:36]), out=tmp_path, **HEAD)
    assert "could not judge" in " ".join(str(run).split())
    assert accuracy(run) > 0.9


def test_a_rare_class_is_kept_and_nothing_is_tried_after_a_perfect_candidate(tmp_path):
    rows = np.flatnonzero((LABELS > 0) | (np.arange(600) < 36))
    run = clo.finetune(arrays(LABELS[rows], IMAGES[rows]), out=tmp_path, model=HEAD["model"])
    assert run.result["choice_metric"] == "balanced_accuracy"
    assert accuracy(run, IMAGES[LABELS == 0], 0) > 0.9
    assert (len(run.result["candidates"]), run.result["total_steps"]) == (1, 0)


@pytest.mark.parametrize(("distance", "is_worth_it"), [(0.3, False), (2, True), (8, True)])
def test_balancing_is_for_a_rare_class_that_can_be_recognised(distance, is_worth_it):
    # For two normal classes, balancing gives an accuracy of Φ(distance / 2) on each. Beside 95% and
    # 50% without, 0.3 trades 39 points for 6. At 2, it trades 12 points for 18.
    labels = (np.arange(3000) % 20 == 0).astype(int)
    features = np.random.default_rng(0).normal(size=(3000, 8)).astype("float32")
    features[:, 0] += distance * labels
    assert is_worth_balancing(features, labels, np.arange(3000)) == is_worth_it


def test_a_rare_class_that_cannot_be_recognised_is_balanced_only_on_request(tmp_path):
    labels = np.where((LABELS == 0) & (np.arange(600) % 24 == 0), 6, LABELS)
    shares = {}
    for balance in None, True:
        run = clo.finetune(arrays(labels), out=tmp_path / str(balance), balance=balance, **HEAD)
        shares[run.result["choice_metric"]] = accuracy(run, IMAGES[LABELS == 0], 6)
    assert shares["accuracy"] < 0.1 < 0.25 < shares["balanced_accuracy"]


@pytest.mark.parametrize(("won", "winner"), [(3, "first"), (4, "first"), (5, "second")])
def test_a_later_candidate_must_win_more_than_the_four_images_that_it_loses(won, winner):
    material = SimpleNamespace(
        whole=Split(IMAGES[:40], np.zeros(40, int), np.arange(40)),
        rows={"validation": slice(40)},
        objects=lambda rows: rows,
        data=SimpleNamespace(class_names=["right", "wrong"]),
    )
    standings = Standings(material, is_balanced=False)
    for name, wrong in ("first", np.arange(won)), ("second", np.arange(36, 40)):
        standings.tried[name] = Fit(0, validation=np.eye(2)[1 * np.isin(np.arange(40), wrong)])
    assert standings.leader == winner


def test_a_close_contest_is_replayed_on_other_objects_and_resumes(tmp_path, monkeypatch):
    """After one small step, fine-tuning is as good as the blank head."""
    options = TUNED | {"steps": 2, "learning_rate": 1e-9}
    data = arrays() | {"groups": np.arange(600) // 4}
    learnt = []
    lesson = lessons.Material.lesson

    def spy(material, rows):
        learnt.append(set(material.whole.groups[rows]))
        return lesson(material, rows)

    def in_a_day(*arguments):
        days.append(86_400)
        return predict(*arguments)

    days, predict, clock = [], contest._probabilities, time.perf_counter
    monkeypatch.setattr(lessons.Material, "lesson", spy)
    monkeypatch.setattr(contest, "_probabilities", in_a_day)
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + sum(days))
    run = clo.finetune(data, out=tmp_path / "run", **options)
    assert run.result["seconds"] // 86_400 == len(days) > 2  # Every prediction is charged.
    first, second, everything = learnt
    split = split_of(run)
    validation, test = (set(split[f"{name}_ids"] // 4) for name in ("validation", "test"))
    assert len(second - first) == len(validation)
    assert len(everything - first - second) == len(test)
    assert 0.25 < len(first - second) / len(first) < 0.4
    tried = sum(each["steps"] for each in run.result["candidates"])
    assert tried < run.result["costs"]["discarded"]["steps"] <= 2 * tried

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(Contest, "finish", lambda *_: 1 / 0)
        clo.finetune(data, out=tmp_path / "cut", **options)
    monkeypatch.setattr(Contest, "_fit", None)  # No candidate is tried again.
    resumed = clo.finetune(data, out=tmp_path / "cut", **options)
    for key in "candidates", "winner", "total_steps", "test":
        assert resumed.result[key] == run.result[key]


def test_groups_reviewed_rows_and_unlabelled_images_reach_the_audit(tmp_path, monkeypatch):
    np.savez(tmp_path / "data.npz", **arrays())
    status = {0: "reviewed", 1: "repaired"}
    rows = (
        f"{row},{'' if row >= 500 else label},{row // 5},{status.get(row % 5, '') * (row < 500)}"
        for row, label in enumerate(LABELS)
    )
    (tmp_path / "labels.csv").write_text("\n".join(["id,label,group,label_status", *rows]))
    audited = []
    audit = lessons.audit_features
    monkeypatch.setattr(lessons, "audit_features", lambda *a: audited.append(a[1]) or audit(*a))

    data = {"data": tmp_path / "data.npz", "labels": tmp_path / "labels.csv"}
    run = clo.finetune(out=tmp_path / "run", **data, **HEAD)
    training, everything = audited
    assert len(training.labels) == run.result["scored_model_trained_on"] < len(everything.labels)
    assert np.sum(training.labels < 0) == 100
    assert set(np.unique(training.groups, return_counts=True)[1]) == {5}
    assert training.reviewed.sum() == np.sum(training.labels >= 0) / 5
    assert accuracy(run, IMAGES[500:], LABELS[500:]) > 0.98


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": None}, "Give the images"),
        ({"model": "small_cnn"}, "no pretrained weights"),
        ({"model": "mobilenet_v3_larg"}, "mobilenet_v3_large"),
        ({"backbone": "dinov2_smal"}, "dinov2_small"),
        ({"steps": 5}, "head_only"),
        ({"positive_class": "zebra"}, "zebra"),
        ({"data": arrays(LABELS[:6], IMAGES[:6])}, "Too few"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(clo.InputError, match=cause):
        clo.finetune(**{"data": arrays(), "out": tmp_path / "run"} | HEAD | options)
    assert not (tmp_path / "run/config.json").exists()


@pytest.mark.parametrize("wanted", ["abcdef", "bcd", "bcdefa"])
def test_an_earlier_model_goes_on_with_classes_added_or_removed(tmp_path, wanted):
    def named(names, rows):
        numbers = ["abcdef".index(name) for name in names]
        rows = rows[np.isin(LABELS[rows], numbers)]
        labels = np.array([numbers.index(label) for label in LABELS[rows]])
        return arrays(labels, IMAGES[rows]) | {"class_names": list(names)}

    first = clo.finetune(named("abcde", np.arange(480)), out=tmp_path / "first", **HEAD)
    grown = named(wanted, np.arange(600))
    earlier = {"model": first.folder / "model.keras"}
    run = clo.finetune(grown, out=tmp_path / "next", **HEAD | earlier)

    assert clo.predict(run, IMAGES[:1]).class_names == list(wanted)
    assert accuracy(run, grown["x_train"], grown["y_train"]) > 0.98
    for name in ("validation_ids", "test_ids"):
        scored = toys.ids_of(grown["x_train"][split_of(run)[name]])
        assert set(LABELS[scored]) == {"abcdef".index(each) for each in wanted}
        assert ((scored >= 480) | (LABELS[scored] == 5)).all()


def test_a_head_for_other_classes_keeps_the_logits_of_those_that_stay():
    model = wide((4, 4, 1), 3)
    other = for_classes(model, ["a", "b", "c"], ["c", "new", "a"])
    logits = np.array(other(IMAGES[:5]))
    np.testing.assert_allclose(logits[:, [2, 0]], np.array(model(IMAGES[:5]))[:, [0, 2]], atol=1e-6)


@given(lost=st.integers(0, 60), won=st.integers(0, 60), photos=st.integers(1, 5))
@settings(deadline=None, derandomize=True)
def test_a_candidate_is_behind_only_by_more_than_chance_however_many_photos_an_object_has(
    lost, won, photos
):
    deficits = np.repeat([1.0, -1.0, 0.0], [lost, won, 10])
    objects = np.arange(len(deficits))
    is_behind = is_clearly_behind(deficits.repeat(photos), objects.repeat(photos), odds=2)
    assert is_behind == is_clearly_behind(deficits, objects, odds=2)
    chance = stats.binom.sf(lost - 1, lost + won, 0.5)
    if is_behind:
        assert chance < 0.025
    else:
        assert chance > 0.003 or lost <= 2 * won


def test_the_schedule_is_kerass_cosine_decay_and_starts_again_in_each_round():
    rate = Candidate(None, rate=0.01).schedule(200)
    keras_rate = keras.optimizers.schedules.CosineDecay(
        0.0, 180, warmup_target=0.01, warmup_steps=20
    )
    steps = [0, 7, 20, 111, 199]
    expected = [float(keras_rate(step + 0.5)) for step in steps]
    assert [rate(step, 400) for step in steps] == pytest.approx(expected, abs=1e-8)
    assert [rate(200 + step, 400) for step in steps] == pytest.approx(expected, abs=1e-8)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    return clo.finetune(arrays(toys.mislabelled(LABELS, 0.05)), out=out, **TUNED)


def test_fine_tuning_wins_where_the_frozen_features_are_poor(tuned):
    head, *others = tuned.result["candidates"]
    best = max(others, key=lambda each: each["validation"])
    assert head["validation"] < 0.3 < 0.85 < best["validation"]
    assert tuned.result["winner"] == best["name"]
    assert tuned.result["validation"]["accuracy"] == pytest.approx(best["validation"])
    assert accuracy(tuned) > 0.95
    assert tuned.result["total_steps"] == 60 + sum(each["steps"] for each in others)
    assert not list(tuned.folder.glob("c*.npz"))


@pytest.mark.slow
def test_a_run_that_is_cut_in_every_fit_ends_as_an_unbroken_one(tuned, tmp_path, monkeypatch):
    taken = []

    def step(self, step):
        taken.append(step)
        if len(taken) % 47 == 0:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "step", step)
    data = arrays(toys.mislabelled(LABELS, 0.05))
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            clo.finetune(data, out=tmp_path, checkpoint_seconds=0, **TUNED)
    run = clo.finetune(data, out=tmp_path, checkpoint_seconds=0, **TUNED)

    assert len(taken) == tuned.result["total_steps"] + 3
    np.testing.assert_equal(runs.weights(tmp_path), runs.weights(tuned.folder))
    for key in ("candidates", "test", "total_steps"):
        assert run.result[key] == tuned.result[key]


@pytest.mark.slow
def test_a_candidate_that_is_clearly_behind_stops_halfway_under_xla(tmp_path):
    rows = np.flatnonzero((LABELS > 0) | (np.arange(600) < 240))
    data = arrays(toys.mislabelled(LABELS, 0.1)[rows], IMAGES[rows])
    slow = {"steps": 20, "learning_rate": 1e-7, "jit_compile": True}
    run = clo.finetune(data, out=tmp_path, model=HEAD["model"], **slow)
    head, after_head, plain = run.result["candidates"]
    assert (after_head["stopped_early"], after_head["steps"]) == (False, 20)
    assert plain["stopped_early"]
    assert plain["steps"] == pytest.approx(10, abs=1)
    assert run.result["winner"] == head["name"]


@pytest.mark.slow
def test_the_winner_trains_on_everything_for_as_many_rounds_as_gained(tmp_path):
    run = clo.finetune(arrays(), out=tmp_path, rounds=4, **TUNED | {"steps": 8})
    [winner] = [each for each in run.result["candidates"] if each["name"] == run.result["winner"]]
    assert run.result["steps"] == winner["steps"] in (16, 24, 32)


@pytest.mark.slow
def test_a_candidate_that_diverges_loses(tmp_path):
    data = arrays(toys.mislabelled(LABELS, 0.1))
    run = clo.finetune(data, out=tmp_path, model=HEAD["model"], steps=6, learning_rate=1e30)
    assert run.result["winner"] == run.result["candidates"][0]["name"]
    assert accuracy(run) > 0.98


@pytest.mark.slow
def test_by_default_a_head_on_the_audits_features_meets_a_small_network(tmp_path):
    digits = clo.datasets.load("digits", image_size=20).train
    rows = np.flatnonzero(digits.labels < 2)[:80]
    labels = toys.mislabelled(digits.labels[rows], 0.15)
    np.savez(tmp_path / "grey.npz", **arrays(labels, digits.images[rows]))
    flags = ["--data", str(tmp_path / "grey.npz"), "--out", str(tmp_path / "run"), "--steps", "1"]
    assert cli.main(["finetune", *flags, "--batch-size", "4"]) == 0
    result = json.loads((tmp_path / "run/result.json").read_text())
    head, small = result["candidates"]
    assert "dinov2_small" in head["name"] == result["winner"]
    assert "mobilenet_v3_large" in small["name"]
    assert accuracy(tmp_path / "run", digits.images[rows], digits.labels[rows]) > 0.9
