"""I3D: the dimension of discrete data and networks, from counts in two lattice balls."""

from collections.abc import Sequence
from typing import Any, Self

import pandas as pd

from idbayes.binomial.likelihood import CountLikelihood
from idbayes.core.model import Estimate
from idbayes.core.priors import Prior, parse_prior
from idbayes.core.profile import MAX_PROFILE_ORDER_FRACTION, build_profile_row, parse_radius_list
from idbayes.core.scalar_model import ScalarModel, add_likelihood_interval
from idbayes.discrete.graphs import GraphScales
from idbayes.discrete.lattice_scales import LatticeScales
from idbayes.discrete.lattices import Lattice
from idbayes.discrete.scales import RadiusPair, Scale, parse_optional_radius_pair, parse_radius_pair
from idbayes.typing import Data, Distribution, Graph, Period, Sequences
from idbayes.validation.graphs import is_graph, read_graph
from idbayes.validation.parameters import RandomSeed, check_count
from idbayes.validation.progress import show_progress

# A default lattice profile ends at balls of about this many points, at the latest.
MAX_PROFILE_COUNT = 4096


class I3D(ScalarModel):
    """The dimension of integers, categories or sequences.

    ``k_inner ~ Binomial(k_outer, V(inner_radius, d) / V(radius, d))``, where V counts the sites of
    a d-dimensional lattice within a Manhattan distance. So d is the dimension of the lattice whose
    balls grow as the data's do, if the density is about constant across a ball. Duplicate rows
    count as data. With independent columns of few levels, nearly every row lies on the boundary,
    and a ValueError is raised.

    Parameters
    ----------
    X : array-like
        A table of integers or categories, or a list or Series of aligned sequences.
    radius : int, optional
        The outer radius. By default, the one at which the estimate changes least as the balls
        grow.
    inner_radius : int, optional
        By default half of a given `radius`, rounded down, or else the most informative one.
    metric : str, optional
        "manhattan", the default for numbers, or "hamming", the only one for text and categories.
    period : int, sequence or dict, optional
        As in `Neighbors`.
    prior : PyMC distribution, optional
        Any positive, continuous ``pm.X.dist(...)``. By default, LogNormal(2, 1.5).
    calibrate : bool
        Correct for the dependence between counts, for distances that are all multiples of one
        step, and for data that cannot contain duplicates. False gives the published posterior.
    centers : int, optional
        Count around only this many sampled rows. By default all, or as many as take a few seconds.
    random_seed : int or Generator, optional
        The seed for sampling the centers.

    References
    ----------
    The model is that of :cite:t:`macocco2023`. The default radius and the calibration are this
    project's own.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> X = np.random.default_rng(0).integers(20, size=(2000, 3))
    >>> round(idb.I3D(X, period=20).mle().d)
    3
    """

    likelihood: CountLikelihood
    radius: int
    inner_radius: int

    @show_progress("I3D")
    def __init__(
        self,
        X: Data | Sequences,
        *,
        radius: int | None = None,
        inner_radius: int | None = None,
        metric: str | None = None,
        period: Period | None = None,
        prior: Distribution | None = None,
        calibrate: bool = True,
        centers: int | None = None,
        random_seed: RandomSeed = 0,
    ) -> None:
        radii = parse_optional_radius_pair(radius, inner_radius)
        parsed_prior = parse_prior(prior)
        scales = LatticeScales(
            Lattice.from_data(X, metric, period),
            centers=centers,
            random_seed=random_seed,
            calibrate=calibrate,
        )
        scale = scales.select_scale() if radii is None else scales.build_scales([radii])[0]
        scales.check_has_interior(scale)
        self._set_scale_fields(scale, scales, parsed_prior)

    @classmethod
    @show_progress("I3D")
    def from_graph(
        cls,
        G: Graph,
        *,
        radius: int | None = None,
        inner_radius: int | None = None,
        prior: Distribution | None = None,
        calibrate: bool = True,
        centers: int | None = None,
        random_seed: RandomSeed = 0,
        ignore_weights: bool = False,
    ) -> Self:
        """Return the model for an undirected graph. Radii are hops, and balls include their center.

        Parameters
        ----------
        G : graph
            A networkx graph, an adjacency matrix (sparse or dense), or a table or list of edges.
        radius : int, optional
            By default, the one at which the estimate changes least with the radius.
        calibrate : bool
            Correct for the dependence between counts, and exclude balls that cover a whole minor
            component, such as isolated nodes. False gives the published posterior.
        ignore_weights : bool
            Count every edge of a weighted graph as one hop.
        inner_radius, prior, centers, random_seed : optional
            As in `I3D`.

        Examples
        --------
        >>> import idbayes as idb
        >>> ring = [(node, (node + 1) % 100) for node in range(100)]
        >>> round(idb.I3D.from_graph(ring).mle().d, 3)
        1.0
        """
        radii = parse_optional_radius_pair(radius, inner_radius)
        parsed_prior = parse_prior(prior)
        scales = GraphScales(
            read_graph(G, ignore_weights),
            pairs=None if radii is None else [radii],
            centers=centers,
            random_seed=random_seed,
            calibrate=calibrate,
        )
        scale = scales.select_scale() if radii is None else scales.build_scales([radii])[0]
        return cls.at_scale(scale, scales, parsed_prior)

    @classmethod
    def at_scale(cls, scale: Scale, scales: LatticeScales | GraphScales, prior: Prior) -> Self:
        """Return the model for `scale`, one of several that `scales` counted in a single pass."""
        model = cls.__new__(cls)
        model._set_scale_fields(scale, scales, prior)
        return model

    def mle(self, ci_prob: float = 0.95) -> Estimate:
        """Return the maximum likelihood estimate, with its confidence interval."""
        return add_likelihood_interval(
            self.likelihood.compute_mle(), self.likelihood, self.w, ci_prob
        )

    def _set_scale_fields(
        self, scale: Scale, scales: LatticeScales | GraphScales, prior: Prior
    ) -> None:
        """Set the model's fields from `scale`, and from the `scales` that produced it."""
        self._set_fields(
            likelihood=scale.likelihood,
            prior=prior,
            w=scale.w,
            rows=scales.rows,
            radius=scale.radii.outer,
            inner_radius=scale.radii.inner,
            settings={
                "radius": scale.radii.outer,
                "inner_radius": scale.radii.inner,
                "metric": scales.metric,
                "calibrate": scales.calibrate,
            },
        )


