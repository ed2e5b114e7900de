import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree

import idbayes as idb
from idbayes.discrete.graphs import GraphSearch

TORUS = nx.grid_2d_graph(20, 20, periodic=True)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.floats(0.01, 0.2))
def test_bounded_search_matches_all_pairs_shortest_paths(seed, density):
    adjacency = nx.to_scipy_sparse_array(nx.gnp_random_graph(40, density, seed))
    radii = np.array([0, 1, 3, 50])
    centers = np.arange(0, 40, 3)
    is_in_ball = shortest_path(adjacency)[centers, :, None] <= radii
    values = np.random.default_rng(seed).normal(size=(len(centers), 4))
    search = GraphSearch(adjacency)
    np.testing.assert_array_equal(search.count_nodes(radii, centers), is_in_ball.sum(axis=1))
    expected_sums = (is_in_ball[:, centers] * values).sum(axis=1)
    np.testing.assert_allclose(search.sum_values(radii, centers, values), expected_sums, atol=1e-12)


@pytest.mark.parametrize("sides", [[200], [20, 20], [10, 10, 10]])
def test_a_periodic_grid_gives_its_dimension_exactly(sides):
    G = nx.grid_graph(sides, periodic=True)
    assert idb.I3D.from_graph(G).mle().d == pytest.approx(len(sides))


def test_every_graph_representation_gives_the_same_estimate():
    G = nx.random_geometric_graph(300, 0.12, seed=0)
    adjacency = nx.to_scipy_sparse_array(G)
    edges = np.array(G.edges)
    named_edges = pd.DataFrame(edges).map("node {}".format)
    redundant_edges = np.vstack([edges, edges[:, ::-1], [[0, 0]]])
    representations = [
        adjacency,
        sparse.coo_matrix(3 * adjacency),
        adjacency.toarray(),
        G.to_directed(),
    ]
    representations += [
        nx.MultiGraph(G),
        edges,
        redundant_edges,
        named_edges,
        named_edges.to_numpy(str),
        G.edges(data=True),
    ]
    expected = idb.I3D.from_graph(G, radius=4).mle()
    for representation in representations:
        assert idb.I3D.from_graph(representation, radius=4).mle() == pytest.approx(expected)
    assert idb.I3D.from_graph(named_edges, radius=4).rows.labels[0] == "node 0"
    assert idb.I3D.from_graph(iter(TORUS.edges), radius=4).rows.labels[0] == (0, 0)


def test_calibration_removes_the_bias_from_small_components():
    G = nx.disjoint_union_all([TORUS, TORUS, nx.empty_graph(500), *[nx.path_graph(3)] * 100])
    assert idb.I3D.from_graph(G, radius=4).mle().d == pytest.approx(2)
    assert idb.I3D.from_graph(G).mle().d == pytest.approx(2)
    assert idb.I3D.from_graph(G, radius=4, calibrate=False).mle().d < 1.9


def test_centers_are_sampled_above_the_edge_budget(monkeypatch):
    monkeypatch.setattr("idbayes.discrete.graphs.EDGE_BUDGET", 1)
    model = idb.I3D.from_graph(TORUS, radius=4)
    assert model.rows.n_points == 200
    assert model.mle().d == pytest.approx(2)


def test_standard_error_matches_the_variation_between_random_graphs():
    rng = np.random.default_rng(0)
    trees = (KDTree(rng.random((1500, 2)), boxsize=1) for _ in range(40))
    models = [idb.I3D.from_graph(tree.query_pairs(0.045), radius=5) for tree in trees]
    d, lower, upper = np.transpose([model.mle() for model in models])
    assert 0.5 < d.std() / np.mean((upper - lower) / 3.92) < 1.2
    assert np.mean([model.w for model in models]) < 0.3


@pytest.mark.parametrize("G", [nx.barabasi_albert_graph(2000, 2, 0), nx.complete_graph(8)])
def test_small_world_graph_warns_of_no_plateau(G):
    with pytest.warns(idb.IDBayesWarning, match="no plateau") as caught:
        idb.I3D.from_graph(G)
    (diagnostic,) = caught[0].message.args
    assert diagnostic.kind == "no_plateau"
    assert "scale_profile(" not in diagnostic.format_text("command")


@pytest.mark.parametrize(
    ("G", "message"),
    [
        (nx.path_graph(9, nx.DiGraph), "directed"),
        (sparse.eye_array(9, k=1), "directed"),
        (nx.karate_club_graph(), "weighted"),
        (nx.to_scipy_sparse_array(nx.karate_club_graph()), "weighted"),
        ([(i, i + 1, i) for i in range(9)], "weighted"),
        (nx.empty_graph(9), "no edges"),
        (nx.path_graph(3), "3 nodes"),
        (sparse.eye_array(9, 8), "square"),
        (np.ones((9, 4)), "two columns"),
        (np.random.default_rng(0).random((9, 2)), "coordinates"),
        ([("a", "b"), ("b", None)], "missing a node"),
    ],
)
def test_invalid_graphs_raise_errors_that_name_the_cause(G, message):
    with pytest.raises(ValueError, match=message):
        idb.I3D.from_graph(G, radius=2)


def test_ignore_weights_gives_the_unweighted_estimate():
    G = nx.karate_club_graph()
    unweighted = idb.I3D.from_graph(list(G.edges), radius=2)
    assert idb.I3D.from_graph(G, radius=2, ignore_weights=True).mle() == unweighted.mle()


def test_radius_above_the_diameter_raises():
    with pytest.raises(ValueError, match="does not grow"):
        idb.I3D.from_graph(TORUS, radius=40)


def test_graphs_need_neither_networkx_nor_pymc():
    code = (
        "import sys; sys.modules['networkx'] = sys.modules['pymc'] = None; import idbayes as idb;"
        "idb.I3D.from_graph([(i, (i + 1) % 50) for i in range(50)]).sample()"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
