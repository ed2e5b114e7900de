"""`Regression` and `Drift` recover known dimensions, with intervals that have nominal coverage."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import idbayes as idb

ONE_CHAIN = {"draws": 400, "tune": 100, "chains": 1, "random_seed": 0}
TORUS_PERIODS = [1] * 7 + [None]


def make_tori(dimensions, row_count, rng):
    """Stack a flat torus of each of `dimensions`. The last column separates successive tori."""
    tori = [rng.random((row_count, 7)) * (np.arange(7) < d) for d in dimensions]
    offsets = np.arange(len(tori)).repeat(row_count) % 2 * 3.0
    return np.column_stack([np.vstack(tori), offsets])


def check_coverage(fit, name, expected):
    """Assert that the 95% intervals of `name` are narrow. Return whether each has `expected`."""
    lower, upper = fit.posterior[name].quantile([0.025, 0.975], ["chain", "draw"]).values
    assert (upper - lower < 0.45 * np.maximum(expected, 1)).all()
    return (lower < expected) & (expected < upper)


def test_regression_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(24):
        X = make_tori([1, 2, 4], 150, rng)
        covariates = {
            "dose": np.repeat([0, 1, 2], 150),
            "age": rng.random(450) * 2,
            "sex": np.arange(450) % 2,
            "site": np.arange(450) // 2 % 2,
        }
        model = idb.Regression(X, covariates=covariates, period=TORUS_PERIODS, meaning="scale")
        fit = model.sample(**ONE_CHAIN)
        are_slopes_covered = check_coverage(fit, "slope", np.log([2, 1, 1, 1]))
        is_covered.append([*are_slopes_covered, check_coverage(fit, "d", 2)])
    assert np.mean(is_covered, axis=0).min() > 0.86
    assert np.mean(is_covered) > 0.91


def test_drift_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    rising = np.array([2, 2, 2, 3, 3, 4, 5, 5])
    expected = np.tile(np.append(rising, rising[::-1]), 2)
    is_covered = []
    for _ in range(5):
        X = make_tori(expected, 200, rng)
        model = idb.Drift(X, n_windows=32, period=TORUS_PERIODS, meaning="scale")
        is_covered.append(check_coverage(model.sample(**ONE_CHAIN), "d", expected))
    assert np.mean(is_covered) > 0.9


@pytest.mark.parametrize("as_text", [False, True])
def test_drift_accepts_unsorted_dates_with_ties(as_text, tmp_path):
    rng = np.random.default_rng(0)
    days = rng.choice(pd.date_range("2026-01-13", periods=4, freq="7D"), 800)
    is_late = days[:, None] > np.datetime64("2026-01-22")
    X = rng.random((800, 3)) * np.where(is_late, 1, [1, 0, 0])
    day_column = pd.Series(days).dt.strftime("%d/%m/%Y") if as_text else days
    table = pd.DataFrame(X).assign(day=day_column)
    idb.Drift(table, time="day").sample(100, random_seed=0).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")

    np.testing.assert_array_equal(fit.posterior["window"], np.unique(days))
    assert idb.contrast(fit, "2026-02-03", days.min()).difference == pytest.approx(2, abs=0.4)
    assert idb.plot_drift(fit).has_data()


def test_regression_accepts_column_names_and_categorical_covariates(tmp_path):
    rng = np.random.default_rng(0)
    site = rng.choice(["line", "solid"], 600)
    X = np.where(site[:, None] == "solid", 5 + rng.random((600, 3)), rng.random((600, 1)))
    table = pd.DataFrame(X).assign(site=site, age=rng.random(600))
    model = idb.Regression(table, covariates=["site", "age"])
    model.sample(200).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")

    site_slope = fit.posterior["slope"].sel(covariate="site[solid]").median()
    assert np.exp(site_slope) == pytest.approx(3, rel=0.2)
    assert ((idb.point_dimension(fit)["median"] > 2) == (site == "solid")).all()
    stratum_estimates = idb.plot_regression(fit).lines[-1].get_ydata()
    extremes = [stratum_estimates.min(), stratum_estimates.max()]
    np.testing.assert_allclose(extremes, [1, 3], rtol=0.15)

    shuffled = table[["site", "age"]].sample(frac=1, random_state=0)
    assert idb.Regression(table[[0, 1, 2]], covariates=shuffled).covariates.equals(model.covariates)
    with pytest.raises(ValueError, match="'age' is missing"):
        idb.Regression(X, covariates={"age": table["age"].mask(site == "line")})


TOKYO_MINUTES = pd.date_range("2026-03-01", periods=600, freq="min", tz="Asia/Tokyo")
DAYS = pd.date_range("2026-01-01", periods=600)
LINE_THEN_CUBE = np.random.default_rng(0).random((600, 3))
LINE_THEN_CUBE[:300, 1:] = 0
FOUR_WINDOWS = {"n_windows": 4, "meaning": "scale"}
# The rows' times, a late time and an early time.
TIME_CASES = {
    "time zone": (TOKYO_MINUTES, "2026-03-01 09:00", "2026-03-01 01:00"),
    "other time zones": (
        TOKYO_MINUTES,
        TOKYO_MINUTES[-1].tz_convert("UTC"),
        TOKYO_MINUTES[0].tz_convert("America/Lima"),
    ),
    "time zone as text": (TOKYO_MINUTES.astype(str), "2026-03-01 09:00", "2026-03-01 01:00"),
    "periods": (DAYS.to_period(), pd.Period("2027-08-01"), "2026-02"),
    "text": (DAYS.strftime("%d/%m/%Y"), "20/08/2027", "2026-01-20"),
    "durations": (DAYS - DAYS[0], "590 days", pd.Timedelta(days=3)),
}


@pytest.mark.parametrize("time_source", ["index", "column", "argument"])
@pytest.mark.parametrize("case", TIME_CASES)
@pytest.mark.filterwarnings("ignore:Excluded columns")
def test_drift_preserves_the_time_type_of_rows_in_descending_order(case, time_source, tmp_path):
    times, late, early = TIME_CASES[case]
    table = pd.DataFrame(LINE_THEN_CUBE, index=times if time_source == "index" else None)
    if time_source == "column":
        table = table.assign(when=times)
    time = times[::-1] if time_source == "argument" else None
    model = idb.Drift(table[::-1], time=time, **FOUR_WINDOWS)
    model.sample(50, tune=50, chains=1, random_seed=0).to_netcdf(tmp_path / "fit.nc")
    fit = xr.load_datatree(tmp_path / "fit.nc")

    assert idb.contrast(fit, late, early).difference == pytest.approx(2, abs=0.5)
    assert ("Tokyo" in idb.plot_drift(fit).get_xlabel()) == (times is TOKYO_MINUTES)


def test_contrast_raises_unless_the_times_select_two_windows():
    fit = idb.Drift(LINE_THEN_CUBE, time=DAYS, **FOUR_WINDOWS).sample(50, random_seed=0)
    times_by_expected_message = {
        "one window": ("2026-01-02", "2026-05-29"),
        "outside the data": ("2030-01-01", "2026-01-02"),
        "the type of the data's times": (3, 0),
        "day or the month": ("01/06/2027", "2026-01-02"),
    }
    for expected_message, (first, second) in times_by_expected_message.items():
        with pytest.raises(ValueError, match=expected_message):
            idb.contrast(fit, first, second)


def test_standard_deviation_as_a_covariate_has_no_effect_at_a_scale():
    """In a search of all the rows, high-variance rows are peripheral and have higher estimates."""
    rng = np.random.default_rng(0)
    row_std = rng.uniform(1, 3, 3000)
    X = rng.normal(size=(3000, 10)) * row_std[:, None]
    model = idb.Regression(X, covariates=row_std, meaning="scale")
    assert check_coverage(model.sample(**ONE_CHAIN), "slope", 0)
    assert model.strata["size"].tolist() == [250] * 12

    unstratified_log_log_ratios = np.log(np.log(idb.Neighbors(X).ratios(2, 4)))
    assert stats.linregress(row_std, unstratified_log_log_ratios).pvalue < 0.01


def test_a_step_in_integer_dimension_is_not_treated_as_an_outlier():
    expected = [3, 3, 3, 7]
    spheres = [
        idb.datasets.sphere(150, d=d, n_columns=8, random_seed=seed).X
        for seed, d in enumerate(expected)
    ]
    fit = idb.Regression(np.vstack(spheres), covariates=np.arange(600) // 150).sample(**ONE_CHAIN)
    assert fit.meaning == "manifold"
    assert fit.posterior["slope"].median() > 0.15
    assert idb.plot_fit(fit)[0].lines[-1].get_ydata().round().tolist() == expected
