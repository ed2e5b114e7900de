import networkx as nx
import numpy as np
import pandas as pd
import pytest

import idbayes as idb


def test_bide_profile_decreases_from_the_noise_to_the_manifold_dimension():
    X = idb.datasets.noisy_spiral(1200, noise=0.02, random_seed=0).X
    profile = idb.scale_profile(X, method="bide")
    assert list(profile["k_outer"] + 1) == [2, 4, 8, 16, 32, 64, 128, 256]
    assert profile["radius"].is_monotonic_increasing
    assert profile["d"].iloc[0] > 2.3
    assert profile["d"].min() == pytest.approx(1, abs=0.15)


def test_profile_rows_match_the_estimators(planar_points):
    sites = np.random.default_rng(0).integers(30, size=(500, 2))
    grid = nx.grid_2d_graph(15, 15)
    cases = [
        (idb.scale_profile(planar_points, method="bide", orders=[9]), idb.BIDE(planar_points, k=9)),
        (
            idb.scale_profile(planar_points, method="bide", radii=[0.1]),
            idb.BIDE(planar_points, radius=0.1),
        ),
        (idb.scale_profile(sites, method="i3d", radii=[7, 3]), idb.I3D(sites, radius=7)),
        (idb.scale_profile(grid, radii=[2, 3, 6]), idb.I3D.from_graph(grid, radius=6)),
    ]
    for profile, model in cases:
        row = profile[["d", "lower", "upper"]].iloc[-1]
        assert tuple(row) == pytest.approx(model.mle(), rel=2e-3)


def test_default_lattice_radii_cover_the_dimension_and_do_not_wrap():
    X = np.random.default_rng(0).integers(21, size=(800, 4))
    profile = idb.scale_profile(X, method="i3d", period=21, ci_prob=0.999)
    assert profile["radius"].max() == 10
    assert ((profile["lower"] < 4) & (profile["upper"] > 4)).all()


def test_scale_profile_detects_graph_input():
    G = nx.grid_2d_graph(20, 20, periodic=True)
    expected = idb.scale_profile(list(G.edges), method="graph")
    pd.testing.assert_frame_equal(idb.scale_profile(G), expected)
    pd.testing.assert_frame_equal(idb.scale_profile(nx.adjacency_matrix(G), method="i3d"), expected)
    np.testing.assert_allclose(expected["d"], 2, atol=0.01)


def test_power_grid_profile_matches_reference_values(data_directory):
    edges = np.loadtxt(data_directory / "us_power_grid_edges.csv", delimiter=",", dtype=int)
    profile = idb.scale_profile(edges, method="graph", radii=range(1, 47), calibrate=False)
    expected = np.loadtxt(data_directory / "us_power_grid_id_ref.csv")[:46]
    np.testing.assert_allclose(profile["d"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"radii": []}, "at least one"), ({"radii": [0.1], "orders": [4]}, "not both")],
)
def test_invalid_radii_raise_errors_that_name_the_cause(planar_points, settings, message):
    with pytest.raises(ValueError, match=message):
        idb.scale_profile(planar_points, method="bide", **settings)


def test_periodic_profile_row_matches_bide():
    Y = idb.datasets.flat_torus(1000, d=8, random_seed=0).X
    row = idb.scale_profile(Y, method="bide", orders=[128], period=1).iloc[0]
    with pytest.warns(idb.IDBayesWarning, match="too few"):
        assert tuple(row[["d", "lower", "upper"]]) == idb.BIDE(Y, k=128, period=1).estimate()
