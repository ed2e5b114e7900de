"""The `n_jobs` and `memory` of a study reach every one of its neighbor searches."""

import numpy as np
import pytest

import idbayes as idb
from idbayes.neighbors.indexes import MemoryIndex

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")

rng = np.random.default_rng(0)
SIGNAL = rng.normal(size=(240, 3)) @ rng.normal(size=(3, 30))
NOISY = SIGNAL + 0.5 * rng.normal(size=SIGNAL.shape)
SMALL_GROUPS = list(rng.random((60, 30, 3)))
STUDIES = {
    "denoised groups": lambda **limits: idb.Groups([NOISY[:100], NOISY[100:]], n2=4, **limits),
    "paired groups": lambda **limits: idb.Groups([SIGNAL, NOISY], paired=True, n2=4, **limits),
    "many small groups": lambda **limits: idb.Groups(SMALL_GROUPS, **limits),
    "regression": lambda **limits: idb.Regression(NOISY, covariates=np.arange(240), n2=4, **limits),
    "drift": lambda **limits: idb.Drift(NOISY, n2=4, **limits),
    "scores": lambda **limits: idb.dimension_by_cloud(SMALL_GROUPS, **limits),
}


@pytest.mark.parametrize("name", STUDIES)
def test_every_search_uses_the_requested_resources(name, monkeypatch):
    used_limits = set()
    original_query = MemoryIndex.query

    def record_query(index, *args, **kwargs):
        used_limits.add((index.resources.n_jobs, index.resources.memory))
        return original_query(index, *args, **kwargs)

    monkeypatch.setattr(MemoryIndex, "query", record_query)
    STUDIES[name](n_jobs=3, memory="123MB")
    requested = (3, 123e6)
    single_thread = (1, 123e6)
    if name in ("many small groups", "scores"):  # They are searched in parallel, on a thread each.
        assert used_limits - {requested} == {single_thread}
    else:
        assert used_limits == {requested}
