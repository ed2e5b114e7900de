"""The inner count on a lattice, as a PyMC distribution."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from idbayes.discrete.volumes import compute_log_volume_ratio
from idbayes.typing import Tensor, Variable


class LatticeCount:
    """The number of points within `inner_radius` on a lattice, of the `k_outer` within `radius`.

    ``k_inner ~ Binomial(k_outer, V(inner_radius, d) / V(radius, d))``, where V counts the sites
    in a Manhattan ball. The radii are integers or arrays of them, and all parameters broadcast.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    d : float, array or TensorVariable
        The dimension.
    k_outer : int or array
        The number of other points in each outer ball.
    radius : int or array
        The outer radius.
    inner_radius : int or array
        The inner radius.
    distinct : bool
        Exclude the center's site, for data that cannot contain duplicate rows.

    References
    ----------
    The distribution is that of :cite:t:`macocco2023`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> with pm.Model():
    ...     d = pm.Gamma("d", 2, 0.1)
    ...     radii = {"radius": 4, "inner_radius": 2}
    ...     k = idb.LatticeCount("k_inner", d, k_outer=[9, 12], observed=[3, 4], **radii)
    """

    def __new__(
        cls,
        name: str,
        d: Tensor,
        *,
        k_outer: Tensor,
        radius: ArrayLike,
        inner_radius: ArrayLike,
        distinct: bool = False,
        **kwargs: Any,
    ) -> Any:
        p = _build_volume_ratio(d, inner_radius, radius, distinct)
        return pm.Binomial(name, k_outer, p, **kwargs)

    @classmethod
    def dist(
        cls,
        d: Tensor,
        *,
        k_outer: Tensor,
        radius: ArrayLike,
        inner_radius: ArrayLike,
        distinct: bool = False,
        **kwargs: Any,
    ) -> Variable:
        p = _build_volume_ratio(d, inner_radius, radius, distinct)
        return pm.Binomial.dist(k_outer, p, **kwargs)


def _build_volume_ratio(
    d: Tensor, inner_radius: ArrayLike, radius: ArrayLike, distinct: bool
) -> Variable:
    """Return V(`inner_radius`, `d`) / V(`radius`, `d`), after checking the radii."""
    inner_radii = np.asarray(inner_radius)
    outer_radii = np.asarray(radius)
    min_radius = 1 if distinct else 0
    is_integer = inner_radii.dtype.kind in "iu" and outer_radii.dtype.kind in "iu"
    if not is_integer or not ((min_radius <= inner_radii) & (inner_radii < outer_radii)).all():
        raise ValueError(
            f"The radii must be fixed integers with {min_radius} <= inner_radius < radius; got "
            f"inner_radius={inner_radius!r} and radius={radius!r}."
        )
    dimension = pt.as_tensor(d).astype("float64")
    log_p = compute_log_volume_ratio(inner_radii, outer_radii, dimension, distinct=distinct, xp=pt)
    return pt.exp(log_p)
