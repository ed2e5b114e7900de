import pymc as pm
import pytest

from idbayes.core.priors import parse_prior

GAMMA_DESCRIPTION = "Gamma(alpha=2, scale=10)"


@pytest.mark.parametrize(
    ("dist", "expected"),
    [
        (pm.Gamma.dist(2, 0.1), GAMMA_DESCRIPTION),
        (pm.Weibull.dist(2, 3), "Weibull(alpha=2, beta=3)"),
        (
            pm.Truncated.dist(pm.Gamma.dist(2, 0.1), lower=0, upper=3),
            f"Truncated({GAMMA_DESCRIPTION}, lower=0, upper=3)",
        ),
        (
            pm.Mixture.dist([0.3, 0.7], [pm.Gamma.dist(2, 0.1), pm.LogNormal.dist(1, 0.5)]),
            f"Mixture([0.3, 0.7], {GAMMA_DESCRIPTION}, LogNormal(mu=1, sigma=0.5))",
        ),
        (
            pm.Mixture.dist([0.3, 0.7], pm.Uniform.dist([1, 5], [2, 6])),
            "Mixture([0.3, 0.7], Uniform(lower=[1, 5], upper=[2, 6]))",
        ),
    ],
)
def test_prior_description_names_its_parameters(dist, expected):
    assert parse_prior(dist).description == expected
