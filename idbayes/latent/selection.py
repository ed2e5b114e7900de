"""`select_variables`: the smallest set of columns that reconstructs the others."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import format_items
from idbayes.latent.column_search import (
    LOOKAHEAD_COLUMN_COUNT,
    MAX_SCREENING_TARGETS,
    ColumnPath,
    PolynomialSearch,
    StoppingRule,
    find_dependent_columns,
)
from idbayes.latent.pair_search import PairSearch
from idbayes.latent.plots import escape_mathtext
from idbayes.latent.selection_sample import MIN_ROW_COUNT, build_regressor
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR, get_or_create_axes
from idbayes.preprocessing.options import NEIGHBOR_STEPS, PreprocessOptions
from idbayes.preprocessing.prepared_data import prepare_data
from idbayes.typing import Axes, Data, Period, PerRow
from idbayes.validation.parameters import RandomSeed, check_count, check_positive
from idbayes.validation.progress import show_progress

# Preprocessing samples this multiple of `max_points`, since it then merges and thins rows.
OVERSAMPLING_FACTOR = 3
# A column is not noise if the selection explains this fraction of it, times 1 / sqrt(n_rows).
EXPLAINED_FRACTION_Z_THRESHOLD = 4
# Tick labels with more characters than this in total are slanted.
MAX_HORIZONTAL_LABEL_LENGTH = 35
TEXT_WIDTH = 98
# Derived columns stay, since they are candidates like any other. The result keeps no rows.
SELECTION_STEPS = replace(NEIGHBOR_STEPS, drop_derived_columns=False, copy_input=False)

type ColumnSearch = PolynomialSearch | PairSearch


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The columns from which the others can be reconstructed.

    Attributes
    ----------
    columns : list
        The selected columns in descending order of importance: names for a table, and indices for
        an array.
    path : DataFrame
        A row for each column as it is added, and for up to two more. `explained` is the held-out
        fraction of the variance of the other columns, excluding `noise`. `frequency` is as below.
    frequency : Series
        For every column, the fraction of random halves of the rows in which it is selected.
    explained : Series
        For every column, the held-out fraction of its variance that `columns` explain.
    noise : list
        The columns that depend on no other: pure noise, constants, or isolated variables.
    diagnostics : tuple of Diagnostic
        What was done to the data, and what was found. `notes` holds their text.
    """

    columns: list[Hashable]
    path: pd.DataFrame
    frequency: pd.Series
    explained: pd.Series
    noise: list[Hashable]
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def headline(self) -> str:
        """A one-line summary."""
        if not self.columns:
            return "No column helps to reconstruct the others"
        explained_fraction = self.path["explained"].iloc[len(self.columns) - 1]
        return (
            f"{len(self.columns)} of {len(self.frequency):,} columns explain "
            f"{explained_fraction:.1%} of the others' variance"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each diagnostic."""
        return format_notes(self.diagnostics)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the explained variance and the frequency along `path`, and return the axes."""
        from matplotlib.ticker import PercentFormatter

        ax = get_or_create_axes(ax)
        x = np.arange(len(self.path))
        frequency = self.path["frequency"]
        explained = self.path["explained"]
        ax.bar(x, frequency, width=0.6, color=MUTED_COLOR, alpha=0.2, label="Selection frequency")
        ax.plot(x, explained, "o-", color=MAIN_COLOR, label="Held-out variance explained")
        ax.axvline(len(self.columns) - 0.5, color=ACCENT_COLOR, linestyle=":", label="Cutoff")

        labels = [escape_mathtext(name) for name in self.path.index]
        if sum(map(len, labels)) > MAX_HORIZONTAL_LABEL_LENGTH:
            ax.set_xticks(x, labels, rotation=45, ha="right")
        else:
            ax.set_xticks(x, labels)
        ax.set(xlabel="Column added", ylim=(0, 1.04))
        ax.yaxis.set_major_formatter(PercentFormatter(1))
        ax.legend(
            frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small"
        )
        return ax

    def __repr__(self) -> str:
        paragraphs = [textwrap.fill(text, TEXT_WIDTH) for text in (self.headline, *self.notes)]
        return "\n".join([*paragraphs, self.path.round(3).to_string()])


@show_progress("Selecting variables")
def select_variables(
    X: Data,
    *,
    n_columns: int | None = None,
    max_columns: int = 20,
    tolerance: float = 0.01,
    columns: Literal["auto", "all"] = "auto",
    standardize: bool | None = None,
    period: Period | None = None,
    order: PerRow | None = None,
    runs: PerRow | None = None,
    independent: bool = False,
    representation: str | None = None,
    resamples: int = 10,
    max_points: int = 1000,
    random_seed: RandomSeed = 0,
) -> Selection:
    """Find the smallest set of columns from which the others can be reconstructed.

    The columns are standardized, and the others are regressed on polynomials of the selected ones.
    The search is forward selection, followed by swaps. Among sets of equal loss, it prefers columns
    that are uncorrelated with each other. In a table of up to 48 columns, a second search models
    each column as a smooth function of two selected ones, and is preferred if it does as well.
    A closed manifold, or noisy columns, need more columns than the intrinsic dimension.

    Parameters
    ----------
    X : array-like
        At least 30 rows, and up to 30,000 columns. Missing values are imputed, as in `prepare`.
    n_columns : int, optional
        Select exactly this many columns.
    max_columns : int
        The maximum number of columns to select.
    tolerance : float
        The minimum fraction of the table's variance that a column must explain. After a sharp drop
        in the columns' gains, the minimum is three times as large.
    columns, standardize, period, order, runs, independent, representation : optional
        As in `prepare`. The scaling affects only which rows are outliers, duplicates or dependent.
    resamples : int
        The number of random halves of the rows on which the swaps are repeated, for `frequency`.
    max_points : int
        The number of rows to sample, after duplicate and dependent rows are removed.
    random_seed : int or Generator, optional
        The seed of the row samples.

    Returns
    -------
    Selection
        With `columns`, `path`, `frequency`, `explained`, `noise` and `plot()`.

    References
    ----------
    This method is this project's own.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 500))
    >>> X = np.column_stack([a * b, a, np.sin(a + b), b, noise, b * b])
    >>> selection = idb.select_variables(X)
    >>> sorted(selection.columns), selection.noise
    ([1, 3], [4])
    """
    if n_columns is None:
        max_path_length = check_count("max_columns", max_columns)
    else:
        n_columns = check_count("n_columns", n_columns)
        max_path_length = n_columns + LOOKAHEAD_COLUMN_COUNT
    check_positive("tolerance", tolerance, below=1)
    check_count("resamples", resamples)
    check_count("max_points", max_points, MIN_ROW_COUNT)

    options = PreprocessOptions(
        columns=columns,
        standardize=standardize,
        period=period,
        order=order,
        runs=runs,
        independent=independent,
        representation=representation,
        max_points=OVERSAMPLING_FACTOR * max_points,
    )
    rng = np.random.default_rng(random_seed)
    data = prepare_data(X, options, rng, k=2, steps=SELECTION_STEPS)
    regressor = build_regressor(data, max_points, rng)
    column_names = pd.RangeIndex(regressor.column_count) if data.columns is None else data.columns

    candidates = np.flatnonzero(np.ptp(regressor.values, axis=1) > 0)
    min_candidate_count = 2 if n_columns is None else n_columns + 1
    if len(candidates) < min_candidate_count:
        raise ValueError(
            f"X has {len(candidates)} non-constant columns, but select_variables requires at least "
            f"{min_candidate_count}, so that one is left to reconstruct."
        )
    is_correlated = find_dependent_columns(regressor, candidates)
    rule = StoppingRule(
        n_columns=n_columns,
        max_path_length=min(max_path_length, len(candidates) - 1),
        tolerance=tolerance,
    )
    polynomial_search = PolynomialSearch.from_candidates(regressor, candidates, is_correlated)
    search, path = _run_searches(polynomial_search, candidates, rule)
    return _build_selection(
        search,
        path,
        column_names=column_names.to_flat_index(),
        candidates=candidates,
        is_correlated=is_correlated,
        frequencies=_compute_selection_frequencies(search, path.selected, resamples, rng),
        preprocessing_diagnostics=data.diagnostics,
    )


def _run_searches(
    polynomial_search: PolynomialSearch, candidates: np.ndarray, rule: StoppingRule
) -> tuple[ColumnSearch, ColumnPath]:
    """Run the polynomial search and the pair search, and return the better one with its path.

    Functions of two columns are the simpler model, so the pair search wins a tie.
    """
    polynomial_search, polynomial_path = polynomial_search.find_path(rule)
    if polynomial_path.selected_count < 2 or len(candidates) > MAX_SCREENING_TARGETS:
        return polynomial_search, polynomial_path

    pair_search = PairSearch(
        regressor=polynomial_search.regressor,
        candidates=candidates,
        unique_variances=polynomial_search.unique_variances,
    )
    min_gain = rule.tolerance * len(candidates)
    if rule.n_columns is None:
        pair_path = pair_search.find_path(rule.max_path_length, min_gain)
    else:
        pair_path = pair_search.find_path(rule.n_columns, min_gain=0)

    pair_explained = pair_search.compute_explained_fractions(pair_path.selected, candidates)
    polynomial_explained = polynomial_search.compute_explained_fractions(
        polynomial_path.selected, candidates
    )
    # Each extra column must explain its own variance of 1, plus `min_gain`.
    extra_count = max(pair_path.selected_count - polynomial_path.selected_count, 0)
    if (pair_explained - polynomial_explained).sum() > extra_count * (1 + min_gain) - min_gain:
        return pair_search, pair_path
    return polynomial_search, polynomial_path


def _compute_selection_frequencies(
    search: ColumnSearch, selected: list[int], resample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the fraction of random half-samples in which the swaps select each column."""
    row_count = search.regressor.row_count
    counts = np.zeros(search.regressor.column_count)
    for _ in range(resample_count):
        half_sample = search.take_rows(rng.permutation(row_count)[: row_count // 2])
        counts[half_sample.swap_columns(selected)] += 1
    return counts / resample_count


def _build_selection(
    search: ColumnSearch,
    path: ColumnPath,
    *,
    column_names: pd.Index,
    candidates: np.ndarray,
    is_correlated: np.ndarray,
    frequencies: np.ndarray,
    preprocessing_diagnostics: tuple[Diagnostic, ...],
) -> Selection:
    """Measure how well each prefix of `path` explains every column, and identify the noise."""
    prefix_lengths = range(1, len(path.columns) + 1)
    explained = np.zeros((len(path.columns) + 1, len(column_names)))  # Indexed by prefix length.
    for length in prefix_lengths:
        prefix = path.columns[:length]
        explained[length, candidates] = search.compute_explained_fractions(prefix, candidates)

    min_explained = EXPLAINED_FRACTION_Z_THRESHOLD / np.sqrt(search.regressor.row_count)
    explained_columns = np.flatnonzero(explained[path.selected_count] > min_explained)
    signal_columns = np.union1d(candidates[is_correlated], explained_columns)
    mean_explained = []
    for length in prefix_lengths:
        others = np.setdiff1d(signal_columns, path.columns[:length])
        mean_explained.append(explained[length, others].sum() / max(len(others), 1))

    path_table = pd.DataFrame(
        {
            "explained": mean_explained,
            "frequency": frequencies[path.columns],
            "chosen": np.arange(len(path.columns)) < path.selected_count,
        },
        index=column_names[path.columns].rename("column"),
    )
    selected_names = column_names[path.selected].tolist()
    noise_names = column_names.delete(signal_columns).tolist()
    is_truncated = path.selected_count == len(path.columns) < len(column_names) - 1
    diagnostics = _build_diagnostics(selected_names, noise_names, is_truncated)
    return Selection(
        columns=selected_names,
        path=path_table,
        frequency=pd.Series(frequencies, column_names, name="frequency"),
        explained=pd.Series(explained[path.selected_count].clip(0), column_names, name="explained"),
        noise=noise_names,
        diagnostics=(*preprocessing_diagnostics, *diagnostics),
    )


def _build_diagnostics(
    selected_names: list[Hashable], noise_names: list[Hashable], is_truncated: bool
) -> list[Diagnostic]:
    diagnostics = []
    if selected_names:
        message = f"Selected columns: {format_items(selected_names, limit=50)}."
        diagnostics.append(Diagnostic("selected_columns", message, {"columns": selected_names}))
    if noise_names:
        message = f"Columns that depend on no other column: {format_items(noise_names, limit=12)}."
        diagnostics.append(Diagnostic("noise_columns", message, {"columns": noise_names}))
    if is_truncated:
        count = len(selected_names)
        message = f"The search stopped at its limit of {count} columns, so more may help."
        diagnostics.append(Diagnostic("selection_limit", message, {"column_count": count}))
    return diagnostics
