"""Strata: the sets of rows within which neighbors are searched.

A stratum holds the rows of one group and one subject, within a narrow range of the covariates.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from idbayes.manifold.subsampling import MIN_DEBIASED_POINTS
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.studies.matching import GroupMatcher
from idbayes.studies.samples import GroupSample, StudySamples, check_is_splittable
from idbayes.studies.splitting import GroupedTable
from idbayes.typing import PerRow
from idbayes.validation.labels import convert_to_coordinate
from idbayes.validation.row_metadata import build_covariate_table

# The number of strata in a study, if each can then have enough points for `Debiased`.
TARGET_STRATUM_COUNT = 12
MIN_STRATA_PER_SLOPE = 4
MIN_STRATUM_POINTS = 15
MAX_DISCRETE_LEVELS = 12  # A covariate with more distinct values is treated as continuous.


@dataclass(frozen=True, eq=False, kw_only=True)
class Strata:
    """The group, the subject and the covariates of each stratum.

    Attributes
    ----------
    group_indices : ndarray
        Each stratum's group.
    subjects : Categorical or None
        Each stratum's subject.
    mean_covariates : DataFrame or None
        Each stratum's mean covariates.
    row_covariates : DataFrame or None
        Each input row's covariates.
    """

    group_indices: np.ndarray
    subjects: pd.Categorical | None = None
    mean_covariates: pd.DataFrame | None = None
    row_covariates: pd.DataFrame | None = None

    @classmethod
    def from_group_count(cls, group_count: int) -> Strata:
        """Return one stratum for each group."""
        return cls(group_indices=np.arange(group_count))

    @property
    def count(self) -> int:
        return len(self.group_indices)

    @property
    def is_one_per_group(self) -> bool:
        return self.subjects is None and self.mean_covariates is None

    @property
    def coords(self) -> dict[str, np.ndarray]:
        """The coordinates that the strata add to a fit."""
        coords = {}
        if not self.is_one_per_group:
            coords["stratum"] = np.arange(self.count)
        if self.subjects is not None:
            coords["subject"] = convert_to_coordinate(self.subjects.categories)
        if self.mean_covariates is not None:
            coords["covariate"] = self.mean_covariates.columns.to_numpy(dtype=object)
        return coords

    def to_frame(self, group_names: np.ndarray) -> pd.DataFrame:
        """Return a row for each stratum, with its group's name, subject and mean covariates."""
        keys = pd.DataFrame({"group": group_names[self.group_indices]})
        if self.subjects is not None:
            keys["subject"] = np.asarray(self.subjects)
        return pd.concat([keys, self.mean_covariates], axis=1).rename_axis("stratum")


def build_strata(
    grouped_table: GroupedTable,
    *,
    subjects: PerRow | None,
    covariates: Mapping[Any, PerRow],
    matcher: GroupMatcher,
    rng: np.random.Generator,
) -> tuple[StudySamples, Strata]:
    """Split the groups by `subjects`, preprocess them, and split them again by `covariates`.

    Return a sample for each stratum, and the description of the strata.
    """
    strata = Strata.from_group_count(len(grouped_table.names))
    if subjects is not None:
        grouped_table, strata = _split_by_subject(grouped_table, subjects)
    study = grouped_table.split(matcher.options, rng)
    if not covariates:
        return study, strata

    row_covariates = build_covariate_table(
        {
            name: grouped_table.table.get_row_values(key, f"Covariate {name!r}")
            for name, key in covariates.items()
        }
    )
    # Rows are merged and thinned first, because a split by covariates breaks up their sequence.
    matcher.build_neighbors(study.samples)
    study, parent_indices = _split_by_covariates(study, row_covariates)
    means = [row_covariates.iloc[sample.row_indices].mean() for sample in study.samples]
    return study, Strata(
        group_indices=strata.group_indices[parent_indices],
        subjects=None if strata.subjects is None else strata.subjects[parent_indices],
        mean_covariates=pd.DataFrame(means),
        row_covariates=row_covariates,
    )


def _split_by_subject(grouped_table: GroupedTable, subjects: PerRow) -> tuple[GroupedTable, Strata]:
    """Regroup the rows by each combination of a group and a subject that occurs."""
    subject_labels = grouped_table.table.get_row_values(subjects, "subjects")
    subject_of_row, subject_names = pd.factorize(subject_labels, sort=True)
    combination_of_row = grouped_table.group_of_row * len(subject_names) + subject_of_row
    stratum_of_row, combinations = pd.factorize(combination_of_row, sort=True)
    group_indices, subject_indices = np.divmod(combinations, len(subject_names))
    if np.bincount(group_indices).max() == 1:
        raise ValueError(
            "No group has more than one subject, so the effects of subjects and of groups cannot "
            "be separated. Omit subjects to compare only these subjects."
        )

    stratum_subjects = pd.Categorical.from_codes(subject_indices, subject_names)
    names = [
        _extend_name(grouped_table.names[group_index], subject)
        for group_index, subject in zip(group_indices, stratum_subjects.tolist(), strict=True)
    ]
    strata = Strata(group_indices=group_indices, subjects=stratum_subjects)
    return replace(grouped_table, names=names, group_of_row=stratum_of_row), strata


