"""Measurements that need other processes: the command, peak memory, a cluster and the peers."""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

import idbayes as idb
from benchmarks.peers import run_dadapy
from benchmarks.reporting import measure_seconds
from benchmarks.speed import Measurements
from benchmarks.speed.data import make_counts, make_curved, make_random_graph

FISHER_SCRIPT = (
    "import pandas, skdim; skdim.id.FisherS().fit(pandas.read_csv('X.csv').filter(like='x'))"
)
DADAPY_SCRIPT = """
import timeit
def run():
    data = dadapy.Data(X, maxk={max_k})
    data.compute_distances()
    data.{method_call}
result = min(timeit.repeat(run, number=1, repeat={run_count}))
"""
COMMAND_OPTIONS = ("", "--by arm", "--select-variables", "--coordinates Z.csv", "--report X.html")
# Each case is a generator and a call.
LARGE_CASES = {
    "analyze, sparse counts, 20,000 x 15,000": (
        partial(make_counts, n=20_000, p=15_000),
        lambda X: idb.analyze(X),
    ),
    "Embedding, 20,000 x 100": (
        partial(make_curved, n=20_000, p=100),
        lambda X: idb.Embedding(6).fit_transform(X),
    ),
    "Embedding, 200,000 x 100": (
        partial(make_curved, n=200_000, p=100),
        lambda X: idb.Embedding(6).fit_transform(X),
    ),
    "Debiased, 1,000,000 x 100": (
        partial(make_curved, n=1_000_000, p=100),
        lambda X: idb.Debiased(X),
    ),
    "HidalgoDP, 32,000 x 32": (
        partial(make_curved, n=32_000, p=32),
        lambda X: idb.HidalgoDP(X).sample(),
    ),
    "I3D, 1,000,000 nodes": (
        partial(make_random_graph, n=10**6),
        lambda X: idb.scale_profile(X, method="graph"),
    ),
}
PEER_RUN_COUNT = 2
CHUNK_ROWS = 250_000
CENTER_COUNT = 1000
TILE_ROWS = 500
CLUSTER_DIMENSION = 6
CLUSTER_COLUMN_COUNT = 64
MEMORY_POLL_SECONDS = 0.2


class DadapyCase(NamedTuple):
    """DADApy's neighbor count and method call, and the equivalent call of idbayes."""

    max_k: int
    method_call: str
    call: Callable


DADAPY_CASES = {
    "TwoNN": DadapyCase(max_k=2, method_call="compute_id_2NN()", call=lambda X: idb.TwoNN(X).mle()),
    "GRIDE to 64": DadapyCase(
        max_k=64,
        method_call="return_id_scaling_gride(64)",
        call=partial(idb.scale_profile, max_order=64),
    ),
    "ABIDE to 99": DadapyCase(
        max_k=100,
        method_call="return_ids_kstar_binomial(alpha=0.01, n_iter=5)",
        call=lambda X: idb.ABIDE(X, max_k=99).mle(),
    ),
}


def measure_command(make_data: Callable[[], np.ndarray], options: str = "") -> dict[str, float]:
    """Return the command's seconds with an empty and a full numba cache, and FisherS's."""
    table = pd.DataFrame(make_data()).add_prefix("x")
    table["arm"] = np.array(["a", "b"])[np.arange(len(table)) % 2]
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "X.csv"), index=False)
        run_command = partial(
            subprocess.run,
            check=True,
            capture_output=True,
            cwd=directory,
            env=os.environ | {"NUMBA_CACHE_DIR": directory},
        )
        command = [sys.executable, "-m", "idbayes", "X.csv", *options.split()]
        return {
            "first": measure_seconds(run_command, command),
            "later": min(measure_seconds(run_command, command) for _ in range(2)),
            "FisherS": measure_seconds(run_command, [sys.executable, "-c", FISHER_SCRIPT]),
        }


def generate_command_measurements(seed: int) -> Measurements:
    """Time the command from its start to its exit."""
    for n, p in (600, 40), (8000, 300):
        make_data = partial(make_curved, np.random.default_rng(seed), n, p)
        for options in COMMAND_OPTIONS:
            yield f"idbayes {n:,} x {p:,} {options}", partial(measure_command, make_data, options)
    gaussians = idb.datasets.five_gaussians(2000, random_seed=seed).X
    yield "idbayes five Gaussians", partial(measure_command, lambda: gaussians)


def measure_large_case(name: str, seed: int) -> dict[str, float]:
    """Return the seconds of a case of `LARGE_CASES`, and the current process's peak memory."""
    warnings.simplefilter("ignore")
    make_data, call = LARGE_CASES[name]
    seconds = measure_seconds(call, make_data(np.random.default_rng(seed)))
    # macOS reports ru_maxrss in bytes, and Linux in kibibytes.
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit
    return {"s": seconds, "GB": peak_bytes / 1e9}


def measure_in_new_process(name: str, seed: int) -> dict[str, float]:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(measure_large_case, name, seed).result()


