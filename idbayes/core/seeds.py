"""Random number generators that are reproducible, yet independent between different models."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from idbayes.validation.parameters import RandomSeed


def create_model_generator(
    random_seed: RandomSeed, *, descriptions: Sequence[str], arrays: Sequence[np.ndarray]
) -> np.random.Generator:
    """Return a generator that is seeded by `random_seed` and by a hash of the model.

    With the seed alone, two models would transform the same uniform draws, and their posterior
    draws would be correlated.

    Parameters
    ----------
    random_seed : int, Generator or None
        The user's seed.
    descriptions : sequence of str
        Text that identifies the model's settings and prior.
    arrays : sequence of ndarray
        The model's observations.
    """
    fingerprint = [*descriptions, *(_format_moments(array) for array in arrays)]
    digest = blake2b(repr(fingerprint).encode(), digest_size=16).digest()
    entropy = np.random.default_rng(random_seed).integers(2**63, size=2).tolist()
    return np.random.default_rng([*entropy, int.from_bytes(digest)])


def _format_moments(values: np.ndarray) -> str:
    """Return four rounded moments of `values`, which their order and last digits do not affect."""
    log_values = np.log1p(np.abs(values.astype(float)))
    return " ".join(f"{(log_values**power).sum():.7g}" for power in (0, 1, 2, 3))
