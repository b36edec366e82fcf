import pickle
import tracemalloc
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

import mmdapps
from mmdapps import two_sample_test
from mmdapps.kernels import Gaussian, Laplace
from mmdapps.twosample import blocks
from mmdapps.twosample.permutation import aggregated

X, Y = np.random.default_rng(0).normal(size=(2, 100, 2))
Y = Y[:70] + np.array([0.9, 0])


def autoregression(phi, n, rng, start="2000"):
    values = signal.lfilter([1], [1, -phi], rng.normal(size=n + 100))[100:]
    return pd.Series(values, pd.date_range(start, periods=n))


def assert_level(pvalues, level):
    rejected = np.sum(np.array(pvalues) <= level)
    assert stats.binomtest(rejected, len(pvalues), level).pvalue > 0.001


@pytest.mark.parametrize("kernel", ["gaussian", "laplace", Gaussian() + Laplace(1.0)])
def test_the_statistic_is_the_unbiased_squared_mmd(kernel):
    test = two_sample_test(X, Y, kernel=kernel)
    exact = mmdapps.mmd(X, Y, kernel=test.kernel, squared=True, unbiased=True)
    assert test.statistic == pytest.approx(exact, rel=1e-4)
    assert test.pvalue < 0.01 and len(test.by_kernel) == 5


def test_the_pvalue_is_that_of_all_splits_with_ties_counted():
    z, kernel = np.array([0, 0, 1, 2, 1, 2, 3, 3, 3.0]), Gaussian(2.0)
    every = np.array(
        [
            mmdapps.mmd(z[list(c)], np.delete(z, c), kernel=kernel, squared=True, unbiased=True)
            for c in combinations(range(9), 4)
        ]
    )
    exact = np.mean(every >= every[0] - 1e-12)
    found = two_sample_test(z[:4], z[4:], kernel=kernel, permutations=20_000).pvalue
    assert found == pytest.approx(exact, abs=4 * np.sqrt(exact / 20_000))


@given(st.integers(0, 2**32))
@settings(max_examples=20, deadline=None)
def test_the_choice_of_a_kernel_costs_no_level(seed):
    statistics = np.random.default_rng(seed).integers(8, size=(3, 20)).astype(float)
    pvalues = [aggregated(np.roll(statistics, shift, axis=1))[0] for shift in range(20)]
    assert np.all(np.sort(pvalues) >= np.arange(1, 21) / 20)


def test_labels_drawn_in_parts_are_uniform_splits(monkeypatch):
    monkeypatch.setattr(blocks, "LABELS_AT_ONCE", 2 * 4000)
    units = blocks.Blocks.cut([np.ones(2, bool), np.ones(3, bool)], 1, 0, False)
    labels = np.hstack([part for _, part in units.labels(4000, np.random.default_rng(0))])
    splits, counts = np.unique(labels[1:], axis=0, return_counts=True)
    assert labels[0].tolist() == [1, 1, 0, 0, 0] and splits.sum(axis=1).tolist() == [2] * 10
    assert stats.chisquare(counts).pvalue > 0.001


def test_level_with_unequal_sizes():
    rng = np.random.default_rng(1)
    samples = ((rng.exponential(size=6), rng.exponential(size=30)) for _ in range(200))
    assert_level([two_sample_test(*s, permutations=49, rng=rng).pvalue for s in samples], 0.2)


def test_series_keep_their_level_only_in_blocks():
    rng, kernel = np.random.default_rng(2), Gaussian(2.0)
    pairs = [[autoregression(0.7, 400, rng, s) for s in ("2000", "2010")] for _ in range(120)]
    in_blocks, singly = (
        np.array(
            [two_sample_test(*p, kernel=kernel, permutations=49, block=b).pvalue for p in pairs]
        )
        for b in ("auto", False)
    )
    assert_level(in_blocks, 0.1)
    assert np.mean(singly <= 0.1) > 0.3


def test_simultaneous_series_swap_blocks_and_so_see_a_small_shift():
    rng = np.random.default_rng(3)
    x = autoregression(0.5, 600, rng)
    y = x + 0.05 + 0.05 * rng.normal(size=600)
    y.iloc[100:200] = x.iloc[100:200] = x.iloc[7] = np.nan
    test = two_sample_test(x, y.sample(frac=1, random_state=0))
    assert test.paired and test.pvalue < 0.02 and test.nobs == (499, 500)
    assert two_sample_test(x.to_numpy(), y.to_numpy(), block=True).pvalue > 0.2
    assert "201 with a missing value" in str(test.summary())


