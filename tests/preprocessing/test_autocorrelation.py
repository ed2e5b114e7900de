"""Autocorrelated rows are thinned, and trajectories that are too short raise."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

import idbayes as idb
from benchmarks.reference_data import DATA_DIRECTORY
from benchmarks.trajectories import simulate_autoregression, simulate_henon, simulate_lorenz

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
needs_data = pytest.mark.skipif(
    not (DATA_DIRECTORY / "coil20.npy").exists(), reason="no IDBAYES_DATA"
)


def make_circle(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def assert_sharp_interval_contains(result, d):
    assert (result.meaning, result.n_manifolds) == ("manifold", 1)
    assert result.lower <= d <= result.upper <= 1.5 * result.lower


@pytest.mark.parametrize(("n", "coefficient"), [(5000, 0.9), (30_000, 0.99)])
def test_analyze_thins_a_long_run_and_labels_every_row(n, coefficient):
    result = idb.analyze(simulate_autoregression(n, 10, coefficient))
    assert_sharp_interval_contains(result, 10)
    assert "depend on their predecessors" in " ".join(result.notes)
    assert len(result.points()) == n


@pytest.mark.parametrize(
    "estimator", [idb.analyze, idb.TwoNN, idb.ABIDE, idb.HidalgoDP, idb.Debiased]
)
def test_short_run_raises(estimator):
    with pytest.raises(ValueError, match="too short"):
        estimator(simulate_autoregression(3000, 10, 0.99))


@pytest.mark.parametrize(
    ("n", "coefficient"), [(1000, 0.9), (2000, 0.93), (2000, 0.95), (4000, 0.95)]
)
def test_run_of_medium_length_is_thinned_or_marked_as_a_walk(n, coefficient):
    with warnings.catch_warnings(action="ignore"):
        dependence = idb.Neighbors(simulate_autoregression(n, 6, coefficient)).dependence
    assert dependence.stride > 1 or dependence.path == "walk"


def test_twonn_thins_unless_calibrate_is_false():
    X = simulate_autoregression(20_000, 9, 0.97)
    _, lower, upper = idb.TwoNN(X).estimate()
    assert lower < 8.7 < upper  # The estimate from a few hundred independent points.
    published = idb.TwoNN(X, calibrate=False).mle().d
    assert published == idb.TwoNN(idb.Neighbors(X, k=2, independent=True)).mle().d < 5


def test_lorenz_flow_is_one_manifold():
    X = simulate_lorenz(10_000)
    _, lower, upper = idb.TwoNN(X).estimate()
    assert lower < 2.06 < upper
    result = idb.analyze(X)
    assert (result.meaning, result.n_manifolds) == ("manifold", 1)
    assert result.d == pytest.approx(2.06, rel=0.05)
    assert "replicates" not in str(result)


def test_periodic_orbit_has_dimension_one():
    assert idb.GRIDE(make_circle(0.1237 * np.arange(5000))).mle().d == pytest.approx(1, rel=0.12)


def test_evenly_sampled_loop_is_resampled_and_open_curve_raises():
    X = make_circle(np.linspace(0, 2 * np.pi, 200, endpoint=False))
    result = idb.analyze(X)
    assert_sharp_interval_contains(result, 1)
    assert "closed loop" in result._repr_html_()
    with pytest.raises(ValueError, match="their dimension is 1"):
        idb.TwoNN(X)
    with pytest.raises(ValueError, match="once along a curve"):
        idb.analyze(X[:120])


@needs_data
def test_coil20_objects_are_closed_loops():
    frames = np.load(DATA_DIRECTORY / "coil20.npy")
    paths = [idb.Neighbors(object_frames).dependence.path for object_frames in np.split(frames, 20)]
    assert paths.count("loop") >= 15
    assert idb.analyze(frames, runs=np.arange(1440) // 72).d == 1


ORDERINGS = {
    "a column": lambda X: X[:, 0].argsort(),
    "the sum": lambda X: X.sum(axis=1).argsort(),
    "the norm": lambda X: (X**2).sum(axis=1).argsort(),
    "the orthant": lambda X: np.lexsort(X.T > 0),
    "clustering": lambda X: hierarchy.leaves_list(hierarchy.linkage(X, "average")),
}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(d=st.integers(2, 8), n=st.integers(200, 1500), by=st.sampled_from(list(ORDERINGS)))
def test_estimate_is_invariant_to_sorting_and_grouping(d, n, by):
    X = np.random.default_rng(n).normal(size=(n, d))
    assert idb.TwoNN(X[ORDERINGS[by](X)]).mle() == pytest.approx(idb.TwoNN(X).mle())


@pytest.mark.parametrize("noise", [0, 0.002, 0.02])
def test_rows_sorted_along_a_curve_are_not_thinned(noise):
    rng = np.random.default_rng(0)
    X = np.pad(make_circle(np.sort(rng.uniform(0, 2 * np.pi, 1000))), [(0, 0), (0, 5)])
    assert idb.Neighbors(X + rng.normal(0, noise, X.shape)).dependence == (1, None)


def test_order_and_runs_restore_a_shuffled_trajectory():
    X = np.vstack([simulate_autoregression(1500, 6, 0.9, seed) for seed in range(3)])
    runs, order = np.divmod(np.arange(4500), 1500)
    table = pd.DataFrame(X).assign(t=order, run=runs).sample(frac=1, random_state=0)
    shuffled = idb.Neighbors(table.iloc[:, :6], order=table["t"], runs=table["run"])
    assert shuffled.dependence.stride > 5
    assert idb.TwoNN(shuffled).mle() == pytest.approx(idb.TwoNN(idb.Neighbors(X, runs=runs)).mle())
    assert_sharp_interval_contains(idb.analyze(table, order="t", runs="run"), 6)
    with pytest.raises(ValueError, match="order must have one value for each"):
        idb.Neighbors(X, order=order[1:])


def test_centers_and_distance_matrices_are_thinned():
    X = simulate_autoregression(20_000, 6, 0.95)
    for nn in idb.Neighbors(X, centers=1000), idb.Neighbors.from_distances(pdist(X[:6000])):
        assert nn.dependence.stride > 5
        assert idb.TwoNN(nn).mle().d == pytest.approx(6, rel=0.2)


def test_thinned_row_shares_the_results_of_the_nearest_kept_row():
    X = simulate_autoregression(3000, 8, 0.8)
    nn = idb.Neighbors(X)
    kept = X[nn.rows.row_of_point]
    nearest = ((X[:, None] - kept) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_array_equal(nn.ratios(), nn.ratios()[nn.rows.row_of_point][nearest])


@pytest.fixture(scope="module")
def ridge_posterior():
    """Chains along a ridge of five dimensions, among eight parameters."""
    free = np.array([simulate_autoregression(1500, 5, 0.8, seed) for seed in range(4)])
    tied = np.tanh(free[..., :3] + free[..., 2:] / 2)
    dims = "chain", "draw"
    draws = xr.Dataset({"a": ((*dims, "i"), 100 * free), "b": ((*dims, "j"), tied)})
    coords = {"chain": np.arange(4), "draw": np.arange(1500)}
    return xr.DataTree.from_dict({"posterior": draws.assign_coords(coords)})


@pytest.mark.parametrize("convert", [lambda x: x, lambda x: x.posterior.to_dataset(), az.extract])
def test_analyze_reads_posterior_containers(ridge_posterior, convert):
    result = idb.analyze(convert(ridge_posterior))
    assert_sharp_interval_contains(result, 5)
    assert result.points().index.names == ["chain", "draw"]


def test_var_names_selects_posterior_variables(ridge_posterior):
    assert_sharp_interval_contains(idb.analyze(ridge_posterior, var_names="b"), 3)
    expected = idb.TwoNN(idb.Neighbors(ridge_posterior, var_names=["a"])).mle()
    assert idb.TwoNN(az.extract(ridge_posterior, var_names="a")).mle() == expected
    with pytest.raises(ValueError, match="among a, b"):
        idb.analyze(ridge_posterior, var_names="c")


@pytest.mark.parametrize(
    ("make_series", "d"),
    [
        (lambda: simulate_lorenz(20_000)[:, 0], 2.06),
        (lambda: simulate_henon(10_000), 1.26),
        pytest.param(lambda: np.load(DATA_DIRECTORY / "santafe_laser.npy"), 2.06, marks=needs_data),
    ],
    ids=["Lorenz", "Henon", "laser"],
)
def test_delay_embedding_gives_the_dimension_of_the_attractor(make_series, d):
    assert idb.analyze(idb.delay_embed(make_series())).d == pytest.approx(d, rel=0.07)


def test_delay_embed_keeps_labels_and_rejects_noise():
    series = pd.Series(simulate_henon(500), pd.date_range("2020-01-01", periods=500))
    rows = idb.delay_embed(series, lag=3, delays=2)
    pd.testing.assert_series_equal(rows["lag 3"], series.shift(3)[3:], check_names=False)
    with pytest.raises(ValueError, match="no attractor"):
        idb.delay_embed(np.random.default_rng(0).normal(size=3000))
