"""The data on which the features are timed. `n` is the row count and `p` the column count."""

import numpy as np
from scipy import sparse

from benchmarks.group_cases import make_waves

TOPIC_COUNT = 50
GROUP_COUNT = 500
COUNT_BATCH_ROWS = 500


def make_curved(
    rng: np.random.Generator, n: int, p: int, d: int = 6, noise: float = 0.03
) -> np.ndarray:
    """Return tanh of a random linear map of a `d`-dimensional Gaussian, with noise, in float32."""
    mixing = rng.standard_normal((d, p), np.float32) / np.float32(np.sqrt(d))
    X = np.tanh(rng.standard_normal((n, d), np.float32) @ mixing)
    if noise == 0:
        return X
    return X + noise * rng.standard_normal((n, p), np.float32)


def make_embeddings(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Return unit vectors with topic clusters and a 1 / j spectrum, like sentence embeddings."""
    topics = rng.normal(size=(TOPIC_COUNT, p))[rng.integers(TOPIC_COUNT, size=n)]
    X = (0.6 * topics + rng.normal(size=(n, p))) / np.sqrt(np.arange(3, p + 3))
    X = X @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)


def make_clouds(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Return `n` embeddings, divided into `GROUP_COUNT` groups along the first axis."""
    return make_embeddings(rng, n, p).reshape(GROUP_COUNT, -1, p)


def make_wavy(rng: np.random.Generator, n: int, p: int) -> np.ndarray:
    """Return noisy sinusoids of five variables."""
    return make_waves(rng, n, d=5, n_columns=p)


def make_counts(rng: np.random.Generator, n: int, p: int, d: int = 6) -> sparse.csr_array:
    """Return Poisson counts with varying library sizes, about a tenth of them above zero."""
    loadings = rng.normal(0, 0.3, (d + 1, p))
    log_baselines = rng.normal(-3.2, 1.3, p)
    # The first factor is the library size.
    loadings[0] = 0.3
    batches = []
    for _ in range(n // COUNT_BATCH_ROWS):
        rates = np.exp(log_baselines + rng.normal(size=(COUNT_BATCH_ROWS, d + 1)) @ loadings)
        batches.append(sparse.csr_array(rng.poisson(rates).astype(np.float32)))
    return sparse.vstack(batches)


def make_random_graph(rng: np.random.Generator, n: int) -> np.ndarray:
    """Return 3 * `n` random edges. Balls grow exponentially, the worst case of a bounded search."""
    return rng.integers(n, size=(3 * n, 2))
