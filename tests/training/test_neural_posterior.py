import numpy as np
import pytest

from idbayes.manifold.network import NetworkInput, NetworkOutput, apply_network
from idbayes.manifold.neural_posterior import (
    Calibration,
    NeuralPosterior,
    compute_flattened_summaries,
    convert_to_likelihood,
    load_neural_posterior,
)

CANDIDATES = np.arange(1, 50)


def test_training_learns_the_candidate_that_a_feature_marks():
    network = pytest.importorskip("training.network", reason="needs the training extra")
    rng = np.random.default_rng(0)
    n = 500
    d = rng.integers(1, 20, n).astype(float)
    candidate_features = np.stack([3.0 * (d[:, None] == CANDIDATES), rng.normal(size=(n, 49))], -1)
    inputs = NetworkInput(
        log_estimates=np.log(d)[:, None] + rng.normal(0, 0.3, (n, 2)),
        global_features=rng.normal(size=(n, 3)),
        candidate_features=candidate_features,
        candidates=np.tile(CANDIDATES, (n, 1)),
    )
    training_set = network.TrainingSet(inputs, max_d=np.full(n, 50), d=d)
    weights = network.fit_network(training_set, rng, n_steps=150)
    predicted = apply_network(np, weights, inputs).logits.argmax(axis=1) + 1
    assert (predicted == d).mean() > 0.95


def test_posterior_equal_to_the_simulator_prior_gives_a_constant_likelihood():
    log_prior = np.random.default_rng(0).normal(size=49)
    logits = np.append(log_prior - np.log(CANDIDATES), [-50] * 3)

    def is_constant(assumed_log_prior):
        likelihood = convert_to_likelihood(
            NetworkOutput(logits=logits, log_d=1.0, scale=0.1),
            reference_distance=0,
            candidates=CANDIDATES,
            max_d=49,
            calibration=Calibration(max_reference_distance=1, log_prior=assumed_log_prior),
        )
        return np.ptp(np.log(likelihood.weights[:49] * CANDIDATES)) < 1e-6

    assert is_constant(log_prior)
    assert not is_constant(np.zeros(49))


def test_shipped_networks_were_trained_on_the_current_summaries(monkeypatch):
    """If this fails, run python -m training.build_neural_posterior."""
    shipped = load_neural_posterior()
    perturbed = shipped.check_data * (1 + 1e-9 * np.sin(np.arange(12)))
    assert abs(compute_flattened_summaries(perturbed) - shipped.check_summaries).max() < 0.02
    monkeypatch.setattr("idbayes.manifold.local_geometry.N_ANGLE_CENTERS", 10)
    assert abs(compute_flattened_summaries(perturbed) - shipped.check_summaries).max() > 0.02


def test_neural_posterior_round_trips_through_its_arrays():
    expected = load_neural_posterior().to_arrays()
    np.testing.assert_equal(NeuralPosterior.from_arrays(expected).to_arrays(), expected)
