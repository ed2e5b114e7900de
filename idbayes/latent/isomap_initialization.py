"""Initial coordinates for a principal surface, from geodesic distances on a neighbor graph.

Landmark Isomap (de Silva and Tenenbaum 2003) unrolls an open manifold, but folds a closed one onto
itself. It is therefore also run on the graph with its cut locus removed: the edges at which the
shortest paths from one pole meet again. A sphere is initialized better by polar coordinates about
that pole. Connected components are embedded separately, and arranged on a grid.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from idbayes.linalg.pca import compute_principal_axes
from idbayes.neighbors.indexes import find_nearest_rows

GRAPH_NEIGHBOR_COUNT = 7
MAX_LANDMARK_COUNT = 48
# The fraction of the points, nearest to the pole, that define the directions from it.
POLE_NEIGHBORHOOD_FRACTION = 0.25
# The distance between the centers of adjacent components, in widths of the widest component.
COMPONENT_GRID_SPACING = 1.3
# This multiple of the PCA scores is added to the geodesic coordinates, so that no coordinate is
# constant where the graph has fewer dimensions than were requested.
PCA_SCORE_WEIGHT = 1e-3
# Classical scaling drops the eigenvalues below this fraction of the largest.
MIN_RELATIVE_EIGENVALUE = 1e-9


class ComponentEmbedding(NamedTuple):
    """The candidate coordinates of one connected component, with a row for each of its points.

    Attributes
    ----------
    point_indices : ndarray of int
        The rows of the data that belong to the component.
    pca_scores, isomap_coordinates, cut_isomap_coordinates : ndarray
        From PCA, from Isomap, and from Isomap without the cut locus.
    pole_directions : ndarray
        The direction from the pole to each point, not normalized.
    pole_distances : ndarray
        The geodesic distance from the pole to each point.
    """

    point_indices: np.ndarray
    pca_scores: np.ndarray
    isomap_coordinates: np.ndarray
    cut_isomap_coordinates: np.ndarray
    pole_directions: np.ndarray
    pole_distances: np.ndarray

    @classmethod
    def from_graph(
        cls, point_indices: np.ndarray, Y: np.ndarray, graph: sparse.csr_array
    ) -> ComponentEmbedding:
        """Embed the points `Y` of a connected `graph`.

        The points must be in random order, since the first ones serve as landmarks. The pole is the
        landmark with the least mean squared geodesic distance to the points.
        """
        landmarks = np.arange(min(MAX_LANDMARK_COUNT, len(point_indices)))
        landmark_distances = csgraph.dijkstra(graph, directed=False, indices=landmarks)
        pole = (landmark_distances**2).mean(axis=1).argmin()
        pole_distances, predecessors = csgraph.dijkstra(
            graph, directed=False, indices=pole, return_predecessors=True
        )
        is_near_pole = pole_distances <= np.quantile(pole_distances, POLE_NEIGHBORHOOD_FRACTION)
        pole_landmarks = np.flatnonzero(is_near_pole)[:MAX_LANDMARK_COUNT]
        local_coordinates = _compute_isomap(graph, pole_landmarks)
        pole_directions = local_coordinates - local_coordinates[pole]
        cut_graph = _remove_cut_locus(graph, pole_directions, is_near_pole, predecessors)

        centered = Y - Y.mean(axis=0)
        _, components = compute_principal_axes(centered)
        return cls(
            point_indices=point_indices,
            pca_scores=centered @ components,
            isomap_coordinates=_compute_landmark_mds(landmark_distances, landmarks),
            cut_isomap_coordinates=_compute_isomap(cut_graph, landmarks),
            pole_directions=pole_directions,
            pole_distances=pole_distances,
        )

    def build_initializations(self, d: int) -> list[np.ndarray]:
        """Return `d` coordinates each from PCA, Isomap, cut Isomap and polar coordinates."""
        pca_scores = _resize_columns(self.pca_scores, d)
        directions = _resize_columns(self.pole_directions, d)
        direction_norms = np.linalg.norm(directions, axis=1) + 1e-300
        geodesic_initializations = [
            _resize_columns(self.isomap_coordinates, d),
            _resize_columns(self.cut_isomap_coordinates, d),
            directions * (self.pole_distances / direction_norms)[:, None],
        ]
        return [pca_scores, *(Z + PCA_SCORE_WEIGHT * pca_scores for Z in geodesic_initializations)]


class IsomapInitializer(NamedTuple):
    """The embeddings of all the connected components of the neighbor graph."""

    components: list[ComponentEmbedding]
    point_count: int

    @classmethod
    def fit(cls, Y: np.ndarray) -> IsomapInitializer:
        """Build the neighbor graph of the shuffled rows `Y`, and embed each of its components."""
        point_count = len(Y)
        neighbor_count = min(GRAPH_NEIGHBOR_COUNT, point_count - 1)
        distances, indices = find_nearest_rows(Y, neighbor_count)
        edge_lengths = distances.ravel() + 1e-150  # A length of zero would be no edge.
        row_offsets = np.arange(point_count + 1) * neighbor_count
        graph = sparse.csr_array(
            (edge_lengths, indices.ravel(), row_offsets), shape=(point_count, point_count)
        )
        component_count, component_ids = csgraph.connected_components(graph, directed=False)
        components = []
        for component_id in range(component_count):
            members = np.flatnonzero(component_ids == component_id)
            subgraph = graph[members][:, members]
            components.append(ComponentEmbedding.from_graph(members, Y[members], subgraph))
        return cls(components, point_count)

    def generate_initializations(self, d: int) -> Iterator[np.ndarray]:
        """Yield `d` coordinates of every point from PCA, Isomap, cut Isomap and polar coordinates.

        The components are arranged on a square grid in the first two coordinates.
        """
        component_count = len(self.components)
        grid_width = int(np.ceil(component_count ** (1 / min(d, 2)) - 1e-9))
        grid_rows, grid_columns = np.divmod(np.arange(component_count), grid_width)
        grid_positions = _resize_columns(np.column_stack([grid_columns, grid_rows]), d)

        by_component = [component.build_initializations(d) for component in self.components]
        for component_coordinates in zip(*by_component, strict=True):
            max_widths = np.max([np.ptp(part, axis=0) for part in component_coordinates], axis=0)
            offsets = COMPONENT_GRID_SPACING * max_widths * grid_positions
            Z = np.empty((self.point_count, d))
            for component, coordinates, offset in zip(
                self.components, component_coordinates, offsets, strict=True
            ):
                Z[component.point_indices] = coordinates - coordinates.mean(axis=0) + offset
            yield Z


def _resize_columns(matrix: np.ndarray, column_count: int) -> np.ndarray:
    """Truncate `matrix`, or pad it with zeros, to `column_count` columns."""
    return np.pad(matrix, [(0, 0), (0, column_count)])[:, :column_count]


def _remove_cut_locus(
    graph: sparse.csr_array,
    pole_directions: np.ndarray,
    is_near_pole: np.ndarray,
    predecessors: np.ndarray,
) -> sparse.csr_array:
    """Remove each edge whose endpoints' shortest paths leave the pole in opposite directions.

    `predecessors` is the tree of shortest paths from the pole. A path's direction is that of its
    exit: its last point in the neighborhood `is_near_pole`. Edges that touch that neighborhood are
    kept.
    """
    point_count = len(predecessors)
    exits = np.where(is_near_pole, np.arange(point_count), predecessors)
    for _ in range(point_count.bit_length()):  # Pointer jumping doubles the steps each time.
        exits = exits[exits]
    exit_directions = pole_directions[exits]
    exit_directions = exit_directions / (np.linalg.norm(exit_directions, axis=1)[:, None] + 1e-300)

    edges = graph.tocoo()
    sources, targets = edges.coords
    is_kept = (exit_directions[sources] * exit_directions[targets]).sum(axis=1) > 0
    is_kept |= is_near_pole[sources] | is_near_pole[targets]
    is_kept |= exits[sources] == exits[targets]
    return sparse.csr_array(
        (edges.data[is_kept], (sources[is_kept], targets[is_kept])), shape=graph.shape
    )


def _compute_isomap(graph: sparse.csr_array, landmarks: np.ndarray) -> np.ndarray:
    """Return the landmark Isomap coordinates of every point of `graph`."""
    distances = csgraph.dijkstra(graph, directed=False, indices=landmarks)
    return _compute_landmark_mds(distances, landmarks)


def _compute_landmark_mds(distances: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """Embed the landmarks by classical scaling, and locate every point by trilateration.

    `distances` has a row for each of the `landmarks` and a column for each point. The result has a
    row for each point, and its columns are in descending order of variance.
    """
    centered_squares = distances**2 - (distances[:, landmarks] ** 2).mean(axis=1, keepdims=True)
    centered_squares -= centered_squares.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(-centered_squares[:, landmarks] / 2)
    kept = np.flatnonzero(eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1])[::-1]
    return -centered_squares.T @ (eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])) / 2
