"""Column subset selection by forward selection and swaps, with polynomial regression."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from idbayes.latent.polynomial_regression import ColumnRegressor
from idbayes.linalg.pca import compute_principal_axes
from idbayes.linalg.rank_correlation import append_magnitudes, find_correlated_columns

# A table with more columns than this is wide. Its candidates are screened against this many
# principal components, and its loss is summed over at most MAX_LOSS_COLUMNS evenly spaced columns.
MAX_SCREENING_TARGETS = 48
MAX_LOSS_COLUMNS = 600

# Candidates are narrowed in stages: to SHORTLIST_SIZE by a linear term, and then to FINALIST_COUNT
# by a polynomial of at most MAX_SCREENING_DEGREE on SCREENING_ROW_COUNT rows.
SHORTLIST_SIZE = 16
FINALIST_COUNT = 3
MAX_SCREENING_DEGREE = 3
SCREENING_ROW_COUNT = 400
# Candidates are compared with polynomials of at least this degree, where the rows allow it.
MIN_COMPARISON_DEGREE = 2
# A higher degree must lower the loss by this fraction.
MIN_GAIN_PER_DEGREE = 0.03

MAX_SWAP_PASSES = 4
# The path continues for this many columns after the last one that is needed.
LOOKAHEAD_COLUMN_COUNT = 2
# After the gain drops by this factor, a column must gain this many times the tolerance. A smaller
# gain is then the approximation error of the polynomial, or the noise of the selected columns.
SHARP_GAIN_DROP_RATIO = 3

# A candidate's redundancy penalty is this fraction of the total variance, times minus the log of
# the fraction of its own variance that the selected columns do not explain.
REDUNDANCY_PENALTY_FRACTION = 0.2
# The penalized search starts from the best of this many sets of weakly correlated columns, which
# are drawn from the columns whose error is below MAX_POOL_COLUMN_ERROR.
UNCORRELATED_START_COUNT = 6
MAX_POOL_COLUMN_ERROR = 0.5

# A unique variance is corrected by at most this fraction of residual degrees of freedom.
MIN_RESIDUAL_FREEDOM_FRACTION = 0.1
# The probability that any column of pure noise is found to be correlated with another.
FAMILY_WISE_ALPHA = 0.01


class ColumnPath(NamedTuple):
    """Column indices in descending order of importance. The first `selected_count` are selected."""

    columns: list[int]
    selected_count: int

    @property
    def selected(self) -> list[int]:
        return self.columns[: self.selected_count]


class StoppingRule(NamedTuple):
    """When a search stops.

    Attributes
    ----------
    n_columns : int or None
        The number of columns to select, if it is fixed.
    max_path_length : int
        The maximum number of columns to add.
    tolerance : float
        The fraction of the table's variance that a column must explain to be selected.
    """

    n_columns: int | None
    max_path_length: int
    tolerance: float


@dataclass(frozen=True, eq=False)
class PolynomialSearch:
    """The search for the columns whose polynomials best reconstruct the table.

    Attributes
    ----------
    regressor : ColumnRegressor
    targets : ndarray
        The loss is the sum of the errors of these columns.
    screening_targets : ndarray
        The targets for comparing many candidates: `targets`, or principal scores of a wide table.
    unique_variances : ndarray
        For each column, the variance that no other column explains. It is added to the loss when
        the column is selected, so that a column gains nothing by reconstructing its own noise.
    candidates : ndarray of int
        The columns that may be selected.
    redundancy_penalty : float
        The weight of the penalty on a candidate that the selected columns already explain.
    """

    regressor: ColumnRegressor
    targets: np.ndarray
    screening_targets: np.ndarray
    unique_variances: np.ndarray
    candidates: np.ndarray
    redundancy_penalty: float = 0.0

    @classmethod
    def from_candidates(
        cls, regressor: ColumnRegressor, candidates: np.ndarray, is_correlated: np.ndarray
    ) -> PolynomialSearch:
        """Build the search. `is_correlated` marks the `candidates` that are not pure noise."""
        if len(candidates) > MAX_SCREENING_TARGETS and is_correlated.any():
            candidates = candidates[is_correlated]
            is_correlated = is_correlated[is_correlated]
        targets, column_ids = regressor.build_targets(candidates)
        unique_variances = np.zeros(regressor.column_count)
        if len(candidates) > MAX_SCREENING_TARGETS:
            _, components = compute_principal_axes(targets, MAX_SCREENING_TARGETS)
            screening_targets = targets @ components[:, ::-1]
            targets = targets[:, :: math.ceil(targets.shape[1] / MAX_LOSS_COLUMNS)]
            screening_targets *= np.sqrt(targets.shape[1] / len(column_ids))
        else:
            screening_targets = targets
            target_variances = _estimate_unique_variances(targets)
            unique_variances[candidates] = np.bincount(column_ids, weights=target_variances)
            unique_variances[candidates[~is_correlated]] = 1
        return cls(
            regressor=regressor,
            targets=np.ascontiguousarray(targets),
            screening_targets=screening_targets,
            unique_variances=unique_variances,
            candidates=candidates,
        )

    def take_rows(self, rows: np.ndarray | slice) -> PolynomialSearch:
        """Return the search on a subset of the rows."""
        return replace(
            self,
            regressor=self.regressor.take_rows(rows),
            targets=self.targets[rows],
            screening_targets=self.screening_targets[rows],
        )

    def find_path(self, rule: StoppingRule) -> tuple[PolynomialSearch, ColumnPath]:
        """Select columns, and return the search that selected them, with their path.

        Mixtures of independent variables reconstruct a table nearly as well as the variables do,
        and are local optima of the swaps. A second search therefore has a redundancy penalty, and
        is preferred unless its loss is higher by more than the tolerance.
        """
        path = self._extend_path([], rule)
        if path.selected_count == 0:
            return self, path
        total_variance = self._compute_loss([])
        penalized = replace(self, redundancy_penalty=REDUNDANCY_PENALTY_FRACTION * total_variance)
        for _ in range(MAX_SWAP_PASSES):
            best_search = self
            selected = self.swap_columns(path.selected)
            uncorrelated = penalized.swap_columns(self._find_least_correlated_set(selected))
            max_loss = self._compute_loss(selected) + rule.tolerance * total_variance
            if self._compute_loss(uncorrelated) <= max_loss:
                best_search = penalized
                selected = uncorrelated
            path = self._extend_path(self._rank_columns(selected), rule)
            if path.selected_count in (0, len(selected)):
                break
        return best_search, path

    def swap_columns(self, selected: list[int]) -> list[int]:
        """Replace each selected column in turn by the best candidate, until none changes."""
        selected = list(selected)
        degree, _ = self._select_degree(selected)
        stable_count = 0
        for step in range(MAX_SWAP_PASSES * len(selected)):
            index = step % len(selected)
            others = selected[:index] + selected[index + 1 :]
            best = self._find_best_candidate(others, degree, current_column=selected[index])
            stable_count = stable_count + 1 if best == selected[index] else 1
            selected[index] = best
            if stable_count == len(selected):
                break
        return selected

    def compute_explained_fractions(self, selected: list[int], columns: np.ndarray) -> np.ndarray:
        """Return the held-out fraction of each of `columns` that the `selected` ones explain."""
        degree, _ = self._select_degree(selected)
        return 1 - self._compute_column_errors(selected, degree, columns)

    def _compute_column_errors(
        self, selected: list[int], degree: int, columns: np.ndarray
    ) -> np.ndarray:
        targets, column_ids = self.regressor.build_targets(columns)
        errors = self.regressor.compute_errors(selected, degree, targets)
        return np.bincount(column_ids, weights=errors)

    def _compute_total_error(self, selected: list[int], degree: int) -> float:
        return self.regressor.compute_errors(selected, degree, self.targets).sum()

    def _compute_loss(self, selected: list[int]) -> float:
        _, loss = self._select_degree(selected)
        return loss

    def _select_degree(self, selected: list[int]) -> tuple[int, float]:
        """Return the best degree for `selected`, and its loss, with their unique variances."""
        best_degree = 0
        min_error = np.inf
        for degree in range(1, self.regressor.compute_max_degree(selected) + 1):
            error = self._compute_total_error(selected, degree)
            if error < min_error * (1 - MIN_GAIN_PER_DEGREE):
                best_degree = degree
                min_error = error
            elif degree > best_degree + 1:  # An odd function gains nothing at an even degree.
                break
        return best_degree, min_error + self.unique_variances[selected].sum()

    def _extend_path(self, initial_columns: list[int], rule: StoppingRule) -> ColumnPath:
        """Add the `initial_columns` and then the best candidates, until `rule` stops the path."""
        total_variance = self._compute_loss([])
        signal_variance = total_variance - (self.unique_variances == 1).sum()
        variance_per_candidate = min(total_variance / len(self.candidates), 1)
        max_length = min(rule.max_path_length, len(self.candidates))

        path: list[int] = []
        gains: list[float] = []
        selected_count = 0 if rule.n_columns is None else rule.n_columns
        degree = MAX_SCREENING_DEGREE
        min_loss = total_variance
        while len(path) < max_length:
            if len(path) >= max(selected_count, len(initial_columns)) + LOOKAHEAD_COLUMN_COUNT:
                break
            if len(path) < len(initial_columns):
                column = initial_columns[len(path)]
            else:
                column = self._find_best_candidate(path, degree)

            # What a column gains by reconstructing itself does not count.
            column_error = self._compute_column_errors(path, degree, np.array([column]))[0]
            self_gain = (column_error - self.unique_variances[column]) * variance_per_candidate
            path.append(column)
            degree, loss = self._select_degree(path)
            gains.append(min_loss - loss - max(self_gain, 0))
            min_loss = min(min_loss, loss)

            if rule.n_columns is None:
                explainable_variance = max(signal_variance, total_variance - min_loss, 1)
                # The best of many useless columns explains about 1 / n_rows of each column.
                null_gain = max(2, total_variance / explainable_variance) / len(self.targets)
                relative_gains = np.array(gains) / explainable_variance
                selected_count = _count_needed_columns(relative_gains, rule.tolerance, null_gain)
        return ColumnPath(path, min(selected_count, len(path)))

    def _find_least_correlated_set(self, selected: list[int]) -> list[int]:
        """Return as many weakly correlated columns, from those that `selected` explains well."""
        degree, _ = self._select_degree(selected)
        errors = self._compute_column_errors(selected, degree, self.candidates)
        pool_size = min(MAX_SCREENING_TARGETS, (errors < MAX_POOL_COLUMN_ERROR).sum())
        pool = np.union1d(self.candidates[errors.argsort()[:pool_size]], selected)

        # The dependence of two columns sums the squared correlations of values and magnitudes.
        targets, column_ids = self.regressor.build_targets(pool)
        membership = np.eye(len(pool))[np.tile(column_ids, 2)]
        correlations = np.nan_to_num(np.corrcoef(np.hstack([targets, abs(targets)]), rowvar=False))
        dependence = membership.T @ correlations**2 @ membership
        dependence += 9 * len(pool) * np.eye(len(pool))  # This keeps a column from being repeated.

        # Every column starts a set, which grows by the column that depends on it least.
        sets = np.arange(len(pool))[:, None]
        for _ in range(len(selected) - 1):
            additions = dependence[sets].sum(axis=1).argmin(axis=1)
            sets = np.column_stack([sets, additions])
        sets = np.unique(np.sort(sets), axis=0)
        set_dependence = dependence[sets[:, None], sets[..., None]].sum(axis=(1, 2))
        best_sets = pool[sets[set_dependence.argsort()[:UNCORRELATED_START_COUNT]]].tolist()
        return min(best_sets, key=lambda columns: self._compute_total_error(columns, degree))

    def _rank_columns(self, selected: list[int]) -> list[int]:
        """Order `selected` by forward selection, with the most dispensable column last."""
        degree, _ = self._select_degree(selected)
        subsets = [selected[:index] + selected[index + 1 :] for index in range(len(selected))]
        losses = [
            self._compute_total_error(subset, degree) + self.unique_variances[subset].sum()
            for subset in subsets
        ]
        last_index = int(np.argmin(losses))
        restricted = replace(self, candidates=np.array(subsets[last_index]))
        ranked: list[int] = []
        while len(ranked) < len(selected) - 1:
            best = restricted._find_best_candidate(ranked, min(degree, MAX_SCREENING_DEGREE))
            ranked.append(best)
        return [*ranked, selected[last_index]]

    def _find_best_candidate(
        self, selected: list[int], degree: int, current_column: int | None = None
    ) -> int:
        """Return the best column to add to `selected`, by polynomials of about this `degree`.

        `current_column`, which a swap would replace, passes every stage of the screening.
        """
        candidates = np.setdiff1d(self.candidates, selected)
        linear_gains, residual_fractions = self._screen_candidates(selected, candidates)
        redundancy_costs = -self.redundancy_penalty * np.log(residual_fractions)
        costs = self.unique_variances[candidates] + redundancy_costs
        linear_losses = np.where(candidates == current_column, -np.inf, costs - linear_gains)
        shortlist = np.argsort(linear_losses)[:SHORTLIST_SIZE]
        candidates = candidates[shortlist]
        costs = costs[shortlist]

        # A periodic candidate adds the most terms, so it limits the degree.
        largest_candidate = int(candidates[self.regressor.is_periodic[candidates].argmax()])
        max_degree = self.regressor.compute_max_degree([*selected, largest_candidate])
        degree = min(max(degree, MIN_COMPARISON_DEGREE), max_degree)
        if degree > MIN_COMPARISON_DEGREE:
            subsample = self.take_rows(slice(SCREENING_ROW_COUNT))
            screening_degree = min(degree - 1, MAX_SCREENING_DEGREE)
            screening_losses = subsample.regressor.compute_candidate_losses(
                selected, candidates, screening_degree, subsample.screening_targets
            )
            screening_losses[candidates == current_column] = -np.inf
            finalists = (screening_losses + costs).argsort()[:FINALIST_COUNT]
            candidates = candidates[finalists]
            costs = costs[finalists]

        losses = self.regressor.compute_candidate_losses(
            selected, candidates, degree, self.screening_targets
        )
        return int(candidates[(losses + costs).argmin()])

    def _screen_candidates(
        self, selected: list[int], candidates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate each candidate as one linear term added to a quadratic in `selected`.

        Returns
        -------
        gains : ndarray
            The approximate decrease of the loss.
        residual_fractions : ndarray
            The fraction of the candidate's variance that `selected` does not explain.
        """
        degree = min(MIN_COMPARISON_DEGREE, self.regressor.compute_max_degree(selected))
        basis = self.regressor.build_basis(selected, degree).basis
        residuals = self.screening_targets - basis.T @ (basis @ self.screening_targets)
        terms, column_ids = self.regressor.build_targets(candidates)
        explained_squares = ((basis @ terms) ** 2).sum(axis=0)
        residual_variances = (np.einsum("ij,ij->j", terms, terms) - explained_squares) / len(terms)
        covariances = residuals.T @ terms / len(terms)
        gains = (covariances**2).sum(axis=0) / (residual_variances + 1e-3)
        return (
            np.bincount(column_ids, weights=gains),
            np.bincount(column_ids, weights=residual_variances).clip(1e-9),
        )


