"""`Groups`: a dimension for each of several data sets, estimated so that they are comparable."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from idbayes.core import grid
from idbayes.core.model import Draws, SampleOptions
from idbayes.core.priors import parse_prior
from idbayes.core.scalar_model import compute_log_prior, sample_from_grid
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.options import MaxPoints, PreprocessOptions
from idbayes.ratios.family import ratio_family
from idbayes.studies.effects import MAIN_EFFECT_STD_PRIOR, EffectTerm, HierarchicalScale
from idbayes.studies.estimand import Estimand, Meaning
from idbayes.studies.group_input import search_groups, search_paired_groups
from idbayes.studies.grouped import StudyModel
from idbayes.studies.matching import GroupMatcher
from idbayes.typing import Covariates, DataSets, Distribution, Period, PerRow, Variable
from idbayes.validation.alignment import align_to_rows
from idbayes.validation.containers import has_row_labels
from idbayes.validation.labels import convert_to_coordinate
from idbayes.validation.parameters import RandomSeed
from idbayes.validation.progress import show_progress

if TYPE_CHECKING:
    import bambi

POOLING_MODES = ("none", "partial", "complete")


class Groups(StudyModel):
    """A dimension for each group: cases and controls, a network's layers, or many point clouds.

    If every group shows a manifold, each has `Debiased`'s likelihood, and the manifolds are
    compared. Otherwise each has `GRIDE`'s, and they are compared at a scale, after size matching,
    noise matching and denoising. `meaning` records which. Summarize a fit with `contrast`,
    `dimension_by_group` and `plot_groups`.

    With subjects or covariates, neighbors are searched within `strata`, and::

        log d_stratum = log d[group] + subject_effect + (x - mean x) @ slope

    A subject that is measured in several groups, or at several values of a covariate, also has a
    response of its own to each. So `d` is the population's, at the covariates' means.

    Parameters
    ----------
    X : dict, list, iterator or 3-d array of data sets; or one data set, with `by`
        Each is anything that `TwoNN` takes.
    by : array-like, str or list of str, optional
        Each row's group, or the columns that hold it.
    subjects : array-like or str, optional
        Each row's subject, or the column that holds it. A name that recurs in another group is the
        same subject. For separate data sets, concatenate the values in the order of the groups.
    covariates : DataFrame, dict, array, or names of columns, optional
        The variables to adjust for, as in `Regression`.
    meaning : {"manifold", "scale"}, optional
        The estimand. It is "scale" if you choose `n1`, `n2`, `match` or
        ``calibrate=False``, and by default for over 50 groups of under 300 rows.
    paired : bool
        Whether the groups are the same rows, represented in several ways. At a scale, their errors
        are then correlated, to the extent that the same rows influence them. The groups are loaded
        one at a time.
    match : bool or int, optional
        The dimension at a scale depends on the number of points. So each point's neighbors are
        searched in a subsample with the size of the smallest group, or with this size, and the
        result is averaged over the subsamples. False matches neither size nor noise.
    pooling : {"none", "partial", "complete"}
        With "partial", ``log d ~ Normal(log center, spread)``, so that small groups are shrunk
        towards the others. "complete" gives all groups one dimension, for `compare`.
    n1, n2 : int, optional
        The neighbor orders, by default 2 and 4. With 1 and 2 it is TwoNN.
    prior : PyMC distribution, optional
        On each dimension or, with partial pooling, on their `center`.
    calibrate : bool
        False gives plain GRIDE on each group, with no calibration weight and no matching.
    columns, standardize, metric, period, order, runs, independent, representation, max_points
        As in `prepare`, and `max_points` is for each group and subject. Groups with the same
        columns are preprocessed together, so that they share their column scaling.
    random_seed : int or Generator, optional
        For the preprocessing. The matching does not depend on it.
    n_jobs, memory : optional
        The threads and the memory budget of the searches, as in `Neighbors`.

    Attributes
    ----------
    meaning : {"manifold", "scale"}
        The estimand.
    names : ndarray
        The group names.
    strata : DataFrame
        The sets of rows that were searched separately.
    noise_share : float
        The fraction of the variance that was removed as noise, at a scale.
    notes : tuple of str
        What was found in the data, or done to it.
    diagnostics : tuple of Diagnostic
        The same, each with its type and values.

    References
    ----------
    This model is this project's own. At a scale, each group has the likelihood of
    :cite:t:`denti2022`.

    Examples
    --------
    >>> import idbayes as idb
    >>> A, B = (idb.datasets.sphere(n, d=d, random_seed=0).X for n, d in [(300, 3), (900, 2)])
    >>> fit = idb.Groups({"cases": A, "controls": B}).sample()
    >>> result = idb.contrast(fit, "cases", "controls")
    >>> result.difference, result.meaning
    (1.0, 'manifold')
    """

    _group_dim = "group"

    @show_progress("Groups")
    def __init__(
        self,
        X: DataSets,
        *,
        by: PerRow | None = None,
        subjects: PerRow | None = None,
        covariates: Covariates | None = None,
        meaning: Meaning | None = None,
        paired: bool = False,
        match: bool | int | None = None,
        pooling: Literal["none", "partial", "complete"] = "none",
        n1: int | None = None,
        n2: int | None = None,
        prior: Distribution | None = None,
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
        estimand = Estimand.from_arguments(
            meaning=meaning, n1=n1, n2=n2, calibrate=calibrate, match=match
        )
        parsed_prior = parse_prior(prior)
        if pooling not in POOLING_MODES:
            raise ValueError(f"pooling must be one of {', '.join(POOLING_MODES)}; got {pooling!r}.")
        has_row_keys = by is not None or subjects is not None or covariates is not None
        has_explicit_size = not isinstance(estimand.match, bool)
        if paired and (has_row_keys or pooling != "none" or has_explicit_size):
            raise ValueError(
                "paired=True takes a dict, a list or a 3-d array of data sets with the same rows, "
                "and no by, pooling, match, subjects or covariates."
            )
        options = PreprocessOptions(
            columns=columns,
            standardize=standardize,
            metric=metric,
            period=period,
            order=order,
            runs=runs,
            independent=independent or not calibrate,
            representation=representation,
            max_points=max_points,
            n_jobs=n_jobs,
            memory=memory,
        )
        matcher = GroupMatcher(estimand=estimand, options=options, paired=paired)
        rng = np.random.default_rng(random_seed)
        if paired:
            groups = search_paired_groups(X, matcher=matcher, rng=rng)
        else:
            groups = search_groups(
                X, by=by, subjects=subjects, covariates=covariates, matcher=matcher, rng=rng
            )

        names = pd.Index(groups.names, tupleize_cols=False)
        self._set_study_fields(
            names=names.to_numpy() if names.dtype == bool else convert_to_coordinate(names),
            study=groups.study,
            strata=groups.strata,
            matcher=matcher,
            prior=parsed_prior,
            settings={"paired": paired, "match": estimand.match, "pooling": pooling},
        )

    def to_bambi(self, formula: str, data: pd.DataFrame, **options: Any) -> bambi.Model:
        """Return a `bambi.Model` of these ratios, with their calibration weights.

        The linear predictor is log d. Ratios give a dimension at a scale, whatever this model's
        `meaning` is.

        Parameters
        ----------
        formula : str
            A formula for the response "ratio", such as ``"ratio ~ dose + (1|subject)"``.
        data : DataFrame
            The formula's other columns, with a row for each input row.
        **options
            Passed to `bambi.Model`.
        """
        import bambi

        if self.settings["paired"]:
            raise ValueError(
                "Bambi cannot model the correlated errors of groups with paired=True. Use observe."
            )
        self.strategy.check_ratios_are_unbiased()

        row_numbers = pd.Series(range(len(data)), index=data.index)
        has_labels = has_row_labels(self.rows)
        aligned_rows = align_to_rows(row_numbers, self.rows.labels, "data", has_labels=has_labels)
        ratios = self.likelihood.ratios
        point_of_row = self.rows.point_of_row
        table = data.iloc[aligned_rows].assign(ratio=ratios.observed[point_of_row])

        # The rows that were merged into one point divide its weight equally.
        point_weights = self.likelihood.w[self.likelihood.group]
        row_weights = (point_weights / np.bincount(point_of_row))[point_of_row]
        family = ratio_family(row_weights, n1=ratios.n1, n2=ratios.n2)
        return bambi.Model(formula, table, family=family, **options)

    def _add_group_dimensions(self, name: str) -> tuple[Variable, list[EffectTerm]]:
        import pymc as pm

        stratum_count = self._strata.count
        intercept = np.ones((stratum_count, 1))
        group_indicators = sparse.coo_array(
            (np.ones(stratum_count), (np.arange(stratum_count), self._strata.group_indices))
        )
        if self.settings["pooling"] == "complete":
            d = self.prior.to_pymc(name)
            return d, [EffectTerm.from_dimension(d, intercept, self.prior)]
        if self.settings["pooling"] == "none":
            d = self.prior.to_pymc(name, dims="group")
            return d, [EffectTerm.from_dimension(d, group_indicators, self.prior)]

        center = self.prior.to_pymc("center")
        log_d_std = MAIN_EFFECT_STD_PRIOR.to_pymc("spread")
        log_center = pm.math.log(center)
        d = pm.LogNormal(name, log_center, log_d_std, dims="group")
        group_term = EffectTerm(
            variable=d,
            design=group_indicators,
            prior_mean=log_center,
            is_positive=True,
            scale=HierarchicalScale(variable=log_d_std, prior=MAIN_EFFECT_STD_PRIOR),
        )
        return d, [EffectTerm.from_dimension(center, intercept, self.prior), group_term]

    def _sample_posterior(self, run: SampleOptions) -> Draws:
        if not self._has_exact_sampler:
            return super()._sample_posterior(run)
        if self.settings["pooling"] == "complete":
            return sample_from_grid(self._compute_pooled_posterior(), run)
        return self.strategy.sample_independent_strata(run)

    def _compute_log_prior(self, fit: xr.DataTree) -> xr.Dataset:
        if not self._has_exact_sampler:
            return super()._compute_log_prior(fit)
        return compute_log_prior(fit, self.prior, self.strategy.continuous_variable_name)

    @property
    def _has_exact_sampler(self) -> bool:
        return self._strata.is_one_per_group and self.settings["pooling"] != "partial"

    def _compute_pooled_posterior(self) -> grid.Grid:
        """Return the posterior of one dimension that all the groups share."""

        def compute_log_density(d: np.ndarray) -> np.ndarray:
            log_likelihoods = self.strategy.compute_log_likelihoods(np.log(d)[None])
            return log_likelihoods.sum(axis=0) + self.prior.log_density(d)

        return grid.refine_grid(compute_log_density, self.prior.support_point)
