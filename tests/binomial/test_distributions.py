import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import idbayes as idb
from tests.support import INTERPRETED_MODE


def evaluate_graph(expression):
    return expression.eval(mode=INTERPRETED_MODE)


def test_ball_count_broadcasts():
    d = np.array([1.0, 2.5])
    k_outer = np.array([[4], [9]])
    logp = pm.logp(idb.BallCount.dist(d, k_outer=k_outer, tau=0.5), 2)
    np.testing.assert_allclose(evaluate_graph(logp), stats.binom.logpmf(2, k_outer, 0.5**d))


def test_lattice_count_takes_a_dimension_and_radii_for_each_point():
    d = pt.dvector()
    radii = {"radius": [4, 2, 200], "inner_radius": [2, 0, 100]}
    logp = pm.logp(idb.LatticeCount.dist(d, k_outer=10, **radii), 3)
    inputs = {d: np.array([2.0, 3.0, 1.0])}
    expected = stats.binom.logpmf(3, 10, [13 / 41, 1 / 25, 201 / 401])
    np.testing.assert_allclose(logp.eval(inputs, mode=INTERPRETED_MODE), expected, rtol=1e-4)
    assert np.isfinite(pt.grad(logp.sum(), d).eval(inputs, mode=INTERPRETED_MODE)).all()


def test_invalid_radii_raise():
    with pytest.raises(ValueError, match="between 0 and 1"):
        idb.BallCount.dist(2, k_outer=5, tau=1.5)
    with pytest.raises(ValueError, match="inner_radius < radius"):
        idb.LatticeCount.dist(2, k_outer=5, radius=2, inner_radius=2)