def find_dependent_columns(regressor: ColumnRegressor, columns: np.ndarray) -> np.ndarray:
    """Return a mask of the `columns` whose value or magnitude is rank-correlated with another."""
    targets, column_ids = regressor.build_targets(columns)
    tested_ids = np.tile(column_ids, 2)
    is_correlated = find_correlated_columns(
        append_magnitudes(targets), tested_ids, targets, column_ids, FAMILY_WISE_ALPHA
    )
    return np.bincount(tested_ids, weights=is_correlated, minlength=len(columns)) > 0


def _estimate_unique_variances(targets: np.ndarray) -> np.ndarray:
    """Return the residual variance of each target in a linear regression on all the others."""
    row_count, target_count = targets.shape
    precision = np.linalg.inv(targets.T @ targets / row_count + 1e-6 * np.eye(target_count))
    freedom_fraction = max(1 - target_count / row_count, MIN_RESIDUAL_FREEDOM_FRACTION)
    return np.minimum(1 / np.diag(precision) / freedom_fraction, targets.var(axis=0))


def _count_needed_columns(gains: np.ndarray, tolerance: float, null_gain: float) -> int:
    """Return the path's length up to the last gain above both `tolerance` and `null_gain`."""
    needed_count = 0
    for index, gain in enumerate(gains):
        is_after_drop = needed_count > 0 and SHARP_GAIN_DROP_RATIO * gain < gains[needed_count - 1]
        min_gain = SHARP_GAIN_DROP_RATIO * tolerance if is_after_drop else tolerance
        if gain > max(min_gain, null_gain):
            needed_count = index + 1
    return needed_count
