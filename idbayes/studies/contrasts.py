"""Posterior contrasts between the groups or the time windows of a study."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from idbayes.core.schema import SAMPLE_DIMS, get_group
from idbayes.exceptions import format_items
from idbayes.studies.estimand import Meaning
from idbayes.studies.windows import find_window_index
from idbayes.validation.labels import format_label
from idbayes.validation.parameters import get_interval_levels

MAX_LISTED_GROUP_NAMES = 12  # In the error message for an unknown group name.


class Difference(NamedTuple):
    """The four values into which a `Contrast` unpacks."""

    difference: float
    lower: float
    upper: float
    probability: float


class Contrast(Difference):
    """A difference of dimensions, its interval, and the probability that it is above 0.

    It unpacks into those four values. `meaning` is the estimand: "manifold" or "scale".
    """

    meaning: str | None = None

    def __repr__(self) -> str:
        fields = [f"{name}={value:.4g}" for name, value in self._asdict().items()]
        if self.meaning is not None:
            fields.append(f"meaning={self.meaning!r}")
        return f"Contrast({', '.join(fields)})"


def contrast(
    fit: xr.DataTree, first: Hashable, second: Hashable, *, ci_prob: float = 0.95
) -> Contrast:
    """Return the dimension of group `first` minus that of group `second`.

    Parameters
    ----------
    fit : DataTree
        A fit of `Groups` or `Drift`.
    first, second
        The group names. The groups of a list or an array are named 0, 1, 2 and so on. For `Drift`,
        give two times, each of which selects the window that contains it.
    ci_prob : float
        The probability of the credible interval.

    Returns
    -------
    Contrast
        The median `difference`, its `lower` and `upper` bounds, and the `probability` that it is
        above 0. Ties count half, so two manifolds whose dimensions are certainly equal give 0.5.
        Its `meaning` is "manifold" or "scale".

    Examples
    --------
    >>> import idbayes as idb
    >>> clouds = [idb.datasets.sphere(300, d=d, random_seed=0).X for d in (2, 4)]
    >>> idb.contrast(idb.Groups(clouds).sample(random_seed=0), 1, 0).difference
    2.0
    """
    draws, names = get_draws_by_group(fit)
    if names.name == "window":
        first_index = find_window_index(fit, names, first)
        second_index = find_window_index(fit, names, second)
        if first_index == second_index:
            raise ValueError(
                f"first={first!r} and second={second!r} lie in one window, which has one "
                "dimension. Give times that are farther apart, or increase n_windows."
            )
    else:
        first_index = _find_group_index(names, first)
        second_index = _find_group_index(names, second)

    differences = draws[:, first_index] - draws[:, second_index]
    median, lower, upper = np.quantile(differences, [0.5, *get_interval_levels(ci_prob)]).tolist()
    probability = float((1 + np.sign(differences).mean()) / 2)  # Ties count half.
    result = Contrast(difference=median, lower=lower, upper=upper, probability=probability)
    result.meaning = get_meaning(fit)
    return result


def get_meaning(fit: xr.DataTree) -> Meaning | None:
    """Return the estimand of `fit`, or None if it is not the fit of a study.

    It is inferred from the observed variable, because a trace from `pm.sample` has no settings.
    """
    if "observed_data" not in fit.children:
        return None
    if "log_reading" in fit["observed_data"]:
        return "manifold"
    if "mu" in fit["observed_data"]:
        return "scale"
    return None


def get_draws_by_group(fit: xr.DataTree) -> tuple[np.ndarray, pd.Index]:
    """Return the draws of `d`, of shape (draws, groups), and the group names.

    The index of group names is named after its posterior dimension, such as "window".
    """
    posterior = get_group(fit, "posterior")
    is_mixture = "z" in posterior  # Its `d` is indexed by component, and not by group.
    group_dims = []
    if "d" in posterior and not is_mixture:
        group_dims = [dim for dim in posterior["d"].dims if dim not in SAMPLE_DIMS]
    if len(group_dims) != 1:
        raise ValueError("fit must have a dimension for each group, as a fit of Groups has.")
    (group_dim,) = group_dims
    names = posterior["d"].get_index(group_dim).rename(group_dim)
    draws = posterior["d"].transpose(..., group_dim).values
    return draws.reshape(-1, len(names)), names


def _find_group_index(names: pd.Index, name: Hashable) -> int:
    """Return the index of `name` in `names`, which stores labels such as tuples as text."""
    for candidate in (name, format_label(name)):
        if candidate in names:
            return int(names.get_indexer_for([candidate])[0])
    known_names = format_items([repr(known) for known in names], MAX_LISTED_GROUP_NAMES)
    raise ValueError(f"No group is named {name!r}. The group names are {known_names}.")
