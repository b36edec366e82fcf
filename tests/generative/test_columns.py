"""What works without PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from mmdapps.generative.columns import describe, far_outliers


@given(st.integers(1, 150), st.floats(2, 12), st.sampled_from([1e-6, 1, 1e6]))
def test_far_rows_are_found_in_any_units(count, power, unit):
    x = np.random.default_rng(count).normal(size=(600, 3))
    x[:count, 1] += 10**power
    assert np.array_equal(far_outliers(x * unit), np.arange(600) < count)


def test_real_tails_rare_pixels_and_second_modes_are_kept(index_returns):
    rng = np.random.default_rng(0)
    modes = rng.normal(size=(1000, 1)) + 20 * (rng.random((1000, 1)) < 0.2)
    for values in index_returns.to_numpy(), load_digits().data, modes:
        assert not far_outliers(values).any()


@pytest.mark.parametrize("df", [1, 3])
def test_power_tails_are_rarely_flagged(df):
    flagged = [
        far_outliers(x).any() for x in np.random.default_rng(0).standard_t(df, (300, 500, 1))
    ]
    assert np.mean(flagged) < 0.03


def test_only_an_end_with_a_pile_is_a_limit():
    x = np.random.default_rng(0).normal(size=500)
    columns = describe(np.column_stack([x, x.clip(0), x.clip(-1, 1), np.full(500, 7)]))
    assert columns.low.tolist() == [-np.inf, 0, -1, 7]
    assert columns.high.tolist() == [np.inf, np.inf, 1, 7]


def test_without_torch_the_import_works_and_a_call_names_the_extra():
    code = (
        "import sys; sys.modules['torch'] = None\n"
        "from mmdapps.generative import Network, fit\n"
        "fit(Network(8), range(50))"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert error.splitlines()[-1].startswith("ImportError") and "mmdapps[torch]" in error
