"""A line that starts with "%", "#" or "@" may be a comment, a header or a row of data."""

import numpy as np
import pandas as pd
import pytest

from tests.io.support import SAMPLE_DIRECTORY, VALUES, load_content, load_path

MARKED_NAMES = ["% fat", "%fat", "%", "# of visits", "# visits", "#visits", "#", "@ 20 C", "@home"]
WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "a.txt": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
}
DATA_LINES = VALUES.to_csv(index=False, header=False)


def assert_loads_to(loaded, expected):
    assert list(loaded.X) == list(expected)
    np.testing.assert_array_equal(loaded.X, expected)


@pytest.mark.parametrize("options", [(), ("--header",)])
def test_percent_header_sample_keeps_its_names_and_rows(options):
    path = SAMPLE_DIRECTORY / "percent_header.csv"
    assert_loads_to(load_path(path, *options), pd.read_csv(path))


@pytest.mark.parametrize("file_name", WRITERS)
@pytest.mark.parametrize("name", MARKED_NAMES)
def test_first_name_keeps_its_marker(tmp_path, name, file_name):
    expected = VALUES.rename(columns={"x": name})
    path = tmp_path / file_name
    WRITERS[file_name](expected, path)
    assert_loads_to(load_path(path), expected)
    assert_loads_to(load_path(path, "--header"), expected)
    assert list(load_path(path, "--exclude", name).X) == ["y", "z"]


@pytest.mark.parametrize(
    "preamble",
    [
        "Measurements\n\n% fat,y,z\n",
        "# exported today\n% fat,y,z\n",
        "% exported today\n% fat,y,z\n",
        "% fat,y,z\npercent,kg,cm\n",
        "% fat, y, z\n",
    ],
    ids=["title", "hash comment", "percent comment", "units", "padded header"],
)
def test_marked_header_is_found_among_other_lines(tmp_path, preamble):
    expected = VALUES.rename(columns={"x": "% fat"})
    assert_loads_to(load_content(tmp_path, preamble + DATA_LINES), expected)


@pytest.mark.parametrize("marker", "%#@")
@pytest.mark.parametrize("comment", ["exported today", "by Kim, 2026, version 2", "1.5,2.5,3.5"])
def test_comments_are_skipped_above_and_among_the_data(tmp_path, marker, comment):
    comment_line = f"{marker} {comment}\n"
    content = comment_line + "x,y,z\n" + DATA_LINES.replace("\n", "\n" + comment_line, 1)
    assert_loads_to(load_content(tmp_path, content), VALUES)


@pytest.mark.parametrize(
    ("file_name", "label"),
    [("a.csv", "% change"), ("a.tsv", "@ home"), ("a.xlsx", "% change"), ("a.xlsx", "# 12")],
)
def test_data_row_with_a_marked_label_is_kept(tmp_path, file_name, label):
    table = VALUES.copy()
    table.insert(0, "name", [label if index in (0, 7) else f"site {index}" for index in range(40)])
    WRITERS[file_name](table, tmp_path / file_name)
    assert_loads_to(load_path(tmp_path / file_name), VALUES)


def test_marked_cell_alone_in_a_spreadsheet_row_is_a_comment(tmp_path):
    comment_row = ["# exported today", None, None]
    rows = [comment_row, ["% fat", "y", "z"], *VALUES.to_numpy().tolist(), comment_row]
    pd.DataFrame(rows).to_excel(tmp_path / "a.xlsx", index=False, header=False)
    assert_loads_to(load_path(tmp_path / "a.xlsx"), VALUES.rename(columns={"x": "% fat"}))


@pytest.mark.parametrize("options", [(), ("--header",)])
@pytest.mark.parametrize("delimiter", [" ", ","])
def test_savetxt_header_loses_its_comment_marker(tmp_path, delimiter, options):
    np.savetxt(tmp_path / "a.txt", VALUES, delimiter=delimiter, header=delimiter.join("xyz"))
    X = load_path(tmp_path / "a.txt", "--exclude", "x", *options).X
    assert list(X) == ["y", "z"]
    np.testing.assert_allclose(X, VALUES[["y", "z"]])


def test_hash_marker_is_optional_in_a_column_selector(tmp_path):
    assert list(load_content(tmp_path, "# x,y,z\n" + DATA_LINES, "--exclude", "x").X) == ["y", "z"]
