"""The downward bias of I3D on lattices with boundaries.

python -m benchmarks.lattice_limits
"""

import warnings

import numpy as np

import idbayes as idb
from benchmarks.arguments import parse_arguments

SAMPLE_COUNT = 10
ROW_COUNT = 2000


def main() -> None:
    parse_arguments(__doc__)
    warnings.simplefilter("ignore", idb.IDBayesWarning)
    rng = np.random.default_rng(0)
    for level_count, column_count in (20, 3), (2, 10):
        samples = rng.integers(level_count, size=(SAMPLE_COUNT, ROW_COUNT, column_count))
        # Calibrated I3D rejects binary columns, in which every row lies on the boundary.
        estimates = [idb.I3D(X, calibrate=level_count > 2).mle().d for X in samples]
        description = f"{ROW_COUNT:,} rows, {column_count} columns of {level_count} levels"
        print(f"{description}: {np.mean(estimates):.2f}")


if __name__ == "__main__":
    main()
