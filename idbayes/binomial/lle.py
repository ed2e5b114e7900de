"""Locally linear embedding whose neighborhoods and output dimension come from ABIDE."""

from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from idbayes.binomial.adaptation import NeighborhoodAdapter, compute_initial_cap
from idbayes.binomial.balls import MIN_K, trim_k_star
from idbayes.binomial.lle_solver import (
    BATCH_ENTRY_COUNT,
    compute_bottom_eigenvectors,
    compute_reconstruction_weights,
    find_anchor_points,
)
from idbayes.diagnostics import Diagnostic
from idbayes.exceptions import warn
from idbayes.neighbors.metrics import Metric
from idbayes.neighbors.nearest import find_nearest_neighbors
from idbayes.preprocessing.estimator_input import label_output, validate_estimator_input
from idbayes.preprocessing.neighbors import Neighbors
from idbayes.typing import Data
from idbayes.validation.arrays import check_finite, load_values, to_dense_floats
from idbayes.validation.coordinates import read_points
from idbayes.validation.new_rows import read_new_rows
from idbayes.validation.parameters import check_count, check_positive
from idbayes.validation.progress import show_progress
from idbayes.validation.resources import Resources, make_batches


class AdaptiveLLE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Locally linear embedding with no neighborhood size or output dimension to tune.

    ABIDE gives each point its own number of neighbors k*, and the data its dimension d. Each
    point is reconstructed from those neighbors, and the embedding is the set of ``round(d)``
    coordinates that those weights reconstruct best. Like any LLE, it preserves neighborhoods but
    not distances, and cannot flatten a closed surface in d dimensions.

    Parameters
    ----------
    n_components : int, optional
        The output dimension. By default ABIDE's estimate, rounded.
    alpha, max_k : optional
        As in `ABIDE`.
    reg : float
        The ridge penalty on each local Gram matrix, as a fraction of its trace.
    trim : bool
        Reduce neighborhoods that are too large, which connect the layers of a Swiss roll. False
        gives the published method, which uses all k* neighbors.

    Attributes
    ----------
    embedding_ : ndarray
        A row for each row of the training data. Duplicate rows have equal coordinates.
    n_components_ : int
        The output dimension.
    dimension_ : float
        ABIDE's estimate.
    n_neighbors_ : ndarray
        The number of neighbors that reconstruct each row.

    References
    ----------
    The method is that of :cite:t:`dinoia2026framework`, built on the LLE of :cite:t:`roweis2000`.
    The trimming is this project's own.

    Examples
    --------
    >>> import idbayes as idb
    >>> idb.AdaptiveLLE().fit_transform(idb.datasets.swiss_roll(1000, random_seed=0).X).shape
    (1000, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        alpha: float = 0.01,
        max_k: int | None = None,
        reg: float = 1e-3,
        trim: bool = True,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_k = max_k
        self.reg = reg
        self.trim = trim

    @show_progress("AdaptiveLLE")
    def fit(self, X: Data, y: object = None) -> Self:
        """Find the neighborhoods and the embedding. `y` is ignored."""
        alpha = check_positive("alpha", self.alpha, below=1)
        reg = check_positive("reg", self.reg)
        max_k = None if self.max_k is None else check_count("max_k", self.max_k, MIN_K)
        training_table = read_points(validate_estimator_input(self, X, reset=True))
        rows = to_dense_floats(load_values(training_table.values))
        initial_cap = compute_initial_cap(len(rows)) if max_k is None else max_k
        neighbors = Neighbors(rows, k=initial_cap + 1, independent=True)
        adaptation = NeighborhoodAdapter(neighbors=neighbors, alpha=alpha).fit(max_k)
        n_components = self._resolve_component_count(
            adaptation.d, neighbors.n_points, training_table.column_count
        )

        points = rows[neighbors.rows.row_of_point]
        k = adaptation.k_star
        table = neighbors.table(k.max())
        if self.trim:
            k = trim_k_star(table.distances, k)
        weights = compute_reconstruction_weights(
            points, points, indices=table.indices, k=k, reg=reg
        )
        anchors = find_anchor_points(weights)
        _warn_if_disconnected(group_count=len(anchors), n_components=n_components)
        point_coordinates = compute_bottom_eigenvectors(weights, anchors, n_components)

        # A table with no rows, to which `transform` matches the columns of new rows.
        self._reference_table = training_table.with_rows(points[:0], training_table.labels[:0])
        self._row_labels = training_table.labels
        self._points = points
        self._point_coordinates = point_coordinates
        self._point_neighbor_counts = k
        self.dimension_ = adaptation.d
        self.n_components_ = n_components
        self.embedding_ = point_coordinates[neighbors.rows.point_of_row]
        self.n_neighbors_ = k[neighbors.rows.point_of_row]
        return self

    def fit_transform(self, X: Data, y: object = None) -> np.ndarray | pd.DataFrame:
        """Fit, and return the embedding of `X`. `y` is ignored."""
        self.fit(X)
        return label_output(self, self.embedding_.copy(), self._row_labels)

    def transform(self, X: Data) -> np.ndarray | pd.DataFrame:
        """Embed new rows. Each uses as many neighbors as its nearest training point.

        The columns are matched to those of the fit by name, if both have names.
        """
        check_is_fitted(self, "embedding_")
        table = read_new_rows(validate_estimator_input(self, X, reset=False), self._reference_table)
        rows = to_dense_floats(load_values(table.values))
        check_finite(rows, table.labels, table.columns)
        batches = make_batches(len(rows), BATCH_ENTRY_COUNT / self._point_neighbor_counts.max())
        coordinates = np.vstack([self._embed_rows(rows[batch]) for batch in batches])
        return label_output(self, coordinates, table.labels)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _resolve_component_count(self, d: float, n_points: int, n_columns: int) -> int:
        """Return `n_components` after validating it, or if it is None, the rounded estimate `d`."""
        max_components = n_points - 2
        if self.n_components is None:
            return int(np.clip(round(d), 1, min(n_columns, max_components)))
        if check_count("n_components", self.n_components) > max_components:
            raise ValueError(
                f"{n_points} distinct points allow n_components of at most {max_components}; "
                f"got {self.n_components}."
            )
        return self.n_components

    def _embed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates of `rows`, as weighted sums of the training points'."""
        max_k = int(self._point_neighbor_counts.max())
        metric = Metric("euclidean", 2.0)
        table = find_nearest_neighbors(rows, self._points, max_k, metric, Resources.from_options())
        nearest_indices = table.indices[:, 0]
        # A row that equals a training point keeps that point's coordinates.
        coordinates = self._point_coordinates[nearest_indices]
        is_new = table.distances[:, 0] > 0
        if is_new.any():
            weights = compute_reconstruction_weights(
                rows[is_new],
                self._points,
                indices=table.indices[is_new],
                k=self._point_neighbor_counts[nearest_indices[is_new]],
                reg=self.reg,
            )
            coordinates[is_new] = weights @ self._point_coordinates
        return coordinates


def _warn_if_disconnected(group_count: int, n_components: int) -> None:
    """Warn if separating the closed groups of the neighbor graph takes all the coordinates."""
    if group_count > n_components:
        message = (
            f"The neighborhoods form {group_count} separate groups, and {n_components} coordinates "
            "can only distinguish them: each group is embedded at a single point. To resolve their "
            f"structure, embed each separately, or set n_components above {group_count - 1}."
        )
        values = {"group_count": group_count, "n_components": n_components}
        warn(Diagnostic("disconnected_neighborhoods", message, values))
