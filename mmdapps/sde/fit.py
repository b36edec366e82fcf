"""`sde.fit`."""

from typing import Any, Unpack

from mmdapps.core.checks import check_choice, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.core.parallel import single_threaded_blas
from mmdapps.fitting.options import OPTION_NAMES, Options, read_cov_type, read_settings
from mmdapps.sde.arguments import check_step
from mmdapps.sde.builtin import equations_of
from mmdapps.sde.clock import Clock
from mmdapps.sde.data import read_observations
from mmdapps.sde.design import Points, check_points, initial_states, make_problem
from mmdapps.sde.layout import Layout, row_labels
from mmdapps.sde.model import SDE
from mmdapps.sde.result import SDEFit
from mmdapps.sde.setup import MEASUREMENT_NOISES, Setup
from mmdapps.sde.solvers import check_solver


@lists_keywords(*OPTION_NAMES)
@takes_device
def fit(
    model: str | SDE,
    data: Any,
    *,
    times: Any = None,
    x0: Any = None,
    t0: Any = None,
    states: Any = None,
    path: Any = None,
    measurement_noise: str | None = None,
    clock: str = "calendar",
    time_unit: str | None = None,
    holidays: Any = None,
    solver: str = "auto",
    dt: float | None = None,
    **options: Unpack[Options],
) -> SDEFit:
    """Fit an SDE to observed paths by minimum MMD, with standard errors.

    Parameters
    ----------
    model : "lotka_volterra", "lotka_volterra_environmental", "ou", "cir", "gbm", "heston", or an
        `SDE`.
    data : paths as (path, time, state), end states as (path, state), one path as (time,) or
        (time, state), or a table with a row for each observation. Paths of one state may be
        (path, time), and a list may hold paths of different lengths.
    times : numbers, dates, or the name of a column. By default the data's own index of time.
        For a list of paths, it may be a list of the times of each.
    x0 : the state at t0, in order or by name. A state given as None becomes a parameter, and
        "estimate" makes them all so. Without x0, each path starts from its first observation.
        Starts of each path's own are (path, state), and a DataFrame is matched by its index.
    t0 : by default 0, or the first date.
    states : a mapping from each observed state to its column, or their names in the data's order.
    path : the column that tells the paths of a long table apart; by default one called "path".
    measurement_noise : "normal" or "lognormal", whose size is estimated for each observed state.
    clock : for dates, "calendar" or "business" (252 days a year, less weekends and `holidays`).
    time_unit : for dates, "year" (the default), "month", "week", "day", "hour", "minute" or
        "second". For numbers, a word to print with each rate.
    solver, dt : as in `sde.simulate`. By default the step keeps its bias below the standard error.
    **options : those of every fit, as in `mmdapps.fit`.
    """
    equations, settings = equations_of(model), read_settings(options)
    check_solver(equations, solver)
    if solver == "exact" and not equations.transition:
        raise ValueError(f'The exact law of {equations.name} can only simulate; use solver="auto".')
    check_step(dt)
    check_choice("measurement_noise", measurement_noise, [None, *MEASUREMENT_NOISES])
    seen = read_observations(equations, data, times, path, states, options.get("missing", "drop"))
    timer = Clock.read(seen.times, clock, time_unit, holidays, t0)
    points = Points.of(seen, timer, options.get("sample_weight"), options.get("missing", "drop"))
    x0 = initial_states(equations, x0, seen, points)
    setup = Setup(
        equations, solver, dt, seen.match.observed, measurement_noise, x0, timer.start(t0)
    )
    check_points(points, seen, setup, timer)
    problem, rows = make_problem(points, setup, settings, read_cov_type(options), t0 is not None)
    settings.constraints.check_names(problem.setup.parameters)
    with single_threaded_blas():
        estimate = problem.solve()
    labels, inputs = row_labels(seen, points, problem, rows)
    layout = Layout.of(seen, points, timer, problem, estimate)
    return SDEFit(
        estimate, labels, problem, _setup=problem.setup, _layout=layout, _inputs=inputs
    )._warned()
