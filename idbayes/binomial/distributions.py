"""The inner count as a PyMC distribution: a binomial whose probability depends on d."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from idbayes.typing import Tensor, Variable


class BallCount:
    """The number of points within `tau` times a ball's radius, of the `k_outer` in the ball.

    ``k_inner ~ Binomial(k_outer, tau^d)``. All parameters broadcast. Counts around nearby points
    are dependent, so follow it with `weight_likelihood` and `binomial_weight`.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    d : float, array or TensorVariable
        The dimension.
    k_outer : int or array
        The number of other points in each outer ball.
    tau : float or array
        The inner radius over the outer.

    References
    ----------
    The distribution is that of :cite:t:`dinoia2026`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> neighbors = idb.Neighbors(idb.datasets.swiss_roll(500, random_seed=0).X)
    >>> k_inner = neighbors.counts(1.5)
    >>> k_outer = neighbors.counts(3.0)
    >>> with pm.Model():
    ...     d = pm.Gamma("d", 2, 0.1)
    ...     k = idb.BallCount("k_inner", d, k_outer=k_outer, tau=0.5, observed=k_inner)
    ...     term = idb.weight_likelihood(k, idb.binomial_weight(k_inner, k_outer))
    """

    def __new__(cls, name: str, d: Tensor, *, k_outer: Tensor, tau: Tensor, **kwargs: Any) -> Any:
        return pm.Binomial(name, k_outer, _build_volume_ratio(d, tau), **kwargs)

    @classmethod
    def dist(cls, d: Tensor, *, k_outer: Tensor, tau: Tensor, **kwargs: Any) -> Variable:
        return pm.Binomial.dist(k_outer, _build_volume_ratio(d, tau), **kwargs)


def _build_volume_ratio(d: Tensor, tau: Any) -> Variable:
    """Return tau^d, after checking `tau` if it is numeric."""
    if not isinstance(tau, pt.TensorVariable):
        is_valid = np.greater(tau, 0) & np.less(tau, 1)
        if not is_valid.all():
            raise ValueError(f"tau must lie between 0 and 1; got {tau!r}.")
    return pt.as_tensor(tau).astype("float64") ** d
