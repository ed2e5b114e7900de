"""Other libraries' containers give the result of the plain array, or an error with the cause."""

import datetime
from decimal import Decimal

import anndata
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import sparse
from sklearn.neighbors import KNeighborsTransformer, NearestNeighbors

import idbayes as idb
from benchmarks.trajectories import simulate_autoregression
from idbayes.validation.columns import find_metadata_columns
from idbayes.validation.reading import read_table

N = 150
rng = np.random.default_rng(0)
X = rng.random((N, 3))
FRAME = pd.DataFrame(X, columns=list("abc"))
DAYS = pd.date_range("2026-01-01", periods=N)
TABLES = {
    "polars": pl.from_pandas,
    "lazy polars": lambda frame: pl.from_pandas(frame).lazy(),
    "Arrow": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Dask": lambda frame: dd.from_pandas(frame, npartitions=3),
}


@pytest.mark.parametrize("convert", TABLES.values(), ids=TABLES)
def test_other_tables_equal_pandas(convert):
    table = FRAME.assign(id=range(N), day=DAYS, site=["north", "south"] * 75)
    assert idb.analyze(convert(table)).to_dict() == idb.analyze(table).to_dict()
    assert idb.TwoNN(convert(FRAME)).mle() == idb.TwoNN(X).mle()
    assert list(idb.Groups(convert(table[[*"abc", "site"]]), by="site").names) == ["north", "south"]
    edges = pd.DataFrame({"source": range(N), "target": np.roll(range(N), 1)})
    assert idb.analyze(convert(edges)).kind == "graph"
    assert idb.I3D.from_graph(convert(edges)).mle() == idb.I3D.from_graph(edges).mle()


def test_vectors_decimals_and_complex_numbers_are_read():
    expected = idb.TwoNN(X).mle()
    for container in pd.Series(list(X)), pl.Series(X), FRAME.map(Decimal):
        assert idb.TwoNN(container).mle() == expected and idb.analyze(container).d == 3
    assert idb.analyze(FRAME.assign(a=FRAME["a"] + 1j)).d == 3
    with pytest.raises(ValueError, match="'box', beside other data"):
        idb.analyze(FRAME.assign(box=list(X[:, :2])))
    with pytest.raises(ValueError, match="directed"):
        idb.analyze(sparse.eye_array(N, k=1))


def test_anndata_gives_its_representation_labels_and_metadata(tmp_path):
    obs = pd.DataFrame({"kind": pd.Categorical(["T", "B"] * 75)}, [f"cell {i}" for i in range(N)])
    adata = anndata.AnnData(
        sparse.csr_matrix(X), obs, obsm={"X_pca": X[:, :2]}, layers={"squares": X**2}
    )
    adata.write_h5ad(tmp_path / "cells.h5ad")
    for container in adata, adata[:, :], anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"):
        assert idb.TwoNN(container).mle() == idb.TwoNN(X).mle()
    result = idb.analyze(adata, representation="X_pca")
    assert result.d == 2 and result.points().index.equals(obs.index)
    assert idb.LocalDimension().fit(adata).summary().index.equals(obs.index)
    assert list(idb.Groups(adata, by="kind", representation="squares").names) == ["B", "T"]
    assert list(idb.Regression(adata, covariates="kind").covariates) == ["kind[T]"]
    with pytest.raises(ValueError, match="X, squares, X_pca"):
        idb.analyze(adata, representation="X_umap")


@pytest.mark.parametrize("call", [idb.analyze, idb.TwoNN, idb.I3D, lambda x: idb.analyze([x] * 9)])
def test_unknown_object_raises_without_being_indexed(call):
    class Endless:
        def __len__(self):
            return 10**9

        def __getitem__(self, item):
            raise AssertionError("It was indexed.")

    with pytest.raises(TypeError, match="Endless"):
        call(Endless())


def test_sparse_neighbor_graph_is_read_as_a_table():
    graph = KNeighborsTransformer(n_neighbors=12).fit_transform(X)
    expected = idb.TwoNN(X).mle()
    as_scanpy = graph.copy()
    as_scanpy.eliminate_zeros()
    for container in graph, as_scanpy, as_scanpy.maximum(as_scanpy.T):
        for call in idb.Neighbors.from_knn, idb.Neighbors.from_distances:
            assert idb.TwoNN(call(container)).mle() == pytest.approx(expected)
    for call in idb.TwoNN, idb.analyze:
        with pytest.raises(ValueError, match=r"nearest neighbors.*from_knn"):
            call(as_scanpy)


