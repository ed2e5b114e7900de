"""The held-out noisy mixtures and single manifolds of `benchmarks.noisy_mixtures`.

They were written without sight of the estimators, and are for reporting only: change neither a case
nor an estimator because of a result on them. Draw one with `draw_case(name, specification, seed)`.
"""

from collections import Counter

from . import mixture_models as models
from .mixture_sampling import Specification
from .mixture_strata import draw_dense_core, draw_gaussian, draw_skewed


def _assign_names(prefix: str, specifications: list[Specification]) -> dict[str, Specification]:
    """Number the cases within each kind. A name seeds its case, so append new cases last."""
    counts: Counter[str] = Counter()
    named = {}
    for specification in specifications:
        counts[specification.kind] += 1
        named[f"{prefix} {specification.kind} {counts[specification.kind]}"] = specification
    return named


# The positional fields are model, layout, dimensions, row_count, column_count and noise_level.
_MIXTURES = [
    Specification(models.build_linear_factors, "separate", (2, 3), 1500, 10, 0.05),
    Specification(
        models.build_linear_factors, "crossing", (1, 3, 5), 2400, 30, 0.10, noise="per column"
    ),
    Specification(
        models.build_linear_factors, "separate", (7, 8), 3000, 60, 0.15, draw_latent=draw_gaussian
    ),
    Specification(models.build_nmr_spectra, "nested", (1, 3), 1600, 120, 0.10),
    Specification(models.build_nmr_spectra, "separate", (3, 6), 2000, 200, 0.20, weights=(1, 9)),
    Specification(
        models.build_nmr_spectra, "touching", (2, 3), 1800, 90, 0.05, missing_fraction=0.05
    ),
    Specification(
        models.build_gravity_surveys, "crossing", (2, 4), 2000, 64, 0.08, noise_factors=(1, 2)
    ),
    Specification(
        models.build_gravity_surveys, "separate", (1, 3, 6), 2700, 100, 0.15, noise="student"
    ),
    Specification(models.build_gravity_surveys, "touching", (2, 5), 1400, 49, 0.12),
    Specification(models.build_motion_capture, "touching", (1, 3), 1000, 36, 0.04),
    Specification(
        models.build_motion_capture, "separate", (4, 5), 2400, 54, 0.10, missing_fraction=0.1
    ),
    Specification(
        models.build_motion_capture, "nested", (3, 6), 2600, 90, 0.02, draw_latent=draw_gaussian
    ),
    Specification(
        models.build_radio_ranging, "separate", (1, 2), 1200, 12, 0.06, noise_factors=(2, 1)
    ),
    Specification(models.build_radio_ranging, "crossing", (2, 3), 2000, 18, 0.02),
    Specification(models.build_radio_ranging, "touching", (3, 6), 2500, 24, 0.05, weights=(9, 1)),
    Specification(
        models.build_coulomb_matrices, "separate", (2, 5), 1500, 66, 0.10, draw_latent=draw_gaussian
    ),
    Specification(models.build_coulomb_matrices, "nested", (1, 4, 7), 3000, 105, 0.03),
    Specification(
        models.build_coulomb_matrices, "crossing", (3, 4), 2200, 45, 0.05, noise="per column"
    ),
    Specification(models.build_mineral_reflectances, "nested", (2, 4), 1800, 150, 0.15),
    Specification(
        models.build_mineral_reflectances,
        "touching",
        (1, 2, 4),
        2400,
        100,
        0.08,
        noise="per column",
    ),
    Specification(
        models.build_mineral_reflectances, "separate", (2, 3), 2000, 200, 0.30, weights=(9, 1)
    ),
    Specification(models.build_interferograms, "crossing", (1, 2), 1200, 64, 0.10),
    Specification(
        models.build_interferograms, "separate", (3, 5), 2200, 144, 0.15, noise_factors=(1, 2)
    ),
    Specification(models.build_interferograms, "nested", (2, 5), 2500, 100, 0.06, weights=(1, 9)),
    Specification(models.build_power_grid, "touching", (3, 4), 2400, 40, 0.03, noise="student"),
    Specification(
        models.build_power_grid, "separate", (2, 4, 8), 3000, 80, 0.06, noise_factors=(2, 1, 1.5)
    ),
    Specification(
        models.build_power_grid,
        "crossing",
        (1, 4),
        1500,
        60,
        0.08,
        weights=(1, 9),
        missing_fraction=0.03,
    ),
    Specification(models.build_frequency_responses, "separate", (1, 2, 3), 1800, 80, 0.20),
    Specification(
        models.build_frequency_responses,
        "crossing",
        (2, 6),
        2400,
        160,
        0.10,
        draw_latent=draw_skewed,
    ),
    Specification(models.build_frequency_responses, "nested", (2, 3), 2000, 100, 0.01),
    Specification(
        models.build_face_landmarks, "touching", (2, 6), 2000, 136, 0.20, missing_fraction=0.1
    ),
    Specification(
        models.build_face_landmarks, "separate", (5, 6), 2800, 60, 0.04, noise="per column"
    ),
    Specification(
        models.build_face_landmarks, "nested", (1, 3), 1000, 40, 0.05, noise_factors=(1, 2.5)
    ),
    Specification(
        models.build_resistor_network, "crossing", (2, 3), 1600, 27, 0.04, draw_latent=draw_gaussian
    ),
    Specification(
        models.build_resistor_network,
        "separate",
        (1, 4),
        1300,
        36,
        0.12,
        weights=(3, 7),
        noise="student",
    ),
    Specification(models.build_decoder_network, "separate", (3, 7), 2500, 128, 0.25),
    Specification(
        models.build_decoder_network, "touching", (4, 5), 3000, 200, 0.08, noise_factors=(2, 1)
    ),
    Specification(
        models.build_decoder_network,
        "crossing",
        (1, 2, 4),
        2500,
        50,
        0.03,
        weights=(1, 4, 5),
        draw_latent=draw_skewed,
    ),
    Specification(
        models.build_fluorescent_emitters, "separate", (2, 4), 1600, 144, noise="poisson"
    ),
    Specification(models.build_fluorescent_emitters, "nested", (2, 5), 2200, 196, noise="poisson"),
    Specification(models.build_spike_rates, "crossing", (1, 3), 1500, 120, noise="poisson"),
    Specification(
        models.build_spike_rates, "separate", (2, 4), 2000, 180, noise="poisson", weights=(9, 1)
    ),
    Specification(
        models.build_gene_expression, "touching", (1, 4), 2000, 600, noise="negative binomial"
    ),
    Specification(
        models.build_gene_expression,
        "separate",
        (2, 3, 6),
        3000,
        1000,
        noise="negative binomial",
        draw_latent=draw_gaussian,
    ),
    Specification(
        models.build_gene_expression, "touching", (2, 5), 1800, 500, noise="log-normalized"
    ),
    Specification(models.build_xray_fluorescence, "separate", (3, 4), 2000, 200, noise="poisson"),
    Specification(models.build_xray_fluorescence, "nested", (1, 3), 1400, 256, noise="poisson"),
    Specification(("helix", "roll"), "crossing", (1, 2), 2000, 8, 0.03, weights=(3, 7)),
    Specification(("sphere", "sphere", "torus"), "separate", (1, 4, 2), 2400, 20, 0.08),
    Specification(("torus", "cube"), "crossing", (2, 5), 2200, 16, 0.05, noise_factors=(1, 2)),
    Specification(
        ("sphere", "roll"),
        "separate",
        (3, 2),
        2000,
        12,
        0.04,
        weights=(1, 9),
        missing_fraction=0.02,
    ),
]
# Two touching strata of one dimension form one manifold, with a step in its noise or its density.
_SINGLE_MANIFOLDS = [
    Specification(
        models.build_linear_factors, "single", (2,), 1500, 20, 0.10, draw_latent=draw_gaussian
    ),
    Specification(
        models.build_linear_factors, "single", (8,), 3000, 40, 0.10, draw_latent=draw_skewed
    ),
    Specification(models.build_linear_factors, "single", (3,), 2000, 10, 0.06, noise="gradient"),
    Specification(
        models.build_linear_factors, "clusters", (4, 4, 4), 2400, 30, 0.08, weights=(1, 3, 6)
    ),
    Specification(
        models.build_nmr_spectra, "single", (3,), 1500, 150, 0.25, draw_latent=draw_skewed
    ),
    Specification(models.build_nmr_spectra, "single", (1,), 1000, 80, 0.10, noise="gradient"),
    Specification(
        models.build_nmr_spectra, "clusters", (2, 2), 1600, 100, 0.10, noise_factors=(2.5, 1)
    ),
    Specification(
        models.build_nmr_spectra, "single", (6,), 2500, 200, 0.05, draw_latent=draw_dense_core
    ),
    Specification(
        models.build_gravity_surveys, "single", (2,), 1200, 49, 0.08, draw_latent=draw_dense_core
    ),
    Specification(models.build_gravity_surveys, "single", (5,), 2400, 100, 0.15, noise="gradient"),
    Specification(models.build_gravity_surveys, "clusters", (3, 3, 3), 2100, 64, 0.05),
    Specification(
        models.build_gravity_surveys,
        "single",
        (4,),
        1800,
        81,
        0.12,
        noise="student",
        draw_latent=draw_gaussian,
    ),
    Specification(
        models.build_motion_capture, "single", (6,), 2500, 72, 0.05, draw_latent=draw_skewed
    ),
    Specification(
        models.build_motion_capture, "touching", (3, 3), 2000, 45, 0.04, noise_factors=(1, 3)
    ),
    Specification(models.build_motion_capture, "clusters", (1, 1, 1), 1200, 36, 0.06),
    Specification(
        models.build_motion_capture,
        "single",
        (4,),
        1500,
        54,
        0.10,
        draw_latent=draw_gaussian,
        missing_fraction=0.1,
    ),
    Specification(
        models.build_radio_ranging, "single", (3,), 1500, 12, 0.03, draw_latent=draw_dense_core
    ),
    Specification(models.build_radio_ranging, "single", (2,), 1000, 15, 0.08, noise="gradient"),
    Specification(models.build_radio_ranging, "clusters", (3, 3), 2000, 18, 0.02, weights=(9, 1)),
    Specification(
        models.build_radio_ranging,
        "single",
        (1,),
        1200,
        12,
        0.05,
        noise="student",
        draw_latent=draw_skewed,
    ),
    Specification(
        models.build_coulomb_matrices, "single", (7,), 3000, 105, 0.08, draw_latent=draw_gaussian
    ),
    Specification(models.build_coulomb_matrices, "single", (3,), 1600, 45, 0.05, noise="gradient"),
    Specification(
        models.build_coulomb_matrices, "clusters", (2, 2, 2), 1800, 66, 0.10, noise="per column"
    ),
    Specification(
        models.build_coulomb_matrices, "touching", (4, 4), 2200, 78, 0.02, weights=(1, 6)
    ),
    Specification(
        models.build_mineral_reflectances, "single", (4,), 2000, 200, 0.30, draw_latent=draw_skewed
    ),
    Specification(
        models.build_mineral_reflectances, "touching", (2, 2), 1400, 100, 0.08, noise_factors=(3, 1)
    ),
    Specification(models.build_mineral_reflectances, "clusters", (5, 5), 2600, 150, 0.10),
    Specification(
        models.build_mineral_reflectances,
        "single",
        (1,),
        1000,
        60,
        0.15,
        noise="per column",
        draw_latent=draw_dense_core,
    ),
    Specification(
        models.build_interferograms, "single", (2,), 1500, 64, 0.15, draw_latent=draw_gaussian
    ),
    Specification(models.build_interferograms, "single", (5,), 2500, 144, 0.10, noise="gradient"),
    Specification(models.build_interferograms, "clusters", (3, 3), 1800, 100, 0.05, weights=(1, 9)),
    Specification(
        models.build_interferograms, "single", (3,), 2000, 81, 0.01, draw_latent=draw_dense_core
    ),
    Specification(
        models.build_power_grid, "single", (8,), 3000, 100, 0.05, draw_latent=draw_dense_core
    ),
    Specification(
        models.build_power_grid,
        "single",
        (4,),
        1800,
        40,
        0.06,
        noise="gradient",
        missing_fraction=0.05,
    ),
    Specification(
        models.build_power_grid, "clusters", (2, 2, 2), 1500, 60, 0.08, noise_factors=(2, 1, 1)
    ),
    Specification(
        models.build_power_grid,
        "single",
        (5,),
        2000,
        50,
        0.10,
        noise="per column",
        draw_latent=draw_skewed,
    ),
    Specification(
        models.build_frequency_responses, "single", (3,), 1400, 100, 0.20, draw_latent=draw_skewed
    ),
    Specification(
        models.build_frequency_responses, "touching", (1, 1), 1000, 60, 0.05, noise_factors=(1, 3)
    ),
    Specification(
        models.build_frequency_responses,
        "clusters",
        (4, 4),
        2400,
        160,
        0.10,
        draw_latent=draw_gaussian,
    ),
    Specification(
        models.build_frequency_responses, "single", (6,), 2800, 120, 0.03, noise="gradient"
    ),
    Specification(
        models.build_face_landmarks, "single", (5,), 2000, 136, 0.25, draw_latent=draw_gaussian
    ),
    Specification(
        models.build_face_landmarks,
        "single",
        (2,),
        1200,
        40,
        0.10,
        noise="gradient",
        draw_latent=draw_skewed,
    ),
    Specification(
        models.build_face_landmarks, "clusters", (6, 6), 3000, 80, 0.05, noise_factors=(2, 1)
    ),
    Specification(
        models.build_face_landmarks, "clusters", (3, 3, 3), 2100, 60, 0.08, missing_fraction=0.05
    ),
    Specification(
        models.build_resistor_network, "single", (3,), 1500, 27, 0.05, draw_latent=draw_dense_core
    ),
    Specification(models.build_resistor_network, "single", (4,), 2000, 36, 0.08, noise="gradient"),
    Specification(
        models.build_resistor_network, "clusters", (1, 1), 1000, 18, 0.04, weights=(1, 4)
    ),
    Specification(models.build_resistor_network, "single", (2,), 1300, 27, 0.15, noise="student"),
    Specification(
        models.build_decoder_network, "single", (7,), 3000, 200, 0.15, draw_latent=draw_skewed
    ),
    Specification(
        models.build_decoder_network, "touching", (4, 4), 2400, 100, 0.06, noise_factors=(1, 3)
    ),
    Specification(
        models.build_decoder_network, "clusters", (2, 2, 2), 1800, 50, 0.10, weights=(6, 3, 1)
    ),
    Specification(
        models.build_decoder_network,
        "single",
        (3,),
        1600,
        128,
        0.20,
        noise="per column",
        draw_latent=draw_dense_core,
    ),
    Specification(
        models.build_fluorescent_emitters,
        "single",
        (3,),
        1500,
        144,
        noise="poisson",
        draw_latent=draw_skewed,
    ),
    Specification(
        models.build_fluorescent_emitters, "clusters", (2, 2), 1600, 100, noise="poisson"
    ),
    Specification(
        models.build_spike_rates,
        "single",
        (2,),
        1200,
        100,
        noise="poisson",
        draw_latent=draw_dense_core,
    ),
    Specification(
        models.build_spike_rates, "clusters", (4, 4), 2400, 200, noise="poisson", weights=(7, 3)
    ),
    Specification(
        models.build_gene_expression,
        "single",
        (5,),
        2000,
        800,
        noise="negative binomial",
        draw_latent=draw_gaussian,
    ),
    Specification(
        models.build_gene_expression, "clusters", (3, 3, 3), 2400, 1000, noise="negative binomial"
    ),
    Specification(
        models.build_gene_expression,
        "single",
        (1,),
        1200,
        400,
        noise="log-normalized",
        draw_latent=draw_skewed,
    ),
    Specification(models.build_gene_expression, "single", (4,), 1800, 600, noise="log-normalized"),
    Specification(
        models.build_xray_fluorescence,
        "single",
        (4,),
        1800,
        200,
        noise="poisson",
        draw_latent=draw_skewed,
    ),
    Specification(models.build_xray_fluorescence, "clusters", (2, 2), 1400, 256, noise="poisson"),
    Specification(("roll",), "single", (2,), 2000, 8, 0.04, draw_latent=draw_dense_core),
    Specification(("sphere",), "single", (4,), 2000, 20, 0.08, noise="gradient"),
    Specification(("torus", "sphere", "roll"), "clusters", (2, 2, 2), 2700, 12, 0.05),
    Specification(
        ("helix",), "single", (1,), 1000, 10, 0.05, noise="gradient", draw_latent=draw_skewed
    ),
]

MIXTURES = _assign_names("mixture", _MIXTURES)
SINGLE_MANIFOLDS = _assign_names("single", _SINGLE_MANIFOLDS)
