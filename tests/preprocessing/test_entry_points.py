"""Every entry point gives messy data the dimension that it gives the clean data."""

import json
import re
import warnings
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO

import anndata
import arviz as az
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import idbayes as idb
from idbayes.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4)) @ RNG.normal(size=(4, 12)) + RNG.normal(0, 0.02, (600, 12))
TABLE = pd.DataFrame(X).add_prefix("x")


def label_halves(data):
    return np.arange(len(data)) * 2 // len(data)


def summarize_study(model):
    """Return the median estimate of a study, which needs no sampling, and its notes."""
    log_d, _ = model.strategy.estimates
    return float(np.exp(np.median(log_d))), model.notes


def run_analyze(data, **options):
    result = idb.analyze(data, **options)
    return result.d, result.notes


def run_local_dimension(data, **options):
    model = idb.LocalDimension(**options).fit(data)
    assert len(model.dimension_) == len(data)
    return np.median(model.dimension_), model.notes_


def run_gride(data, **options):
    prepared = idb.prepare(data, **options)
    return idb.GRIDE(prepared, n2=4).estimate().d, prepared.notes


def run_command(data, directory, *options):
    table = pd.DataFrame(data).add_prefix("v") if isinstance(data, np.ndarray) else data
    if options:
        table = table.assign(arm=label_halves(data))
    table.to_csv(directory / "a.csv", index=False)
    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as errors:
        if main([str(directory / "a.csv"), "--json", *options]):
            raise ValueError(errors.getvalue())
    result = json.loads(out.getvalue())
    return np.mean([row["d"] for row in result.get("groups", [result])]), result["notes"]


def run_separate_groups(data, **options):
    middle = len(data) // 2
    return summarize_study(idb.Groups([data[:middle], data[middle:]], **options))


CALLS = {
    "analyze": run_analyze,
    "prepare": run_gride,
    "Groups by": lambda x, **options: summarize_study(idb.Groups(x, by=label_halves(x), **options)),
    "Groups, separate": run_separate_groups,
    "Groups paired": lambda x, **options: summarize_study(
        idb.Groups([x, x], paired=True, **options)
    ),
    "Regression": lambda x, **options: summarize_study(
        idb.Regression(x, covariates=label_halves(x), **options)
    ),
    "Drift": lambda x, **options: summarize_study(idb.Drift(x, n_windows=2, **options)),
    "LocalDimension": run_local_dimension,
}
COMMANDS = {"command": (), "command by": ("--by", "arm")}


@pytest.fixture(params=[*CALLS, *COMMANDS])
def estimate(request, tmp_path):
    """Return a function from data to its dimension and its notes."""
    if request.param in CALLS:
        return CALLS[request.param]
    return lambda x: run_command(x, tmp_path, *COMMANDS[request.param])


def set_entries(entries, value):
    changed = X.copy()
    changed[entries] = value
    return changed


def make_delayed_sine(period, noise=0.0):
    return idb.delay_embed(
        np.sin(2 * np.pi * np.arange(2000) / period) + RNG.normal(0, noise, 2000)
    )


