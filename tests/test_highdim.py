"""The quantities in `highdim`, against closed forms and simulations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import idbayes as idb
from idbayes import highdim


def test_covering_numbers_match_the_volumes_of_balls():
    assert highdim.covering_number([20, 30, 50, 100]) == pytest.approx(
        [38.7, 45_630, 5.8e12, 4.2e39], rel=0.01
    )
    assert highdim.covering_number(2, radius=0.1) == pytest.approx(100 / np.pi)
    assert highdim.covering_number(2) == 1
    assert highdim.covering_number(5000) == np.inf


@given(st.integers(2, 10**9), st.floats(0.5, 500))
def test_covering_radius_inverts_covering_number(n, d):
    assert highdim.covering_number(d, radius=highdim.covering_radius(n, d)) == pytest.approx(n)


def test_crust_share_matches_sampled_points():
    norms = np.linalg.norm(np.random.default_rng(0).uniform(-1, 1, (200_000, 5)), axis=1)
    expected = (norms[norms < 1] > 0.9).mean()
    assert highdim.crust_share(5, thickness=0.1) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("shape", [(2000, 200), (200, 800)])
def test_noise_edges_match_simulated_noise(shape):
    noise = np.random.default_rng(0).normal(size=shape)
    variances = np.linalg.svdvals(noise) ** 2 / shape[0]
    assert highdim.noise_edges(*shape) == pytest.approx(variances[[-1, 0]], rel=0.07)


def test_distance_contrast_matches_its_definition_and_decreases_with_dimension():
    X = np.random.default_rng(0).random((150, 100))
    distances = np.sort(cdist(X, X))
    expected = np.median(distances[:, -1] / distances[:, 1] - 1)
    assert highdim.distance_contrast(np.vstack([X, X])) == pytest.approx(expected)
    assert highdim.distance_contrast(X[:, :2]) > 20 * expected


def test_summary_and_plot_describe_the_same_data():
    X = idb.datasets.cube(400, d=12, noise=0.01, n_columns=60, random_seed=0).X
    summary = highdim.summary(X)
    assert summary["n"] == 400
    assert summary["pca_dimension"] == 12
    assert round(summary["d"]) == 12
    assert summary["noise"] == pytest.approx(0.01, rel=0.05)
    titles = [ax.get_title() for ax in idb.plot_curse(X, d=12).ravel()]
    assert f"{1 - 0.9**12:.0%}" in titles[1]
    assert titles[3].endswith("12")


def test_out_of_range_arguments_raise():
    with pytest.raises(ValueError, match="d must be positive"):
        highdim.covering_number(0)
    with pytest.raises(ValueError, match="fraction of the radius"):
        highdim.crust_share(3, thickness=2)
