"""Solvers advance many paths through given steps on given noise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array, namespace, on_gpu, to_host
from mmdapps.core.checks import check_choice
from mmdapps.core.devices import check_cpu, current_device, to_device
from mmdapps.core.expressions import Expression, Program, Tape, apply
from mmdapps.sde.cuda import Streams, step_on_gpu
from mmdapps.sde.equations import Equations
from mmdapps.sde.schemes import SCHEMES, Step
lazy from mmdapps.sde.compiled import stepper

# The compiled solver takes one path, or a multiple of this. They fill two or four registers, so
# that one's latency hides behind another's.
LANES = 16
SDEINT = {"sdeint": "itoSRI2", "sdeint.itoSRI2": "itoSRI2", "sdeint.itoEuler": "itoEuler"}
TIME, LENGTH, ROOT, ODD, SLOT = range(5)


def step_table(edges: Array, ends: Array, first: int = 0, last: int | None = None) -> Array:
    """A row for each step from `first` to `last`, where ends[i] steps lead to edges[i].

    Its slot is the interval that the step belongs to, counted from the first row's.
    """
    last = int(ends[-1]) if last is None else last
    low, high = np.searchsorted(ends, [first, last - 1], "right")
    ends, edges = ends[low - 1 : high + 1], edges[low - 1 : high + 1]
    lengths = np.diff(edges) / np.diff(ends)
    intervals = np.column_stack(
        [edges[:-1], lengths, np.sqrt(lengths), ends[:-1], np.arange(len(lengths))]
    )
    table = np.repeat(intervals, np.diff(np.clip(ends, first, last)), axis=0)
    steps = np.arange(first, last)
    # Until here, these two columns hold the time and the number of steps at the interval's start.
    table[:, TIME] += (steps - table[:, ODD]) * table[:, LENGTH]
    table[:, ODD] = steps & 1
    return table


def own_clock(starts: Any = 0.0, spans: Any = 1.0) -> Array:
    """For paths whose time is `starts` + `spans` × the table's. Both may be one for each path."""
    return np.array(np.broadcast_arrays(starts, spans, np.sqrt(spans), np.ones(1))[:3], dtype=float)


COMMON_CLOCK = own_clock()


@dataclass(frozen=True)
class Solver(ABC):
    model: Equations
    name: str

    @property
    def weak_order(self) -> float:
        """0 for an exact transition."""
        return SCHEMES[self.name].weak_order if self.name in SCHEMES else 1

    @abstractmethod
    def _advance(
        self, state: Array, values: Array, clock: Array, table: Array, noise: Array, out: Array
    ) -> None: ...

    def advance(
        self, state: Array, values: Array, table: Array, noise: Any, clock: Array = COMMON_CLOCK
    ) -> Array:
        """The (slot, state, path) values at the end of each slot. `state` is moved in place.

        `noise` holds (step, noise, path) standard normals. `values` has a row for each parameter,
        with one column or one for each path. The result is on the device that `state` is on.
        """
        self._check_device()
        if current_device().gpu and not on_gpu(state):
            moved = to_device(np.ascontiguousarray(state))
            out = self.advance(moved, values, table, noise, clock)
            state[:] = to_host(moved)
            return to_host(out)
        out = namespace(state).empty((int(table[-1, SLOT]) + 1, *state.shape))
        with np.errstate(all="ignore"):  # a search visits values at which a model may overflow
            self._advance(state, values.reshape(len(values), -1), clock, table, noise, out)
        return out

    def _check_device(self) -> None:
        check_cpu(
            f"solver={self.name!r} runs in Python"
            if self.name in SDEINT
            else f"The functions of {self.model.name} could not be compiled, since they use more "
            "than arithmetic, `if` and NumPy's elementary functions"
        )

    def _step(self, x: Sequence[Any], clock: Any, row: Any, normals: Any, values: Any) -> list[Any]:
        """The new state, then what is seen of it."""
        time = clock[0] + clock[1] * row[TIME]
        step = Step(time, clock[1] * row[LENGTH], clock[2] * row[ROOT], row[ODD], normals, values)
        moved = SCHEMES[self.name].step(self.model, x, step)
        return [*moved, *self._seen(moved)]

    def _seen(self, x: Sequence[Any]) -> list[Any]:
        """The nearest point of the domain; but NaN, not an edge, for a state that has exploded."""
        pairs = zip(x, self.model.inside(x), strict=True)
        return [own if near is own else near + (own - own) for own, near in pairs]


class ArraySolver(Solver):
    """NumPy, a step at a time."""

    def _advance(
        self, state: Array, values: Array, clock: Array, table: Array, noise: Array, out: Array
    ) -> None:
        shared = [[row[0] if len(row) == 1 else row for row in part] for part in (clock, values)]
        for row, normals in zip(table, noise, strict=True):
            both = self._step(list(state), shared[0], row, normals, shared[1])
            state[:], out[int(row[SLOT])] = np.split(np.array(both), 2)


