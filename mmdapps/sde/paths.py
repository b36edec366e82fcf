"""Replicated paths at common times against the model's law, by the marginal objective."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, to_host
from mmdapps.core.devices import kept_beside
from mmdapps.core.embeddings import SimulatedEmbedding
from mmdapps.core.kernels import Kernel, Radial, Sum
from mmdapps.core.model import Model
from mmdapps.core.objectives import MarginalObjective, Objective, Sample
from mmdapps.core.outliers import flag
from mmdapps.core.problem import Estimate, Seen
from mmdapps.core.scale import representatives, robust_scale
from mmdapps.sde.frozen import FrozenNoise, balanced, mirrored, stratified
from mmdapps.sde.hops import Hops
from mmdapps.sde.problem import SDEProblem
from mmdapps.sde.runs import run, step_ends, step_for_paths
from mmdapps.sde.scales import Scales
from mmdapps.sde.setup import Setup
from mmdapps.sde.solvers import step_table
from mmdapps.sde.starts import DRAWS, Trial, trial_step
from mmdapps.sde.views import PROBE_DRAWS, Verdict, View, bounded, features_for
from mmdapps.sde.windows import WindowFeatures, WindowKernel, Windows

MOST_FIT_STEPS = 2**18
MOST_DRAWN = 2**22  # values in one simulation
MORE_DRAWS = 2**13 - PROBE_DRAWS
CROWDED = 1 / 3  # of the bandwidth; on clean data it would add a third to the error
BALANCED_SUMS = 16  # as many as are balanced together in a fit of the least size
MISFIT = 2.0  # times what chance explains
PROBES = 32
ROUGH_ROWS, TRIAL_ROWS, TRIAL_TIMES = 512, 24, 16


class PathModel(Model):
    """A path as one point: its observed states, on their scales, time after time."""

    smooth = True

    def __init__(self, setup: Setup, times: Array, dt: float, scales: Scales | None) -> None:
        self.setup, self.dt, self.scales, self.parameters = setup, dt, scales, setup.parameters
        self.edges = np.concatenate([[setup.t0], times])
        ends = step_ends(self.edges, dt, most=MOST_FIT_STEPS)
        self.counts, self.table = np.diff(ends), step_table(self.edges, ends)

    def frozen_noise(
        self, size: int, parts: int, rng: np.random.Generator
    ) -> tuple[FrozenNoise, Array]:
        motions, errors = (
            self.setup.model.noise,
            len(self.setup.observed) * bool(self.setup.measurement),
        )
        # It matters when the noise falls within a long interval, so a few are cut into pieces.
        pieces = max(BALANCED_SUMS // (len(self.counts) * (motions + errors)), 1)
        cuts = np.arange(pieces + 1) * self.counts[:, None] // pieces
        counts = np.diff(cuts).ravel()
        # Balancing shifts the fourth moments a little, and hidden states show in those.
        draw, half = stratified if self.setup.hidden else balanced, size // parts // 2
        normals = draw((parts, len(counts) * (motions + errors), half), rng).swapaxes(0, 1)
        normals = normals.reshape(len(counts), motions + errors, -1)
        frozen = FrozenNoise(normals[counts > 0, :motions], counts[counts > 0], rng)
        return frozen, mirrored(normals[::pieces, motions:])

    def simulate(self, values: Array, noise: tuple[FrozenNoise | list[Array], Array]) -> Array:
        """On the device that the noise is on."""
        setup, blocks = self.setup, []
        for z in noise[0]:
            starts = setup.starts(values, z.shape[2], near=z)
            blocks.append(setup.solver.advance(starts, setup.own(values), self.table, z))
        paths = np.concatenate(blocks, axis=2)
        return self.points(setup.seen(paths, values, kept_beside(paths, noise[1])))

    def draw_paths(
        self, values: Array, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Independent paths: all their states, and the points that are seen."""
        setup = self.setup
        starts = setup.starts(values, count)
        paths = run(setup.solver, setup.own(values), starts, self.edges, self.dt, rng)
        return paths, self.points(setup.measured(paths, values, rng))

    def points(self, seen: Array) -> Array:
        """From (time, state, path) values."""
        if self.scales:
            seen = self.scales(seen.swapaxes(0, 1)).swapaxes(0, 1)
        return bounded(seen.reshape(-1, seen.shape[2]).copy()).T


