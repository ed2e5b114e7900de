"""`PreprocessOptions`, which the user chooses, and `Steps`, which an estimator chooses."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError
from idbayes.neighbors.metrics import MetricName
from idbayes.validation.arrays import SPARSE_ENTRY_COST
from idbayes.validation.input_table import InputTable
from idbayes.validation.parameters import check_count
from idbayes.validation.reading import read_table
from idbayes.validation.resources import Resources, parse_memory

type MaxPoints = int | Literal["auto"] | None

MIN_SAMPLE_SIZE = 30
# With max_points="auto", the sample has this many entries, within the limits on its rows.
AUTO_SAMPLE_ENTRIES = 2**25
MIN_AUTO_SAMPLE_SIZE = 2000
MAX_AUTO_SAMPLE_SIZE = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class PreprocessOptions:
    """The keywords of `prepare`, which every call that preprocesses its data shares."""

    columns: Literal["auto", "all"] = "auto"
    standardize: bool | None = None
    metric: MetricName | None = None
    period: Any = None
    order: Any = None
    runs: Any = None
    independent: bool = False
    var_names: str | Sequence[str] | None = None
    representation: str | None = None
    max_points: MaxPoints = None
    n_jobs: int | None = None
    memory: float | str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.columns, str) or self.columns not in ("auto", "all"):
            raise ValueError(
                f'columns must be "auto" or "all"; got {self.columns!r}. To select columns, pass '
                "X[names]."
            )
        if self.standardize and self.period is not None:
            remedy = Remedy(
                python="Rescale the columns first, and do not pass standardize=True with period.",
                command="Rescale the columns first, and do not pass --standardize with --period.",
            )
            message = "Standardizing would change the periods."
            raise DataError(Diagnostic("standardized_periods", message, remedy=remedy))
        if self.max_points not in ("auto", None):
            check_count("max_points", self.max_points, MIN_SAMPLE_SIZE)
        if self.n_jobs not in (None, -1):
            check_count("n_jobs", self.n_jobs)
        if self.memory is not None:
            parse_memory(self.memory)

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> PreprocessOptions:
        """Take the options from an estimator's `parameters`, and ignore the other parameters."""
        names = {field.name for field in fields(cls)}
        return cls(**{name: value for name, value in parameters.items() if name in names})

    def get_resources(self, progressbar: bool = True) -> Resources:
        """Return the threads and the memory budget that `n_jobs` and `memory` allow."""
        return Resources.from_options(self.n_jobs, self.memory, progressbar)

    def get_max_row_count(self, values: Any) -> int | None:
        """Return the most rows of `values` to use, or None for all of them."""
        if self.max_points != "auto":
            return self.max_points
        cost_per_row: float = math.prod(values.shape[1:])
        if sparse.issparse(values):
            cost_per_row = min(cost_per_row, SPARSE_ENTRY_COST * values.nnz / values.shape[0] + 1)
        row_count = AUTO_SAMPLE_ENTRIES / cost_per_row
        return int(np.clip(row_count, MIN_AUTO_SAMPLE_SIZE, MAX_AUTO_SAMPLE_SIZE))

    def read_table(
        self, X: Any, metadata_keys: Sequence[Any] = (), *, keep_sparse: bool = False
    ) -> InputTable:
        """Read the container `X`. Like `order` and `runs`, `metadata_keys` may name its columns."""
        return read_table(
            X,
            exclude_metadata=self.columns == "auto",
            metadata_keys=[self.order, self.runs, *metadata_keys],
            var_names=self.var_names,
            representation=self.representation,
            keep_sparse=keep_sparse,
        )


@dataclass(frozen=True, kw_only=True)
class Steps:
    """The optional steps of a `Preprocessor`, in the order in which they run.

    Categories are always encoded, rows are always sampled down to `max_points`, and sentinel
    values are always an error.

    Attributes
    ----------
    copy_input : bool
        Keep a private copy of the input, so that later changes to it have no effect.
    drop_mostly_missing_columns : bool
        Drop the columns whose missing fraction is above `MAX_MISSING_FRACTION`.
    resample_closed_curves : bool
        Move rows that sample a closed curve at even steps to random positions along it.
    dense : bool
        Hold the rows as a dense float64 matrix, and sample as many as fit in a fixed size.
    counts : bool or None
        Replace raw counts by their Pearson residuals. None detects counts. Requires `dense`.
    drop_uninformative : bool
        Drop constant columns, empty rows and exactly duplicated rows. Requires `dense`.
    drop_outlier_rows : bool
        Drop the rows that `find_outlier_rows` marks.
    drop_derived_columns : bool
        Drop exact linear functions of other columns, if those others have noise.
    max_derived_fraction : float
        If no more than this fraction of the columns are derived, drop them without that condition.
    impute : bool
        Draw the missing values from a factor model, and drop the rows where that is unreliable.
    keep_off_manifold_rows : bool
        Skip the test for off-manifold imputation, for an estimator that imputes again by itself.
    scale : bool
        Standardize the columns, if `standardize` says so or a few of them dominate the distances.
    dither : bool
        Add uniform noise to coarsely rounded values, so that their distances have no ties.
    apply_metric : bool
        Transform the training rows for the metric, which a neighbor search otherwise does itself.
    """

    copy_input: bool = False
    drop_mostly_missing_columns: bool = False
    resample_closed_curves: bool = False
    dense: bool = False
    counts: bool | None = False
    drop_uninformative: bool = False
    drop_outlier_rows: bool = False
    drop_derived_columns: bool = False
    max_derived_fraction: float = 0.0
    impute: bool = False
    keep_off_manifold_rows: bool = False
    scale: bool = False
    dither: bool = False
    apply_metric: bool = False


# For methods that measure the distances between neighbors.
NEIGHBOR_STEPS = Steps(
    copy_input=True,
    drop_mostly_missing_columns=True,
    resample_closed_curves=True,
    drop_outlier_rows=True,
    drop_derived_columns=True,
    impute=True,
    scale=True,
    dither=True,
)
# For the factor model, which handles missing values, outliers and column scales itself.
FACTOR_STEPS = Steps(
    copy_input=True,
    dense=True,
    counts=None,
    drop_uninformative=True,
    drop_derived_columns=True,
    max_derived_fraction=0.2,
)
# For a principal surface, which is fitted to complete rows on a common scale.
EMBEDDING_STEPS = Steps(
    copy_input=True,
    dense=True,
    counts=None,
    drop_uninformative=True,
    drop_outlier_rows=True,
    drop_derived_columns=True,
    impute=True,
    scale=True,
    apply_metric=True,
)
