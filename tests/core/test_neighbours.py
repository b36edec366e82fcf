import numpy as np
import pytest

from mmdapps.core.neighbours import NEGLIGIBLE, neighbours, sparse_bandwidth
from mmdapps.kernels import Cauchy, Gaussian, Laplace

KERNELS = [Gaussian(0.2), Laplace((0.05, 0.1), "l1"), Cauchy(0.01), Gaussian(0.1) + Laplace(0.05)]


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_the_pairs_are_the_kernel_matrix_off_its_diagonal(kernel):
    points = np.random.default_rng(0).normal(size=(200, 2))
    found, matrix = neighbours(kernel, points), np.eye(200)
    np.add.at(matrix, (found.left, found.right), found.values)
    np.testing.assert_allclose(matrix, kernel(points, points), atol=NEGLIGIBLE)


def test_the_sparse_bandwidth_links_about_as_many_as_asked():
    points = np.random.default_rng(0).random((20_000, 2))
    found = neighbours(Laplace(sparse_bandwidth(Laplace(), points, 30)), points)
    assert 25 < len(found.values) / len(points) < 35


def test_too_many_pairs_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="limit is 30,000,000"):
        neighbours(Gaussian(10.0), np.random.default_rng(0).normal(size=(50_000, 1)))
