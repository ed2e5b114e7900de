"""Each row's likelihood of its dimension, written once for NumPy and for a user's PyMC model.

Row i, of dimension d_i, contributes::

    power_i * log(weight_i0 * Normal(y_i | log d_i, sigma^2 + v) + sum over s of weight_is f_s(d_i))

where y_i is the log of its Levina-Bickel estimate, v is that estimate's mean squared error, and s
runs over the strata that show a manifold. For a continuous d, with m_s the log of stratum s's
estimate::

    f_s(d) = Normal(m_s | c + shift + exp(log_slope) (log d - c), sigma^2 + MIN_ROW_STD^2)

`shift` and `log_slope` are latent, and carry the error that the rows of a stratum share. A free
error for each stratum would not do: a regression would gain more by moving the strata onto its line
than their priors cost, and its slope would shrink to 0. An affine error is absorbed by the
intercept and the slope, so it widens their posterior without biasing it.

A sampler cannot move an integer d together with a latent error. So f_s is then the stratum's own
likelihood, to the power of 1 over its number of rows.
"""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import special

from idbayes.core import schema
from idbayes.manifold.local_posterior import LocalPosterior
from idbayes.manifold.strata.stratum import Stratum
from idbayes.typing import Tensor, Variable
from idbayes.validation.labels import NO_POINT, RowMapping

ROW_ESTIMATE_NAME = "log_row_estimate"
# The standard deviation in log d that gives an integer a density. It separates 8 from 9 by 2.4
# standard deviations, and keeps the posterior of `sigma` proper if a model fits the strata exactly.
MIN_ROW_STD = 0.05
MIN_STRATUM_STD = 1e-3  # In log d. It keeps the precision of a certain stratum finite.
# Smaller memberships are set to 0. They would put a local mode at every other stratum's dimension.
MIN_MEMBERSHIP = 0.01
# An integer with less posterior probability counts against each row of the stratum, and not once
# against them all. A mixture's labels would otherwise get no information from a single row.
MIN_SHARED_PROBABILITY = 1e-3


