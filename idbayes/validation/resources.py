"""The threads and memory that a job may use, and the helpers that run it in batches."""

import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import psutil
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from idbayes.validation.parameters import check_count

MAX_BATCH_BYTES = 2**26
MIN_BATCHES_PER_BUDGET = 16  # Several batches are in memory at once.
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
BYTES_PER_UNIT = {"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
PROGRESS_DELAY_SECONDS = 3
SEARCH_DESCRIPTION = "Finding neighbors"

_BLAS_LOCK = threading.Lock()
_active_blas_limits: list[int] = []  # One for each `limit_blas_threads` block that is running.
_original_blas_thread_counts: list[int] = []  # One for each library, from before the first block.


@dataclass(frozen=True)
class Resources:
    """A number of threads, a memory budget in bytes, and whether to show progress bars."""

    n_jobs: int = 1
    memory: float = 2.0**32
    progressbar: bool = False

    @classmethod
    def from_options(
        cls, n_jobs: int | None = None, memory: float | str | None = None, progressbar: bool = True
    ) -> Resources:
        """Parse the user's keywords. The defaults are all allowed threads and half the memory."""
        return cls(
            n_jobs=_get_thread_limit() if n_jobs in (None, -1) else check_count("n_jobs", n_jobs),
            memory=_get_memory_limit() / 2 if memory is None else parse_memory(memory),
            progressbar=progressbar,
        )

    @property
    def batch_bytes(self) -> int:
        """The size of one batch of work."""
        return int(min(MAX_BATCH_BYTES, self.memory / MIN_BATCHES_PER_BUDGET))

    def disable_progressbar(self) -> Resources:
        """Return these resources without progress bars."""
        return replace(self, progressbar=False)

    def check_memory(self, required_bytes: float, job: str, remedy: str) -> None:
        """Raise MemoryError if `required_bytes` exceeds the budget. `job` and `remedy` are text."""
        if required_bytes > self.memory:
            raise MemoryError(
                f"{job} needs about {tqdm.format_sizeof(required_bytes, 'B')}, but the memory "
                f"budget is {tqdm.format_sizeof(self.memory, 'B')}. {remedy}, or raise memory=."
            )


def parse_memory(memory: float | str) -> float:
    """Return the bytes in `memory`, which is a number or a size such as "2GB"."""
    text = str(memory).strip().lower()
    unit_bytes = BYTES_PER_UNIT.get(text[-2:])
    try:
        return float(text) if unit_bytes is None else float(text[:-2]) * unit_bytes
    except ValueError:
        raise ValueError(f'memory must be bytes or a size like "2GB"; got {memory!r}.') from None


def is_interactive() -> bool:
    """Return whether a progress bar would reach a terminal or a notebook, and not a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@cache
def get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads, for the whole process.

    Blocks in different threads may overlap and end in any order. The lowest of their limits
    applies, and the last block to end restores the original thread counts.
    """
    libraries = get_blas_controller().lib_controllers
    with _BLAS_LOCK:
        if not _active_blas_limits:
            _original_blas_thread_counts[:] = [library.num_threads for library in libraries]
        _active_blas_limits.append(count)
        _apply_blas_limits(libraries)
    try:
        yield
    finally:
        with _BLAS_LOCK:
            _active_blas_limits.remove(count)
            _apply_blas_limits(libraries)


def make_batches(length: int, batch_size: float) -> list[slice]:
    """Split ``range(length)`` into consecutive slices of at most `batch_size`, and at least 1."""
    step = max(int(batch_size), 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def track_progress[T](
    resources: Resources, steps: Iterable[T], total: int, job: str = SEARCH_DESCRIPTION
) -> Iterable[T]:
    """Return `steps`, with a progress bar that appears after `PROGRESS_DELAY_SECONDS`."""
    if not (resources.progressbar and is_interactive()):
        return steps
    return tqdm(steps, job, total, leave=False, delay=PROGRESS_DELAY_SECONDS, unit="step")


def run_tasks[T](
    resources: Resources,
    task: Callable[[T], None],
    items: Sequence[T],
    job: str = SEARCH_DESCRIPTION,
) -> None:
    """Call `task` on each of `items`, in a pool of threads that each use one BLAS thread."""
    thread_count = min(resources.n_jobs, len(items))
    is_parallel = thread_count > 1
    with limit_blas_threads(1 if is_parallel else resources.n_jobs):
        pool = ThreadPoolExecutor(max(thread_count, 1))
        try:
            results = pool.map(task, items) if is_parallel else map(task, items)
            for _ in track_progress(resources, results, len(items), job):
                pass
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the remaining tasks.


def run_in_parallel(*calls: Callable[[], Any], resources: Resources | None = None) -> list[Any]:
    """Return the results of independent `calls`, which share the threads. Put the longest first."""
    results: list[Any] = [None] * len(calls)

    def run_call(index: int) -> None:
        results[index] = calls[index]()

    resources = Resources.from_options() if resources is None else resources
    run_tasks(resources.disable_progressbar(), run_call, range(len(calls)))
    return results


def _apply_blas_limits(libraries: Sequence[Any]) -> None:
    """Set each library to the lowest active limit or, if there is none, to its original count."""
    for library, original_count in zip(libraries, _original_blas_thread_counts, strict=True):
        count = min(_active_blas_limits, default=original_count)
        if library.num_threads != count:
            library.set_num_threads(count)


@cache
def _get_cpu_count() -> int:
    """Return the number of CPUs, given the process's affinity and any container's quota."""
    return joblib.cpu_count()


def _get_thread_limit() -> int:
    """Return the lowest of the CPU count, OMP_NUM_THREADS and the BLAS thread counts.

    The BLAS counts reflect its own environment variables and any active `threadpool_limits`.
    """
    openmp_limits = re.findall(r"^[1-9]\d*", os.environ.get("OMP_NUM_THREADS", ""))
    blas_limits = [library.num_threads for library in get_blas_controller().lib_controllers]
    return min([_get_cpu_count(), *map(int, openmp_limits), *blas_limits])


def _get_memory_limit() -> int:
    """Return the lowest of the machine's memory and the limits of this process's control groups."""
    memberships = re.findall(r"^\d+:(memory|):/(.*)$", _read_text(CGROUP_MEMBERSHIP_FILE), re.M)
    limit_texts = [
        _read_text(CGROUP_ROOT / controller / directory / file_name).strip()
        for controller, path in memberships
        for directory in (Path(path), *Path(path).parents)
        for file_name in ("memory.max", "memory.limit_in_bytes")
    ]
    limits = [int(text) for text in limit_texts if text.isdigit()]
    return min([psutil.virtual_memory().total, *limits])


def _read_text(path: Path) -> str:
    return path.read_text() if os.access(path, os.R_OK) else ""
