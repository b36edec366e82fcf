import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import cdist

from mmdapps import distances

SYMMETRIC = ["ks", "cvm", "energy", "wasserstein", "hellinger", "tv", "mean"]
ALL = [*SYMMETRIC, "kl", "sinkhorn"]
samples = st.lists(st.integers(-9, 9).map(float) | st.floats(-1e3, 1e3), min_size=1, max_size=40)


def normals(n, m, columns=None, shift=0.5):
    rng, shape = np.random.default_rng(0), [columns] if columns else []
    return rng.normal(size=[n, *shape]), rng.normal(shift, size=[m, *shape])


@given(samples, samples)
def test_distances_on_the_line_agree_with_scipy(x, y):
    with np.errstate(all="ignore"):
        expected = stats.ks_2samp(x, y, method="asymp").statistic
    assert distances.ks(x, y) == pytest.approx(expected, abs=1e-12)
    assert distances.wasserstein(x, y) == pytest.approx(stats.wasserstein_distance(x, y), abs=1e-9)
    assert distances.energy(x, y) == pytest.approx(stats.energy_distance(x, y), abs=1e-9)


def test_cvm_is_scipys_statistic_without_its_factor():
    x, y = normals(300, 200)
    assert 120 * distances.cvm(x, y) == pytest.approx(stats.cramervonmises_2samp(x, y).statistic)


@pytest.mark.parametrize("p", [1, 2, 3.5])
@pytest.mark.parametrize("m", [300, 170])
def test_wasserstein_agrees_with_pot(p, m):
    ot = pytest.importorskip("ot")
    x, y = normals(300, m)
    assert distances.wasserstein(x, y, p=p) ** p == pytest.approx(ot.wasserstein_1d(x, y, p=p))
    a, b = (np.exp(z) / np.exp(z).sum() for z in (x, -y))
    found = distances.wasserstein(x, y, p=p, x_weight=7 * a, y_weight=b)
    assert found**p == pytest.approx(ot.wasserstein_1d(x, y, a, b, p=p))


@pytest.mark.parametrize("columns", [2, 3, 10])
def test_sliced_wasserstein_of_a_shift_and_against_pot(columns):
    ot = pytest.importorskip("ot")
    x, y = normals(200, 150, columns)
    assert distances.sliced(x, x + 2, p=2) == pytest.approx(2)
    expected = ot.sliced_wasserstein_distance(x, y, n_projections=3000, p=1, seed=0)
    assert distances.sliced(x, y) == pytest.approx(expected, rel=0.05)  # 4 of POT's errors


def test_energy_in_several_columns_by_definition():
    x, y = normals(300, 500, 3)
    x[0] = 1e6
    expected = 2 * cdist(x, y).mean() - cdist(x, x).mean() - cdist(y, y).mean()
    assert distances.energy(x, y) ** 2 == pytest.approx(expected)


@pytest.mark.parametrize("far", [0, 40])
def test_sinkhorn_agrees_with_the_entropic_cost_from_pots_plans(far):
    ot = pytest.importorskip("ot")
    x, y = normals(40, 30, 2)
    x[0] += far

    def cost(x, y):
        costs, a, b = cdist(x, y, "sqeuclidean"), ot.unif(len(x)), ot.unif(len(y))
        plan = ot.sinkhorn(a, b, costs, 2.0, method="sinkhorn_log", numItermax=9999, stopThr=1e-8)
        return (plan * costs).sum() + 2.0 * special.rel_entr(plan, np.outer(a, b)).sum()

    expected = cost(x, y) - (cost(x, x) + cost(y, y)) / 2
    assert distances.sinkhorn(x, y, regularization=2.0) ** 2 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("regularization", [1e-2, 1e-4])
def test_sinkhorn_tends_to_exact_transport(regularization):
    ot = pytest.importorskip("ot")
    x, y = normals(60, 50, 2)
    found = distances.sinkhorn(x, y, regularization=regularization) ** 2
    exact = ot.emd2([], [], cdist(x, y, "sqeuclidean"))
    assert found == pytest.approx(exact, abs=regularization * np.log(60))  # the most entropy


def test_binned_distances_of_counts_are_those_of_their_frequencies():
    p, q = np.array([0.5, 0.3, 0.2, 0]), np.array([0.1, 0.2, 0.3, 0.4])
    x, y = (np.repeat([0, 1, 2, 7], (1000 * shares).astype(int)) for shares in (p, q))
    assert distances.tv(x, y) == pytest.approx(0.5)
    assert distances.hellinger(x, y) == pytest.approx(np.sqrt(1 - np.sqrt(p * q).sum()))
    assert distances.kl(x, y) == pytest.approx(stats.entropy(p, 1000 * q + p))


@pytest.mark.parametrize("columns", [1, 2])
def test_binned_distances_approach_those_of_the_laws(columns):
    x, y = normals(100_000, 100_000, columns, shift=1 / np.sqrt(columns))
    assert distances.tv(x, y) == pytest.approx(2 * special.ndtr(0.5) - 1, abs=0.01)
    assert distances.hellinger(x, y) == pytest.approx(np.sqrt(1 - np.exp(-1 / 8)), abs=0.01)
    assert distances.kl(x, y) == pytest.approx(0.5, abs=0.03)


def test_mean_compares_the_features():
    found = distances.mean([1, 3], [0, 1, 2], features=lambda x: [x, x**2])
    assert found == pytest.approx(np.hypot(1, 5 - 5 / 3))


@pytest.mark.parametrize("name", SYMMETRIC)
@given(x=samples, y=samples)
def test_symmetric_and_zero_on_equal_samples(name, x, y):
    distance = getattr(distances, name)
    assert distance(x, y) == pytest.approx(distance(y, x), abs=1e-9)
    assert distance(x, x[::-1]) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("name", ALL)
def test_units_missing_values_and_rows_of_no_weight(name):
    distance, (x, y) = getattr(distances, name), normals(120, 90)
    power = {"wasserstein": 1, "sinkhorn": 1, "mean": 1, "energy": 0.5}.get(name, 0)
    expected = distance(x, y)
    for unit in 1e-6, 1e6:
        assert distance(unit * (x + 9), unit * (y + 9)) == pytest.approx(unit**power * expected)
    padded = pd.Series([*x, np.nan, 1e12])
    assert distance(padded, y, x_weight=[3] * 121 + [0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "columns", "options", "message"),
    [
        ("ks", 2, {}, "on the line"),
        ("cvm", 2, {}, "on the line"),
        ("tv", 4, {}, "nearly all would be empty"),
        ("hellinger", 3, {"bins": 1000}, "over 10,000,000 bins"),
        ("wasserstein", 1, {"p": 0.5}, "at least 1"),
        ("sinkhorn", 1, {"regularization": 0}, "positive number"),
        ("mean", 1, {"features": np.mean}, "not their means"),
        ("mean", 1, {"features": np.log}, "not finite at the row"),
    ],
)
def test_refusals(name, columns, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(distances, name)(*normals(20, 20, columns), **options)


def test_sinkhorn_names_its_limit_and_its_extra(monkeypatch):
    with pytest.raises(ValueError, match='Use "sliced"'):
        distances.sinkhorn(*normals(5000, 10))
    monkeypatch.setitem(sys.modules, "ot", None)
    with pytest.raises(ImportError, match=r"mmdapps\[transport\]"):
        distances.sinkhorn(*normals(10, 10))
