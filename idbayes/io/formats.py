"""Reading of a data file, in the format that its extension indicates."""

import csv
from collections.abc import Callable, Iterator
from compression import bz2, gzip, lzma, zstd
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from zipfile import ZipFile

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.exceptions import format_items
from idbayes.io.records import has_comment_marker
from idbayes.io.tables import TextTable

if TYPE_CHECKING:
    from anndata import AnnData

STREAM_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
}
COMPRESSED_SUFFIXES = (*STREAM_OPENERS, ".zip")
PARQUET_SUFFIXES = (".parquet", ".pq")
FEATHER_SUFFIXES = (".feather", ".arrow")
SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm")
FASTA_SUFFIXES = (".fa", ".fasta", ".fas", ".fna", ".faa", ".afa")
BINARY_SUFFIXES = (
    *(".npy", ".npz", ".h5ad"),
    *PARQUET_SUFFIXES,
    *FEATHER_SUFFIXES,
    *SPREADSHEET_SUFFIXES,
    *COMPRESSED_SUFFIXES,
)
UNSUPPORTED_SUFFIXES = (
    *(".xls", ".ods", ".numbers", ".json", ".jsonl"),
    *(".pkl", ".pickle", ".h5", ".mat", ".rds"),
)
DETECTED_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
PARSING_MEMORY_FACTOR = 8  # Parsing a text takes this many times its size in memory.
READ_CHUNK_BYTES = 2**24
MAX_LISTED_NAMES = 12


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a file. An option that is None is detected from the file.

    Attributes
    ----------
    memory : float
        The memory budget, in bytes.
    has_header : bool or None
        Whether a text table or a spreadsheet has a header.
    decimal_mark : {".", ","} or None
        The decimal mark of a text table.
    encoding : str or None
        The encoding of a text file.
    key : str or None
        The name of a sheet, of an array in an .npz file, or of a member of a .zip file.
    """

    memory: float
    has_header: bool | None = None
    decimal_mark: str | None = None
    encoding: str | None = None
    key: str | None = None


def read_file(path: Path, options: ReadOptions) -> Any:
    """Return a dense or sparse array, a DataFrame, an AnnData, sequences or a `TextTable`."""
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return _read_npy(path)
    if suffix == ".npz":
        return _read_npz(path, options.key)
    if suffix in PARQUET_SUFFIXES:
        return pd.read_parquet(path)
    if suffix in FEATHER_SUFFIXES:
        return pd.read_feather(path)
    if suffix == ".h5ad":
        return _read_anndata(path)
    if suffix in SPREADSHEET_SUFFIXES:
        text = _read_sheet_as_text(path, options.key)
    else:
        content_suffix = _find_content_suffix(path, options.key)
        content = _read_bytes(path, options)
        if content_suffix == ".mtx":
            from scipy.io import mmread

            return mmread(BytesIO(content), spmatrix=False)
        text = _decode_text(content, options.encoding)
        del content  # Parsing needs the memory.
        if content_suffix in FASTA_SUFFIXES:
            return _parse_fasta(text)
    return TextTable.from_text(
        text, has_header=options.has_header, decimal_mark=options.decimal_mark
    )


def _read_npy(path: Path) -> np.ndarray | pd.DataFrame:
    """Return a memory map, or a DataFrame for a structured array."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.ndim <= 1:  # It may hold condensed distances, which are not read in batches.
        array = np.array(array)
    return pd.DataFrame(array) if array.dtype.names else array


def _read_npz(path: Path, key: str | None) -> np.ndarray | sparse.sparray:
    with np.load(path, allow_pickle=False) as arrays:
        if {"format", "shape", "data"} <= set(arrays):
            return sparse.load_npz(path)
        return arrays[_select_name(arrays.files, key)]


def _read_anndata(path: Path) -> AnnData:
    try:
        import anndata
    except ImportError:
        raise ValueError(
            '.h5ad files require anndata. Run pip install ".[anndata]" in the repository.'
        ) from None
    return anndata.read_h5ad(path)


