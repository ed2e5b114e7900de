"""Hidalgo and HidalgoDP: mixtures for data that lies on manifolds of several dimensions."""

from numbers import Real
from typing import Literal

from idbayes.core.priors import Prior, parse_prior
from idbayes.mixtures.label_weights import DEFAULT_ALPHA_PRIOR
from idbayes.mixtures.meaning import Meaning
from idbayes.mixtures.mixture import Mixture
from idbayes.mixtures.neighborhood_prior import check_component_count
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.options import MaxPoints, PreprocessOptions
from idbayes.typing import Data, Distribution, Period, PerRow
from idbayes.validation.parameters import RandomSeed, check_positive
from idbayes.validation.progress import show_progress


class Hidalgo(Mixture):
    """A finite mixture of manifolds, in which neighboring points tend to share a label.

    Each point has a label z, and each label has a dimension d. Summarize the fit with
    `point_dimension` and `partition`. There are two likelihoods, and `meaning` records which.

    With "manifold", the components are the strata: the sets of points that lie, under noise, near
    manifolds of one integer dimension. Each point has a likelihood of each stratum, and each
    stratum has one of its dimension. The Dirichlet weights tie strata into groups that share a
    dimension. The strata are found once, so the posterior omits any that were missed. A stratum
    needs 50 points and 3% of the data.

    With "scale", the model is ``mu_i ~ Pareto(1, d[z_i])``, ``z_i ~ Categorical(p)`` and ``p ~
    Dirichlet(alpha)``. Each d has the biases of TwoNN, from noise and at high dimension.
    Intersecting manifolds of similar dimension are merged, and a manifold needs a few dozen points.

    Both have a neighborhood prior on the labels. The default one is not the published one, which
    splits a single manifold into several components. Pass `xi` for the published prior.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point. It is preprocessed as by `prepare`. A `Neighbors` is used as it is.
    meaning : {"manifold", "scale"}, optional
        The estimand. By default it is "manifold" if most of at least 100 points lie near manifolds,
        and either noise biases their ratios or, unless `X` is a `Neighbors`, the ratios cannot
        resolve several dimensions. `xi`, `point_mass` and ``calibrate=False`` imply "scale".
    n_components : int
        The maximum number of components with dimensions of their own. Those that the data does not
        need stay empty. With 1, all the points have one dimension.
    alpha : float, optional
        The Dirichlet weight of each component. By default, 1 / `n_components`.
    q : int, optional
        The number of neighbors in the neighborhood prior. By default it is 20, or fewer below 400
        points, or 3 with `xi`.
    xi : float, optional
        Use the published neighborhood prior, with this probability that a neighbor has a point's
        label. A value of 0.5 disables that prior, which leaves an ordinary Pareto mixture.
    coupling : float, optional
        The sum of the weights that couple a point's label to those of its neighbors, in the default
        neighborhood prior.
    prior : PyMC distribution, optional
        The prior of each component's d, as in `TwoNN`. For manifolds, its density at the integers
        is used.
    max_dimension : float, optional
        The value at which to truncate `prior`. A manifold's dimension is at most the number of
        columns. At a scale, the default prior is truncated at 1.2 times that number, unless
        `calibrate` is False.
    point_mass : float
        The prior probability that a component's d is exactly `max_dimension`.
    calibrate : bool
        Whether to preprocess the data and correct for the dependence between neighbors. False gives
        the published likelihood, on the distances as they are given.
    columns, standardize, metric, period, order, runs, independent, representation, max_points
        As in `prepare`. A row that is dropped or not sampled has NaN in the summaries of a fit.
    random_seed : int or Generator, optional
        For the preprocessing.
    n_jobs, memory : optional
        The threads and the memory budget of the search, as in `Neighbors`.

    Attributes
    ----------
    meaning : {"manifold", "scale"}
        The estimand.
    notes : tuple of str
        What was found in the data or done to it, and the reason for `meaning`.
    diagnostics : tuple of Diagnostic
        The same, each with its type and values.

    References
    ----------
    The model is that of :cite:t:`allegra2020`, with the priors on d of :cite:t:`denti2023`. The
    likelihood of manifolds, the default neighborhood prior and the calibration are this project's
    own.

    Examples
    --------
    >>> import idbayes as idb
    >>> X = idb.datasets.five_gaussians(2000, separation=3, random_seed=0).X[:1200, :5]
    >>> fit = idb.Hidalgo(X).sample(200, random_seed=0, progressbar=False)
    >>> idb.manifold_summary(fit)["d"].round().tolist()
    [1.0, 2.0, 4.0]
    """

    @show_progress("Hidalgo")
    def __init__(
        self,
        X: Data,
        *,
        meaning: Meaning | None = None,
        n_components: int = 10,
        alpha: float | None = None,
        q: int | None = None,
        xi: float | None = None,
        coupling: float | None = None,
        prior: Distribution | None = None,
        max_dimension: float | None = None,
        point_mass: float = 0.0,
        calibrate: bool = True,
        columns: Literal["auto", "all"] = "auto",
        standardize: bool | None = None,
        metric: MetricName | None = None,
        period: Period | None = None,
        order: PerRow | None = None,
        runs: PerRow | None = None,
        independent: bool = False,
        representation: str | None = None,
        max_points: MaxPoints = None,
        random_seed: RandomSeed = 0,
        n_jobs: int | None = None,
        memory: float | str | None = None,
    ) -> None:
        n_components = check_component_count("n_components", n_components)
        alpha = 1 / n_components if alpha is None else check_positive("alpha", alpha)
        options = PreprocessOptions(
            columns=columns,
            standardize=standardize,
            metric=metric,
            period=period,
            order=order,
            runs=runs,
            independent=independent,
            representation=representation,
            max_points=max_points,
            n_jobs=n_jobs,
            memory=memory,
        )
        self._initialize_model(
            X,
            options,
            random_seed=random_seed,
            meaning=meaning,
            is_dirichlet_process=False,
            n_components=n_components,
            alpha=alpha,
            q=q,
            xi=xi,
            coupling=coupling,
            prior=prior,
            max_dimension=max_dimension,
            point_mass=point_mass,
            calibrate=calibrate,
        )


