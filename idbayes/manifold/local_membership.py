"""Each point's probability of each stratum, given its density and its neighbors' labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from idbayes.manifold.strata.coordinates import impute_locally
from idbayes.manifold.strata.membership import (
    NEIGHBOR_COUPLING,
    NON_MUTUAL_NEIGHBOR_WEIGHT,
    build_averaging_graph,
    smooth_membership,
)
from idbayes.manifold.strata.segmentation import NEIGHBOR_COUNT
from idbayes.manifold.strata.stratification import StrataClassifier, StrataSample, Stratification
from idbayes.neighbors.table import NeighborTable
from idbayes.validation.arrays import to_dense_floats


def compute_membership(stratification: Stratification, table: NeighborTable) -> np.ndarray:
    """Return each training point's probability of each stratum. `table` has their neighbors."""
    graph = build_averaging_graph(table.indices[:, :NEIGHBOR_COUNT])
    return np.exp(smooth_membership(stratification.log_membership, graph))


@dataclass(frozen=True, eq=False)
class MembershipModel:
    """Assigns new points to the strata.

    Attributes
    ----------
    classifier : StrataClassifier
    training_membership : ndarray of shape (n_points, n_strata)
    training_radii : ndarray
        Each training point's distance to its neighbor `NEIGHBOR_COUNT`.
    sample_points : ndarray or sparse array
        The points in which the strata were sought, from which missing entries are imputed.
    """

    classifier: StrataClassifier
    training_membership: np.ndarray
    training_radii: np.ndarray
    sample_points: Any

    @classmethod
    def fit(
        cls, sample: StrataSample, stratification: Stratification, table: NeighborTable
    ) -> MembershipModel:
        """`stratification` is the fit to `sample`, and `table` has every point's neighbors."""
        return cls(
            classifier=stratification.classifier,
            training_membership=compute_membership(stratification, table),
            training_radii=table.truncate_columns(NEIGHBOR_COUNT).distances[:, -1].copy(),
            sample_points=sample.points[sample.indices],
        )

    def predict(
        self, queries: Any, table: NeighborTable, is_missing: np.ndarray | None
    ) -> np.ndarray:
        """Return each query's probability of each stratum, or 0 for all if it is an outlier.

        Parameters
        ----------
        queries : ndarray or sparse array
            Preprocessed points.
        table : NeighborTable
            Their neighbors among the training points.
        is_missing : ndarray or None
            The mask of the entries of `queries` that the preprocessing imputed.
        """
        if is_missing is not None and is_missing.any():
            queries = self._impute_locally(queries, is_missing)
        log_likelihood, is_outlier = self.classifier.classify(queries)
        distances, indices = table.truncate_columns(NEIGHBOR_COUNT)
        is_mutual = distances <= self.training_radii[indices]
        weights = np.where(is_mutual, 1.0, NON_MUTUAL_NEIGHBOR_WEIGHT)
        weights /= weights.sum(axis=1, keepdims=True)
        neighbor_probabilities = np.vecmat(weights, self.training_membership[indices])
        membership = softmax(log_likelihood + NEIGHBOR_COUPLING * neighbor_probabilities, axis=1)
        membership[is_outlier] = 0
        return membership

    def _impute_locally(self, queries: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
        """Impute as for the training points, since one linear model imputes off the strata."""
        references = to_dense_floats(self.sample_points)
        is_incomplete = is_missing.any(axis=1)
        points = np.vstack([references, queries[is_incomplete]])
        mask = np.pad(is_missing[is_incomplete], [(len(references), 0), (0, 0)])
        imputed = impute_locally(points, mask, np.random.default_rng(0))
        result = queries.astype(float)
        result[is_incomplete] = imputed[len(references) :]
        return result