class RowLikelihood(NamedTuple):
    """The likelihood of each input row's dimension.

    Attributes
    ----------
    log_weights : ndarray of shape (n_rows, 1 + n_strata)
        The log weight of the Levina-Bickel estimate, and then of each stratum with a manifold.
    power : ndarray of shape (n_rows,)
        The likelihood power. It is 0 for a dropped row, and is shared among merged rows.
    log_mle, mle_variance : ndarray of shape (n_rows,)
        The log of the Levina-Bickel estimate, and its mean squared error.
    stratum_log_d : ndarray of shape (n_strata,)
        The log of each stratum's posterior median.
    error_center : float
        The log d at which the log slope has no effect.
    error_std : ndarray of shape (2,)
        The prior standard deviations of the shift and the log slope.
    integer_terms : ndarray of shape (max_d + 2, n_strata)
        log f_s(d) for the integers d = 0, 1, ..., max_d + 1. The ends stand for all beyond them.
    """

    log_weights: np.ndarray
    power: np.ndarray
    log_mle: np.ndarray
    mle_variance: np.ndarray
    stratum_log_d: np.ndarray
    error_center: float
    error_std: np.ndarray
    integer_terms: np.ndarray

    @classmethod
    def from_posterior(
        cls,
        posterior: LocalPosterior,
        strata: tuple[Stratum, ...],
        rows: RowMapping,
        n_neighbors: int,
    ) -> RowLikelihood:
        """`posterior` has each of the input `rows`, estimated from `n_neighbors` neighbors."""
        row_counts = _compute_row_counts(rows, is_usable=~np.isnan(posterior.log_d))
        # All the rows of a stratum share whether it is a manifold, so that is not mixed by row.
        manifolds = [stratum for stratum in strata if stratum.shows_a_manifold]
        membership = np.nan_to_num(posterior.membership[:, : len(manifolds)])
        membership = np.column_stack([1 - membership.sum(axis=1), membership])
        membership[membership < MIN_MEMBERSHIP] = 0
        # The memberships include the strata's sizes as a prior, which the user's model replaces.
        weights = membership / np.maximum(row_counts @ membership, 1)
        weights /= weights.sum(axis=1, keepdims=True)
        # The rows of one neighborhood have nearly the same estimate, so together they count once.
        mle_power = rows.n_points / (n_neighbors * row_counts.sum())
        stratum_log_d = np.log([stratum.estimate().d for stratum in manifolds])
        error_center, error_std = _fit_affine_error(manifolds, stratum_log_d)
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights)
        return cls(
            log_weights=log_weights,
            power=row_counts * (1 - weights[:, 0] * (1 - mle_power)),
            log_mle=np.nan_to_num(posterior.log_d),
            mle_variance=np.nan_to_num(posterior.log_d_std**2, nan=1.0),
            stratum_log_d=stratum_log_d,
            error_center=error_center,
            error_std=error_std,
            integer_terms=_tabulate_integer_terms(manifolds, row_counts @ weights[:, 1:]),
        )

    @classmethod
    def from_fit(cls, fit: xr.DataTree, name: str = ROW_ESTIMATE_NAME) -> RowLikelihood:
        """Return the likelihood that `observe` added, under `name`, to the model of `fit`."""
        constants = schema.get_group(fit, "constant_data")
        return cls._make(constants[f"{name}_{field}"].values for field in cls._fields)

    def compute_log_likelihood(
        self, d: Any, error: Any = (0.0, 0.0), sigma: Any = 0.0, xp: Any = np
    ) -> Any:
        """Return each row's log likelihood.

        Parameters
        ----------
        d : array or tensor of shape (n_rows,)
            Positive dimensions, of a float or an integer type.
        error : array or tensor of shape (2,)
            The standardized shift and log slope. They do not apply to an integer `d`.
        sigma : float, array or tensor
            The standard deviation of the rows' log dimensions around log `d`.
        xp : module
            `numpy` for arrays, or `pytensor.tensor` for tensors.
        """
        log_d = xp.log(d.astype("float64"))
        mle_terms = _compute_normal_terms(self.log_mle - log_d, sigma**2 + self.mle_variance, xp)
        if _is_integer(d):
            indices = xp.clip(d.astype("int64"), 0, len(self.integer_terms) - 1)
            stratum_terms = xp.take(self.integer_terms, indices, axis=0)
        else:
            expected = self._apply_error(log_d, error, xp)
            variance = sigma**2 + np.full(len(self.power), MIN_ROW_STD**2)
            residuals = self.stratum_log_d - expected[:, None]
            stratum_terms = _compute_normal_terms(residuals, variance[:, None], xp)
        terms = xp.concatenate([mle_terms[:, None], stratum_terms], axis=1) + self.log_weights
        logsumexp = special.logsumexp if xp is np else xp.logsumexp
        return self.power * logsumexp(terms, axis=1)

    def observe(self, d: Tensor, name: str, sigma: Tensor | None) -> Variable:
        """Add the observed variable `name` to the current model, as `LocalDimension.observe` says.

        `from_fit` and `get_nuisance_draws` read the other variables that it adds.
        """
        import pymc as pm
        import pytensor.tensor as pt
        from pymc.distributions.dist_math import check_parameters

        row_count = len(self.power)
        d_tensor = _parse_row_values("d", d, row_count)
        if sigma is not None and _is_integer(d_tensor):
            raise ValueError(
                "sigma is a residual around a continuous d, but d has the integer type "
                f'{d_tensor.dtype}. Omit sigma, or pass d.astype("float64").'
            )
        sigma_tensor = _parse_row_values("sigma", 0.0 if sigma is None else sigma, row_count)
        if isinstance(sigma_tensor, pt.TensorConstant):
            schema.add_constant(f"{name}_sigma", sigma_tensor.data)
        else:
            pm.Deterministic(f"{name}_sigma", sigma_tensor)
        for field, values in self._asdict().items():
            schema.add_constant(f"{name}_{field}", values)
        error = pt.zeros(2) if _is_integer(d_tensor) else pm.Normal(f"{name}_error", shape=2)

        # The observation is the estimate of each row's heaviest component.
        components = self.log_weights.argmax(axis=1)
        is_mle = components == 0
        observed = np.where(is_mle, self.log_mle, np.append(0, self.stratum_log_d)[components])
        variances = np.where(is_mle, self.mle_variance, MIN_ROW_STD**2)

        def build_predictive(d: Any, sigma: Any, shift: Any, log_slope: Any, size: Any) -> Variable:
            log_d = pt.log(d.astype("float64"))
            mean = pt.switch(is_mle, log_d, self._apply_error(log_d, (shift, log_slope), pt))
            return pm.Normal.dist(mean, pt.sqrt(sigma**2 + variances), size=size)

        def compute_logp(value: Any, d: Any, sigma: Any, shift: Any, log_slope: Any) -> Variable:
            log_likelihood = self.compute_log_likelihood(d, (shift, log_slope), sigma, pt)
            return check_parameters(log_likelihood, d > 0, sigma >= 0, msg="d > 0, sigma >= 0")

        return pm.CustomDist(
            name,
            pt.broadcast_to(d_tensor, (row_count,)),
            sigma_tensor.astype("float64"),
            error[0],
            error[1],
            dist=build_predictive,
            logp=compute_logp,
            observed=observed,
        )

    def _apply_error(self, log_d: Any, error: Any, xp: Any) -> Any:
        """Return the log estimate that a stratum of dimension exp(`log_d`) has under `error`."""
        shift = error[0] * self.error_std[0]
        log_slope = error[1] * self.error_std[1]
        return self.error_center + shift + xp.exp(log_slope) * (log_d - self.error_center)


