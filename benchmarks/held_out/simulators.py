"""Simulators of physical, chemical and biological systems.

Each `make_*` function takes a random generator and the row count `n`. It returns the noiseless data
and its dimension.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial.transform import Rotation

STEPS_PER_RECORD = 5


def _integrate_ode(
    derivative: Callable, state: np.ndarray, step: float, record_count: int
) -> np.ndarray:
    """Return `record_count` states, `STEPS_PER_RECORD` classical Runge-Kutta steps apart."""
    trajectory = []
    for _ in range(record_count):
        for _ in range(STEPS_PER_RECORD):
            k1 = derivative(state)
            k2 = derivative(state + step * k1 / 2)
            k3 = derivative(state + step * k2 / 2)
            k4 = derivative(state + step * k3)
            state = state + step * (k1 + 2 * k2 + 2 * k3 + k4) / 6
        trajectory.append(state)
    return np.stack(trajectory, axis=-1)


def make_epidemics(rng: np.random.Generator, n: int, column_count: int) -> tuple[np.ndarray, int]:
    """Count the infected per thousand in the SIR task of Lueckmann and others (2021)."""
    contact, recovery = np.exp(rng.normal(np.log([0.4, 0.125]), 0.2, (n, 2))).T

    def compute_derivative(state):
        infections = contact * state[0] * state[1]
        return np.array([-infections, infections - recovery * state[1]])

    initial_state = np.array([np.full(n, 1 - 1e-4), np.full(n, 1e-4)])
    return 1000 * _integrate_ode(
        compute_derivative, initial_state, 20 / column_count, column_count
    )[1], 2


def make_predators_and_prey(
    rng: np.random.Generator, n: int, record_count: int
) -> tuple[np.ndarray, int]:
    """Vary the four rates of the Lotka (1925) and Volterra (1926) equations from a fixed start."""
    birth, predation, death, growth = np.exp(rng.normal(np.log([1, 0.1, 1, 0.1]), 0.15, (n, 4))).T

    def compute_derivative(state):
        return state * np.array([birth - predation * state[1], growth * state[0] - death])

    initial_state = np.array([np.full(n, 20.0), np.full(n, 5.0)])
    return np.hstack(
        _integrate_ode(compute_derivative, initial_state, 2 / record_count, record_count)
    ), 4


def make_drug_concentrations(
    rng: np.random.Generator, n: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Vary absorption, elimination and volume in the oral-dose model of Bateman (1910).

    Absorption is always the faster rate, so the two rates cannot be exchanged.
    """
    low = np.log([0.6, 0.04, 22])
    high = np.log([3, 0.2, 45])
    absorption_rate, elimination_rate, volume = np.exp(rng.uniform(low, high, (n, 3))).T[..., None]
    time = np.geomspace(0.25, 24, column_count)
    curve = np.exp(-elimination_rate * time) - np.exp(-absorption_rate * time)
    return 320 * absorption_rate / (volume * (absorption_rate - elimination_rate)) * curve, 3


def make_darcy_pressures(
    rng: np.random.Generator, n: int, d: int, column_count: int
) -> tuple[np.ndarray, int]:
    """Solve steady one-dimensional Darcy flow for a random log-permeability (Stuart, 2010)."""
    x = (np.arange(column_count + 1) + 0.5) / (column_count + 1)
    order = np.arange(1, d + 1)[:, None]
    modes = 0.5 * np.cos(np.pi * order * x) / np.sqrt(order)
    drop = np.cumsum(np.exp(-rng.normal(size=(n, d)) @ modes), axis=1)
    return 1 - drop[:, :-1] / drop[:, -1:], d


