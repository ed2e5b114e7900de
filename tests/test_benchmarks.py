"""The benchmarks' shared tools and scoring. No benchmark is run."""

import json
import pkgutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from benchmarks import hidalgo_defaults, noisy_mixtures, snapshot
from benchmarks.arguments import parse_arguments


def test_parser_defaults_to_all_parts(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark", "--first-seed", "3", "--no-peers"])
    arguments = parse_arguments("", parts=["a", "b"], first_seed=100, seeds=5, peers=True)
    assert vars(arguments) == {"parts": ["a", "b"], "first_seed": 3, "seeds": 5, "peers": False}


@pytest.mark.parametrize("path", hidalgo_defaults.ALTERNATIVE_VALUES)
def test_patched_mixture_constant_exists(path):
    assert isinstance(pkgutil.resolve_name(f"idbayes.mixtures.{path}"), int | float)


@pytest.mark.parametrize(
    ("new_call", "expected_count"),
    [
        (lambda: np.arange(100.0), 0),
        (lambda: np.arange(100.0)[::-1], 1),
        (lambda: np.arange(100.0) * (1 + 1e-6), 1),
        (lambda: np.arange(100.0).reshape(10, 10), 1),
        (lambda: 1 / 0, 1),
    ],
    ids=["equal", "permuted", "perturbed", "reshaped", "exception"],
)
def test_snapshot_comparison_counts_changed_answers(tmp_path, new_call, expected_count):
    old_path = tmp_path / "old.json"
    new_path = tmp_path / "new.json"
    old_path.write_text(json.dumps({"call": snapshot.record_call(lambda: np.arange(100.0))}))
    new_path.write_text(json.dumps({"call": snapshot.record_call(new_call)}))
    assert snapshot.compare_snapshots(old_path, new_path, tolerance=1e-9) == expected_count


def test_mixture_scores_count_a_missing_row_as_wrong():
    case = SimpleNamespace(
        X=np.zeros((4, 8)),
        dimensions=np.array([2, 2, 3, 3]),
        stratum_indices=np.array([0, 0, 1, 1]),
        noise_level=0.1,
        margin=10,
    )
    rows = pd.DataFrame({"median": [2.2, 2.6, 3], "lower": [2, 2, 3], "upper": [3, 3, 3]})
    prediction = noisy_mixtures.Prediction(
        rows=rows,
        manifold_dimensions=np.array([2.9, 2.1]),
        count_probabilities=pd.Series({2: 0.02, 3: 0.98}),
    )
    assert noisy_mixtures.score_prediction(prediction, case) == {
        "reported": [2, 3],
        "is_set_right": True,
        "is_split": True,
        "exact_fraction": 0.5,
        "covered_fraction": 0.75,
        "is_confident_count_wrong": True,
    }


def test_mixture_totals_count_an_exception_as_wrong():
    description = {"part": "single", "seconds": 1}
    scores = {"is_set_right": True, "is_split": False, "exact_fraction": 1, "covered_fraction": 1}
    records = [
        {**description, "row_count": 3000, "scores": {"default": scores}},
        {**description, "row_count": 1000, "error": "ValueError"},
    ]
    totals = noisy_mixtures.compute_totals(noisy_mixtures.tabulate_method(records), "single")
    assert totals["rows exact, %"] == 75
    assert totals["split, %"] == 50
    assert totals["exceptions"] == 1
