"""`Factors`: Bayesian factor analysis."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Draws, Estimate, Model, SampleOptions
from idbayes.core.priors import parse_prior
from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import format_items, warn_each
from idbayes.latent.covariance_rows import build_rows_from_covariance
from idbayes.latent.factor_count import FactorCountModel, UniformCountPrior
from idbayes.latent.factor_fitting import FactorProblem, FactorSolution, NoiseKind, check_noise_kind
from idbayes.latent.factor_model import FactorLoadingModel
from idbayes.latent.plots import plot_scree
from idbayes.latent.rotation import compute_loading_signs, rotate_varimax
from idbayes.linalg.factor_analysis import FactorFit
from idbayes.linalg.outliers import compute_outlier_entry_limit
from idbayes.linalg.pearson_residuals import BATCH_ENTRY_COUNT
from idbayes.preprocessing.options import FACTOR_STEPS, PreprocessOptions, Steps
from idbayes.preprocessing.pipeline import Preprocessor
from idbayes.preprocessing.rows import get_row_noun
from idbayes.typing import Axes, Data, Distribution
from idbayes.validation.arrays import to_dense_floats
from idbayes.validation.coordinates import read_coordinates
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import check_count, get_interval_levels
from idbayes.validation.progress import show_progress

MIN_COVARIANCE_ROW_COUNT = 5


class Factors(Model):
    """The number of factors in a table, their loadings, and the noise of each column.

    The model is ``row = mean + loadings @ scores + noise``. Each column has its own noise variance,
    so the column scales do not matter. A factor counts if its variance exceeds that of the noise
    along its direction. Entries may be missing, and outlier entries and rows are excluded. Curved
    data has more factors than dimensions, and a column that is correlated with no other is all
    noise: use `analyze` for those.

    Without `n_factors`, the posterior is that of the number of factors `d`. With it, the posterior
    holds the standardized `loadings` and `noise`, and `compare` ranks fits by LOO over the rows.

    Parameters
    ----------
    X : array-like, table, sparse matrix or AnnData
        Or, with `n_rows`, a correlation or covariance matrix.
    n_factors : int, optional
        Fix the number of factors, and sample their loadings.
    rotation : {"varimax"}, optional
        Rotate the factors to a simple structure. By default they are principal axes.
    noise : {"unequal", "equal"}, optional
        By default it is equal only for principal scores, or if there are too few columns.
    counts : bool, optional
        Whether to correct for each row's total, and for noise that grows with the mean. By default
        that is done if the values appear to be raw counts, and `notes` reports it.
    n_rows : int, optional
        The sample size of a correlation or covariance matrix.
    prior : PyMC distribution, optional
        On the number of factors, evaluated at the integers. By default it is uniform.
    columns, representation : optional
        As in `prepare`.

    Attributes
    ----------
    loadings : DataFrame
        Each column's correlation with each factor, for `n_factors` or the posterior median.
    noise : Series
        The standard deviation of each column's noise, in the column's own units.
    scores : DataFrame
        The posterior mean factors of each input row, or of each point of prepared data. `transform`
        gives them for new rows.
    wild_rows, wild_cells : Index
        The labels of the outlier rows and of the outlier entries, which the fit excludes.
    diagnostics : tuple of Diagnostic
        What was done to the data.
    notes : tuple of str
        The text of each diagnostic.

    References
    ----------
    Factor analysis is classical, and this posterior for the number of factors is this project's
    own. It rests on the spiked covariance model of :cite:t:`johnstone2001` and :cite:t:`baik2006`.
    The residuals of counts follow :cite:t:`lause2021`.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 20)) + rng.normal(size=(300, 20))
    >>> X[rng.random(X.shape) < 0.1] = np.nan
    >>> idb.Factors(X).estimate()
    Estimate(d=3.0, lower=3.0, upper=3.0)
    """

    preprocessor: Preprocessor
    problem: FactorProblem
    solution: FactorSolution
    is_varying_column: np.ndarray  # Among the inliers. Only these columns have loadings.
    count_model: FactorCountModel
    diagnostics: tuple[Diagnostic, ...]

    @show_progress("Factors")
    def __init__(
        self,
        X: Data,
        *,
        n_factors: int | None = None,
        rotation: Literal["varimax"] | None = None,
        noise: NoiseKind | None = None,
        counts: bool | None = None,
        n_rows: int | None = None,
        prior: Distribution | None = None,
        columns: Literal["auto", "all"] = "auto",
        representation: str | None = None,
    ) -> None:
        if rotation not in (None, "varimax"):
            raise ValueError(f'rotation must be "varimax" or None; got {rotation!r}.')
        check_noise_kind(noise)
        if n_factors is not None and prior is not None:
            raise ValueError(
                f"prior is on the number of factors, but n_factors={n_factors!r} fixes that "
                "number. Pass only one of them."
            )
        count_prior = parse_prior(prior, UniformCountPrior(), allow_discrete=True)

        if n_rows is None:
            options = PreprocessOptions(columns=columns, representation=representation)
            preprocessor = Preprocessor.fit(X, options, replace(FACTOR_STEPS, counts=counts))
        else:
            n_rows = check_count("n_rows", n_rows, MIN_COVARIANCE_ROW_COUNT)
            preprocessor = _fit_covariance_preprocessor(X)
        has_counts = preprocessor.count_model is not None
        problem = FactorProblem(
            values=preprocessor.training.values,
            is_robust=n_rows is None and not has_counts,
            covariance_row_count=n_rows,
        )
        _check_factor_count(problem, n_factors)

        solution = problem.solve(noise)
        self._set_fields(
            preprocessor=preprocessor,
            problem=problem,
            solution=solution,
            is_varying_column=problem.find_varying_columns(solution.fit),
            count_model=problem.build_count_model(solution, count_prior),
            prior=count_prior,
            rows=RowMapping.from_labels(preprocessor.training.labels[solution.fit.is_inlier_row]),
            settings={
                "n_factors": n_factors,
                "rotation": rotation,
                "noise": "equal" if solution.is_isotropic else "unequal",
                "counts": has_counts,
            },
        )
        diagnostics = (
            *preprocessor.diagnostics,
            *_diagnose_outliers(self.wild_rows, list(self.wild_cells)),
            *_diagnose_constant_columns(
                preprocessor.training.table.column_names[~self.is_varying_column]
            ),
        )
        self._set_fields(diagnostics=diagnostics)
        warn_each(self.diagnostics)

    @property
    def notes(self) -> tuple[str, ...]:
        return format_notes(self.diagnostics)

    @property
    def loadings(self) -> pd.DataFrame:
        fit = self._point_estimate
        standardized = fit.loadings / fit.column_std[:, None]
        return pd.DataFrame(standardized, index=self._columns, columns=self._factor_names)

    @property
    def noise(self) -> pd.Series:
        return pd.Series(self._point_estimate.noise, index=self._columns, name="noise")

    @property
    def scores(self) -> pd.DataFrame:
        if self.problem.covariance_row_count is not None:
            raise ValueError(
                "scores requires rows, but X is a correlation or covariance matrix. Pass "
                "standardized rows to transform instead."
            )
        scores, _ = self._compute_scores(self.preprocessor.table)
        return scores

    @property
    def wild_rows(self) -> pd.Index:
        return self.preprocessor.training.labels[~self.solution.fit.is_inlier_row]

    @property
    def wild_cells(self) -> pd.MultiIndex:
        return self._label_entries(
            self.solution.fit.is_outlier_entry, self.preprocessor.training.labels
        )

    def estimate(self, ci_prob: float = 0.95) -> Estimate:
        """Return the number of factors whose variance exceeds the noise's, with its interval."""
        levels = [0.5, *get_interval_levels(ci_prob)]
        d, lower, upper = self.count_model.compute_quantiles(levels).astype(float).tolist()
        return Estimate(d=d, lower=lower, upper=upper)

    def transform(self, X: Data, *, representation: str | None = None) -> pd.DataFrame:
        """Return the scores of new rows, which may have missing values.

        The rows get the preprocessing and the checks of the fit. Columns are matched by name, a
        sentinel value raises an error, and an outlier entry is treated as missing, with a warning.
        A row that is empty, or in which over a quarter of the entries are outliers, gets NaN.

        Parameters
        ----------
        X : array-like, table, sparse matrix or AnnData
        representation : str, optional
            The matrix of an AnnData to read. By default it is that of the fit.
        """
        scores, diagnostics = self._compute_scores(X, representation)
        warn_each(diagnostics)
        return scores

    def plot(self, *, ax: Axes | None = None) -> Axes:
        """Draw the scree plot in units of the noise, with the noise edge, and return the axes."""
        return plot_scree(self.count_model, self.estimate(), self.problem.row_count, ax)

    def _build_model(self) -> None:
        self._posterior_model.build_model()

    def _sample_posterior(self, options: SampleOptions) -> Draws:
        return self._posterior_model.sample_posterior(options)

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        return self._posterior_model.compute_log_likelihood(fit)

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        return self._posterior_model.compute_log_prior(fit)

    @property
    def _observed(self) -> schema.Variables:
        return self._posterior_model.observed

    @property
    def _coords(self) -> Mapping[str, Any]:
        return self._posterior_model.coords

    @property
    def _constants(self) -> schema.Variables:
        return {"edge": self.count_model.noise_edge, "threshold": self.count_model.threshold}

    @property
    def _size_description(self) -> str:
        return f"{self.problem.row_count:,} rows x {self.problem.column_count:,} columns"

    @property
    def _columns(self) -> pd.Index:
        """The columns that have loadings."""
        return self.preprocessor.training.table.column_names[self.is_varying_column]

    @property
    def _factor_names(self) -> pd.Index:
        return pd.RangeIndex(1, self._point_estimate.loadings.shape[1] + 1, name="factor")

    @cached_property
    def _posterior_model(self) -> FactorCountModel | FactorLoadingModel:
        """The model of the number of factors or, with `n_factors`, that of their loadings."""
        if self.settings["n_factors"] is None:
            return self.count_model
        inliers = self.problem.remove_outliers(self.solution.fit)
        column_std = np.nanstd(inliers.values, axis=0)
        return FactorLoadingModel(
            rows=(inliers.values - np.nanmean(inliers.values, axis=0)) / column_std,
            row_count=inliers.row_count,
            loadings=self._point_estimate.loadings / column_std[:, None],
            noise=self._point_estimate.noise / column_std,
            columns=self._columns,
        )

    @cached_property
    def _point_estimate(self) -> FactorFit:
        """The rotated maximum-likelihood fit to the inliers, with the final number of factors."""
        factor_count = self.settings["n_factors"]
        if factor_count is None:
            factor_count = self.count_model.median
        inliers = self.problem.remove_outliers(self.solution.fit)
        fit = inliers.fit_fixed_count(factor_count, is_isotropic=self.solution.is_isotropic)
        column_std = fit.column_std[:, None]
        standardized = fit.loadings / column_std
        if self.settings["rotation"] == "varimax" and factor_count > 1:
            standardized = rotate_varimax(standardized)
        standardized = standardized * compute_loading_signs(standardized)
        return fit._replace(loadings=standardized * column_std)

    def _compute_scores(
        self, X: Data, representation: str | None = None
    ) -> tuple[pd.DataFrame, list[Diagnostic]]:
        """Return the scores of the rows of `X`, and the diagnostics of their outliers."""
        table = self.preprocessor.read(X, representation)
        max_outlier_count = compute_outlier_entry_limit(self.problem.column_count)
        batch_scores = []
        outlier_row_masks = []
        outlier_entries: list[tuple[Hashable, Hashable]] = []
        max_rows = BATCH_ENTRY_COUNT / table.column_count
        for batch in self.preprocessor.transform_batches(table, max_rows):
            is_outlier = np.zeros(batch.values.shape, dtype=bool)
            if self.problem.is_robust:
                is_outlier = self.solution.fit.find_outlier_entries(batch.values)
            is_outlier_row = is_outlier.sum(axis=1) > max_outlier_count
            values = np.where(is_outlier, np.nan, batch.values).compress(
                self.is_varying_column, axis=1
            )
            scores = self._point_estimate.compute_scores(values)
            scores[is_outlier_row | np.isnan(values).all(axis=1)] = np.nan
            batch_scores.append(scores)
            outlier_row_masks.append(is_outlier_row)
            if is_outlier.any():
                is_outlier[is_outlier_row] = False  # Those are reported as rows.
                outlier_entries.extend(self._label_entries(is_outlier, batch.labels))

        outlier_rows = table.labels[np.concatenate(outlier_row_masks)]
        frame = pd.DataFrame(
            np.vstack(batch_scores), index=table.labels, columns=self._factor_names
        )
        return frame, _diagnose_outliers(outlier_rows, outlier_entries)

    def _label_entries(self, mask: np.ndarray, row_labels: pd.Index) -> pd.MultiIndex:
        """Return the row label and the column name of each true entry of `mask`."""
        row_indices, column_indices = np.nonzero(mask)
        rows = row_labels.to_flat_index()[row_indices]
        columns = self.preprocessor.training.table.column_names.to_flat_index()[column_indices]
        return pd.MultiIndex.from_arrays([rows, columns], names=["row", "column"])