def make_chirps(rng: np.random.Generator, n: int, column_count: int) -> tuple[np.ndarray, int]:
    """Vary the chirp mass, phase, distance and merger time of a leading-order inspiral.

    The waveform is the Newtonian one of Cutler and Flanagan (1994), cut before the merger.
    """
    low = [25, 0, 0.7, 0.01]
    high = [35, 2 * np.pi, 1.4, 0.04]
    mass, phase, distance, merger = rng.uniform(low, high, (n, 4)).T[..., None]
    time_to_merger = (merger - np.linspace(-0.25, 0, column_count)) / (5 * 4.925e-6 * mass)
    return mass / distance * time_to_merger**-0.25 * np.cos(phase - 2 * time_to_merger**0.625), 4


def make_chain_conformations(
    rng: np.random.Generator, n: int, atom_count: int
) -> tuple[np.ndarray, int]:
    """Return the atom distances of a chain with fixed bonds and bond angles (Flory, 1969).

    Each torsion stays on one side of the planar form, so that no mirror images arise.
    """
    torsions = rng.uniform(0.5, 2.2, (n, atom_count - 3))
    bond_rotation = Rotation.from_euler("z", 68, degrees=True).as_matrix()
    frame = np.tile(bond_rotation, (n, 1, 1))
    positions = [np.tile([-1.0, 0, 0], (n, 1)), np.zeros((n, 3)), frame[:, :, 0]]
    for torsion in torsions.T:
        frame = (
            frame @ Rotation.from_rotvec(np.outer(torsion, [1, 0, 0])).as_matrix() @ bond_rotation
        )
        positions.append(positions[-1] + frame[:, :, 0])
    positions = 1.53 * np.stack(positions, axis=1)
    i, j = np.triu_indices(atom_count, 3)
    return np.linalg.norm(positions[:, i] - positions[:, j], axis=2), atom_count - 3


def make_arm_poses(rng: np.random.Generator, n: int, joint_count: int) -> tuple[np.ndarray, int]:
    """Tabulate link positions in millimetres and axes as cosines for a serial robot arm.

    The links follow the convention of Denavit and Hartenberg (1955).
    """
    frame = np.eye(3)
    position = np.zeros(3)
    blocks = []
    for angle in rng.uniform(-1.2, 1.2, (n, joint_count)).T:
        twist = Rotation.from_rotvec([rng.choice([-1, 1]) * rng.uniform(0.8, 1.4), 0, 0])
        frame = frame @ Rotation.from_rotvec(np.outer(angle, [0, 0, 1])).as_matrix()
        position = position + frame @ [rng.uniform(150, 400), 0, rng.uniform(0, 150)]
        frame = frame @ twist.as_matrix()
        blocks += [position, frame[:, :, 2]]
    # The z coordinates of the first link's position and axis are constant.
    return np.delete(np.hstack(blocks), [2, 5], axis=1), joint_count


def make_binary_stars(rng: np.random.Generator, n: int, band_count: int) -> tuple[np.ndarray, int]:
    """Tabulate a binary's observables from Kepler's third law and Planck's (1901) law.

    The two masses, the separation, the inclination and the distance vary.
    """
    low = [0.9, 0.45, 0.1, 0.5, 40]
    high = [1.8, 0.9, 0.5, 1.4, 160]
    primary_mass, secondary_mass, axis, inclination, distance = rng.uniform(low, high, (n, 5)).T
    masses = np.c_[primary_mass, secondary_mass]
    period_years = np.sqrt(axis**3 / (primary_mass + secondary_mass))
    speeds = (
        4.74
        * 2
        * np.pi
        * axis
        * np.sin(inclination)
        / period_years
        / (primary_mass + secondary_mass)
    )[:, None] * masses
    temperatures = 5772 * masses**0.55
    wavelengths = np.geomspace(0.36, 2.2, band_count)[:, None, None]
    flux = (masses**1.6 / wavelengths**3 / np.expm1(14388 / (wavelengths * temperatures))).sum(
        axis=2
    )
    magnitudes = -2.5 * np.log10(flux / distance**2).T
    angles = 1000 * np.c_[np.ones(n), axis, axis * np.cos(inclination)] / distance[:, None]
    return np.c_[365.25 * period_years, speeds, temperatures, angles, magnitudes], 5
