"""Ordinal encoding of categorical and one-hot columns, so that each variable is one column."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.exceptions import format_items
from idbayes.validation.arrays import load_values, to_dense_floats
from idbayes.validation.input_table import InputTable

MAX_CATEGORIES = 200


class CategoricalVariable(NamedTuple):
    """The columns that hold one variable, and its levels in their fitted order.

    The levels of a one-hot block are the offsets of its columns from the first.
    """

    columns: slice
    levels: pd.Index

    @property
    def is_one_hot(self) -> bool:
        return self.columns.stop - self.columns.start > 1


class CategoryEncoder(NamedTuple):
    """Replaces each of `variables` by one column that holds the rank of its level."""

    variables: list[CategoricalVariable]
    column_count: int

    @classmethod
    def fit(cls, table: InputTable) -> CategoryEncoder | None:
        """Find the categorical columns and one-hot blocks of a dense `table`, if it has any."""
        numeric_values = table.values.astype(float)
        numeric_values[:, list(table.categories)] = np.nan
        column_slices = [slice(index, index + 1) for index in table.categories]
        column_slices += find_one_hot_blocks(numeric_values)
        if not column_slices:
            return None
        factorized = [_factorize_column(_get_levels(table, columns)) for columns in column_slices]
        orders = _order_levels([codes for codes, _ in factorized])
        variables = [
            CategoricalVariable(columns, levels[order])
            for columns, (_, levels), order in zip(column_slices, factorized, orders, strict=True)
        ]
        return cls(variables, table.column_count)

    @property
    def output_indices(self) -> np.ndarray:
        """The index in the input of each output column. A one-hot block has that of its first."""
        is_kept = np.ones(self.column_count, dtype=bool)
        for variable in self.variables:
            is_kept[variable.columns.start + 1 : variable.columns.stop] = False
        return np.flatnonzero(is_kept)

    def transform(self, table: InputTable) -> InputTable:
        """Return `table` with one numeric column for each variable. A missing level is NaN."""
        table = replace(table, values=to_dense_floats(load_values(table.values)))
        values = table.values.copy()
        for variable in self.variables:
            levels = _get_levels(table, variable.columns)
            ranks = variable.levels.get_indexer(levels)
            unknown_levels = levels[(ranks < 0) & levels.notna().to_numpy()]
            if len(unknown_levels):
                raise ValueError(
                    f"Column {levels.name!r} holds {unknown_levels.iloc[0]!r}, which is none of "
                    "the categories that were fitted."
                )
            values[:, variable.columns.start] = np.where(ranks < 0, np.nan, ranks)
        indices = self.output_indices
        return replace(
            table,
            values=values.take(indices, axis=1),
            columns=table.column_names[indices],
            categories={},
            owns_values=True,
            checksum=None,
        )

    def inverse_transform(self, encoded: np.ndarray) -> tuple[np.ndarray, dict[int, pd.Index]]:
        """Round each variable to its nearest level.

        Returns the `values` and the `categories` of an `InputTable` with the input's columns.
        """
        values = np.empty((len(encoded), self.column_count))
        values[:, self.output_indices] = encoded
        categories = {}
        for variable in self.variables:
            first_column = variable.columns.start
            ranks = np.rint(values[:, first_column]).clip(0, len(variable.levels) - 1)
            if variable.is_one_hot:
                is_missing = np.isnan(ranks)
                offsets = variable.levels.to_numpy()[np.nan_to_num(ranks).astype(np.intp)]
                block = offsets[:, None] == np.arange(variable.columns.stop - first_column)
                values[:, variable.columns] = np.where(is_missing[:, None], np.nan, block)
            else:
                values[:, first_column] = ranks
                categories[first_column] = variable.levels
        return values, categories


def find_one_hot_blocks(values: np.ndarray) -> list[slice]:
    """Return the ranges of adjacent columns that have exactly one 1 in every row."""
    is_binary = ((values == 0) | (values == 1)).all(axis=0)
    blocks = []
    start = 0
    row_sums = np.zeros(len(values))
    for index in np.flatnonzero(is_binary).tolist():
        row_sums += values[:, index]
        while row_sums.max() > 1 or not is_binary[start : index + 1].all():
            if is_binary[start]:
                row_sums -= values[:, start]
            start += 1
        if row_sums.all() and index > start:
            blocks.append(slice(start, index + 1))
            start = index + 1
            row_sums = np.zeros(len(values))
    return blocks


def _get_levels(table: InputTable, columns: slice) -> pd.Series:
    """Return each row's level of the variable in `columns`."""
    if columns.stop == columns.start + 1:
        return table.get_column(columns.start)
    is_set = table.values[:, columns] == 1
    offsets = pd.Series(is_set.argmax(axis=1), table.labels, name=table.column_names[columns.start])
    return offsets.where(is_set.any(axis=1))


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    codes, levels = pd.factorize(column, sort=True)
    if codes.min() < 0:
        raise ValueError(
            f"Column {column.name!r} has missing values in rows "
            f"{format_items(column.index[codes < 0])}. Drop those rows, or give the missing values "
            "a category of their own."
        )
    max_levels = math.inf if pd.api.types.is_integer_dtype(column) else MAX_CATEGORIES
    if len(levels) > max_levels:
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} distinct values, and a categorical column "
            f"may have at most {MAX_CATEGORIES}. Drop it, or convert it to numbers."
        )
    return codes, pd.Index(levels.tolist())


def _order_levels(variable_codes: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the order of each variable's levels, as correspondence analysis would give it.

    A level's profile is the distribution of the other variables in its rows. The levels are sorted
    along the first principal component of their profiles.
    """
    indicators = [
        sparse.eye_array(codes.max() + 1, format="csr")[codes] for codes in variable_codes
    ]
    all_indicators = sparse.hstack(indicators, format="csr")
    start = 0
    for indicator in indicators:
        level_counts = indicator.sum(axis=0)
        profiles = (indicator.T @ all_indicators).toarray() / level_counts[:, None]
        profiles -= all_indicators.mean(axis=0)
        profiles[:, start : start + len(level_counts)] = 0
        start += len(level_counts)
        weighted_profiles = profiles * np.sqrt(level_counts)[:, None]
        component = np.linalg.svd(weighted_profiles, full_matrices=False).Vh[0]
        yield (profiles @ component).argsort()
