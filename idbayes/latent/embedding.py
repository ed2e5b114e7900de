"""`Embedding`: low-dimensional coordinates for each row, and the selection of their number."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import warn_each
from idbayes.latent.column_weights import ColumnWeights
from idbayes.latent.coordinate_system import (
    EXTRA_SUBSPACE_DIMENSIONS,
    FINAL_SUBSPACE_DIMENSION,
    CoordinateSystem,
)
from idbayes.latent.factor_fitting import NoiseKind, check_noise_kind
from idbayes.latent.holdout import Holdout
from idbayes.latent.model_selection import ComponentSearch
from idbayes.latent.plots import plot_coordinates, plot_validation_curve
from idbayes.preprocessing.estimator_input import label_output, validate_estimator_input
from idbayes.preprocessing.options import EMBEDDING_STEPS, PreprocessOptions
from idbayes.preprocessing.pipeline import Preprocessor, diagnose_new_outlier_rows
from idbayes.preprocessing.prepared_data import Prepared
from idbayes.typing import Axes, Data, PerRow
from idbayes.validation.arrays import argsort_rows_by_value
from idbayes.validation.parameters import check_count, check_positive
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import Resources, track_progress

MAX_TRAINING_ROWS = 10_000
MAX_PLOTTED_ROWS = 3000
# The selection tries at most this many components.
MAX_COMPONENTS = 128
# If it selects more than this, a larger limit might have changed the result.
MAX_RELIABLE_COMPONENTS = MAX_COMPONENTS * 2 // 3


class Embedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A few coordinates for each row, from which the row can be reconstructed.

    The model is a principal surface, ``row = f(coordinates) + noise``, where f is linear plus
    Gaussian radial basis functions. A row's coordinates are those of its nearest point on the
    surface, so they exist for new rows and for rows with missing values. If curvature does not
    lower the validation error, f is linear and this is PCA.

    The coordinates are uncorrelated, in descending order of variance, and isometric on average. A
    closed manifold is cut open, and separate clusters are arranged on a grid.

    New rows pass through the preprocessing of the fit. Their columns are matched by name, a
    sentinel value raises an error, and an outlier entry is treated as missing. A row without a
    usable value gets NaN.

    Parameters
    ----------
    n_components : int or float, optional
        By default, the number after which further coordinates stop improving the prediction of
        held-out entries. A float below 1 selects the fewest that reach that fraction of the best
        predicted variance.
    noise : {"unequal", "equal"}, optional
        Whether to weight each column by its noise, as `Factors` does. By default that is done if it
        predicts held-out entries significantly better.
    counts : bool, optional
        As in `Factors`: raw counts are replaced by their residuals, given each row's total.
    columns, standardize, representation : optional
        As in `prepare`. Prepared data keeps its own columns, scaling, representation and metric.

    Attributes
    ----------
    n_components_ : int
        The number of coordinates.
    curved_ : bool
        False if the surface is linear.
    path_ : DataFrame
        For each number of components, the fraction of the variance that is `predicted` in held-out
        entries, with its standard error, and the fraction that is reconstructed in held-out rows
        (`rebuilt`). The columns that start with ``pca_`` are those of PCA. A row is NaN if only a
        linear model was tried, and a smaller curved model is better.
    loadings_ : DataFrame
        The slope of each column along each coordinate, both in standard deviations. It is the root
        mean square slope, with the sign of the mean slope. If f is linear, it is the correlation.
    columns_ : Index
        The columns that `inverse_transform` returns.
    diagnostics_ : tuple of Diagnostic
        What was done to the data.
    notes_ : tuple of str
        The text of each diagnostic.

    References
    ----------
    The principal surface is that of :cite:t:`hastie1989`, and one of its initializations is the
    Isomap of :cite:t:`tenenbaum2000`. The selection of `n_components` is this project's own.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> X = idb.datasets.swiss_roll(1000, n_columns=20, noise=0.05, random_seed=0).X
    >>> embedding = idb.Embedding().fit(X[:800])
    >>> Z = embedding.transform(X[800:])
    >>> Z.shape, bool(np.std(embedding.inverse_transform(Z) - X[800:]) < 0.1)
    ((200, 2), True)
    """

    def __init__(
        self,
        n_components: int | float | None = None,
        *,
        noise: NoiseKind | None = None,
        counts: bool | None = None,
        columns: Literal["auto", "all"] = "auto",
        standardize: bool | None = None,
        representation: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.counts = counts
        self.columns = columns
        self.standardize = standardize
        self.representation = representation

    @show_progress("Embedding")
    def fit(self, X: Data, y: object = None) -> Self:
        """Fit the surface to at most 10,000 of the rows of `X`. `y` is ignored."""
        check_noise_kind(self.noise)
        fixed_count, explained_fraction = _parse_n_components(self.n_components)
        rng = np.random.default_rng(0)
        preprocessor = self._fit_preprocessor(validate_estimator_input(self, X, reset=True), rng)
        training = preprocessor.training
        if training.values.shape[1] == 0:
            raise ValueError("No column varies in X, so Embedding has no coordinates to find.")

        # Sorting before the shuffle makes the validation rows independent of the input's order.
        rows = np.asarray(training.values, dtype=float)
        row_order = rng.permutation(argsort_rows_by_value(rows))
        weights, rows = ColumnWeights.fit(rows[row_order], self.noise)
        observed_mask = np.ones(rows.shape, dtype=bool)
        if training.is_missing is not None:
            observed_mask = ~training.is_missing[row_order]

        diagnostics = [*preprocessor.diagnostics, *weights.diagnostics]
        if fixed_count is None:
            search = ComponentSearch(Holdout.from_rows(rows, MAX_COMPONENTS))
            d = search.select_component_count(explained_fraction)
            diagnostics += _diagnose_selection(search, d)
            path = search.build_path_table(d)
        else:
            d = fixed_count
            search = _validate_fixed_count(rows, d)
            path = search.build_path_table(d).loc[[d]]
        system = CoordinateSystem.fit(
            rows, observed_mask=observed_mask, d=d, search=search, output_scale=weights.scale
        )

        self._preprocessor = preprocessor
        self._weights = weights
        self._system = system
        self.n_components_ = d
        self.curved_ = system.surface.is_curved
        self.path_ = path
        self.loadings_ = pd.DataFrame(
            system.loadings, index=training.columns, columns=pd.RangeIndex(d, name="coordinate")
        )
        self.columns_ = preprocessor.table.column_names
        self.diagnostics_ = tuple(diagnostics)
        self.notes_ = format_notes(diagnostics)
        warn_each(diagnostics)
        return self

    def transform(self, X: Data) -> np.ndarray | pd.DataFrame:
        """Return the coordinates of each row of `X`, which may have missing values."""
        coordinates, labels = self._map_rows(X, CoordinateSystem.compute_coordinates)
        return label_output(self, coordinates, labels)

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray | pd.DataFrame:
        """Return the rows at the coordinates `Z`, with the columns `columns_`.

        Counts are those expected at the mean row total. A row of `Z` with NaN gives NaN. The result
        is an array, or a DataFrame if the data has categories of text.
        """
        check_is_fitted(self, "n_components_")
        coordinates = check_array(Z, ensure_all_finite="allow-nan")
        if coordinates.shape[1] != self.n_components_:
            raise ValueError(
                f"Z must have {self.n_components_} columns, one for each component; got "
                f"{coordinates.shape[1]}."
            )
        rows = self._weights.inverse_transform(self._system.reconstruct_rows(coordinates))
        return self._preprocessor.inverse_transform(rows)

    def denoise(self, X: Data) -> np.ndarray | pd.DataFrame:
        """Return the nearest point of the surface to each row, which imputes its missing values.

        The result has the columns of `X` in their order, and is a DataFrame if `X` has labels.
        Counts keep each row's total.
        """
        rows, _ = self._map_rows(X, CoordinateSystem.denoise_rows)
        return self._preprocessor.inverse_transform(self._weights.inverse_transform(rows), like=X)

    def standard_errors(self, X: Data) -> np.ndarray:
        """Return the standard errors of each row's coordinates, given the surface.

        They account for the row's noise and its missing values.
        """
        standard_errors, _ = self._map_rows(X, CoordinateSystem.compute_standard_errors)
        return standard_errors

    def outlier_score(self, X: Data) -> np.ndarray:
        """Return each row's distance from the surface, divided by that of a typical row.

        Outlier entries count towards the distance, although the other methods mask them.
        """
        scores, _ = self._map_rows(X, CoordinateSystem.compute_outlier_scores, mask_outliers=False)
        return scores

    def plot(
        self,
        color: PerRow | None = None,
        *,
        components: tuple[int, int] = (0, 1),
        ax: Axes | None = None,
    ) -> Axes:
        """Draw two `components` of at most 3,000 training rows, and return the axes.

        `color` is the name of a column, or a number or a label for each input row.
        """
        check_is_fitted(self, "n_components_")
        training = self._preprocessor.training
        sample = slice(None, None, math.ceil(len(training.values) / MAX_PLOTTED_ROWS))
        values = training.values[sample]
        if training.is_missing is not None:
            values = np.where(training.is_missing[sample], np.nan, values)
        Z = self._system.compute_coordinates(self._weights.transform(values))
        colors = None
        if color is not None:
            colors = self._read_colors(color, training.row_indices[sample])
        return plot_coordinates(Z, colors, components, ax)

    def plot_path(self, ax: Axes | None = None) -> Axes:
        """Draw the predicted variance in `path_` beside that of PCA, and return the axes."""
        check_is_fitted(self, "n_components_")
        return plot_validation_curve(self.path_, self.n_components_, ax)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _fit_preprocessor(self, X: Data, rng: np.random.Generator) -> Preprocessor:
        steps = replace(EMBEDDING_STEPS, counts=self.counts)
        if isinstance(X, Prepared):
            if X.unmet_embedding_requirement is not None:
                raise ValueError(f"Embedding needs {X.unmet_embedding_requirement}.")
            return X.preprocessor.refit(steps, rng, max_points=MAX_TRAINING_ROWS)
        options = PreprocessOptions(
            columns=self.columns,
            standardize=self.standardize,
            representation=self.representation,
            max_points=MAX_TRAINING_ROWS,
        )
        return Preprocessor.fit(X, options, steps, rng)

    def _map_rows(
        self,
        X: Data,
        method: Callable[[CoordinateSystem, np.ndarray], np.ndarray],
        *,
        mask_outliers: bool = True,
    ) -> tuple[np.ndarray, pd.Index]:
        """Apply a `method` of the fitted model to batches of `X`. Also return the row labels."""
        check_is_fitted(self, "n_components_")
        table = self._preprocessor.read(validate_estimator_input(self, X, reset=False))
        max_rows = self._system.max_batch_rows
        batches = self._preprocessor.transform_batches(
            table, max_rows, impute=False, mask_outliers=mask_outliers
        )
        batch_count = math.ceil(table.row_count / max_rows)
        results = []
        outlier_labels = []
        for batch in track_progress(
            Resources.from_options(), batches, batch_count, "Projecting rows"
        ):
            result = method(self._system, self._weights.transform(batch.values))
            result[~batch.is_usable] = np.nan
            results.append(result)
            outlier_labels += [diagnostic.values["rows"] for diagnostic in batch.diagnostics]
        warn_each(diagnose_new_outlier_rows(table.labels[:0].append(outlier_labels)))
        return np.concatenate(results), table.labels

    def _read_colors(self, color: PerRow, row_indices: np.ndarray) -> pd.Series:
        """Return the values of `color` for the input rows at `row_indices`."""
        table = self._preprocessor.table
        if np.ndim(color) == 0 and color in table.column_names:
            column_index = table.column_names.get_loc(color)
            return self._preprocessor.read_input_rows(row_indices).get_column(column_index)
        colors = table.get_row_values(color, "color", allow_missing=True).iloc[row_indices]
        return colors.rename(color) if isinstance(color, str) else colors


def _parse_n_components(n_components: int | float | None) -> tuple[int | None, float | None]:
    """Return the fixed number of components and the explained fraction. At most one is given."""
    if n_components is None:
        return None, None
    if isinstance(n_components, Integral):
        return check_count("n_components", n_components), None
    return None, check_positive("n_components, as a fraction,", n_components, below=1)


def _validate_fixed_count(rows: np.ndarray, d: int) -> ComponentSearch:
    """Return the search that compares a curved model of exactly `d` components with PCA."""
    holdout = Holdout.from_rows(rows, max(d + EXTRA_SUBSPACE_DIMENSIONS, FINAL_SUBSPACE_DIMENSION))
    max_count = holdout.components.shape[1]
    if d > max_count:
        raise ValueError(
            f"n_components={d}, but the rows and columns of X allow at most {max_count}. Decrease "
            "n_components."
        )
    search = ComponentSearch(holdout)
    search.try_curved_model(d, allow_distortion=True)
    return search


def _diagnose_selection(search: ComponentSearch, d: int) -> list[Diagnostic]:
    """Return the caveats on the selected number of components `d`."""
    if not search.has_predictive_model():
        message = "No column predicts another, so n_components was selected by variance alone."
        return [Diagnostic("independent_columns", message, {"n_components": d})]
    if MAX_RELIABLE_COMPONENTS < d < search.holdout.column_count:
        message = f"At most {MAX_COMPONENTS} components were tried, and more may help."
        return [Diagnostic("component_limit", message, {"max_components": MAX_COMPONENTS})]
    return []
