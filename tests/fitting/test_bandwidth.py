"""A simulator's bandwidth from the data: kernel="tuned", and efficiency= with a density."""

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, normal
from scipy import optimize, special

import mmdapps
from mmdapps.kernels import Gaussian

DOMAINS = {"loc": (None, None), "scale": (0, None)}
UNIFORM = mmdapps.Simulator(lambda p, u: p.end * u, {"end": (0, None)})
DATA = np.random.default_rng(0).normal(size=4000)


def log_density(p, x):
    return -(((x - p.loc) / p.scale) ** 2) / 2 - np.log(p.scale)


WITH_DENSITY = mmdapps.Simulator(normal, DOMAINS, log_density=log_density)


def correlated(p, u):
    z = special.ndtri(u)
    return np.column_stack([z[:, 0], p.rho * z[:, 0] + np.sqrt(1 - p.rho**2) * z[:, 1]])


def location_influence(bandwidth):
    """The greatest value of x·exp(−a·x²), over its standard deviation under the normal law."""
    a = 1 / (bandwidth**2 + 2)
    return (1 + 4 * a) ** 0.75 / np.sqrt(2 * a * np.e)


def test_tuning_stops_widening_at_the_bound_on_the_influence():
    fit = mmdapps.fit(NORMAL, DATA, kernel="tuned", fixed={"scale": 1})
    widest = optimize.brentq(lambda width: location_influence(width) - 3, 1, 20)
    assert 2.4 < fit.kernel.bandwidth < widest  # narrower kernels lose more than 4%
    assert fit.bse["loc"] == pytest.approx(1 / np.sqrt(4000), rel=0.06)


def test_tuning_finds_the_narrow_kernel_that_collinear_columns_need():
    model = mmdapps.Simulator(correlated, {"rho": (-1, 1)}, noise=2)
    x = model.draw(np.array([0.8]), 1000, np.random.default_rng(1))
    x[:50] = 40
    tuned, wide = (mmdapps.fit(model, x, kernel=kernel) for kernel in ("tuned", Gaussian(3.5)))
    bound = (1 - 0.8**2) / np.sqrt(950 * (1 + 0.8**2))  # Cramér and Rao's
    assert 0.9 * bound < tuned.bse["rho"] < 1.7 * bound < wide.bse["rho"]
    assert tuned.params["rho"] == pytest.approx(0.8, abs=3 * tuned.bse["rho"])
    assert tuned.outliers[:50].all()


def test_a_tuned_fit_follows_the_units_and_a_replicate_keeps_its_kernel(tmp_path):
    dated = pd.Series(DATA[:500], pd.date_range("2000", periods=500))
    plain, scaled = (mmdapps.fit(NORMAL, unit * dated, kernel="tuned") for unit in (1, 1e-4))
    assert scaled.kernel.bandwidth == pytest.approx(1e-4 * plain.kernel.bandwidth, rel=0.01)
    plain.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json", model=NORMAL)
    assert loaded.bootstrap(2).params.equals(plain.bootstrap(2).params)


def test_a_location_gets_the_efficiency_that_was_asked_for():
    fit = mmdapps.fit(WITH_DENSITY, DATA, efficiency=0.95, fixed={"scale": 1})
    a = 1 / (fit.kernel.bandwidth**2 + 2)  # Welsch's estimator; the rule has 2,048 draws
    assert (1 + 4 * a) ** 1.5 / (1 + 2 * a) ** 3 == pytest.approx(0.95, abs=0.005)


def test_efficiency_allows_for_the_estimated_share():
    whole, shared, below = (
        mmdapps.fit(WITH_DENSITY, x, efficiency=0.7, contamination=contamination)
        # The third sample has a share below 1: its tails hold a little more than a normal law's.
        for x, contamination in [(DATA, 0), (DATA, "auto"), (np.r_[DATA, [3.3, -3.3] * 20], "auto")]
    )
    assert 0.5 / 4000 / whole.bse["scale"] ** 2 == pytest.approx(0.7, abs=0.05)
    at_one = mmdapps.fit(WITH_DENSITY, DATA, kernel=shared.kernel, contamination=0)
    assert below.contamination > below.outliers.mean()
    variance = (at_one.bse["scale"] ** 2 + below.bse["scale"] ** 2) / 2
    assert 0.5 / 4000 / variance == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("n", [300, 30_000])
def test_flags_do_not_eat_into_an_estimated_end_of_the_support(n):
    rng, ratios = np.random.default_rng(2), []
    for _ in range(30 if n < 1000 else 3):
        fit = mmdapps.fit(UNIFORM, np.append(rng.uniform(0, 2, n), 1000))
        ratios.append((fit.params["end"] - 2) / fit.bse["end"])
        assert fit.outliers.iloc[-1]
    assert np.abs(ratios).max() < 4


def test_a_start_comes_back_from_where_a_parameter_has_no_effect():
    def g_and_k(p, u):
        z = special.ndtri(u)
        return p.a + p.b * (1 + 0.8 * np.tanh(p.g * z / 2)) * (1 + z**2) ** p.k * z

    line, half = DOMAINS.values()
    model = mmdapps.Simulator(g_and_k, {"a": line, "b": half, "g": line, "k": half})
    rng, truth = np.random.default_rng(0), np.array([3, 1, 1, 0.5])
    for _ in range(8):  # on the last sample, the wide kernel's first steps take g past 1e5
        x = model.draw(truth, 500, rng)
        x[:50] = rng.uniform(200, 2000, (50, 1))
    fit = mmdapps.fit(model, x)
    assert np.all(np.abs(fit.params - truth) < 3.5 * fit.bse)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (NORMAL, {"efficiency": 0.9}, 'log_density=.*kernel="tuned"'),
        (WITH_DENSITY, {"efficiency": 95}, "efficiency"),
        (WITH_DENSITY, {"efficiency": 0.9, "kernel": "tuned"}, "Give one"),
        (WITH_DENSITY, {"efficiency": 0.9, "kernel": Gaussian(2)}, "has one"),
        (WITH_DENSITY, {"efficiency": 0.99, "kernel": "laplace"}, "the most is"),
        (NORMAL, {"kernel": "tuned", "distance": "ks"}, "has no kernel"),
        (
            mmdapps.Simulator(normal, DOMAINS, log_density=lambda p, x: -((x - p.loc) ** 2)),
            {"efficiency": 0.9},
            "each free parameter",
        ),
    ],
)
def test_refusals(model, options, message):
    with pytest.raises(ValueError, match=message):
        mmdapps.fit(model, DATA[:300], **options)


@pytest.mark.parametrize("rho", [0.9, -0.97])
def test_the_default_kernel_narrows_for_nearly_collinear_columns(rho):
    model, rng = mmdapps.Simulator(correlated, {"rho": (-1, 1)}, noise=2), np.random.default_rng(0)
    likelihood_error = (1 - rho**2) / np.sqrt(200 * (1 + rho**2))
    for _ in range(3):
        fit = mmdapps.fit(model, model.draw(np.array([rho]), 200, rng))
        assert fit.bse["rho"] < 2.5 * likelihood_error
        assert abs(fit.params["rho"] - rho) < 4 * fit.bse["rho"]
