"""The result of `sde.fit`."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
lazy import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, check_count, check_fraction, lists_keywords
from mmdapps.core.noise import Seed, repeatable
from mmdapps.core.problem import Problem
from mmdapps.results import predictive, saving
from mmdapps.results.fit import Fit, Loaded, Restored
from mmdapps.results.notes import row_notes
from mmdapps.results.summary import Table
from mmdapps.results.warnings import warn
from mmdapps.sde import saved
from mmdapps.sde.forecast import Forecaster
from mmdapps.sde.hops import MOST_HOP_STEPS
from mmdapps.sde.layout import Inputs, Layout, PointLabels
from mmdapps.sde.notation import parameter_units, written
from mmdapps.sde.problem import REJECTED, SDEProblem
from mmdapps.sde.redaction import redact
from mmdapps.sde.setup import Setup
from mmdapps.sde.simulate import draw_paths
lazy from mmdapps.sde.plot import paths_figure

MAX_FUTURE_COUNT = 10**7  # each has its own draw of the parameters


@dataclass(frozen=True, eq=False, repr=False)
class SDEFit(Fit):
    """A fitted SDE."""

    _setup: Setup = field(kw_only=True)
    _layout: Layout = field(kw_only=True)
    _inputs: Inputs | None = field(kw_only=True)
    _saved_units: list[str] | None = field(kw_only=True, default=None)
    _is_redacted: bool = field(kw_only=True, default=False)

    kind = "sde"

    @property
    def dt(self) -> float:
        """The solver's longest step; infinite for exact transitions."""
        return self._estimate.state.dt

    @property
    def _sde_problem(self) -> SDEProblem:
        assert isinstance(self._problem, SDEProblem)
        return self._problem

    @property
    def outliers(self) -> pd.Series:
        """Whether each input row, be it a path or an observation, is flagged or holds a flag."""
        flags = super().outliers
        assert self._inputs is not None
        if self._inputs.rows is None:
            paths = np.arange(len(flags)) * len(self._inputs.index) // len(flags)
            each = flags.groupby(paths).max()
            return each.set_axis(self._inputs.index)
        return flags

    def _by_row(self, tail: Array, flagged: Array) -> pd.DataFrame:
        """For each input row, or for each point if that is finer."""
        frame = super()._by_row(tail, flagged)
        assert self._inputs is not None
        if self._inputs.rows is None:
            return frame
        rows = frame.reset_index(drop=True).reindex(self._inputs.rows)
        return rows.set_axis(self._inputs.index)

    def to_xarray(self) -> Any:
        """A Dataset of the estimates and, if the fit has its data, the rows' diagnostics."""
        dataset = super().to_xarray()
        if self._problem is None or (index := self.diagnostics().index).nlevels == 1:
            return dataset
        # netCDF cannot hold a label that is a pair.
        levels = index.to_frame(index=False).items()
        return dataset.drop_vars("row").assign_coords({str(n): ("row", v) for n, v in levels})

    def _draw(
        self, n: int, rng: np.random.Generator, from_unflagged: bool = False, posterior: Any = None
    ) -> tuple[Array, Array]:
        """Observations of n new paths, as (time, state, path), and their times."""
        setup, layout, values = self._setup, self._layout, self._estimate.values
        times, start = layout.times, layout.first
        if len(layout.last):
            start = layout.last[int(from_unflagged)]
            times, n = layout.after(layout.last[0, 0], n), 1
        if posterior is not None:
            values = predictive.columns(predictive.estimates(self, posterior, n, rng), n)
        t0, x0 = (start[0], start[1:, None]) if len(start) else (setup.t0, setup.starts(values, n))
        edges = np.concatenate([[t0], times])
        paths = draw_paths(
            setup.model, setup.solver_name, setup.own(values), x0, edges, n, rng, setup.dt
        )[0]
        return setup.measured(paths, values, rng), times

    @lists_keywords()
    def sample(self, n: int, *, posterior: Any = None, rng: Seed = None) -> Any:
        """n new paths, labelled like the input. Of a single path, its next n observations.

        If the data's paths began apart, the new ones all begin at their median start. With a
        `posterior`, each path follows one of its draws. `rng` is a seed or Generator.
        """
        paths, times = self._draw(check_count("n", n), np.random.default_rng(rng), False, posterior)
        return self._layout.wrap(paths, times, self._labels)

    @lists_keywords()
    def forecast(
        self,
        horizon: Any,
        *,
        level: float = 0.95,
        path: Any = None,
        n: int = 4000,
        exclude_outliers: bool = False,
        posterior: Any = None,
        rng: Seed = None,
    ) -> Any:
        """Bands from the last state, with the parameters' uncertainty.

        Parameters
        ----------
        horizon : a whole number of steps at the data's usual spacing, or a list of later times.
        level : the probability between the bands.
        path : of several paths, the label of one. By default, each of them.
        n : the number of simulated futures.
        exclude_outliers : start from the last observation that is not flagged.
        posterior : from `bayes.sample`. Its draws then stand for the parameters' uncertainty.
        rng : a seed or Generator. Without one, a forecast repeats exactly.

        Returns a Dataset of mean, std, median, lower and upper, over ([path,] time, state). They
        are those of the states, without measurement noise, and NaN for a path with no start.
        """
        level = check_fraction("level", level, 0.95)
        n = check_count("n", n, 100, MAX_FUTURE_COUNT)
        generator = repeatable(rng)
        if posterior is None:
            predictive.warn_of_unidentified(self)
            drawn = predictive.scattered(self._estimate, n, generator)
        else:
            drawn = predictive.columns(predictive.estimates(self, posterior, n, generator), n)
        forecaster = Forecaster(self._setup, self._layout, self._estimate, n, generator, drawn)
        if len(self._layout.last) and path is None:
            last = self._layout.last[int(bool(exclude_outliers))]
            times = forecaster.times(horizon, self._layout.last[0, 0])
            return forecaster.bands([(last[0], last[1:, None])], times, level, None)
        self._data("A forecast of several paths")
        assert self._inputs is not None
        names = self._inputs.paths
        if path is not None:
            check_choice("path", path, names)
        chosen = np.arange(len(names)) if path is None else np.array([list(names).index(path)])
        starts, latest = forecaster.last_states(self._sde_problem, chosen, bool(exclude_outliers))
        if np.isnan(latest).all():
            raise ValueError(f"Path {path!r} has no complete observation to start from.")
        if isinstance(horizon, Integral) and np.nanmin(latest) < np.nanmax(latest):
            raise ValueError("The paths end at different times. Pass path=, or a list of times.")
        times = forecaster.times(horizon, np.nanmax(latest))
        return forecaster.bands(starts, times, level, names if path is None else None)

    def plot(self) -> Any:
        """The data over the model's bands, the phase plane, and the flagged paths or points."""
        self._data("plot")
        # Not a plain seed, whose noise simulated data may share.
        drawn = self._draw(500, np.random.default_rng([0, 1]), from_unflagged=True)
        return paths_figure(self._title(), self._sde_problem, self._estimate, self._layout, *drawn)

    def _title(self) -> str:
        return f"Minimum-MMD fit of {self._setup.model.name}"

    def _hac(self) -> bool:
        return self._estimate.state.hac

    def _units(self) -> list[str]:
        if self._saved_units is not None:
            return self._saved_units
        return parameter_units(self._setup.model, self._layout.clock.unit)

    def _row_notes(self) -> list[str]:
        if self._problem is None:
            return super()._row_notes()
        return row_notes(self._estimate, self._problem.rows, PointLabels(**vars(self._labels)))

    def _more_tables(self) -> list[Table]:
        setup, layout = self._setup, self._layout
        (paths, transitions), names = layout.counts, setup.model.state_names
        sources = dict(zip(setup.observed, layout.sources, strict=True))
        step = f", dt = {self.dt:.3g}" if setup.solver.weak_order else ""
        facts = [
            (
                "Data",
                f"{paths:,} path(s), "
                + (f"{transitions:,} transitions" if transitions else "each fitted as one row"),
            ),
            *((f"State {name}", sources.get(i, "unobserved")) for i, name in enumerate(names)),
            ("Unit of time", layout.clock.describe()),
            ("Solver", setup.solver.name + step + ("" if setup.model.traced else ", not compiled")),
        ]
        if setup.measurement:
            facts.append(("Measurement noise", setup.measurement))
        return [Table(None, list(facts)), Table(None, [(line,) for line in written(setup.model)])]

    def _coarse(self) -> list[str]:
        if self._estimate.state.fine_enough:
            return []
        advice = "Fit again with a smaller dt to see whether the estimate moves."
        if (gap := self._layout.longest) > MOST_HOP_STEPS * self.dt:
            advice = (
                f"A transition takes at most {MOST_HOP_STEPS:,} steps, too few for the gap of "
                f"{gap:.3g} in the times. Check the times, or begin a new path after the gap."
            )
        return [f"At dt={self.dt:.3g} the solver's bias may exceed the standard error. {advice}"]

    def _unidentified(self) -> str | None:
        if not (share := self._estimate.state.still):
            return super()._unidentified()
        return (
            f"{share:.0%} of the moves are exactly 0, as in a pegged, stale or rounded series. No "
            "diffusion does that, so the fit shrank its noise to nothing and means nothing. Fit a "
            "period in which the series moves, use sparser times, or drop the repeated values."
        )

    def _misfit(self) -> list[str]:
        """A distance that chance does not explain, or a large one where that is not tested."""
        large = self._estimate.squared_mmd >= max(0.005, 10 / self.nobs)
        if not (large or self._estimate.state.chance < REJECTED):
            return []
        return [
            "The fitted model is far from the data. Check which column was taken for which state, "
            "look at plot(), and try another start or model. Sparse times can make a fast cycle "
            "look like a slower one, and foreign paths may lie too near to be flagged."
        ]

    def _more_notes(self) -> list[str]:
        notes = [*self._coarse(), *self._misfit()]
        if self._is_redacted and not len(self._layout.last):
            notes.append(
                "This fit was saved without data=True, so new paths have no dates, and an initial "
                "state that was among the observations is perturbed."
            )
        return notes

    def _warned(self) -> Self:
        doubted = self._layout.by_position or self._estimate.state.chance < REJECTED
        for message in self._coarse() + (self._misfit() if doubted and self.converged else []):
            warn(message)
        return super()._warned()

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        setup, layout = self._setup, self._layout
        if problem is None and not self._is_redacted:
            setup, layout = redact(setup, layout, self._estimate.values)
        document = saved.dump(setup, layout, self._estimate) | {"units": self._units()}
        if problem is None:
            return document | {"redacted": True}
        assert self._inputs is not None
        return document | {"problem": saved.dump_problem(self._sde_problem, self._inputs)}

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        stored, problem, inputs = loaded.stored, None, None
        setup, layout, estimate = saved.restore(stored, loaded.estimate, loaded.model)
        if loaded.data:
            problem, inputs = saved.restore_problem(stored["problem"], *loaded.data, setup)
        own = {"_setup": setup, "_layout": layout, "_inputs": inputs}
        own |= {"_saved_units": stored["units"], "_is_redacted": stored.get("redacted", False)}
        return estimate, problem, own
