"""`InputTable`: the form in which the rest of the package sees any container."""

import math
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic
from idbayes.validation.alignment import align_to_rows, check_columns_exist
from idbayes.validation.arrays import is_on_disk, to_dense_floats

# A larger array is not copied, because that would double the memory that the data takes.
MAX_COPY_BYTES = 2**27
CHECKSUM_ROW_COUNT = 64


@dataclass(frozen=True, eq=False)
class InputTable:
    """A numeric matrix with a row for each point, and what its container said about it.

    Attributes
    ----------
    values : ndarray, sparse array, or array on disk
        NaN is a missing value. An array on disk is read by slicing, and may have further axes.
        It is None if only the distances between the rows are known.
    labels : Index
        A label for each row.
    columns : Index or None
        The names of the columns. For an array that has lost columns, their indices in it.
    metadata : DataFrame or None
        The columns that are not coordinates, or an AnnData's `obs`.
    time : Series or None
        The column of `metadata` that gives the order of the rows, if one was detected.
    categories : dict
        The sorted levels of each categorical column, by column index. `values` holds their codes.
    representation : hashable or None
        The AnnData key, or the DataFrame's column of vectors, from which `values` was read.
    has_labels : bool
        Whether the container labels its rows, so that a Series is matched to them by label.
    has_column_names : bool
        Whether the container names its columns, so that new rows are matched to them by name.
    container_indices, container_column_count : optional
        After `select_columns`: the index of each column among the original ones, and their number.
        Without `values`, that number is all that is known about the columns.
    is_posterior : bool
        Whether the rows are posterior draws.
    is_complex : bool
        Whether `values` holds the real parts of complex columns, followed by the imaginary parts.
    is_validated : bool
        Whether `values` has passed the checks of `read_coordinates`.
    owns_values : bool
        Whether `values` is known to share no memory with the caller's container.
    checksum : int or None
        A checksum of a sample of the rows, if `values` was too large to copy.
    diagnostics : tuple of Diagnostic
        What was found while the container was read.
    """

    values: Any
    labels: pd.Index
    columns: pd.Index | None = None
    metadata: pd.DataFrame | None = field(default=None, kw_only=True)
    time: pd.Series | None = field(default=None, kw_only=True)
    categories: Mapping[int, pd.Index] = field(default_factory=dict, kw_only=True)
    representation: Hashable | None = field(default=None, kw_only=True)
    has_labels: bool = field(default=False, kw_only=True)
    has_column_names: bool = field(default=True, kw_only=True)
    container_indices: np.ndarray | None = field(default=None, kw_only=True)
    container_column_count: int | None = field(default=None, kw_only=True)
    is_posterior: bool = field(default=False, kw_only=True)
    is_complex: bool = field(default=False, kw_only=True)
    is_validated: bool = field(default=False, kw_only=True)
    owns_values: bool = field(default=False, kw_only=True)
    checksum: int | None = field(default=None, kw_only=True)
    diagnostics: tuple[Diagnostic, ...] = field(default=(), kw_only=True)

    @property
    def row_count(self) -> int:
        return len(self.labels)

    @property
    def column_count(self) -> int:
        if self.values is None:
            return self.container_column_count or 0
        return math.prod(self.values.shape[1:])

    @property
    def column_names(self) -> pd.Index:
        """`columns`, or the column indices if there are no names."""
        return pd.RangeIndex(self.column_count) if self.columns is None else self.columns

    def get_row_values(self, key: Any, name: str, allow_missing: bool = False) -> pd.Series:
        """Return a value for each row, in the order of the rows and with a RangeIndex.

        Parameters
        ----------
        key : str or array-like
            The name of a column of `metadata`, or the values themselves.
        name : str
            The parameter that `key` was passed as, for error messages.
        allow_missing : bool
            Whether a row may lack a value.
        """
        if isinstance(key, str):
            check_columns_exist(self.metadata, [key])
            assert self.metadata is not None
            key = self.metadata[key].array
        return align_to_rows(
            key, self.labels, name, self.has_labels, require_complete=not allow_missing
        )

    def get_column(self, index: int) -> pd.Series:
        """Return a column of in-memory `values`, with a category's codes replaced by its levels."""
        column = to_dense_floats(self.values[:, [index]])[:, 0]
        name = self.column_names[index]
        if index not in self.categories:
            return pd.Series(column, self.labels, name=name)
        codes = np.nan_to_num(column, nan=-1).astype(np.intp)
        levels = pd.Series(self.categories[index]).reindex(codes)
        return levels.set_axis(self.labels).rename(name)

    def select_rows(self, rows: np.ndarray | slice) -> InputTable:
        """Return these rows, without their metadata. An array on disk takes only a slice."""
        return self.with_rows(self.values[rows], self.labels[rows])

    def with_rows(self, values: Any, labels: pd.Index) -> InputTable:
        """Return a table of other rows that has these columns, and no metadata."""
        return replace(self, values=values, labels=labels, metadata=None, time=None, checksum=None)

    def select_columns(self, indices: np.ndarray) -> InputTable:
        """Return the columns at `indices`. An array on disk may be loaded."""
        values = self.values[:] if is_on_disk(self.values) else self.values
        if values.ndim > 2:
            values = values.reshape(self.row_count, -1)
        categories = {
            new_index: self.categories[old_index]
            for new_index, old_index in enumerate(indices.tolist())
            if old_index in self.categories
        }
        if self.container_indices is None:
            container_indices = indices
        else:
            container_indices = self.container_indices[indices]
        return replace(
            self,
            values=values[:, indices],
            columns=self.column_names[indices],
            categories=categories,
            has_column_names=self.has_column_names and self.columns is not None,
            container_indices=container_indices,
            container_column_count=self.container_column_count or self.column_count,
            owns_values=True,
            checksum=None,
        )

    def to_frame(self) -> pd.DataFrame:
        """Return in-memory `values` as a DataFrame, with categories and complex values restored."""
        values = to_dense_floats(self.values)
        if self.is_complex:
            real_parts, imaginary_parts = np.hsplit(values, 2)
            names = self.column_names[: real_parts.shape[1]]
            return pd.DataFrame(real_parts + 1j * imaginary_parts, self.labels, names)
        frame = pd.DataFrame(values, self.labels, self.column_names, copy=bool(self.categories))
        for index in self.categories:
            frame.isetitem(index, self.get_column(index).array)
        return frame

    def copy_values(self) -> InputTable:
        """Return a table that is safe from later changes to the caller's container.

        Values of over `MAX_COPY_BYTES` are not copied. They get a checksum instead, so that
        `check_unchanged` can detect a change. An array on disk gets neither.
        """
        if self.owns_values or self.values is None or is_on_disk(self.values):
            return self
        stored_values = self.values.data if sparse.issparse(self.values) else self.values
        if stored_values.nbytes > MAX_COPY_BYTES:
            return replace(self, checksum=self._compute_checksum())
        return replace(self, values=self.values.copy(), owns_values=True)

    def check_unchanged(self) -> None:
        """Raise if `values`, which was too large to copy, has been changed in place."""
        if self.checksum is not None and self.checksum != self._compute_checksum():
            raise ValueError(
                f"X was changed in place after the fit. Data of over {MAX_COPY_BYTES:,} bytes is "
                "not copied, so fit again, or pass X.copy()."
            )

    def _compute_checksum(self) -> int:
        sample = self.values[:: self.row_count // CHECKSUM_ROW_COUNT + 1]
        stored_values = sample.data if sparse.issparse(sample) else sample
        return zlib.crc32(stored_values.tobytes())
