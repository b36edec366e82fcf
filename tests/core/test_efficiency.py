import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss

from mmdapps.core.efficiency import Rule, efficiencies, most_resistant
from mmdapps.kernels import Gaussian, Laplace

NODES, MASSES = hermegauss(80)
NORMAL = Rule(NODES[:, None], MASSES / MASSES.sum(), np.array([NODES, NODES**2 - 1]))


def location_efficiency(bandwidth):
    """Of Welsch's estimator with the weight exp(−a·r²), which is what the fit comes to."""
    a = 1 / (bandwidth**2 + 2)
    return (1 + 4 * a) ** 1.5 / (1 + 2 * a) ** 3


@pytest.mark.parametrize("bandwidth", [1.0, 2.0, 5.0])
def test_a_normal_location_has_the_known_efficiency(bandwidth):
    found = efficiencies(Gaussian(bandwidth), [NORMAL])[0]
    assert found == pytest.approx(location_efficiency(bandwidth), rel=1e-5)


def test_the_bandwidth_for_95_percent_is_welschs_constant():
    bandwidth = most_resistant(0.95, Gaussian(), [NORMAL], 1)
    assert np.sqrt(bandwidth**2 + 2) == pytest.approx(2.9846, rel=2e-3)


def test_the_scale_needs_a_wider_kernel_than_the_location():
    both = most_resistant(0.9, Gaussian(), [NORMAL], 2)
    assert both > most_resistant(0.9, Gaussian(), [NORMAL], 1)
    assert efficiencies(Gaussian(both), [NORMAL])[1] == pytest.approx(0.9, abs=1e-3)


def test_an_efficiency_beyond_the_kernel_is_refused_with_the_most_it_has():
    with pytest.raises(
        ValueError, match=r"the most is 0\.9[56]"
    ):  # 3/π, as for the energy distance
        most_resistant(0.99, Laplace(), [NORMAL], 1)
