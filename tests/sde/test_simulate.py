"""`sde.simulate` against sdeint and against closed forms."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, interpolate, linalg, special, stats

from mmdapps import FitWarning, sde
from mmdapps.sde import runs

REAL, POSITIVE = (None, None), (0, None)
RATES, ANIMALS, TIMES = (5, 0.025, 6), (100, 120), np.linspace(0.2, 1, 5)
ROUGH_CIR = 0.5, 0.02, 0.3  # far from Feller's condition, so it keeps touching 0

# A linear model whose two noises do not commute.
A = np.array([[-0.5, 2.0], [-2.0, -0.3]])
B = np.array([[[0.6, 0.0], [0.0, -0.4]], [[0.0, 0.7], [0.3, 0.0]]])
LINEAR = sde.SDE.from_sdeint(
    lambda y, t, p: A @ y,
    [lambda y, t, p: p.size * np.dot(B[0], y), lambda y, t, p: p.size * np.dot(B[1], y)],
    {"u": REAL, "v": REAL},
    {"size": POSITIVE},
)
FORCED = sde.SDE(
    lambda x, t, p: p.force * math.cos(3 * t) - p.speed * x + p.square * x**2,
    lambda x, t, p: p.sigma * math.exp(-t / 2),
    {"x": REAL},
    dict.fromkeys(["force", "speed", "square", "sigma"], REAL),
)


def animals(**options):
    options = {"params": RATES, "times": TIMES, "x0": ANIMALS, "rng": 0} | options
    return sde.simulate(options.pop("model", "lotka_volterra"), **options)


def ends(model, params, x0, time=1.0, **options):
    """The (path, state) values at one time."""
    return sde.simulate(model, params, times=[time], x0=x0, **{"rng": 0} | options).values[:, 0]


def assert_mean(values, expected):
    """Four standard errors are exceeded by chance once in 16,000 checks."""
    assert abs(values.mean() - expected) < 4 * values.std() / math.sqrt(len(values))


def test_paths_are_labelled():
    paths = animals(n=3, times=[0, 0.5, 2], x0={"predator": 120, "prey": 100}, dt=0.01)
    assert paths.sizes == {"path": 3, "time": 3, "state": 2}
    assert paths.attrs == {"model": "lotka_volterra", "dt": 0.01}
    assert paths.sel(path=2, time=0).to_series().to_dict() == {"prey": 100, "predator": 120}


def test_dates_are_times():
    dates = pd.date_range("2024-01-01", periods=4, freq="7D")
    dated = sde.simulate("ou", (1, 0, 1), times=dates, x0=2, time_unit="week", rng=0)
    np.testing.assert_allclose(dated, sde.simulate("ou", (1, 0, 1), times=range(4), x0=2, rng=0))
    assert (dated.indexes["time"] == dates).all()


def test_euler_equals_sdeint_on_the_same_increments():
    sdeint = pytest.importorskip("sdeint")
    change = np.array([[1, -1, 0], [0, 1, -1]])

    def events(y):
        return np.array(RATES) * [y[0], y[0] * y[1], y[1]]

    dW = np.random.default_rng(0).normal(0, 0.1, (3, 100, 3))
    functions = lambda y, t: change @ events(y), lambda y, t: change * np.sqrt(events(y))
    grid, start = np.linspace(0, 1, 101), np.array(ANIMALS, dtype=float)
    expected = np.array([sdeint.itoEuler(*functions, start, grid, dW=own) for own in dW])
    for solver in "euler", "sdeint.itoEuler":
        options = {"n": 3, "solver": solver, "increments": dW}
        np.testing.assert_allclose(animals(times=grid, **options), expected, 1e-11)
        np.testing.assert_allclose(animals(dt=0.01, **options), expected[:, 20::20], 1e-11)


def gbm_error(solver, steps, n):
    """The mean absolute error of a path's end, and its standard error."""
    dW = np.random.default_rng(steps).normal(0, steps**-0.5, (n, steps, 1))
    found = ends("gbm", (0.1, 0.5), 1, n=n, dt=1 / steps, solver=solver, increments=dW)
    errors = np.abs(found - np.exp(0.1 - 0.125 + 0.5 * dW.sum(axis=1)))
    return errors.mean(), errors.std() / math.sqrt(n)


@pytest.mark.parametrize(
    ("solver", "order", "n"), [("euler", 0.5, 2000), ("splitting", 1, 2000), ("sdeint", 1, 30)]
)
def test_strong_order(solver, order, n):
    if solver == "sdeint":
        pytest.importorskip("sdeint")
    (coarse, a), (fine, b) = gbm_error(solver, 16, n), gbm_error(solver, 256, n)
    error = math.hypot(a / coarse, b / fine) / math.log(16)
    assert abs(math.log(coarse / fine, 16) - order) < 4 * error


