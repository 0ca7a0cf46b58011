import numpy as np
import pytest

import deepclo_tf as clo
from tests import toys

THREE = clo.Examples(*toys.task(3))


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
