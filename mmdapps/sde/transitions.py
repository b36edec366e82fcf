"""Each observation against the model's law from the one before, by the conditional objective."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.conditional import Block, ConditionalObjective
from mmdapps.core.devices import kept_beside, to_device
from mmdapps.core.differences import Differences, Function, Remembered
from mmdapps.core.kernels import Gaussian, Kernel
from mmdapps.core.parameters import Space
from mmdapps.core.problem import Estimate
from mmdapps.core.scale import robust_scale, spread_rows
from mmdapps.sde.blame import blame
from mmdapps.sde.frozen import BLOCK, MOST_STORED, FrozenNoise, balanced, bridged, stratified
from mmdapps.sde.hops import MOST_HOP_STEPS, Hops, step_counts
from mmdapps.sde.problem import SDEProblem
from mmdapps.sde.runs import run
from mmdapps.sde.scales import Scales
from mmdapps.sde.solvers import LANES
from mmdapps.sde.starts import DRAWS, Trial, trial_step
from mmdapps.sde.steps import TRIAL_HOPS, choose_step
from mmdapps.sde.views import FAR, PROBE_DRAWS, Verdict, View, bounded, features_for, whitening

ROUGH_HOPS, TRIAL_SIZE, GUESS_HOPS, STEP_HOPS = 512, 32, 20_000, 128
MANY_PATHS = 20  # enough to be the units of a fit, or of a bootstrap
BLOCK_LANES = 2**14
MORE_DRAWS = 2**14 - PROBE_DRAWS


@dataclass(frozen=True)
class TransitionsProblem(SDEProblem):
    """A row is one observation of one path."""

    paths: Array  # each row's path, counted from 0
    entered: Array  # False for a row that the user gave no weight, which is then skipped

    @cached_property
    def order(self) -> Array:
        """The rows that hold a state, path after path and in order of time."""
        order = np.lexsort([self.times, self.paths])
        return order[(self.entered & finite_rows(self.rows.values))[order]]

    @cached_property
    def firsts(self) -> Array:
        """Whether each row in `order` begins a path."""
        return np.diff(self.paths[self.order], prepend=-1) != 0

    @cached_property
    def longest(self) -> float:
        """The span of the longest transition."""
        return float(self.hops_to(self.arrivals, self.arrivals - 1).spans.max())

    def rows_by_path(self) -> list[Array]:
        return np.split(self.order, np.flatnonzero(self.firsts)[1:])

    def hops_to(self, places: Array, origins: Array) -> Hops:
        """Between places in `order`. An origin before the path's first row stands for x0."""
        rows, before = self.order[places], self.order[origins]
        starts, times = self.rows.values[before].T, self.times[before]
        if self.setup.x0 is not None:
            initial = (origins < 0) | (self.paths[before] != self.paths[rows])
            x0 = self.setup.x0_of(self.paths[rows])
            starts, times = np.where(initial, x0, starts), np.where(initial, self.setup.t0, times)
        return Hops(np.ascontiguousarray(starts), times, self.times[rows] - times)

    @cached_property
    def arrivals(self) -> Array:
        """The places in `order` at which a transition ends."""
        from_x0 = (self.setup.x0 is not None) & (self.times[self.order] > self.setup.t0)
        return np.flatnonzero(~self.firsts | from_x0)

    def ends(self, places: Array) -> Array:
        return self.rows.values[self.order[places]].T

    def scales(self, values: Array) -> Scales:
        places = self.arrivals[spread_rows(len(self.arrivals), 256)]
        hops = self.hops_to(places, places - 1)
        return self.setup.scales(values, hops.starts, hops.times[0], float(np.median(hops.spans)))

    @cached_property
    def _calm(self) -> Array:
        """The arrivals that neither make nor follow a wild move, whatever the parameters."""
        places = self.arrivals
        hops = self.hops_to(places, places - 1)
        scales = self.scales(
            self.space.values(self.space.starting_point(np.full(len(self.space.free), 0.5)))
        )
        moves = (scales(self.ends(places)) - scales(hops.starts)) / np.sqrt(hops.spans)
        moves -= np.median(moves, axis=1, keepdims=True)
        wild = (np.abs(moves.T) > 6 * robust_scale(moves.T)).any(axis=1)
        wild[1:] |= wild[:-1] & ~self.firsts[places[1:]]
        return places[~wild] if wild.mean() < 0.7 else places

    def few(self, most: int) -> tuple[Array, Hops]:
        places = self._calm[spread_rows(len(self._calm), most)]
        return places, self.hops_to(places, places - 1)

    def view(
        self, x: Array, dt: float, rough: bool = False, earlier: View | None = None
    ) -> TransitionsView:
        return TransitionsView(self, x, dt, rough, earlier)

    def step(self, values: Array, count: int | None = None) -> tuple[float, bool]:
        hops = self.few(2 * TRIAL_HOPS)[1]
        return choose_step(
            self.setup.solver,
            values,
            lambda dt: hops,
            hops,
            count or len(self.arrivals),
            whitened=True,
        )

    def _step(self, x: Array, count: int | None = None) -> tuple[float, bool]:
        dt, enough = super()._step(x, count)
        return dt, bool(enough and self.longest <= MOST_HOP_STEPS * dt)

    def observed_hops(self) -> tuple[Hops, Array]:
        places, hops = self.few(GUESS_HOPS)
        return hops, self.ends(places)

    def trial(self, x: Array, informed: bool) -> Trial:
        (places, hops), values, setup = self.few(TRIAL_SIZE), self.space.values(x), self.setup
        scales, stable = self.scales(values), trial_step(setup, values, hops, informed)

        @cache
        def noise(steps: int) -> Array:
            totals = balanced((setup.model.noise, DRAWS // 2), self._rng())
            return bridged(totals[None], np.array([steps]), self._rng())

        def simulate(lanes: Array, refinement: int) -> Array:
            ends = np.empty((len(hops.starts), len(hops), lanes.shape[1]))
            for steps, which in hops.by_steps(setup.dt or stable / refinement):
                normals = np.tile(noise(steps), len(which) * lanes.shape[1] // DRAWS)
                ends[:, which] = hops[which].ends(setup.solver, np.tile(lanes, len(which)), normals)
            return scales(ends).reshape(-1, lanes.shape[1])

        return Trial(
            self.space, scales(self.ends(places)).reshape(-1, 1), simulate, setup.dt or stable
        )

    def convincing(self, spread: float, misfit: float, searched: bool) -> bool:
        # A cycle that is too slow or too fast can hide behind a larger noise.
        return 0.5 < spread < 2 and (searched or len(self.setup.observed) == 1)

    def stillness(self, x: Array, dt: float) -> float:
        moved = self.ends(self.arrivals) != self.hops_to(self.arrivals, self.arrivals - 1).starts
        shares = 1 - moved.mean(axis=1)
        for state in np.flatnonzero((shares > 1 / 3) & (shares < 1)):
            view = self.view(x, dt)
            starts, ends = (view.scales(part)[state] for part in (view.hops.starts, view.ends))
            expected = np.abs(view.centres[state] - starts) + view.spreads[:, state]
            if np.mean((expected < 0.1 * np.abs(ends - starts))[moved[state]]) > 0.5:
                return float(shares[state])
        return 0.0

    def fitted_per_row(self) -> float:
        return float(self.space.free.sum() / len(self.setup.observed))

    def clusters(self) -> Array | None:
        return self.paths if self.paths.max() + 1 >= MANY_PATHS else None

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        setup, values = self.setup, np.full(self.rows.values.shape, np.nan)
        for rows in self.rows_by_path():
            start, time = (
                self.rows.values[rows[estimate.flagged[rows].argmin()]],
                self.times[rows[0]],
            )
            if setup.x0 is not None:
                start, time = setup.x0_of(self.paths[rows[0]]), setup.t0
            edges = np.concatenate([[time], self.times[rows]])
            path = run(setup.solver, estimate.values, start[:, None], edges, estimate.state.dt, rng)
            values[rows] = path[..., 0]
        return np.where(np.isfinite(values), values, np.nan)


def _blocks(hops: Hops, dt: float, draws: int, motions: int) -> Iterator[tuple[int, Array]]:
    """Groups of hops with as many steps, each of bounded size and spread over the data."""
    for steps, group in hops.by_steps(dt):
        lanes = min(BLOCK_LANES, BLOCK // (steps * motions))
        count = math.ceil(len(group) / max(lanes // draws, 1))
        # Shuffled, or a group could fall in step with weekends or other periodic faults.
        group = np.random.default_rng(0).permutation(group) if count > 1 else group
        yield from ((steps, np.sort(group[first::count])) for first in range(count))


class TransitionsView(View):
    def __init__(
        self, problem: TransitionsProblem, x: Array, dt: float, rough: bool, earlier: View | None
    ) -> None:
        self.problem, self.x, self.dt, self.rough = problem, x, dt, rough
        self.values, self.solver = problem.space.values(x), problem.setup.solver
        self.scales, self.width = problem.scales(self.values), len(problem.setup.observed)
        self.places = problem.few(ROUGH_HOPS)[0] if rough else problem.arrivals
        self.hops = problem.hops_to(self.places, self.places - 1)
        self.rows, self.ends = problem.order[self.places], problem.ends(self.places)
        self.centres, covariances = self._moments(self.hops)
        moves = self.scales(self.ends) - self.scales(self.hops.starts)
        self.spreads = np.sqrt(np.einsum("nii->ni", covariances))
        # A state at its edge may have no spread at all, and is no surer for that.
        self.floor = (
            0.05 * np.median(self.spreads, axis=0) + 1e-3 * np.median(np.abs(moves), axis=1) + 1e-50
        )
        self.matrices = self._whitening(self.hops, covariances)
        self.observed = self._whitened(slice(None), self.ends[..., None])
        # A zero that the model cannot reach is no likelier for following another.
        edges = (self.scales.lows >= self.ends.T) & (self.scales.powers == 0)
        self.observed[edges] = FAR
        self.radius = np.full(len(problem.present), np.nan)
        self.radius[self.rows] = _radius(self.observed)
        rng = problem._rng()
        self.draws, self.smooth = self._sample(PROBE_DRAWS, rng)
        self.reference = _radius(self.draws)

        def more() -> tuple[Array, bool]:
            draws, smooth = self._sample(MORE_DRAWS, rng)
            return _radius(draws), smooth

        if not rough:
            self._extend(earlier, more)
        self.freedom = len(self.rows) - problem.fitted_per_row()

    def _moments(self, hops: Hops) -> tuple[Array, Array]:
        """Each hop's mean (state, hop) and covariance, from noise with exactly the right ones."""
        motions, rng = self.solver.model.noise, self.problem._rng()
        draws = LANES * max(
            min(1024 // len(hops), 8), math.ceil(motions / 2), 1 + bool(self.solver.weak_order)
        )
        totals = balanced((motions, draws // 2), rng)[None]
        centres, covariances = np.empty(hops.starts.shape), np.empty((len(hops), *[self.width] * 2))
        for steps, which in _blocks(hops, self.dt, draws, motions):
            noise = np.tile(bridged(totals, np.array([steps]), rng), len(which))
            ends = bounded(self.scales(hops[which].ends(self.solver, self.values, noise)))
            centres[:, which] = mean = ends.mean(axis=-1)
            offsets = (ends - mean[..., None]).swapaxes(0, 1)
            covariances[which] = offsets @ offsets.swapaxes(1, 2) / draws
        return centres, covariances

    def _whitening(self, hops: Hops, covariances: Array) -> Array:
        return whitening(covariances, np.maximum(self.floor, self.scales.least_spreads(hops).T))

    def _whitened(self, which: Array | slice, ends: Array) -> Array:
        centres, matrices = (kept_beside(ends, own) for own in (self.centres, self.matrices))
        return _transformed(self.scales(ends), centres[:, which], matrices[which])

    def _sample(self, count: int, rng: np.random.Generator) -> tuple[Array, bool]:
        """Whitened draws from all the hops, and whether they keep off the domain's edge."""
        motions = self.solver.model.noise
        chosen, draws, smooth = spread_rows(len(self.hops), count // LANES), [], True
        each = LANES * math.ceil(count / LANES / len(chosen))
        for steps, which in _blocks(self.hops[chosen], self.dt, each, motions):
            noise = rng.standard_normal((steps, motions, len(which) * each))
            ends = self.hops[chosen[which]].ends(self.solver, self.values, noise)
            draws.append(self._whitened(chosen[which], ends))
            smooth = smooth and not self.solver.model.touches_edge(ends)
        return np.vstack(draws), smooth

    def _tail_between(self, places: Array, origins: Array) -> Array:
        hops = self.problem.hops_to(places, origins)
        centres, covariances = self._moments(hops)
        ends = self.scales(self.problem.ends(places))[..., None]
        return self.tail(_radius(_transformed(ends, centres, self._whitening(hops, covariances))))

    def verdict(self, robust: bool) -> Verdict:
        problem = self.problem
        tail = np.full(len(problem.order), np.nan)
        tail[self.places] = self.tail(self.radius[self.rows])
        ordered = blame(tail, problem.firsts, self._tail_between, robust)
        verdict = Verdict(np.full(len(self.radius), np.nan), *np.zeros((2, len(self.radius)), bool))
        for whole, part in zip(verdict, ordered, strict=True):
            whole[problem.order] = part
        return verdict

    def objective(
        self, kernel: Kernel, weights: Array, free_share: bool, whiten: bool = True
    ) -> ConditionalObjective:
        rng, motions = (
            np.random.default_rng([self.problem.settings.seed, 1]),
            self.solver.model.noise,
        )
        space = Space(self.problem.setup.parameters)
        centres = self.scales.inverse(self.centres)

        def seen(which: Array, ends: Array) -> Array:
            which = kept_beside(ends, which)
            if whiten:
                return self._whitened(which, ends)
            return _transformed(ends, kept_beside(ends, centres)[:, which])

        everyone = np.arange(len(self.hops))
        observed = seen(everyone, self.ends[..., None])
        most = min(4 * self.width * (self.width + 1), 128)
        most = most if whiten and isinstance(kernel, Gaussian) else max(most, 48)
        used = np.flatnonzero(weights[self.rows])
        kept = observed[used]
        features = features_for(kernel, self.draws if whiten else kept, kept, most, rng)

        remember = 2 * len(self.hops) * len(features.landmarks) * (1 + len(self.x)) < MOST_STORED

        def means(which: Array, hops: Hops, noise: FrozenNoise, x: Array) -> Array:
            ends = hops.ends(self.solver, space.values(x), np.concatenate(list(noise), axis=2))
            halves = features.group_means(seen(which, ends), ends.shape[2] // 2)
            return halves.reshape(len(which), 2, -1).swapaxes(0, 1)

        def frozen(
            which: Array, steps: int, draws: int, rng: np.random.Generator, store: bool
        ) -> Function:
            totals = stratified((motions, 2 * len(which), draws // 4), rng).reshape(1, motions, -1)
            noise = FrozenNoise(totals, np.array([steps]), rng, store)
            return partial(means, which, self.hops[which], noise)

        def draw(size: int, rng: np.random.Generator) -> list[Block]:
            wanted = (
                size // 32 * max(min(1024 // len(self.hops), 32) // (4 if self.rough else 1), 1)
            )
            draws, blocks = LANES * math.ceil(wanted / LANES), []
            store = step_counts(self.hops.spans, self.dt).sum() * motions * draws < MOST_STORED
            for steps, which in _blocks(self.hops, self.dt, draws, motions):
                own = frozen(which, steps, draws, rng, store)
                own = Remembered(own, nearby=True) if remember else own
                data = features.group_means(to_device(observed[which]), 1)
                blocks.append(Block(self.rows[which], data, own))
            return blocks

        blocks = draw(512, rng)
        # Steps need only be about right, so a few hops of the commonest length choose them.
        groups = ((n, used[which]) for n, which in self.hops[used].by_steps(self.dt))
        steps, which = max(groups, key=lambda group: len(group[1]))
        which = which[
            spread_rows(len(which), min(STEP_HOPS, 1 + BLOCK // (LANES * steps * motions)))
        ]
        few = frozen(which, steps, LANES, rng, True)
        differences = Differences.visible(lambda x: few(x) / (2 * len(which)) ** 0.5, space, self.x)
        differences = differences if self.smooth else differences.widened(8)
        return ConditionalObjective(blocks, draw, differences, weights, free_share, self.smooth)


def _transformed(ends: Array, centres: Array, matrices: Array | None = None) -> Array:
    """(state, hop, draw) ends as (hop × draw, state) points, each hop centred and whitened."""
    offsets = bounded(ends - centres[..., None])
    if matrices is not None:
        offsets = bounded(np.einsum("nij,jnm->inm", matrices, offsets))
    return offsets.reshape(len(offsets), -1).T


def _radius(points: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", points, points))
