"""`Regression`: the dimension as a function of covariates."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from idbayes.core import schema
from idbayes.core.priors import parse_prior
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.options import MaxPoints, PreprocessOptions
from idbayes.studies.effects import EffectTerm
from idbayes.studies.estimand import Estimand, Meaning
from idbayes.studies.grouped import StudyModel
from idbayes.studies.matching import GroupMatcher
from idbayes.studies.splitting import GroupedTable
from idbayes.studies.strata import build_strata
from idbayes.typing import Covariates, Data, Distribution, Period, PerRow, Variable
from idbayes.validation.parameters import RandomSeed
from idbayes.validation.progress import show_progress
from idbayes.validation.row_metadata import get_named_covariates


class Regression(StudyModel):
    """The dimension against covariates: ``log d_stratum = log d + (x - mean x) @ slope``.

    The rows are split into `strata` with similar covariates, and x is a stratum's mean. The strata
    are compared as in `Groups`: as manifolds if each shows one, and otherwise at one scale.
    Manifolds may scatter about the line, since their dimensions are integers.

    So `d` is the dimension at the covariates' means, and one unit of a covariate multiplies it by
    ``exp(slope)``. Each slope's prior is normal, with a standard deviation of 1 over its
    covariate's. Plot a fit with `plot_regression`.

    Parameters
    ----------
    X : array-like, table, AnnData, Prepared or Neighbors
        A row for each point.
    covariates : DataFrame, dict, array, or names of columns of X
        A category has a slope for each level but its first.
    subjects : array-like or str, optional
        Each row's subject, or the column that holds it. Each subject has a dimension of its own,
        and a slope of its own on covariates that vary within it. `slope` is the population's.
    meaning, n1, n2, prior, calibrate, random_seed, n_jobs, memory : optional
        As in `Groups`.
    columns, standardize, metric, period, order, runs, independent, representation, max_points
        As in `prepare`.

    References
    ----------
    This model is this project's own. At a scale, each stratum has the likelihood of
    :cite:t:`denti2022`.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> spheres = [idb.datasets.sphere(400, d=2**i, n_columns=5, random_seed=i) for i in range(3)]
    >>> X = np.vstack([sphere.X + 3 * i for i, sphere in enumerate(spheres)])
    >>> fit = idb.Regression(X, covariates={"dose": np.repeat([0, 1, 2], 400)}).sample(200)
    >>> round(float(np.exp(fit.posterior["slope"]).median()))
    2
    """

    _group_dim = "group"

    @show_progress("Regression")
    def __init__(
        self,
        X: Data,
        *,
        covariates: Covariates,
        subjects: PerRow | None = None,
        meaning: Meaning | None = None,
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
        estimand = Estimand.from_arguments(meaning=meaning, n1=n1, n2=n2, calibrate=calibrate)
        parsed_prior = parse_prior(prior)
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
        named_covariates = get_named_covariates(covariates)
        if not named_covariates:
            raise ValueError("covariates must hold at least one column.")

        matcher = GroupMatcher(estimand=estimand, options=options)
        rng = np.random.default_rng(random_seed)
        metadata_keys = [subjects, *named_covariates.values()]
        single_group = GroupedTable.from_labels(
            X, by=None, metadata_keys=metadata_keys, options=options, rng=rng
        )
        study, strata = build_strata(
            single_group, subjects=subjects, covariates=named_covariates, matcher=matcher, rng=rng
        )
        matcher.search_samples(study.samples)
        self._set_study_fields(
            names=np.array(["all"], dtype=object),
            study=study,
            strata=strata,
            matcher=matcher,
            prior=parsed_prior,
            settings={},
        )

    def _add_group_dimensions(self, name: str) -> tuple[Variable, list[EffectTerm]]:
        d = self.prior.to_pymc(name)
        intercept = np.ones((self._strata.count, 1))
        return d, [EffectTerm.from_dimension(d, intercept, self.prior)]

    @property
    def _size_description(self) -> str:
        return f"{self.rows.n_points:,} points on {self._coords['covariate'].tolist()}"

    @property
    def _coords(self) -> Mapping[str, Any]:
        return self._strata.coords

    @property
    def _constants(self) -> schema.Variables:
        constants = dict(super()._constants)
        del constants["group_of_point"]  # A regression has no groups.
        return constants
