"""The interface between a study's priors and its observations.

A study model defines the priors on each stratum's dimension. Its `Strategy` supplies everything
that depends on the estimand: `ManifoldStrategy` for manifolds, and `ScaleStrategy` for a scale.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np
import xarray as xr

from idbayes.core.model import Draws, SampleOptions
from idbayes.core.priors import Prior
from idbayes.core.schema import Variables
from idbayes.studies.estimand import Meaning
from idbayes.studies.likelihood import LogDimensionEstimates
from idbayes.typing import Variable

if TYPE_CHECKING:
    from idbayes.core.nuts import Reparameterization


@dataclass(frozen=True, kw_only=True)
class StudyDesign:
    """The properties of a study model that a strategy depends on.

    Attributes
    ----------
    prior : Prior
        The prior on the dimension.
    stratum_dim : str
        The name of the fit's dimension that indexes the strata: "group", "window" or "stratum".
    has_d_per_stratum : bool
        Whether each entry of the variable `d` belongs to exactly one stratum.
    has_independent_strata : bool
        Whether, in addition, those entries are independent draws from `prior`.
    """

    prior: Prior
    stratum_dim: str
    has_d_per_stratum: bool
    has_independent_strata: bool


class Strategy(Protocol):
    """The observations of a study, as a likelihood for each stratum's dimension."""

    meaning: ClassVar[Meaning]
    # Whether the strata's dimensions may deviate from a regression line.
    has_stratum_scatter: ClassVar[bool]

    @property
    def estimates(self) -> LogDimensionEstimates:
        """Each stratum's estimate of log d from its own data, with its standard error."""

    @property
    def continuous_variable_name(self) -> str:
        """The name of the continuous variable that has the prior: "d" or "d_uncapped"."""

    @property
    def settings(self) -> Mapping[str, int | bool]:
        """The settings that the fit records for this estimand."""

    @property
    def observed_data(self) -> Variables:
        """The variables of the fit's `observed_data` group."""

    @property
    def constant_data(self) -> Variables:
        """The variables that this estimand adds to the fit's `constant_data` group."""

    def compute_log_likelihoods(self, log_d: np.ndarray) -> np.ndarray:
        """Return each stratum's log likelihood. `log_d` has one row, or one for each stratum."""

    def build_total_log_likelihood(self, log_d: Variable) -> Variable:
        """Return their sum as a tensor, whose cost does not grow with the number of points."""

    def compute_pointwise_log_likelihood(self, fit: xr.DataTree, d: np.ndarray) -> xr.Dataset:
        """Return the fit's `log_likelihood` group. `d` has the shape (chain, draw, stratum)."""

    def add_derived_dimension(self, continuous_d: Variable) -> None:
        """Add `d` to the current PyMC model, unless `continuous_d` is already that variable."""

    def build_reparameterizations(self) -> dict[str, Reparameterization]:
        """Return the NUTS reparameterizations of the variables of `add_derived_dimension`."""

    def add_observations(self, d: Variable) -> None:
        """Add the likelihood of each stratum's `d` to the study's own PyMC model."""

    def observe(self, d: Variable, name: str | None) -> Variable:
        """Add the likelihood of each stratum's `d` to a user's PyMC model, and return it."""

    def sample_independent_strata(self, options: SampleOptions) -> Draws:
        """Draw exactly from the posterior of a design that `has_independent_strata`."""

    def check_ratios_are_unbiased(self) -> None:
        """Raise ValueError if the ratios contain noise that was neither matched nor removed."""
