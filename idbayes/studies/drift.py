"""`Drift`: a dimension that changes over time."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from idbayes.core.priors import GammaPrior, parse_prior
from idbayes.core.schema import Variables
from idbayes.neighbors.metrics import MetricName
from idbayes.preprocessing.options import MaxPoints, PreprocessOptions
from idbayes.preprocessing.prepared_data import prepare_data
from idbayes.studies.effects import EffectTerm, HierarchicalScale
from idbayes.studies.estimand import Estimand, Meaning
from idbayes.studies.grouped import StudyModel
from idbayes.studies.matching import GroupMatcher
from idbayes.studies.splitting import STUDY_STEPS, is_searched, split_prepared_data
from idbayes.studies.strata import Strata
from idbayes.studies.windows import Windows, read_row_times
from idbayes.typing import Data, Distribution, Period, PerRow, Variable
from idbayes.validation.parameters import RandomSeed
from idbayes.validation.progress import show_progress

# The prior on the standard deviation of the change in log d over the mean time step.
STEP_STD_PRIOR = GammaPrior(2, 10)


class Drift(StudyModel):
    """A dimension that changes over time: log d follows a random walk from one window to the next.

    The windows hold about equally many points, and are compared as in `Groups`: as manifolds if
    each shows one, and otherwise at one scale. Rows with equal times share a window. The posterior
    has `d` for each `window`, labelled by its median time, and the random walk's standard deviation
    `step`. Plot it with `plot_drift`, and compare windows with `contrast`.

    Parameters
    ----------
    X : array-like, table, AnnData, Prepared or Neighbors
        A row for each point.
    time : array-like or str, optional
        Each row's time, as numbers or dates, or the column that holds it. By default, a table's
        own dates or times, in a column or in its index, or else the row's index.
    n_windows : int, optional
        By default 12, or as many as have 100 points each.
    prior : PyMC distribution, optional
        On the dimension in the first window.
    meaning, n1, n2, calibrate, random_seed, n_jobs, memory : optional
        As in `Groups`.
    columns, standardize, metric, period, order, runs, independent, representation, max_points
        As in `prepare`.

    References
    ----------
    This model is this project's own. At a scale, each window has the likelihood of
    :cite:t:`denti2022`.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> X = np.vstack([idb.datasets.sphere(600, d=d, n_columns=4, random_seed=d).X for d in (1, 3)])
    >>> d = idb.Drift(X, n_windows=4).sample(random_seed=0).posterior["d"]
    >>> d.median(["chain", "draw"]).values.round().tolist()
    [1.0, 1.0, 3.0, 3.0]
    """

    _group_dim = "window"
    _relative_time_steps: np.ndarray  # Between successive windows, divided by their mean.
    _window_constants: Variables

    @show_progress("Drift")
    def __init__(
        self,
        X: Data,
        *,
        time: PerRow | None = None,
        n_windows: int | None = None,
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
        rng = np.random.default_rng(random_seed)
        if is_searched(X):
            prepared = prepare_data(X, options, rng)
            row_times = read_row_times(prepared.table, time)
        else:
            table = options.read_table(X, [time])
            row_times = read_row_times(table, time)
            if order is None and row_times is not None:
                options = replace(options, order=row_times.array)
            prepared = prepare_data(table, options, rng, k=estimand.outer_order, steps=STUDY_STEPS)
        if row_times is None:
            row_times = pd.Series(range(prepared.table.row_count))

        windows = Windows.from_times(
            row_times, point_rows=prepared.rows.row_of_point, n_windows=n_windows
        )
        window_count = len(windows.median_times)
        study = split_prepared_data(prepared, range(window_count), windows.window_of_row)
        matcher = GroupMatcher(estimand=estimand, options=options)
        matcher.search_samples(study.samples)

        time_steps = np.diff(windows.median_times)
        self._set_fields(
            _relative_time_steps=time_steps / time_steps.mean(),
            _window_constants=windows.constants,
        )
        self._set_study_fields(
            names=windows.median_times,
            study=study,
            strata=Strata.from_group_count(window_count),
            matcher=matcher,
            prior=parsed_prior,
            settings={},
        )

    @property
    def _constants(self) -> Variables:
        return {**super()._constants, **self._window_constants}

    def _add_group_dimensions(self, name: str) -> tuple[Variable, list[EffectTerm]]:
        import pymc as pm
        from pytensor import shared

        start = self.prior.to_pymc("start")
        step_std = STEP_STD_PRIOR.to_pymc("step")
        relative_stds = self._relative_time_steps**0.5
        changes = pm.Normal("change", 0, step_std * shared(relative_stds))
        log_d = pm.math.log(start) + pm.math.concatenate([np.zeros(1), changes.cumsum()])
        d = pm.Deterministic(name, pm.math.exp(log_d), dims="window")

        window_count = len(self.names)
        start_term = EffectTerm.from_dimension(start, np.ones((window_count, 1)), self.prior)
        change_term = EffectTerm(
            variable=changes,
            design=np.tri(window_count, window_count - 1, -1),  # The sum of the earlier changes.
            prior_std=relative_stds,
            scale=HierarchicalScale(variable=step_std, prior=STEP_STD_PRIOR),
        )
        return d, [start_term, change_term]
