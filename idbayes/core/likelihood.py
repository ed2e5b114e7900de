"""The interface of a likelihood for a single dimension."""

from typing import Any, Protocol

import numpy as np

from idbayes.core import schema
from idbayes.typing import Variable


class Likelihood(Protocol):
    """The likelihood of d, given one observation for each point."""

    @property
    def name(self) -> str:
        """The name of the observed variable."""

    @property
    def observed(self) -> np.ndarray:
        """The observation of each point."""

    @property
    def constants(self) -> schema.Variables:
        """The values, besides the observations, that summaries of the fit need."""

    @property
    def informative_indices(self) -> np.ndarray:
        """The indices of the points whose likelihood depends on d. ArviZ cannot score the rest."""

    def compute_pointwise(self, d: np.ndarray) -> np.ndarray:
        """Return log likelihoods of shape (n_draws, n_points), for `d` of shape (n_draws, 1)."""

    def compute_total(self, d: np.ndarray) -> np.ndarray:
        """Return the total log likelihood, up to a constant, at about 1,000 values `d`."""

    def observe(self, d: Any, name: str, dims: str | None) -> Variable:
        """Add the observed variable to the current PyMC model. `dims` labels all the points."""
