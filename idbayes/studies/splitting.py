"""Split a study's input into a preprocessed `GroupSample` for each group."""

from collections.abc import Hashable, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.options import NEIGHBOR_STEPS, PreprocessOptions
from idbayes.preprocessing.pipeline import Preprocessor
from idbayes.preprocessing.prepared_data import Prepared, prepare_data
from idbayes.preprocessing.rows import get_group_members
from idbayes.studies.samples import (
    GroupSample,
    StudySamples,
    check_is_splittable,
    check_point_count,
    prefix_group_errors,
)
from idbayes.typing import Data, DataSets, PerRow
from idbayes.validation.arrays import MIN_POINTS
from idbayes.validation.input_table import InputTable
from idbayes.validation.row_metadata import get_group_keys
from idbayes.validation.stacking import join_labels, stack_datasets

MIN_GROUP_COUNT = 2
# A study keeps no coordinates after its constructor returns, so it needs no copy of its input.
STUDY_STEPS = replace(NEIGHBOR_STEPS, copy_input=False)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedTable:
    """One table that holds the rows of all the groups.

    Attributes
    ----------
    table : InputTable
    names : list
        The group names.
    group_of_row : ndarray
        The index in `names` of each row.
    prepared : Prepared or None
        The search of the table, if the caller passed a `Prepared` or a `Neighbors`.
    """

    table: InputTable
    names: list[Hashable]
    group_of_row: np.ndarray
    prepared: Prepared | None = None

    @classmethod
    def from_labels(
        cls,
        X: DataSets,
        by: PerRow | None,
        *,
        metadata_keys: Sequence[Any],
        options: PreprocessOptions,
        rng: np.random.Generator,
    ) -> GroupedTable:
        """Read one data set, and group its rows by the sorted values of `by`.

        Several columns in `by` give names that are tuples. Without `by` there is one group, named
        None. Any column that `metadata_keys` names is excluded from the coordinates.
        """
        group_keys = get_group_keys(by)
        prepared = None
        if is_searched(X):
            prepared = prepare_data(X, options, rng)
            table = prepared.table
        else:
            table = options.read_table(X, [*group_keys, *metadata_keys])
        if by is None:
            group_of_row = np.zeros(table.row_count, np.intp)
            return cls(table=table, names=[None], group_of_row=group_of_row, prepared=prepared)

        columns = [table.get_row_values(key, "by") for key in group_keys]
        labels = columns[0] if len(columns) == 1 else pd.Series(list(zip(*columns, strict=True)))
        group_of_row, names = pd.factorize(labels, sort=True)
        return cls(table=table, names=list(names), group_of_row=group_of_row, prepared=prepared)

    @classmethod
    def from_datasets(
        cls,
        named_datasets: list[tuple[Hashable, Data]],
        *,
        metadata_keys: Sequence[Any],
        options: PreprocessOptions,
    ) -> GroupedTable | None:
        """Stack separate data sets. Return None if their columns differ or any is searched."""
        if any(is_searched(X) for _, X in named_datasets):
            return None
        stacked = stack_datasets(named_datasets, options.representation)
        if stacked is None:
            return None
        container, group_of_row = stacked
        try:
            table = replace(options, representation=None).read_table(container, metadata_keys)
        except ValueError:
            # If one group alone causes the error, report its name.
            for name, X in named_datasets:
                with prefix_group_errors(name):
                    options.read_table(X, metadata_keys)
            raise
        names = [name for name, _ in named_datasets]
        return cls(table=table, names=names, group_of_row=group_of_row)

    def split(self, options: PreprocessOptions, rng: np.random.Generator) -> StudySamples:
        """Return a sample for each group. The groups share one fitted preprocessor."""
        if self.prepared is not None:
            return split_prepared_data(self.prepared, self.names, self.group_of_row)

        row_counts = np.bincount(self.group_of_row, minlength=len(self.names))
        for name, row_count in zip(self.names, row_counts.tolist(), strict=True):
            with prefix_group_errors(name):
                check_point_count(row_count, min_count=MIN_POINTS)

        preprocessor = Preprocessor.fit(
            self.table, options, STUDY_STEPS, rng=rng, group_of_row=self.group_of_row
        )
        group_of_kept_row = self.group_of_row[preprocessor.training.row_indices]
        kept_counts = np.bincount(group_of_kept_row, minlength=len(self.names))
        if kept_counts.min() < MIN_POINTS:
            with prefix_group_errors(self.names[kept_counts.argmin()]):
                raise ValueError(
                    f"It has {kept_counts.min()} rows after the removal of outliers and of rows "
                    f"with missing values, but requires at least {MIN_POINTS}. Exclude this group."
                )

        samples = []
        for name, members in zip(self.names, get_group_members(group_of_kept_row), strict=True):
            rows = preprocessor.training.select_rows(members)
            samples.append(GroupSample(name=name, preprocessed=rows, row_indices=rows.row_indices))
        return StudySamples(
            samples=samples,
            labels=self.table.labels,
            sample_of_row=self.group_of_row,
            diagnostics=preprocessor.diagnostics,
        )


