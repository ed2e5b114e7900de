"""The geometry of the noisy mixtures: latent distributions, and the layouts of the strata."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .mixture_models import PARAMETER_COUNT, ForwardModel, draw_orthonormal_rows

type LatentSampler = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


@dataclass(frozen=True)
class Stratum:
    """A manifold of dimension `d`: the image under `chart` of the rows of `latent`."""

    d: int
    latent: np.ndarray
    chart: Callable[[np.ndarray], np.ndarray]


def draw_uniform(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    return rng.uniform(-1, 1, shape)


def draw_gaussian(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw normal values with a standard deviation of 0.5, softly bounded at 2."""
    return 2 * np.tanh(rng.normal(0, 0.25, shape))


def draw_skewed(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw values whose density falls steeply from one side of the box to the other."""
    return 3 * rng.beta(1.2, 4, shape) - 1


def draw_dense_core(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Draw half of the rows uniformly, and the others in a Gaussian core within the same box."""
    is_in_core = rng.random((shape[0], 1)) < 0.5
    core = np.tanh(rng.normal(rng.uniform(-0.4, 0.4, shape[1]), 0.25, shape))
    return np.where(is_in_core, core, draw_uniform(rng, shape))


def _make_chart(
    model: ForwardModel, center: np.ndarray, varying: np.ndarray, half_widths: np.ndarray
) -> ForwardModel:
    """Return `model` as a function of the parameters `varying`, with the others at `center`."""

    def evaluate_chart(latent: np.ndarray) -> np.ndarray:
        parameters = np.tile(center, (len(latent), 1))
        parameters[:, varying] += half_widths * latent
        return model(parameters)

    return evaluate_chart


def arrange_strata(
    rng: np.random.Generator,
    model: ForwardModel,
    layout: str,
    dimensions: tuple[int, ...],
    row_counts: list[int],
    draw_latent: LatentSampler,
) -> list[Stratum]:
    """Return a stratum of `model` for each of `dimensions`, in which that many parameters vary.

    The `layout` determines which parameters vary, and where the others are held:

    - "single": there is one stratum.
    - "nested": each stratum's parameters are a subset of those of any higher stratum.
    - "crossing": the strata vary different parameters about a common center.
    - "touching": the strata occupy consecutive intervals of one parameter that all of them vary.
    - "separate": each stratum holds one parameter at its own value, and varies any of the others.
    - "clusters": as "separate", and the strata also differ in extent by a factor of up to two.
    """
    order = rng.permutation(PARAMETER_COUNT)
    stratum_count = len(dimensions)
    strata = []
    for index, (d, row_count) in enumerate(zip(dimensions, row_counts, strict=True)):
        center = np.zeros(PARAMETER_COUNT)
        half_widths = np.ones(d)
        match layout:
            case "single" | "nested":
                varying = order[:d]
            case "crossing":
                varying = np.roll(order, -sum(dimensions[:index]))[:d]
            case "touching":
                varying = order[:d]
                half_widths[0] = 2 / stratum_count
                center[order[0]] = -2 + (2 * index + 1) * half_widths[0]
            case "separate" | "clusters":
                varying = rng.permutation(order[1:])[:d]
                center = rng.uniform(-0.6, 0.6, PARAMETER_COUNT)
                center[varying] = 0
                center[order[0]] = np.linspace(-1.8, 1.8, stratum_count)[index]
                if layout == "clusters":
                    half_widths *= np.linspace(1.1, 0.55, stratum_count)[index]
            case _:
                raise ValueError(f"layout={layout!r} is unknown. See arrange_strata.")
        chart = _make_chart(model, center, varying, half_widths)
        strata.append(Stratum(d=d, latent=draw_latent(rng, (row_count, d)), chart=chart))
    return strata


def _map_to_sphere(latent: np.ndarray) -> np.ndarray:
    return latent / np.linalg.norm(latent, axis=1, keepdims=True)


def _map_to_torus(latent: np.ndarray) -> np.ndarray:
    return 0.7 * np.hstack([np.cos(np.pi * latent), np.sin(np.pi * latent)])


def _map_to_helix(latent: np.ndarray) -> np.ndarray:
    return np.hstack([0.5 * np.cos(5 * latent), 0.5 * np.sin(5 * latent), 1.5 * latent])


def _map_to_swiss_roll(latent: np.ndarray) -> np.ndarray:
    angle = 3 * np.pi + 1.5 * np.pi * latent[:, 0]
    return np.column_stack([angle * np.cos(angle) / 9, angle * np.sin(angle) / 9, latent[:, 1]])


SHAPE_MAPS = {
    "sphere": _map_to_sphere,
    "torus": _map_to_torus,
    "helix": _map_to_helix,
    "roll": _map_to_swiss_roll,
    "cube": np.asarray,
}


def arrange_shapes(
    rng: np.random.Generator,
    shapes: tuple[str, ...],
    layout: str,
    dimensions: tuple[int, ...],
    row_counts: list[int],
    draw_latent: LatentSampler,
    column_count: int,
) -> list[Stratum]:
    """Return the `shapes` of stratification benchmarks (Haro, Randall and Sapiro, 2008) as strata.

    Each has a random orientation in `column_count` columns. If `layout` is "separate" or
    "clusters" their centers are about 5.7 apart, and otherwise they share the origin.
    """
    centers = np.zeros((len(shapes), column_count))
    if layout in ("separate", "clusters"):
        centers = 4 * draw_orthonormal_rows(rng, len(shapes), column_count)
    strata = []
    for shape, d, row_count, center in zip(shapes, dimensions, row_counts, centers, strict=True):
        if shape == "sphere":
            latent = _map_to_sphere(rng.normal(size=(row_count, d + 1)))
        else:
            latent = draw_latent(rng, (row_count, d))
        shape_map = SHAPE_MAPS[shape]
        basis = draw_orthonormal_rows(rng, shape_map(latent).shape[1], column_count)
        chart = _embed_shape(shape_map, basis, center)
        strata.append(Stratum(d=d, latent=latent, chart=chart))
    return strata


def _embed_shape(shape_map: ForwardModel, basis: np.ndarray, center: np.ndarray) -> ForwardModel:
    return lambda latent: center + shape_map(latent) @ basis
