"""`Preprocessor`: the one pipeline from a container to the values that a model is fitted to."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import format_items
from idbayes.linalg.pearson_residuals import CountModel
from idbayes.neighbors.metrics import Metric, choose_metric
from idbayes.preprocessing import metric_space
from idbayes.preprocessing.fitting import FittedSteps, PipelineFit, check_nonnegative_counts
from idbayes.preprocessing.options import NEIGHBOR_STEPS, PreprocessOptions, Steps
from idbayes.preprocessing.rounding import dither_if_coarse
from idbayes.preprocessing.rows import PreprocessedRows, get_row_noun
from idbayes.preprocessing.sampling import load_rows
from idbayes.preprocessing.scaling import ScaleImbalance, divide_columns
from idbayes.validation.arrays import check_finite, has_missing_values, load_values, to_dense_floats
from idbayes.validation.containers import is_prepared
from idbayes.validation.input_table import InputTable
from idbayes.validation.labels import RowMapping
from idbayes.validation.new_rows import read_new_rows, restore_container
from idbayes.validation.resources import make_batches

ROW_TOTAL_BATCH_ENTRIES = 2**21
ROW_TOTAL_SAMPLE_SIZE = 300


class TransformedRows(NamedTuple):
    """The result of `Preprocessor.transform`.

    Attributes
    ----------
    values : ndarray or sparse array
        The rows, in the columns and units of the training rows, as the metric sees them.
    labels : Index
    is_usable : ndarray
        False for a row that is empty, or an outlier as a whole. Its `values` carry no information.
    diagnostics : tuple of Diagnostic
        Which rows had outliers.
    """

    values: Any
    labels: pd.Index
    is_usable: np.ndarray
    diagnostics: tuple[Diagnostic, ...]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Preprocessor:
    """Fitted preprocessing steps, which can be applied to new rows and inverted.

    Attributes
    ----------
    options : PreprocessOptions
    steps : Steps
    table : InputTable
        Every input row, without the columns that were excluded for mostly missing values.
    encoded_table : InputTable
        The same, with one numeric column for each categorical variable.
    training : PreprocessedRows
        The rows that were sampled and kept, after every step.
    rows : RowMapping
        The map from the input rows to the `training` rows.
    fitted : FittedSteps
    column_scale : ndarray or None
        The divisor of each training column, if the columns are scaled.
    metric : Metric or None
        None if only the distances between the rows are known.
    is_sparse : bool
        Whether the training rows, and so transformed rows, are sparse.
    diagnostics : tuple of Diagnostic
        Everything that was done to the training rows.
    alternative : Preprocessor or None
        The fit with the other column scaling, if low-variance columns may be noise or variables.
    parent : Preprocessor or None
        If the input was a `Prepared`, its preprocessor, through which new rows pass first.
    """

    options: PreprocessOptions
    steps: Steps
    table: InputTable
    encoded_table: InputTable
    training: PreprocessedRows
    rows: RowMapping
    fitted: FittedSteps = field(default_factory=FittedSteps)
    column_scale: np.ndarray | None = None
    metric: Metric | None
    is_sparse: bool = False
    diagnostics: tuple[Diagnostic, ...] = ()
    alternative: Preprocessor | None = None
    parent: Preprocessor | None = None

    @classmethod
    def fit(
        cls,
        X: Any,
        options: PreprocessOptions,
        steps: Steps = NEIGHBOR_STEPS,
        rng: np.random.Generator | None = None,
        group_of_row: np.ndarray | None = None,
    ) -> Preprocessor:
        """Run `steps` on `X`, and record what they learn.

        Parameters
        ----------
        X : any container, or an InputTable
            A `Prepared` gives its points. To fit its input rows instead, use `refit`.
        options : PreprocessOptions
        steps : Steps
        rng : Generator, optional
            For the sample of rows, the imputation and the dithering. By default its seed is 0.
        group_of_row : ndarray, optional
            The index of each input row's group. The groups share their columns and their scaling,
            but each is sampled, checked for outliers and imputed by itself.
        """
        table = options.read_table(X, keep_sparse=steps.dense)
        state = PipelineFit(
            table=table,
            options=options,
            steps=steps,
            rng=np.random.default_rng(0) if rng is None else rng,
            group_of_row=np.zeros(table.row_count, np.intp)
            if group_of_row is None
            else group_of_row,
        )
        state.run_steps()
        preprocessor = cls._from_state(state, candidate=0)
        return replace(
            preprocessor,
            alternative=cls._from_state(state, candidate=1) if state.column_scales[1:] else None,
            parent=X.preprocessor if is_prepared(X) else None,
        )

    @classmethod
    def from_metric(
        cls, table: InputTable, metric: Metric | None, is_sparse: bool = False
    ) -> Preprocessor:
        """Return the preprocessor of a search that the user made. `table` has no values."""
        return cls(
            options=PreprocessOptions(),
            steps=Steps(),
            table=table,
            encoded_table=table,
            training=PreprocessedRows.from_table(table),
            rows=RowMapping.from_labels(table.labels),
            metric=metric,
            is_sparse=is_sparse,
        )

    def refit(
        self, steps: Steps, rng: np.random.Generator | None = None, max_points: int | None = None
    ) -> Preprocessor:
        """Fit other `steps` to the same input, with the same metric and choice of scaling."""
        self.table.check_unchanged()
        standardize = self.column_scale is not None
        options = replace(self.options, standardize=standardize, max_points=max_points)
        return replace(Preprocessor.fit(self.table, options, steps, rng), parent=self.parent)

    @property
    def count_model(self) -> CountModel | None:
        return self.fitted.count_model

    @property
    def scale_imbalance(self) -> ScaleImbalance | None:
        return self.fitted.scale_imbalance

    @property
    def column_indices(self) -> np.ndarray:
        """The index in `encoded_table` of each training column."""
        indices = self.fitted.varying_indices
        if indices is None:
            indices = np.arange(self.encoded_table.column_count)
        derived = self.fitted.derived_columns
        return indices if derived is None else indices[~derived.is_derived]

    def read(self, X: Any, representation: str | None = None) -> InputTable:
        """Return the rows of any container in the columns of `table`, without transforming them.

        Sparse data stays sparse, and data on disk stays there. A `Prepared` gives its input rows,
        or its points if this fit was to the points of a `Prepared`.
        """
        if self.metric is None:
            raise ValueError("New points need coordinates, but only distances are known.")
        if is_prepared(X):
            has_input_rows = self.parent is None and X.table.values is not None
            X = X.table if has_input_rows else X.to_input_table()
        elif self.parent is not None and not isinstance(X, InputTable):
            rows = self.parent.transform(X, representation, impute=False, mask_outliers=False)
            return self.table.with_rows(rows.values, rows.labels)
        table = read_new_rows(X, self.table, representation)
        text_indices = sorted(set(table.categories) - set(self.table.categories))
        if text_indices:
            raise ValueError(
                f"Columns {format_items(table.column_names[text_indices])} hold text or "
                "categories, but held numbers in the fit."
            )
        return table

    def read_input_rows(self, indices: np.ndarray, *, encoded: bool = False) -> InputTable:
        """Return the rows of `table`, or of `encoded_table`, at `indices`, in memory."""
        table = self.encoded_table if encoded else self.table
        table.check_unchanged()
        return table.with_rows(load_rows(table, indices, self.options), table.labels[indices])

    def transform(
        self,
        X: Any,
        representation: str | None = None,
        *,
        impute: bool | None = None,
        mask_outliers: bool = True,
    ) -> TransformedRows:
        """Apply the fitted steps and checks to new rows. No row is dropped, and none is dithered.

        Parameters
        ----------
        X : any container, or the result of `read`
        representation : str, optional
            For an AnnData. By default, that of the fit.
        impute : bool, optional
            Whether to impute missing values, or leave them NaN. By default, as in the fit.
        mask_outliers : bool
            Whether to treat what the fit's outlier rule marks as missing.
        """
        table = self.read(X, representation)
        return self._transform_table(table, table is self.table, impute, mask_outliers)

    def transform_batches(
        self,
        X: Any,
        max_rows: float,
        representation: str | None = None,
        *,
        impute: bool | None = None,
        mask_outliers: bool = True,
    ) -> Iterator[TransformedRows]:
        """Like `transform`, for consecutive batches of at most `max_rows` rows."""
        table = self.read(X, representation)
        for batch in make_batches(table.row_count, max_rows):
            rows = table.select_rows(batch)
            yield self._transform_table(rows, table is self.table, impute, mask_outliers)

    def inverse_transform(self, values: np.ndarray, like: Any = None) -> np.ndarray | pd.DataFrame:
        """Return transformed rows in the input's columns and units.

        Constant and derived columns are restored, and a category takes its nearest level.

        Parameters
        ----------
        values : ndarray
            Dense rows, as `transform` returns them.
        like : any container, optional
            The rows that `values` came from. The result then has their labels, their columns in
            their order, and their row totals (for counts) or norms (for an angular metric).

        Returns
        -------
        ndarray or DataFrame
            A DataFrame if `like` has row labels or column names, or if there are text categories.
        """
        like_table = None if like is None else self.read(like)
        if like_table is not None and like_table.row_count != len(values):
            raise ValueError(f"like has {like_table.row_count} rows, but values has {len(values)}.")
        values = self._invert_columns(self._invert_scaling(values, like_table), like_table)
        categories: dict[int, pd.Index] = {}
        if self.fitted.category_encoder is not None:
            values, categories = self.fitted.category_encoder.inverse_transform(values)
        if self.parent is not None and not is_prepared(like):
            return self.parent.inverse_transform(values, like)

        labels = pd.RangeIndex(len(values)) if like_table is None else like_table.labels
        rows = replace(self.table.with_rows(values, labels), categories=categories)
        if like is None:
            return rows.to_frame() if categories else values
        if is_prepared(like) and self.parent is None:
            like = like.table
        return restore_container(rows, like, self.table)

    @classmethod
    def _from_state(cls, state: PipelineFit, candidate: int) -> Preprocessor:
        """Run the steps that depend on the column scaling, with the scaling at `candidate`."""
        column_scale = state.column_scales[candidate]
        rows = state.rows.with_values(divide_columns(state.rows.values, column_scale))
        diagnostics = list(state.diagnostics)
        if candidate > 0:
            diagnostics = [each for each in diagnostics if each.kind != "scale_imbalance"]
        if state.steps.dither and not rows.is_on_closed_curve.any():
            rows, dither_diagnostics = dither_if_coarse(
                rows, state.get_row_groups(), state.metric, state.options, state.rng
            )
            diagnostics += dither_diagnostics

        metric = state.metric
        if metric.whitener is not None:  # It must be that of the final values.
            metric = choose_metric(rows.table, metric.name, None, None)
        if state.steps.apply_metric and not metric_space.is_identity(metric):
            rows = rows.with_values(metric.transform_rows(rows.values, rows.labels))
            if not metric_space.has_same_columns(metric):
                table = replace(rows.table, columns=pd.RangeIndex(rows.table.column_count))
                rows = replace(rows, table=table, is_missing=None)

        # Of two candidate scalings, exactly one leaves the uncorrelated columns small.
        imbalance = state.fitted.scale_imbalance
        is_noise_scaling = state.standardize is False
        if imbalance is not None and len(state.column_scales) > 1:
            is_noise_scaling = imbalance.resembles_noise == (candidate == 0)
        dropped_rows = np.array(sorted(state.outlier_rows + state.incomplete_rows), dtype=np.intp)
        return cls(
            options=state.options,
            steps=state.steps,
            table=state.table,
            encoded_table=state.encoded_table,
            training=replace(rows, low_variance_is_noise=is_noise_scaling),
            rows=RowMapping.from_kept_rows(state.table.labels, rows.row_indices, dropped_rows),
            fitted=state.fitted,
            column_scale=column_scale,
            metric=metric,
            is_sparse=sparse.issparse(rows.values),
            diagnostics=tuple(diagnostics),
        )

    def _transform_table(
        self, table: InputTable, is_input: bool, impute: bool | None, mask_outliers: bool
    ) -> TransformedRows:
        """`is_input` says that the rows are from the fit's own input, which passed its checks."""
        assert self.metric is not None
        values = self._select_varying_columns(table)
        if not is_input and self.fitted.sentinel_check is not None:
            indices = self.fitted.varying_indices
            names = self.encoded_table.column_names
            self.fitted.sentinel_check.check_new_rows(
                values, names if indices is None else names[indices]
            )
        values, has_outliers = self._drop_derived_and_outliers(values, mask_outliers)

        is_missing = np.isnan(values) if has_missing_values(values) else None
        is_usable = ~has_outliers if sparse.issparse(values) else np.ones(len(values), dtype=bool)
        if is_missing is not None:
            is_usable = ~is_missing.all(axis=1)
        impute = self.steps.impute if impute is None else impute
        is_identity = metric_space.is_identity(self.metric)
        if is_missing is not None and (impute or not is_identity):
            values = self._impute_missing(values, table.labels)
        values = self.metric.transform_rows(divide_columns(values, self.column_scale), table.labels)
        if is_missing is not None and not (impute or is_identity):
            values[is_missing if metric_space.has_same_columns(self.metric) else ~is_usable] = (
                np.nan
            )
        diagnostics = diagnose_new_outlier_rows(table.labels[has_outliers])
        return TransformedRows(values, table.labels, is_usable, diagnostics)

    def _select_varying_columns(self, table: InputTable) -> Any:
        """Load and encode the rows, and apply the count model or drop the constant columns."""
        values = load_values(table.values)
        if values is not table.values:
            check_finite(values, table.labels, table.columns, allow_missing=True)
        if self.fitted.category_encoder is not None:
            values = self.fitted.category_encoder.transform(replace(table, values=values)).values
        if self.count_model is not None:
            check_nonnegative_counts(values)
            return self.count_model.compute_residuals(values)
        if self.fitted.varying_indices is not None:
            values = values[:, self.fitted.varying_indices]
        if self.is_sparse:
            check_finite(values, table.labels, table.columns)
            return sparse.csr_array(values, dtype=float)
        return to_dense_floats(values) if self.steps.dense or sparse.issparse(values) else values

    def _drop_derived_and_outliers(
        self, values: Any, mask_outliers: bool
    ) -> tuple[Any, np.ndarray]:
        """Return the training columns of `values`, and the mask of the rows that had outliers."""
        fitted = self.fitted
        has_outliers = np.zeros(values.shape[0], dtype=bool)
        if mask_outliers and fitted.outlier_rule is not None:
            values, has_outliers = fitted.outlier_rule.mask_outliers(values)
        if fitted.derived_columns is not None:
            values = values.compress(~fitted.derived_columns.is_derived, axis=1)
        if mask_outliers and fitted.scaled_outlier_rule is not None:
            values, has_scaled_outliers = fitted.scaled_outlier_rule.mask_outliers(values)
            has_outliers |= has_scaled_outliers
        return values, has_outliers

    def _impute_missing(self, values: np.ndarray, labels: pd.Index) -> np.ndarray:
        if self.fitted.imputer is None:
            incomplete_labels = labels[np.isnan(values).any(axis=1)]
            raise ValueError(
                f"Rows {format_items(incomplete_labels)} have missing values, and the fit holds no "
                "rows to impute them from. Drop those rows, or fit to the data itself."
            )
        return self.fitted.imputer.transform(values)

    def _invert_scaling(self, values: np.ndarray, like: InputTable | None) -> np.ndarray:
        """Undo the metric's map and the column scaling."""
        assert self.metric is not None
        values = np.asarray(values, dtype=float)
        if not metric_space.is_identity(self.metric):
            if like is None:
                like = self.read_input_rows(self.training.row_indices)
            originals, _ = self._drop_derived_and_outliers(
                self._select_varying_columns(like), False
            )
            if has_missing_values(originals):
                originals = self._impute_missing(originals, like.labels)
            originals = to_dense_floats(divide_columns(originals, self.column_scale))
            values = metric_space.invert_metric_map(self.metric, values, originals)
        return values if self.column_scale is None else values * self.column_scale

    def _invert_columns(self, values: np.ndarray, like: InputTable | None) -> np.ndarray:
        """Return every column of `encoded_table`, given the training columns."""
        fitted = self.fitted
        if fitted.derived_columns is not None:
            values = fitted.derived_columns.restore_columns(values)
        if fitted.count_model is not None:
            row_totals = self._compute_row_totals(fitted.count_model, like)
            return fitted.count_model.compute_expected_counts(
                values, np.broadcast_to(row_totals, len(values))
            )
        if fitted.constant_values is None:
            return values
        all_values = np.tile(fitted.constant_values, (len(values), 1))
        all_values[:, fitted.varying_indices] = values
        return all_values

    def _compute_row_totals(self, model: CountModel, like: InputTable | None) -> np.ndarray:
        """Return the total count of each row of `like` or, without it, of the mean training row."""
        if like is None:
            indices = self.training.row_indices
            sample = self.read_input_rows(indices[:: len(indices) // ROW_TOTAL_SAMPLE_SIZE + 1])
            counts = to_dense_floats(sample.values)
            means = np.nansum(counts, axis=0) / (~np.isnan(counts)).sum(axis=0).clip(1)
            return model.compute_library_sizes(means[None])
        batches = make_batches(like.row_count, ROW_TOTAL_BATCH_ENTRIES / like.column_count)
        return np.concatenate(
            [
                model.compute_library_sizes(to_dense_floats(load_values(like.values[batch])))
                for batch in batches
            ]
        )


def diagnose_new_outlier_rows(labels: pd.Index) -> tuple[Diagnostic, ...]:
    """Report that the new rows with these `labels` had outliers, if there are any."""
    if labels.empty:
        return ()
    message = (
        "Treated outliers as missing, since they are far beyond the training data: "
        f"{get_row_noun(labels)} {format_items(labels)}."
    )
    return (Diagnostic("new_outlier_rows", message, {"rows": labels}),)