def hermite(steps, noises, h):
    """Increments and weights that give a scheme's expectations with no Monte Carlo error."""
    nodes, weights = special.roots_hermitenorm(6)
    index = np.indices([6] * (steps * noises)).reshape(steps * noises, -1).T
    return math.sqrt(h) * nodes[index].reshape(-1, steps, noises), (weights / weights.sum())[
        index
    ].prod(1)


def linear_squares(time):
    """The matrix that carries E[x ⊗ x] through this time."""
    one = np.eye(2)
    return linalg.expm(time * (np.kron(A, one) + np.kron(one, A) + sum(np.kron(b, b) for b in B)))


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("splitting", 2)])
def test_weak_order_with_noises_that_do_not_commute(solver, order):
    def error(steps):
        # The scheme is linear in the state, and repeats itself every two steps.
        dW, weights = hermite(2, 2, 1 / steps)
        options = {"n": len(dW), "dt": 1 / steps, "solver": solver, "increments": dW}
        moves = np.stack([ends(LINEAR, [1], x0, 2 / steps, **options) for x0 in np.eye(2)], axis=2)
        pair = np.einsum("n,nij,nkl->ikjl", weights, moves, moves).reshape(4, 4)
        return np.abs(np.linalg.matrix_power(pair, steps // 2) - linear_squares(1)).max()

    assert not np.allclose(B[0] @ B[1], B[1] @ B[0])
    assert math.log2(error(128) / error(256)) == pytest.approx(order, abs=0.05)


def cir_law(params, x0, time):
    speed, mean, sigma = params
    unit = sigma**2 * -math.expm1(-speed * time) / (4 * speed)
    return stats.ncx2(4 * speed * mean / sigma**2, x0 * math.exp(-speed * time) / unit, scale=unit)


def forced_law(params, x0, time):
    force, speed, _, sigma = params
    push = integrate.quad(lambda s: math.cos(3 * s) * math.exp(speed * (s - time)), 0, time)[0]
    variance = (math.exp(-time) - math.exp(-2 * speed * time)) / (2 * speed - 1)
    return stats.norm(x0 * math.exp(-speed * time) + force * push, sigma * math.sqrt(variance))


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("splitting", 2)])
@pytest.mark.parametrize(
    ("model", "params", "law"),
    [("cir", (1, 2, 0.8), cir_law), (FORCED, (2, 1.5, 0, 1), forced_law)],
    ids=["nonlinear", "time-dependent"],
)
def test_weak_error_of_one_step(model, params, law, solver, order):
    def error(h):
        dW, weights = hermite(1, 1, h)
        found = ends(model, params, 1.0, h, n=len(dW), solver=solver, increments=dW)[:, 0]
        return sum(abs(weights @ found**k - law(params, 1.0, h).moment(k)) for k in (1, 2, 3))

    assert math.log2(error(2e-3) / error(1e-3)) == pytest.approx(order + 1, abs=0.05)


def ou_law(params, x0, time):
    speed, mean, sigma = params
    spread = sigma * math.sqrt(-math.expm1(-2 * speed * time) / (2 * speed))
    return stats.norm(mean + (x0 - mean) * math.exp(-speed * time), spread)


def gbm_law(params, x0, time):
    mu, sigma = params
    return stats.lognorm(sigma * math.sqrt(time), scale=x0 * math.exp((mu - sigma**2 / 2) * time))


@pytest.mark.parametrize(
    ("model", "params", "law"),
    [("ou", (2, -1, 0.7), ou_law), ("gbm", (0.3, 0.8), gbm_law), ("cir", ROUGH_CIR, cir_law)],
)
def test_exact_transitions(model, params, law):
    times = [0.01, 0.5, 4]
    paths = sde.simulate(model, params, times=times, x0=0.05, n=50_000, rng=0)
    for time in times:
        found = paths.sel(time=time, state="x")
        assert stats.kstest(found, law(params, 0.05, time).cdf).pvalue > 1e-4


def test_exact_transitions_at_the_edge_of_the_parameters():
    dW = np.random.default_rng(0).normal(0, 0.5, (5, 4, 1))
    walk = ends("ou", (0, 5, 2), 1, n=5, dt=0.25, increments=dW, solver="exact")
    np.testing.assert_allclose(walk, 1 + 2 * dW.sum(axis=1))
    np.testing.assert_allclose(ends("gbm", (0.3, 0), 2), 2 * math.exp(0.3))
    np.testing.assert_allclose(ends("cir", (1, 2, 0), 1), 2 - math.exp(-1), 1e-3)


