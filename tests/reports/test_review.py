import dataclasses

import numpy as np
import pytest

from deepclo_tf.errors import InputError
from deepclo_tf.reports.review import check_folder, content, summary, write_review
from tests.reports.review_cases import NAMES, WRONG, audited, read

CELLS = [NAMES[0], "'" + NAMES[1], NAMES[2]]


@pytest.fixture(scope="module")
def case():
    return audited()


def test_the_tables_flag_every_split_but_repair_no_test_label(case, tmp_path):
    write_review(tmp_path, *case)
    found, repaired = read(tmp_path / "audit.csv"), read(tmp_path / "labels.csv")
    assert list(found[0])[:7] == ["id", "split", "file", "label", "suggested", "p_wrong", "flagged"]
    assert list(repaired[0]) == ["id", "split", "file", "label"]
    assert len(found) == 165
    for before, after in zip(found, repaired, strict=True):
        split, row = before["split"], int(before["id"]) // 2
        assert before["flagged"] == str(int(row in WRONG[split]))
        assert before["suggested"] == CELLS[row % 3]
        assert before["duplicate_set"] == ("1" if row == 0 else "")
        assert after["label"] == before["label" if split == "test" else "suggested"]
        assert after["file"] == "'" + getattr(case[0], split).files[2 * row]
    assert "4 suggestions applied" in summary(tmp_path, case[1])


@pytest.mark.parametrize("name", ["audit.csv", "labels.csv", "report.html"])
def test_only_an_audit_s_own_unedited_files_are_overwritten(case, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        write_review(tmp_path, *case)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / name).unlink()
    write_review(tmp_path, *case)
    write_review(tmp_path, *case)
    with pytest.raises(InputError, match="its input"):
        check_folder(tmp_path, sources=[tmp_path / name])
    (tmp_path / name).write_text("edited")
    with pytest.raises(InputError, match="edited since"):
        write_review(tmp_path, *case)


def test_the_page_keeps_to_its_budget_and_says_so(case, tmp_path, monkeypatch):
    monkeypatch.setattr(content, "MOST_TRAINING", 2)
    monkeypatch.setattr(content, "MOST_TEST", 1)
    page = write_review(tmp_path, *case).read_text("utf-8")
    assert page.count('class="card"') == 3
    assert "worst 2 of 4 flagged" in page


def test_copies_whose_labels_disagree_can_be_reviewed_though_not_flagged(case, tmp_path):
    data, result = case
    groups = result.test.groups.copy()
    groups[10] = groups[9]
    result = dataclasses.replace(result, test=dataclasses.replace(result.test, groups=groups))
    page = write_review(tmp_path, data, result).read_text("utf-8")
    assert not np.any(result.test.flagged[9:11])
    assert [f'data-row="{135 + row}"' in page for row in (9, 10, 11)] == [True, True, False]
    assert "different labels: 1" in str(result)


def test_a_file_name_that_is_not_utf_8_is_written(case, tmp_path):
    test = dataclasses.replace(case[0].test, files=["caf\udce9.png"] * 60)
    write_review(tmp_path, dataclasses.replace(case[0], test=test), case[1])
    assert read(tmp_path / "labels.csv")[-1]["file"] == "caf?.png"


def test_other_data_or_a_file_for_a_folder_is_refused(case, tmp_path):
    with pytest.raises(InputError, match="other data"):
        write_review(tmp_path, dataclasses.replace(case[0], validation=None), case[1])
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot write"):
        write_review(tmp_path / "file", *case)
