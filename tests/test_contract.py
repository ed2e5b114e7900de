"""The contract that every public model satisfies."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytensor.compile import SharedVariable
from sklearn.datasets import load_digits

import idbayes as idb
from idbayes.core.model import Model
from tests.support import INTERPRETED_MODE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

rng = np.random.default_rng(0)
X = rng.random((120, 3))
LATTICE_SITES = rng.integers(12, size=(120, 2))


def get_row_indices(X):
    row_count = len(X.labels) if isinstance(X, idb.Neighbors) else len(X)
    return np.arange(row_count)


# Each key is a class name, which may be followed by a comma and a variant.
MODEL_FACTORIES = {
    "TwoNN": lambda X=X, **options: idb.TwoNN(X, **options),
    "GRIDE": lambda X=X, **options: idb.GRIDE(X, n2=20, trim=0.1, **options),
    "ScaleCurve": lambda X=X, **options: idb.ScaleCurve(X, shape="noise", **options),
    "BIDE": lambda X=X, **options: idb.BIDE(X, **options),
    "BIDE, empty balls": lambda **options: idb.BIDE(X, radius=0.15, **options),
    "ABIDE": lambda X=X, **options: idb.ABIDE(X, **options),
    "I3D": lambda **options: idb.I3D(LATTICE_SITES, period=12, **options),
    "Debiased": lambda X=X, **options: idb.Debiased(X, **options),
    "Groups": lambda X=X, **options: idb.Groups(X, by=get_row_indices(X) % 2, **options),
    "Groups, partial pooling": lambda **options: idb.Groups(
        np.split(X, 3), pooling="partial", **options
    ),
    "Groups, complete pooling": lambda **options: idb.Groups(
        [X[:50], X[50:]], pooling="complete", **options
    ),
    "Groups, paired": lambda **options: idb.Groups([X, X**2], paired=True, n2=4, **options),
    "Groups, manifolds": lambda **options: idb.Groups([X, X**2], **options),
    "Drift": lambda X=X, **options: idb.Drift(X, n_windows=3, **options),
    "Regression": lambda X=X, **options: idb.Regression(
        X, covariates=get_row_indices(X), **options
    ),
    "Hidalgo": lambda X=X, **options: idb.Hidalgo(X, n_components=2, **options),
    "Hidalgo, marginalized": lambda **options: idb.Hidalgo(X, n_components=2, xi=0.5, **options),
    "HidalgoDP": lambda X=X, **options: idb.HidalgoDP(X, max_components=4, **options),
}
FACTOR_MODEL_FACTORIES = {
    "Factors": lambda: idb.Factors(np.c_[X, X**2]),
    "Factors, three factors": lambda: idb.Factors(np.c_[X, X**2], n_factors=3),
}
# These factories accept other continuous data as their first argument.
MODELS_WITH_DATA_ARGUMENT = [name for name in MODEL_FACTORIES if "," not in name and name != "I3D"]
MODELS_WITH_POINTWISE_LIKELIHOOD = [
    name for name in MODEL_FACTORIES if name not in ("Debiased", "Groups, manifolds")
]
parametrize_models = pytest.mark.parametrize("name", MODEL_FACTORIES)


def sample_model(model, draws=50, **options):
    return model.sample(draws, tune=50, random_seed=0, progressbar=False, **options)


def copy_by_pickling(value):
    return pickle.loads(pickle.dumps(value))


def compute_log_density_differences(pymc_model):
    """Return differences between three points, since a density is known only up to a constant."""
    compute_logp = pymc_model.compile_logp(mode=INTERPRETED_MODE)
    start = pymc_model.initial_point()
    names = [variable.name for variable in pymc_model.continuous_value_vars]
    log_densities = []
    for offset in (0, 0.3, 0.9):
        shifted = {name: start[name] - offset for name in names}
        log_densities.append(compute_logp(start | shifted))
    return np.diff(log_densities)


def evaluate_likelihood_and_potentials(pymc_model):
    """Return the observed log density and the sum of the potentials, at the initial point."""
    evaluate = pymc_model.compile_fn(
        [pymc_model.observedlogp, pymc_model.potentiallogp],
        inputs=pymc_model.value_vars,
        on_unused_input="ignore",
        mode=INTERPRETED_MODE,
    )
    return evaluate(pymc_model.initial_point())


def test_every_public_model_has_a_factory():
    exports = [getattr(idb, name) for name in idb.__all__]
    classes = [export for export in exports if isinstance(export, type)]
    expected = {cls.__name__ for cls in classes if issubclass(cls, Model)}
    assert {name.split(",")[0] for name in MODEL_FACTORIES | FACTOR_MODEL_FACTORIES} == expected


@parametrize_models
@pytest.mark.parametrize("has_custom_prior", [False, True], ids=["default prior", "custom prior"])
def test_model_is_frozen_and_picklable(name, has_custom_prior):
    def compute_log_density(d):
        return pm.logp(pm.Gamma.dist(3, 1), d)

    prior = None
    if has_custom_prior:
        prior = pm.CustomDist.dist(
            logp=compute_log_density, support_point=lambda *_: pm.math.ones(())
        )
    model = MODEL_FACTORIES[name](prior=prior)
    fit = sample_model(model)
    with pytest.raises(AttributeError, match="frozen"):
        model.prior = None
    xr.testing.assert_identical(sample_model(copy_by_pickling(model)), fit)
    xr.testing.assert_identical(copy_by_pickling(fit), fit)


@parametrize_models
@pytest.mark.parametrize(("lower", "upper"), [(1.3, 1.6), (2.99, 7.0)])
def test_draws_lie_in_the_support_of_the_prior(name, lower, upper):
    model = MODEL_FACTORIES[name](prior=pm.Uniform.dist(lower, upper))
    posterior = sample_model(model).posterior
    variable_with_prior = next(key for key in ("center", "start", "d") if key in posterior)
    draws = posterior[variable_with_prior]
    assert draws.min() >= lower - 1e-12
    assert draws.max() <= upper + 1e-12


@pytest.mark.parametrize("name", FACTOR_MODEL_FACTORIES)
def test_factor_model_is_frozen_picklable_and_has_the_variables_of_its_pymc_model(name):
    model = FACTOR_MODEL_FACTORIES[name]()
    fit = sample_model(model, log_likelihood=True)
    with pytest.raises(AttributeError, match="frozen"):
        model.prior = None
    xr.testing.assert_identical(sample_model(copy_by_pickling(model), log_likelihood=True), fit)
    assert set(fit.posterior) == {variable.name for variable in model.to_pymc().free_RVs}


def test_neighbors_analysis_and_embedding_are_picklable():
    neighbors = idb.Neighbors(X)
    analysis = idb.analyze(X)
    lle = idb.AdaptiveLLE().fit(X)
    neighbors_copy, analysis_copy, lle_copy = copy_by_pickling((neighbors, analysis, lle))
    np.testing.assert_array_equal(neighbors_copy.ratios(8, 32), neighbors.ratios(8, 32))
    pd.testing.assert_frame_equal(analysis_copy.points(), analysis.points())
    np.testing.assert_array_equal(lle_copy.transform(X + 0.01), lle.transform(X + 0.01))


@parametrize_models
def test_fits_of_different_models_with_one_seed_are_uncorrelated(name):
    build_model = MODEL_FACTORIES[name]
    prior = pm.Gamma.dist(2, 0.5)
    if name in MODELS_WITH_DATA_ARGUMENT:
        other_model = build_model(X[1:], prior=prior)
    else:
        other_model = build_model(prior=pm.Gamma.dist(2, 0.501))

    traces = []
    for model in (build_model(prior=prior), other_model):
        fit = sample_model(model, 250)
        trace = fit.sample_stats["lp"] if "lp" in fit.sample_stats else fit.posterior["d_mean"]
        traces.append(trace.values.ravel())
    assert abs(np.corrcoef(traces)[0, 1]) < 0.15


@pytest.mark.parametrize("name", MODELS_WITH_DATA_ARGUMENT)
def test_fit_does_not_depend_on_earlier_neighbor_queries(name):
    rows_with_ties = load_digits().data[:400]
    unused_neighbors = idb.Neighbors(rows_with_ties, k=2)
    queried_neighbors = idb.Neighbors(rows_with_ties, k=2)
    queried_neighbors.table(300)
    build_model = MODEL_FACTORIES[name]
    expected = sample_model(build_model(unused_neighbors))
    xr.testing.assert_identical(sample_model(build_model(queried_neighbors)), expected)


@pytest.mark.parametrize(
    "compute_profile",
    [idb.scale_profile, lambda neighbors: idb.analyze(neighbors).profile],
    ids=["scale_profile", "analyze"],
)
def test_profile_does_not_depend_on_earlier_neighbor_queries(compute_profile):
    neighbors = idb.Neighbors(rng.random((2000, 3)), centers=200)
    expected = compute_profile(neighbors)
    idb.GRIDE(neighbors, n2=256)
    pd.testing.assert_frame_equal(compute_profile(neighbors), expected)


@parametrize_models
def test_set_data_changes_the_density_or_raises(name):
    with MODEL_FACTORIES[name]().to_pymc() as model:
        for variable in model.data_vars:
            if isinstance(variable, SharedVariable):
                original_differences = compute_log_density_differences(model)
                pm.set_data({variable.name: variable.get_value() / 2})
                assert not np.allclose(compute_log_density_differences(model), original_differences)
            else:
                with pytest.raises(TypeError, match="SharedVariable"):
                    pm.set_data({variable.name: variable.data})


@pytest.mark.parametrize("name", MODELS_WITH_POINTWISE_LIKELIHOOD)
def test_calibration_potential_follows_new_observations(name):
    """If the power applies inside a sum, over labels or shells, only its change is checked."""
    model = MODEL_FACTORIES[name]().to_pymc()
    (observed_variable,) = model.observed_RVs
    values = model.rvs_to_values[observed_variable].eval(mode=INTERPRETED_MODE)
    new_values = values // 2 if values.dtype.kind == "i" else values**0.5
    new_model = pm.observe(model, {observed_variable.name: new_values})

    _, original_potential = evaluate_likelihood_and_potentials(model)
    log_likelihood, potential = evaluate_likelihood_and_potentials(new_model)
    assert potential != pytest.approx(original_potential)
    if name not in ("Hidalgo, marginalized", "ScaleCurve", "Groups, paired"):
        # The mean of powers that differ between points gives only an approximation.
        tolerance = 1e-6 if model["w"].ndim == 0 else 0.2
        expected = (model["w"].get_value().mean() - 1) * log_likelihood
        assert potential == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("name", MODELS_WITH_POINTWISE_LIKELIHOOD)
def test_arviz_loo_is_finite(name):
    fit = sample_model(MODEL_FACTORIES[name](), 200, log_likelihood=True)
    assert np.isfinite(az.loo(fit).elpd)


def test_exact_and_pymc_samplers_give_the_same_elpd_with_empty_balls():
    model = MODEL_FACTORIES["BIDE, empty balls"]()
    exact = sample_model(model, 200, log_likelihood=True)
    assert exact.log_likelihood.sizes["point"] < exact.observed_data.sizes["point"] == len(X)
    with model.to_pymc():
        trace = pm.sample(200, tune=100, cores=1, step=pm.Slice(), random_seed=0, quiet=True)
        pm.compute_log_likelihood(trace, progressbar=False)
    assert az.loo(trace).elpd == pytest.approx(az.loo(exact).elpd, abs=1)
    assert abs(idb.compare({"exact": exact, "pymc": trace})["elpd_diff"]).max() < 1
    assert idb.plot_fit(trace)[0].has_data()


@parametrize_models
def test_power_scaling_sensitivity_is_finite(name):
    fit = idb.for_psense(sample_model(MODEL_FACTORIES[name](), 200, log_likelihood=True))
    for group in ("prior", "likelihood"):
        assert np.isfinite(az.psense(fit, var_names=["d"], group=group)["d"]).all()


@pytest.mark.parametrize("name", ["TwoNN", "GRIDE", "BIDE", "I3D"])
def test_power_scaling_terms_sum_to_the_log_posterior(name):
    model = MODEL_FACTORIES[name](prior=pm.Gamma.dist(40, 10))
    fit = sample_model(model, log_likelihood=True)

    def compute_residual_std(tree):
        log_likelihood = tree.log_likelihood.to_dataset().to_array().sum(["variable", "point"])
        log_jacobian = np.log(tree.posterior["d"])
        return (log_likelihood + tree.log_prior["d"] + log_jacobian - fit.sample_stats["lp"]).std()

    assert compute_residual_std(idb.for_psense(fit)) < 0.01
    assert compute_residual_std(fit) > 0.1