class HidalgoDP(Mixture):
    """`Hidalgo` with weights from a Dirichlet process, which infers the number of components.

    The Chinese restaurant process of concentration `alpha` groups the strata, for manifolds, or the
    points, at a scale. The likelihoods, the neighborhood prior and the failure cases are those of
    `Hidalgo`.

    Parameters
    ----------
    X : array-like or Neighbors
        A row for each point.
    alpha : PyMC distribution or float, optional
        The prior on the concentration, by default Gamma(2, rate 4), or a fixed value.
    max_components : int
        The maximum number of occupied components. A warning is issued if the draws often reach it.
    meaning, q, xi, coupling, prior, max_dimension, point_mass, calibrate : optional
        As in `Hidalgo`.
    columns, standardize, metric, period, order, runs, independent, representation, max_points
        As in `Hidalgo`.
    random_seed, n_jobs, memory : optional
        As in `Hidalgo`.

    Attributes
    ----------
    meaning : {"manifold", "scale"}
        The estimand.
    notes : tuple of str
        What was found in the data or done to it, and the reason for `meaning`.
    diagnostics : tuple of Diagnostic
        The same, each with its type and values.

    References
    ----------
    It is the model of :cite:t:`allegra2020` with a Dirichlet process in place of its finite
    weights. The likelihood of manifolds, the default neighborhood prior and the calibration are
    this project's own.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> plane = rng.normal(size=(500, 10)) * (np.arange(10) < 2)
    >>> ball = rng.normal(size=(300, 10)) * (np.arange(10) >= 6) + 8
    >>> model = idb.HidalgoDP(np.vstack([plane, ball]) + rng.normal(0, 0.05, (800, 10)))
    >>> fit = model.sample(200, random_seed=0, progressbar=False)
    >>> model.meaning, idb.manifold_summary(fit)["d"].tolist()
    ('manifold', [2.0, 4.0])
    """

    @show_progress("HidalgoDP")
    def __init__(
        self,
        X: Data,
        *,
        meaning: Meaning | None = None,
        alpha: float | Distribution | None = None,
        max_components: int = 20,
        q: int | None = None,
        xi: float | None = None,
        coupling: float | None = None,
        prior: Distribution | None = None,
        max_dimension: float | None = None,
        point_mass: float = 0.0,
        calibrate: bool = True,
        columns: Literal["auto", "all"] = "auto",
        standardize: bool | None = None,
        metric: MetricName | None = None,
        period: Period | None = None,
        order: PerRow | None = None,
        runs: PerRow | None = None,
        independent: bool = False,
        representation: str | None = None,
        max_points: MaxPoints = None,
        random_seed: RandomSeed = 0,
        n_jobs: int | None = None,
        memory: float | str | None = None,
    ) -> None:
        max_components = check_component_count("max_components", max_components)
        alpha = _parse_alpha(alpha)
        options = PreprocessOptions(
            columns=columns,
            standardize=standardize,
            metric=metric,
            period=period,
            order=order,
            runs=runs,
            independent=independent,
            representation=representation,
            max_points=max_points,
            n_jobs=n_jobs,
            memory=memory,
        )
        self._initialize_model(
            X,
            options,
            random_seed=random_seed,
            meaning=meaning,
            is_dirichlet_process=True,
            n_components=max_components,
            alpha=alpha,
            q=q,
            xi=xi,
            coupling=coupling,
            prior=prior,
            max_dimension=max_dimension,
            point_mass=point_mass,
            calibrate=calibrate,
        )


def _parse_alpha(alpha: float | Distribution | None) -> float | Prior:
    """Return the fixed concentration or the prior that the argument `alpha` specifies."""
    if alpha is None:
        return DEFAULT_ALPHA_PRIOR
    if isinstance(alpha, Real):
        return check_positive("alpha", alpha)
    try:
        return parse_prior(alpha)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "alpha must be a positive number, or a positive continuous distribution with fixed "
            f"parameters, such as pm.Gamma.dist(2, 4); got {alpha!r}."
        ) from error
