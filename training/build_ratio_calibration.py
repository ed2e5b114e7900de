"""Rebuild idbayes/ratios/inflation.json: the variance inflation of the distance ratios' score.

Points are drawn on a d-sphere, which has no boundary. Each distance is converted to the volume of
its spherical cap, so that the ratios follow the model exactly and only their dependence inflates
the variance. The coverage benchmark checks the table on another space, the flat torus.

    python -m training.build_ratio_calibration
"""

import json
from pathlib import Path

import numpy as np
from scipy import special

OUTPUT_PATH = Path(__file__).parents[1] / "idbayes/ratios/inflation.json"
SEED = 2017
DIMENSIONS = [1, 2, 3, 5, 8, 20]
RANKS = [1, 2, 4, 8, 16, 32, 64]  # The values of both n1 and n2 - n1.
TRIM_FRACTIONS = [0.0, 0.05, 0.2, 0.5]
N_POINTS = 768
N_REPLICATES = 4000
MIN_CAP_HEIGHT = 1e-16

# One entry for each pair of n1 and n2 - n1.
N1 = np.repeat(RANKS, len(RANKS))
RANK_DIFFERENCE = np.tile(RANKS, len(RANKS))
N2 = N1 + RANK_DIFFERENCE
NEIGHBOR_RANKS = np.union1d(N1, N2)


def sample_cap_heights(d, rng):
    """Return 1 - cos(angle) from each point of a `d`-sphere to each of its `NEIGHBOR_RANKS`."""
    X = rng.standard_normal((N_POINTS, d + 1))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    # Subtracting in float64 first keeps the float32 values accurate.
    heights = np.sort((1 - X @ X.T).astype(np.float32))
    return heights[:, NEIGHBOR_RANKS].clip(MIN_CAP_HEIGHT)


def compute_censoring(trim_fraction):
    """Return the value at which t = d log mu is censored, and a censored ratio's score in log d."""
    if trim_fraction == 0:
        return np.inf, 0
    volume_ratio = special.betaincinv(N1, RANK_DIFFERENCE, trim_fraction)
    kernel = volume_ratio**N1 * (1 - volume_ratio) ** (RANK_DIFFERENCE - 1)
    hazard = kernel / special.beta(N1, RANK_DIFFERENCE) / trim_fraction
    return -np.log(volume_ratio), np.log(volume_ratio) * hazard


def estimate_inflation(d, rng):
    """Return the score's variance over that of independent ratios, by n1, n2 - n1 and trim."""
    height_grid = np.geomspace(MIN_CAP_HEIGHT, 2, 40_000)
    log_height_grid = np.log(height_grid)
    log_volume_grid = np.log(special.betainc(d / 2, d / 2, height_grid / 2))
    inner_columns = np.searchsorted(NEIGHBOR_RANKS, N1)
    outer_columns = np.searchsorted(NEIGHBOR_RANKS, N2)
    censorings = [compute_censoring(fraction) for fraction in TRIM_FRACTIONS]

    actual_variances = np.zeros((len(N1), len(TRIM_FRACTIONS)))
    independent_variances = np.zeros_like(actual_variances)
    for _ in range(N_REPLICATES):
        log_volumes = np.interp(
            np.log(sample_cap_heights(d, rng)), log_height_grid, log_volume_grid
        )
        t = (log_volumes[:, outer_columns] - log_volumes[:, inner_columns]).clip(1e-9)
        uncensored_scores = 1 - N1 * t + (RANK_DIFFERENCE - 1) * t / np.expm1(t)
        for trim_index, (max_t, censored_score) in enumerate(censorings):
            scores = np.where(t < max_t, uncensored_scores, censored_score)
            actual_variances[:, trim_index] += scores.sum(axis=0) ** 2
            independent_variances[:, trim_index] += np.einsum("ij,ij->j", scores, scores)
    inflation = actual_variances / independent_variances
    return inflation.reshape(len(RANKS), len(RANKS), len(TRIM_FRACTIONS))


def main():
    table = [estimate_inflation(d, np.random.default_rng([SEED, d])) for d in DIMENSIONS]
    contents = {
        "d": DIMENSIONS,
        "n1": RANKS,
        "gap": RANKS,
        "trim": TRIM_FRACTIONS,
        "inflation": np.round(table, 3).tolist(),
    }
    OUTPUT_PATH.write_text(json.dumps(contents) + "\n")
    for d, inflation in zip(DIMENSIONS, table, strict=True):
        print(f"d = {d:2}, n2 = 2 n1 = 2, 4, ...:", np.diag(inflation[..., 0]).round(2))


if __name__ == "__main__":
    main()
