"""Tables, and functions that load a file as the command does."""

import numpy as np
import pandas as pd

from idbayes.analysis.loading import load_data
from idbayes.cli import build_parser
from tests.support import ROOT

SAMPLE_DIRECTORY = ROOT / "tests/io/samples"

_rng = np.random.default_rng(0)
VALUES = pd.DataFrame((_rng.normal(size=(40, 3)) * [1, 30, 4000]).round(3), columns=["x", "y", "z"])
LABELED_TABLE = VALUES.assign(
    name=[f"café {index}" for index in range(40)], label=_rng.integers(3, size=40)
)
SHUFFLED_ROW_NUMBERS = _rng.permutation(40)
SAMPLED_ROW_NUMBERS = _rng.choice(5000, 40, replace=False)


def load_path(path, *options):
    return load_data(build_parser().parse_args([str(path), *options]))


def load_content(directory, content, *options, name="data.csv"):
    """Write `content` (str or bytes) to a file in `directory`, and load that."""
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_path(path, *options)


def load_values(directory, content, *options):
    return load_content(directory, content, *options).X.to_numpy(dtype=float)