def _fit_covariance_preprocessor(matrix: Data) -> Preprocessor:
    """Return a preprocessor without steps, whose training rows have the covariance `matrix`."""
    covariance = read_coordinates(matrix, is_new=True)
    rows = build_rows_from_covariance(to_dense_floats(covariance.values))
    table = InputTable(
        values=rows,
        labels=pd.RangeIndex(len(rows)),
        columns=covariance.columns,
        has_column_names=covariance.columns is not None,
        is_validated=True,
    )
    return Preprocessor.fit(table, PreprocessOptions(columns="all"), Steps(dense=True))


def _check_factor_count(problem: FactorProblem, n_factors: int | None) -> None:
    """Raise an error unless `problem` can identify a factor, and `n_factors` of them if given."""
    if problem.column_count < 2:
        raise ValueError(
            f"Factors needs at least two columns that vary, but X has {problem.column_count}."
        )
    max_factors = problem.get_max_factors(is_isotropic=True)
    if n_factors is not None and check_count("n_factors", n_factors) > max_factors:
        raise ValueError(
            f"n_factors={n_factors}, but the rows and columns of X allow at most {max_factors}. "
            "Decrease n_factors."
        )


def _diagnose_constant_columns(columns: pd.Index) -> list[Diagnostic]:
    """Return a diagnostic for any `columns` that vary only through their outliers."""
    if columns.empty:
        return []
    message = f"Dropped as constant apart from their outliers: columns {format_items(columns)}."
    return [Diagnostic("constant_inlier_columns", message, {"columns": columns})]


def _diagnose_outliers(
    row_labels: pd.Index, entry_labels: list[tuple[Hashable, Hashable]]
) -> list[Diagnostic]:
    """Return one diagnostic for any outlier rows, and one for any outlier entries."""
    diagnostics = []
    if len(row_labels) > 0:
        noun = get_row_noun(row_labels)
        message = f"Excluded as outliers of the factor model: {noun} {format_items(row_labels)}."
        diagnostics.append(Diagnostic("outlier_rows", message, {"rows": row_labels}))
    if entry_labels:
        entries = format_items([f"({row}, {column})" for row, column in entry_labels])
        message = f"Treated as missing, as outliers within their rows: entries {entries}."
        diagnostics.append(Diagnostic("outlier_entries", message, {"entries": entry_labels}))
    return diagnostics