def test_changing_one_result_leaves_the_next_alone():
    times = np.array([0.5, 1.0])
    first = sde.simulate("ou", (1, 2, 0.5), times=times, x0=0, rng=0)
    expected = first.copy(deep=True)
    first[:], times[:], first.name = 0, 9, "changed"
    first.attrs["note"] = first.time.attrs["units"] = first.time.encoding["units"] = "days"
    first.indexes["time"].name = "day"
    again = sde.simulate("ou", (1, 2, 0.5), times=[0.5, 1.0], x0=0, rng=0)
    assert again.identical(expected)
    assert (again.time.encoding, again.indexes["time"].name) == ({}, "time")


def test_exact_transitions_take_increments():
    dW = np.random.default_rng(0).normal(0, 0.5, (5, 4, 1))
    found = ends("gbm", (0.1, 0.5), 1, n=5, dt=0.25, increments=dW)
    np.testing.assert_allclose(found, np.exp(0.1 - 0.125 + 0.5 * dW.sum(axis=1)))


@pytest.mark.parametrize("n", [100, 10_000])
@pytest.mark.parametrize("solver", ["euler", "splitting"])
@pytest.mark.parametrize(
    ("model", "params", "law"),
    [
        ("gbm", (1, 0.4), gbm_law),
        ("cir", (20, 2, 1), cir_law),
        (FORCED, (2, 1.5, 0, 1), forced_law),
    ],
    ids=["gbm", "fast cir", "forced"],
)
def test_the_default_step_has_less_bias_than_standard_error(model, params, law, solver, n):
    dt = sde.simulate(model, params, times=[1], x0=1, n=n, solver=solver, rng=0).attrs["dt"]
    many, exact = 25 * n, law(params, 1, 1)
    found = ends(model, params, 1, n=many, solver=solver, dt=dt)[:, 0]
    for values, expected in (found, exact.mean()), ((found - exact.mean()) ** 2, exact.var()):
        assert abs(values.mean() - expected) < values.std() * (n**-0.5 + 4 * many**-0.5)


def test_the_default_step_follows_an_oscillation():
    found = ends(LINEAR, [1], (1, 0), 3, n=20_000)
    assert_mean(found[:, 0], linalg.expm(3 * A)[0, 0])
    assert_mean(found[:, 0] ** 2, linear_squares(3)[0, 0])


@pytest.mark.parametrize("solver", ["auto", "splitting", "euler", "sdeint", "sdeint.itoEuler"])
def test_states_stay_in_their_domain(solver):
    n = 2000
    if solver.startswith("sdeint"):
        n = pytest.importorskip("sdeint") and 12
    options = {"n": n, "solver": solver, "rng": 0, "dt": 0.05}
    rates = sde.simulate("cir", ROUGH_CIR, times=np.arange(1, 6), x0=0.02, **options).values
    counts = animals(x0=(2, 2), **options).values
    for paths in rates, counts:
        assert np.isfinite(paths).all()
        assert 0 <= paths.min() < 1e-4
    assert_mean(rates[:, -1, 0], 0.02)


@pytest.mark.parametrize("solver", ["splitting", "euler"])
def test_an_extinct_species_stays_extinct(solver):
    paths = animals(x0=(2, 2), n=2000, solver=solver, dt=0.01, times=TIMES / 2).values
    gone = paths[:, :-1] == 0
    assert gone.any()
    assert not paths[:, 1:][gone].any()


def test_exploding_paths_are_kept_and_warned_of():
    with pytest.warns(FitWarning, match="of 200 paths exploded") as caught:
        paths = sde.simulate(FORCED, (0, 1, 1, 1), times=[0.1, 5, 9], x0=1, n=200, dt=0.01, rng=0)
    finite = np.isfinite(paths.values[..., 0])
    assert finite[:, 0].all()
    assert 0 < finite[:, -1].sum() < 200
    assert str(caught[0].message).startswith(f"{200 - finite[:, -1].sum()} of")


def test_a_path_that_explodes_past_an_edge_is_warned_of():
    falling = sde.SDE(
        lambda x, t, p: p.a * np.log(x), lambda x, t, p: 0, {"x": POSITIVE}, {"a": POSITIVE}
    )
    with pytest.warns(FitWarning, match="1 of 1 paths exploded"):
        assert not np.isfinite(ends(falling, [1], 0.5, dt=0.1, solver="euler")).any()


