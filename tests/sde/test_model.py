"""A user's functions mean the same whether they are traced, run on arrays or point by point."""

import math
import pickle
from functools import partial
from math import sqrt

import numba
import numpy as np
import pytest
from scipy import special, stats

from mmdapps import sde
from mmdapps.sde.builtin import MODELS, equations_of
from mmdapps.sde.notation import parameter_units

REAL, POSITIVE = (None, None), (0, None)
STATES, PARAMS = {"u": REAL, "v": POSITIVE}, {"a": POSITIVE, "b": REAL}
MATRIX, RATES = np.array([[-1.0, 0.5], [0.2, -2.0]]), {0: 1.0, 1: 3.0}
FAR = 1e15  # beyond every trial point


def unit_noise(x, t, p):
    return 1, 1


def model_of(first):
    """`first(u, v, t, p)` is the first state's drift."""
    return sde.SDE(lambda x, t, p: (first(*x, t, p), -x.v), unit_noise, STATES, PARAMS)


def assert_drift_is(model, plain, far=False):
    """On many points at once, against `plain(x, t, (a, b))` at each."""
    rng = np.random.default_rng(0)
    x = np.array([rng.normal(0, 3, 200), rng.exponential(3, 200)])
    x[:, 50:53] *= 1e3 * FAR if far else 1
    values = {"a": 0.7, "b": -0.4}
    p = type("Values", (), values)
    for t in 0.25, rng.uniform(0, 2, 200):
        found = model.equations().coefficients(x, t, list(values.values()))[0]
        expected = [plain(*pair, p) for pair in zip(x.T, np.broadcast_to(t, 200), strict=True)]
        np.testing.assert_allclose(found.T, np.array(expected, float), rtol=1e-11, atol=1e-14)


def regimes(u, v, t, p):
    if u > 1 and v < 2:
        return p.a * u
    if not -1 <= u <= 0 or t > 1:
        return p.b if v > 5 else v
    return 0


def closure(scale):
    return lambda u, v, t, p: scale * helper(v, p.a)


def helper(v, a, shift=1):
    return sqrt(v) / (shift + math.exp(-a * v))


@numba.njit
def jitted(v):
    return math.log1p(v)


class Forcing:
    size = 2.0

    def at(self, u, v, t, p):
        return self.size * math.cos(t)


def filled_in(u, v, t, p):
    out = np.zeros(3)
    for i in range(3):
        out[i] += u**i
    with np.errstate(all="ignore"):
        return out[np.array([0, 2])].sum()


TRACED = {
    "branches": regimes,
    "closure": closure(3.0),
    "partial": partial(lambda k, u, v, t, p: k * math.atan(u), 2),
    "method": Forcing().at,
    "filled in": filled_in,
    "numba": lambda u, v, t, p: jitted(v),
    "math": lambda u, v, t, p: math.log(v, 2) + math.pow(v, p.b) + math.erf(u) + math.floor(u),
    "numpy": lambda u, v, t, p: np.tanh(u) + np.log10(v) + np.sign(u) + np.hypot(u, v) + 2**u,
    "clip": lambda u, v, t, p: np.clip(u, 0, None) + np.clip(v, 1, 2) + np.where(u < v, u, p.a),
    "builtins": lambda u, v, t, p: max(u, v, 1) - min([u, 0]) + abs(float(u)) + sum([u > 0, v > 1]),
    "masks": lambda u, v, t, p: u * ((u > 0) & ~(v > 2) | (t != 0.25)) + 1.0 * (u > 0) + (v > 1),
    "remainders": lambda u, v, t, p: t % 0.5 + u // 2 + 7 % (1 + v),
    "scipy ufuncs": lambda u, v, t, p: special.expit(u) + special.erf(v),
    "constant": lambda u, v, t, p: 2,
    "far branch": lambda u, v, t, p: -v if v > FAR else u,
}


