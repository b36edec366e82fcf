"""The finite-sample bounds, against closed forms for normal data and by simulation."""

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, as_returns, draw, peer
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import mmdapps
from mmdapps import copulas, regression, sde
from mmdapps.core.bounds import scatter
from mmdapps.core.covariance import Timeline
from mmdapps.core.problem import Seen
from mmdapps.kernels import Gaussian

WIDTH = 3.0
DATA = np.random.default_rng(0).normal(size=2000)


def likeness(correlation):
    """E k(X, Y) for standard normals."""
    return 1 / np.sqrt(1 + 4 * (1 - correlation) / WIDTH**2)


def series(phi, count, rng):
    return signal.lfilter([np.sqrt(1 - phi**2)], [1, -phi], rng.normal(size=count + 300))[300:]


def seen(x, weights=None, timed=False):
    weights = np.ones(len(x)) if weights is None else weights
    return Seen(
        Gaussian(WIDTH), x[:, None], weights, Timeline(np.arange(len(x))) if timed else None
    )


def distance_to_the_truth(x):
    spread = WIDTH**2 + 2
    cross = np.mean(WIDTH / np.sqrt(spread) * np.exp(-(x**2) / spread))
    return np.sqrt(Gaussian(WIDTH)(x, x).mean() - 2 * cross + likeness(0))


@pytest.fixture(scope="module")
def fit():
    return mmdapps.fit(NORMAL, DATA, kernel=Gaussian(WIDTH), contamination=0)


def test_the_bounds_of_independent_rows(fit):
    bound = fit.bound()
    assert bound.plain == pytest.approx(2 / np.sqrt(2000))
    assert bound.variance == pytest.approx(1 - Gaussian(WIDTH)(DATA, DATA).mean(), abs=0.004)
    assert bound.variance_aware == pytest.approx(2 * np.sqrt(bound.variance / 2000))
    assert bound.variance_aware < fit.bound(0.95).variance_aware < fit.bound(0.95).plain
    assert f"{bound.plain:.4f}, variance-aware {bound.variance_aware:.4f}" in str(fit.summary())


@pytest.mark.parametrize("phi", [0, 0.5, -0.7, 0.95])
def test_the_dependence_of_an_autoregression(phi):
    truth = np.abs(likeness(phi ** np.arange(1, 1000)) - likeness(0)).sum()
    found = scatter(seen(series(phi, 50_000, np.random.default_rng(1)), timed=True)).rho_sum
    assert found == pytest.approx(truth, rel=0.25, abs=0.005)


@pytest.mark.parametrize(("phi", "timed"), [(0, False), (0.8, True)])
def test_the_bounds_hold(phi, timed):
    rng, rows = np.random.default_rng(2), []
    for _ in range(150):
        x = series(phi, 300, rng)
        found = scatter(seen(x, timed=timed))
        mean, high = found.bound(), found.bound(0.9)
        rows.append([2 * distance_to_the_truth(x), mean.variance_aware, high.variance_aware])
    excess, mean, high = np.transpose(rows)
    assert 0.6 * mean.mean() < excess.mean() < mean.mean()
    assert np.mean(excess > high) <= 0.1


@given(st.lists(st.floats(0.01, 100), min_size=5, max_size=60), st.floats(0.01, 0.999))
def test_weights_count_by_their_effective_number(weights, level):
    weights = np.array([0, *weights])
    found = scatter(seen(DATA[: len(weights)], weights))
    mean, high = found.bound(), found.bound(level)
    assert mean.plain == pytest.approx(2 * np.linalg.norm(weights) / weights.sum())
    assert 0 < mean.variance_aware <= mean.plain < high.plain
    assert mean.variance_aware < high.variance_aware


def test_dated_rows_get_the_dependent_bound_in_any_order():
    x = pd.Series(series(0.8, 1000, np.random.default_rng(3)), pd.date_range("2000", periods=1000))
    x.iloc[::50] = np.nan
    bound = mmdapps.fit(NORMAL, x.sample(frac=1, random_state=0)).bound()
    assert bound.rho_sum > 0.3
    assert bound.plain == pytest.approx(2 * np.sqrt((1 + 2 * bound.rho_sum) / 980))


def test_replicated_paths():
    times, truth = np.arange(1, 9) / 2, {"speed": 1.0, "mean": 0.0, "sigma": 0.5}
    paths = sde.simulate("ou", truth, times=times, x0=2.0, n=200, rng=0)
    found = sde.fit("ou", paths, x0=2.0, contamination=0)
    # All eight times fit in one whitened window.
    expected = 1 - (1 + 4 / found.kernel.bandwidth**2) ** -4
    assert found.bound().plain == pytest.approx(2 / np.sqrt(200))
    assert found.bound().variance == pytest.approx(expected, abs=0.03)


def test_a_saved_fit_keeps_its_bounds(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    assert mmdapps.load(tmp_path / "fit.json").bound(0.9) == fit.bound(0.9)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: copulas.fit("clayton", as_returns(draw(peer("clayton"), 200))), "to ranks"),
        (lambda: regression.fit_arrays(DATA[:99, None], DATA[-99:]), "a law of its own"),
        (
            lambda: sde.fit("ou", series(0.6, 200, np.random.default_rng(4)), times=range(200)),
            "a law of its own",
        ),
        (lambda: mmdapps.fit(NORMAL, DATA[:200], distance="cvm"), "minimised 'cvm'"),
    ],
)
def test_a_fit_without_a_bound_says_why_also_once_loaded(make, reason, tmp_path):
    (found := make()).save(tmp_path / "fit.json")
    for each in found, mmdapps.load(tmp_path / "fit.json"):
        with pytest.raises(ValueError, match=reason):
            each.bound()
        assert "Bound" not in str(each.summary())


def test_the_level_is_wolfer_and_alquiers_bernstein_bound_at_the_true_variance():
    x = np.random.default_rng(5).normal(size=400_000)
    depth = np.log(3 / 0.05)
    theorem = np.sqrt(2 * (1 - likeness(0)) * depth / len(x)) + 4 / 3 * depth / len(x)
    assert 1 < scatter(seen(x)).bound(0.95).variance_aware / (2 * theorem) < 1.02


def test_refusals(fit, request):
    with pytest.raises(ValueError, match="level"):
        fit.bound(95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        mmdapps.fit(NORMAL, DATA[:200], kernel=lambda x, y: 5 * Gaussian(2)(x, y)).bound()
    old = mmdapps.load(request.config.rootpath / "tests/io/saved/v1_pair.json")
    with pytest.raises(ValueError, match="no finite-sample bound"):
        old.bound()
