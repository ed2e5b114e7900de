"""Delay embedding: one time series as points in the state space of the system behind it."""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import signal, spatial

from idbayes.validation.arrays import check_finite
from idbayes.validation.conversion import convert_to_native
from idbayes.validation.parameters import check_count

MIN_SERIES_LENGTH = 200  # To choose the lag or the number of delays.
MAX_DELAYS = 10
MAX_EXAMINED_ROWS = 20_000
LAG_AUTOCORRELATION = 0.75
# Kennel et al. (1992): a neighbor is false if one more delay separates it by this many times its
# distance, or by this many standard deviations of the series.
FALSE_NEIGHBOR_DISTANCE_RATIO = 10
FALSE_NEIGHBOR_STD_COUNT = 2
MAX_FALSE_NEIGHBOR_FRACTION = 0.01


def delay_embed(
    series: ArrayLike, *, lag: int | None = None, delays: int | None = None
) -> pd.DataFrame:
    """Return rows (x[t], x[t - lag], x[t - 2 lag], ...), whose dimension is the attractor's.

    Parameters
    ----------
    series : array-like
        Values at even steps of time.
    lag : int, optional
        By default, the first lag at which the autocorrelation has fallen to 3/4.
    delays : int, optional
        The number of columns. By default it is chosen by the method of false nearest neighbors,
        with one to spare.

    Returns
    -------
    DataFrame
        Its columns are named for their lags, and its rows are labelled as the series is.

    References
    ----------
    The number of delays is chosen by the false nearest neighbors of :cite:t:`kennel1992`.

    Examples
    --------
    >>> import idbayes as idb, numpy as np
    >>> idb.delay_embed(np.arange(6.0), lag=2, delays=2).to_numpy().tolist()
    [[2.0, 0.0], [3.0, 1.0], [4.0, 2.0], [5.0, 3.0]]
    """
    frame = pd.DataFrame(convert_to_native(series))
    if frame.shape[1] != 1:
        raise ValueError(f"delay_embed takes one series; got the shape {frame.shape}.")
    values = frame.to_numpy(dtype=float, na_value=np.nan)[:, 0]
    check_finite(values[:, None], frame.index)
    if (lag is None or delays is None) and (len(values) < MIN_SERIES_LENGTH or not np.ptp(values)):
        raise ValueError(
            f"Choosing lag or delays needs at least {MIN_SERIES_LENGTH} values that vary; series "
            f"has {len(values)}. Pass both."
        )
    lag = _choose_lag(values) if lag is None else check_count("lag", lag)
    delays = _choose_delay_count(values, lag) if delays is None else check_count("delays", delays)
    lags = lag * np.arange(delays)
    names = [f"lag {column_lag}" for column_lag in lags]
    return pd.DataFrame(_build_delay_matrix(values, lags), frame.index[lags[-1] :], names)


def _build_delay_matrix(values: np.ndarray, lags: np.ndarray) -> np.ndarray:
    if lags[-1] > len(values) / 2:
        raise ValueError(
            f"Delays of up to {lags[-1]:,} steps span most of the {len(values):,} values. Use a "
            "longer series, remove its trend, or pass a smaller lag or fewer delays."
        )
    return values[np.arange(lags[-1], len(values))[:, None] - lags]


def _choose_lag(values: np.ndarray) -> int:
    centered = values - values.mean()
    autocovariance = signal.correlate(centered, centered, method="fft")[len(values) - 1 :]
    return int(np.argmax(autocovariance <= LAG_AUTOCORRELATION * autocovariance[0]))


def _choose_delay_count(values: np.ndarray, lag: int) -> int:
    """Return one more than the fewest delays that leave almost no false nearest neighbors."""
    # Rounded or exactly periodic values would give neighbors at distance 0, which all seem false.
    resolution = max(np.diff(np.unique(values)).min(), 1e-9 * values.std())
    for delay_count in range(1, MAX_DELAYS):
        rows = _build_delay_matrix(values, lag * np.arange(delay_count + 1))
        rows = rows[:: max(lag, math.ceil(len(rows) / MAX_EXAMINED_ROWS))]
        next_values = rows[:, 0]
        past_values = rows[:, 1:]
        distances, indices = spatial.KDTree(past_values).query(past_values, [2])
        separations = abs(next_values - next_values[indices[:, 0]])
        max_separations = np.minimum(
            FALSE_NEIGHBOR_DISTANCE_RATIO * (distances[:, 0] + resolution),
            FALSE_NEIGHBOR_STD_COUNT * values.std(),
        )
        if (separations > max_separations).mean() < MAX_FALSE_NEIGHBOR_FRACTION:
            return delay_count + 1
    raise ValueError(
        f"With up to {MAX_DELAYS} delays, the past of the series does not determine its next "
        "value, so it shows no attractor: it is noise, or too short, or of too high a dimension. "
        "To embed it anyway, pass delays=."
    )
