"""Neural posterior estimation: from a data set's summaries to a likelihood of d.

An ensemble of networks assigns probabilities to candidate integers, a continuous d, several
manifolds and no manifold. That is the posterior under the simulator's prior on d, so dividing by
that prior gives a likelihood. `training/build_neural_posterior.py` builds the shipped file.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from idbayes.manifold.likelihood import Likelihood
from idbayes.manifold.network import N_OTHER_OUTCOMES, NetworkInput, NetworkOutput, apply_network
from idbayes.manifold.summaries import Summaries, compute_summaries

MAX_STANDARDIZED_FEATURE = 5.0  # Features are clipped at this many standard deviations.
QUANTIZATION_STEPS_PER_STD = 12  # The reference simulations' features are stored as int8.
MAX_IN_DISTRIBUTION_D = 200  # The simulations reach 300, but only for a few simple shapes.
# The continuous head's logistic distribution, with heavier tails, as a mixture of normal ones.
CONTINUOUS_WIDTHS = np.array([1.3, 2.5, 6.0])  # In units of its scale.
CONTINUOUS_WEIGHTS = np.array([0.62, 0.35, 0.03])
UNINFORMATIVE_WIDTH = 0.7  # In log d. Two such standard deviations are a factor of 4.
MIN_UNINFORMATIVE_WEIGHT = 1e-9
# Each integer's component is widened for NUTS, since many narrow modes would force tiny steps. Its
# width is the larger of the following two. Neither affects the posterior of d.
MIN_INTEGER_WIDTH = 0.35  # In d.
UNCERTAINTY_WIDTH_FRACTION = 0.3  # Of the integers' mean absolute deviation in log d.
LAYER_KEY_PREFIX = "layer_"


class Calibration(NamedTuple):
    """Properties of the training simulations.

    Attributes
    ----------
    max_reference_distance : float
        Features farther than this from every reference simulation are out of distribution.
    log_prior : ndarray
        The simulator's log density of log d, at d = 1, 2, 3, ...
    """

    max_reference_distance: float
    log_prior: np.ndarray


def build_global_features(summaries: Summaries) -> np.ndarray:
    """Return for each data set its first estimate, the others minus it, and auxiliary features."""
    first, others = np.split(summaries.log_estimates.astype(np.float32), [1], axis=1)
    return np.hstack([first, others - first, summaries.auxiliary_features])


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Networks that share their inputs. The methods take summaries of several data sets.

    Attributes
    ----------
    networks : list of dict
        The weights of each network.
    global_moments, candidate_moments : ndarray
        The mean and the standard deviation of each feature among the simulations, in two rows.
    reference_features : ndarray
        The quantized, standardized global features of a sample of the simulations.
    """

    networks: list[Mapping[str, np.ndarray]]
    global_moments: np.ndarray
    candidate_moments: np.ndarray
    reference_features: np.ndarray

    def build_input(self, summaries: Summaries) -> NetworkInput:
        """Standardize `summaries`, and convert them to float32."""
        return NetworkInput(
            log_estimates=summaries.log_estimates.astype(np.float32, copy=False),
            global_features=_standardize_features(
                build_global_features(summaries), self.global_moments
            ),
            candidate_features=_standardize_features(
                summaries.candidate_features, self.candidate_moments
            ),
            candidates=summaries.candidates.astype(np.float32, copy=False),
        )

    def predict(self, summaries: Summaries) -> tuple[NetworkOutput, np.ndarray]:
        """Return the networks' mean output, and the distances to the nearest reference simulation.

        The output's scale includes the disagreement between the networks.
        """
        inputs = self.build_input(summaries)
        outputs = [apply_network(np, weights, inputs) for weights in self.networks]
        logits = np.array([output.logits for output in outputs], float)
        log_d = np.array([output.log_d for output in outputs], float)
        scale = np.array([output.scale for output in outputs], float)
        mean_output = NetworkOutput(
            logits=logits.mean(axis=0),
            log_d=log_d.mean(axis=0),
            scale=np.hypot(scale.mean(axis=0), log_d.std(axis=0) / 2),
        )
        references = self.reference_features / QUANTIZATION_STEPS_PER_STD
        return mean_output, compute_nearest_distances(inputs.global_features, references)


def _standardize_features(features: np.ndarray, moments: np.ndarray) -> np.ndarray:
    mean, std = moments
    clipped = ((features - mean) / std).clip(-MAX_STANDARDIZED_FEATURE, MAX_STANDARDIZED_FEATURE)
    return clipped.astype(np.float32, copy=False)