SUBJECTS = RNG.normal(size=(200, 6)).repeat(10, axis=0) + RNG.normal(0, 0.05, (2000, 6))
RATINGS = np.digitize(RNG.normal(size=(1500, 3)), [-1, -0.3, 0.3, 1])
# The data, its dimension, and a pattern that the notes must match.
MESSY_DATA = {
    "a row of -999999": (set_entries(40, -999999), 4, r"far beyond.*(row 40|line 42)"),
    "a row of 1e20": (set_entries(40, 1e20), 4, r"far beyond.*(row 40|line 42)"),
    "several outlier rows": (
        set_entries(np.s_[5:200:20], RNG.normal(0, 1e4, (10, 12))),
        4,
        "5 more",
    ),
    "one column times 1e4": (X * np.append(1e4, np.ones(11)), 4, "every column was standardized"),
    "half the columns times 1e4": (np.c_[X[:, :2].repeat(3, 1) * 1e4, X[:, 2:]], 4, "standardized"),
    "an outlier entry in a low-variance column": (
        set_entries((9, 3), 999) * np.append(1e5, np.ones(11)),
        4,
        "far beyond",
    ),
    "uncorrelated columns, one times 1e4": (
        RNG.normal(size=(600, 4)) * [1e4, 1, 1, 1],
        4,
        "correlated with no",
    ),
    "a record number": (TABLE.assign(MRN=RNG.integers(10**6, 10**7, 600)), 4, "'MRN' .identifiers"),
    "one under another name": (
        TABLE.assign(nhs=RNG.integers(10**9, 10**10, 600)),
        4,
        "'nhs' .ident",
    ),
    "a postcode": (TABLE.assign(postcode=RNG.choice([2139, 60614, 94110], 600)), 4, "'postcode'"),
    "a tenth of the entries missing": (
        set_entries(np.random.default_rng(2).random(X.shape) < 0.1, np.nan),
        4,
        "Imputed",
    ),
    "text": (TABLE.assign(site=RNG.choice(["north", "south"], 600)), 4, "'site' .not numbers"),
    "ratings": (RATINGS, 3, "coarsely rounded"),
    "a sine of period 20": (make_delayed_sine(20), 1, "closed loop"),
    "a sine of period 24": (make_delayed_sine(24), 1, "closed loop"),
    "a sine of period 12.5": (make_delayed_sine(12.5), 1, "closed loop"),
    "repeated subjects": (RNG.permutation(SUBJECTS), 6, "replicates"),
    "repeated subjects, in order": (SUBJECTS, 6, "replicates|predecessors"),
}


@pytest.mark.parametrize("name", MESSY_DATA)
def test_messy_data_has_the_dimension_of_clean_data(estimate, name):
    data, d, expected_pattern = MESSY_DATA[name]
    dimension, notes = estimate(data)
    assert dimension == pytest.approx(d, rel=0.2)
    assert re.search(expected_pattern, " ".join(notes))


@pytest.mark.parametrize("sentinel", [-999, 9999, -888.8, 1e30])
def test_sentinel_values_raise(estimate, sentinel):
    entries = (np.random.default_rng(1).random(X.shape) < 0.02) & (label_halves(X)[:, None] == 1)
    with pytest.raises(ValueError, match="code for missing data"):
        estimate(set_entries(entries, sentinel))


def test_clean_data_gets_no_notes(estimate):
    dimension, notes = estimate(X)
    assert dimension == pytest.approx(4, rel=0.1) and not notes


class Tensor:
    """A mock of a PyTorch bfloat16 tensor that has gradients and is on another device."""

    def __init__(self, values, steps=()):
        self.values = values
        self.steps = steps
        self.shape = values.shape

    def __array__(self, dtype=None, copy=None):
        if not {"detach", "cpu", "float"} <= set(self.steps):
            raise TypeError("It cannot be converted yet.")
        return self.values

    def __getattr__(self, step):
        if step not in ("detach", "cpu", "float", "to_dense"):
            raise AttributeError(step)
        return lambda: Tensor(self.values, (*self.steps, step))

    def __getitem__(self, rows):
        return Tensor(self.values[rows])

    def __len__(self):
        return len(self.values)

    def is_floating_point(self):
        return True

    def element_size(self):
        return 2


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("convert", [Tensor, lambda x: jnp.asarray(x, jnp.bfloat16)])
def test_tensors_are_accepted(call, convert):
    assert call(convert(X))[0] == pytest.approx(4, rel=0.15)
    assert idb.TwoNN(convert(X)).mle().d == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_every_call_takes_the_same_keywords(call):
    imbalanced = X * np.append(1e4, np.ones(11))
    assert call(imbalanced, standardize=False)[0] < 2
    obs = pd.DataFrame({"t": np.arange(600), "run": label_halves(X)}).rename(index=str)
    adata = anndata.AnnData(obs=obs, obsm={"X_pca": imbalanced})
    dimension, notes = call(adata, representation="X_pca", standardize=True, order="t", runs="run")
    assert dimension == pytest.approx(4, rel=0.15) and "Standardized every column" in notes[0]


