"""Record the numerical answers of seeded calls, or list the differences between two records.

python -m benchmarks.snapshot --output FILE [--checkout DIRECTORY] [--only TEXT]
python -m benchmarks.snapshot --compare OLD NEW [--tolerance 1e-9]

The calls use only the public API, so --checkout can name the source tree of another release.
An exception is recorded as an answer. A comparison exits with status 1 if any answer differs.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.arguments import parse_arguments

# A larger array is stored as summary statistics.
MAX_STORED_VALUES = 24
# A call is listed as slower only if both its time ratio and its time difference exceed these.
MAX_TIME_RATIO = 1.5
MAX_TIME_DIFFERENCE = 0.2
# A difference below this absolute value is rounding error, whatever the relative tolerance.
ABSOLUTE_TOLERANCE = 1e-12

type FlatResult = dict[str, list]


def flatten_result(value: Any, path: str = "") -> Iterator[tuple[str, list]]:
    """Yield a path and a JSON-serializable list for each array or scalar nested in `value`."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | pd.DataFrame):
        for key, item in value.items():
            yield from flatten_result(item, f"{path}/{key}")
        return
    array = np.asarray(value)
    if array.ndim > 1 or array.size > MAX_STORED_VALUES:
        yield f"{path}/shape", list(array.shape)
    try:
        numbers = array.astype(float).ravel()
    except TypeError, ValueError:
        yield path, [str(item) for item in array.ravel()[:MAX_STORED_VALUES]]
        return
    if numbers.size <= MAX_STORED_VALUES:
        yield path, numbers.tolist()
        return
    is_finite = np.isfinite(numbers)
    numbers = np.where(is_finite, numbers, 0)
    # A fixed random projection changes if any entry changes, or if the entries are permuted.
    projection = np.random.default_rng(0).normal(size=numbers.size) @ numbers
    yield f"{path}/finite count", [int(is_finite.sum())]
    yield f"{path}/mean, std, projection", [numbers.mean(), numbers.std(), projection]


def record_call(call: Callable[[], Any]) -> dict[str, Any]:
    """Run `call`, and return its flattened `answer`, its `seconds` and any error `message`."""
    start = time.perf_counter()
    try:
        record: dict[str, Any] = {"answer": dict(flatten_result(call()))}
    except Exception as error:
        # Only the built-in base class is compared, so the message and the subclass may change.
        base = next(cls for cls in type(error).__mro__ if cls.__module__ == "builtins")
        record = {"answer": {"exception": [base.__name__]}, "message": str(error)}
    record["seconds"] = round(time.perf_counter() - start, 3)
    return record


def write_snapshot(output_path: Path, checkout: Path | None, name_filter: str) -> None:
    """Record each call whose name contains `name_filter`, with the idbayes of `checkout`."""
    if checkout is not None:
        if not (checkout / "idbayes").is_dir():
            sys.exit(f"--checkout {checkout} contains no idbayes directory. Pass a source tree.")
        sys.path.insert(0, str(checkout.resolve()))
    # These imports follow the change to sys.path.
    import idbayes
    from benchmarks.snapshot_calls import build_calls

    print(f"Recording {Path(idbayes.__file__).parent}")
    records = {}
    for name, call in build_calls().items():
        if name_filter in name:
            record = record_call(call)
            records[name] = record
            print(f"{record['seconds']:6.2f} s  {name}  {record.get('message', '')}", flush=True)
    output_path.write_text(json.dumps(records, indent=1))


def are_equal(old: list | None, new: list | None, tolerance: float) -> bool:
    """Return whether two stored lists match, with numbers compared to a relative `tolerance`."""
    if old is None or new is None or len(old) != len(new):
        return False
    if any(isinstance(item, str) for item in old + new):
        return old == new
    return np.allclose(old, new, rtol=tolerance, atol=ABSOLUTE_TOLERANCE, equal_nan=True)


def list_differences(old: FlatResult, new: FlatResult, tolerance: float) -> list[str]:
    """Return a line for each path whose values differ between the answers `old` and `new`."""
    if ("exception" in old) != ("exception" in new):
        return [f"{old.get('exception', 'an answer')} -> {new.get('exception', 'an answer')}"]
    return [
        f"{path}: {old.get(path)} -> {new.get(path)}"
        for path in old | new
        if not are_equal(old.get(path), new.get(path), tolerance)
    ]


def compare_snapshots(old_path: Path, new_path: Path, tolerance: float) -> int:
    """Print the calls whose answers differ or that became slower, and return the former's count."""
    old_records = json.loads(old_path.read_text())
    new_records = json.loads(new_path.read_text())
    common_names = [name for name in old_records if name in new_records]
    changed_count = 0
    for name in common_names:
        old = old_records[name]
        new = new_records[name]
        differences = list_differences(old["answer"], new["answer"], tolerance)
        if differences:
            changed_count += 1
            print(f"CHANGED {name}  {new.get('message', '')}", *differences, sep="\n    ")
        time_limit = max(MAX_TIME_RATIO * old["seconds"], old["seconds"] + MAX_TIME_DIFFERENCE)
        if new["seconds"] > time_limit:
            print(f"SLOWER  {name}: {old['seconds']} s -> {new['seconds']} s")
    unmatched_count = len(old_records.keys() ^ new_records.keys())
    print(f"{changed_count} of {len(common_names)} answers changed.")
    print(f"{unmatched_count} calls are in only one of the files.")
    return changed_count


def main() -> None:
    arguments = parse_arguments(
        __doc__, output=None, checkout=None, only="", compare=None, tolerance=1e-9
    )
    if arguments.compare:
        old_path, new_path = arguments.compare
        changed_count = compare_snapshots(old_path, new_path, arguments.tolerance)
        sys.exit(int(changed_count > 0))
    if arguments.output is None:
        sys.exit("Pass --output FILE to record a snapshot, or --compare OLD NEW.")
    warnings.simplefilter("ignore")
    write_snapshot(arguments.output, arguments.checkout, arguments.only)


if __name__ == "__main__":
    main()