def compute_nearest_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the distance from each row of `queries` to the nearest row of `references`."""
    partial_squares = (references**2).sum(axis=1) - 2 * queries @ references.T
    return np.sqrt((partial_squares.min(axis=1) + (queries**2).sum(axis=1)).clip(0))


def convert_to_likelihood(
    output: NetworkOutput,
    *,
    reference_distance: float,
    candidates: np.ndarray,
    max_d: int,
    calibration: Calibration,
) -> Likelihood:
    """Divide the networks' posterior for one data set by the simulator's prior.

    Parameters
    ----------
    output : NetworkOutput
        The prediction for that data set, without a leading axis.
    reference_distance : float
        The distance from its features to the nearest reference simulation's.
    candidates, max_d
        As in `Summaries`. Candidates above `max_d` get no weight.
    calibration : Calibration
    """
    is_allowed = np.append(candidates <= max_d, [True] * N_OTHER_OUTCOMES)
    probabilities = softmax(np.where(is_allowed, output.logits, -np.inf))
    n_candidates = len(candidates)
    p_continuous, p_several_manifolds, p_no_manifold = probabilities[n_candidates:]
    p_one_manifold = probabilities[: n_candidates + 1].sum()

    log_candidates = np.log(candidates)
    posterior_weights = np.append(probabilities[:n_candidates], p_continuous * CONTINUOUS_WEIGHTS)
    centers = np.append(log_candidates, np.full(len(CONTINUOUS_WIDTHS), output.log_d))
    prior_grid = np.log(np.arange(len(calibration.log_prior)) + 1)
    weights = posterior_weights / np.exp(np.interp(centers, prior_grid, calibration.log_prior))

    # The weight that this removes goes to a last, uninformative component.
    out_of_distribution_score = max(
        reference_distance / calibration.max_reference_distance,
        np.exp(output.log_d) / MAX_IN_DISTRIBUTION_D,
    )
    weights *= p_one_manifold / max(out_of_distribution_score, 1) ** 4 / weights.sum()

    integer_weights = weights[:n_candidates]
    mean_log_d = integer_weights @ log_candidates / (integer_weights.sum() + 1e-300)
    deviations = abs(log_candidates - mean_log_d)
    uncertainty_width = UNCERTAINTY_WIDTH_FRACTION * integer_weights @ deviations
    integer_widths = np.maximum(MIN_INTEGER_WIDTH / candidates, uncertainty_width)
    continuous_widths = (output.scale * CONTINUOUS_WIDTHS).clip(0, UNINFORMATIVE_WIDTH)
    return Likelihood(
        log_d=float(output.log_d),
        candidates=candidates,
        weights=np.append(weights, max(1 - weights.sum(), MIN_UNINFORMATIVE_WEIGHT)),
        centers=np.append(centers, output.log_d),
        widths=np.hstack([integer_widths, continuous_widths, UNINFORMATIVE_WIDTH]),
        p_no_single_dimension=float(p_several_manifolds + p_no_manifold),
        p_several_manifolds=float(p_several_manifolds),
        out_of_distribution_score=float(out_of_distribution_score),
    )


@dataclass(frozen=True, eq=False)
class NeuralPosterior:
    """The contents of the shipped file.

    `check_data` is a small data set, and `check_summaries` its flattened summaries at training
    time. A test compares them with the current ones, to detect that the networks are out of date.
    """

    ensemble: Ensemble
    calibration: Calibration
    check_data: np.ndarray
    check_summaries: np.ndarray

    def compute_likelihood(self, summaries: Summaries) -> Likelihood:
        """Return the likelihood of d, given the `summaries` of one data set."""
        batch = Summaries._make(np.array([field]) for field in summaries)
        outputs, reference_distances = self.ensemble.predict(batch)
        return convert_to_likelihood(
            NetworkOutput._make(field[0] for field in outputs),
            reference_distance=reference_distances[0],
            candidates=summaries.candidates,
            max_d=summaries.max_d,
            calibration=self.calibration,
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to save, under the keys of the shipped file."""
        networks = self.ensemble.networks
        layers = {
            LAYER_KEY_PREFIX + name: np.array([weights[name] for weights in networks], np.float16)
            for name in networks[0]
        }
        return layers | {
            "overall_moments": self.ensemble.global_moments,
            "step_moments": self.ensemble.candidate_moments,
            "examples": self.ensemble.reference_features,
            "familiar_distance": np.asarray(self.calibration.max_reference_distance),
            "log_prior": self.calibration.log_prior,
            "probe": self.check_data,
            "probed": self.check_summaries,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_arrays`."""
        layers = {
            key.removeprefix(LAYER_KEY_PREFIX): arrays[key].astype(float)
            for key in arrays
            if key.startswith(LAYER_KEY_PREFIX)
        }
        n_networks = len(layers["trunk1"])
        ensemble = Ensemble(
            networks=[
                {name: stacked[index] for name, stacked in layers.items()}
                for index in range(n_networks)
            ],
            global_moments=arrays["overall_moments"],
            candidate_moments=arrays["step_moments"],
            reference_features=arrays["examples"],
        )
        calibration = Calibration(
            max_reference_distance=float(arrays["familiar_distance"]), log_prior=arrays["log_prior"]
        )
        return cls(
            ensemble, calibration, check_data=arrays["probe"], check_summaries=arrays["probed"]
        )


def compute_flattened_summaries(X: np.ndarray) -> np.ndarray:
    """Return all the summaries of `X` in one vector."""
    return np.hstack([np.ravel(field) for field in compute_summaries(X)])


@cache
def load_neural_posterior() -> NeuralPosterior:
    """Load the shipped networks."""
    path = resources.files(__package__) / "neural_posterior.npz"
    with path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        return NeuralPosterior.from_arrays(arrays)
