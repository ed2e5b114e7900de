"""Each supported file format loads to the values that were saved."""

import gzip
import lzma
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from idbayes.io import formats
from idbayes.validation.resources import Resources
from tests.io.support import LABELED_TABLE, SAMPLE_DIRECTORY, VALUES, load_content, load_path

WRITERS = {
    "a.csv.gz": LABELED_TABLE.to_csv,
    "a.CSV.bz2": LABELED_TABLE.to_csv,
    "a.csv.xz": LABELED_TABLE.to_csv,
    "a.csv.zst": lambda path: path.write_bytes(zstd.compress(LABELED_TABLE.to_csv().encode())),
    "a.zip": LABELED_TABLE.to_csv,
    "a.xlsx": lambda path: LABELED_TABLE.to_excel(path, startrow=2),
    "a.feather": LABELED_TABLE.to_feather,
    "a.npz": lambda path: np.savez(path, points=VALUES),
    "sparse.npz": lambda path: sparse.save_npz(path, sparse.csr_array(VALUES)),
    "a.mtx": lambda path: io.mmwrite(path, VALUES.to_numpy()),
}


@pytest.mark.parametrize("file_name", WRITERS)
def test_format_loads_to_the_saved_values(tmp_path, file_name):
    WRITERS[file_name](tmp_path / file_name)
    X = load_path(tmp_path / file_name).X
    np.testing.assert_allclose(X.toarray() if sparse.issparse(X) else X, VALUES)


def test_zip_ignores_hidden_members_and_requires_a_key_for_several_others(tmp_path):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for name in "data/", "data/.DS_Store", "__MACOSX/data/._a.csv":
            archive.writestr(name, "")
        archive.writestr("data/a.csv", LABELED_TABLE.to_csv(index=False))
    np.testing.assert_allclose(load_path(path).X, VALUES)

    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("README", "About the data.")
    with pytest.raises(ValueError, match="--key"):
        load_path(path)
    np.testing.assert_allclose(load_path(path, "--key", "data/a.csv").X, VALUES)


def test_npz_with_several_arrays_requires_a_key(tmp_path):
    np.savez(tmp_path / "a.npz", points=VALUES.T, labels=np.arange(40))
    with pytest.raises(ValueError, match=r"'points', 'labels'.*--key"):
        load_path(tmp_path / "a.npz")
    assert load_path(tmp_path / "a.npz", "--key", "points", "--transpose").X.shape == (40, 3)


def test_fasta_sequences_are_joined_and_uppercased(tmp_path):
    content = gzip.compress(b">one a\r\nAC-\r\ngt\r\n>two\r\nACGTT\r\n")
    expected = {"one a": "AC-GT", "two": "ACGTT"}
    assert load_content(tmp_path, content, name="a.fa.gz").X.to_dict() == expected


def test_decompressed_text_over_the_memory_budget_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "PARSING_MEMORY_FACTOR", Resources.from_options().memory / 10**5)
    with pytest.raises(ValueError, match="memory allows"):
        load_content(tmp_path, lzma.compress(b"1,2\n" * 10**6), name="a.csv.xz")


def test_spreadsheet_names_keep_their_line_breaks():
    path = SAMPLE_DIRECTORY / "wrapped_header.xlsx"
    assert list(load_path(path).X) == list(pd.read_excel(path).columns)