def test_faiss_tables_are_converted_by_measure():
    unit = idb.datasets.sphere(600, d=20, random_seed=0).X
    distances, indices = NearestNeighbors(n_neighbors=10).fit(unit).kneighbors(unit)
    squares = (distances**2).astype(np.float32)
    forms = {"squared": squares, "cosine": squares / 2, "similarity": 1 + 1e-7 - squares / 2}
    for measure, values in forms.items():
        expected = idb.Neighbors(unit, metric="euclidean" if measure == "squared" else "cosine")
        nn = idb.Neighbors.from_knn(values, indices, measure=measure)
        np.testing.assert_allclose(nn.ratios(), expected.ratios(), rtol=1e-5)
    with pytest.warns(idb.IDBayesWarning, match="FAISS"):
        idb.Neighbors.from_knn(squares, indices)
    with pytest.raises(ValueError, match="length 1"):
        idb.Neighbors.from_knn(9 * forms["similarity"], indices, measure="similarity")
    with pytest.raises(ValueError, match=r"-1.*nprobe"):
        idb.Neighbors.from_knn(squares, np.where(distances > 1, -1, indices), measure="squared")


def test_dask_arrays_with_masks_or_unknown_lengths_are_read():
    lazy = da.from_array(X, chunks=(40, 3))
    assert idb.TwoNN(lazy[lazy[:, 0] > 0.2]).mle() == pytest.approx(
        idb.TwoNN(X[X[:, 0] > 0.2]).mle()
    )
    with pytest.raises(ValueError, match="missing"):
        idb.TwoNN(da.ma.masked_greater(lazy, 0.99))
    assert "missing values" in " ".join(idb.analyze(da.ma.masked_greater(lazy, 0.99)).notes)


def test_nan_from_a_metric_raises():
    with pytest.raises(ValueError, match="metric returned nan"):
        idb.Neighbors(X, metric=lambda a, b: np.nan if a[0] > 0.9 else abs(a - b).sum())


