"""The linear algebra of locally linear embedding: reconstruction weights and eigenvectors."""

import math

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh, splu

# The maximum number of entries in the temporary arrays of one batch.
BATCH_ENTRY_COUNT = 2**22
# The maximum number of multiplications in a banded factorization: some minutes, and a few GB.
MAX_FACTORIZATION_COST = 2e12
# SuperLU keeps a diagonal pivot that is at least this fraction of the largest in its column.
DIAGONAL_PIVOT_THRESHOLD = 0.01
EIGENVALUE_TOLERANCE = 1e-10


def compute_reconstruction_weights(
    queries: np.ndarray, points: np.ndarray, *, indices: np.ndarray, k: np.ndarray, reg: float
) -> sparse.csr_array:
    """Return the weights, which sum to 1, that best reconstruct each query from its neighbors.

    Parameters
    ----------
    queries, points : ndarray
        The rows to reconstruct, and the rows to reconstruct them from.
    indices : ndarray of shape (n_queries, max_k)
        Each query's nearest `points`, in order.
    k : ndarray of shape (n_queries,)
        The number of those neighbors that each query uses.
    reg : float
        The ridge penalty, as a fraction of the trace of the local Gram matrix.

    Returns
    -------
    csr_array of shape (n_queries, n_points)
    """
    weights = np.zeros(indices.shape)
    for neighbor_count in np.unique(k):
        query_indices = np.flatnonzero(k == neighbor_count)
        entry_count = len(query_indices) * neighbor_count * points.shape[1]
        batch_count = min(math.ceil(entry_count / BATCH_ENTRY_COUNT), len(query_indices))
        for batch in np.array_split(query_indices, batch_count):
            offsets = points[indices[batch, :neighbor_count]] - queries[batch, None]
            weights[batch, :neighbor_count] = _solve_barycentric_weights(offsets, reg)
    is_used = np.arange(indices.shape[1]) < k[:, None]
    indptr = np.append(0, np.cumsum(k))
    shape = (len(queries), len(points))
    return sparse.csr_array((weights[is_used], indices[is_used], indptr), shape=shape)


def _solve_barycentric_weights(offsets: np.ndarray, reg: float) -> np.ndarray:
    """Solve (Z Z' + reg tr(Z Z') I) w = 1 for each matrix Z in `offsets`, and normalize w."""
    Z = offsets / np.abs(offsets).max(axis=(1, 2), keepdims=True)  # Prevents overflow in the norm.
    Z /= np.linalg.norm(Z, axis=(1, 2), keepdims=True)
    _, k, n_columns = Z.shape
    ones = np.ones((k, 1))
    if k <= n_columns:
        weights = np.linalg.solve(Z @ Z.mT + reg * np.eye(k), ones)
    else:  # Woodbury's identity gives a smaller system.
        weights = 1 - Z @ np.linalg.solve(Z.mT @ Z + reg * np.eye(n_columns), Z.mT @ ones)
    return weights[..., 0] / weights.sum(axis=1)


def find_anchor_points(weights: sparse.csr_array) -> np.ndarray:
    """Return the index of the point of highest in-degree in each closed component of `weights`.

    A closed component is strongly connected, and contains all the neighbors of its points.
    """
    _, component_of_point = csgraph.connected_components(weights, connection="strong")
    sources, targets = weights.tocoo().coords
    is_outgoing_edge = component_of_point[sources] != component_of_point[targets]
    open_components = component_of_point[sources[is_outgoing_edge]]
    in_degrees = np.bincount(targets, minlength=len(component_of_point))
    ranked_points = np.argsort(-in_degrees, kind="stable")
    components, first_ranks = np.unique(component_of_point[ranked_points], return_index=True)
    is_closed = ~np.isin(components, open_components)
    return np.sort(ranked_points[first_ranks[is_closed]])


def compute_bottom_eigenvectors(
    weights: sparse.csr_array, anchors: np.ndarray, n_components: int
) -> np.ndarray:
    """Return the `n_components` lowest non-constant eigenvectors of A'A, for A = I - `weights`.

    Each closed component adds one vector to the null space. Adding 1 to the diagonal at its point
    in `anchors` makes A invertible, and the sparse LU factors then give both that null space and
    the pseudo-inverse. A'A, which is denser and worse conditioned, is never formed.
    """
    _check_factorization_cost(weights)
    n_points = weights.shape[0]
    rng = np.random.default_rng(0)
    anchored_matrix = sparse.diags_array(1.0 + np.isin(np.arange(n_points), anchors)) - weights
    lu = splu(
        anchored_matrix.tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=DIAGONAL_PIVOT_THRESHOLD,
        options={"SymmetricMode": True},
    )

    # If the null space has more vectors than are needed, any combinations of them are valid, and
    # random combinations separate all the components.
    null_vector_count = min(len(anchors), n_components + 1)
    anchor_values = np.zeros((n_points, null_vector_count))
    anchor_values[anchors] = rng.normal(size=(len(anchors), null_vector_count))
    right_null_space = np.linalg.qr(lu.solve(anchor_values)).Q
    # Centering removes the constant vector, which leaves the last singular value at zero.
    centered_null_space = right_null_space - right_null_space.mean(axis=0)
    vectors = np.linalg.svd(centered_null_space, full_matrices=False).U[:, :-1]

    remaining_count = n_components - vectors.shape[1]
    if remaining_count > 0:
        left_null_space = np.linalg.qr(lu.solve(anchor_values, trans="T")).Q

        def apply_pseudo_inverse(x: np.ndarray) -> np.ndarray:
            x = lu.solve(_project_out(x, right_null_space), trans="T")
            x = lu.solve(_project_out(x, left_null_space))
            return _project_out(x, right_null_space)

        operator = LinearOperator((n_points, n_points), matvec=apply_pseudo_inverse, dtype=float)
        _, eigenvectors = eigsh(
            operator, k=remaining_count, v0=rng.normal(size=n_points), tol=EIGENVALUE_TOLERANCE
        )
        vectors = np.hstack([vectors, eigenvectors[:, ::-1]])

    largest_entries = vectors[np.abs(vectors).argmax(axis=0), np.arange(n_components)]
    return vectors * np.sign(largest_entries)


def _project_out(x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the component of `x` that is orthogonal to the orthonormal columns of `basis`."""
    return x - basis @ (basis.T @ x)


def _check_factorization_cost(weights: sparse.csr_array) -> None:
    """Raise a ValueError if the bandwidth of `weights`, after reordering, is too large."""
    pattern = sparse.csr_array((weights != 0) + (weights != 0).T)
    ranks = np.argsort(csgraph.reverse_cuthill_mckee(pattern, symmetric_mode=True))
    bandwidths = ranks - np.minimum.reduceat(ranks[pattern.indices], pattern.indptr[:-1])
    cost = np.sum(bandwidths.clip(0).astype(float) ** 2)
    if cost > MAX_FACTORIZATION_COST:
        raise ValueError(
            f"Factorizing the neighbor graph of these {len(ranks):,} points would take about "
            f"{cost:.2g} multiplications, above the limit of {MAX_FACTORIZATION_COST:.2g}. Fit on "
            "a random sample of about 10,000 rows, and then transform the rest."
        )