def test_select_variables_preprocesses_its_input():
    a, b, noise = RNG.normal(size=(3, 500))
    table = pd.DataFrame(
        {"a": 1e4 * a, "b": b, "ab": a * b, "wave": np.sin(a + b), "unrelated": noise}
    )
    table.iloc[7] = 1e20
    table = table.assign(MRN=RNG.integers(10**6, 10**7, 500), t=np.arange(500))
    for selection in (
        idb.select_variables(table, order="t"),
        idb.select_variables(idb.prepare(table)),
    ):
        assert sorted(selection.columns) == ["a", "b"]
        assert selection.noise == ["unrelated"]
        assert "'MRN'" in str(selection) and "row 7" in str(selection)


def test_published_estimators_use_raw_distances_or_prepared_data():
    imbalanced = X * np.append(1e4, np.ones(11))
    data = idb.prepare(imbalanced)
    assert idb.TwoNN(imbalanced).mle().d < 1.5
    for model in idb.TwoNN, idb.GRIDE, idb.BIDE, idb.ABIDE, idb.Debiased:
        assert model(data).estimate().d == pytest.approx(4, rel=0.2)
    assert idb.pca_dimension(data) >= 4 and idb.AdaptiveLLE().fit(data).n_components_ in (3, 4)
    assert idb.analyze(data).to_dict() == idb.analyze(imbalanced).to_dict()
    with pytest.raises(AttributeError):
        data.notes = ()
    with pytest.raises(ValueError, match="already searched"):
        idb.Groups(data, by=label_halves(X), standardize=True)


def test_penguins_have_dimension_four(data_directory):
    table = pd.read_csv(data_directory / "penguins.csv").dropna()
    result = idb.analyze(table)
    assert result.d == 4 and result.lower >= 2.9
    groups = idb.dimension_by_group(idb.Groups(table, by="species").sample(random_seed=0))
    assert groups["median"].between(3, 5).all()


@pytest.mark.parametrize(
    ("data", "low", "high"),
    [
        (RNG.normal(size=(1000, 10)) * [15, 20, *[0.3] * 8], 2, 10),
        (np.c_[RNG.integers(10_000, 99_999, 1000), RNG.normal(size=(1000, 5))], 1, 6),
    ],
)
def test_uncorrelated_low_variance_columns_give_both_estimates(data, low, high):
    result = idb.analyze(data)
    assert result.lower <= low and result.upper >= high
    assert f"is {low} if those columns are noise, and {high} with" in " ".join(result.notes)


def test_column_that_separates_clusters_is_not_rescaled():
    data = RNG.normal(size=(600, 4)) + 100 * np.outer(RNG.integers(2, size=600), [1, 0, 0, 0])
    assert idb.prepare(data).notes == ()


@pytest.mark.parametrize("change", ["units", "MRN", "reordered"])
def test_groups_share_their_columns_and_scaling(change):
    low, high = (RNG.normal(size=(500, d)) @ RNG.normal(size=(d, 12)) for d in (3, 8))
    clean = {"low": pd.DataFrame(low).add_prefix("x"), "high": pd.DataFrame(high).add_prefix("x")}
    changes = {
        "units": lambda table: table.assign(x0=1e4 * table["x0"]),
        "MRN": lambda table: table.assign(MRN=RNG.integers(10**6, 10**7, 500)),
        "reordered": lambda table: table.assign(x0=1e4 * table["x0"]).sample(frac=1, axis=1),
    }
    changed = {name: changes[change](table) for name, table in clean.items()}
    before, after = (idb.contrast(idb.Groups(x).sample(), "high", "low") for x in (clean, changed))
    assert after.difference == pytest.approx(before.difference, rel=0.15) and after.lower > 2


def test_outlier_row_keeps_its_label_in_every_result():
    table = pd.DataFrame(set_entries(40, 1e20)).rename("row {}".format)
    points = idb.analyze(table).points()
    assert points.index.equals(table.index) and points.index[points["d"].isna()] == ["row 40"]
    for model in (
        idb.Groups(table, by=label_halves(X)),
        idb.Regression(table, covariates=label_halves(X)),
    ):
        medians = idb.point_dimension(model.sample(50))["median"]
        assert medians.index.equals(table.index) and medians["row 40"] == medians["row 41"]


