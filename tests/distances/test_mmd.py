import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from mmdapps import mmd
from mmdapps.kernels import Gaussian, Laplace


def by_definition(x, y, kernel, unbiased=False):
    def within(z):
        matrix = kernel(z, z)
        return (
            (matrix.sum() - matrix.trace()) / (len(z) * (len(z) - 1)) if unbiased else matrix.mean()
        )

    return within(x) + within(y) - 2 * kernel(x, y).mean()


def gaussian(x, y):
    return np.exp(-cdist(x, y, "sqeuclidean") / 4)


@pytest.mark.parametrize("unbiased", [False, True])
@pytest.mark.parametrize("dimension", [1, 2, 50])
@pytest.mark.parametrize(
    ("kernel", "plain"),
    [(Gaussian(2), gaussian), (Laplace(2), lambda x, y: np.exp(-cdist(x, y) / 2))],
)
def test_tiles_add_up_to_the_definition_even_with_far_clusters(kernel, plain, dimension, unbiased):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(1300, dimension)) + 1e6, rng.normal(0.2, size=(900, dimension)) + 1e6
    x[:3] += 1e12
    y[:2] += 1e12
    value = mmd(x, y, kernel=kernel, squared=True, unbiased=unbiased)
    assert value == pytest.approx(by_definition(x, y, plain, unbiased), abs=1e-12)


def test_two_normals_are_at_the_distance_of_the_closed_form():
    rng = np.random.default_rng(0)
    draws = [
        mmd(
            rng.normal(size=(500, 3)),
            rng.normal(size=(500, 3)) + np.eye(3)[0],
            kernel=Gaussian(2),
            squared=True,
            unbiased=True,
        )
        for _ in range(30)
    ]
    exact = 2 * 0.5**1.5 * (1 - np.exp(-1 / 8))
    assert abs(np.mean(draws) - exact) < 4 * np.std(draws) / np.sqrt(30)


def test_whole_weights_equal_repeated_rows_and_a_function_serves_as_kernel():
    rng = np.random.default_rng(0)
    x, y, counts = rng.normal(size=(50, 2)), rng.normal(size=(40, 2)), rng.integers(0, 4, 50)
    expected = mmd(np.repeat(x, counts, axis=0), y, kernel=Gaussian(2))
    assert mmd(x, y, kernel=gaussian, x_weight=7 * counts) == pytest.approx(expected)


def test_an_unbiased_square_may_be_negative_and_the_distance_is_then_zero():
    x = np.arange(10.0)
    assert mmd(x, x, unbiased=True, squared=True) < 0
    assert mmd(x, x, unbiased=True) == 0


@given(arrays(float, (3, 8, 2), elements=st.floats(-1e3, 1e3)))
def test_it_is_a_metric(samples):
    x, y, z = samples

    def distance(a, b):
        return mmd(a, b, kernel=Gaussian(50))

    assert distance(x, x) < 1e-6
    assert distance(x, y) == pytest.approx(distance(y, x), abs=1e-6)
    assert distance(x, z) <= distance(x, y) + distance(y, z) + 1e-6


@pytest.mark.parametrize("factor", [1e-6, 100, 1e6])
def test_the_default_bandwidth_follows_the_units_and_survives_ties(factor):
    rng = np.random.default_rng(0)
    x, y = (rng.poisson(rate, 2000) for rate in (0.1, 0.3))
    assert mmd(x * factor, y * factor) == pytest.approx(mmd(x, y))
    assert mmd(x, y) > 0.1


def test_columns_match_by_label_and_missing_rows_are_dropped():
    x = pd.DataFrame(np.random.default_rng(0).normal([0, 5], size=(50, 2)), columns=["a", "b"])
    assert mmd(x, pd.concat([x[["b", "a"]], pd.DataFrame({"a": [1.0]})])) < 1e-7
    with pytest.raises(ValueError, match="labels"):
        mmd(x, x.rename(columns={"a": "c"}))
    with pytest.raises(ValueError, match="transpose"):
        mmd(x.to_numpy(), x.to_numpy().T)


def test_memory_is_bounded_and_threads_change_nothing():
    x, y = np.random.default_rng(0).normal(size=(2, 6000, 2))
    serial = mmd(x, y, n_jobs=1)
    tracemalloc.start()
    threaded = mmd(x, y, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert threaded == serial
    assert peak < 6000**2 * 8 / 20