LABELS = {
    "timedelta": pd.to_timedelta(np.arange(N) * 1.5, unit="s"),
    "interval": pd.interval_range(0, N / 7, N),
    "bins": pd.CategoricalIndex(pd.cut(X[:, 0], 4)),
    "Arrow timestamp": DAYS.astype("timestamp[us][pyarrow]"),
    "date": pd.Index(DAYS.date),
    "named days": DAYS.as_unit("s").rename("day"),
    "zoned": DAYS.tz_localize("Europe/Rome"),
    "period": DAYS.to_period(),
    "tuple": pd.Index([("a", i / 7) for i in range(N)], tupleize_cols=False),
    "float levels": pd.MultiIndex.from_arrays([X[:, 0], 1e-20 * X[:, 1]], names=["u", None]),
    "mixed": pd.Index([1, "1", None, Decimal("1.10"), b"x", datetime.time(9)] * 25),
    "nullable": pd.Index([*range(N - 1), None], dtype="Int64"),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_survive_a_round_trip(labels, tmp_path):
    table = FRAME.set_axis(labels)
    idb.TwoNN(table).sample(10).to_netcdf(tmp_path / "fit.nc")
    idb.Neighbors(table).save(tmp_path / "table.nc")
    for restored in (
        idb.analyze(table).points().index,
        idb.point_dimension(xr.load_datatree(tmp_path / "fit.nc")).index,
        idb.Neighbors.load(tmp_path / "table.nc").labels,
    ):
        pd.testing.assert_index_equal(restored, labels, check_exact=True)


def get_exclusion_reasons(**columns):
    table = FRAME.assign(**columns)
    return {table.columns[i]: reason for i, reason in find_metadata_columns(table).items()}


def test_measurements_are_kept_whatever_their_names():
    levels = {"NO": 90, "heat_index": 40, "score": 5, "reaction_time": 900, "time": 300}
    assert not get_exclusion_reasons(
        **{name: rng.integers(maximum, size=N) for name, maximum in levels.items()}
    )
    assert not get_exclusion_reasons(
        income=np.sort(rng.integers(10**6, size=N)), depth=np.sort(rng.random(N))
    )
    assert not get_exclusion_reasons(x=np.linspace(0, 1, N), east=np.arange(N) % 50)
    assert not get_exclusion_reasons(
        T=np.arange(N) % 40 == 7, time=(np.arange(N) % 30 == 5) * 2.5
    )  # Mostly zero.


def test_measured_durations_raise():
    assert get_exclusion_reasons(elapsed=DAYS - DAYS[0]) == {"elapsed": "time"}
    with pytest.raises(ValueError, match="'lap' holds durations"):
        idb.analyze(FRAME.assign(lap=pd.to_timedelta(X[:, 0], unit="min")))


DISTANCE_MODELS = {
    "TwoNN": idb.TwoNN,
    "Debiased": idb.Debiased,
    "polars": lambda table: idb.Neighbors(pl.from_pandas(table)),
    "AdaptiveLLE": idb.AdaptiveLLE().fit,
    "AdaptiveLLE, polars": lambda table: idb.AdaptiveLLE().fit(pl.from_pandas(table)),
}


@pytest.mark.parametrize("call", DISTANCE_MODELS.values(), ids=DISTANCE_MODELS)
def test_identifier_and_time_columns_raise_in_distance_models(call):
    keys = {"patient_id": np.arange(N) ** 2 % 9973, "Time": np.arange(N) / 2}
    for name, values in keys.items():
        with pytest.raises(ValueError, match=f"'{name}'.*Drop them"):
            call(FRAME.assign(**{name: values}))


@pytest.mark.parametrize("call", [idb.pca_dimension, idb.effective_rank])
def test_linear_measures_exclude_identifiers(call):
    assert call(FRAME.assign(patient_id=np.arange(N) ** 2 % 9973)) == call(FRAME)


def test_name_alone_does_not_make_an_identifier():
    assert idb.TwoNN(FRAME.set_axis(["t", "index", "step"], axis=1)).mle() == idb.TwoNN(X).mle()
    table = FRAME.assign(id=np.arange(N) ** 2 % 9973)
    expected = idb.analyze(table.to_numpy(), columns="all")
    assert idb.analyze(table, columns="all").d == expected.d


def test_times_and_identifiers_are_excluded():
    times = {"Time (ps)": rng.random(N).cumsum(), "Zeit": (np.arange(N) / 3).round(2), "when": DAYS}
    assert get_exclusion_reasons(**times) == dict.fromkeys(times, "time")
    names = {"patient": rng.integers(10**5, size=N), "userId": rng.integers(9, size=N)}
    names |= {"NO": np.arange(N), "mrn": rng.choice(900, N, replace=False)}
    assert get_exclusion_reasons(**names) == dict.fromkeys(names, "identifiers")


def test_time_column_orders_the_rows():
    table = pd.DataFrame(simulate_autoregression(4000, 6, 0.9)).assign(time=np.arange(4000) * 0.002)
    result = idb.analyze(table.sample(frac=1, random_state=0))
    assert result.d == 6 and "depend on their predecessors" in " ".join(result.notes)


SERIAL_DATES = rng.integers(44_900, 45_400, N)
NUMERIC_DATES = {
    "date": SERIAL_DATES,
    "Visit Date": SERIAL_DATES + rng.random(N),
    "date_of_birth": np.where(np.arange(N) == 3, np.nan, SERIAL_DATES - 20_000),
    "DOB": 19_800_101 + 10_000 * rng.integers(20, size=N) + rng.integers(28, size=N),
    "timestamp": (SERIAL_DATES - 25_569) * 86_400,
}


@pytest.mark.parametrize("name", NUMERIC_DATES)
def test_dates_stored_as_numbers_are_excluded(name):
    table = FRAME.assign(**{name: NUMERIC_DATES[name]})
    assert get_exclusion_reasons(**{name: NUMERIC_DATES[name]}) == {name: "dates"}
    assert list(idb.prepare(table).columns) == ["a", "b", "c"]
    with pytest.raises(ValueError, match=f"'{name}' .dates"):
        idb.TwoNN(table)


def test_date_needs_both_its_name_and_its_range():
    columns = {"price": SERIAL_DATES, "sales to date": SERIAL_DATES, "date": rng.normal(size=N)}
    assert not get_exclusion_reasons(**columns)


def test_decimal_column_may_start_with_a_null():
    values = X.round(6)
    decimals = [None, *(Decimal(f"{value:.6f}") for value in values[1:, 0])]
    table = read_table(pl.DataFrame({"a": decimals, "b": values[:, 1], "c": values[:, 2]}))
    values[0, 0] = np.nan
    np.testing.assert_allclose(table.values, values)


def test_complex_column_beside_a_boolean_keeps_its_imaginary_part():
    table = read_table(pd.DataFrame({"z": X[:, 0] + 1j * X[:, 1], "flag": X[:, 2] > 0.5}))
    np.testing.assert_array_equal(table.values[:, 2], X[:, 1])


@pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")
@pytest.mark.parametrize("offset", [1e3, 1e6, 1e9])
def test_square_table_with_a_large_offset_is_data(offset):
    square = rng.normal(size=(40, 40))
    assert idb.TwoNN(square + offset).mle().d == pytest.approx(idb.TwoNN(square).mle().d, rel=1e-3)
    with pytest.raises(idb.DataError, match="matrix of correlations"):
        idb.TwoNN(np.corrcoef(square).round(2) + offset)