def test_a_block_statistic_leaves_out_the_pairs_within_blocks():
    x, y, kernel = X[:60], Y[:40], Gaussian(1.0)
    apart = np.arange(60)[:, None] // 10 != np.arange(60) // 10
    within = kernel(x, x)[apart].mean() + kernel(y, y)[apart[:40, :40]].mean()
    found = two_sample_test(x, y, kernel=kernel, block=10).statistic
    assert found == pytest.approx(within - 2 * kernel(x, y).mean(), rel=1e-4)


def test_prices_are_called_out():
    rng = np.random.default_rng(4)
    x, y = (autoregression(1, 500, rng, start) for start in ("2000", "2010"))
    with pytest.warns(mmdapps.FitWarning, match="changes or returns"):
        two_sample_test(x, y)


def test_narrow_bandwidths_see_what_the_median_misses():
    rng = np.random.default_rng(5)
    x, y = rng.normal(size=300), np.round(2 * rng.normal(size=300)) / 2
    test = two_sample_test(x, y)
    assert test.pvalue < 0.01 and test.by_kernel["pvalue"].iloc[-1] > 0.01


@given(st.floats(-8, 8), st.floats(-8, 8))
@settings(max_examples=5, deadline=None)
def test_units_do_not_matter(first, second):
    units = 10.0 ** np.array([first, second])
    plain, scaled = two_sample_test(X, Y), two_sample_test((X + 100) * units, (Y + 100) * units)
    assert scaled.statistic == pytest.approx(plain.statistic, rel=1e-3)


@pytest.mark.parametrize("far", [1e12, 1e300])
def test_far_outliers_hide_no_difference(far):
    x, y = X.copy(), Y.copy()
    x[:5], y[:3] = far, -far
    test = two_sample_test(x, y)
    assert test.pvalue < 0.01
    assert np.abs(test.plot().axes[0].get_xlim()).max() < 10
    plt.close("all")


@pytest.mark.parametrize("block", [False, True])
def test_constant_and_identical_samples(block):
    assert two_sample_test(np.ones(30), np.ones(47), block=block).pvalue == 1
    assert two_sample_test(np.ones(40), np.zeros(40), block=block).pvalue < 0.01
    assert two_sample_test(X, X, block=block).pvalue > 0.9


def test_the_witness_is_the_gap_between_the_embeddings():
    x, y = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame(Y, columns=["a", "b"])
    test = pickle.loads(pickle.dumps(two_sample_test(x, y[["b", "a"]])))
    exact = test.kernel(Y, X).mean(axis=1) - test.kernel(Y, Y).mean(axis=1)
    np.testing.assert_allclose(test.witness(y[["b", "a"]]), exact, atol=1e-4)


def test_a_function_as_kernel_and_a_list_of_kernels():
    def linear(a, b):
        return a @ b.T

    test = two_sample_test(X, Y, kernel=[linear, Gaussian(1.0)])
    gap = X.mean(axis=0) - Y.mean(axis=0)
    exact = gap @ gap - sum(z.var(axis=0, ddof=1).sum() / len(z) for z in (X, Y))
    assert test.by_kernel["statistic"][0] == pytest.approx(exact)


def test_the_plot_finds_the_columns_whose_dependence_differs():
    x, y = np.random.default_rng(6).normal(size=(2, 200, 4))
    y[:, 3] = 0.9 * y[:, 1] + np.sqrt(0.19) * y[:, 3]
    plane = two_sample_test(pd.DataFrame(x, columns=list("abcd")), y).plot().axes[0]
    assert (plane.get_xlabel(), plane.get_ylabel()) == ("b", "d")
    grid, witness = two_sample_test(X[:, 0], Y[:, 0]).plot().axes[1].lines[0].get_data()
    assert grid[witness.argmax()] < grid[witness.argmin()]
    plt.close("all")


def test_memory_is_far_below_a_kernel_matrix():
    x, y = np.random.default_rng(7).normal(size=(2, 50_000))
    tracemalloc.start()
    pvalue = two_sample_test(x, y + 0.05, permutations=19).pvalue
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert pvalue == 0.05 and peak < 100e6


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y[:1], {}, "needs 2"),
        (Y[:, 0], {}, "column"),
        (Y, {"permutations": 0}, "permutations"),
        (Y, {"block": 50}, "fewer than two blocks"),
        (Y, {"block": 0}, "at least 1"),
        (Y, {"block": "yes"}, "choices"),
        (Y, {"kernel": []}, "empty"),
        (Y * np.nan, {"missing": "raise"}, "missing"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        two_sample_test(X, y, **options)
