"""Contrasts depend on the groups' dimensions, and not on their noise, scale, size or subjects."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cdist

import idbayes as idb
from benchmarks.group_cases import (
    add_white_noise,
    embed_isometrically,
    make_count_groups,
    make_noisy_principal_scores,
    make_power_law,
)
from idbayes.studies.size_matching import compute_rank_probabilities

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
SHORT_CHAIN = {"draws": 300, "tune": 150, "chains": 1, "random_seed": 0}


def compute_contrast(groups, **options):
    """Return the dimension of the second of `groups` minus that of the first."""
    return idb.contrast(idb.Groups(groups, **options).sample(random_seed=0), 1, 0)


def is_zero_in_interval(contrast):
    return contrast.lower <= 0 <= contrast.upper


def make_cubes(rng, dimensions):
    """Stack 80 points from a randomly shifted cube of each of `dimensions`, in 8 columns."""
    cubes = [rng.random((80, 8)) * (np.arange(8) < d) + rng.random(8) for d in dimensions]
    return np.vstack(cubes)


def test_contrast_of_noisy_counts_equals_the_difference_in_factors(tmp_path):
    groups = [
        idb.datasets.gene_counts(750, d=3, random_seed=0).X,
        idb.datasets.gene_counts(750, d=6, random_seed=10).X,
    ]
    idb.Groups(groups).sample(random_seed=0).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")
    result = idb.contrast(fit, 1, 0)

    assert result.difference == 3
    assert result.lower > 0
    assert fit.meaning == "manifold"
    assert "meaning='manifold'" in repr(result)
    assert "manifold" in idb.plot_groups(fit).get_ylabel()
    assert compute_contrast(groups, meaning="scale").lower > 0
    assert compute_contrast(groups, calibrate=False).upper < 0
    with pytest.raises(ValueError, match='meaning="scale"'):
        idb.Groups([X[:150] for X in groups], meaning="manifold").to_bambi("", pd.DataFrame())


def test_manifolds_of_equal_dimension_have_a_contrast_of_zero():
    rng = np.random.default_rng(0)
    result = compute_contrast([rng.normal(size=(600, 8)), rng.random((600, 8))])
    assert result == pytest.approx((0, 0, 0, 0.5), abs=0.02)


def test_one_group_without_a_manifold_selects_the_scale_strategy():
    rng = np.random.default_rng(0)
    model = idb.Groups(
        [embed_isometrically(rng, rng.normal(size=(300, 3))), make_power_law(rng, 1, 300, 100)]
    )
    fit = model.sample(100)
    assert model.meaning == idb.contrast(fit, 1, 0).meaning == "scale"
    assert "scale" in idb.plot_groups(fit).get_ylabel()


@pytest.mark.parametrize("row_counts", [(300, 300), (150, 600)], ids=str)
@pytest.mark.parametrize("column_counts", [(100, 100), (60, 100)], ids=str)
def test_noise_is_matched_and_removed(row_counts, column_counts):
    rng = np.random.default_rng(0)
    noise_fractions = (0.01, 0.3)
    groups = [
        add_white_noise(
            rng,
            embed_isometrically(rng, rng.normal(size=(row_count, 4)), column_count),
            noise_fraction,
        )
        for row_count, column_count, noise_fraction in zip(
            row_counts, column_counts, noise_fractions, strict=True
        )
    ]
    assert is_zero_in_interval(compute_contrast(groups, meaning="scale"))
    assert compute_contrast(groups, match=False).lower > 3


@pytest.mark.parametrize(("noise_fraction", "min_probability"), [(0.3, 0.975), (0.5, 0.95)])
def test_a_flatter_spectrum_has_a_higher_estimate_than_a_noisier_one(
    noise_fraction, min_probability
):
    rng = np.random.default_rng(0)
    groups = [
        add_white_noise(rng, make_power_law(rng, 1), noise_fraction),
        make_power_law(rng, 0.8),
    ]
    model = idb.Groups(groups, meaning="scale")
    assert idb.contrast(model.sample(random_seed=0), 1, 0).probability > min_probability
    assert compute_contrast(groups, match=False).probability < 0.5
    assert "Group 0 is the noisiest" in model.notes[0]
    assert model.diagnostics[0].kind == "matched_noise"
    assert model.diagnostics[0].values == {"group": 0, "noise_fraction": model.noise_share}


def test_noise_is_matched_in_uncorrelated_columns():
    groups = make_noisy_principal_scores(np.random.default_rng(0))["X"]
    assert is_zero_in_interval(compute_contrast(groups, meaning="scale"))
    assert not is_zero_in_interval(compute_contrast(groups, match=False))


def test_no_group_is_denoised_if_one_is_isotropic():
    rng = np.random.default_rng(0)
    isotropic, noise = rng.normal(size=(2, 300, 30))
    weak_factor = noise + 0.25 * rng.normal(size=(300, 1))
    model = idb.Groups([isotropic, weak_factor], meaning="scale")
    assert model.noise_share == 0
    assert model.diagnostics[0].kind == "inseparable_noise"
    assert "No group was denoised" in model.notes[0]
    assert abs(idb.contrast(model.sample(), 1, 0).difference) < 3


def test_counts_are_thinned_to_one_library_size():
    groups = [X[:300] for X in make_count_groups(np.random.default_rng(0), 4, (1, 4), 100)]
    assert is_zero_in_interval(compute_contrast(groups, meaning="scale"))
    assert not is_zero_in_interval(compute_contrast(groups, match=False))


def test_released_layers_are_matched_to_the_noise_of_a_later_layer():
    rng = np.random.default_rng(0)
    clean = embed_isometrically(rng, rng.normal(size=(400, 4)), 60)
    layers = iter([clean, add_white_noise(rng, clean, 0.2)])
    assert abs(compute_contrast(layers, paired=True, meaning="scale").difference) < 0.3


def test_layers_without_a_noise_floor_keep_their_ratios():
    rng = np.random.default_rng(0)
    layers = [make_power_law(rng, exponent, 400, 100) for exponent in (1.2, 1.6, 2)]
    matched = idb.Groups(layers, paired=True, match=True).likelihood
    expected = idb.Groups(layers, paired=True, match=False).likelihood
    np.testing.assert_array_equal(matched.ratios.observed, expected.ratios.observed)


def test_diagnostic_names_the_dominant_columns_and_their_group():
    rng = np.random.default_rng(0)
    early = pd.DataFrame(make_power_law(rng, 1, 400, 200)).add_prefix("unit ")
    dominant_columns = ["unit 7", "unit 9"]
    last = early.copy()
    for column in dominant_columns:
        last[column] = 15 * rng.normal(size=400) * early.std().mean()
    model = idb.Groups({"early": early, "last": last}, paired=True, standardize=False, match=False)

    (note,) = model.notes
    assert note.startswith("Group 'last'")
    assert all(repr(column) in note for column in dominant_columns)
    expected_d = idb.GRIDE(last.drop(columns=dominant_columns), n2=4).mle().d
    assert f"{expected_d:.3g} without" in note
    assert "--standardize" in model.diagnostics[0].format_text("command")


def test_size_matching_gives_the_mean_log_ratio_over_all_subsamples():
    rng = np.random.default_rng(0)
    X = rng.random((11, 3))
    ratios = idb.Groups([X, rng.random((7, 3))], independent=True).likelihood.ratios.observed
    subsamples = [np.array(rows) for rows in combinations(X, 7)]
    distances = np.array([np.sort(cdist(rows, rows)) for rows in subsamples])
    expected = np.log(distances[..., 4] / distances[..., 2]).mean()
    assert np.log(ratios[:11]).mean() == pytest.approx(expected)


@pytest.mark.parametrize(("pool_size", "matched_size"), [(11, 7), (50, 50), (2000, 40)])
@pytest.mark.parametrize("order", [1, 4])
def test_rank_probabilities_are_negative_hypergeometric(pool_size, matched_size, order):
    max_rank = 10
    distribution = stats.nhypergeom(pool_size - 1, pool_size - matched_size, order)
    expected = distribution.pmf(np.arange(1, max_rank + 1) - order)
    expected[-1] = 1 - expected[:-1].sum()
    probabilities = compute_rank_probabilities(pool_size, matched_size, order, max_rank)
    np.testing.assert_allclose(probabilities, expected, atol=1e-10)


@settings(max_examples=8, deadline=None)
@given(st.sampled_from([(25, 41), (40, 2100)]), st.sampled_from([0, 0.3]), st.integers(1, 99))
def test_estimates_are_invariant_to_the_seed_and_the_row_order(row_counts, noise_fraction, seed):
    rng = np.random.default_rng(seed)
    column_count = 30 if noise_fraction > 0 else 4
    groups = [
        add_white_noise(
            rng, embed_isometrically(rng, rng.random((row_count, 4)), column_count), noise_fraction
        )
        for row_count in row_counts
    ]
    model = idb.Groups(groups)
    permuted = idb.Groups([rng.permutation(X) for X in groups], random_seed=seed)
    np.testing.assert_allclose(model.likelihood.estimates, permuted.likelihood.estimates, rtol=0.01)


def test_contrast_with_subjects_includes_the_variance_between_subjects():
    rng = np.random.default_rng(0)
    dimensions = [2, 3, 3, 6, 3, 4, 7, 7]
    table = pd.DataFrame(make_cubes(rng, dimensions)).assign(subject=np.arange(8).repeat(80))
    groups = {"a": table[:320], "b": table[320:]}
    model = idb.Groups(groups, subjects="subject")
    fit = model.sample(**SHORT_CHAIN)
    assert is_zero_in_interval(idb.contrast(fit, "b", "a"))

    without_subjects = [group.drop(columns="subject") for group in groups.values()]
    assert not is_zero_in_interval(compute_contrast(without_subjects, n2=4))
    stratum_medians = fit.posterior["d_stratum"].median(["chain", "draw"])
    assert np.corrcoef(stratum_medians, dimensions)[0, 1] > 0.9
    assert model.strata["subject"].tolist() == list(range(8))


def test_subjects_measured_in_each_group_are_their_own_controls():
    X = make_cubes(np.random.default_rng(0), [2, 3, 4, 6, 2, 3, 4, 6, 1, 2, 5, 8])
    cube_indices = np.arange(960) // 80
    arm = cube_indices % 2
    within_subjects = idb.Groups(X, by=arm, subjects=cube_indices // 2).sample(**SHORT_CHAIN)
    between_subjects = idb.Groups(X, by=arm, subjects=cube_indices).sample(**SHORT_CHAIN)
    assert idb.contrast(within_subjects, 1, 0).lower > 0
    assert idb.contrast(between_subjects, 1, 0).lower < 0


def test_adjusting_for_a_confounding_covariate_removes_the_contrast():
    rng = np.random.default_rng(0)
    dose = np.repeat([0, 0, 0, 1, 0, 1, 1, 1], 80)
    X = rng.random((640, 4)) * (np.arange(4) < 2 + 2 * dose[:, None])
    arm = np.arange(640) // 320
    fit = idb.Groups(X, by=arm, covariates={"dose": dose}).sample(**SHORT_CHAIN)
    assert is_zero_in_interval(idb.contrast(fit, 1, 0))
    assert np.exp(fit.posterior["slope"].median()) == pytest.approx(2, rel=0.15)
    assert compute_contrast(np.split(X, 2), n2=4).lower > 0


def test_spins_are_dithered_even_if_only_the_smaller_group_has_ties():
    rng = np.random.default_rng(0)
    disordered = np.where(rng.random((90, 900)) < 0.5, -1, 1)
    ordered = np.where(rng.random((80, 900)) < 0.003, -1, 1)
    assert "coarsely rounded" in idb.Groups([disordered, ordered]).notes[0]


def test_dimension_by_cloud_gives_each_cloud_its_maximum_likelihood_estimate():
    rng = np.random.default_rng(0)
    clouds = [rng.normal(size=(row_count, 15)) for row_count in rng.integers(40, 290, 60)]
    with pytest.warns(idb.IDBayesWarning, match="Size alone changes d"):
        table = idb.dimension_by_cloud(clouds)

    distances = np.sort(cdist(clouds[0], clouds[0]))[:, 1:21]
    expected = 1 / np.log(distances[:, -1:] / distances[:, :-1]).mean()
    assert table["d"][0] == pytest.approx(expected)
    size_correlations = table.corrwith(np.log(table["size"]))
    assert size_correlations["d"] > 0.8
    assert abs(size_correlations["matched"]) < 0.35


@pytest.mark.filterwarnings("error::idbayes.IDBayesWarning")
def test_dimension_by_cloud_intervals_are_calibrated_on_a_torus():
    rng = np.random.default_rng(0)
    clouds = [rng.random((row_count, 2)) for row_count in rng.integers(60, 200, 200)]
    table = idb.dimension_by_cloud(clouds, period=1)
    z_scores = np.log(table["d"] / 2) / np.log(table["upper"] / table["d"]) * 1.96
    assert 0.6 < np.sqrt(np.mean(z_scores**2)) < 1
