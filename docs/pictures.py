"""Redraw the manual's figures: python docs/pictures.py"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import idbayes as idb
from idbayes.analysis.figures import list_figures
from idbayes.plotting.style import ACCENT_COLOR, MAIN_COLOR, MUTED_COLOR

OUTPUT_DIRECTORY = Path(__file__).parent / "pictures"
ONE_PANEL_INCHES = (6, 3.3)
MULTI_PANEL_INCHES = (9, 3.3)


def draw_evidence(figure: Figure) -> None:
    """Draw the first two figures of an `analyze` report: the spectrum and the posterior."""
    result = idb.analyze(idb.datasets.gene_counts(1500, d=5, random_seed=0).X)
    for report_figure, ax in zip(list_figures(result), figure.subplots(1, 2), strict=False):
        report_figure.draw(ax=ax)


def draw_swiss_roll(figure: Figure) -> None:
    """Draw a Swiss roll in its three columns, and in the two coordinates of an `Embedding`."""
    X = idb.datasets.swiss_roll(2500, random_seed=0).X
    radii = np.hypot(X[:, 0], X[:, 2])
    data_ax = figure.add_subplot(1, 2, 1, projection="3d", elev=12, azim=-72)
    data_ax.scatter(*X.T, c=radii, s=5)
    data_ax.set(title="Three columns", xticks=[], yticks=[], zticks=[])
    embedding_ax = figure.add_subplot(1, 2, 2)
    embedding_ax.scatter(*idb.Embedding(2).fit_transform(X).T, c=radii, s=5)
    embedding_ax.set(title="Two coordinates", xticks=[], yticks=[])


def draw_scale_dependence(figure: Figure) -> None:
    """Draw a noisy spiral, a magnified part of it, and its scale profile."""
    X = idb.datasets.noisy_spiral(16_000, noise=0.02, n_columns=2, random_seed=0).X
    overview_ax, detail_ax, profile_ax = figure.subplots(1, 3, width_ratios=[1, 1, 1.5])
    panels = [(overview_ax, "Large scale: a curve", 1), (detail_ax, "Small scale: a band", 5)]
    for ax, title, marker_size in panels:
        ax.plot(*X.T, ".", markersize=marker_size, color=MAIN_COLOR)
        ax.set(title=title, xticks=[], yticks=[], aspect="equal")
    detail_ax.set(xlim=(-1.58, -1.42), ylim=(-0.08, 0.08))
    overview_ax.indicate_inset([-1.58, -0.08, 0.16, 0.16], edgecolor=ACCENT_COLOR, alpha=1)
    idb.plot_scale_profile(idb.scale_profile(X), ax=profile_ax)


def draw_high_dimension_bias(figure: Figure) -> None:
    """Draw the estimates of `Debiased` and TwoNN against the true dimension of cubes."""
    ax = figure.subplots()
    dimensions = [2, 5, 10, 15, 20, 30, 40, 50]
    cubes = [
        idb.datasets.cube(2000, d=d, n_columns=60, noise=1e-3, random_seed=d).X for d in dimensions
    ]
    ax.plot(dimensions, dimensions, color=MUTED_COLOR, linestyle=":", label="True dimension")
    for model_class, color in (idb.Debiased, MAIN_COLOR), (idb.TwoNN, ACCENT_COLOR):
        d, lower, upper = np.transpose([model_class(X).estimate() for X in cubes])
        errors = [d - lower, upper - d]
        ax.errorbar(dimensions, d, errors, fmt="o", color=color, label=model_class.__name__)
    ax.set(xlabel="True dimension", ylabel="Estimate and 95% interval")
    ax.legend(frameon=False)


def draw_group_comparison(figure: Figure) -> None:
    """Draw separate GRIDE estimates beside those of `Groups`, for groups that differ in noise."""
    noise_by_group = {"Little noise": 0.01, "More noise": 0.05}
    groups = {
        name: idb.datasets.cube(600, d=4, noise=noise, n_columns=40, random_seed=seed).X
        for seed, (name, noise) in enumerate(noise_by_group.items())
    }
    summary = idb.dimension_by_group(idb.Groups(groups).sample(random_seed=0))
    estimates_by_method = {
        "GRIDE on each group": [idb.GRIDE(X).estimate() for X in groups.values()],
        "Groups": summary[["median", "lower", "upper"]],
    }
    axes = figure.subplots(1, 2, sharey=True)
    for ax, (title, estimates) in zip(axes, estimates_by_method.items(), strict=True):
        d, lower, upper = np.array(estimates).T
        ax.axhline(4, color=MUTED_COLOR, linestyle=":", label="True dimension")
        ax.errorbar(list(groups), d, [d - lower, upper - d], fmt="o", color=MAIN_COLOR)
        ax.set(title=title, xlim=(-0.6, 1.6), ylim=(0, 12))
    axes[0].set_ylabel("Intrinsic dimension")
    axes[1].legend(frameon=False)


def draw_embedding_path(figure: Figure) -> None:
    """Draw the predicted variance against the number of coordinates, for a curved manifold."""
    rng = np.random.default_rng(0)
    angles = rng.uniform(-1, 1, (2000, 3)) @ rng.normal(0, 1.3, (3, 100)) + rng.uniform(0, 7, 100)
    X = np.sin(angles) + rng.normal(0, 0.2, angles.shape)
    idb.Embedding().fit(X).plot_path(figure.subplots())


def draw_regions(figure: Figure) -> None:
    """Draw a noisy line, plane and Gaussian, colored by local dimension and by manifold."""
    rng = np.random.default_rng(0)
    line = np.outer(rng.uniform(-1, 1, 400), [0.5, 0, 1.3]) - [2.6, 0, 0]
    plane = rng.uniform(-1, 1, (900, 3)) * [1, 0, 1]
    gaussian = rng.normal(0, 0.45, (900, 3)) + np.array([3, 0, 0])
    X = np.pad(np.vstack([line, plane, gaussian]), [(0, 0), (0, 7)])
    X += rng.normal(0, 0.03, X.shape)
    positions = X[:, [0, 2]]
    local_ax, mixture_ax = figure.subplots(1, 2)
    d = idb.LocalDimension().fit_predict(X)
    scatter = local_ax.scatter(*positions.T, c=d, s=5, vmin=1, vmax=3)
    figure.colorbar(scatter, ticks=[1, 2, 3], label="Dimension")
    idb.plot_partition(idb.HidalgoDP(X).sample(random_seed=0), positions, ax=mixture_ax)
    for ax, title in (local_ax, "LocalDimension"), (mixture_ax, "HidalgoDP"):
        ax.set(title=title, xticks=[], yticks=[], xlabel="", ylabel="")


FIGURES = {
    "evidence.png": (draw_evidence, MULTI_PANEL_INCHES),
    "roll.png": (draw_swiss_roll, MULTI_PANEL_INCHES),
    "scale.png": (draw_scale_dependence, MULTI_PANEL_INCHES),
    "curse.png": (draw_high_dimension_bias, ONE_PANEL_INCHES),
    "comparing.png": (draw_group_comparison, MULTI_PANEL_INCHES),
    "path.png": (draw_embedding_path, ONE_PANEL_INCHES),
    "regions.png": (draw_regions, MULTI_PANEL_INCHES),
}


def main() -> None:
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    for file_name, (draw_figure, size_inches) in FIGURES.items():
        figure = Figure(size_inches, layout="constrained")
        draw_figure(figure)
        figure.savefig(OUTPUT_DIRECTORY / file_name, dpi=100)


if __name__ == "__main__":
    main()