@pytest.mark.parametrize("name", TRACED)
def test_plain_python_is_traced(name):
    model = model_of(TRACED[name])
    assert model.compiled
    assert_drift_is(model, lambda x, t, p: (TRACED[name](*x, t, p), -x[1]), name == "far branch")


def halved(u, v, t, p):
    while v > 1:
        v /= 2
    return v


def guarded_root(u, v, t, p):
    try:
        return math.sqrt(FAR - v)
    except ValueError:
        return 0.0


class Lookup:
    def __call__(self, u, v, t, p):
        try:
            return 5.0 if math.floor(v) > FAR else 0.0
        except TypeError:
            return 0.0


def in_place(u, v, t, p):
    t += 1
    u *= t
    return np.interp(u, [0, 1], [0, 2])


def truncated(u, v, t, p):
    out = np.zeros(1, dtype=int)
    if v > FAR:
        out[0] = 2.5 + 1 / v
    return out[0]


UNTRACED = {
    "interp": lambda u, v, t, p: np.interp(t, [0, 1, 2], [1, 3, 0]) * u,
    "scipy": lambda u, v, t, p: stats.norm.cdf(u) + special.gammaln(1 + v),
    "dict": lambda u, v, t, p: RATES[int(t)] * u,
    "while": halved,
    "in place": in_place,
    # On expressions or on arrays these run, and agree at every trial point, but are wrong far out.
    "except": guarded_root,
    "swallowed error": Lookup(),
    "isinstance": lambda u, v, t, p: min(v, FAR) if isinstance(v, np.floating) else v,
    "sum of booleans": lambda u, v, t, p: (v > FAR) + (v > 2 * FAR),
    "integers": truncated,
    "any": lambda u, v, t, p: special.j0(u) * (0.5 if np.any(v > FAR) else 1),
    "max": lambda u, v, t, p: np.interp(np.max([u, v]), [FAR, 2 * FAR], [1, 2]),
}


@pytest.mark.parametrize("name", UNTRACED)
def test_other_python_still_runs_and_means_the_same(name):
    model = model_of(UNTRACED[name])
    assert not model.compiled
    for far in False, True:
        assert_drift_is(model, lambda x, t, p: (UNTRACED[name](*x, t, p), -x[1]), far)


def test_a_function_that_takes_arrays_is_not_called_for_each_path():
    calls = []
    model = model_of(lambda u, v, t, p: calls.append(t) or special.j0(u) * RATES[int(t)])
    equations = model.equations()
    calls.clear()
    equations.coefficients(np.random.default_rng(0).random((2, 1000)), 0.5, [1.0, 1.0])
    assert 0 < len(calls) < 10


@pytest.mark.parametrize(
    "drift",
    [
        lambda x, t, p: MATRIX @ x,
        lambda x, t, p: np.dot(MATRIX, x) * p.a + MATRIX.dot(np.exp(-x * x)),
        lambda x, t, p: np.array([[p.a, 1], [0, p.b]]) @ x / np.linalg.norm(x),
        lambda x, t, p: np.maximum(x, 1) - x.sum() + np.max(x) + x[::-1],
    ],
)
def test_array_style_is_traced(drift):
    model = sde.SDE.from_sdeint(drift, lambda y, t, p: np.diag(y), STATES, PARAMS)
    assert model.compiled
    assert_drift_is(model, drift)


@pytest.mark.parametrize(
    ("G", "expected"),
    [
        (lambda y, t, p: np.diag([p.a, y[1]]), [[2, 0], [0, 4]]),
        (lambda y, t, p: MATRIX, MATRIX),
        (lambda y, t, p: np.array([[y[0], 0, 1], [p.b, t, 0]]), [[3, 0, 1], [5, 6, 0]]),
        (lambda y, t, p: y[:, None], [[3], [4]]),
        ([lambda y, t, p: y, lambda y, t, p: np.array([0, math.sqrt(y[1])])], [[3, 0], [4, 2]]),
    ],
)
def test_sdeint_noise_is_a_matrix_or_its_columns(G, expected):
    model = sde.SDE.from_sdeint(lambda y, t, p: -y, G, STATES, PARAMS)
    found = model.equations().coefficients(np.array([[3.0], [4.0]]), 6.0, [2.0, 5.0])[1]
    assert model.compiled
    np.testing.assert_array_equal(found[..., 0].T, expected)


