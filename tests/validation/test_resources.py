import dask.array as da
import pytest
from threadpoolctl import threadpool_limits

import idbayes as idb
from idbayes.validation import resources
from idbayes.validation.resources import Resources


def test_default_thread_count_respects_every_limit(monkeypatch):
    monkeypatch.setattr(resources, "_get_cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(1):
        assert Resources.from_options().n_jobs == 1
    with threadpool_limits(2):
        assert Resources.from_options().n_jobs == 2
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        assert (Resources.from_options().n_jobs, Resources.from_options(3).n_jobs) == (1, 3)


@pytest.mark.parametrize(
    ("membership", "limit"),
    [
        ("0::/", "memory.max"),
        ("0::/job/step", "job/memory.max"),
        ("5:cpu:/x\n4:memory:/docker/x", "memory/memory.limit_in_bytes"),
    ],
)
def test_default_memory_budget_is_half_the_cgroup_limit(tmp_path, monkeypatch, membership, limit):
    (tmp_path / "membership").write_text(membership + "\n")
    (tmp_path / limit).parent.mkdir(exist_ok=True)
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
    (tmp_path / limit).write_text("max\n")
    assert Resources.from_options().memory > 1e8
    (tmp_path / limit).write_text("200000000\n")
    assert Resources.from_options().memory == 1e8


def test_dask_search_restores_the_blas_thread_count():
    expected = resources.get_blas_controller().info()
    X = idb.datasets.cube(20_000, d=30, random_seed=0).X
    idb.Neighbors(da.from_array(X, chunks=(500, 30)), centers=200)
    assert resources.get_blas_controller().info() == expected


def get_blas_thread_counts():
    return {library["num_threads"] for library in resources.get_blas_controller().info()}


@pytest.mark.parametrize("limits", [(1, 1), (1, 2), (2, 1), (3, 1)])
@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_overlapping_blas_limits_are_restored_in_any_exit_order(limits, exit_order):
    first_to_exit, last_to_exit = exit_order
    with threadpool_limits(3):
        blocks = [resources.limit_blas_threads(limit) for limit in limits]
        for block in blocks:
            block.__enter__()
        assert get_blas_thread_counts() == {min(limits)}
        blocks[first_to_exit].__exit__(None, None, None)
        assert get_blas_thread_counts() == {limits[last_to_exit]}
        blocks[last_to_exit].__exit__(None, None, None)
        assert get_blas_thread_counts() == {3}
