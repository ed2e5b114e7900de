"""The ratio likelihood as a family for Bambi, which is imported on first use."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from idbayes.typing import Tensor, Variable
from idbayes.validation.parameters import check_orders


def ratio_family(w: ArrayLike, *, n1: int = 1, n2: int = 2) -> Any:
    """Return a `bambi.Family` for ratios of distances, whose linear predictor is log d.

    The weight changes the posterior, but not the predictions or the log likelihood.
    `Groups.to_bambi` builds the whole model in one call. Bambi must be installed separately.

    Parameters
    ----------
    w : float or array-like
        The weight of each row of the table, as from `calibration_weight`.
    n1, n2 : int
        The orders of the ratios.

    Returns
    -------
    bambi.Family
        For the `family` of a `bambi.Model`.

    References
    ----------
    Bambi is described by :cite:t:`bambi2022`.

    Examples
    --------
    >>> import bambi as bmb, idbayes as idb, pandas as pd
    >>> X = idb.datasets.sphere(300, random_seed=0).X
    >>> table = pd.DataFrame({"ratio": idb.Neighbors(X).ratios(), "height": X[:, 0]})
    >>> family = idb.ratio_family(idb.calibration_weight(X))
    >>> model = bmb.Model("ratio ~ height", table, family=family)
    """
    import bambi as bmb

    check_orders(n1, n2)
    dist = _WeightedRatio(w=np.asarray(w, float), n1=n1, n2=n2)
    likelihood = bmb.Likelihood("GeneralizedRatio", params=["d"], parent="d", dist=dist)
    return bmb.Family("ratio", likelihood, link="log")


@dataclass(frozen=True, eq=False)
class _WeightedRatio:
    """Bambi calls an instance to observe the response, and its `dist` to predict and to score."""

    w: np.ndarray
    n1: int
    n2: int

    def __call__(self, name: str, d: Tensor, observed: np.ndarray, **kwargs: Any) -> Variable:
        from idbayes.core.calibration import weight_likelihood
        from idbayes.ratios.distributions import GeneralizedRatio

        if self.w.shape not in ((), np.shape(observed)):
            raise ValueError(
                f"There are {len(observed):,} ratios, but {self.w.size:,} weights. w must be a "
                "scalar, or have one weight for each ratio."
            )
        ratios = GeneralizedRatio(name, d, self.n1, self.n2, observed=observed, **kwargs)
        weight_likelihood(ratios, self.w)
        return ratios

    def dist(self, d: Tensor, **kwargs: Any) -> Variable:
        from idbayes.ratios.distributions import GeneralizedRatio

        return GeneralizedRatio.dist(d, self.n1, self.n2, **kwargs)
