"""Reading of a networkx graph, an adjacency matrix or an edge list as an undirected graph."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from idbayes.diagnostics import Diagnostic, Remedy
from idbayes.exceptions import DataError, format_items
from idbayes.validation.arrays import check_point_count
from idbayes.validation.containers import convert_container

MAX_EDGE_LIST_COLUMNS = 3  # Two nodes and a weight.


class Graph(NamedTuple):
    """A symmetric boolean adjacency matrix without self-loops, and the labels of its nodes."""

    adjacency: sparse.csr_array
    labels: pd.Index


class EdgeList(NamedTuple):
    """`endpoints` has shape (2, n_edges), and holds indices into the node `labels`."""

    endpoints: np.ndarray
    weights: np.ndarray
    labels: pd.Index
    is_directed: bool
    weight_column: Hashable | None = None


def read_graph(G: Any, ignore_weights: bool = False) -> Graph:
    """Check `G`. Self-loops and parallel edges change no hop count, so they are dropped."""
    edges = _read_edges(convert_container(G))
    node_count = len(edges.labels)
    check_point_count(node_count, "nodes")
    is_proper = edges.endpoints[0] != edges.endpoints[1]
    if not is_proper.any():
        raise ValueError("The graph has no edges between different nodes, so it has no distances.")
    if not ignore_weights:
        _check_unweighted(edges.weights[is_proper], edges.weight_column)
    sources, targets = edges.endpoints[:, is_proper]
    entries = np.ones(len(sources), dtype=bool)
    directed = sparse.csr_array((entries, (sources, targets)), shape=(node_count, node_count))
    adjacency = directed + directed.T
    one_way_count = adjacency.nnz - directed.nnz
    if edges.is_directed and one_way_count:
        raise DataError(
            Diagnostic(
                "directed_graph",
                f"The graph is directed: {one_way_count:,} edges run one way only, so hop counts "
                "are not distances.",
                {"edge_count": one_way_count},
                Remedy(
                    python="To ignore direction pass G.to_undirected() or, for an adjacency "
                    "matrix, (A + A.T) != 0.",
                    command="To ignore direction save it as an edge list.",
                ),
            )
        )
    return Graph(sparse.csr_array(adjacency), edges.labels)


def is_graph(X: Any) -> bool:
    """Return whether `X` is a networkx graph or a sparse adjacency matrix."""
    if sparse.issparse(X):
        is_square = X.ndim == 2 and X.shape[0] == X.shape[1]
        return is_square and ((X != X.T).nnz == 0 or len(np.unique(X.tocoo().data)) == 1)
    return hasattr(X, "is_directed")


def _read_edges(G: Any) -> EdgeList:
    if hasattr(G, "is_directed") and hasattr(G, "edges"):
        return _read_networkx_graph(G)
    if sparse.issparse(G):
        return _read_adjacency_matrix(G, pd.RangeIndex(G.shape[0]))
    if isinstance(G, str | bytes | dict) or not isinstance(G, Iterable):
        raise TypeError(
            "Expected a networkx graph, an adjacency matrix or a list of edges; "
            f"got {type(G).__name__}."
        )
    frame = pd.DataFrame(G if isinstance(G, pd.DataFrame | np.ndarray) else list(G))
    if frame.shape[0] == frame.shape[1] > MAX_EDGE_LIST_COLUMNS:
        return _read_adjacency_matrix(frame.to_numpy(float), frame.index)
    return _read_edge_frame(frame)


def _read_networkx_graph(G: Any) -> EdgeList:
    node_indices = {node: index for index, node in enumerate(G)}
    edges = G.edges(data="weight", default=1)
    endpoints = np.fromiter((node_indices[node] for edge in edges for node in edge[:2]), np.int64)
    return EdgeList(
        endpoints=endpoints.reshape(-1, 2).T,
        weights=np.fromiter((edge[2] for edge in edges), dtype=object),
        labels=pd.Index(list(node_indices), tupleize_cols=False),
        is_directed=G.is_directed(),
    )


def _read_adjacency_matrix(matrix: Any, labels: pd.Index) -> EdgeList:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"An adjacency matrix must be square; its shape is {matrix.shape}.")
    entries = sparse.coo_array(matrix)
    if not np.isfinite(entries.data).all():
        raise ValueError("The adjacency matrix has missing or infinite values. Use 0 for no edge.")
    is_edge = entries.data != 0
    endpoints = np.array(entries.coords)[:, is_edge]
    return EdgeList(endpoints, entries.data[is_edge], labels, is_directed=True)


def _read_edge_frame(frame: pd.DataFrame) -> EdgeList:
    if not 2 <= frame.shape[1] <= MAX_EDGE_LIST_COLUMNS:
        raise ValueError(
            "An edge list has two columns of nodes, and an adjacency matrix is square; this table "
            f"has shape {frame.shape}."
        )
    is_incomplete = frame.iloc[:, :2].isna().to_numpy().any(axis=1)
    if is_incomplete.any():
        raise ValueError(f"Edges {format_items(frame.index[is_incomplete])} are missing a node.")
    node_indices, labels = pd.factorize(pd.concat([frame.iloc[:, 0], frame.iloc[:, 1]]), sort=False)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise ValueError(
            "The edge list has non-integer numbers for nodes, so it looks like coordinates. "
            "Name the nodes by integers or text."
        )
    if labels.inferred_type in ("integer", "floating", "string"):
        order = labels.argsort()  # Sorting makes the result independent of the order of the edges.
        node_indices = np.argsort(order)[node_indices]
        labels = labels[order]
    if frame.shape[1] == 2:
        weights = np.ones(len(frame), dtype=bool)
    else:
        weights = frame.iloc[:, 2].to_numpy()
    if len(weights) and isinstance(weights[0], dict):  # The format of G.edges(data=True).
        weights = np.array([attributes.get("weight", 1) for attributes in weights])
    return EdgeList(
        endpoints=node_indices.reshape(2, -1),
        weights=weights,
        labels=labels,
        is_directed=False,
        weight_column=frame.columns[-1],
    )


def _check_unweighted(weights: np.ndarray, weight_column: Hashable | None) -> None:
    if (weights == weights[0]).all():
        return
    subject = f"column {weight_column!r} holds" if isinstance(weight_column, str) else "weights"
    raise DataError(
        Diagnostic(
            "weighted_graph",
            f"The graph is weighted ({subject} {format_items(pd.unique(weights), 3)}), but I3D "
            "counts hops.",
            {"column": weight_column},
            Remedy(
                python="Pass ignore_weights=True to count every edge as one hop. If the weights "
                "are lengths, pass shortest-path distances to Neighbors.from_distances and use "
                "BIDE. Pass a graph of nearest neighbors to Neighbors.from_knn.",
                command="Pass --ignore-weights to count every edge as one hop. For a matrix of "
                "shortest-path distances or a graph of nearest neighbors, pass --distances.",
            ),
        )
    )
