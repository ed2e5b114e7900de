"""`GroupSample`: the data of one group or stratum, from its preprocessing to its neighbor table."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import DataError
from idbayes.preprocessing.construction import SearchResult
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.preprocessing.rows import PreprocessedRows
from idbayes.studies.small_groups import PointCloud


@dataclass(eq=False, kw_only=True)
class GroupSample:
    """One group or stratum. `GroupMatcher` sets the fields from `points` onwards, in place.

    Attributes
    ----------
    name : hashable
        The name in messages, or None if this is the only group.
    preprocessed : PreprocessedRows or None
        Its rows or, if it was split from a search, those of that search. None once released.
    row_indices : ndarray
        The index of each of its rows in the study's input.
    preprocessing_diagnostics : tuple of Diagnostic
        What was done to this group alone before its search.
    points : Neighbors, PointCloud or None
        Its distinct points. None before they are built, and possibly once released.
    search_diagnostics : tuple of Diagnostic
        Which of its rows were merged or thinned.
    search_result : SearchResult or None
        Each point's neighbors among `matched_size` points.
    matched_size : int
    is_assumed_independent : bool
        Whether it is a small group, whose rows are not thinned.
    has_sequential_neighbors : bool
        Whether many nearest neighbors are adjacent rows.
    dominant_column_diagnostic : Diagnostic or None
        The columns that dominate its distances, if any do.
    log_d_variance : float
        The variance of its estimate of log d, or 0 if that was not measured.
    n_columns : int or None
        The number of coordinates, which remains available once `points` is released.
    """

    name: Hashable
    preprocessed: PreprocessedRows | None
    row_indices: np.ndarray
    preprocessing_diagnostics: tuple[Diagnostic, ...] = ()
    points: Neighbors | PointCloud | None = None
    search_diagnostics: tuple[Diagnostic, ...] = ()
    search_result: SearchResult | None = None
    matched_size: int = 0
    is_assumed_independent: bool = False
    has_sequential_neighbors: bool = False
    dominant_column_diagnostic: Diagnostic | None = None
    log_d_variance: float = 0.0
    n_columns: int | None = None

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return self.preprocessing_diagnostics + self.search_diagnostics

    @property
    def column_names(self) -> pd.Index | None:
        return None if self.preprocessed is None else self.preprocessed.columns

    @property
    def pool_size(self) -> int:
        """The number of distinct points that are candidate neighbors."""
        return self.get_points().n_pool

    @property
    def has_euclidean_metric(self) -> bool:
        metric = self.get_points().metric
        return metric is not None and metric.is_euclidean

    def get_preprocessed_rows(self) -> PreprocessedRows:
        """Return `preprocessed`, which must be set."""
        assert self.preprocessed is not None
        return self.preprocessed

    def get_points(self) -> Neighbors | PointCloud:
        """Return `points`, which must be set."""
        assert self.points is not None
        return self.points

    def get_search_result(self) -> SearchResult:
        """Return `search_result`, which must be set."""
        assert self.search_result is not None
        return self.search_result


@dataclass(frozen=True, eq=False, kw_only=True)
class StudySamples:
    """All the samples of a study, and their relation to its input rows.

    Attributes
    ----------
    samples : list of GroupSample
    labels : Index
        The label of each input row.
    sample_of_row : ndarray
        The index in `samples` of each input row.
    diagnostics : tuple of Diagnostic
        What was done to all the groups together.
    has_shared_columns : bool
        Whether the samples have the same columns.
    """

    samples: list[GroupSample]
    labels: pd.Index
    sample_of_row: np.ndarray
    diagnostics: tuple[Diagnostic, ...] = ()
    has_shared_columns: bool = True


def check_point_count(point_count: int, *, min_count: int) -> None:
    """Raise ValueError if a group has fewer than `min_count` points."""
    if point_count < min_count:
        raise ValueError(
            f"It has {point_count} rows that are distinct, but requires at least {min_count}. "
            "Exclude this group."
        )


def check_is_splittable(neighbors: Neighbors) -> None:
    """Raise ValueError if `neighbors` was searched from centers, and so cannot be split."""
    if neighbors.has_centers:
        raise ValueError(
            "A Neighbors with centers= cannot be split into groups. Pass a sample of the rows."
        )


def attribute_to_group(diagnostic: Diagnostic, name: Hashable) -> Diagnostic:
    """Return `diagnostic` with the group `name` in its message and values, unless that is None."""
    if name is None:
        return diagnostic
    return replace(
        diagnostic,
        message=_prefix_group_name(diagnostic.message, name),
        values={**diagnostic.values, "group": name},
    )


@contextmanager
def prefix_group_errors(name: Hashable) -> Iterator[None]:
    """Add the group `name` to the message of a ValueError. A `DataError` keeps its remedy."""
    try:
        yield
    except DataError as error:
        raise DataError(attribute_to_group(error.diagnostic, name)) from None
    except ValueError as error:
        raise ValueError(_prefix_group_name(str(error), name)) from None


def _prefix_group_name(message: str, name: Hashable) -> str:
    return message if name is None else f"Group {name!r}: {message}"