def test_new_rows_get_the_fitted_columns_and_scaling():
    imbalanced = TABLE.assign(x0=1e4 * TABLE["x0"]).rename(index=str)
    expected = idb.LocalDimension().fit(imbalanced[:500]).predict(imbalanced[500:])
    assert np.median(expected) == 4
    adata = anndata.AnnData(imbalanced)
    order = RNG.permutation(12)
    np.testing.assert_allclose(
        idb.LocalDimension().fit(adata[:500]).predict(adata[500:, order]), expected
    )
    model = idb.LocalDimension().fit(imbalanced[:500].assign(site="north"))
    np.testing.assert_allclose(model.predict(imbalanced.iloc[500:, order]), expected)
    with pytest.raises(ValueError, match="lack the columns x3"):
        model.predict(imbalanced.drop(columns="x3"))


def test_new_rows_get_the_fitted_categories():
    table = pd.DataFrame(RNG.choice(list("abcd"), (900, 3)))
    model = idb.LocalDimension().fit(table)
    assert np.median(model.predict(table[:50])) == pytest.approx(3, abs=0.5)
    with pytest.raises(ValueError, match="'z', which is none"):
        model.predict(table[:50].replace("a", "z"))


DRAWS = xr.Dataset(
    {"x": (("chain", "draw", "i"), X.reshape(2, 300, 12))}, {"chain": [0, 1], "draw": range(300)}
)
FIT = xr.DataTree.from_dict({"posterior": DRAWS})


@pytest.mark.parametrize(
    "draws", [az.extract(FIT), FIT.sel(chain=1), DRAWS.isel(chain=0, drop=True), DRAWS["x"][0]]
)
def test_posterior_draws_are_rows(draws):
    assert idb.analyze(draws).d == 4
    assert np.median(idb.LocalDimension().fit(draws).predict(draws)) == 4
    assert idb.TwoNN(draws).mle().d == pytest.approx(4, rel=0.2)


PER_ROW_PARAMETERS = {
    "by": lambda x, key: idb.Groups(x, by=key // 300).likelihood.group,
    "covariates": lambda x, key: idb.Regression(x, covariates=key).covariates.to_numpy(),
    "time": lambda x, key: idb.Drift(x, time=key, n_windows=3).likelihood.group,
    "order": lambda x, key: idb.prepare(x, order=key).training.time_index,
    "runs": lambda x, key: idb.prepare(x, runs=key // 300).training.time_index,
}


@pytest.mark.parametrize("get_values", PER_ROW_PARAMETERS.values(), ids=PER_ROW_PARAMETERS)
def test_per_row_values_are_aligned_by_one_rule(get_values):
    key = pd.Series(RNG.permutation(600))
    shuffled = key.sample(frac=1, random_state=0)
    expected = get_values(X, key.to_numpy())
    for data, values in (TABLE, shuffled), (pl.from_pandas(TABLE), key), (X, key.rename(str)):
        np.testing.assert_array_equal(get_values(data, values), expected)
    np.testing.assert_array_equal(get_values(TABLE.rename(str), pl.Series(key)), expected)
    for unlabelled in X, pl.from_pandas(TABLE):
        with pytest.raises(ValueError, match="row numbers in another order"):
            get_values(unlabelled, shuffled)
    with pytest.raises(ValueError, match="not those of the input rows"):
        get_values(TABLE, key.rename(str))


def test_single_column_gets_a_note_on_delay_embed():
    result = idb.analyze(RNG.integers(50, size=2000))
    assert result.d == 1 and "delay_embed" in " ".join(result.notes)


@settings(max_examples=15)
@given(st.lists(st.integers(-6, 6), min_size=12, max_size=12), st.integers(0, 599))
def test_estimate_is_robust_to_column_scales_and_an_outlier_row(powers, row):
    with warnings.catch_warnings(action="error"):
        data = idb.prepare(set_entries(row, 1e9) * 10.0 ** np.array(powers))
    assert data.wild.tolist() == [row]
    assert idb.GRIDE(data, n2=4).estimate().d == pytest.approx(4, rel=0.2)
