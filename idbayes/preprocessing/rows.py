"""`PreprocessedRows`: the rows that pass from one preprocessing step to the next."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from idbayes.validation.input_table import InputTable


@dataclass(frozen=True, eq=False, kw_only=True)
class PreprocessedRows:
    """Some of the input rows, in memory, and what is known about each.

    Attributes
    ----------
    table : InputTable
        Their values, labels and column names.
    row_indices : ndarray
        The index of each among the input rows.
    time_index : ndarray or None
        The rank of each in time, from `compute_time_index`. None if no order was given.
    is_on_closed_curve : ndarray
        Whether each was resampled along a closed curve.
    is_missing : ndarray or None
        The mask of the entries that were imputed. None if there are none.
    is_sorted : bool
        Whether the input was sorted by some column.
    low_variance_is_noise : bool
        Whether low-variance columns were deliberately left unscaled, as noise.
    """

    table: InputTable
    row_indices: np.ndarray
    time_index: np.ndarray | None = None
    is_on_closed_curve: np.ndarray
    is_missing: np.ndarray | None = None
    is_sorted: bool = False
    low_variance_is_noise: bool = False

    @classmethod
    def from_table(cls, table: InputTable) -> PreprocessedRows:
        """Return every row of `table`, with no known order."""
        return cls(
            table=table,
            row_indices=np.arange(table.row_count),
            is_on_closed_curve=np.zeros(table.row_count, dtype=bool),
        )

    @property
    def values(self) -> Any:
        return self.table.values

    @property
    def labels(self) -> pd.Index:
        return self.table.labels

    @property
    def columns(self) -> pd.Index | None:
        return self.table.columns

    def with_values(self, values: Any) -> PreprocessedRows:
        """Return the same rows and columns with other `values`."""
        return replace(self, table=self.table.with_rows(values, self.labels))

    def select_rows(self, rows: np.ndarray | slice, values: Any = None) -> PreprocessedRows:
        """Return a subset of the rows. `values` are theirs, if they have already been read."""
        values = self.values[rows] if values is None else values
        return replace(
            self,
            table=self.table.with_rows(values, self.labels[rows]),
            row_indices=self.row_indices[rows],
            time_index=None if self.time_index is None else self.time_index[rows],
            is_on_closed_curve=self.is_on_closed_curve[rows],
            is_missing=None if self.is_missing is None else self.is_missing[rows],
        )

    def select_columns(self, indices: np.ndarray) -> PreprocessedRows:
        """Return a subset of the columns of dense rows, before they are imputed."""
        table = self.table.select_columns(indices)
        return replace(self, table=replace(table, values=np.ascontiguousarray(table.values)))


def get_group_members(group_of_row: np.ndarray) -> list[np.ndarray | slice]:
    """Return the row indices of each group: as a slice, which copies nothing, if consecutive."""
    order = np.argsort(group_of_row, kind="stable")
    members: list[np.ndarray | slice] = []
    for indices in np.split(order, np.bincount(group_of_row).cumsum()[:-1]):
        is_consecutive = len(indices) > 0 and indices[-1] - indices[0] < len(indices)
        members.append(slice(indices[0], indices[-1] + 1) if is_consecutive else indices)
    return members


def get_row_noun(labels: pd.Index) -> str:
    """Return the word that precedes row labels in a message: the index's name, or "row"."""
    return str(labels.name or "row")
