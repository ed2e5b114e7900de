"""The procedure behind `Preprocessor.fit`: each step in turn, on the training rows."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic, DiagnosticKind, Remedy
from idbayes.exceptions import format_items
from idbayes.linalg.pearson_residuals import CountModel
from idbayes.neighbors.metrics import ANGULAR_METRICS, NORM_ORDERS, Metric, choose_metric
from idbayes.preprocessing import sampling
from idbayes.preprocessing.autocorrelation import compute_time_index
from idbayes.preprocessing.categories import CategoryEncoder, find_one_hot_blocks
from idbayes.preprocessing.closed_curves import resample_closed_curves
from idbayes.preprocessing.columns import drop_mostly_missing_columns, find_informative_entries
from idbayes.preprocessing.derived_columns import DerivedColumns, find_derived_columns
from idbayes.preprocessing.imputation import (
    MAX_MISSING_FRACTION,
    Imputer,
    impute_medians,
    impute_missing_values,
    is_imputation_off_manifold,
)
from idbayes.preprocessing.metric_space import is_norm
from idbayes.preprocessing.options import PreprocessOptions, Steps
from idbayes.preprocessing.outliers import OutlierRule
from idbayes.preprocessing.rounding import diagnose_few_levels, is_rounded
from idbayes.preprocessing.rows import PreprocessedRows, get_group_members, get_row_noun
from idbayes.preprocessing.scaling import (
    ScaleImbalance,
    compute_column_std,
    compute_winsorized_std,
    find_scale_imbalance,
    get_column_divisors,
)
from idbayes.preprocessing.sentinels import SentinelCheck
from idbayes.validation.arrays import (
    check_point_count,
    has_missing_values,
    is_dense_in_memory,
    is_sorted,
    to_dense_floats,
)
from idbayes.validation.input_table import InputTable

ONE_HOT_SAMPLE_SIZE = 2000
ONE_HOT_SCREENING_ROWS = 100
SCALING_SAMPLE_SIZE = 1000


@dataclass(eq=False, kw_only=True)
class FittedSteps:
    """What the steps learned from the training rows, in their order. None means no such step.

    Attributes
    ----------
    varying_indices : ndarray or None
        The encoded columns that remain after the count model and the constant columns.
    constant_values : ndarray or None
        A value for every encoded column, which is exact for the constant ones.
    outlier_rule, scaled_outlier_rule : OutlierRule or None
        The rules before and after the columns are scaled. A fit with groups keeps neither.
    """

    category_encoder: CategoryEncoder | None = None
    count_model: CountModel | None = None
    varying_indices: np.ndarray | None = None
    constant_values: np.ndarray | None = None
    sentinel_check: SentinelCheck | None = None
    outlier_rule: OutlierRule | None = None
    derived_columns: DerivedColumns | None = None
    scaled_outlier_rule: OutlierRule | None = None
    imputer: Imputer | None = None
    scale_imbalance: ScaleImbalance | None = None


@dataclass(eq=False, kw_only=True)
class PipelineFit:
    """The state of one fit. `run_steps` takes the rows up to the choice of a column scaling.

    Attributes
    ----------
    table, encoded_table : InputTable
        Every input row, before and after the categories are encoded.
    rows : PreprocessedRows
        The training rows after the latest step.
    group_of_row : ndarray
        The group of each input row. Distances and variances are measured within the groups.
    column_scales : list
        One or two candidate divisors of the columns, the more likely first. None is no scaling.
    """

    table: InputTable
    options: PreprocessOptions
    steps: Steps
    rng: np.random.Generator
    group_of_row: np.ndarray
    encoded_table: InputTable = field(init=False)
    rows: PreprocessedRows = field(init=False)
    metric: Metric = field(default_factory=lambda: Metric("euclidean", 2.0))
    fitted: FittedSteps = field(default_factory=FittedSteps)
    column_scales: list[np.ndarray | None] = field(default_factory=lambda: [None])
    standardize: bool | None = None
    outlier_rows: list[int] = field(default_factory=list)
    incomplete_rows: list[int] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def run_steps(self) -> None:
        steps = self.steps
        self.diagnostics += self.table.diagnostics
        if steps.drop_mostly_missing_columns:
            self.table, diagnostics = drop_mostly_missing_columns(self.table)
            self.diagnostics += diagnostics
        if steps.copy_input:
            self.table = self.table.copy_values()
        self._encode_categories()
        self._order_rows()
        if steps.dense:
            self._sample_dense_rows()
        else:
            self.rows = sampling.sample_for_search(
                self.rows, self.group_of_row, self.options, self.rng
            )
            self._report_sampling()
        if steps.drop_uninformative:
            self._drop_uninformative_entries()
        if not self.rows.table.column_count:
            return

        complete_values = impute_medians(self.rows.values)
        self._check_values(complete_values)
        if steps.drop_outlier_rows:
            self.fitted.outlier_rule = self._drop_outlier_rows(complete_values, None)
        if steps.drop_derived_columns:
            self._drop_derived_columns()
        if steps.impute and has_missing_values(self.rows.values):
            self._impute_missing_values()
        if steps.scale and self.fitted.count_model is None:
            self._choose_column_scales()
        if steps.impute and not sparse.issparse(self.rows.values):
            self.fitted.imputer = Imputer(self.rows.values, self.rows.is_missing)
        if self.outlier_rows:
            self._report_rows(
                "outlier_rows", "Dropped as outliers, far beyond all the others", self.outlier_rows
            )

    def get_row_groups(self) -> np.ndarray:
        """Return the group of each of the current `rows`."""
        return self.group_of_row[self.rows.row_indices]

    def _report_rows(self, kind: DiagnosticKind, description: str, row_indices: Any) -> None:
        labels = self.table.labels[np.sort(row_indices)]
        message = f"{description}: {get_row_noun(labels)} {format_items(labels)}."
        self.diagnostics.append(Diagnostic(kind, message, {"rows": labels}))

    def _report_sampling(self) -> None:
        self.diagnostics += sampling.diagnose_sampling(
            self.rows.table.row_count, self.table.row_count, is_for_search=not self.steps.dense
        )

    def _encode_categories(self) -> None:
        table = self.table
        encoder = None
        if table.categories or (self.options.period is None and _may_be_one_hot(table.values)):
            encoder = CategoryEncoder.fit(table)
        if encoder is not None:
            subject = "column of categories" if table.categories else "block of one-hot columns"
            message = f"Each {subject} counts as one variable."
            self.diagnostics.append(Diagnostic("encoded_categories", message))
            table = encoder.transform(table)
        if table.column_count == 1:
            remedy = Remedy(
                python="If it is a time series, use delay_embed.",
                command="If it is a time series, use delay_embed in Python.",
            )
            message = "One column has one dimension."
            self.diagnostics.append(Diagnostic("single_column", message, remedy=remedy))
        self.fitted.category_encoder = encoder
        self.encoded_table = table

    def _order_rows(self) -> None:
        """Find the rows' order in time, and resample the closed curves that it reveals."""
        table = self.encoded_table
        options = self.options
        order = (
            table.time if options.order is None else table.get_row_values(options.order, "order")
        )
        runs = None if options.runs is None else table.get_row_values(options.runs, "runs")
        time_index = compute_time_index(table.labels, order, runs)
        rows = replace(PreprocessedRows.from_table(table), time_index=time_index)
        if self.steps.resample_closed_curves and not options.independent and options.period is None:
            rows = resample_closed_curves(rows, self.group_of_row, options, self.rng)
        if rows.is_on_closed_curve.any():
            message = (
                "The rows follow a closed loop in even steps, so they were resampled at random "
                "along it."
            )
            self.diagnostics.append(Diagnostic("closed_curve", message))
        self.rows = replace(rows, is_sorted=is_sorted(rows.values))

    def _sample_dense_rows(self) -> None:
        counts = self.steps.counts
        if counts is None and not is_norm(self.options.metric):
            counts = False  # Any other metric is itself the user's normalization of the rows.
        self.rows, has_counts = sampling.sample_for_dense_model(self.rows, self.options, counts)
        self._report_sampling()
        table = self.rows.table
        if not has_counts:
            dense_table = InputTable(
                to_dense_floats(table.values), table.labels, table.column_names
            )
            self.rows = replace(self.rows, table=dense_table)
            return

        check_nonnegative_counts(table.values)
        model = CountModel.fit(table.values)
        residuals = InputTable(
            model.compute_residuals(table.values),
            table.labels,
            table.column_names[model.kept_columns],
        )
        self.rows = replace(self.rows, table=residuals)
        self.fitted.count_model = model
        self.fitted.varying_indices = model.kept_columns
        message = (
            "The values are raw counts, so each was replaced by its negative binomial residual, on "
            f"a log scale, given its row's total. {len(model.kept_columns):,} of the "
            f"{table.column_count:,} columns are used."
        )
        remedy = Remedy(python="counts=False takes them as they are.", command="")
        self.diagnostics.append(
            Diagnostic(
                "count_residuals", message, {"column_count": len(model.kept_columns)}, remedy
            )
        )

    def _drop_uninformative_entries(self) -> None:
        # Under an angular metric a constant column matters, since it adds to each row's norm.
        entries = find_informative_entries(
            self.rows.table, keep_constant_columns=not is_norm(self.options.metric)
        )
        self.diagnostics += entries.diagnostics
        self.incomplete_rows += self.rows.row_indices[entries.is_empty_row].tolist()
        if not entries.is_varying_column.all():
            indices = np.flatnonzero(entries.is_varying_column)
            model = self.fitted.count_model
            if model is None:
                self.fitted.constant_values = np.fmax.reduce(self.rows.values)
                self.fitted.varying_indices = indices
            else:
                self.fitted.count_model = model._replace(kept_columns=model.kept_columns[indices])
                self.fitted.varying_indices = model.kept_columns[indices]
            self.rows = self.rows.select_columns(indices)
        is_dropped = entries.is_empty_row | entries.is_duplicate_row
        if is_dropped.any():
            self.rows = self.rows.select_rows(~is_dropped)

    def _check_values(self, complete_values: Any) -> None:
        """Check for sentinel values, and check the metric against the data."""
        table = self.rows.table
        if not sparse.issparse(complete_values) and self.fitted.count_model is None:
            self.fitted.sentinel_check = SentinelCheck.fit(complete_values, table.column_names)
            if self.steps.dither:
                self.diagnostics += diagnose_few_levels(complete_values)
        self.metric = choose_metric(
            replace(table, values=complete_values),
            self.options.metric or "euclidean",
            None,
            self.options.period,
        )

    def _drop_outlier_rows(
        self, complete_values: Any, column_scale: np.ndarray | None
    ) -> OutlierRule | None:
        """Drop each group's outliers. Return the rule for new rows, if there is only one group."""
        if (
            self.metric.p is None
            or self.metric.name in ANGULAR_METRICS
            or self.metric.period is not None
        ):
            return None  # These distances are bounded.
        is_outlier = np.zeros(self.rows.table.row_count, dtype=bool)
        group_members = get_group_members(self.get_row_groups())
        for members in group_members:
            rule, is_outlier[members] = OutlierRule.fit(complete_values[members], column_scale)
        if is_outlier.any():
            self.outlier_rows += self.rows.row_indices[is_outlier].tolist()
            self.rows = self.rows.select_rows(~is_outlier)
        return rule if len(group_members) == 1 else None

    def _drop_derived_columns(self) -> None:
        has_plain_columns = is_norm(self.options.metric) and self.options.period is None
        if sparse.issparse(self.rows.values) or not has_plain_columns:
            return
        derived = find_derived_columns(self.rows.values, self.steps.max_derived_fraction)
        if derived is None:
            return
        names = self.rows.table.column_names[derived.is_derived]
        message = f"Dropped as sums or copies of others: columns {format_items(names, 20)}."
        self.diagnostics.append(Diagnostic("derived_columns", message, {"columns": names}))
        self.fitted.derived_columns = derived
        self.rows = self.rows.select_columns(np.flatnonzero(~derived.is_derived))

    def _impute_missing_values(self) -> None:
        """Impute each group from its own rows, and drop the rows for which that is unreliable."""
        rows = self.rows
        values = rows.values.astype(float)
        is_missing = np.isnan(values)
        is_mostly_missing = is_missing.mean(axis=1) > MAX_MISSING_FRACTION
        is_off_manifold = np.zeros(len(values), dtype=bool)
        for members in get_group_members(self.get_row_groups()):
            indices = np.arange(len(values))[members][~is_mostly_missing[members]]
            is_incomplete = is_missing[indices].any(axis=1)
            if not is_incomplete.any():
                continue
            values[indices] = impute_missing_values(values[indices], rows.columns, self.rng)
            if self.steps.keep_off_manifold_rows:
                continue
            is_periodic = self.metric.period is not None
            if is_periodic or is_imputation_off_manifold(values[indices], is_missing[indices]):
                is_off_manifold[indices] = is_incomplete
        is_kept = ~(is_mostly_missing | is_off_manifold)
        check_point_count(int(is_kept.sum()), "rows with enough values")

        if is_mostly_missing.any():
            description = "Dropped for mostly missing values"
            self._report_rows(
                "mostly_missing_rows", description, rows.row_indices[is_mostly_missing]
            )
        if is_off_manifold.any():
            description = (
                f"Dropped {is_off_manifold.sum():,} rows with missing values, because the data is "
                "curved and imputed rows would lie off its manifold"
            )
            self._report_rows("off_manifold_rows", description, rows.row_indices[is_off_manifold])
        imputed_count = int(is_missing[is_kept].sum())
        if imputed_count:
            message = (
                f"Imputed {imputed_count:,} missing values, with draws given the rest of "
                "their rows."
            )
            self.diagnostics.append(Diagnostic("imputed_values", message, {"count": imputed_count}))
        self.incomplete_rows += rows.row_indices[~is_kept].tolist()
        self.rows = replace(rows.with_values(values), is_missing=is_missing).select_rows(is_kept)

    def _choose_column_scales(self) -> None:
        self.standardize = self.options.standardize
        if self.standardize is None and self.table.is_posterior:
            self.standardize = self.options.period is None
        imbalance = None
        if (
            self.standardize is None
            and self.metric.name in NORM_ORDERS
            and self.metric.period is None
        ):
            imbalance = find_scale_imbalance(self._sample_centered_rows(SCALING_SAMPLE_SIZE))
        if not self.standardize and imbalance is None:
            return

        # An entry can be an outlier for its own column, and still be small beside other columns.
        winsorized_std = compute_winsorized_std(self._sample_centered_rows(SCALING_SAMPLE_SIZE))
        self.fitted.scaled_outlier_rule = self._drop_outlier_rows(
            self.rows.values, get_column_divisors(winsorized_std)
        )
        column_std = compute_column_std(self._sample_centered_rows(self.rows.table.row_count))
        scales: list[np.ndarray | None] = [column_std]
        if imbalance is None:
            message = "Standardized every column to a standard deviation of 1."
            self.diagnostics.append(Diagnostic("standardized_columns", message))
        else:
            scales = imbalance.get_column_scales(column_std)
            self.diagnostics.append(imbalance.build_diagnostic(self.rows.table.column_names))
        self.fitted.scale_imbalance = imbalance
        self.column_scales = [None if std is None else get_column_divisors(std) for std in scales]

    def _sample_centered_rows(self, sample_size: int) -> Any:
        """Return a sample of the rows minus their group's mean, which is no part of a variance."""
        indices = np.sort(
            np.random.default_rng(0).permutation(self.rows.table.row_count)[:sample_size]
        )
        values = self.rows.values[indices]
        if sparse.issparse(values):
            return values
        values = values.astype(float)
        _, groups = np.unique(self.get_row_groups()[indices], return_inverse=True)
        for members in get_group_members(groups):
            shifted = values[members] - values[members][0]  # A constant column becomes exactly 0.
            values[members] = shifted - shifted.mean(axis=0)
        return values


def check_nonnegative_counts(values: Any) -> None:
    """Raise if the dense or sparse `values`, which should be raw counts, has a negative entry."""
    minimum = np.nanmin(values.data if sparse.issparse(values) else values, initial=0)
    if minimum < 0:
        raise ValueError(
            f"counts=True needs raw counts, but some values are negative, down to {minimum:g}."
        )


def _may_be_one_hot(values: Any) -> bool:
    """Return whether `values` has a one-hot block, and no continuous column.

    Beside continuous columns, categories only split the data into clusters, and are not encoded.
    """
    if not is_dense_in_memory(values):
        return False
    sample = impute_medians(values[:: math.ceil(len(values) / ONE_HOT_SAMPLE_SIZE)])
    return bool(find_one_hot_blocks(sample[:ONE_HOT_SCREENING_ROWS])) and is_rounded(sample)