class CompiledSolver(Solver):
    @cached_property
    def programs(self) -> tuple[Program, Program]:
        """What depends on the parameters alone, and a step that reads those constants."""
        sizes = len(self.model.states), 3, SLOT, self.model.noise, len(self.model.parameters)
        tape, edges = Tape(), np.cumsum([0, *sizes]).tolist()
        inputs = tape.inputs(edges[-1])
        whole = tape.program(self._step(*(inputs[a:b] for a, b in pairwise(edges))))
        return _hoisted(whole, edges[-2], sizes[-1])

    def _check_device(self) -> None:
        """It runs on both."""

    def _advance(
        self, state: Array, values: Array, clock: Array, table: Array, noise: Any, out: Array
    ) -> None:
        (prelude, step), paths = self.programs, state.shape[1]
        width = 1 if paths == 1 or on_gpu(state) else LANES
        constants = np.empty((len(prelude.outputs), max(values.shape[1], width)))
        for row, constant in zip(constants, prelude(list(values)), strict=True):
            row[:] = constant
        clock = np.repeat(clock, width, axis=1) if clock.shape[1] == 1 < width else clock
        counts = len(self.model.states), len(constants), self.model.noise
        # The kernels check no index.
        assert len(state) == counts[0] and paths % width == 0
        assert isinstance(noise, Streams) or noise.shape == (len(table), counts[2], paths)
        assert {constants.shape[1], clock.shape[1]} <= {width, paths}
        if on_gpu(state):
            step_on_gpu(step, counts, state, constants, clock, table, noise, out)
        else:
            stepper(step, counts, width)(state, constants, clock, table, noise, out)


def _hoisted(program: Program, varying: int, steady: int) -> tuple[Program, Program]:
    """Split off the work that reads only the last, `steady` inputs, to do it once for all steps."""
    before, after = Tape(), Tape()
    handed: dict[int, int] = {}  # from places in `before` to inputs of `after`

    def lifted(value: Any) -> Any:
        if isinstance(value, Expression) and value.tape is before:
            return after.add("input", handed.setdefault(value.place, varying + len(handed)))
        return value

    def run(operation: str, *arguments: Any) -> Any:
        varies = any(isinstance(a, Expression) and a.tape is after for a in arguments)
        return apply(operation, *(map(lifted, arguments) if varies else arguments))

    outputs = [*map(lifted, program([*after.inputs(varying), *before.inputs(steady)], run))]
    return before.program([Expression(before, place) for place in handed]), after.program(outputs)


class SdeintSolver(Solver):
    """The sdeint package, a path at a time."""

    def _advance(
        self, state: Array, values: Array, clock: Array, table: Array, noise: Array, out: Array
    ) -> None:
        import sdeint

        model, integrator = self.model, SDEINT[self.name]
        own = [np.broadcast_to(part, (len(part), state.shape[1])).T for part in (values, clock)]
        edges = np.searchsorted(table[:, SLOT], np.arange(len(out) + 1))
        for path, (p, (start, span, root)) in enumerate(zip(*own, strict=True)):
            # Lévy areas are drawn inside sdeint, and must be as frozen as the increments.
            areas = np.random.default_rng(noise[0, :, path].copy().view(np.uint64))
            for slot, (first, last) in enumerate(pairwise(edges)):
                rows = table[first:last]
                begin, step = start + span * rows[0, TIME], span * rows[0, LENGTH]
                if step > 0:
                    state[:, path] = getattr(sdeint, integrator)(
                        lambda y, t, p=p, b=begin: np.array(model.drift_at(y, b + t, p), float),
                        lambda y, t, p=p, b=begin: np.array(model.columns_at(y, b + t, p), float).T,
                        state[:, path].copy(),
                        step * np.arange(len(rows) + 1),
                        dW=root * rows[0, ROOT] * noise[first:last, :, path],
                        generator=areas,
                    )[-1]
                out[slot, :, path] = self._seen(list(state[:, path]))


def check_solver(model: Equations, name: str) -> None:
    check_choice("solver", name, ["auto", *SCHEMES, *SDEINT])
    if name == "exact" and not (model.transition or model.sampler):
        raise ValueError(f'No exact transition is known for {model.name}; use solver="auto".')
    if name in SDEINT:
        try:
            import sdeint  # noqa: F401
        except ImportError:
            raise ImportError(
                f'solver={name!r} needs the sdeint package (GPL): pip install ".[sdeint]" in a '
                "clone of mmdapps, or pip install sdeint."
            ) from None


@lru_cache(maxsize=64)
def solver_for(model: Equations, name: str = "auto") -> Solver:
    if name in SDEINT:
        return SdeintSolver(model, name)
    if name in ("auto", "exact"):
        name = "exact" if model.transition else "splitting"
    return (CompiledSolver if model.traced else ArraySolver)(model, name)
