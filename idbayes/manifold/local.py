"""LocalDimension: a posterior for the dimension around any point."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import format_items, warn, warn_each
from idbayes.manifold.local_likelihood import ROW_ESTIMATE_NAME, RowLikelihood
from idbayes.manifold.local_mle import CANDIDATE_NEIGHBOR_COUNTS
from idbayes.manifold.local_posterior import LocalModel, LocalPosterior
from idbayes.manifold.strata.coordinates import STRATA_STEPS
from idbayes.neighbors.metrics import MetricName
from idbayes.neighbors.nearest import find_nearest_neighbors
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.estimator_input import validate_estimator_input
from idbayes.preprocessing.metric_space import has_same_columns
from idbayes.preprocessing.near_duplicates import NEAR_DUPLICATE_RATIO
from idbayes.preprocessing.options import PreprocessOptions
from idbayes.preprocessing.pipeline import TransformedRows
from idbayes.preprocessing.prepared_data import get_neighbors, prepare_data
from idbayes.preprocessing.rounding import check_distance_ties
from idbayes.typing import Data, Period, PerRow, Tensor, Variable
from idbayes.validation.arrays import has_missing_values
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import NO_POINT, RowMapping
from idbayes.validation.parameters import check_count, get_interval_levels
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import Resources, make_batches

MIN_NEIGHBORS = 4
MIN_POINTS_FOR_TIE_CHECK = 50  # Among fewer points, a high fraction of ties may not be significant.
# Queries are clipped at this many times the range of the training values. From farther away,
# rounding would make the distances to all the points equal.
MAX_QUERY_RANGES = 1000
BATCH_ENTRIES = 2**24  # For the input rows that are not among the training points.


class LocalDimension(BaseEstimator):
    """The dimension around each point, and around new points without refitting.

    The rows are divided into strata, which are sets of one dimension, as in `analyze` and the
    mixtures. This allows for noise, counts and missing values. Each row's posterior is a mixture of
    two parts. If its stratum lies near a manifold, its dimension is that manifold's, an integer.
    Otherwise it is the Levina-Bickel estimate, smoothed over nearby points: a dimension at a scale,
    which counts noise and is too low above about 8. Only that part applies to a new row that lies
    off every stratum, to distances alone, and to fewer than 100 points. To find points that lie off
    the data, use `outlier_score`.

    New rows get the preprocessing and the checks of the fit. An outlier row is estimated where it
    lies, with a warning. A row in which every value is missing gets NaN.

    Parameters
    ----------
    n_neighbors : int, optional
        The number of neighbors for the Levina-Bickel estimate. By default, the number from 16 to 64
        with the least mean squared error, which weighs its variance against its bias.
    columns, standardize, metric, period, order, runs, independent, representation : optional
        As in `prepare`. New rows get the same columns, matched by name, and the same scaling.

    Attributes
    ----------
    n_neighbors_ : int
    dimension_ : ndarray
        The posterior median for each row of the training data.
    notes_ : tuple of str
        What was done to the training data.
    diagnostics_ : tuple of Diagnostic
        The same, as typed records.

    References
    ----------
    This model is this project's own. Where there is no manifold, it smooths the local estimate of
    :cite:t:`levina2004`.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.five_gaussians(1000, separation=3, random_seed=0).X
    >>> idb.LocalDimension().fit(X[::2]).predict(X[[1, 201, 401]]).tolist()
    [1.0, 2.0, 4.0]
    """

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        columns: Literal["auto", "all"] = "auto",
        standardize: bool | None = None,
        metric: MetricName | None = None,
        period: Period | None = None,
        order: PerRow | None = None,
        runs: PerRow | None = None,
        independent: bool = False,
        representation: str | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.columns = columns
        self.standardize = standardize
        self.metric = metric
        self.period = period
        self.order = order
        self.runs = runs
        self.independent = independent
        self.representation = representation

    @show_progress("LocalDimension")
    def fit(self, X: Data, y: object = None) -> Self:
        """Estimate the dimension at every row of `X`, which may be prepared. `y` is ignored."""
        n_neighbors = self.n_neighbors
        if n_neighbors is not None:
            n_neighbors = check_count("n_neighbors", n_neighbors, MIN_NEIGHBORS)
        required_k = n_neighbors or 0
        preferred_k = max(required_k, max(CANDIDATE_NEIGHBOR_COUNTS))
        data = prepare_data(
            validate_estimator_input(self, X, reset=True),
            PreprocessOptions.from_parameters(self.get_params()),
            np.random.default_rng(0),
            k=preferred_k,
            steps=STRATA_STEPS,
        )
        neighbors = get_neighbors(data, k=preferred_k)
        warn_each(data.diagnostics)
        if neighbors.has_centers:
            raise ValueError(
                "LocalDimension needs the neighbors of every point, but X was searched with "
                "centers=. Fit it to a sample of the rows."
            )
        table = neighbors.table(max(required_k, min(preferred_k, neighbors.max_k)))
        if neighbors.n_points >= MIN_POINTS_FOR_TIE_CHECK:
            check_distance_ties(table.distances, min(table.k, min(CANDIDATE_NEIGHBOR_COUNTS)) // 2)

        metric = neighbors.metric
        self._preprocessor = data.preprocessor
        self._metric = metric
        self._k = table.k
        self._points = None if metric is None else neighbors.coordinates(neighbors.positions)
        self._model = LocalModel.fit(data, table, n_neighbors)
        self._rows = data.rows
        self._posterior = self._expand_to_input_rows(self._model.training_posterior, data.rows)
        self.diagnostics_ = data.diagnostics
        self.notes_ = format_notes(data.diagnostics)
        self.n_neighbors_ = self._model.mle.n_neighbors
        self.dimension_ = self._posterior.compute_quantiles(0.5, self._model.strata)
        return self

    def predict(self, X: Data) -> np.ndarray:
        """Return the posterior median of the dimension at each row."""
        check_is_fitted(self, "n_neighbors_")
        posterior, _ = self._predict_posterior(X)
        return posterior.compute_quantiles(0.5, self._model.strata)

    def fit_predict(self, X: Data, y: object = None) -> np.ndarray:
        """Fit, and return `dimension_`."""
        return self.fit(X).dimension_.copy()

    def outlier_score(self, X: Data) -> np.ndarray:
        """Return each row's unsmoothed Levina-Bickel estimate, which is higher for outliers."""
        check_is_fitted(self, "n_neighbors_")
        rows = self._preprocessor.transform(self._read_table(X), mask_outliers=False)
        table, _ = self._search_neighbors(self._clip_queries(rows.values))
        return np.where(rows.is_usable, np.exp(self._model.mle.estimate_unsmoothed(table)), np.nan)

    def summary(self, X: Data | None = None, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """Return `median`, `lower` and `upper` for each row of `X`, or of the training data.

        `flat` is the probability that the row lies near a manifold, and so has its integer
        dimension. `radius` is its distance to neighbor `n_neighbors_`, which is the scale of the
        Levina-Bickel estimate.
        """
        check_is_fitted(self, "n_neighbors_")
        lower_level, upper_level = get_interval_levels(ci_prob)
        if X is None:
            posterior = self._posterior
            labels = self._preprocessor.table.labels
        else:
            posterior, labels = self._predict_posterior(X)
        strata = self._model.strata
        flat = posterior.compute_integer_weights(strata).sum(axis=1).clip(max=1)
        columns = {
            "median": posterior.compute_quantiles(0.5, strata),
            "lower": posterior.compute_quantiles(lower_level, strata),
            "upper": posterior.compute_quantiles(upper_level, strata),
            "flat": np.where(np.isnan(posterior.log_d), np.nan, flat),
            "radius": posterior.radius,
        }
        return pd.DataFrame(columns, index=labels)

    def observe(
        self, d: Tensor, *, name: str = ROW_ESTIMATE_NAME, sigma: Tensor | None = None
    ) -> Variable:
        """Add each training row's likelihood to the current PyMC model, under your own `d`.

        The rows of a stratum share the error of its estimate, so more rows do not make its
        dimension more certain. Rows with only a Levina-Bickel estimate count once for each
        neighborhood. A dropped row does not count, and merged rows count once together.

        Parameters
        ----------
        d : float, array or TensorVariable
            A positive scalar, or a value for each input row. It may be continuous or an integer.
            With `HidalgoLabels`, pass ``d[z]``.
        name : str
            The name of the observed variable, and the prefix of the others that are added. For a
            continuous `d`, one of those is the latent shared error, `name` + "_error".
        sigma : float, array or TensorVariable, optional
            The standard deviation of the rows' log dimensions around log `d`. Integer dimensions
            do not lie on a smooth trend, so a regression needs it, usually as a random variable.
            By default there is no residual. It requires a continuous `d`.

        Returns
        -------
        TensorVariable
            The observed variable, with an entry for each input row.

        Examples
        --------
        >>> import idbayes as idb, numpy as np, pymc as pm
        >>> X = idb.datasets.cube(200, d=3, n_columns=10, random_seed=0).X
        >>> local = idb.LocalDimension().fit(X)
        >>> with pm.Model():
        ...     log_d = pm.Normal("intercept", 1, 1) + pm.Normal("slope") * np.linspace(-1, 1, 200)
        ...     local.observe(pm.math.exp(log_d), sigma=pm.HalfNormal("sigma", 0.5))
        log_row_estimate
        """
        check_is_fitted(self, "n_neighbors_")
        likelihood = RowLikelihood.from_posterior(
            self._posterior, self._model.strata, self._rows, self.n_neighbors_
        )
        return likelihood.observe(d, name, sigma)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _expand_to_input_rows(self, posterior: LocalPosterior, rows: RowMapping) -> LocalPosterior:
        """Return a posterior for each input row, given the `posterior` of the training points.

        A row that was dropped or not sampled is estimated as a new row would be.
        """
        expanded = LocalPosterior._make(rows.expand_to_rows(field) for field in posterior)
        table = self._preprocessor.table
        indices = np.flatnonzero(rows.point_of_row == NO_POINT)
        if len(indices):
            for batch in make_batches(len(indices), BATCH_ENTRIES / table.column_count):
                batch_table = self._preprocessor.read_input_rows(indices[batch])
                expanded.set_rows(indices[batch], self._compute_posterior(batch_table))
        return expanded

    def _read_table(self, X: Data) -> InputTable:
        """Return the new rows `X` in the columns of the fit's input."""
        X = validate_estimator_input(self, X, reset=False)
        return self._preprocessor.read(X, self.representation)

    def _predict_posterior(self, X: Data) -> tuple[LocalPosterior, pd.Index]:
        """Return the posterior and the label of each of the new rows `X`."""
        table = self._read_table(X)
        # Outliers are reported but not masked, since imputing them would hide that they are off
        # the data.
        _warn_of_outliers(self._preprocessor.transform(table, impute=False))
        return self._compute_posterior(table), table.labels

    def _compute_posterior(self, input_table: InputTable) -> LocalPosterior:
        """Return the posterior at each row of `input_table`, or NaN for an empty row."""
        rows = self._preprocessor.transform(input_table, mask_outliers=False)
        queries = self._clip_queries(rows.values)
        table, duplicated_points = self._search_neighbors(queries)
        is_duplicate = duplicated_points != NO_POINT
        is_missing = self._find_missing_entries(input_table)
        if is_missing is not None:
            is_missing[is_duplicate | ~rows.is_usable] = False
        posterior = self._model.compute_posterior(queries, table, is_missing)
        training_results = self._model.training_posterior.select_rows(duplicated_points)
        posterior.set_rows(is_duplicate, training_results.select_rows(is_duplicate))
        for field in posterior:
            field[~rows.is_usable] = np.nan
        return posterior

    def _find_missing_entries(self, table: InputTable) -> np.ndarray | None:
        """Return the mask of the preprocessed entries of `table` that are imputed, if any are."""
        assert self._metric is not None
        if not has_same_columns(self._metric):  # No coordinate is then the missing one.
            return None
        values = self._preprocessor.transform(table, impute=False, mask_outliers=False).values
        return np.isnan(values) if has_missing_values(values) else None

    def _clip_queries(self, values: Any) -> Any:
        """Limit `values` to `MAX_QUERY_RANGES` beyond the training points."""
        assert self._points is not None
        minimum = self._points.min()
        maximum = self._points.max()
        margin = MAX_QUERY_RANGES * (maximum - minimum)
        if sparse.issparse(values):  # The bounds must include 0, or the result would be dense.
            return values.maximum(min(minimum - margin, 0)).minimum(max(maximum + margin, 0))
        return values.clip(minimum - margin, maximum + margin)

    def _search_neighbors(self, queries: Any) -> tuple[NeighborTable, np.ndarray]:
        """Return the neighbors of the `queries` among the training points.

        Also return the index of the training point that each duplicates, or `NO_POINT`.
        """
        assert self._metric is not None
        distances, indices = find_nearest_neighbors(
            queries, self._points, self._k + 1, self._metric, Resources.from_options()
        )
        table = NeighborTable(self._metric.convert_distances(distances), indices)
        # A duplicate of a training point is that point, and so skips its first neighbor.
        is_duplicate = table.distances[:, :1] <= NEAR_DUPLICATE_RATIO * table.distances[:, 1:2]
        duplicated_points = np.where(is_duplicate[:, 0], indices[:, 0].astype(np.intp), NO_POINT)
        return table.take_columns(np.arange(self._k) + is_duplicate), duplicated_points


def _warn_of_outliers(rows: TransformedRows) -> None:
    """Warn of the `rows` that the fit's outlier rule marked."""
    for diagnostic in rows.diagnostics:
        if diagnostic.kind == "new_outlier_rows":
            message = (
                "These rows are outliers, far beyond the training data, so their estimates are not "
                f"a dimension of that data: {format_items(diagnostic.values['rows'])}."
            )
            warn(Diagnostic(diagnostic.kind, message, diagnostic.values))