def generate_memory_measurements(seed: int) -> Measurements:
    """Measure the time and the peak memory of the whole process, which includes the data."""
    for name in LARGE_CASES:
        yield name, partial(measure_in_new_process, name, seed)


def poll_memory(samples: list[int], stop_event: threading.Event) -> None:
    """Append the resident bytes of this process and its children to `samples`, until stopped."""
    parent = psutil.Process()
    while not stop_event.wait(MEMORY_POLL_SECONDS):
        processes = [parent, *parent.children(recursive=True)]
        samples.append(sum(process.memory_info().rss for process in processes))


def multiply_by_centers(chunk: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Compute the inner products that any exact search of `chunk` needs, and return one of them."""
    products = np.empty((TILE_ROWS, len(centers)), np.float32)
    for tile in chunk.reshape(-1, TILE_ROWS, chunk.shape[1]):
        np.matmul(tile, centers.T, out=products)
    return products[:1, :1]


def measure_cluster(n: int, seed: int) -> dict[str, float]:
    """Return the time and memory of TwoNN on `n` lazy rows, and the time of the products alone."""
    import dask.array as da
    from distributed import Client

    d = CLUSTER_DIMENSION
    mixing = np.random.default_rng(seed).standard_normal((d, CLUSTER_COLUMN_COUNT), np.float32)
    mixing /= np.float32(d**0.5)
    Z = da.random.default_rng(seed).standard_normal(
        (n, d), dtype=np.float32, chunks=(CHUNK_ROWS, d)
    )
    X = Z.map_blocks(
        lambda chunk: np.tanh(chunk @ mixing),
        chunks=(CHUNK_ROWS, CLUSTER_COLUMN_COUNT),
        dtype=np.float32,
    )
    centers = X[:CENTER_COUNT].compute()
    products = X.map_blocks(multiply_by_centers, centers=centers, chunks=(1, 1), dtype=np.float32)
    memory_samples = [0]
    stop_event = threading.Event()
    poller = threading.Thread(target=poll_memory, args=(memory_samples, stop_event), daemon=True)
    with Client(threads_per_worker=1, dashboard_address=None):
        poller.start()
        start = time.perf_counter()
        estimate = idb.TwoNN(idb.Neighbors(X, centers=CENTER_COUNT)).mle()
        seconds = time.perf_counter() - start
        stop_event.set()
        poller.join()
        product_seconds = measure_seconds(products.compute)
    return {
        "s": seconds,
        "GB": max(memory_samples) / 1e9,
        "products": product_seconds,
        "ratio": seconds / product_seconds,
        "d": estimate.d,
    }


def generate_cluster_measurements(seed: int) -> Measurements:
    """Time TwoNN from sampled centers, on rows that a local Dask cluster generates on demand."""
    for n in 10**7, 10**8:
        yield f"Dask, {n:,} x {CLUSTER_COLUMN_COUNT}", partial(measure_cluster, n, seed)


def compare_with_peer(call: Callable, X: np.ndarray, peer_seconds: float) -> dict[str, float]:
    """Return the shortest time of `call(X)`, `peer_seconds`, and their ratio."""
    seconds = min(measure_seconds(call, X) for _ in range(PEER_RUN_COUNT))
    return {"idbayes": seconds, "peer": peer_seconds, "ratio": seconds / peer_seconds}


def measure_dadapy(name: str, n: int, p: int, seed: int) -> dict[str, float]:
    case = DADAPY_CASES[name]
    X = make_curved(np.random.default_rng(seed), n, p, noise=0).astype(float)
    script = DADAPY_SCRIPT.format(
        max_k=case.max_k, method_call=case.method_call, run_count=PEER_RUN_COUNT
    )
    return compare_with_peer(case.call, X, peer_seconds=run_dadapy(script, X))


def measure_intrinsic(seed: int) -> dict[str, float]:
    from benchmarks.hidalgo_accuracy import fit_intrinsic

    X = idb.datasets.five_gaussians(5000, random_seed=seed).X
    peer_seconds = fit_intrinsic(X, seed).seconds
    return compare_with_peer(
        lambda X: idb.HidalgoDP(X, meaning="scale").sample(progressbar=False), X, peer_seconds
    )


def generate_peer_measurements(seed: int) -> Measurements:
    """Time DADApy and intRinsic, in their separate environments, beside idbayes."""
    cases_by_shape = {
        (32_000, 32): ("TwoNN", "GRIDE to 64", "ABIDE to 99"),
        (10_000, 3072): ("TwoNN", "GRIDE to 64"),
        (200_000, 6): ("TwoNN", "GRIDE to 64"),
    }
    for (n, p), names in cases_by_shape.items():
        for name in names:
            yield f"DADApy's {name}, {n:,} x {p:,}", partial(measure_dadapy, name, n, p, seed)
    yield "intRinsic's Hidalgo, five Gaussians", partial(measure_intrinsic, seed)
