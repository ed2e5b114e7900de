"""`StrataLikelihood`: what the strata of a data set imply about the labels and the dimensions."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from idbayes.core.schema import Variables, get_group


@dataclass(frozen=True, eq=False)
class StrataLikelihood:
    """The likelihood of a mixture whose components are the strata.

    Its logarithm is ``sum_i log_membership[i, z_i] + sum_k stratum_log_likelihood[k, d_k - 1]``.
    The term of stratum k is divided equally among the points that were assigned to k, so that the
    whole is a sum over the points.

    Attributes
    ----------
    observed : ndarray of shape (n_points,)
        The stratum to which each point was assigned. Every stratum has a point.
    log_membership : ndarray of shape (n_points, n_strata)
        As in `Stratification`.
    stratum_log_likelihood : ndarray of shape (n_strata, n_coordinates)
        Each stratum's log likelihood of d = 1, 2, ...
    """

    observed: np.ndarray
    log_membership: np.ndarray
    stratum_log_likelihood: np.ndarray
    name: ClassVar[str] = "assigned_stratum"

    @classmethod
    def from_fit(cls, fit: xr.DataTree) -> StrataLikelihood:
        """Return the likelihood that `fit` records."""
        constants = get_group(fit, "constant_data")
        return cls(
            observed=get_group(fit, "observed_data")[cls.name].values,
            log_membership=constants["log_membership"].values,
            stratum_log_likelihood=constants["stratum_log_likelihood"].values,
        )

    @property
    def constants(self) -> Variables:
        """The variables from which `from_fit` restores this likelihood."""
        return {
            "log_membership": (("point", "component"), self.log_membership),
            "stratum_log_likelihood": (("component", "dimension"), self.stratum_log_likelihood),
        }

    @property
    def stratum_count(self) -> int:
        return len(self.stratum_log_likelihood)

    @property
    def sizes(self) -> np.ndarray:
        """The number of points that were assigned to each stratum."""
        return np.bincount(self.observed)

    def compute_pointwise(self, z: Any, d: Any, as_array: Any = np.asarray) -> Any:
        """Return each point's log likelihood, given the labels `z` and the strata's dimensions `d`.

        For tensors, `as_array` is `pytensor.tensor.as_tensor`.
        """
        membership_terms = as_array(self.log_membership)[np.arange(len(self.observed)), z]
        return membership_terms + self._compute_dimension_terms(d, as_array)

    def compute_label_log_likelihood(self, d: np.ndarray) -> np.ndarray:
        """Return `compute_pointwise` with a column for each value of a point's label."""
        return self.log_membership + self._compute_dimension_terms(d, np.asarray)[:, None]

    def _compute_dimension_terms(self, d: Any, as_array: Any) -> Any:
        strata = np.arange(self.stratum_count)
        stratum_terms = as_array(self.stratum_log_likelihood)[strata, d.astype("int64") - 1]
        return (stratum_terms / self.sizes)[self.observed]
