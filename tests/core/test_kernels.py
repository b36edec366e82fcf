import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from mmdapps.kernels import Cauchy, Custom, Gaussian, Inverse, Laplace, Sum

CASES = [
    (Gaussian(1.3), "euclidean", lambda r: np.exp(-(r**2))),
    (Laplace(1.3), "euclidean", lambda r: np.exp(-r)),
    (Laplace(1.3, norm="l1"), "cityblock", lambda r: np.exp(-r)),
    (Cauchy(1.3), "euclidean", lambda r: 1 / (1 + r**2)),
    (Inverse(1.3), "euclidean", lambda r: 1 / (1 + r)),
    (Inverse(1.3, norm="l1"), "cityblock", lambda r: 1 / (1 + r)),
]
numbers = st.one_of(st.floats(-3, 3), st.floats(-1e13, 1e13), st.floats(1e9, 1e9 + 3))


@pytest.mark.parametrize(("kernel", "metric", "profile"), CASES)
@given(points=arrays(float, st.tuples(st.integers(1, 12), st.integers(1, 3)), elements=numbers))
def test_kernels_match_their_formula_wherever_the_points_lie(kernel, metric, profile, points):
    expected = profile(cdist(points, points, metric) / 1.3)
    np.testing.assert_allclose(kernel(points, points), expected, atol=1e-11)


def test_a_sum_is_the_mean_of_all_its_terms():
    x = np.random.default_rng(0).normal(size=(6, 2))
    terms = Gaussian(1), Laplace(2), Cauchy(3)
    expected = np.mean([term(x, x) for term in terms], axis=0)
    np.testing.assert_allclose((terms[0] + terms[1] + terms[2])(x, x), expected)
    assert terms[0] + terms[1] + terms[2] == Sum(*terms)


def test_each_column_can_have_its_own_bandwidth():
    x = np.random.default_rng(0).normal(size=(6, 2))
    np.testing.assert_allclose(Gaussian([1, 100])(x * [1, 100], x * [1, 100]), Gaussian(1)(x, x))


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, np.inf, "wide", [[1, 2]], []])
def test_bad_bandwidths_are_refused(bandwidth):
    with pytest.raises(ValueError, match="bandwidth"):
        Gaussian(bandwidth)


@pytest.mark.parametrize("kind", [Gaussian, Cauchy])
def test_the_l1_norm_is_refused_where_it_breaks_positive_definiteness(kind):
    with pytest.raises(ValueError, match="'l2'"):
        kind(1, norm="l1")


def test_a_users_kernel_of_the_wrong_shape_is_told_the_right_one():
    with pytest.raises(ValueError, match=r"\(3, 2\) matrix"):
        Custom(lambda x, y: x.sum())(np.zeros(3), np.zeros(2))
