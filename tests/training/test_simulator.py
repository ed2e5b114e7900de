import re
from pathlib import Path

import numpy as np
import pytest

from training.simulator.latent_variables import sample_mechanism_output
from training.simulator.mechanisms import MECHANISMS
from training.simulator.prior import simulate_data_set


@pytest.mark.parametrize("name", MECHANISMS)
def test_mechanism_preserves_the_latent_dimension(name):
    X, _ = sample_mechanism_output(np.random.default_rng(0), 4000, MECHANISMS[name].apply, d=2)
    distances = np.sort([np.linalg.norm(X - row, axis=1) for row in X[:60]])[:, 1:12]
    assert 1 / np.log(distances[:, -1:] / distances[:, :-1]).mean() == pytest.approx(2, rel=0.15)


def test_simulation_is_reproducible_from_its_seed():
    first = simulate_data_set("network", np.random.default_rng(3))
    second = simulate_data_set("network", np.random.default_rng(3))
    np.testing.assert_array_equal(first.X, second.X)


def test_no_test_or_training_script_imports_the_held_out_sets():
    root = Path(__file__).parents[2]
    import_pattern = re.compile(r"^\s*(from|import) .*held_out", re.MULTILINE)
    paths = [*root.glob("tests/**/*.py"), *root.glob("training/**/*.py")]
    assert len(paths) > 50
    assert [path for path in paths if import_pattern.search(path.read_text())] == []
