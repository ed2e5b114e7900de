import numpy as np
import pytest
from scipy.spatial import KDTree

import idbayes as idb
from idbayes.binomial.calibration import binomial_weight
from idbayes.binomial.density import OPTIMAL_VOLUME_RATIO


def simulate_variance_ratios(sample_points, radius, n_centers=None, repeat_count=400, boxsize=None):
    """Return the inner fraction's variance over samples, over the mean of each model variance.

    The first ratio is for the weighted likelihood, and the second for the unweighted one.
    """
    fractions = []
    unweighted_variances = []
    weighted_variances = []
    for _ in range(repeat_count):
        X = sample_points()
        tree = KDTree(X, boxsize=boxsize)
        k_inner = tree.query_ball_point(X[:n_centers], radius / 2, return_length=True) - 1
        k_outer = tree.query_ball_point(X[:n_centers], radius, return_length=True) - 1
        fraction = k_inner.sum() / k_outer.sum()
        variance = fraction * (1 - fraction) / k_outer.sum()
        fractions.append(fraction)
        unweighted_variances.append(variance)
        weighted_variances.append(variance / binomial_weight(k_inner, k_outer, n=len(X)))
    true_variance = np.var(fractions)
    return true_variance / np.mean(weighted_variances), true_variance / np.mean(
        unweighted_variances
    )


@pytest.mark.parametrize(("n_centers", "expected_inflation"), [(200, 2.0), (50, 1.25)])
def test_weight_gives_the_true_variance_on_a_torus(n_centers, expected_inflation):
    rng = np.random.default_rng(0)
    weighted_ratio, unweighted_ratio = simulate_variance_ratios(
        lambda: rng.random((200, 2)), 0.1, n_centers, boxsize=1
    )
    assert weighted_ratio == pytest.approx(1, abs=0.21)  # Three standard errors.
    assert unweighted_ratio == pytest.approx(expected_inflation, rel=0.21)


def test_weight_gives_the_true_variance_of_overdispersed_counts():
    rng = np.random.default_rng(1)
    weighted_ratio, unweighted_ratio = simulate_variance_ratios(
        lambda: rng.normal(size=(900, 2)), 1.5, repeat_count=150
    )
    assert 0.6 < weighted_ratio < 1.4
    assert unweighted_ratio > 10


def test_weight_at_fixed_k_matches_the_simulated_variance():
    rng = np.random.default_rng(2)
    models = [idb.BIDE(rng.random((150, 2)), k=8, tau=0.45, period=1) for _ in range(300)]
    counts = np.array([model.likelihood.observed.sum() for model in models])
    model_variance = 150 * 7 * 0.45**2 * (1 - 0.45**2)
    assert counts.var() * np.mean([model.w for model in models]) / model_variance == pytest.approx(
        1, 0.25
    )
    assert counts.var() / model_variance > 1.4


def test_optimal_volume_ratio_maximizes_the_fisher_information():
    p = np.linspace(0.01, 0.99, 9801)
    assert p[np.argmax(p * np.log(p) ** 2 / (1 - p))] == pytest.approx(OPTIMAL_VOLUME_RATIO)


def test_empty_inner_balls_raise():
    with pytest.raises(ValueError, match="inner balls"):
        binomial_weight([0, 0], [3, 4])
