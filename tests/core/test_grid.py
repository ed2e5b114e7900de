import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from idbayes.core.grid import refine_grid

LEVELS = np.array([0.001, 0.025, 0.5, 0.975, 0.999])


@given(log_shape=st.floats(1, 18), log_mean=st.floats(-2, 7))
def test_quantiles_match_a_gamma_of_any_shape_and_mean(log_shape, log_mean):
    target = stats.gamma(np.exp(log_shape), scale=np.exp(log_mean - log_shape))
    np.testing.assert_allclose(
        target.cdf(refine_grid(target.logpdf).compute_quantile(LEVELS)), LEVELS, atol=3e-4
    )


def test_quantiles_match_a_bimodal_distribution():
    target = stats.Mixture([stats.Normal(mu=2, sigma=0.1), stats.Normal(mu=9, sigma=0.5)])
    np.testing.assert_allclose(
        target.cdf(refine_grid(target.logpdf).compute_quantile(LEVELS)), LEVELS, atol=3e-4
    )
