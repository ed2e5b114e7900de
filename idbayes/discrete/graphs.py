"""I3D's counts and weights on a graph, at given radii or on the plateau of its profile."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from idbayes.binomial.calibration import binomial_weight, compute_model_variance, compute_scores
from idbayes.binomial.likelihood import CountLikelihood
from idbayes.diagnostics import Diagnostic
from idbayes.discrete.scales import (
    RadiusPair,
    Scale,
    check_scale_counts,
    collect_unique_radii,
    parse_radius_pair,
    resolve_center_count,
    select_most_stable_scale,
)
from idbayes.discrete.volumes import LatticeVolumeRatio
from idbayes.exceptions import warn
from idbayes.validation.graphs import Graph
from idbayes.validation.labels import RowMapping
from idbayes.validation.parameters import RandomSeed

# The mean size of a ball is estimated from this many centers.
PILOT_CENTER_COUNT = 16
# The default radii end where the mean ball exceeds this number of nodes, or at this radius.
MAX_BALL_SIZE = 20_000
MAX_DEFAULT_RADIUS = 64
# The number of edges that one pass over the centers may traverse, which takes a second or two.
EDGE_BUDGET = 1e8
# The default number of centers stays within these bounds, whatever the budget.
MIN_CENTER_COUNT = 200
MAX_CENTER_COUNT = 50_000
# A plateau is searched for only among at least this many scales.
MIN_PLATEAU_SCALE_COUNT = 3
# Scores are averages over balls, so they are correlated up to twice the radius. Sums over one ball
# capture about this fraction of the covariance: 2/3 on a line and 0.46 in a plane.
CAPTURED_COVARIANCE_FRACTION = 0.5
# The upper bound on the fraction of the variance that is attributed to centering the scores.
MAX_CENTERING_LOSS = 0.5


@dataclass(frozen=True, eq=False)
class GraphSearch:
    """Depth-limited breadth-first searches, in memory that is linear in the nodes and centers."""

    adjacency: sparse.csr_array

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return self.adjacency.shape[0]

    @cached_property
    def component_sizes(self) -> np.ndarray:
        """For each node, the number of nodes in its connected component."""
        _, component_of_node = connected_components(self.adjacency, directed=False)
        return np.bincount(component_of_node)[component_of_node]

    @cached_property
    def max_radius(self) -> int:
        """The largest radius whose mean ball is within `MAX_BALL_SIZE` and half the graph."""
        max_ball_size = min(self.component_sizes.max() / 2, MAX_BALL_SIZE)
        radius = 1
        while True:
            next_radius = radius + 1 + radius // 16
            if next_radius > MAX_DEFAULT_RADIUS:
                return radius
            if self.estimate_ball_size(next_radius) > max_ball_size:
                return radius
            radius = next_radius

    def count_nodes(self, radii: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Count the nodes within each of the ascending `radii` of each center, including itself."""
        counts, _ = self._search_balls(radii, centers, np.empty((len(centers), 0)))
        return counts

    def sum_values(self, radii: np.ndarray, centers: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Sum `values`, of shape (n_centers, n_radii), over the centers in each ball."""
        _, sums = self._search_balls(radii, centers, np.ascontiguousarray(values, dtype=float))
        return sums

    def estimate_ball_size(self, radius: int) -> float:
        """Estimate the mean number of nodes within `radius` of a node of the largest component."""
        return self.count_nodes(np.array([radius]), self._pilot_centers).mean()

    def compute_default_center_count(self, radius: int) -> int:
        """Return the number of searches to depth `radius` that `EDGE_BUDGET` allows."""
        mean_degree = max(self.adjacency.nnz / self.node_count, 1)
        edges_per_search = self.estimate_ball_size(radius) * mean_degree
        count = int(np.clip(EDGE_BUDGET / edges_per_search, MIN_CENTER_COUNT, MAX_CENTER_COUNT))
        return min(self.node_count, count)

    def _search_balls(
        self, radii: np.ndarray, centers: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        from idbayes.discrete.counting import search_graph_balls

        indptr, indices = self._csr_arrays
        return search_graph_balls(
            indptr, indices, centers.astype(np.int64), radii.astype(np.int64), values
        )

    @cached_property
    def _pilot_centers(self) -> np.ndarray:
        """A fixed sample of the nodes of the largest component."""
        nodes = np.flatnonzero(self.component_sizes == self.component_sizes.max())
        sample_size = min(PILOT_CENTER_COUNT, len(nodes))
        return np.random.default_rng(0).choice(nodes, sample_size, replace=False)

    @cached_property
    def _csr_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The `indptr` and `indices` in fixed dtypes, so that the search is compiled once."""
        return self.adjacency.indptr.astype(np.int64), self.adjacency.indices.astype(np.int32)


class GraphScales:
    """The counts around one set of centers of a graph.

    Parameters
    ----------
    graph : Graph
        The adjacency matrix and the node labels.
    pairs : sequence of RadiusPair or None
        The radii, in ascending order. None selects every radius up to `GraphSearch.max_radius`.
    centers, random_seed, calibrate
        As in `I3D.from_graph`.
    """

    metric = "hops"

    def __init__(
        self,
        graph: Graph,
        *,
        pairs: Sequence[RadiusPair] | None,
        centers: int | None,
        random_seed: RandomSeed,
        calibrate: bool,
    ) -> None:
        self.search = GraphSearch(graph.adjacency)
        self.calibrate = calibrate
        if pairs is None:
            pairs = [parse_radius_pair(radius) for radius in range(1, self.search.max_radius + 1)]
        self.pairs = pairs

        node_count = self.search.node_count
        default_count = self.search.compute_default_center_count(max(pairs).outer)
        center_count = resolve_center_count(centers, default=default_count, n_points=node_count)
        rng = np.random.default_rng(random_seed)
        self.centers = np.sort(rng.choice(node_count, center_count, replace=False))
        self.rows = RowMapping.from_labels(graph.labels[self.centers])

        radii = collect_unique_radii(pairs)
        counts = self.search.count_nodes(radii, self.centers)
        self._counts_by_radius = dict(zip(radii, counts.T, strict=True))

    def build_scales(self, pairs: Sequence[RadiusPair]) -> list[Scale]:
        """Return the counts and weights at `pairs`, an ascending subset of `self.pairs`."""
        likelihoods = [self._build_likelihood(radii) for radii in pairs]
        weights = (
            self._compute_weights(pairs, likelihoods) if self.calibrate else [1.0] * len(pairs)
        )
        return [
            Scale(radii=radii, likelihood=likelihood, w=w)
            for radii, likelihood, w in zip(pairs, likelihoods, weights, strict=True)
        ]

    def select_scale(self) -> Scale:
        """Return the scale at which the estimate changes least.

        The smallest balls measure the local degree and the largest the boundary, so neither end
        of the profile is suitable. Odd radii are skipped, because rounding their halves makes the
        estimate oscillate. Radius 1 is added only if the even radii are too few.
        """
        pairs = list(self.pairs[1::2])
        if len(pairs) < MIN_PLATEAU_SCALE_COUNT:
            pairs.insert(0, self.pairs[0])
        if len(pairs) < MIN_PLATEAU_SCALE_COUNT:
            message = (
                "The graph's diameter is too small for a dimension: the estimate has no plateau."
            )
            warn(Diagnostic("no_plateau", message, {"max_radius": self.pairs[-1].outer}))
            (scale,) = self.build_scales(pairs[-1:])
            return scale
        return select_most_stable_scale(
            self.build_scales(pairs), 'scale_profile(G, method="graph")'
        )

    def _build_likelihood(self, radii: RadiusPair) -> CountLikelihood:
        """Return the validated counts at `radii`."""
        k_inner = self._counts_by_radius[radii.inner]
        k_outer = self._counts_by_radius[radii.outer]
        if self.calibrate:
            # A ball that covers a minor component stops growing in any dimension, so it is emptied.
            sizes = self.search.component_sizes
            is_informative = (k_outer < sizes[self.centers]) | (k_outer == sizes.max())
            k_inner = k_inner * is_informative
            k_outer = k_outer * is_informative
        volume_ratio = LatticeVolumeRatio(radius=radii.outer, inner_radius=radii.inner)
        likelihood = CountLikelihood(observed=k_inner, k_outer=k_outer, volume_ratio=volume_ratio)
        check_scale_counts(radii, likelihood)
        return likelihood

    def _compute_weights(
        self, pairs: Sequence[RadiusPair], likelihoods: Sequence[CountLikelihood]
    ) -> list[float]:
        """Return the calibration weight at each of `pairs`, from one further search."""
        scores = np.column_stack(
            [compute_scores(likelihood.observed, likelihood.k_outer) for likelihood in likelihoods]
        )
        outer_radii = np.array([radii.outer for radii in pairs])
        score_sums = self.search.sum_values(outer_radii, self.centers, scores)
        return [
            _compute_graph_weight(likelihood, sums, self.search.node_count)
            for likelihood, sums in zip(likelihoods, score_sums.T, strict=True)
        ]


def _compute_graph_weight(
    likelihood: CountLikelihood, score_sums: np.ndarray, node_count: int
) -> float:
    """Return the weight, given `score_sums`, the sum of the scores in each center's outer ball.

    A graph's distances are themselves random, so nearby scores are more correlated than their
    shared pairs explain. The variance of the sums over overlapping balls measures that.
    """
    k_inner = likelihood.observed
    k_outer = likelihood.k_outer
    centers_per_ball = 1 + np.maximum(k_outer - 1, 0) * len(k_outer) / node_count
    # The scores sum to zero, which reduces the variance of a sum by the ball's fraction of nodes.
    centering_loss = min(k_outer.mean() / node_count, MAX_CENTERING_LOSS)
    captured_fraction = CAPTURED_COVARIANCE_FRACTION * (1 - centering_loss)
    variance = np.sum(score_sums**2 / centers_per_ball) / captured_fraction
    model_variance = compute_model_variance(k_inner, k_outer)
    graph_w = model_variance / max(variance, model_variance)
    return float(min(binomial_weight(k_inner, k_outer, n=node_count), graph_w))
