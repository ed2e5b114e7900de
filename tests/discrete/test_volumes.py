import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from idbayes.discrete.volumes import (
    MAX_EXACT_RADIUS,
    LatticeVolumeRatio,
    compute_log_volume,
    compute_log_volume_ratio,
)


def compute_exact_log_volume(radius, d):
    """Return the log of the sum of 2^k C(d, k) C(radius, k), in rational arithmetic."""
    total = Fraction(0)
    term = Fraction(1)
    for k in range(radius + 1):
        total += term
        term *= 2 * (d - k) * Fraction(radius - k, (k + 1) ** 2)
    shift = total.numerator.bit_length() - total.denominator.bit_length()
    return np.log(float(total / Fraction(2) ** shift)) + shift * np.log(2)


@pytest.mark.parametrize("d", [1, 2, 3, 4])
def test_volume_counts_the_sites(d):
    norms = np.abs(list(itertools.product(range(-5, 6), repeat=d))).sum(axis=1)
    expected = [(norms <= radius).sum() for radius in range(6)]
    np.testing.assert_allclose(
        np.exp(compute_log_volume(np.arange(6), np.array(float(d)))), expected
    )


@pytest.mark.parametrize("d", ["1/10", "5/2", "73/10", "401/2"])
@pytest.mark.parametrize("radius", [1, 46, MAX_EXACT_RADIUS, MAX_EXACT_RADIUS + 1, 400])
def test_volume_keeps_its_precision_at_real_d(radius, d):
    tolerance = 1e-12 if radius <= MAX_EXACT_RADIUS else 2e-4
    expected = compute_exact_log_volume(radius, Fraction(d))
    assert compute_log_volume(radius, np.array(float(Fraction(d)))) == pytest.approx(
        expected, tolerance
    )


@given(st.integers(2, 600), st.floats(0.05, 0.9), st.floats(0.3, 200), st.booleans())
def test_volume_ratio_is_decreasing_in_d_and_invertible(radius, fraction, d, distinct):
    volume_ratio = LatticeVolumeRatio(radius, max(int(radius * fraction), 1), distinct=distinct)
    assert (np.diff(volume_ratio.compute_log_p(np.geomspace(0.05, 1e6, 60))) < 0).all()
    assert volume_ratio.solve_dimension(volume_ratio.compute_log_p(np.array(d))) == pytest.approx(
        d, 1e-6
    )


def test_distinct_volume_ratio_excludes_the_center_site():
    assert np.exp(compute_log_volume_ratio(2, 4, np.array(2.0), distinct=True)) == pytest.approx(
        12 / 40
    )
