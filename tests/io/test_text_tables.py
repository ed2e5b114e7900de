"""A text table loads to the same values in any dialect, or raises an error with the cause."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.io.support import (
    LABELED_TABLE,
    SAMPLE_DIRECTORY,
    SAMPLED_ROW_NUMBERS,
    SHUFFLED_ROW_NUMBERS,
    VALUES,
    load_content,
    load_path,
    load_values,
)

TIME_INDEXED_VALUES = VALUES.set_axis(np.arange(40) * 0.25)
CLEAN_CSV = LABELED_TABLE.to_csv(index=False)
AMBIGUOUS_DECIMALS = "a;b\n" + "1,234;15\n7;2,500\n" * 9


def format_with_thousands(delimiter, marks):
    """Return VALUES as text. `marks` is the thousands separator, and then the decimal mark."""
    translation = str.maketrans(",.", marks)
    text = VALUES.map(lambda value: f"{value:,.3f}".translate(translation))
    return text.to_csv(sep=delimiter, index=False)


EQUIVALENT_FILES = {
    "clean": CLEAN_CSV,
    "tabs": LABELED_TABLE.to_csv(sep="\t", index=False),
    "decimal commas": LABELED_TABLE.to_csv(sep=";", decimal=",", index=False),
    "decimal commas, no header": VALUES.to_csv(sep=";", decimal=",", index=False, header=False),
    "quoted decimal commas": LABELED_TABLE.to_csv(decimal=",", index=False),
    "spaces and decimal commas": VALUES.to_csv(sep=" ", decimal=",", index=False),
    "aligned with spaces": VALUES.to_string(),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "byte-order mark and no header": VALUES.to_csv(index=False, header=False).encode("utf-8-sig"),
    "UTF-16": LABELED_TABLE.to_csv(sep="\t", index=False).encode("utf-16"),
    "Windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "old Mac": CLEAN_CSV.replace("\n", "\r"),
    "no header": LABELED_TABLE.iloc[:, :4].to_csv(index=False, header=False),
    "header in a comment": "# x y z\n" + VALUES.to_csv(sep=" ", index=False, header=False),
    "PLUMED": "#! FIELDS time x y z\n#! SET a b\n"
    + TIME_INDEXED_VALUES.to_csv(sep=" ", header=False),
    "Grace": '# GROMACS\n@TYPE xy\n@ s0 legend "a"\n'
    + TIME_INDEXED_VALUES.to_csv(sep=" ", header=False)
    + "&\n",
    "fractional index": TIME_INDEXED_VALUES.to_csv(),
    "export details": "Exported,2026,,,\nRows,40,,,\n" + CLEAN_CSV,
    "categories named like a summary": VALUES.assign(state=["NY", "SD", "SD", "SD"] * 10).to_csv(),
    "a last row named Max": VALUES.assign(name=[*LABELED_TABLE["name"][1:], "Max"]).to_csv(
        index=False
    ),
    "numbered header": VALUES.set_axis(range(3), axis=1).to_csv(index=False),
    "years as header": VALUES.set_axis([1990, 1995, 2000], axis=1).to_csv(),
    "title": "Measurement, 2026\n\n" + CLEAN_CSV,
    "padded title": "Measurement,,,,\n,,,,\n" + CLEAN_CSV,
    "title and no header": "Measurement\n" + VALUES.to_csv(index=False, header=False),
    "separator hint": "sep=;\n" + LABELED_TABLE.to_csv(sep=";", index=False),
    "units row": CLEAN_CSV.replace("\n", "\nmm,mm,kg,,\n", 1),
    "blank lines": "\n" + CLEAN_CSV.replace("\n", "\n\n"),
    "trailing delimiter": CLEAN_CSV.replace("\n", ",\n"),
    "row numbers": LABELED_TABLE.to_csv(),
    "row numbers, no header": VALUES.to_csv(header=False),
    "shuffled row numbers": LABELED_TABLE.set_axis(SHUFFLED_ROW_NUMBERS).to_csv(),
    "row names from R": LABELED_TABLE.to_csv(index_label=False),
    "total": CLEAN_CSV + "{:.2f},{:.2f},{:.2f},Total,\n".format(*VALUES.sum()),
    "output of describe": pd.concat([VALUES, VALUES.describe()]).to_csv(),
    "summaries": pd.concat([VALUES, VALUES.agg(["mean", "std", "sem", "count"])]).to_csv(),
    "numbers as names": VALUES.set_axis([7157, 1956, 672], axis=1).to_csv(index=False),
    "sampled index": VALUES.set_axis(SAMPLED_ROW_NUMBERS).to_csv(),
    "unlabeled total": pd.concat([VALUES, VALUES.sum().to_frame().T]).to_csv(index=False),
    "footnote": CLEAN_CSV + "\nSource: our lab\n",
    "repeated header": CLEAN_CSV.replace("\n", "\n" + CLEAN_CSV.split("\n")[0] + "\n", 3),
    "thousands": format_with_thousands(",", ",."),
    "European thousands": format_with_thousands(";", ".,"),
    "spaced thousands": format_with_thousands(";", " ,"),
    "typeset minus": CLEAN_CSV.replace("-", "\u2212"),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_files_load_to_the_same_values(tmp_path, content):
    np.testing.assert_array_equal(load_values(tmp_path, content), VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y,z\n", "no rows"),
        (CLEAN_CSV + "1.5,oops,2.5,a,1\n", "'y' holds numbers, but line 42 has 'oops'"),
        (CLEAN_CSV + "100,200,300,Total,\n", "Line 42 is labeled as a total"),
        (VALUES.assign(x=["<LOD"] * 30 + [*VALUES["x"][30:]]).to_csv(), "'x'.*line 2 has '<LOD'"),
        (VALUES.assign(x=VALUES["x"].map("{} kg".format)).to_csv(), "'x' holds numbers as text"),
        (VALUES.assign(x=VALUES["x"].map("{} ± 1".format)).to_csv(), "'x' holds numbers as text"),
        (CLEAN_CSV.replace("\n", "\n<0.1,<0.1,<0.1,a,1\n", 1), "line 2 has '<0.1'"),
        (CLEAN_CSV.replace("\n", "\n1,2,3,Total,1\n", 1), "Line 2 is labeled as a total"),
        (bytes(range(256)) * 9, "--encoding"),
        (CLEAN_CSV + "1,2,3,a,1,6,7\n", "inconsistent fields"),
        (AMBIGUOUS_DECIMALS, "--decimal"),
    ],
)
def test_invalid_file_raises_an_error_with_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load_values(tmp_path, content)


def test_missing_values_are_kept_only_if_they_will_be_imputed(tmp_path):
    content = CLEAN_CSV + "1.5,,2.5,a,1\n"
    np.testing.assert_array_equal(load_values(tmp_path, content)[-1], [1.5, np.nan, 2.5])
    assert len(load_values(tmp_path, content, "--drop-incomplete")) == 40
    with pytest.raises(ValueError, match=r"missing in 'y', in line\(s\) 42"):
        load_values(tmp_path, content, "--kind", "discrete")


def test_decimal_option_resolves_an_ambiguous_mark(tmp_path):
    assert load_values(tmp_path, AMBIGUOUS_DECIMALS, "--decimal", ",")[0, 0] == 1.234


def test_header_option_accepts_numbers_as_names(tmp_path):
    content = "7,3,9\n" + VALUES.to_csv(index=False, header=False)
    assert len(load_values(tmp_path, content, "--header")) == 40


def test_unevenly_spaced_wavelengths_are_a_header(tmp_path):
    intensities = np.random.default_rng(0).random((30, 5))
    spectra = pd.DataFrame(intensities, columns=[402.1, 405.3, 409.9, 411.0, 420.2])
    assert load_values(tmp_path, spectra.to_csv(index=False)).shape == (30, 5)


def test_evenly_spaced_first_row_is_data(tmp_path):
    other_rows = pd.DataFrame(np.random.default_rng(0).random((30, 3)))
    content = "0.2,0.4,0.6\n" + other_rows.to_csv(index=False, header=False)
    assert len(load_values(tmp_path, content)) == 31


@settings(max_examples=40)
@given(
    seed=st.integers(0, 99),
    column_count=st.integers(2, 9),
    delimiter=st.sampled_from([",", ";", "\t", " ", "|"]),
    has_header=st.booleans(),
    number_format=st.sampled_from(["{:.3f}", "{:.6e}", "{:.0f}.5"]),
)
def test_no_numeric_row_or_column_is_dropped(
    tmp_path_factory, seed, column_count, delimiter, has_header, number_format
):
    values = np.random.default_rng(seed).normal(9, 30, (25, column_count))
    entries = pd.DataFrame(values).map(number_format.format)
    content = entries.add_prefix("v").to_csv(sep=delimiter, index=False, header=has_header)
    loaded_values = load_values(tmp_path_factory.mktemp("table"), content)
    np.testing.assert_allclose(loaded_values, entries.astype(float), rtol=1e-12)


@pytest.mark.parametrize("name", ["Größe", "año", "T (°C)"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16"])
def test_non_ascii_names_are_decoded(tmp_path, name, encoding):
    content = VALUES.rename(columns={"y": name}).to_csv(index=False).encode(encoding)
    assert list(load_content(tmp_path, content).X) == ["x", name, "z"]


def test_encoding_option_selects_another_encoding(tmp_path):
    content = VALUES.rename(columns={"y": "Длина"}).to_csv(index=False).encode("cp1251")
    assert "Длина" in load_content(tmp_path, content, "--encoding", "cp1251").X


def test_table_with_thousands_of_columns_loads(tmp_path):
    np.savetxt(tmp_path / "a.txt", np.random.default_rng(0).random((20, 5500)))
    assert load_path(tmp_path / "a.txt").X.shape == (20, 5500)


def test_transposed_table_takes_names_from_its_identifier_column(tmp_path):
    genes = VALUES.T.add_prefix("cell ").set_axis([7157, 1956, 672]).assign(symbol=list("abc"))
    X = load_content(tmp_path, genes.to_csv(index_label="Entrez"), "--transpose").X
    assert list(X) == ["7157", "1956", "672"]
    np.testing.assert_array_equal(X, VALUES)


def test_header_of_categories_is_detected_beside_an_index(tmp_path):
    categories = np.random.default_rng(0).choice(list("abc"), (40, 3))
    table = pd.DataFrame(categories, columns=["color", "shape", "smell"])
    assert load_content(tmp_path, table.to_csv()).X.shape == (40, 3)


def test_grace_legends_are_the_column_names():
    loaded = load_path(SAMPLE_DIRECTORY / "legends.xvg")
    assert list(loaded.X) == ["a", "b"]
    assert loaded.row_metadata["order"].name == "Time (ps)"
