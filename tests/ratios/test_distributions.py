import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import idbayes as idb
from tests.support import INTERPRETED_MODE, sample_with_nuts

RATIOS = np.array([0.5, 1.0001, 1.1, 1.5, 4.0])


def evaluate_graph(graph):
    return graph.eval(mode=INTERPRETED_MODE)


def test_default_orders_give_a_pareto_distribution():
    dist = idb.GeneralizedRatio.dist(2.5)
    np.testing.assert_allclose(
        evaluate_graph(pm.logp(dist, RATIOS)), stats.pareto(2.5).logpdf(RATIOS)
    )
    np.testing.assert_allclose(
        evaluate_graph(pm.logcdf(dist, RATIOS)), stats.pareto(2.5).logcdf(RATIOS)
    )
    assert evaluate_graph(pm.logp(dist, 1.0)) == pytest.approx(np.log(2.5))


@pytest.mark.parametrize(("d", "n1", "n2"), [(1, 3, 4), (4, 8, 16), (30, 100, 200)])
def test_density_cdf_and_draws_agree(d, n1, n2):
    dist = idb.GeneralizedRatio.dist(d, n1=n1, n2=n2)
    mu = np.exp(np.linspace(0, 8 / d, 8001))
    cdf = np.exp(evaluate_graph(pm.logcdf(dist, mu)))
    integral = integrate.cumulative_simpson(
        np.exp(evaluate_graph(pm.logp(dist, mu))), x=mu, initial=0
    )
    np.testing.assert_allclose(integral, cdf, atol=1e-6)
    assert cdf[-1] == pytest.approx(1)
    for sampled_d, should_match in ((d, True), (1.1 * d, False)):
        sampled_dist = idb.GeneralizedRatio.dist(sampled_d, n1, n2, size=20_000)
        draws = pm.draw(sampled_dist, random_seed=0, mode=INTERPRETED_MODE)
        assert (stats.kstest(draws, lambda x: np.interp(x, mu, cdf)).pvalue > 1e-3) == should_match


def test_log_survival_is_finite_and_decreasing_in_the_far_tail():
    dist = idb.GeneralizedRatio.dist(np.array([1, 5, 20, 500]), n1=128, n2=256)
    log_survival = evaluate_graph(pm.logccdf(dist, 2.0))
    assert np.isfinite(log_survival).all()
    assert (np.diff(log_survival) < 0).all()
    np.testing.assert_allclose(log_survival[:2], stats.beta(128, 128).logcdf([0.5, 0.5**5]))


def test_parameters_broadcast():
    dist = idb.GeneralizedRatio.dist(np.array([[1.0], [2], [3]]), n1=[1, 2], n2=4)
    assert (
        pm.draw(dist, mode=INTERPRETED_MODE).shape
        == evaluate_graph(pm.logp(dist, 1.2)).shape
        == (3, 2)
    )


def test_invalid_parameters_raise():
    with pytest.raises(Exception, match="n2 > n1"):
        evaluate_graph(pm.logp(idb.GeneralizedRatio.dist(2, n1=4, n2=4), 1.5))


def test_unobserved_ratio_has_an_interval_transform():
    with pm.Model() as model:
        idb.GeneralizedRatio("mu", 2, n1=2, n2=4, shape=2)
    np.testing.assert_allclose(model.initial_point()["mu_interval__"], np.log(np.sqrt(2) - 1))


def test_weighted_user_model_has_the_log_density_of_gride(planar_points):
    with pytest.warns(idb.IDBayesWarning):
        neighbors = idb.Neighbors(np.vstack([planar_points, planar_points[:100]]))
    with pm.Model() as user_model:
        d = pm.LogNormal("d", 2, 1.5)
        mu = idb.GeneralizedRatio("mu", d, n1=8, n2=16, observed=neighbors.ratios(8, 16))
        idb.weight_likelihood(mu, idb.calibration_weight(neighbors, n1=8, n2=16))
    user_logp = user_model.compile_logp(mode=INTERPRETED_MODE)
    expected_logp = idb.GRIDE(neighbors).to_pymc().compile_logp(mode=INTERPRETED_MODE)
    assert user_logp({"d_log__": 0.5}) == pytest.approx(expected_logp({"d_log__": 0.5}))


def test_indexed_dimension_recovers_each_group():
    X = np.vstack([idb.datasets.sphere(300, d=d, n_columns=6, random_seed=d).X + d for d in (2, 4)])
    neighbors = idb.Neighbors(X)
    group = np.repeat([0, 1], 300)
    with pm.Model() as model:
        d = pm.Gamma("d", 2, 0.1, shape=2)
        idb.GeneralizedRatio("mu", d[group], n1=4, n2=8, observed=neighbors.ratios(4, 8))
    np.testing.assert_allclose(
        sample_with_nuts(model, 200).posterior["d"].mean(axis=(0, 1)), [2, 4], rtol=0.1
    )
