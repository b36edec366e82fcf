"""Bands for the future of a path."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
lazy import xarray as xr

from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_REPLICATE_COUNT, MAX_VALUE_COUNT, check_count
from mmdapps.core.problem import Estimate
from mmdapps.results import predictive
from mmdapps.sde.clock import time_index, time_text
from mmdapps.sde.layout import Layout
from mmdapps.sde.paths import PathModel, PathsProblem
from mmdapps.sde.problem import SDEProblem
from mmdapps.sde.scales import Scales
from mmdapps.sde.setup import Setup
from mmdapps.sde.simulate import draw_paths
from mmdapps.sde.transitions import TransitionsProblem
from mmdapps.sde.views import bounded

Start = tuple[float, Array] | None  # a time, and one state or a column for each future
RECENT = 32  # observed values from which hidden states are inferred


@dataclass(frozen=True)
class Forecaster:
    setup: Setup
    layout: Layout
    estimate: Estimate
    count: int
    rng: np.random.Generator
    values: Array  # of the parameters, with a column for each future

    def times(self, horizon: Any, last: float) -> Array:
        if isinstance(horizon, Integral):
            return self.layout.after(last, check_count("horizon", horizon, 1, MAX_REPLICATE_COUNT))
        clock = self.layout.clock
        times = clock.numbers(time_index(horizon, "horizon"))
        if not (len(times) and times[0] >= last and np.all(np.diff(times) > 0)):
            raise ValueError(
                "horizon must be a whole number of steps, or increasing times from the last "
                f"observation on, which is at {time_text(clock.shown(np.array([last]))[0])}."
            )
        return times

    def last_states(
        self, problem: SDEProblem, chosen: Array, exclude_outliers: bool
    ) -> tuple[Iterable[Start], Array]:
        """The start of each chosen path's future, and the time of its last observation."""
        good = ~(self.estimate.flagged & exclude_outliers)
        if isinstance(problem, PathsProblem):
            latest = np.full(len(chosen), problem.times[-1])
            if self.setup.markov:
                starts = [_last_seen(problem, path) if good[path] else None for path in chosen]
                return starts, latest
            return self._inferred(problem, chosen, good), latest
        assert isinstance(problem, TransitionsProblem)
        order, paths = problem.order, problem.paths
        lasts = np.full((2, paths.max() + 1), -1)
        for own, rows in zip(lasts, (order, order[good[order]]), strict=True):
            own[paths[rows]] = rows
        starts = [
            (problem.times[row], problem.rows.values[row][:, None]) if row >= 0 else None
            for row in lasts[1, chosen]
        ]
        return starts, np.where(lasts[0] >= 0, problem.times[lasts[0]], np.nan)[chosen]

    def _inferred(self, problem: PathsProblem, paths: Array, good: Array) -> Iterator[Start]:
        """Last states given the recent observations, by one step of an ensemble Kalman filter."""
        setup, size = self.setup, len(self.setup.observed)
        model: PathModel = problem.model(self.estimate.values, self.estimate.state.dt)
        states, drawn = model.draw_paths(self.values, self.count, self.rng)
        own = setup.own(self.estimate.values)

        def clues(points: Array, slots: tuple[int, ...]) -> Array:
            points = points.reshape(len(points), -1, size)[:, slots]
            # The size of a move tells of a hidden variance, which its sign does not.
            return np.hstack([points, np.abs(np.diff(points, axis=1))]).reshape(len(points), -1)

        @lru_cache(maxsize=16)
        def filter_for(slots: tuple[int, ...]) -> Callable[[Array], Start]:
            """For a path that was seen at these of the times."""
            time, ends, seen = problem.times[slots[-1]], states[slots[-1]], clues(drawn, slots)
            scales = Scales.of(setup.model, own, time, np.nanmedian(ends, axis=1))
            last, sound = bounded(scales(ends)), np.isfinite(ends).all(axis=0)
            spread = seen[sound].std(axis=0) + 1e-100
            scores = (seen[sound] - seen[sound].mean(axis=0)) / spread
            gain = np.linalg.lstsq(scores, last.T[sound], rcond=1e-8)[0] / spread[:, None]
            return lambda point: (
                time,
                scales.inverse(last + ((clues(point, slots) - seen) @ gain).T),
            )

        for path in paths:
            values, known = _observations(problem, path)
            recent = tuple(known[-max(RECENT // size, 1) :])
            usable = recent and good[path]
            yield filter_for(recent)(model.points(values[..., None])) if usable else None

    def bands(self, starts: Iterable[Start], times: Array, level: float, paths: Any) -> Any:
        setup, size = self.setup, len(self.setup.model.states)
        if (1 if paths is None else len(paths)) * self.count * len(times) * size > MAX_VALUE_COUNT:
            raise ValueError(
                f"That needs over {MAX_VALUE_COUNT:,} simulated values. Pass path= or a smaller n."
            )
        values, dt, figures = setup.own(self.values), setup.dt, []
        for start in starts:
            if start is None:
                figures.append(np.full((len(predictive.FIGURES), len(times), size), np.nan))
                continue
            edges = np.concatenate([[start[0]], times])
            how = setup.solver_name, values, start[1], edges, self.count, self.rng, dt
            futures, dt = draw_paths(setup.model, *how)
            figures.append(predictive.bands(futures, level))
        coords = {"time": self.layout.clock.shown(times), "state": setup.model.state_names}
        if paths is not None:
            coords = {"path": paths.to_flat_index().rename("path"), **coords}
        stacked = figures[0] if paths is None else np.stack(figures, axis=1)
        parts = zip(predictive.FIGURES, stacked, strict=True)
        return xr.Dataset(
            {name: (list(coords), part) for name, part in parts}, coords, {"level": level}
        )


def _observations(problem: PathsProblem, path: int) -> tuple[Array, Array]:
    """A path's (time, state) values, and the times that have any. The fit may have dropped it."""
    values = problem.rows.values[path].reshape(len(problem.times), -1)
    return values, np.flatnonzero(np.isfinite(values).all(axis=1))


def _last_seen(problem: PathsProblem, path: int) -> Start:
    values, known = _observations(problem, path)
    return (problem.times[known[-1]], values[known[-1], :, None]) if len(known) else None
