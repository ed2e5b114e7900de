import numpy as np
import pandas as pd
import pytest

from idbayes.core.plateau import find_profile_plateau, has_noise_below_plateau

Z_95 = 1.959964


def build_profile(d, log_d_error=0.002, radius_factor=2.0):
    """Return a scale profile whose neighbor count doubles from each row to the next."""
    d = np.array(d, float)
    exponents = np.arange(len(d))
    return pd.DataFrame(
        {
            "radius": radius_factor**exponents,
            "n2": 2.0**exponents,
            "d": d,
            "lower": d * np.exp(-Z_95 * log_d_error),
            "upper": d * np.exp(Z_95 * log_d_error),
        }
    )


@pytest.mark.parametrize(
    ("d", "expected_indices", "expected_noise"),
    [
        ([2, 2, 2, 1.9, 3], (0, 3), False),
        ([9, 5, 3, 2.1, 2, 2], (3, 5), True),
        ([3, 3, 2.9, 2, 1.05, 1, 1], (4, 6), True),
        ([2, 2.05, 2, 2.6, 3, 3, 3], (0, 2), False),
    ],
    ids=["curvature", "noise", "noise plateau", "touching folds"],
)
def test_plateau_is_at_the_manifold_dimension(d, expected_indices, expected_noise):
    profile = build_profile(d)
    plateau = find_profile_plateau(profile, 0.95)
    assert (plateau.first, plateau.last) == expected_indices
    assert has_noise_below_plateau(profile, plateau) == expected_noise


def test_steeply_decreasing_profile_has_no_plateau():
    assert find_profile_plateau(build_profile([9, 7, 5, 4, 3]), 0.95) is None


def test_slow_decrease_is_a_plateau_only_over_a_wide_range_of_radii():
    d = 14 - 0.4 * np.arange(8)
    assert find_profile_plateau(build_profile(d), 0.95) is not None
    assert find_profile_plateau(build_profile(d, radius_factor=1.06), 0.95) is None


def test_profile_with_large_errors_has_no_plateau():
    assert find_profile_plateau(build_profile([2] * 6, log_d_error=0.3), 0.95) is None