@pytest.mark.parametrize(
    ("G", "compiled"),
    [
        (lambda y, t, p: p.a * np.sqrt(y), True),
        (lambda y, t, p: p.a * math.sqrt(y), True),
        (lambda y, t, p: [[p.a * y**0.5]], True),
        (lambda y, t, p: p.a * sqrt(y) if y > 0 else 0, True),
        ([lambda y, t, p: p.a * math.sqrt(y)], True),
        (lambda y, t, p: np.interp(t, [0, 1], [p.a, p.a]) * math.sqrt(y), False),
    ],
)
def test_a_single_state_is_also_a_number(G, compiled):
    model = sde.SDE.from_sdeint(lambda y, t, p: -y, G, {"y": POSITIVE}, PARAMS)
    y = np.arange(20.0)[None]
    drift, diffusion = model.equations().coefficients(y, 0.0, [2.0, 0.0])
    assert model.compiled == compiled
    np.testing.assert_allclose([drift, diffusion[0]], [-y, 2 * np.sqrt(y)])


def test_states_may_have_the_names_of_array_attributes():
    states = {"T": REAL, "size": POSITIVE}
    model = sde.SDE(lambda x, t, p: (x.size, x.T * x["T"]), unit_noise, states, PARAMS)
    assert_drift_is(model, lambda x, t, p: (x[1], x[0] ** 2))


def test_a_changed_global_is_seen():
    settings = {"rate": 1.0}
    model = model_of(lambda u, v, t, p: settings["rate"] * u)
    settings["rate"] = 2.0
    assert_drift_is(model, lambda x, t, p: (2 * x[0], -x[1]))


def test_a_table_need_not_cover_the_trial_points():
    by_year = {1999: 1.0, 2000: 4.0}
    model = model_of(lambda u, v, t, p: by_year[int(t)])
    assert model.equations().coefficients(np.ones((2, 1)), 2000.5, [1.0, 1.0])[0][0, 0] == 4
    assert parameter_units(model.equations(), "year") == ["", ""]
    with pytest.raises(KeyError, match="2001"):
        sde.simulate(model, (1, 1), times=[2002], t0=2000, x0=(1, 1), dt=0.5)


def wrong_far_out(x, t, p):
    return (0, 0) if x.v < 50 else (0, 0, 0)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"drift": lambda x, t, p: x[0]}, ValueError, r"drift returned shape \(\).*\(2,\)"),
        ({"drift": lambda x, t, p: (1, 2, 3)}, ValueError, r"shape \(3,\).*\(2,\)"),
        ({"diffusion": lambda x, t, p: MATRIX}, ValueError, r"\(2, 2\).*\(2,\).*noise="),
        ({"noise": 2}, ValueError, r"diffusion returned shape \(2,\).*\(2, 2\)"),
        (
            {"diffusion": lambda x, t, p: np.ones((3, 2)), "noise": 3},
            ValueError,
            r"\(3, 2\).*\(2, 3\)",
        ),
        ({"drift": lambda x, t, p: (None, 1)}, ValueError, "real numbers, and returned None"),
        ({"drift": lambda x, t, p: (x, 1)}, ValueError, "real numbers"),
        ({"drift": lambda x, t, p: (x[2], 1)}, IndexError, "index 2"),
        ({"drift": lambda x, t, p: (x.w, 1)}, AttributeError, "'w'.*'u'"),
        ({"drift": lambda x, t, p: (p.c, 1)}, AttributeError, "'c'.*'a'"),
        ({"drift": lambda x, p: x}, TypeError, "2 positional"),
        ({"drift": lambda x, t, p: GENERATOR.normal(size=2)}, ValueError, "no random numbers"),
        ({"drift": lambda x, t, p: x if x.v < FAR else GENERATOR.random(2)}, ValueError, "random"),
        ({"drift": 3}, TypeError, "drift must be a function"),
        ({"noise": "full"}, ValueError, "diagonal"),
        ({"noise": 0}, ValueError, "noise"),
        ({"states": ["u", "v"]}, TypeError, "states must map"),
        ({"observed": ["w"]}, ValueError, "observed state"),
    ],
)
def test_mistakes_in_a_model_are_named(change, error, message):
    given = {"drift": unit_noise, "diffusion": unit_noise, "states": STATES, "params": PARAMS}
    with pytest.raises(error, match=message):
        sde.SDE(**given | change)


