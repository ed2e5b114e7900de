"""`ScaleCurve`: which shape ranks first, its accuracy under noise, and its sampler beside PyMC's.

python -m benchmarks.scale_curve [shapes] [noise] [samplers] [--seeds 5] [--first-seed 100]
"""

import time
import warnings
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import idbayes as idb
from benchmarks.arguments import parse_arguments
from idbayes import datasets

ROW_COUNT = 3000
SHAPES = ("constant", "noise", "bend", "both", "smooth")
# A shape is clearly worse than the best if its elpd is lower by more than both of these.
MIN_ELPD_DIFFERENCE = 4
MIN_ELPD_STANDARD_ERRORS = 2
# A sampler fails if its R-hat, or the error in a 2.5% tail's probability, exceeds these.
MAX_R_HAT = 1.05
MAX_TAIL_ERROR = 0.015
TAIL_PROBABILITY = 0.025
# Each manifold is a generator and the true dimension.
MANIFOLDS = {
    "spiral": (lambda rng, n: datasets.noisy_spiral(n, noise=0, random_seed=rng).X, 1),
    "roll": (lambda rng, n: datasets.swiss_roll(n, random_seed=rng).X, 2),
    "strip": (lambda rng, n: datasets.moebius_strip(n, random_seed=rng).X, 2),
    "square": (lambda rng, n: rng.random((n, 2)), 2),
    "3-cube": (lambda rng, n: rng.random((n, 3)), 3),
    "3-sphere": (lambda rng, n: datasets.sphere(n, d=3, random_seed=rng).X, 3),
    "4-Gaussian": (lambda rng, n: rng.normal(size=(n, 4)), 4),
    "5-cube": (lambda rng, n: rng.random((n, 5)), 5),
}


class NoisyManifold(NamedTuple):
    """Rows `X` of dimension `d`, and the typical norm of their noise normal to the manifold."""

    X: np.ndarray
    d: int
    noise_norm: float


def make_noisy_manifold(
    rng: np.random.Generator, name: str, *, level: float, column_count: int
) -> NoisyManifold:
    """Draw the manifold `name`, with a noise norm of `level` times the clean points' spacing."""
    make_data, d = MANIFOLDS[name]
    X = make_data(rng, ROW_COUNT)
    noise_norm = level * np.median(idb.Neighbors(X, k=1).distances)
    X = np.pad(X, ((0, 0), (0, column_count - X.shape[1])))
    X = X + rng.normal(0, noise_norm / np.sqrt(column_count - d), X.shape)
    return NoisyManifold(X=X, d=d, noise_norm=noise_norm)


def rank_shapes(neighbors: idb.Neighbors) -> dict[str, Any]:
    """Return whether each of `SHAPES` is clearly worse than the best, and the `best` one's name."""
    fits = {
        shape: idb.ScaleCurve(neighbors, shape=shape).sample(
            200, random_seed=0, log_likelihood=True
        )
        for shape in SHAPES
    }
    table = idb.compare(fits)
    threshold = np.maximum(MIN_ELPD_DIFFERENCE, MIN_ELPD_STANDARD_ERRORS * table["dse"])
    is_worse = table["elpd_diff"] < -threshold
    return {**is_worse, "best": table.index[0]}


def report_shape_ranking(seeds: range) -> None:
    rows = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for d in (1, 2, 3, 5):
            neighbors = idb.Neighbors(rng.random((1500, d)), k=256, period=1)
            rows.append({"data": f"flat {d}-torus", **rank_shapes(neighbors)})
        for name in ("spiral", "roll", "3-cube"):
            X = make_noisy_manifold(rng, name, level=3, column_count=20).X
            rows.append({"data": f"noisy {name}", **rank_shapes(idb.Neighbors(X, k=256))})
    by_data = pd.DataFrame(rows).groupby("data", sort=False)
    table = by_data[list(SHAPES)].sum()
    table["best"] = by_data["best"].agg(lambda shapes: shapes.mode()[0])
    print(f"Seeds, of {len(seeds)}, in which each shape is clearly worse than the best")
    print(table)


