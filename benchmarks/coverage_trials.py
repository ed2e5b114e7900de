"""The trials of `benchmarks.coverage`, for each family of estimators."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import gammaln

import idbayes as idb

TORUS_DIMENSIONS = (1, 2, 5, 8)
RATIO_ROW_COUNTS = (500, 2000)
BINOMIAL_ROW_COUNTS = (500, 1500)
MAX_RATIO_ORDER = 64
# A larger ball overlaps itself on the unit torus, so its volume is not proportional to r^d.
MAX_TORUS_RADIUS = 0.5
DADAPY_MAX_K = 100
LATTICE_ROW_COUNT = 1000
# For each kind of lattice and each d: the period, and a radius whose ball does not overlap itself.
LATTICES = {
    "sparse": {2: (300, 16), 4: (30, 8), 6: (14, 6)},
    "dense": {2: (12, 4), 4: (5, 2), 6: (5, 2)},
}
GRID_SIDE = 55
NODE_COUNT = GRID_SIDE**2
MEAN_DEGREE = 12
EDGE_PROBABILITY = 0.75
GRAPH_RADII = [2, 4, 8]


class Trial(NamedTuple):
    """Whether the `default` and the `published` 95% interval contain `d`, for `n` rows."""

    estimator: str
    d: int
    n: int
    default: bool
    published: bool


def run_trial(estimator: str, build_model: Callable, *, d: int, n: int) -> Trial:
    """Check the intervals of `build_model(calibrate=True)` and `build_model(calibrate=False)`."""
    default = build_model(calibrate=True).estimate()
    published = build_model(calibrate=False).estimate()
    return Trial(
        estimator=estimator,
        d=d,
        n=n,
        default=default.lower <= d <= default.upper,
        published=published.lower <= d <= published.upper,
    )


def compute_log_unit_ball_volume(d: int) -> float:
    return d / 2 * np.log(np.pi) - gammaln(d / 2 + 1)


def compute_radius(neighbor_count: int, n: int, d: int) -> float:
    """Return the radius that holds `neighbor_count` of `n` points on the unit torus, on average."""
    return float(np.exp((np.log(neighbor_count / n) - compute_log_unit_ball_volume(d)) / d))


def run_ratio_trials(repeat_count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield the trials of TwoNN and GRIDE on flat tori, at orders within `MAX_TORUS_RADIUS`."""
    for d, n in product(TORUS_DIMENSIONS, RATIO_ROW_COUNTS):
        max_ball_volume = np.exp(compute_log_unit_ball_volume(d)) * MAX_TORUS_RADIUS**d
        max_order = int(min(MAX_RATIO_ORDER, n * max_ball_volume))
        for _ in range(repeat_count):
            neighbors = idb.Neighbors(rng.random((n, d)), k=max_order, period=1, n_jobs=1)
            defaults = idb.scale_profile(neighbors, max_order=max_order)
            originals = idb.scale_profile(neighbors, max_order=max_order, calibrate=False)
            for default, original in zip(
                defaults.itertuples(), originals.itertuples(), strict=True
            ):
                yield Trial(
                    estimator="TwoNN" if default.n2 == 2 else f"GRIDE {default.n2:2}",
                    d=d,
                    n=n,
                    default=default.lower <= d <= default.upper,
                    published=original.lower <= d <= original.upper,
                )