def test_a_wrong_shape_is_named_when_a_path_reaches_it():
    model = sde.SDE(wrong_far_out, unit_noise, STATES, PARAMS)
    with pytest.raises(ValueError, match=r"shape \(3,\).*\(2,\)"):
        sde.simulate(model, (1, 1), times=[1], x0=(0, 100), dt=0.5)


def test_the_ito_equation_is_printed():
    model = sde.SDE(
        lambda x, t, p: (p.a * (p.b - x.u) / (x.v * t), -((-x.v) ** 2) - (x.u - 1)),
        lambda x, t, p: ((1.5, 0), (-np.sqrt(x.v), abs(x.u) + 1)),
        STATES,
        PARAMS,
        noise=2,
        name="pair",
    )
    assert repr(model).splitlines() == [
        "<pair>",
        "d u = a*(b - u)/(v*t) dt + 1.5 dW1",
        "d v = (-(-v)**2 - (u - 1)) dt - sqrt(v) dW1 + (abs(u) + 1) dW2",
    ]
    assert "d u = drift[0] dt + 1 dW1" in repr(model_of(halved))


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("lotka_volterra", ["per day"] * 3),
        ("lotka_volterra_environmental", ["per day"] * 4 + ["per sqrt(day)"] * 2),
        ("ou", ["per day", "", "per sqrt(day)"]),
        ("cir", ["per day", "", "per sqrt(day)"]),
        ("gbm", ["per day", "per sqrt(day)"]),
        ("heston", ["per day"] * 4 + [""]),
    ],
)
def test_units_of_built_in_parameters(name, units):
    assert parameter_units(equations_of(name), "day") == units


def test_units_of_a_users_parameters():
    params = dict.fromkeys(["size", "period", "sigma", "unused"], POSITIVE)
    forced = sde.SDE(
        lambda x, t, p: p.size * np.sin(t / p.period), lambda x, t, p: p.sigma, {"x": REAL}, params
    )
    assert parameter_units(forced.equations(), "day") == ["per day", "day", "per sqrt(day)", ""]
    # A rate written as a number ties the model to one unit.
    assert parameter_units(model_of(regimes).equations(), "day") == ["", ""]


@pytest.mark.parametrize("name", MODELS)
def test_built_in_equations_pickle(name):
    assert pickle.loads(pickle.dumps(equations_of(name))) == equations_of(name)


def test_a_users_equations_pickle():
    traced = model_of(regimes).equations()  # of a lambda, which itself does not pickle
    assert pickle.loads(pickle.dumps(traced)) == traced
    untraced = sde.SDE(lambda x, t, p: special.j0(x), unit_noise, STATES, PARAMS).equations()
    copy = pickle.loads(pytest.importorskip("cloudpickle").dumps(untraced))
    x = np.random.default_rng(0).random((2, 20))
    np.testing.assert_array_equal(copy.coefficients(x, 0.0, [1.0, 1.0])[0], special.j0(x))