@pytest.mark.parametrize("solver", ["splitting", "euler"])
def test_models_that_cannot_be_compiled_give_the_same_paths(solver):
    def on_arrays(x, t, p):
        return p.speed * np.interp(x[0], [0, 100], [p.mean, p.mean - 100])

    def point_by_point(x, t, p):
        return p.sigma * math.sqrt(x[0]) * {0: 1}[int(x[0] // 100)]

    params = dict.fromkeys(["speed", "mean", "sigma"], POSITIVE)
    model = sde.SDE(on_arrays, point_by_point, {"x": POSITIVE}, params)
    options = {"times": TIMES, "x0": 1, "n": 21, "dt": 0.1, "solver": solver, "rng": 3}
    assert not model.compiled
    expected = sde.simulate("cir", (1, 2, 0.5), **options)
    np.testing.assert_allclose(sde.simulate(model, (1, 2, 0.5), **options), expected, 1e-11)


def test_branches_constants_and_unused_parameters_are_compiled():
    model = sde.SDE(
        lambda x, t, p: (0, 2, 1 if t < 0.5 else -3 if x.line > 1.4 else 0),
        lambda x, t, p: (0, 0, 0),
        {"still": REAL, "line": REAL, "switched": (-0.25, 1)},
        {"unused": REAL},
    )
    paths = sde.simulate(model, [1], times=[0.5, 0.875, 2], x0=(7, 0, 0), dt=0.125, solver="euler")
    assert model.compiled
    np.testing.assert_allclose(paths[0], [[7, 1, 0.5], [7, 1.75, 0.125], [7, 4, -0.25]])


@pytest.mark.parametrize("solver", ["splitting", "euler"])
def test_a_forcing_is_read_only_within_the_step(solver):
    by_year, level = {1900: 1.0, 1901: -3.0}, interpolate.interp1d([1900, 1902], [1, 1])
    model = sde.SDE(
        lambda x, t, p: by_year[int(t)] * level(t), lambda x, t, p: 0, {"x": REAL}, {"a": REAL}
    )
    options = {"t0": 1900, "x0": 0, "solver": solver}
    for steps in range(1, 30):
        paths = sde.simulate(model, [1], times=[1901, 1902], dt=1 / steps, **options)
        np.testing.assert_allclose(paths.values.ravel(), [1, -2], 1e-12)
    by_year[1902] = 1.0
    with pytest.warns(FitWarning, match="ValueError in its functions"):
        sde.simulate(model, [1], times=[1903], dt=0.25, **options)


def test_each_path_may_have_its_own_start():
    starts = np.arange(1.0, 38)
    np.testing.assert_allclose(ends("gbm", (1, 0), starts, n=37)[:, 0], math.e * starts)


def test_paths_depend_only_on_the_seed(monkeypatch):
    options = {"n": 1100, "dt": 0.2 / 37}
    expected = animals(n_jobs=1, **options)
    np.testing.assert_array_equal(animals(n_jobs=3, **options), expected)
    np.testing.assert_array_equal(animals(n=5, dt=0.2 / 37), expected[:5])
    assert not np.any(animals(rng=1, **options).values == expected.values)
    monkeypatch.setattr(runs, "NORMALS_AT_ONCE", 10_000)
    np.testing.assert_array_equal(animals(n_jobs=2, **options), expected)
    monkeypatch.setattr(runs, "LONG_PATH", 1)
    monkeypatch.setattr(runs, "STEPS_AT_ONCE", 15)
    np.testing.assert_allclose(animals(n=2, dt=0.2 / 37), expected[:2], 1e-11)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"model": "lotka"}, ValueError, "lotka_volterra"),
        ({"model": len}, TypeError, "model's name or an sde.SDE"),
        ({"params": (5, 6)}, ValueError, "birth, predation, death"),
        ({"params": {"birth": 5, "death": 6}}, ValueError, "no value for predation"),
        ({"params": (5, -1, 6)}, ValueError, "predation = -1"),
        ({"x0": (100, -1)}, ValueError, "predator = -1"),
        ({"x0": (1, 2, 3)}, ValueError, r"x0 has shape \(3,\)"),
        ({"times": []}, ValueError, "times is empty"),
        ({"times": [2, 1]}, ValueError, "times must increase"),
        ({"times": [1, np.nan]}, ValueError, "none missing"),
        ({"t0": 0.5}, ValueError, "before t0=0.5"),
        ({"times": [1.7e9], "dt": 1}, ValueError, "Check t0"),
        ({"n": 0}, ValueError, "n must"),
        ({"n": 10**9}, ValueError, "limit"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"dt": -1}, ValueError, "dt must be a positive"),
        ({"solver": "milstein"}, ValueError, "splitting"),
        ({"solver": "exact"}, ValueError, "No exact transition"),
        ({"increments": np.zeros((1, 5, 2))}, ValueError, r"\(1, 5, 3\), not \(1, 5, 2\)"),
        ({"increments": np.full((1, 5, 3), np.nan)}, ValueError, "finite"),
        ({"increments": np.zeros((1, 1, 3)), "times": [0]}, ValueError, "increments"),
        ({"paths": 5}, TypeError, "paths"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        animals(**change)
