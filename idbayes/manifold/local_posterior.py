"""The posterior of the dimension at each point.

It is a mixture over the strata. A stratum contributes its own posterior on the integers with its
probability of being a manifold, and otherwise a log-normal distribution around the point's smoothed
Levina-Bickel estimate.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from idbayes.manifold.local_membership import MembershipModel
from idbayes.manifold.local_mle import SmoothedMLE
from idbayes.manifold.strata.stratification import (
    StrataSample,
    find_unmet_strata_requirement,
    fit_strata,
)
from idbayes.manifold.strata.stratum import Stratum
from idbayes.neighbors.table import NeighborTable
from idbayes.preprocessing.prepared_data import Prepared


class LocalPosterior(NamedTuple):
    """The posteriors of several points. Each field has a row for each point.

    Attributes
    ----------
    log_d, log_d_std : ndarray
        The parameters of the log-normal component.
    radius : ndarray
        The distance to the outermost neighbor that this component uses.
    membership : ndarray of shape (n_points, n_strata)
        The probability of each stratum. It is 0 throughout for an outlier.
    """

    log_d: np.ndarray
    log_d_std: np.ndarray
    radius: np.ndarray
    membership: np.ndarray

    def select_rows(self, indices: np.ndarray) -> LocalPosterior:
        """Return the posteriors of the points at `indices`."""
        return LocalPosterior._make(field[indices] for field in self)

    def set_rows(self, indices: np.ndarray, other: LocalPosterior) -> None:
        """Overwrite the posteriors of the points at `indices` with those of `other`."""
        for field, values in zip(self, other, strict=True):
            field[indices] = values

    def compute_integer_weights(self, strata: tuple[Stratum, ...]) -> np.ndarray:
        """Return the weight of each stratum's integer posterior in each point's mixture."""
        return self.membership * [stratum.p_manifold for stratum in strata]

    def compute_quantiles(self, level: float, strata: tuple[Stratum, ...]) -> np.ndarray:
        """Return each point's quantile of d at the probability `level`."""
        weights = self.compute_integer_weights(strata)
        lognormal_weights = (1 - weights.sum(axis=1)).clip(1e-300)
        cdf_table = _tabulate_cdfs(strata)

        def compute_lognormal_quantiles(integers: np.ndarray) -> np.ndarray:
            """Return where the log-normal part and the masses up to `integers` sum to `level`."""
            integer_masses = np.vecdot(weights, cdf_table[integers])
            z = special.ndtri(((level - integer_masses) / lognormal_weights).clip(0, 1))
            return np.exp(self.log_d + self.log_d_std * z)

        # Bisection finds the largest integer at which the CDF is below `level`, with no array of
        # shape (n_points, n_dimensions).
        max_d = len(cdf_table) - 1
        lower = np.zeros(len(weights), dtype=np.intp)
        for exponent in reversed(range(max_d.bit_length())):
            trial = np.minimum(lower + 2**exponent, max_d)
            lower = np.where(compute_lognormal_quantiles(trial) > trial, trial, lower)
        upper = np.where(lower < max_d, lower + 1, np.inf)
        return np.minimum(compute_lognormal_quantiles(lower), upper)


@dataclass(frozen=True, eq=False)
class LocalModel:
    """The fitted Levina-Bickel estimator and strata, and the posterior of the training points.

    `strata` is empty and `membership_model` is None if the data does not meet the requirements of
    `fit_strata`.
    """

    mle: SmoothedMLE
    strata: tuple[Stratum, ...]
    membership_model: MembershipModel | None
    training_posterior: LocalPosterior

    @classmethod
    def fit(cls, data: Prepared, table: NeighborTable, n_neighbors: int | None) -> LocalModel:
        """Fit to the points of `data`, whose neighbors are in `table`."""
        mle = SmoothedMLE.fit(table, n_neighbors)
        strata: tuple[Stratum, ...] = ()
        membership_model = None
        membership = np.empty((len(table.indices), 0))
        if find_unmet_strata_requirement(data.neighbors) is None:
            sample = StrataSample.from_prepared(data)
            stratification = fit_strata(sample)
            strata = stratification.strata
            membership_model = MembershipModel.fit(sample, stratification, table)
            membership = membership_model.training_membership
        return cls(mle, strata, membership_model, _build_posterior(mle, table, membership))

    def compute_posterior(
        self, queries: Any, table: NeighborTable, is_missing: np.ndarray | None
    ) -> LocalPosterior:
        """Return the posterior of each of the `queries`, as for `MembershipModel.predict`."""
        membership = np.empty((len(table.indices), 0))
        if self.membership_model is not None:
            membership = self.membership_model.predict(queries, table, is_missing)
        return _build_posterior(self.mle, table, membership)


def _build_posterior(
    mle: SmoothedMLE, table: NeighborTable, membership: np.ndarray
) -> LocalPosterior:
    return LocalPosterior(
        log_d=mle.estimate_smoothed(table),
        log_d_std=np.full(len(membership), mle.mean_squared_error**0.5),
        radius=table.distances[:, mle.n_neighbors - 1].astype(float),
        membership=membership,
    )


def _tabulate_cdfs(strata: tuple[Stratum, ...]) -> np.ndarray:
    """Return P(d <= j) for each stratum, in row j = 0, 1, 2, ..."""
    if not strata:
        return np.empty((1, 0))
    probabilities = np.column_stack([stratum.compute_probabilities() for stratum in strata])
    return np.cumulative_sum(probabilities, axis=0, include_initial=True)
