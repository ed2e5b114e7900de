"""Simulate data sets from the prior and summarize them. A cache makes the work resumable.

Each round draws from every family in proportion to its weight. After a change to a family, delete
its files from the cache. After a change to the summaries, delete all the files.
"""

import pickle
import warnings
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from idbayes.manifold.summaries import Summaries, compute_summaries
from training.simulator.prior import PRIOR, simulate_data_set

SEED = 20_251
SIMULATIONS_PER_UNIT_WEIGHT = 10  # In each round.


def load_simulations(n_rounds, cache_directory):
    """Return a table of the true values, and `Summaries` with a row for each simulation.

    Batches that are not in `cache_directory` are simulated and saved there.
    """
    cache_directory.mkdir(parents=True, exist_ok=True)
    batches = Parallel(n_jobs=-1)(
        delayed(_load_batch)(family_name, round_index, cache_directory)
        for round_index in range(n_rounds)
        for family_name in PRIOR
    )
    records = [record for batch in batches for record in batch]
    table = pd.DataFrame(records, columns=["round", "family", "d", "noisy", "n", "p", "summaries"])
    fields = zip(*table.pop("summaries"), strict=True)
    summaries = Summaries._make(np.array(values) for values in fields)
    # A degenerate draw satisfies more equations than its nominal dimension allows.
    d = table["d"].to_numpy()
    is_valid = ~(np.isfinite(d) & (d >= summaries.max_d + 0.5))
    return table[is_valid].reset_index(drop=True), select_summaries(summaries, is_valid)


def select_summaries(summaries, rows):
    """Return the summaries of the simulations that the indices or the mask `rows` select."""
    return Summaries._make(field[rows] for field in summaries)


def _load_batch(family_name, round_index, cache_directory):
    path = cache_directory / f"{family_name}-{round_index}.pkl"
    if not path.exists():
        temporary_path = path.with_suffix(".part")
        temporary_path.write_bytes(pickle.dumps(_simulate_batch(family_name, round_index)))
        temporary_path.rename(path)
    return pickle.loads(path.read_bytes())


def _simulate_batch(family_name, round_index):
    """Return a record for each of one round's simulations whose summaries are finite."""
    records = []
    for index in range(round(SIMULATIONS_PER_UNIT_WEIGHT * PRIOR[family_name].weight)):
        rng = np.random.default_rng([SEED, zlib.crc32(family_name.encode()), round_index, index])
        with warnings.catch_warnings(action="ignore"):
            X, d, is_noisy = simulate_data_set(family_name, rng)
            *float_fields, candidates, max_d = compute_summaries(X)
        if all(np.isfinite(field).all() for field in float_fields):
            compact_fields = [field.astype(np.float16) for field in float_fields]
            summaries = (*compact_fields, candidates, max_d)
            records.append((round_index, family_name, d, is_noisy, *X.shape, summaries))
    return records