def _read_sheet_as_text(path: Path, key: str | None) -> str:
    """Return the sheet `key`, or the only sheet that is not empty, as tab-delimited text.

    Text is quoted, so that a row whose first cell starts with "#", "%" or "@" is not parsed as a
    comment. Such a cell is a comment only if it is alone in a row of a wider sheet.
    """
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, na_filter=False)
    names = [name for name, sheet in sheets.items() if not sheet.empty]
    sheet = sheets[_select_name(names, key)]
    if sheet.shape[1] > 1:
        is_marked = sheet.iloc[:, 0].astype(str).map(has_comment_marker)
        is_alone = (sheet.iloc[:, 1:] == "").all(axis=1)
        sheet.loc[is_marked & is_alone] = ""
    return sheet.to_csv(sep="\t", header=False, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _find_content_suffix(path: Path, key: str | None) -> str:
    """Return the extension of the file after decompression, and check that it is a text format."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive:
            suffix = Path(_select_member(archive, key)).suffix.lower()
    elif suffix in COMPRESSED_SUFFIXES:
        suffix = Path(path.stem).suffix.lower()
    if suffix in BINARY_SUFFIXES:
        raise ValueError(f"A compressed {suffix} file is not supported. Decompress it first.")
    if suffix in UNSUPPORTED_SUFFIXES:
        raise ValueError(f"{suffix} files are not supported. Save the data as CSV, .xlsx or .npy.")
    return suffix


def _read_bytes(path: Path, options: ReadOptions) -> bytes:
    """Return the decompressed content, or raise ValueError if parsing would exceed the budget."""
    max_bytes = int(options.memory / PARSING_MEMORY_FACTOR)
    if path.stat().st_size <= max_bytes:
        content = bytearray()
        with _open_decompressed(path, options.key) as file:
            while len(content) <= max_bytes:
                chunk = file.read(READ_CHUNK_BYTES)
                if not chunk:
                    return bytes(content)
                content += chunk
    raise ValueError(
        f"The text exceeds {max_bytes / 1e9:.2g} GB, the maximum that this machine's memory "
        "allows. Save the data as .npy, which is read in batches."
    )


@contextmanager
def _open_decompressed(path: Path, key: str | None) -> Iterator[IO[bytes]]:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with ZipFile(path) as archive, archive.open(_select_member(archive, key)) as member:
            yield member
    else:
        open_stream = STREAM_OPENERS.get(suffix, open)
        with open_stream(path, "rb") as file:
            yield file


def _select_member(archive: ZipFile, key: str | None) -> str:
    """Return the member `key` or the only member, ignoring directories and macOS's hidden files."""
    names = []
    for name in archive.namelist():
        base_name = name.rpartition("/")[2]
        if base_name and not base_name.startswith("."):
            names.append(name)
    return _select_name(names, key)


def _select_name(names: list[str], key: str | None) -> str:
    """Return `key` if it is in `names`, or the only name if `key` is None."""
    if not names:
        raise ValueError("The file is empty.")
    if key is None and len(names) == 1:
        return names[0]
    if key is not None and key in names:
        return key
    listed_names = format_items([repr(name) for name in names], MAX_LISTED_NAMES)
    raise ValueError(f"The file contains {listed_names}. Select one with --key.")


def _decode_text(content: bytes, encoding: str | None) -> str:
    """Decode `content` with `encoding`, or else with the best of `DETECTED_ENCODINGS`."""
    if encoding is not None:
        text = content.decode(encoding)
    else:
        from charset_normalizer import from_bytes

        match = from_bytes(content, cp_isolation=DETECTED_ENCODINGS, threshold=1).best()
        if match is None:
            raise ValueError(
                "The file is not text in UTF-8, UTF-16 or Windows-1252. Pass --encoding."
            )
        text = str(match)
    return text.removeprefix("\ufeff")


def _parse_fasta(text: str) -> pd.Series:
    """Return the sequences in uppercase, indexed by their description lines."""
    names = []
    sequences = []
    for record in f"\n{text}".split("\n>")[1:]:
        name, _, sequence_lines = record.partition("\n")
        names.append(name.strip())
        sequences.append("".join(sequence_lines.split()).upper())
    return pd.Series(sequences, index=pd.Index(names, name="name"), dtype="str")
