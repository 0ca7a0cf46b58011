import csv

import keras
import numpy as np
import pytest

import deepclo_tf as clo
from tests import reference, toys

IMAGES, LABELS = toys.task()
EXAMPLES = clo.Examples(IMAGES, LABELS)
THREE = clo.Examples(IMAGES[:3], LABELS[:3])


def test_measure_and_given_model():
    assert clo.Scores(EXAMPLES, "Entropy").values == pytest.approx(
        list(map(reference.entropy, IMAGES))
    )
    for activation in (None, "softmax"):
        model = toys.linear(activation=activation)
        expected = toys.cross_entropies(model.get_weights(), IMAGES, LABELS)
        assert clo.Scores(EXAMPLES, model).values == pytest.approx(expected, rel=1e-5)


def test_cross_validated_teacher_finds_wrong_labels_and_leaves_the_model_alone(tmp_path):
    labels = LABELS.copy()
    labels[[7, 50, 93]] = [4, 5, 0]
    examples, model = (
        clo.Examples(IMAGES, labels),
        toys.linear(optimizer=keras.optimizers.Adam(0.05)),
    )
    before, received = model.get_weights(), toys.received_by(model)
    pacing = clo.Pacing(clo.Teacher(steps=60, folds=2, cache=tmp_path / "scores.npz"))
    course = clo.Course(model, examples, pacing, steps=9, batch_size=10)
    toys.assert_same(model.get_weights(), before)
    first, second = np.concatenate([toys.ids_of(images) for images, _ in received]).reshape(2, -1)
    assert not set(first) & set(second)
    course.scores.export_suspects(tmp_path / "suspects.csv", 3)
    rows = csv.DictReader((tmp_path / "suspects.csv").read_text().splitlines())
    assert {(row["id"], row["label"]) for row in rows} == {("7", "4"), ("50", "5"), ("93", "0")}

    again = clo.Course(model, examples, pacing, steps=9, batch_size=10)
    assert len(received) == 120
    assert again.costs["teacher"] == course.costs["teacher"]
    assert (again.costs["teacher"].steps, again.costs["teacher"].examples) == (120, 1200 + 120)


def test_saved_scores_are_refused_for_other_data(tmp_path):
    scores = clo.Scores(EXAMPLES, "random")
    scores.save(tmp_path / "scores.npz")
    same = clo.Examples(IMAGES.copy(), np.eye(6)[LABELS])
    assert list(clo.Scores(same, tmp_path / "scores.npz").values) == list(scores.values)
    changed = IMAGES.copy()
    changed[77, 3, 3] ^= 1
    for other in (clo.Examples(changed, LABELS), clo.Examples(IMAGES, LABELS[::-1])):
        for source in (scores, tmp_path / "scores.npz"):
            with pytest.raises(clo.InputError, match="other images or labels"):
                clo.Scores(other, source)


def from_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "scores.csv").write_text(text, encoding=encoding, newline="")
    return clo.Scores(THREE, str(tmp_path / "scores.csv")).values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-2\n1.25e1",
        "score\n0,5\n-2\n12,5\n",
        "\ufeffID, Score\r\n2, 12.5\r\n0, .5\r\n1, −2\r\n\r\n,\r\n",
        "My scores\n\nid;name;score;\n0;a, b;0,5;\n1;c;-2;\n2;d;12,5;\n",
        ',score\n0,"0,5"\n1,-2\n2,"12,5"\n',
        "id\tscore\n0.0\t0.5\n1.0\t-2\n2.0\t12.5\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    assert from_text(tmp_path, text) == [0.5, -2, 12.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("score\n1\n2\n", "there are 3 training examples"),
        ("id,score\n0,1\n1,NaN\n2,3\n", "line 3"),
        ("id,score\n0,1\n1,\n2,3\n", "line 3"),
        ("id,score\n1,1\n2,2\n3,3\n", "id 0 is missing"),
        ("id;score\n0;1,234\n1;2\n2;3\n", "decimals or thousands"),
        ("id,score\n0,0,5\n1,2\n2,3\n", "more cells"),
        ("0,5\n1,2\n2,3\n", "header row"),
    ],
)
def test_doubtful_csv_is_named(tmp_path, text, cause):
    with pytest.raises(clo.InputError, match=cause):
        from_text(tmp_path, text)


def test_bad_scores_are_named(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}, {}, {}]))
    for source, cause in [
        ([1, 2], "Expected 3 scores"),
        ([1, np.nan, 2], "example 1 is NaN"),
        ("mi", "compares two images"),
        ("entrpy", "Did you mean"),
        (tmp_path / "pickled.npy", "Cannot read"),
        (tmp_path / "absent.npz", "No such file"),
    ]:
        with pytest.raises(clo.InputError, match=cause):
            clo.Scores(THREE, source)
    with pytest.raises(clo.InputError, match="UTF-8"):
        from_text(tmp_path, "1\n2\n3", "utf-16")