def is_searched(X: object) -> bool:
    """Return whether `X` already has neighbors, so that it must not be preprocessed again."""
    return isinstance(X, Prepared | Neighbors)


def split_prepared_data(
    prepared: Prepared, names: Sequence[Hashable], group_of_row: np.ndarray
) -> StudySamples:
    """Split the points of `prepared` by `group_of_row`, the index in `names` of each input row."""
    prepared.neighbors.dependence.check_recurrent()
    check_is_splittable(prepared.neighbors)
    row_of_point = prepared.rows.row_of_point
    group_of_point = group_of_row[row_of_point]
    samples = []
    for group_index, name in enumerate(names):
        point_indices = np.flatnonzero(group_of_point == group_index)
        with prefix_group_errors(name):
            check_point_count(len(point_indices), min_count=MIN_POINTS)
            points = prepared.neighbors.subset(point_indices)
        samples.append(
            GroupSample(
                name=name,
                preprocessed=prepared.training,
                row_indices=row_of_point[point_indices],
                points=points,
            )
        )
    return StudySamples(
        samples=samples,
        labels=prepared.table.labels,
        sample_of_row=group_of_row,
        diagnostics=prepared.diagnostics,
    )


def preprocess_separately(
    name: Hashable, X: Data, options: PreprocessOptions, rng: np.random.Generator
) -> tuple[GroupSample, pd.Index]:
    """Preprocess the group `name` by itself. Return its sample, and its input rows' labels."""
    with prefix_group_errors(name):
        if is_searched(X):
            prepared = prepare_data(X, options, rng)
            prepared.neighbors.dependence.check_recurrent()
            preprocessor = prepared.preprocessor
            diagnostics = prepared.diagnostics
            points = prepared.neighbors
        else:
            preprocessor = Preprocessor.fit(X, options, STUDY_STEPS, rng=rng)
            diagnostics = preprocessor.diagnostics
            points = None
    sample = GroupSample(
        name=name,
        preprocessed=preprocessor.training,
        row_indices=preprocessor.training.row_indices,
        preprocessing_diagnostics=diagnostics,
        points=points,
    )
    return sample, preprocessor.table.labels


def concatenate_samples(samples: list[GroupSample], label_sets: list[pd.Index]) -> StudySamples:
    """Join samples that were preprocessed separately, and offset their `row_indices` in place.

    `label_sets` has the labels of each sample's input rows.
    """
    row_offset = 0
    for sample, labels in zip(samples, label_sets, strict=True):
        sample.row_indices = sample.row_indices + row_offset
        row_offset += len(labels)

    # The caller's own searches are assumed to have the same columns if they have equally many.
    column_counts = {
        None if sample.points is None else sample.points.n_columns for sample in samples
    }
    return StudySamples(
        samples=samples,
        labels=join_labels(label_sets, [sample.name for sample in samples]),
        sample_of_row=np.arange(len(samples)).repeat([len(labels) for labels in label_sets]),
        has_shared_columns=len(column_counts) == 1 and None not in column_counts,
    )


def check_group_count(groups: Sized) -> None:
    """Raise ValueError if there are too few `groups` to compare."""
    if len(groups) < MIN_GROUP_COUNT:
        raise ValueError(f"Groups requires two groups or more; got {len(groups)}.")
