"""The grid sampler, the PyMC model and the reference implementations have the same posterior."""

import networkx as nx
import numpy as np
import pytest
import xarray as xr

import idbayes as idb
from tests.support import (
    INTERPRETED_MODE,
    has_equal_moments,
    load_reference_model,
    sample_with_nuts,
)

POINTS = np.random.default_rng(0).normal(size=(150, 3))
LATTICE_POINTS = np.random.default_rng(0).integers(12, size=(150, 2))
DIMENSIONS = np.array([0.7, 2.0, 3.4])
MODEL_FACTORIES = {
    "fixed k": lambda: idb.BIDE(POINTS),
    "radius and Beta prior": lambda: idb.BIDE(POINTS, radius=0.7, beta_prior=(2, 5)),
    "adaptive": lambda: idb.ABIDE(POINTS),
    "lattice": lambda: idb.I3D(LATTICE_POINTS, period=12),
    "wide lattice": lambda: idb.I3D(LATTICE_POINTS * 50 + LATTICE_POINTS[::-1], radius=200),
    "distinct": lambda: idb.I3D(3 * np.unique(LATTICE_POINTS, axis=0), radius=12),
    "graph": lambda: idb.I3D.from_graph(nx.grid_2d_graph(12, 12), radius=4),
}


def compute_log_densities(model):
    logp = model.compile_logp(jacobian=False, mode=INTERPRETED_MODE)
    return np.array([logp({"d_log__": np.log(d)}) for d in DIMENSIONS])


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_pymc_model_has_the_log_density_of_the_grid_sampler(name):
    model = MODEL_FACTORIES[name]()
    log_likelihood = model.likelihood.compute_pointwise(DIMENSIONS[:, None]).sum(axis=1)
    expected = model.w * log_likelihood + model.prior.log_density(DIMENSIONS)
    actual = compute_log_densities(model.to_pymc())
    # The densities are unnormalized, so only their differences are compared.
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), rtol=1e-7)
    np.testing.assert_allclose(
        np.diff(model.likelihood.compute_total(DIMENSIONS)), np.diff(log_likelihood)
    )


@pytest.mark.parametrize(
    ("name", "X", "settings"),
    [
        ("bide", POINTS, {"k": 10, "tau": 0.6}),
        ("abide", POINTS, {"alpha": 0.01, "max_k": 100}),
        ("i3d", LATTICE_POINTS, {"radius": 5, "inner_radius": 2}),
    ],
)
def test_uncalibrated_model_matches_the_reference_implementation(name, X, settings):
    reference_model = load_reference_model(name)["build_model"](X, **settings)
    model = getattr(idb, name.upper())(X, calibrate=False, **settings).to_pymc()
    np.testing.assert_allclose(
        compute_log_densities(model), compute_log_densities(reference_model), 1e-7
    )


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_fit_round_trips_through_netcdf_and_can_be_plotted(name, tmp_path):
    fit = MODEL_FACTORIES[name]().sample(50, random_seed=0, log_likelihood=True)
    fit.to_netcdf(tmp_path / "fit.nc")
    loaded = xr.load_datatree(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded, fit)
    assert np.isfinite(fit["log_likelihood"]["k_inner"]).all()
    assert idb.plot_fit(loaded)[0].get_xlabel() == "Points in the inner ball"


def test_nuts_agrees_with_the_exact_draws():
    model = MODEL_FACTORIES["lattice"]()
    fit = sample_with_nuts(model.to_pymc())
    assert has_equal_moments(fit, model.sample(random_seed=0))
    assert idb.plot_fit(fit)[1].get_title() == "Follows the model"
