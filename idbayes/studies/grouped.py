"""`StudyModel`: the base class of `Groups`, `Regression` and `Drift`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core import schema
from idbayes.core.model import Model
from idbayes.core.priors import Prior
from idbayes.diagnostics import Diagnostic, format_notes
from idbayes.exceptions import warn_each
from idbayes.studies.effects import EffectTerm, add_stratum_effects
from idbayes.studies.estimand import Meaning
from idbayes.studies.likelihood import GroupLikelihood
from idbayes.studies.manifold_strategy import ManifoldStrategy
from idbayes.studies.matching import GroupMatcher
from idbayes.studies.samples import StudySamples
from idbayes.studies.scale_strategy import ScaleStrategy
from idbayes.studies.strata import Strata
from idbayes.studies.strategy import Strategy, StudyDesign
from idbayes.typing import Tensor, Variable

if TYPE_CHECKING:
    import pymc as pm

    from idbayes.core.nuts import Reparameterization


class StudyModel(Model):
    """A model with a dimension for each stratum.

    A subclass calls `_set_study_fields` in its constructor, and defines its priors in
    `_add_group_dimensions`. Everything that depends on `meaning` is delegated to `strategy`.
    """

    _group_dim: ClassVar[str]  # The name of the fit's dimension that `names` labels.

    names: np.ndarray
    strategy: Strategy
    # The ratios are kept under either strategy, because they map each point to its stratum.
    likelihood: GroupLikelihood
    covariates: pd.DataFrame | None  # A row for each point.
    noise_share: float
    diagnostics: tuple[Diagnostic, ...]
    _strata: Strata

    @property
    def meaning(self) -> Meaning:
        """The estimand: "manifold" or "scale"."""
        return self.strategy.meaning

    @property
    def notes(self) -> tuple[str, ...]:
        """The text of each of the `diagnostics`: what was found in the data, or done to it."""
        return format_notes(self.diagnostics)

    @property
    def strata(self) -> pd.DataFrame:
        """The sets of rows that were searched separately, with subjects and mean covariates."""
        return self._strata.to_frame(self.names).assign(size=np.bincount(self.likelihood.group))

    def observe(self, d: Tensor, *, name: str | None = None) -> Variable:
        """Add these observations, calibrated, to the current PyMC model, under your own `d`.

        The resulting trace can be ranked against this model's fit with `compare`.

        Parameters
        ----------
        d : tensor or array-like
            One dimension, or one for each of the `strata`. Without subjects or covariates, the
            strata are the groups in `names`.
        name : str, optional
            The name of the observed variable. By default it is "mu" at a scale, and "log_reading"
            for manifolds.

        Returns
        -------
        TensorVariable
            The observed variable.
        """
        import pytensor.tensor as pt

        stratum_d = pt.as_tensor(d).astype("float64") * np.ones(self._strata.count)
        return self.strategy.observe(stratum_d, name)

    def _set_study_fields(
        self,
        *,
        names: np.ndarray,
        study: StudySamples,
        strata: Strata,
        matcher: GroupMatcher,
        prior: Prior,
        settings: Mapping[str, Any],
    ) -> None:
        """Finish the matching, select the strategy, set the fields, and issue the warnings.

        Parameters
        ----------
        names : ndarray
            The coordinate of `_group_dim`.
        study : StudySamples
            A sample for each stratum, which `matcher` has searched.
        strata : Strata
        matcher : GroupMatcher
        prior : Prior
        settings : dict
            The subclass's own settings, which the fit records.
        """
        diagnostics = matcher.finalize(study)
        estimand = matcher.estimand
        likelihood = GroupLikelihood.from_samples(
            study, orders=estimand.orders, calibrate=estimand.calibrate, paired=matcher.paired
        )
        pooling = settings.get("pooling")
        design = StudyDesign(
            prior=prior,
            stratum_dim=self._group_dim if strata.is_one_per_group else "stratum",
            has_d_per_stratum=strata.is_one_per_group and pooling != "complete",
            has_independent_strata=strata.is_one_per_group and pooling == "none",
        )
        strategy = _select_strategy(matcher, likelihood, design)

        point_covariates = None
        if strata.row_covariates is not None:
            point_rows = likelihood.rows.row_of_point
            point_covariates = strata.row_covariates.iloc[point_rows].reset_index(drop=True)
        self._set_fields(
            names=names,
            strategy=strategy,
            likelihood=likelihood,
            covariates=point_covariates,
            noise_share=matcher.noise_fraction,
            rows=likelihood.rows,
            diagnostics=diagnostics,
            prior=prior,
            settings={"meaning": strategy.meaning, **strategy.settings, **settings},
            _strata=replace(strata, row_covariates=None),
        )
        warn_each(diagnostics)

    def _add_group_dimensions(self, name: str) -> tuple[Variable, list[EffectTerm]]:
        """Add the variable `name`, a scalar or one for each group, to the current PyMC model.

        Return that variable, and the terms that sum to its logarithm.
        """
        raise NotImplementedError

    def _add_stratum_dimensions(self) -> tuple[Variable, list[EffectTerm]]:
        """Add all the priors. Return each stratum's d, and the terms that sum to its logarithm."""
        import pymc as pm
        from pytensor import shared

        d, terms = self._add_group_dimensions(self.strategy.continuous_variable_name)
        self.strategy.add_derived_dimension(d)
        group_d = d * shared(np.ones(len(self.names)))
        stratum_d = group_d[shared(self._strata.group_indices)]
        if self._strata.is_one_per_group:
            return stratum_d, terms

        log_effects, stratum_terms = add_stratum_effects(
            self._strata, self.covariates, has_scatter=self.strategy.has_stratum_scatter
        )
        stratum_d = stratum_d * pm.math.exp(log_effects)
        return pm.Deterministic("d_stratum", stratum_d, dims="stratum"), terms + stratum_terms

    def _build_model(self) -> None:
        stratum_d, _ = self._add_stratum_dimensions()
        self.strategy.add_observations(stratum_d)

    def _build_nuts_model(self) -> tuple[pm.Model, dict[str, Reparameterization]]:
        """Return a model that summarizes each stratum's likelihood, and its reparameterization."""
        import pymc as pm

        from idbayes.studies.reparameterization import build_reparameterizations

        with pm.Model(coords=self._coords) as model:
            stratum_d, terms = self._add_stratum_dimensions()
            log_likelihood = self.strategy.build_total_log_likelihood(pm.math.log(stratum_d))
            pm.Potential("observations", log_likelihood)
        reparameterizations = build_reparameterizations(self.strategy.estimates, terms)
        return model, reparameterizations | self.strategy.build_reparameterizations()

    def _compute_log_likelihood(self, fit: xr.DataTree) -> xr.Dataset:
        name = "d_stratum"
        if self._strata.is_one_per_group:
            name = self.strategy.continuous_variable_name
        draws = schema.get_draws(fit, name)
        stratum_d = np.broadcast_to(np.atleast_3d(draws), (*draws.shape[:2], self._strata.count))
        return self.strategy.compute_pointwise_log_likelihood(fit, stratum_d)

    @property
    def _size_description(self) -> str:
        return f"{super()._size_description} in {len(self.names):,} {self._group_dim}s"

    @property
    def _coords(self) -> Mapping[str, Any]:
        return {self._group_dim: self.names, **self._strata.coords}

    @property
    def _observed(self) -> schema.Variables:
        return self.strategy.observed_data

    @property
    def _constants(self) -> schema.Variables:
        strata = self._strata
        stratum_of_point = self.likelihood.group
        constants = dict(self.strategy.constant_data)
        constants["group_of_point"] = (("point",), strata.group_indices[stratum_of_point])
        if not strata.is_one_per_group:
            constants["stratum_of_point"] = (("point",), stratum_of_point)
        if strata.subjects is not None:
            constants["subject_of_stratum"] = (("stratum",), strata.subjects.codes.astype(np.intp))
        if self.covariates is not None:
            constants["covariates"] = (("point", "covariate"), self.covariates.to_numpy())
        return constants


def _select_strategy(
    matcher: GroupMatcher, likelihood: GroupLikelihood, design: StudyDesign
) -> Strategy:
    """Return the manifold strategy if `matcher` fitted every manifold, or else the scale's."""
    if matcher.manifolds is None:
        return ScaleStrategy(
            likelihood=likelihood,
            design=design,
            calibrate=matcher.estimand.calibrate,
            noise_fraction=matcher.noise_fraction,
        )
    return ManifoldStrategy(
        manifolds=matcher.manifolds,
        design=design,
        point_counts=np.bincount(likelihood.group),
        paired=matcher.paired,
    )