def run_bide_trials(repeat_count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield the trials of BIDE on flat tori, at two neighbor counts and at a fixed radius."""
    for d, n in product(TORUS_DIMENSIONS, BINOMIAL_ROW_COUNTS):
        radius = min(compute_radius(12, n, d), MAX_TORUS_RADIUS)
        scales = {"BIDE k=5": {"k": 5}, "BIDE k=30": {"k": 30}, "BIDE radius": {"radius": radius}}
        for _ in range(repeat_count):
            neighbors = idb.Neighbors(rng.random((n, d)), k=32, period=1, n_jobs=1)
            for name, scale in scales.items():
                yield run_trial(name, partial(idb.BIDE, neighbors, **scale), d=d, n=n)


def build_babide(neighbors: idb.Neighbors, *, calibrate: bool) -> Any:
    """Return ABIDE with its defaults, or as published, with DADApy's limit on k."""
    if calibrate:
        return idb.ABIDE(neighbors)
    return idb.ABIDE(neighbors, calibrate=False, max_k=DADAPY_MAX_K)


def run_babide_trials(repeat_count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield the trials of Bayesian ABIDE on flat tori."""
    for d, n in product(TORUS_DIMENSIONS, BINOMIAL_ROW_COUNTS):
        for _ in range(repeat_count):
            neighbors = idb.Neighbors(rng.random((n, d)), k=351, period=1, n_jobs=1)
            yield run_trial("BABIDE", partial(build_babide, neighbors), d=d, n=n)


def run_lattice_trials(repeat_count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield the trials of I3D. Dense lattices have duplicate rows: seven per site at d = 2."""
    for kind, cases in LATTICES.items():
        for d, (period, fixed_radius) in cases.items():
            for _ in range(repeat_count):
                X = rng.integers(period, size=(LATTICE_ROW_COUNT, d))
                for name, radius in {"adaptive": None, "radius": fixed_radius}.items():
                    build_model = partial(idb.I3D, X, period=period, radius=radius)
                    yield run_trial(f"I3D {kind}, {name}", build_model, d=d, n=len(X))


def make_geometric_graph(d: int, rng: np.random.Generator) -> np.ndarray:
    """Return the edges of a random geometric graph on the `d`-dimensional torus."""
    tree = KDTree(rng.random((NODE_COUNT, d)), boxsize=1)
    return tree.query_pairs(compute_radius(MEAN_DEGREE, tree.n, d), output_type="ndarray")


def make_diluted_grid(d: int, rng: np.random.Generator) -> np.ndarray:
    """Return the edges of a periodic grid, each of which is kept with `EDGE_PROBABILITY`."""
    nodes = np.arange(GRID_SIDE**d).reshape([GRID_SIDE] * d)
    edges = [np.column_stack([nodes.ravel(), np.roll(nodes, 1, axis).ravel()]) for axis in range(d)]
    return np.vstack(edges)[rng.random(d * nodes.size) < EDGE_PROBABILITY]


def compute_graph_coverage(graphs: list[np.ndarray], *, calibrate: bool) -> np.ndarray:
    """Return whether each graph's interval contains the mean estimate, at each of `GRAPH_RADII`."""
    profiles = [
        idb.scale_profile(edges, method="graph", radii=GRAPH_RADII, calibrate=calibrate)
        for edges in graphs
    ]
    expected = np.mean([profile["d"] for profile in profiles], axis=0)
    return np.array(
        [(profile["lower"] <= expected) & (expected <= profile["upper"]) for profile in profiles]
    )


def run_graph_trials(repeat_count: int, rng: np.random.Generator) -> Iterator[Trial]:
    """Yield the trials of I3D on random graphs on a torus.

    Their path lengths are not a lattice's, so no d is exactly true. An interval should contain the
    mean estimate of all such graphs at that radius.
    """
    for make_graph, d in (
        (make_geometric_graph, 2),
        (make_geometric_graph, 3),
        (make_diluted_grid, 2),
    ):
        kind = make_graph.__name__.removeprefix("make_")
        graphs = [make_graph(d, rng) for _ in range(repeat_count)]
        is_default_covered = compute_graph_coverage(graphs, calibrate=True)
        is_published_covered = compute_graph_coverage(graphs, calibrate=False)
        for graph_index, radius_index in np.ndindex(is_default_covered.shape):
            yield Trial(
                estimator=f"{kind}, radius {GRAPH_RADII[radius_index]}",
                d=d,
                n=NODE_COUNT,
                default=is_default_covered[graph_index, radius_index],
                published=is_published_covered[graph_index, radius_index],
            )