def _split_by_covariates(
    study: StudySamples, row_covariates: pd.DataFrame
) -> tuple[StudySamples, np.ndarray]:
    """Split each sample, which has a `Neighbors`, into strata with similar covariates.

    Return a sample for each stratum, and the index in `study.samples` of each one's parent.
    """
    point_rows_by_parent = [
        parent.row_indices[parent.get_points().rows.row_of_point] for parent in study.samples
    ]
    point_of_row = np.full(len(row_covariates), -1)  # The index within the row's own parent.
    for point_rows in point_rows_by_parent:
        point_of_row[point_rows] = np.arange(len(point_rows))
    splitter = _CovariateSplitter.from_covariates(
        row_covariates, point_rows=np.concatenate(point_rows_by_parent)
    )

    samples: list[GroupSample] = []
    parent_indices = []
    stratum_of_row = np.empty(len(row_covariates), np.intp)
    for parent_index, parent in enumerate(study.samples):
        neighbors = parent.get_points()
        assert isinstance(neighbors, Neighbors)
        check_is_splittable(neighbors)
        point_rows = point_rows_by_parent[parent_index]
        target_count = splitter.choose_stratum_count(point_rows, parent_count=len(study.samples))
        parent_rows = np.flatnonzero(study.sample_of_row == parent_index)

        for number, rows in enumerate(splitter.split_rows(parent_rows, target_count)):
            point_indices = np.sort(point_of_row[rows[splitter.is_point[rows]]])
            stratum_of_row[rows] = len(samples)
            parent_indices.append(parent_index)
            samples.append(
                GroupSample(
                    name=_extend_name(parent.name, f"stratum {number}"),
                    preprocessed=parent.preprocessed,
                    row_indices=point_rows[point_indices],
                    # The first stratum reports what was done to the parent.
                    preprocessing_diagnostics=parent.diagnostics if number == 0 else (),
                    points=neighbors.subset(point_indices),
                )
            )
    return replace(study, samples=samples, sample_of_row=stratum_of_row), np.array(parent_indices)


@dataclass(frozen=True, eq=False, kw_only=True)
class _CovariateSplitter:
    """A recursive partition of rows by their covariates, as in a k-d tree.

    Attributes
    ----------
    values : ndarray
        Each input row's covariates, divided by their standard deviations among the points.
    is_point : ndarray
        Whether each input row is a point. Only points count towards the size of a stratum.
    is_discrete : ndarray
        Whether each covariate has at most `MAX_DISCRETE_LEVELS` distinct values.
    """

    values: np.ndarray
    is_point: np.ndarray
    is_discrete: np.ndarray

    @classmethod
    def from_covariates(
        cls, row_covariates: pd.DataFrame, *, point_rows: np.ndarray
    ) -> _CovariateSplitter:
        """Standardize the covariates. Raise ValueError if one is constant in `point_rows`."""
        point_covariates = row_covariates.iloc[point_rows]
        level_counts = point_covariates.nunique()
        constant_columns = point_covariates.columns[level_counts < 2]
        if len(constant_columns) > 0:
            raise ValueError(
                f"Covariate {constant_columns[0]!r} does not vary among the points. Remove it from "
                "covariates."
            )
        is_point = np.zeros(len(row_covariates), dtype=bool)
        is_point[point_rows] = True
        return cls(
            values=(row_covariates / point_covariates.std()).to_numpy(),
            is_point=is_point,
            is_discrete=level_counts.to_numpy() <= MAX_DISCRETE_LEVELS,
        )

    def choose_stratum_count(self, point_rows: np.ndarray, *, parent_count: int) -> int:
        """Return the number of strata for one of `parent_count` samples, with `point_rows`."""
        slope_count = int(np.count_nonzero(np.ptp(self.values[point_rows], axis=0)))
        min_count = max(slope_count + 1, MIN_STRATA_PER_SLOPE * slope_count / parent_count)
        target_count = min(
            len(point_rows) // MIN_DEBIASED_POINTS, TARGET_STRATUM_COUNT // parent_count
        )
        return max(target_count, round(min_count))

    def split_rows(self, rows: np.ndarray, target_count: float) -> Iterator[np.ndarray]:
        """Yield the input rows of each stratum of `rows`.

        The levels of discrete covariates are always separated. The continuous covariate with the
        highest variance is then bisected, until there are about `target_count` strata.
        """
        points = self.values[rows[self.is_point[rows]]]
        point_count = len(points)
        leaf_count = max(round(target_count), 2)
        target_lower_count = point_count * (leaf_count // 2) / leaf_count
        for column in np.lexsort([-points.var(axis=0), ~self.is_discrete]):
            if not self.is_discrete[column] and round(target_count) <= 1:
                continue
            levels, level_sizes = np.unique(points[:, column], return_counts=True)
            lower_counts = level_sizes.cumsum()
            smaller_counts = np.minimum(lower_counts, point_count - lower_counts)
            candidates = np.flatnonzero(smaller_counts >= MIN_STRATUM_POINTS)
            if len(candidates) == 0:
                continue

            best = candidates[abs(lower_counts[candidates] - target_lower_count).argmin()]
            is_lower = self.values[rows, column] <= levels[best]
            lower_fraction = lower_counts[best] / point_count
            # Each level is split again, or the other covariates would not differ between strata.
            min_count = 2 if self.is_discrete[column] else 0
            lower_target = max(target_count * lower_fraction, min_count)
            upper_target = max(target_count * (1 - lower_fraction), min_count)
            yield from self.split_rows(rows[is_lower], lower_target)
            yield from self.split_rows(rows[~is_lower], upper_target)
            return
        yield rows


def _extend_name(name: Hashable, suffix: Hashable) -> Hashable:
    """Return the name of a subset of the group `name`, as a flat tuple unless `name` is None."""
    if name is None:
        return suffix
    if isinstance(name, tuple):
        return (*name, suffix)
    return name, suffix
