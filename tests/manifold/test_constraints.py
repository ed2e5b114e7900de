import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idbayes.manifold.constraints import compute_max_dimension
from tests.manifold.exact_shapes import sample_unitary_group
from training.simulator.closed_shapes import sample_sphere, sample_torus
from training.simulator.shapes import FAMILIES


def compute_bound(X):
    return compute_max_dimension(X, rank=np.linalg.matrix_rank(X - X.mean(axis=0)))


@pytest.mark.parametrize(
    ("sample_shape", "size"), [(sample_sphere, 9), (sample_torus, 7), (sample_unitary_group, 3)]
)
def test_exact_quadratic_equations_are_found_after_an_affine_map(sample_shape, size):
    rng = np.random.default_rng(0)
    X, d = sample_shape(rng, 700, size)
    assert compute_bound(X @ rng.normal(size=(X.shape[1], 50)) + 3) == d
    assert compute_bound(X + 1e-3 * rng.normal(size=X.shape)) == X.shape[1]


def test_bound_is_the_rank_with_fewer_points_than_quadratic_terms():
    assert compute_bound(np.random.default_rng(0).normal(size=(200, 25))) == 25


@settings(max_examples=60)
@given(st.sampled_from(sorted(FAMILIES)), st.integers(1, 6), st.integers(0, 999))
def test_bound_is_never_below_the_dimension(name, size, seed):
    X, d = FAMILIES[name](np.random.default_rng(seed), 300, size)
    assert compute_bound(X) >= d - 1e-9