def get_nuisance_draws(
    fit: xr.DataTree, name: str = ROW_ESTIMATE_NAME
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `error` and the `sigma` of each draw of `fit`, with shapes (chains, draws, ...).

    They are the arguments of `RowLikelihood.compute_log_likelihood`, for the variable `name`.
    """
    posterior = schema.get_group(fit, "posterior")
    sample_shape = tuple(posterior.sizes[dim] for dim in schema.SAMPLE_DIMS)

    def get_draws(variable_name: str, constant: Any) -> np.ndarray:
        if variable_name in posterior:
            return posterior[variable_name].values
        return np.broadcast_to(constant, (*sample_shape, *np.shape(constant)))

    sigma_name = f"{name}_sigma"
    error = get_draws(f"{name}_error", np.zeros(2))
    return error, get_draws(sigma_name, schema.get_constant(fit, sigma_name))


def _is_integer(values: Any) -> bool:
    return np.issubdtype(values.dtype, np.integer)


def _compute_normal_terms(residuals: Any, variance: Any, xp: Any) -> Any:
    return -(residuals**2 / variance + xp.log(2 * np.pi * variance)) / 2


def _parse_row_values(name: str, values: Tensor, row_count: int) -> Variable:
    """Return `values` as a tensor, after checking that it is a scalar or has `row_count` values."""
    import pytensor.tensor as pt

    tensor = pt.as_tensor(values)
    shape = tensor.type.shape
    if None in shape:  # As for `pm.Data`, and a variable with `dims`.
        shape = tuple(tensor.shape.eval(mode="FAST_COMPILE").tolist())
    if shape not in ((), (row_count,)):
        raise ValueError(
            f"{name} must be a scalar, or have one value for each of the {row_count} rows that "
            f"were passed to fit, including any that were dropped or merged; got the shape {shape}."
        )
    return tensor


def _compute_row_counts(rows: RowMapping, is_usable: np.ndarray) -> np.ndarray:
    """Return how much each row counts: 0 if it was dropped, and 1 / m if m rows share its point."""
    multiplicities = np.bincount(rows.point_of_row[rows.point_of_row != NO_POINT])
    row_counts = rows.expand_to_rows(1 / multiplicities, fill_value=1.0)
    row_counts[rows.dropped_rows] = 0
    return row_counts * is_usable


def _fit_affine_error(strata: list[Stratum], log_d: np.ndarray) -> tuple[float, np.ndarray]:
    """Return `RowLikelihood.error_center` and `error_std`, for `strata` of estimates exp(`log_d`).

    They are those of a weighted least-squares line through the estimates. With one stratum or two,
    each then has its own posterior's mean squared error, independently. With more, the errors are
    inflated until none has less.
    """
    if not strata:
        return 0.0, np.zeros(2)
    squared_errors = [
        stratum.compute_probabilities() @ (np.log(stratum.dimensions) - log_estimate) ** 2
        for stratum, log_estimate in zip(strata, log_d, strict=True)
    ]
    precisions = 1 / np.maximum(squared_errors, MIN_STRATUM_STD**2)
    center = np.average(log_d, weights=precisions)
    squared_offsets = (log_d - center) ** 2
    shift_variance = 1 / precisions.sum()
    log_slope_variance = 1 / (precisions @ squared_offsets) if np.ptp(log_d) > 0 else 0.0
    leverages = precisions * (shift_variance + log_slope_variance * squared_offsets)
    return float(center), np.sqrt(np.array([shift_variance, log_slope_variance]) / leverages.min())


def _tabulate_integer_terms(strata: list[Stratum], sizes: np.ndarray) -> np.ndarray:
    """Return `RowLikelihood.integer_terms`, for `strata` whose rows have the weights `sizes`."""
    if not strata:
        return np.empty((2, 0))
    columns = []
    for stratum, size in zip(strata, sizes, strict=True):
        log_likelihood = stratum.log_likelihood - stratum.log_likelihood.max()
        is_shared = stratum.compute_probabilities() >= MIN_SHARED_PROBABILITY
        terms = np.where(is_shared, log_likelihood / max(size, 1), log_likelihood)
        outside_term = min(terms.min(), np.log(MIN_SHARED_PROBABILITY))
        columns.append(np.pad(terms, 1, constant_values=outside_term))
    return np.column_stack(columns)
