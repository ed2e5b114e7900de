"""Initial labels that follow the data, but differ between chains.

The neighbor graph is divided into the Voronoi regions of random seed points, and the regions are
merged by agglomerative clustering of their growth statistics.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from idbayes.mixtures.neighborhood_prior import NeighborhoodPrior
from idbayes.mixtures.sampler.cluster_moves import Blocks

MAX_REGION_COUNT = 300
POINTS_PER_REGION = 8
SMOOTHING_PASSES = 2
# A difference of this size between the log exposures of an edge's points doubles its length.
LOG_EXPOSURE_SCALE = 0.05
# Added to the loss and to the boundary coupling of a merge, so that their ratio orders the merges
# even if either is zero.
MERGE_LOSS_OFFSET = 1
BOUNDARY_COUPLING_OFFSET = 0.01
EXPOSURE_EPSILON = 1e-9


class LabelInitializer:
    """Samples initial labels. It holds the graph computations that all the chains share.

    Parameters
    ----------
    neighborhood : NeighborhoodPrior
        A default neighborhood prior, whose couplings are all positive.
    log_mu : ndarray of shape (n_points,)
        The log of each point's distance ratio.
    """

    def __init__(self, neighborhood: NeighborhoodPrior, log_mu: np.ndarray) -> None:
        graph = neighborhood.build_graph()
        # The ratio and the growth statistic are pooled, as if they had one rate.
        self.event_count = neighborhood.growth_weight * (neighborhood.growth_order + 1)
        self.exposures = neighborhood.growth_weight * (neighborhood.growth + log_mu)

        # Each pass gives the weighted mean of a point's neighbors three times its own weight.
        smoothed = self.exposures
        for _ in range(SMOOTHING_PASSES):
            smoothed = (smoothed + 3 * graph @ smoothed / graph.sum(axis=1)) / 4
        log_exposures = np.log(smoothed + EXPOSURE_EPSILON)

        # An edge is long if its coupling is weak, or if its points differ in local dimension.
        self.edges = graph.tocoo()
        differences = abs(log_exposures[self.edges.row] - log_exposures[self.edges.col])
        lengths = (1 + differences / LOG_EXPOSURE_SCALE) / self.edges.data
        self.edge_lengths = sparse.csr_array((lengths, self.edges.coords), shape=graph.shape)
        _, self.connected_component_ids = csgraph.connected_components(graph, directed=False)

    def sample_labels(
        self, n_components: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, Blocks]:
        """Return initial labels, and the blocks for `swap_labels_in_blocks`.

        The labels use up to `n_components` components, which is usually more than the data has.
        The blocks are the regions, and every cluster that the agglomeration forms from them.
        """
        region_ids = self._sample_regions(rng)
        region_count = region_ids.max() + 1
        region_sizes = np.bincount(region_ids)
        pair_ids = region_ids[self.edges.row] * region_count + region_ids[self.edges.col]
        boundary_couplings = np.bincount(
            pair_ids, weights=self.edges.data, minlength=region_count**2
        )
        merges = _compute_merge_order(
            boundary_couplings.reshape(region_count, region_count),
            event_counts=self.event_count * region_sizes,
            exposures=np.bincount(region_ids, weights=self.exposures),
        )

        cluster_ids = np.arange(region_count)
        for kept, absorbed in merges[: max(region_count - n_components, 0)]:
            cluster_ids[cluster_ids == absorbed] = kept
        _, region_labels = np.unique(cluster_ids, return_inverse=True)
        return region_labels[region_ids], _build_blocks(region_ids, region_sizes, merges)

    def _sample_regions(self, rng: np.random.Generator) -> np.ndarray:
        """Return each point's region: the nearest of some random seed points along the graph."""
        n_points = len(self.connected_component_ids)
        shuffled = rng.permutation(n_points)
        random_seeds = shuffled[: min(n_points // POINTS_PER_REGION + 2, MAX_REGION_COUNT)]
        # Each connected component needs a seed, or its points would be unreachable.
        _, first_indices = np.unique(self.connected_component_ids[shuffled], return_index=True)
        component_seeds = shuffled[first_indices[:MAX_REGION_COUNT]]
        _, _, nearest_seeds = csgraph.dijkstra(
            self.edge_lengths,
            indices=np.union1d(random_seeds, component_seeds),
            min_only=True,
            return_predecessors=True,
        )
        _, region_ids = np.unique(nearest_seeds, return_inverse=True)
        return region_ids


def _compute_merge_order(
    boundary_couplings: np.ndarray, *, event_counts: np.ndarray, exposures: np.ndarray
) -> list[tuple[int, int]]:
    """Merge regions greedily until one remains. The arguments are overwritten.

    The next merge is the one that loses the least log likelihood per unit of boundary coupling.

    Parameters
    ----------
    boundary_couplings : ndarray of shape (region_count, region_count)
        The total coupling between each pair of regions.
    event_counts, exposures : ndarray of shape (region_count,)
        The sufficient statistics of each region's rate.

    Returns
    -------
    list of (int, int)
        For each merge in order, the region that is kept and the region that it absorbs.
    """
    region_count = len(event_counts)
    is_active = np.ones(region_count, bool)

    def compute_costs(region: int) -> np.ndarray:
        separate = _compute_max_log_likelihood(event_counts, exposures)
        merged = _compute_max_log_likelihood(
            event_counts[region] + event_counts, exposures[region] + exposures
        )
        losses = separate[region] + separate - merged
        couplings = boundary_couplings[region]
        ratios = (losses + MERGE_LOSS_OFFSET) / (couplings + BOUNDARY_COUPLING_OFFSET)
        is_candidate = is_active & (np.arange(region_count) != region)
        return np.where(is_candidate, ratios, np.inf)

    costs = np.array([compute_costs(region) for region in range(region_count)])
    merges = []
    for _ in range(region_count - 1):
        kept, absorbed = divmod(int(costs.argmin()), region_count)
        merges.append((kept, absorbed))
        for totals in (event_counts, exposures, boundary_couplings, boundary_couplings.T):
            totals[kept] += totals[absorbed]
        is_active[absorbed] = False
        costs[absorbed] = np.inf
        costs[:, absorbed] = np.inf
        new_costs = compute_costs(kept)
        costs[kept] = new_costs
        costs[:, kept] = new_costs
    return merges


def _compute_max_log_likelihood(event_counts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return the log likelihood at the best rate, without a term that merging does not change."""
    return event_counts * np.log(event_counts / (exposures + EXPOSURE_EPSILON))


def _build_blocks(
    region_ids: np.ndarray, region_sizes: np.ndarray, merges: list[tuple[int, int]]
) -> Blocks:
    """Order the points so that every region, and every cluster in `merges`, is contiguous."""
    members = {region: [region] for region in range(len(region_sizes))}
    first_and_last_regions = [(region, region) for region in members]
    for kept, absorbed in merges:
        members[kept] += members.pop(absorbed)
        first_and_last_regions.append((kept, members[kept][-1]))
    (region_order,) = members.values()
    region_ranks = np.argsort(region_order)
    region_offsets = np.append(0, region_sizes[region_order].cumsum())
    # A block runs from the start of its first region to the start of the one after its last.
    bounds = region_offsets[region_ranks[np.array(first_and_last_regions)] + [0, 1]]
    return Blocks(point_order=np.argsort(region_ranks[region_ids], kind="stable"), bounds=bounds)
