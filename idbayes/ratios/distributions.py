"""The distance ratio as a PyMC distribution."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import Continuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import implicit_size_from_params, rv_size_is_none
from pymc.distributions.transforms import Interval, _default_transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor.random.utils import normalize_size_param

from idbayes.ratios import density
from idbayes.typing import Tensor, Variable


class GeneralizedRatioRV(SymbolicRandomVariable):
    """The random variable of `GeneralizedRatio`, as a transformed Beta draw."""

    name = "generalized_ratio"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    _print_name = ("GeneralizedRatio", "\\operatorname{GeneralizedRatio}")

    @classmethod
    def rv_op(cls, d: Any, n1: Any, n2: Any, *, size: Any = None, rng: Any = None) -> Any:
        d = pt.as_tensor(d)
        n1 = pt.as_tensor(n1)
        n2 = pt.as_tensor(n2)
        rng = normalize_rng_param(rng)
        size = normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(d, n1, n2, ndims_params=cls.ndims_params)
        next_rng, volume_ratio = pt.random.beta(
            n1, n2 - n1, size=size, rng=rng, return_next_rng=True
        )
        # A d below 0.01 gives ratios that overflow a float64.
        mu = pt.minimum(volume_ratio ** (-1 / d), np.finfo(float).max)
        op = cls(inputs=[rng, size, d, n1, n2], outputs=[next_rng, mu])
        return op(rng, size, d, n1, n2)


class GeneralizedRatio(Continuous):
    r"""The ratio of a point's distances to its neighbors `n2` and `n1`, in dimension `d`.

    .. math:: f(\mu) = \frac{d (\mu^d - 1)^{n_2 - n_1 - 1}}{\mu^{d (n_2 - 1) + 1} B(n_2 - n_1, n_1)}

    for :math:`\mu \ge 1`. At the default orders it is Pareto(1, d). All parameters broadcast.
    Ratios of neighboring points are dependent, so follow it with `weight_likelihood`.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    d : float, array or TensorVariable
        The dimension.
    n1 : int
        The order of the inner neighbor.
    n2 : int
        The order of the outer neighbor.

    References
    ----------
    The distribution is derived by :cite:t:`denti2022`.

    Examples
    --------
    >>> import idbayes as idb, pymc as pm
    >>> neighbors = idb.Neighbors(idb.datasets.swiss_roll(500, random_seed=0).X)
    >>> with pm.Model():
    ...     d = pm.Gamma("d", 2, 0.1)
    ...     mu = idb.GeneralizedRatio("mu", d, n1=8, n2=16, observed=neighbors.ratios(8, 16))
    ...     term = idb.weight_likelihood(mu, idb.calibration_weight(neighbors, n1=8, n2=16))
    """

    rv_type = GeneralizedRatioRV
    rv_op = GeneralizedRatioRV.rv_op

    @classmethod
    def dist(cls, d: Tensor, n1: Tensor = 1, n2: Tensor = 2, **kwargs: Any) -> Variable:
        # Small constants would otherwise be int8 or float32, and so would the arithmetic.
        return super().dist([pt.as_tensor(x).astype("float64") for x in (d, n1, n2)], **kwargs)

    def support_point(rv: Variable, size: Any, d: Variable, n1: Variable, n2: Variable) -> Variable:
        typical_ratio = (n2 / n1) ** (1 / d)
        return typical_ratio if rv_size_is_none(size) else pt.full(size, typical_ratio)

    def logp(value: Variable, d: Variable, n1: Variable, n2: Variable) -> Variable:
        log_density = density.compute_log_density(_compute_log_ratio(value), d, n1, n2, pt)
        return _check_ratio_parameters(pt.switch(value >= 1, log_density, -np.inf), d, n1, n2)

    def logcdf(value: Variable, d: Variable, n1: Variable, n2: Variable) -> Variable:
        log_cdf = pt.log(density.compute_cdf(_compute_log_ratio(value), d, n1, n2, pt))
        return _check_ratio_parameters(pt.switch(value > 1, log_cdf, -np.inf), d, n1, n2)

    def logccdf(value: Variable, d: Variable, n1: Variable, n2: Variable) -> Variable:
        log_survival = density.compute_log_survival(_compute_log_ratio(value), d, n1, n2, pt)
        return _check_ratio_parameters(log_survival, d, n1, n2)


@_default_transform.register(GeneralizedRatio)
def _get_default_transform(op: GeneralizedRatioRV, rv: Variable) -> Interval:
    """Return the transform that maps the support, (1, inf), to the real line."""
    return Interval(1.0, None)


def _compute_log_ratio(value: Tensor) -> Variable:
    """Return log(`value`) in float64, with values below the support clipped to 1."""
    return pt.log(pt.maximum(pt.as_tensor(value).astype("float64"), 1.0))


def _check_ratio_parameters(result: Variable, d: Variable, n1: Variable, n2: Variable) -> Variable:
    """Return `result`, guarded by PyMC's run-time check of the parameters."""
    return check_parameters(result, d > 0, n1 > 0, n2 > n1, msg="d > 0, n2 > n1 > 0")
