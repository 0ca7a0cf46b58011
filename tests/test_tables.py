import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepclo_tf import files, tables
from deepclo_tf.errors import InputError

cells = st.text('ab07 ,;"\n=+-@é', min_size=1).map(str.strip).filter(lambda t: t.strip(", "))


def read(path):
    table = tables.Table(path)
    assert table.find_header(lambda headings: "label" in headings)
    lines, columns = table.read([table.column("file"), table.column("label")])
    return list(lines), list(zip(*columns.values(), strict=True))


@given(st.lists(st.tuples(cells, cells), max_size=5))
def test_what_we_write_is_read_back(tmp_path, rows):
    files.write_csv(tmp_path / "t.csv", ("file", "label"), rows)
    assert read(tmp_path / "t.csv")[1] == rows


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("file,label\n007,NA\n'tis,1.0", [2, 3]),
        ("\ufeffsep=;\r\nLabel ;File;\r\nNA; 007 ;\r\n;;\r\n1.0;'tis;\r\n", [3, 5]),
        ('My labels\r\r"file"\t"note"\t"label"\r007\t"a\rb"\tNA\r\'tis\t\t1.0\r', [4, 6]),
    ],
)
def test_cells_stay_text_and_know_their_lines(tmp_path, text, lines):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8", newline="")
    assert read(tmp_path / "t.csv") == (lines, [("007", "NA"), ("'tis", "1.0")])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'file,label\na,b\nc,"d\ne,f\n', "line 3.*quotation"),
        (b"file,label\na,b,c\n", "line 2 has more cells"),
        (b"file,label,label\n", "two columns"),
        (b"file,label\n" + b"a,b\n" * 9000 + b"a,\xe9\n", "UTF-8"),
    ],
    ids=["quote", "cells", "columns", "encoding"],
)
def test_damaged_tables_are_named(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "t.csv")


def test_the_limits_are_checked_before_any_row_is_parsed(tmp_path):
    (path := tmp_path / "t.csv").write_bytes(b"\n" * tables.MAX_LINES)
    tables.Table(path)
    path.write_bytes(b"\n" * (tables.MAX_LINES + 1))
    with pytest.raises(InputError, match="10,000,000 lines"):
        tables.Table(path)
    with path.open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(InputError, match="256 MiB"):
        tables.Table(path)


FILES = ["a/1.jpg", "a/1.png", "a/v1.2.png", "b/c/1.jpg", "b/c/\u00e9.jpg", "top.jpg", "b/top.jpg"]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        *((name, 3) for name in ("b/c/1.jpg", "c/1", "./b/c/1", r"D:\x\b\c\1.jpg", "/x/b/c/1.jpg")),
        ("1.png", 1),
        ("v1.2", 2),
        ("e\u0301", 4),
        ("top.jpg", 5),
        ("x/b/top.jpg", 6),
        *((name, tables.AMBIGUOUS) for name in ("1", "1.jpg", "a/1")),
        *((name, tables.MISSING) for name in ("", "01", "v1", "x/1.jpg", "op.jpg", "top.png")),
    ],
)
def test_names_find_their_files(name, place):
    assert tables.match_files([name], FILES).tolist() == [place]