class PathEmbedding(SimulatedEmbedding):
    """Without second derivatives along a residual that chance explains.

    They would be only noise, which a weakly identified parameter magnifies.
    """

    peak, sampling = 1.0, 0.0  # k(x, x), and 1/n for the data plus that for the draws

    def bend(self, x: Array, free: Array, direction: Array) -> Array:
        chance = (self.peak - self.mean(x) @ self.mean(x)) * self.sampling
        if direction @ direction < MISFIT * chance:
            return np.zeros((free.sum(), free.sum()))
        return super().bend(x, free, direction)


@dataclass(frozen=True)
class PathsProblem(SDEProblem):
    """A row is a path."""

    @cached_property
    def cube(self) -> Array:
        """The (time, state, path) data, with a harmless stand-in for each absent path."""
        values = self.rows.values
        values = np.where(self.present[:, None], values, values[self.present.argmax()])
        return values.T.reshape(len(self.times), len(self.setup.observed), -1)

    @cached_property
    def few(self) -> Array:
        """Some paths that span the data, whatever order they came in."""
        keyed = np.column_stack([self.rows.values[:, -1], np.arange(len(self.present))])
        return representatives(keyed[self.present], ROUGH_ROWS)[:, 1].astype(int)

    @cached_property
    def edges(self) -> Array:
        return np.concatenate([[self.setup.t0], self.times])

    def model(self, values: Array, dt: float, times: int | None = None) -> PathModel:
        seen, span = np.hstack(list(self.cube[:, :, self.few[::8]])), self.times[-1] - self.setup.t0
        scales = self.setup.scales(values, seen, self.times[0], span / len(self.times))
        return PathModel(self.setup, self.times[:times], dt, scales)

    def view(
        self, x: Array, dt: float, rough: bool = False, earlier: View | None = None
    ) -> PathsView:
        return PathsView(self, x, dt, rough, earlier)

    def step(self, values: Array, count: int | None = None) -> tuple[float, bool]:
        setup, edges = self.setup, self.edges
        paths = max(count // len(self.times), 1) if count else int(self.present.sum())
        return step_for_paths(
            setup.solver, setup.own(values), setup.starts(values, 1), edges, paths
        )

    def _central(self) -> Array:
        """`few` without the remote paths, which would have leverage in a guess by regression."""
        rows = self.rows.values[self.few]
        offsets = np.abs(rows - np.median(rows, axis=0))
        scale = robust_scale(rows) + 1e-100
        remoteness = (np.minimum(offsets, 1e6 * scale) / scale).mean(axis=1)
        return self.few[remoteness <= (2 + 4 / rows.shape[1]) * np.median(remoteness)]

    def observed_hops(self) -> tuple[Hops, Array]:
        # In an unknown model, remote paths may be its own: the epidemics that did not die out.
        setup, few = self.setup, self._central() if self.setup.model.guess else self.few
        few = few[:: 1 + len(few) * len(self.times) // 1024]
        states = np.full((len(setup.model.states), len(self.times) + 1, len(few)), np.nan)
        states[:, 0], states[setup.observed, 1:] = setup.x0, self.cube[:, :, few].swapaxes(0, 1)
        starts, ends = (part.reshape(len(states), -1) for part in (states[:, :-1], states[:, 1:]))
        times, spans = self.edges[:-1].repeat(len(few)), np.diff(self.edges).repeat(len(few))
        return Hops(starts, times, spans), ends

    def trial(self, x: Array, informed: bool) -> Trial:
        setup, values = self.setup, self.space.values(x)
        hops = self.observed_hops()[0]
        hops = replace(
            hops, starts=np.where(np.isnan(hops.starts), setup.starts(values, 1), hops.starts)
        )
        stable = trial_step(setup, values, hops[hops.spans > 0], informed)

        @cache
        def prepared(refinement: int) -> tuple[PathModel, Array, Array]:
            dt = setup.dt or (stable / refinement if setup.solver.weak_order else np.inf)
            model = self.model(values, dt, TRIAL_TIMES)
            frozen, errors = model.frozen_noise(DRAWS, 1, self._rng())
            return model, next(iter(frozen)), errors

        def simulate(lanes: Array, refinement: int) -> Array:
            model, *noise = prepared(refinement)
            normals, errors = (np.tile(part, lanes.shape[1] // DRAWS) for part in noise)
            return to_host(model.simulate(lanes, ([normals], errors))).T

        rows = self.few[:: -(-len(self.few) // TRIAL_ROWS)]
        data = self.model(values, np.inf).points(self.cube[:TRIAL_TIMES, :, rows])
        return Trial(self.space, data.T, simulate, setup.dt or stable)

    def convincing(self, spread: float, misfit: float, searched: bool) -> bool:
        return 0.6 < spread < 1.7 and misfit < 3

    def narrowing(self, view: View) -> float:
        # A crowd at the edge of the law goes on below it, where no flag can tell its paths apart.
        return CROWDED if self.settings.robust and view.crowded else super().narrowing(view)

    def dies_out(self) -> bool:
        lows = np.array([self.setup.model.states[i].low for i in self.setup.observed])
        return bool(np.any(self.cube[-1][:, self.present] <= lows[:, None], axis=0).mean() > 0.2)

    def excess(self, objective: Objective, x: Array) -> tuple[float, float]:
        assert isinstance(objective, MarginalObjective)
        embedding, sample, point = objective.embedding, objective.sample, objective.at(x)
        assert isinstance(embedding, PathEmbedding)
        mean, jacobian = embedding.at(x)
        # The rows' scatter, in random directions that the fit cannot absorb, gives D²'s null law.
        fitted = np.linalg.qr(jacobian(self.space.free).reshape(-1, len(mean)).T)[0]
        probes = self._rng().standard_normal((PROBES, len(mean)))
        scores = sample.scores(probes - probes @ fitted @ fitted.T)
        products = scores @ scores.T * embedding.sampling / (sample.weights @ sample.weights)
        chance = products.diagonal().mean() + 1e-300
        freedom = 1 / np.mean((products[np.triu_indices(PROBES, 1)] / chance) ** 2)
        ratio = point.value / chance
        return float(ratio), float(special.chdtrc(freedom, freedom * ratio))

    def fitted_per_row(self) -> float:
        return 1

    def seen(self, estimate: Estimate) -> Seen:
        weights, points = self.rows.weights * ~estimate.flagged, self.rows.values
        kernel = _for_each_time(estimate.kernel, len(self.setup.observed), len(self.times))
        if self.whiten:
            view = self.view(self.space.coordinates(estimate.values), estimate.state.dt)
            kernel, points = WindowKernel(view.windows, estimate.kernel), view.points
        return Seen(kernel, points, weights * self.present, None)

    def simulate(self, estimate: Estimate, rng: np.random.Generator) -> Array:
        model = PathModel(self.setup, self.times, estimate.state.dt, None)
        points = model.draw_paths(estimate.values, len(self.present), rng)[1]
        return np.where(np.isnan(self.rows.values), np.nan, points)


class PathsView(View):
    def __init__(
        self, problem: PathsProblem, x: Array, dt: float, rough: bool, earlier: View | None
    ) -> None:
        self.problem, self.x, self.rough = problem, x, rough
        values, setup = problem.space.values(x), problem.setup
        self.model, columns = problem.model(values, dt), problem.rows.values.shape[1]
        self.most_draws = max(MOST_DRAWN // columns, 1024)
        rng = problem._rng()
        paths, self.draws = self.model.draw_paths(values, 512 if rough else PROBE_DRAWS, rng)
        self.rows = problem.few if rough else np.flatnonzero(problem.present)
        self.points = self.model.points(problem.cube)
        self.windows = Windows.whitening(
            self.draws, self.points[problem.few], len(setup.observed), setup.markov
        )

        def measured(paths: Array, draws: Array) -> tuple[Array, bool]:
            return self.windows.radius(draws), not setup.model.touches_edge(paths.swapaxes(0, 1))

        self.reference, self.smooth = measured(paths, self.draws)
        if not rough:
            count = min(MORE_DRAWS, 2 * self.most_draws)
            self._extend(earlier, lambda: measured(*self.model.draw_paths(values, count, rng)))
        self.width, self.model.smooth = self.windows.width, self.smooth
        self.radius = np.full(len(self.points), np.nan)
        self.radius[self.rows] = self.windows.radius(self.points[self.rows])
        self.freedom = len(self.rows) * columns - problem.space.free.sum()

    def verdict(self, robust: bool) -> Verdict:
        tail = np.full(len(self.radius), np.nan)
        tail[self.rows] = self.tail(self.radius[self.rows])
        flagged = flag(tail) & robust
        return Verdict(tail, flagged, self.problem.present & ~flagged)

    def objective(
        self, kernel: Kernel, weights: Array, free_share: bool, whiten: bool = True
    ) -> MarginalObjective:
        problem, rng = self.problem, np.random.default_rng([self.problem.settings.seed, 1])
        model, windows, draws, points = self.model, self.windows, self.draws, self.points
        if not whiten:
            model = PathModel(problem.setup, problem.times, model.dt, None)
            draws = model.draw_paths(problem.space.values(self.x), 1024, rng)[1]
            windows, points = Windows.whole(points.shape[1]), model.points(problem.cube)
            kernel = _for_each_time(kernel, len(problem.setup.observed), len(problem.times))
        kept = np.flatnonzero(weights)
        # Under a narrow kernel, a landmark at a data point would see little but that point.
        others = points[kept[:: 1 + len(kept) // 512]] if whiten else draws[512:]
        simulated, observed = windows.pooled(draws[:512]), windows.pooled(others)
        landmarks = 256 if not whiten else 64 if self.rough else 96
        features = WindowFeatures(
            windows, features_for(kernel, simulated, observed, landmarks, rng)
        )
        wanted = 512 if self.rough else min(max(3 * len(kept), 1024), 2**16, self.most_draws)
        # Mirrored noise is exact only in the means, and these fits lean on higher moments.
        if problem.setup.hidden or not model.smooth or points.shape[1] < problem.space.free.sum():
            wanted = min(3 * wanted, self.most_draws)
        size = 1 << (wanted.bit_length() - 1)
        embedding = PathEmbedding(model, features, self.x, size, rng, reuse=True)
        if not model.smooth:
            embedding.differences = embedding.differences.widened(2)
        rows = self.rows if self.rough else slice(None)
        sample = Sample(features, points[rows], weights[rows])
        embedding.peak = kernel(simulated[:1], simulated[:1]).item()
        embedding.sampling = sample.weights @ sample.weights + 1 / size
        return MarginalObjective(embedding, sample, free_share)


def _for_each_time(kernel: Kernel, states: int, times: int) -> Kernel:
    """The kernel, with a bandwidth for each state repeated along the path."""
    if isinstance(kernel, Sum):
        return Sum(*(_for_each_time(part, states, times) for part in kernel.parts))
    if isinstance(kernel, Radial) and np.size(widths := kernel.bandwidth or 1) == states > 1:
        return replace(kernel, bandwidth=np.tile(widths, times))
    return kernel
