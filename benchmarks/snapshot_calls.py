"""The seeded calls that `benchmarks.snapshot` records.

They use only the public API of idbayes, and none compiles a model for PyMC's NUTS. Each looks up
its public name only when it runs, so that an import error is recorded as that call's answer.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import signal, sparse

import idbayes as idb

type Calls = dict[str, Callable[[], Any]]

ROW_COUNT = 400
SAMPLE_OPTIONS = {"draws": 100, "chains": 2, "random_seed": 0, "progressbar": False}


def make_inputs() -> dict[str, Any]:
    """Return clean data sets by name, and one for each defect that preprocessing handles."""
    rng = np.random.default_rng(0)
    n = ROW_COUNT
    linear = rng.normal(size=(n, 4)) @ rng.normal(size=(4, 20)) + rng.normal(0, 0.2, (n, 20))
    curved = np.tanh(rng.normal(size=(n, 3)) @ rng.normal(0, 0.6, (3, 12)))
    curved += rng.normal(0, 0.01, curved.shape)
    outliers = linear.copy()
    outliers[:3] *= 200
    outliers[10, 2] = 500
    categories = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    categories["site"] = rng.choice(["north", "south", "east"], n)
    rates = np.exp(1 + rng.normal(size=(n, 3)) @ rng.normal(0, 0.4, (3, 80)))
    counts = rng.poisson(rates * rng.lognormal(0, 0.3, (n, 1)))
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False)
    plane = np.pad(rng.random((300, 2)), [(0, 0), (0, 3)])
    return {
        "clean": rng.random((n, 3)),
        "linear": linear,
        "curved": curved,
        "power law": rng.normal(size=(n, 60)) / np.sqrt(np.arange(1, 61)),
        "few rows": linear[:60],
        "missing values": np.where(rng.random(linear.shape) < 0.1, np.nan, linear),
        "sentinel values": np.where(rng.random(linear.shape) < 0.02, -999, linear),
        "outliers": outliers,
        "duplicates": np.vstack([curved, curved[:80]]),
        "near-duplicates": np.vstack([curved, curved + rng.normal(0, 1e-6, curved.shape)]),
        "rounding": rng.random((n, 3)).round(1),
        "unlike units": linear * 10 ** rng.uniform(-2, 3, 20),
        "categories": categories,
        "counts": counts,
        "sparse counts": sparse.csr_array(rng.binomial(counts, 0.3)),
        "log counts": np.log1p(counts / counts.sum(axis=1, keepdims=True) * 300),
        "time series": signal.lfilter([1], [1, -0.9], rng.normal(size=(3000, 4)), axis=0),
        "closed curve": np.column_stack([np.cos(angles), np.sin(angles), np.cos(2 * angles)]),
        "bits": rng.integers(2, size=(n, 16)),
        "two manifolds": np.vstack([plane, 3 + rng.random((300, 5))]),
    }


def sample_posterior(model: Any) -> dict[str, np.ndarray]:
    """Return the draws of each posterior variable of `model`."""
    posterior = model.sample(**SAMPLE_OPTIONS).posterior
    return {name: variable.values for name, variable in posterior.data_vars.items()}


def get_attributes(result: Any, *names: str) -> dict[str, Any]:
    return {name: getattr(result, name) for name in names}


def summarize_analysis(X: Any, **options: Any) -> dict[str, Any]:
    result = idb.analyze(X, progressbar=False, **options)
    recorded_values = get_attributes(
        result, "meaning", "manifolds", "radius", "noise", "linear", "profile"
    )
    recorded_values["points"] = result.points()
    return recorded_values


def summarize_preparation(X: Any, **options: Any) -> dict[str, Any]:
    prepared = idb.prepare(X, **options)
    recorded_values = get_attributes(prepared, "X", "labels", "wild")
    recorded_values["distances"] = prepared.neighbors.distances
    return recorded_values


def summarize_estimator(model_name: str, X: Any, **options: Any) -> dict[str, Any]:
    model = getattr(idb, model_name)(X, **options)
    return {"estimate": model.estimate(), "posterior": sample_posterior(model)}


def summarize_factors(X: Any, **options: Any) -> dict[str, Any]:
    model = idb.Factors(X, **options)
    recorded_values = get_attributes(model, "noise")
    recorded_values["estimate"] = model.estimate()
    recorded_values["loadings"] = model.loadings.to_numpy()
    recorded_values["scores"] = model.scores.to_numpy()
    recorded_values["transform"] = model.transform(X[20:40]).to_numpy()
    return recorded_values


def summarize_embedding(X: Any, n_components: int | None) -> dict[str, Any]:
    model = idb.Embedding(n_components).fit(X[:-40])
    new_rows = X[-40:]
    return {
        "n_components": model.n_components_,
        "transform": model.transform(new_rows),
        "denoise": model.denoise(new_rows),
        "outlier_score": model.outlier_score(new_rows),
        "standard_errors": model.standard_errors(new_rows),
    }


def summarize_local_dimension(X: Any) -> dict[str, Any]:
    model = idb.LocalDimension().fit(X[::2])
    return {
        "training rows": model.summary(),
        "new rows": model.summary(X[1::2]),
        "outlier_score": model.outlier_score(X[1::2]),
    }


def summarize_mixture(model_name: str, X: np.ndarray, **options: Any) -> dict[str, Any]:
    fit = getattr(idb, model_name)(X, **options).sample(tune=50, **SAMPLE_OPTIONS)
    return {
        "manifold_summary": idb.manifold_summary(fit),
        "manifold_count": idb.manifold_count(fit).to_dict(),
        "partition": idb.partition(fit),
        "point_dimension": idb.point_dimension(fit),
        "coclustering": idb.coclustering(fit).to_numpy(),
        "dimension_by_group": idb.dimension_by_group(fit, np.arange(len(X)) % 3),
    }


def summarize_groups(X: Any, **options: Any) -> dict[str, Any]:
    model = idb.Groups(X, **options)
    fit = model.sample(**SAMPLE_OPTIONS)
    return {
        "meaning": model.meaning,
        "contrast": idb.contrast(fit, 1, 0),
        "dimension_by_group": idb.dimension_by_group(fit),
    }


def summarize_study(model_name: str, X: Any, **options: Any) -> dict[str, Any]:
    """Return the attributes of a study whose `sample` would compile a model for NUTS."""
    return get_attributes(
        getattr(idb, model_name)(X, **options), "meaning", "strata", "noise_share"
    )


def build_preprocessing_calls(inputs: dict[str, Any]) -> Calls:
    calls: Calls = {}
    for name in inputs:
        if name not in ("linear", "curved", "power law", "few rows", "two manifolds"):
            calls[f"prepare, {name}"] = partial(summarize_preparation, inputs[name])
    curved = inputs["curved"]
    calls["prepare, max_points"] = partial(summarize_preparation, curved, max_points=200)
    neighbor_options: dict[str, dict[str, Any]] = {
        "cosine": {"metric": "cosine"},
        "period": {"period": 3},
        "centers": {"centers": 100},
    }
    for name, options in neighbor_options.items():
        calls[f"Neighbors, {name}"] = lambda options=options: get_attributes(
            idb.Neighbors(curved, k=5, **options), "distances", "indices"
        )
    calls["dither"] = lambda: idb.dither(inputs["rounding"])
    time = np.arange(2000)
    calls["delay_embed"] = lambda: idb.delay_embed(np.sin(time / 7) + np.sin(time / 17)).to_numpy()
    return calls


def build_scale_calls(inputs: dict[str, Any]) -> Calls:
    X = inputs["clean"]
    rng = np.random.default_rng(1)
    lattice = rng.integers(12, size=(ROW_COUNT, 3))
    edges = rng.integers(300, size=(600, 2))

    def summarize_scale_curve() -> dict[str, Any]:
        fit = idb.ScaleCurve(inputs["curved"]).sample(**SAMPLE_OPTIONS)
        return {
            "d": fit.posterior["d"].values,
            "dimension_at": idb.dimension_at(fit),
            "flat_range": idb.flat_range(fit),
        }

    def compare_fits() -> pd.Series:
        fits = {
            "constant": idb.ScaleCurve(X, shape="constant"),
            "both": idb.ScaleCurve(X, shape="both"),
        }
        for name, model in fits.items():
            fits[name] = model.sample(log_likelihood=True, **SAMPLE_OPTIONS)
        return idb.compare(fits)["elpd"]

    return {
        "TwoNN": partial(summarize_estimator, "TwoNN", X),
        "TwoNN, published": lambda: idb.TwoNN(X, calibrate=False, trim=0.1).mle(),
        "TwoNN, line_fit": lambda: idb.TwoNN(X).line_fit(),
        "TwoNN, duplicates": partial(summarize_estimator, "TwoNN", inputs["duplicates"]),
        "TwoNN, time series": partial(summarize_estimator, "TwoNN", inputs["time series"]),
        "TwoNN, missing values": partial(summarize_estimator, "TwoNN", inputs["missing values"]),
        "GRIDE": partial(summarize_estimator, "GRIDE", X),
        "BIDE": partial(summarize_estimator, "BIDE", X, k=10),
        "BIDE, radius": lambda: idb.BIDE(X, radius=0.2).moments(),
        "ABIDE": partial(summarize_estimator, "ABIDE", X),
        "I3D": partial(summarize_estimator, "I3D", lattice, period=12),
        "I3D, bits": lambda: idb.I3D(inputs["bits"], metric="hamming", calibrate=False).mle(),
        "scale_profile": lambda: idb.scale_profile(inputs["curved"]),
        "scale_profile, graph": lambda: idb.scale_profile(edges, method="graph", radii=[2, 4]),
        "ScaleCurve": summarize_scale_curve,
        "compare": compare_fits,
        "calibration_weight": lambda: idb.calibration_weight(X, n1=2, n2=4),
        "highdim.summary": lambda: idb.highdim.summary(inputs["linear"], d=4).to_numpy(),
    }


def build_manifold_calls(inputs: dict[str, Any]) -> Calls:
    mixture = inputs["two manifolds"]
    calls: Calls = {}
    for name in "clean", "curved", "power law":
        calls[f"Debiased, {name}"] = partial(summarize_estimator, "Debiased", inputs[name])
    calls["curved_spectrum"] = lambda: get_attributes(
        idb.curved_spectrum(inputs["curved"]), "curved", "linear", "residual"
    )
    for name in "two manifolds", "missing values":
        calls[f"LocalDimension, {name}"] = partial(summarize_local_dimension, inputs[name])
    calls["HidalgoDP"] = partial(summarize_mixture, "HidalgoDP", mixture)
    calls["Hidalgo"] = partial(summarize_mixture, "Hidalgo", mixture)
    calls["Hidalgo, published"] = partial(
        summarize_mixture, "Hidalgo", mixture, n_components=2, q=3, xi=0.75, calibrate=False
    )
    return calls


def build_latent_calls(inputs: dict[str, Any]) -> Calls:
    linear = inputs["linear"]
    curved = inputs["curved"]
    calls: Calls = {}
    for name in "linear", "missing values", "outliers", "unlike units", "counts":
        calls[f"Factors, {name}"] = partial(summarize_factors, inputs[name])
    calls["Factors, varimax"] = partial(summarize_factors, linear, rotation="varimax")
    calls["Embedding, curved"] = partial(summarize_embedding, curved, None)
    calls["Embedding, missing values"] = partial(summarize_embedding, inputs["missing values"], 4)
    calls["Embedding, counts"] = partial(summarize_embedding, inputs["counts"], 3)
    calls["pca_dimension"] = lambda: idb.pca_dimension(linear)
    calls["effective_rank"] = lambda: idb.effective_rank(inputs["power law"])
    calls["select_variables"] = lambda: get_attributes(
        idb.select_variables(curved, resamples=2), "columns", "path", "explained", "noise"
    )
    # The sign of an eigenvector is arbitrary.
    calls["AdaptiveLLE"] = lambda: abs(idb.AdaptiveLLE(3).fit_transform(curved))
    return calls


def build_study_calls(inputs: dict[str, Any]) -> Calls:
    rng = np.random.default_rng(2)
    time = rng.random(ROW_COUNT)
    parity = np.arange(ROW_COUNT) % 2
    linear = inputs["linear"]
    power_law = inputs["power law"]
    unequal_groups = [inputs["clean"], rng.random((200, 4))]
    return {
        "Groups, manifolds": partial(summarize_groups, [linear, inputs["curved"]]),
        "Groups, scale": partial(summarize_groups, power_law, by=parity, meaning="scale"),
        "Groups, unequal sizes": partial(summarize_groups, unequal_groups, meaning="scale"),
        "Groups, paired": partial(summarize_groups, [power_law, np.tanh(power_law)], paired=True),
        "Groups, missing values": partial(summarize_groups, inputs["missing values"], by=parity),
        "Groups, counts": partial(summarize_groups, inputs["counts"], by=parity),
        "Groups, subjects": partial(
            summarize_study, "Groups", power_law, by=parity, subjects=np.arange(ROW_COUNT) % 6
        ),
        "Regression, manifolds": partial(summarize_study, "Regression", linear, covariates=time),
        "Regression, scale": partial(summarize_study, "Regression", power_law, covariates=time),
        "Drift, manifolds": partial(summarize_study, "Drift", linear, time=time),
        "Drift, scale": partial(summarize_study, "Drift", power_law, time=time),
        "dimension_by_cloud": lambda: idb.dimension_by_cloud(np.split(linear, [100, 230])),
    }


def build_analysis_calls(inputs: dict[str, Any]) -> Calls:
    calls: Calls = {}
    for name, X in inputs.items():
        calls[f"analyze, {name}"] = partial(summarize_analysis, X)
    calls["analyze, cosine"] = partial(summarize_analysis, inputs["linear"], metric="cosine")
    calls["analyze, coordinates"] = lambda: idb.analyze(inputs["curved"]).coordinates()
    return calls


def build_calls() -> Calls:
    """Return each call by name. A call takes no arguments, and returns its numerical answer."""
    inputs = make_inputs()
    return {
        **build_preprocessing_calls(inputs),
        **build_scale_calls(inputs),
        **build_manifold_calls(inputs),
        **build_latent_calls(inputs),
        **build_study_calls(inputs),
        **build_analysis_calls(inputs),
    }
