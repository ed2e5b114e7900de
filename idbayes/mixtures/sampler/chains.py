"""Start Markov chains, and run them in threads that keep their draws after an interrupt."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from idbayes.mixtures.neighborhood_prior import compute_growth_log_evidence
from idbayes.mixtures.sampler.cluster_moves import (
    Blocks,
    flip_clusters,
    reallocate_components,
    swap_labels_in_blocks,
)
from idbayes.mixtures.sampler.compilation import compile_entry_point
from idbayes.mixtures.sampler.gibbs import update_labels
from idbayes.mixtures.sampler.initialization import LabelInitializer
from idbayes.mixtures.sampler.parameters import update_alpha, update_d, update_growth_exponents
from idbayes.mixtures.sampler.state import RATIO, State, Target, build_state
from idbayes.validation.resources import is_interactive

ITERATIONS_PER_BLOCK_MOVE = 3
# The Gibbs sweeps before each merge in `start_chain`.
INITIALIZATION_SWEEPS = 10
# `start_chain` does not merge smaller components, which appear and vanish in every sweep.
MIN_MERGED_COMPONENT_SIZE = 3
# An interrupt and the progress bar are handled between batches of iterations. These bound the
# iterations in a batch, and the iterations times the points.
MAX_BATCH_ITERATIONS = 100
MAX_BATCH_POINT_UPDATES = 500_000
POLL_INTERVAL_SECONDS = 0.1


class Chain(NamedTuple):
    """Everything that one Markov chain needs in order to advance."""

    target: Target
    state: State
    blocks: Blocks
    rng: np.random.Generator


class ChainDraws(NamedTuple):
    """The draws of all the chains. The first two axes of every array are chain and draw.

    `z`, `d`, `sizes` and `alpha` are as in `State`. `n_changed` counts the labels that the Gibbs
    sweep changed, and `n_jumps` the cluster moves that were accepted.
    """

    z: np.ndarray
    d: np.ndarray
    sizes: np.ndarray
    alpha: np.ndarray
    n_changed: np.ndarray
    n_jumps: np.ndarray

    @classmethod
    def from_shape(cls, *, chains: int, draws: int, n_points: int, n_components: int) -> Self:
        """Return uninitialized arrays."""
        return cls(
            z=np.empty((chains, draws, n_points), np.int8),
            d=np.empty((chains, draws, n_components)),
            sizes=np.empty((chains, draws, n_components), int),
            alpha=np.empty((chains, draws)),
            n_changed=np.empty((chains, draws), int),
            n_jumps=np.empty((chains, draws), int),
        )

    @classmethod
    def from_single_component(cls, shape: tuple[int, int], n_points: int) -> Self:
        """Return the only labelling with one component. `d` and `alpha` are uninitialized."""
        chains, draws = shape
        out = cls.from_shape(chains=chains, draws=draws, n_points=n_points, n_components=1)
        for array in (out.z, out.n_changed, out.n_jumps):
            array.fill(0)
        out.sizes.fill(n_points)
        return out


def start_chain(
    target: Target, initializer: LabelInitializer, alpha: float, rng: np.random.Generator
) -> Chain:
    """Return a chain at an initial state of high density, with the concentration `alpha`.

    It begins with the many components of `initializer`, and merges the best pair for as long as a
    merge increases the log density.
    """
    z, blocks = initializer.sample_labels(target.n_components, rng)
    no_draws = ChainDraws.from_shape(chains=0, draws=0, n_points=0, n_components=0)
    for _ in range(target.n_components):
        state = build_state(target, z, alpha)
        chain = Chain(target=target, state=state, blocks=blocks, rng=rng)
        advance_chain(
            chain,
            start=0,
            stop=INITIALIZATION_SWEEPS,
            tune=INITIALIZATION_SWEEPS,
            out=no_draws,
            chain_index=0,
            use_all_moves=False,
        )
        gains = _compute_merge_gains(target, state)
        if gains.max() <= 0:
            break
        kept, absorbed = divmod(int(gains.argmax()), target.n_components)
        z = np.where(state.z == absorbed, kept, state.z)
    return chain


def _compute_merge_gains(target: Target, state: State) -> np.ndarray:
    """Return the approximate increase in log density from merging each pair of components.

    Only the upper triangle of the square result is finite.
    """

    def compute_log_density(sizes: np.ndarray, exposures: np.ndarray) -> np.ndarray:
        # As an approximation, d is given the conjugate prior of the growth exponent.
        log_evidence = compute_growth_log_evidence(
            sizes[..., None] * target.event_counts, exposures
        )
        return log_evidence.sum(axis=-1) + state.size_log_prior[np.minimum(sizes, len(state.z))]

    sizes = state.sizes
    exposures = state.exposure_totals
    boundary_couplings = np.array(
        [
            np.bincount(state.z, weights=couplings, minlength=target.n_components)
            for couplings in state.label_couplings.T
        ]
    )
    separate = compute_log_density(sizes, exposures)
    merged = compute_log_density(sizes[:, None] + sizes, exposures[:, None] + exposures)
    gains = boundary_couplings + merged - separate[:, None] - separate
    is_large = sizes >= MIN_MERGED_COMPONENT_SIZE
    is_candidate = np.triu(np.outer(is_large, is_large), 1)
    return np.where(is_candidate, gains, -math.inf)


def run_iteration(chain: Chain, iteration: int) -> tuple[int, int]:
    """Run the updates of iteration number `iteration`, and return `n_changed` and `n_jumps`."""
    out = ChainDraws.from_shape(
        chains=1, draws=1, n_points=len(chain.state.z), n_components=chain.target.n_components
    )
    advance_chain(
        chain,
        start=iteration,
        stop=iteration + 1,
        tune=iteration,
        out=out,
        chain_index=0,
        use_all_moves=True,
    )
    return int(out.n_changed[0, 0]), int(out.n_jumps[0, 0])


def run_chains(
    create_chain: Callable[[np.random.Generator], Chain],
    out: ChainDraws,
    *,
    tune: int,
    rng: np.random.Generator,
    n_jobs: int,
    progressbar: bool,
) -> ChainDraws:
    """Run each chain in its own thread.

    Parameters
    ----------
    create_chain : callable
        Returns a chain at its initial state, given that chain's random generator.
    out : ChainDraws
        The arrays to write to. Their shape sets the numbers of chains and of draws.
    tune : int
        The iterations to discard at the start of each chain.
    rng : Generator
        Spawns a generator for each chain, so the draws do not depend on `n_jobs`.
    n_jobs : int
        The maximum number of chains that compute at the same time.
    progressbar : bool
        Whether to show progress in an interactive session.

    Returns
    -------
    ChainDraws
        Views of `out`. After a KeyboardInterrupt, they hold the draws that every chain completed.
        If there are none, the interrupt propagates.
    """
    chain_count, draw_count, n_points = out.z.shape
    iteration_count = tune + draw_count
    batch_size = int(np.clip(MAX_BATCH_POINT_UPDATES // n_points, 1, MAX_BATCH_ITERATIONS))
    completed_iterations = np.zeros(chain_count, int)
    job_semaphore = threading.Semaphore(n_jobs)
    # The chains advance in lockstep, so that an interrupt leaves each with a similar number of
    # draws. Aborting the barrier stops them all.
    batch_barrier = threading.Barrier(chain_count)

    def run_chain(chain_index: int, chain_rng: np.random.Generator) -> None:
        try:
            with job_semaphore:
                chain = create_chain(chain_rng)
            for start in range(0, iteration_count, batch_size):
                stop = min(start + batch_size, iteration_count)
                with job_semaphore:
                    advance_chain(chain, start, stop, tune, out, chain_index, use_all_moves=True)
                completed_iterations[chain_index] = stop
                batch_barrier.wait()
        except threading.BrokenBarrierError:
            return
        except BaseException:
            batch_barrier.abort()
            raise

    progress = tqdm(
        total=chain_count * iteration_count,
        desc="Sampling",
        disable=not (progressbar and is_interactive()),
        leave=False,
    )
    with progress, ThreadPoolExecutor(chain_count) as executor:
        try:
            futures = [
                executor.submit(run_chain, chain_index, chain_rng)
                for chain_index, chain_rng in enumerate(rng.spawn(chain_count))
            ]
            while wait(futures, timeout=POLL_INTERVAL_SECONDS).not_done:
                progress.update(completed_iterations.sum() - progress.n)
            for future in futures:
                future.result()
        except KeyboardInterrupt:
            if completed_iterations.min() <= tune:
                raise
        finally:
            batch_barrier.abort()
    completed_draws = completed_iterations.min() - tune
    return ChainDraws._make(array[:, :completed_draws] for array in out)


@compile_entry_point
def advance_chain(
    chain: Chain,
    start: int,
    stop: int,
    tune: int,
    out: ChainDraws,
    chain_index: int,
    use_all_moves: bool,
) -> None:
    """Run the iterations of `chain` that are numbered from `start` up to `stop`.

    This is the only entry point to the updates, because each further one would compile them again.

    Parameters
    ----------
    tune : int
        Iteration number ``tune + j`` is recorded as draw j. Earlier iterations are not recorded.
    out : ChainDraws
        The arrays in which to record the draws, at `chain_index` of their first axis.
    use_all_moves : bool
        If False, the cluster moves and the update of the concentration are skipped.
    """
    target, state, blocks, rng = chain
    n_points = len(state.z)
    edge_count = len(target.couplings)
    # A Swendsen-Wang update visits every edge, so it runs less often on a denser graph.
    iterations_per_cluster_flip = 1 + edge_count // n_points
    for iteration in range(start, stop):
        update_d(target, state, rng)
        update_growth_exponents(target, state, rng)
        changed_count = update_labels(target, state, rng)
        jump_count = 0
        if use_all_moves and target.n_components > 1:
            if iteration % ITERATIONS_PER_BLOCK_MOVE == 0:
                jump_count += swap_labels_in_blocks(target, state, blocks, rng)
            if edge_count == 0:
                jump_count += reallocate_components(target, state, rng)
            elif iteration % iterations_per_cluster_flip == 0:
                jump_count += flip_clusters(target, state, rng)
        if use_all_moves and target.is_alpha_sampled:
            update_alpha(target, state, rng)

        draw = iteration - tune
        if draw < 0:
            continue
        out.n_changed[chain_index, draw] = changed_count
        out.n_jumps[chain_index, draw] = jump_count
        out.alpha[chain_index, draw] = state.alpha[0]
        # These are loops, because slice assignments would add seconds of compilation.
        recorded_z = out.z[chain_index, draw]
        for point in range(n_points):
            recorded_z[point] = state.z[point]
        for k in range(target.n_components):
            out.d[chain_index, draw, k] = state.rates[k, RATIO]
            out.sizes[chain_index, draw, k] = state.sizes[k]


def align_labels(draws: ChainDraws) -> None:
    """Undo label switching, in place.

    Each draw's components are permuted to have the greatest overlap with those of a reference, the
    last draw of the first chain, numbered by decreasing size.
    """
    n_components = draws.d.shape[-1]
    size_ranks = np.argsort(np.argsort(-draws.sizes[0, -1], kind="stable"))
    reference_offsets = size_ranks[draws.z[0, -1]] * n_components
    for index in np.ndindex(draws.alpha.shape):
        overlap = np.bincount(reference_offsets + draws.z[index], minlength=n_components**2)
        _, old_labels = linear_sum_assignment(overlap.reshape(n_components, -1), maximize=True)
        new_labels = np.argsort(old_labels).astype(np.int8)
        draws.z[index] = new_labels.take(draws.z[index])
        draws.d[index] = draws.d[index][old_labels]
        draws.sizes[index] = draws.sizes[index][old_labels]
