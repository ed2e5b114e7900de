"""`prepare`: from a user's data to independent points and their neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.neighbors.metrics import Metric, MetricName, choose_metric
from idbayes.preprocessing.autocorrelation import thin_dependent_rows
from idbayes.preprocessing.construction import build_index
from idbayes.preprocessing.duplicates import merge_replicates, search_distinct_rows
from idbayes.preprocessing.metric_space import has_same_columns
from idbayes.preprocessing.neighbors import DEFAULT_K, INDEPENDENT, Neighbors
from idbayes.preprocessing.options import NEIGHBOR_STEPS, MaxPoints, PreprocessOptions, Steps
from idbayes.preprocessing.pipeline import Preprocessor
from idbayes.preprocessing.rows import PreprocessedRows
from idbayes.typing import Data, Period, PerRow
from idbayes.validation.arrays import is_sorted
from idbayes.validation.containers import has_row_labels
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import Resources

LANDMARK_COUNT = 32
# The options that would change the distances, which a finished search has fixed.
DISTANCE_OPTIONS = ("metric", "period", "order", "runs", "var_names", "representation")


@dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """The result of `prepare`: data as `analyze` works on it. Estimators take it in place of `X`.

    Attributes
    ----------
    notes : tuple of str
        Everything that was done to the data.
    diagnostics : tuple of Diagnostic
        The same, as typed records.
    X, labels, columns
        The distinct, independent points as the metric sees them, with their rows' labels and the
        columns' names.
    neighbors : Neighbors
        Their neighbors. It has a row for each input row that was sampled and not dropped.
    wild : Index
        The labels of the dropped rows: outliers, and rows that could not be imputed.
    other_units : Prepared or None
        The data under the alternative column scaling, if low-variance columns may be either noise
        or variables in small units.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 3))
    >>> data = idb.prepare(np.vstack([X, X[:10]]))
    >>> data.X.shape, [diagnostic.kind for diagnostic in data.diagnostics]
    ((200, 3), ['duplicate_rows'])
    """

    neighbors: Neighbors
    preprocessor: Preprocessor
    diagnostics: tuple[Diagnostic, ...]
    other_units: Prepared | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notes(self.diagnostics)

    @property
    def X(self) -> Any:
        return self.neighbors.coordinates(self.neighbors.positions)

    @property
    def labels(self) -> pd.Index:
        return self.neighbors.labels[self.neighbors.rows.row_of_point]

    @property
    def columns(self) -> pd.Index | None:
        return self.training.columns

    @property
    def wild(self) -> pd.Index:
        return self.table.labels[self.preprocessor.rows.dropped_rows]

    # The members below are for the estimators. The API reference omits those without a docstring.

    @property
    def table(self) -> InputTable:
        # Every input row. Its values are None if the input was a `Neighbors`.
        return self.preprocessor.table

    @property
    def training(self) -> PreprocessedRows:
        # The rows of `neighbors`, before they were merged and thinned.
        return self.preprocessor.training

    @property
    def rows(self) -> RowMapping:
        # The map from every input row to the points of `neighbors`.
        return self.preprocessor.rows.compose(self.neighbors.rows)

    @property
    def is_closed_curve(self) -> bool:
        return bool(self.training.is_on_closed_curve.all())

    @property
    def unmet_embedding_requirement(self) -> str | None:
        metric = self.neighbors.metric
        if self.table.values is None or metric is None:
            return "the data itself, and not its neighbors or distances"
        if metric.period is not None:
            return "columns without a period. Give it their cosines and sines"
        return None

    def read_raw_points(self, point_indices: np.ndarray | None = None) -> InputTable:
        # The points at `point_indices`, by default all, in `columns` and in the input's units: with
        # their counts and NaN, before any imputation, scaling, dithering or metric.
        if self.table.values is None:
            raise ValueError("This needs the data itself, and not its neighbors or distances.")
        row_indices = self.rows.row_of_point
        if point_indices is not None:
            row_indices = row_indices[point_indices]
        table = self.preprocessor.read_input_rows(row_indices, encoded=True)
        column_indices = self.preprocessor.column_indices
        if len(column_indices) < table.column_count:
            table = table.select_columns(column_indices)
        return replace(table, diagnostics=())

    def to_input_table(self) -> InputTable:
        # The points, which `validation` reads in place of this container.
        metric = self.neighbors.metric
        has_names = metric is not None and has_same_columns(metric)
        return InputTable(
            self.X,
            self.labels,
            self.columns if has_names else None,
            has_labels=self.table.has_labels,
            has_column_names=self.training.table.has_column_names,
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = self.X
        return np.asarray(values.toarray() if sparse.issparse(values) else values, dtype)

    def __repr__(self) -> str:
        size = f"{self.neighbors.n_points:,} points from {self.table.row_count:,} rows"
        return "\n  ".join([f"Prepared data: {size}", *self.notes])


@show_progress("Preparing")
def prepare(
    X: Data,
    *,
    columns: Literal["auto", "all"] = "auto",
    standardize: bool | None = None,
    metric: MetricName | None = None,
    period: Period | None = None,
    order: PerRow | None = None,
    runs: PerRow | None = None,
    independent: bool = False,
    var_names: str | Sequence[str] | None = None,
    representation: str | None = None,
    max_points: MaxPoints = "auto",
    random_seed: RandomSeed = 0,
    n_jobs: int | None = None,
    memory: float | str | None = None,
) -> Prepared:
    """Turn raw data into independent points, and report what was done.

    In turn, it excludes names, identifiers and times; rejects sentinel values; drops outlier rows
    and derived columns; imputes missing values; standardizes the columns if a few dominate the
    rest; dithers rounded values; merges duplicate rows; and thins dependent ones. `analyze`, the
    studies, `LocalDimension` and `select_variables` do this themselves. The other estimators
    measure the distances that they are given, so pass them the result to have the same steps.

    Parameters
    ----------
    X : array-like, table, AnnData or posterior draws
        A row for each point.
    columns : {"auto", "all"}
        Whether to exclude a table's names, labels, times and row numbers, or use every column.
    standardize : bool, optional
        Whether to give every column a standard deviation of 1. By default that is done to
        posterior draws, and wherever a few columns dominate the rest.
    metric, period, var_names, representation : optional
        As in `Neighbors`.
    order, runs : array-like or str, optional
        Each row's time and its run, or the names of their columns. A table's column of times is
        detected by itself.
    independent : bool
        Declare the rows independent, so that none is thinned out or merged as a replicate.
    max_points : int, "auto" or None
        Larger data is sampled down to this many rows. "auto" is 10,000, and falls to as few as
        2,000 if there are over 3,000 columns. None keeps every row.
    random_seed : int or Generator, optional
        For the sample of rows, the imputation and the dithering.
    n_jobs, memory : optional
        The number of threads and the memory budget, as in `Neighbors`.

    Returns
    -------
    Prepared
        A frozen record, with its `notes`.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.sphere(500, d=3, random_seed=0).X * [1000, 1, 1, 1]
    >>> X[7] = 1e20
    >>> data = idb.prepare(X)
    >>> data.wild.tolist(), round(idb.TwoNN(data).mle().d)
    ([7], 3)
    """
    options = PreprocessOptions(
        columns=columns,
        standardize=standardize,
        metric=metric,
        period=period,
        order=order,
        runs=runs,
        independent=independent,
        var_names=var_names,
        representation=representation,
        max_points=max_points,
        n_jobs=n_jobs,
        memory=memory,
    )
    data = prepare_data(X, options, np.random.default_rng(random_seed))
    data.neighbors.dependence.check_recurrent()
    return data


def prepare_data(
    X: Any,
    options: PreprocessOptions,
    rng: np.random.Generator,
    k: int = DEFAULT_K,
    steps: Steps = NEIGHBOR_STEPS,
) -> Prepared:
    """Preprocess and search any container, or an `InputTable`, with `k` neighbors at first.

    A `Prepared` is returned unchanged, and a `Neighbors` keeps its distances.
    """
    if isinstance(X, Prepared | Neighbors):
        _check_no_distance_options(options)
        return X if isinstance(X, Prepared) else _prepare_neighbors(X, options, rng, k)
    return _search_training_rows(Preprocessor.fit(X, options, steps, rng), k)


def search_rows(
    rows: PreprocessedRows,
    options: PreprocessOptions,
    k: int,
    thin: bool = True,
    metric: Metric | None = None,
) -> Neighbors:
    """Find `k` neighbors of `rows`, merge duplicates, thin dependent rows and merge replicates.

    It issues no warning: what was done is in the result's `diagnostics`. `metric` is that of
    `options`, if it has already been fitted to these rows.
    """
    if metric is None:
        metric = choose_metric(rows.table, options.metric or "euclidean", None, options.period)
    resources = options.get_resources()
    search = search_distinct_rows(build_index(rows.table, metric, k, resources), rows.labels, k)
    dependence = INDEPENDENT
    if options.independent or rows.is_on_closed_curve.all():
        return Neighbors.from_search(search, resources, dependence)
    if thin and (rows.time_index is not None or not (rows.is_sorted or is_sorted(rows.values))):
        search, dependence = thin_dependent_rows(search, rows.time_index)
    if dependence.path is None:
        search = merge_replicates(search)
    return Neighbors.from_search(search, resources, dependence)


def search_points(values: np.ndarray, k: int, resources: Resources | None = None) -> Neighbors:
    """Find `k` Euclidean neighbors of computed points. Duplicates are merged, with no warning."""
    resources = Resources.from_options() if resources is None else resources
    table = InputTable(values, pd.RangeIndex(len(values)))
    index = build_index(table, Metric("euclidean", 2.0), k, resources)
    return Neighbors.from_search(search_distinct_rows(index, table.labels, k), resources)


def get_neighbors(
    X: Any, *, k: int, metric: MetricName | None = None, period: Any = None, calibrate: bool = True
) -> Neighbors:
    """Return the neighbors of a `Prepared` or `Neighbors`, or else search `X` as it is.

    With ``calibrate=False`` no row is thinned, as in the published methods.
    """
    if isinstance(X, Prepared | Neighbors):
        _check_no_distance_options(PreprocessOptions(metric=metric, period=period))
        neighbors = X.neighbors if isinstance(X, Prepared) else X
    else:
        neighbors = Neighbors(
            X, k=k, metric=metric or "euclidean", period=period, independent=not calibrate
        )
    neighbors.dependence.check_recurrent()
    return neighbors


def _search_training_rows(preprocessor: Preprocessor, k: int) -> Prepared:
    alternative = preprocessor.alternative
    neighbors = search_rows(
        preprocessor.training, preprocessor.options, k, metric=preprocessor.metric
    )
    return Prepared(
        neighbors=neighbors,
        preprocessor=preprocessor,
        diagnostics=(*preprocessor.diagnostics, *neighbors.diagnostics),
        other_units=None if alternative is None else _search_training_rows(alternative, k),
    )


def _prepare_neighbors(
    neighbors: Neighbors, options: PreprocessOptions, rng: np.random.Generator, k: int
) -> Prepared:
    """Wrap a search that the user made, and merge its replicates."""
    if neighbors.dependence.path == "loop":
        loop_options = PreprocessOptions(
            columns="all", standardize=False, n_jobs=options.n_jobs, memory=options.memory
        )
        return prepare_data(_compute_landmark_distances(neighbors), loop_options, rng, k)

    merged = neighbors
    if not (options.independent or neighbors.dependence.path):
        merged = neighbors.without_replicates()
    metric = neighbors.metric
    table = InputTable(
        None,
        neighbors.labels,
        has_labels=has_row_labels(neighbors) or neighbors.has_centers,
        container_column_count=_count_input_columns(neighbors),
    )
    is_sparse = metric is not None and sparse.issparse(neighbors.coordinates(np.zeros(1, np.intp)))
    # The search has already warned of its own diagnostics.
    new_diagnostics = merged.diagnostics[len(neighbors.diagnostics) :]
    return Prepared(merged, Preprocessor.from_metric(table, metric, is_sparse), new_diagnostics)


def _count_input_columns(neighbors: Neighbors) -> int | None:
    """Return the number of columns before the metric transformed them, if there are any."""
    metric = neighbors.metric
    if metric is not None and metric.whitener is not None:
        return len(metric.whitener)
    return 2 if metric is not None and metric.name == "haversine" else neighbors.n_columns


def _compute_landmark_distances(neighbors: Neighbors) -> pd.DataFrame:
    """Return each row's distances to a few points: coordinates in which a loop is still a loop."""
    landmarks = np.linspace(0, neighbors.n_points - 1, LANDMARK_COUNT).astype(np.intp)
    table = neighbors.query(neighbors.max_k, landmarks)
    distances = np.zeros((LANDMARK_COUNT, neighbors.n_points))
    np.put_along_axis(distances, table.indices, table.distances, axis=1)
    return pd.DataFrame(distances.T[neighbors.rows.point_of_row], neighbors.labels)


def _check_no_distance_options(options: PreprocessOptions) -> None:
    names = [name for name in DISTANCE_OPTIONS if getattr(options, name) is not None]
    if options.standardize:
        names.append("standardize")
    if names:
        raise ValueError(
            f"This data is already searched, so it takes no {names[0]}. Pass that with the data "
            "itself, to prepare or Neighbors."
        )
