"""Crowds of outliers, sentinels and whole-number parameters."""

import numpy as np
import pytest
from scipy import stats

from mmdapps import distributions


@pytest.mark.parametrize(
    ("family", "law", "bad"),
    [
        ("uniform", stats.uniform(-7, 40), np.linspace(113, 113.1, 400)),
        ("gamma", stats.gamma(1.3), 100 * stats.gamma(1.3).ppf(np.linspace(0.1, 0.99, 400))),
        ("negative_binomial", stats.nbinom(40, 0.4), np.full(400, 250)),
        ("geometric", stats.geom(0.85), np.full(400, 12)),
        ("binomial", stats.binom(14, 0.65), 40 + np.arange(400) // 3),
        ("pareto", stats.pareto(2.6, scale=10), np.zeros(30)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_fit_is_that_of_the_good_rows(family, law, bad):
    good = law.rvs(600, random_state=0)
    fit = distributions.fit(family, np.append(bad, good))
    assert fit.outliers[: len(bad)].all()
    points = law.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert fit.cdf(points) == pytest.approx(law.cdf(points), abs=1.63 / np.sqrt(len(good)))
    assert np.all(fit.bse < np.abs(fit.params))


def test_a_few_widely_spaced_rows_do_not_push_a_pareto_scale_to_zero():
    x = np.array([1.0, 3, 6, 7, 9, 12, 15, 22, 40, 90])
    assert 0.5 < distributions.fit("pareto", x).params["scale"] <= 1


@pytest.mark.parametrize(("name", "value"), [("low", 100), ("high", 140)])
def test_one_end_of_a_discrete_uniform_law_can_be_fixed_anywhere(name, value):
    x = np.random.default_rng(0).integers(100, 141, 600)
    fit = distributions.fit("discrete_uniform", x, fixed={name: value})
    assert fit.params.tolist() == [100, 140]


def test_resamples_that_look_poisson_do_not_decide_the_error_of_a_binomial_size():
    x = stats.binom(12, 0.25).ppf((np.arange(60) + 0.5) / 60)
    fit = distributions.fit("binomial", x)
    # The moments' delta method: size = mean / prob, and 1 - prob errs as a variance does.
    size, prob = fit.params
    assert fit.bse["size"] == pytest.approx(size * (1 - prob) / prob * np.sqrt(2 / 60), rel=0.5)
    low, high = fit.conf_int().loc["size"]
    assert low % 1 == 0 and low < 12 < high


def test_a_frequency_table_is_told_what_its_errors_count():
    x = np.random.default_rng(0).poisson(2.3, 5000)
    values, counts = np.unique(x, return_counts=True)
    table, rows = (
        distributions.fit("poisson", values, sample_weight=counts),
        distributions.fit("poisson", x),
    )
    assert table.params["rate"] == pytest.approx(rows.params["rate"], abs=rows.bse["rate"])
    assert "numpy.repeat" in str(table.summary()) and "numpy.repeat" not in str(rows.summary())


def test_scipy_does_not_warn_of_trial_values():
    x = stats.invgauss(0.5, 0, 3).rvs(800, random_state=0)
    x[:40], x[40:60] = -999, 9999
    fit = distributions.fit(stats.invgauss, x)
    assert np.all(np.abs(fit.params - [0.5, 0, 3]) < 4 * fit.bse)