def score_noisy_manifold(manifold: NoisyManifold) -> dict[str, float]:
    """Return the accuracy of the posterior dimension and noise of `ScaleCurve` on `manifold`."""
    posterior = idb.ScaleCurve(manifold.X).sample(250, random_seed=0).posterior
    median, lower, upper = posterior["d"].quantile([0.5, 0.025, 0.975]).values
    is_close = abs(median / manifold.d - 1) <= 0.15
    is_covered = lower <= manifold.d <= upper
    noise_ratio = float(posterior["noise"].median()) / manifold.noise_norm
    return {
        "d": manifold.d,
        "median": median,
        "within 15%": is_close,
        "covers": is_covered,
        "either": is_close or is_covered,
        "width": upper / lower,
        "noise within 1.5": 1 / 1.5 < noise_ratio < 1.5,
    }


def report_noise_accuracy(seeds: range) -> None:
    rows = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        for name, level, column_count in product(MANIFOLDS, (1, 3, 10), (10, 100)):
            manifold = make_noisy_manifold(rng, name, level=level, column_count=column_count)
            rows.append({"data": name, "level": level, **score_noisy_manifold(manifold)})
    table = pd.DataFrame(rows)
    for keys in (["data", "level"], ["level"]):
        print(table.groupby(keys, sort=False).mean(numeric_only=True).round(2).to_string())
    print(table.mean(numeric_only=True).round(3).to_string())


def build_shell_totals_model(model: idb.ScaleCurve) -> Any:
    """Return the PyMC model of `model` with its counts summed over points, as its sampler has them.

    `to_pymc()` has a term for each point, which would make PyMC's samplers needlessly slow.
    """
    import pymc as pm

    from idbayes.binomial.density import sum_log_kernel

    shells = model.shells
    k_inner = model.w * shells.k_inner.sum(axis=0)
    k_outer = model.w * shells.k_outer.sum(axis=0)
    with pm.Model() as totals_model:
        dimensions = model._compute_curve(model._add_parameters(), pm.math)
        log_likelihood = sum_log_kernel(k_inner, k_outer, dimensions * shells.log_tau, pm.math)
        pm.Potential("k_inner", log_likelihood)
    return totals_model


def report_samplers(seeds: range) -> None:
    """Print each sampler's time, and whether it deviates from a far longer reference run."""
    import arviz as az
    import pymc as pm

    options = {"chains": 4, "cores": 1, "progressbar": False, "random_seed": 0}
    rows = []
    for name in MANIFOLDS:
        rng = np.random.default_rng(seeds[0])
        model = idb.ScaleCurve(make_noisy_manifold(rng, name, level=1, column_count=10).X)
        totals_model = build_shell_totals_model(model)
        reference = model.sample(20_000, random_seed=1).posterior["d"].values
        samplers = {
            "idbayes": partial(model.sample, random_seed=0),
            "NUTS": partial(pm.sample, model=totals_model, quiet=True, **options),
            "PyMC's SMC": partial(pm.sample_smc, 1000, model=totals_model, **options),
        }
        for sampler, sample in samplers.items():
            start = time.perf_counter()
            d = sample().posterior["d"]
            seconds = time.perf_counter() - start
            lower, upper = np.quantile(d, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
            tails = np.array([(reference < lower).mean(), (reference > upper).mean()])
            tail_error = abs(tails - TAIL_PROBABILITY).max()
            has_failed = bool(az.rhat(d) > MAX_R_HAT) or tail_error > MAX_TAIL_ERROR
            rows.append({"data": name, "sampler": sampler, "seconds": seconds, "fails": has_failed})
            print(rows[-1], tails.round(3), flush=True)
    print(pd.DataFrame(rows).groupby("sampler").agg({"seconds": "median", "fails": "sum"}))


PARTS = {
    "shapes": report_shape_ranking,
    "noise": report_noise_accuracy,
    "samplers": report_samplers,
}


def main() -> None:
    arguments = parse_arguments(__doc__, parts=PARTS, seeds=5, first_seed=100)
    warnings.simplefilter("ignore")
    for part in arguments.parts:
        PARTS[part](range(arguments.first_seed, arguments.first_seed + arguments.seeds))


if __name__ == "__main__":
    main()