def compute_i3d_profile(X: Any, **settings: Any) -> pd.DataFrame:
    """Return the graph profile if `X` can only be a graph, and otherwise the lattice profile."""
    if is_graph(X):
        return compute_graph_profile(X, **settings)
    return compute_lattice_profile(X, **settings)


def compute_lattice_profile(
    X: Data | Sequences,
    *,
    radii: Sequence[int] | None = None,
    ci_prob: float = 0.95,
    prior: Distribution | None = None,
    calibrate: bool = True,
    metric: str | None = None,
    period: Period | None = None,
    centers: int | None = None,
    random_seed: RandomSeed = 0,
) -> pd.DataFrame:
    """Return I3D's estimate at each of `radii`, from one pass. See `scale_profile`."""
    pairs = _parse_profile_radii(radii)
    parsed_prior = parse_prior(prior)
    lattice = Lattice.from_data(X, metric, period)
    scales = LatticeScales(lattice, centers=centers, random_seed=random_seed, calibrate=calibrate)
    if pairs is None:
        max_count = min(lattice.row_count * MAX_PROFILE_ORDER_FRACTION, MAX_PROFILE_COUNT)
        selected_scales = scales.build_default_scales(max_count)
    else:
        selected_scales = scales.build_scales(pairs)
    return _build_profile(selected_scales, scales, parsed_prior, ci_prob)


def compute_graph_profile(
    G: Graph,
    *,
    radii: Sequence[int] | None = None,
    ci_prob: float = 0.95,
    prior: Distribution | None = None,
    calibrate: bool = True,
    centers: int | None = None,
    random_seed: RandomSeed = 0,
    ignore_weights: bool = False,
) -> pd.DataFrame:
    """Return I3D's estimate at each of `radii`, in hops. See `scale_profile`."""
    pairs = _parse_profile_radii(radii)
    parsed_prior = parse_prior(prior)
    scales = GraphScales(
        read_graph(G, ignore_weights),
        pairs=pairs,
        centers=centers,
        random_seed=random_seed,
        calibrate=calibrate,
    )
    return _build_profile(scales.build_scales(scales.pairs), scales, parsed_prior, ci_prob)


def _parse_profile_radii(radii: Sequence[int] | None) -> list[RadiusPair] | None:
    """Return the ascending, distinct `radii`, each paired with its half, or None for None."""
    if radii is None:
        return None
    outer_radii = {check_count("each radius", radius) for radius in parse_radius_list(radii)}
    return [parse_radius_pair(radius) for radius in sorted(outer_radii)]


def _build_profile(
    selected_scales: Sequence[Scale],
    scales: LatticeScales | GraphScales,
    prior: Prior,
    ci_prob: float,
) -> pd.DataFrame:
    """Return a table with a row for each of `selected_scales`."""
    models = (I3D.at_scale(scale, scales, prior) for scale in selected_scales)
    return pd.DataFrame(
        {
            **build_profile_row(model.radius, model, ci_prob),
            "inner_radius": model.inner_radius,
            "k_outer": model.likelihood.k_outer.mean(),
        }
        for model in models
    )
