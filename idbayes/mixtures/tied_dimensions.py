"""The integer dimensions of the strata, under a prior that ties some of them together.

The mixture's weights divide the strata into groups, and each group draws one dimension from the
prior of d. There are few strata, so every partition of them is enumerated.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import gammaln, log_softmax, logsumexp, softmax

from idbayes.core.grid import refine_grid
from idbayes.core.priors import Prior
from idbayes.mixtures.label_weights import (
    compute_dirichlet_log_prior,
    compute_dirichlet_process_log_prior,
)
from idbayes.ratios.density import NUMPY_OPERATIONS

type Group = tuple[int, ...]  # The indices of some strata.


@dataclass(frozen=True, eq=False, kw_only=True)
class TiedDimensionPrior:
    """The joint prior of the strata's dimensions.

    Attributes
    ----------
    stratum_count : int
    log_probabilities : ndarray
        The log prior of a group's dimension, at d = 1, 2, ...
    is_dirichlet_process, n_components, alpha
        The prior of the groups, as in `MixtureDensity`. Only a process has a prior on `alpha`.
    """

    stratum_count: int
    log_probabilities: np.ndarray
    is_dirichlet_process: bool
    n_components: int
    alpha: float | Prior

    @cached_property
    def partitions(self) -> np.ndarray:
        """A row for each partition, which gives each stratum the first stratum of its group."""
        partitions: list[tuple[int, ...]] = [()]
        for stratum in range(self.stratum_count):
            partitions = [
                (*partition, first)
                for partition in partitions
                for first in sorted({*partition, stratum})
            ]
        return np.array([each for each in partitions if len(set(each)) <= self.n_components])

    def compute_partition_log_prior(self, alpha: Any, xp: Any = NUMPY_OPERATIONS) -> Any:
        """Return the log prior of each of the `partitions`, along a new last axis of `alpha`.

        `alpha` is an array, or a tensor if `xp` is `pytensor.tensor`.
        """
        sizes = self._group_sizes
        unused_counts = np.count_nonzero(sizes == 0, axis=1)
        log_labelling_counts = gammaln(self.n_components + 1) - gammaln(unused_counts + 1)
        if self.is_dirichlet_process:
            return log_labelling_counts + compute_dirichlet_process_log_prior(
                sizes, alpha[..., None], self.n_components, xp
            )
        log_prior = compute_dirichlet_log_prior(sizes, self.alpha, self.n_components)
        return log_labelling_counts + log_prior + 0 * alpha[..., None]

    def compute_log_density(
        self, d: Any, d_log_priors: Any, alpha: Any, xp: Any = NUMPY_OPERATIONS
    ) -> Any:
        """Return the log prior of `d`, whose last axis is the strata, given `alpha`.

        `d_log_priors` holds the entry of `log_probabilities` for each entry of `d`.
        """
        is_first = self.partitions == np.arange(self.stratum_count)
        is_compatible = abs(d[..., self.partitions] - d[..., None, :]).sum(axis=-1) < 1
        log_terms = self.compute_partition_log_prior(alpha, xp)
        log_terms = log_terms + (d_log_priors[..., None, :] * is_first).sum(axis=-1)
        return xp.log((is_compatible * xp.exp(log_terms)).sum(axis=-1))

    def evaluate(self, d: np.ndarray, alpha: np.ndarray) -> np.ndarray:
        """Return `compute_log_density` for arrays of dimensions in the support."""
        return self.compute_log_density(d, self.log_probabilities[d.astype(np.intp) - 1], alpha)

    @cached_property
    def _group_sizes(self) -> np.ndarray:
        """For each partition, the number of strata in each of `n_components` groups."""
        sizes = np.zeros((len(self.partitions), self.n_components), int)
        for row, partition in zip(sizes, self.partitions, strict=True):
            _, counts = np.unique(partition, return_counts=True)
            row[: len(counts)] = counts
        return sizes


class TiedDimensionPosterior:
    """Exact, independent draws of the strata's dimensions and of the concentration.

    Parameters
    ----------
    prior : TiedDimensionPrior
    log_likelihood : ndarray
        A row for each stratum, with the columns of ``prior.log_probabilities``.
    """

    def __init__(self, prior: TiedDimensionPrior, log_likelihood: np.ndarray) -> None:
        self.prior = prior
        self.log_likelihood = log_likelihood
        self.groups = [_list_groups(partition) for partition in prior.partitions]
        log_joints = {
            group: prior.log_probabilities + log_likelihood[list(group)].sum(axis=0)
            for group in set().union(*self.groups)
        }
        self.group_probabilities = {group: softmax(each) for group, each in log_joints.items()}
        group_log_evidence = {group: logsumexp(each) for group, each in log_joints.items()}
        self.partition_log_evidence = np.array(
            [sum(group_log_evidence[group] for group in groups) for groups in self.groups]
        )

    def sample_alpha(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        """Return draws of the concentration, with the partition and the dimensions summed out."""
        alpha_prior = self.prior.alpha
        if not isinstance(alpha_prior, Prior):
            return np.full(shape, alpha_prior)

        def compute_log_density(alpha: np.ndarray) -> np.ndarray:
            log_evidence = logsumexp(self._compute_partition_log_joint(alpha), axis=-1)
            return alpha_prior.log_density(alpha) + log_evidence

        return refine_grid(compute_log_density, alpha_prior.support_point).compute_quantile(
            rng.random(shape)
        )

    def sample_dimensions(self, alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a dimension for each stratum, along a new last axis, given each `alpha`."""
        log_joint = self._compute_partition_log_joint(alpha.ravel())
        partition_indices = (log_joint + rng.gumbel(size=log_joint.shape)).argmax(axis=-1)
        d = np.empty((alpha.size, self.prior.stratum_count), np.int64)
        for partition_index in np.unique(partition_indices):
            draws = np.flatnonzero(partition_indices == partition_index)
            for group in self.groups[partition_index]:
                probabilities = self.group_probabilities[group]
                group_d = 1 + rng.choice(len(probabilities), len(draws), p=probabilities)
                d[np.ix_(draws, group)] = group_d[:, None]
        return d.reshape(*alpha.shape, -1)

    def compute_log_density(self, d: np.ndarray, alpha: np.ndarray) -> float:
        """Return the log posterior of one vector `d` given `alpha`, up to a constant."""
        log_likelihood = self.log_likelihood[np.arange(len(d)), d - 1].sum()
        return float(self.prior.evaluate(d, alpha) + log_likelihood)

    def _compute_partition_log_joint(self, alpha: np.ndarray) -> np.ndarray:
        return self.prior.compute_partition_log_prior(alpha) + self.partition_log_evidence


def discretize_prior(prior: Prior, column_count: int, max_dimension: float | None) -> np.ndarray:
    """Return the log probabilities of d = 1, ..., `column_count`, from the density of `prior`."""
    dimensions = np.arange(1.0, column_count + 1)
    upper = column_count if max_dimension is None else min(column_count, max_dimension)
    log_densities = np.where(dimensions <= upper, prior.log_density(dimensions), -np.inf)
    if not np.isfinite(log_densities).any():
        raise ValueError(
            f"The dimension of a manifold is an integer, but prior has no mass at any integer from "
            f'1 to {upper:g}. Widen prior or max_dimension, or pass meaning="scale".'
        )
    return log_softmax(log_densities)


def _list_groups(partition: np.ndarray) -> list[Group]:
    return [tuple(np.flatnonzero(partition == first).tolist()) for first in np.unique(partition)]
