import numpy as np
import pytest
from helpers import MEMBERS, OWN_CLAYTON, draw, elliptical_returns, one_factor, peer
from scipy import special

import mmdapps
from mmdapps import FitWarning, copulas
from mmdapps.copulas.efficiency import Yardstick
from mmdapps.copulas.families import FAMILIES
from mmdapps.copulas.pair_fit import Member
from mmdapps.kernels import Gaussian


def bandwidth(fit):
    return fit.kernel.parts[0].bandwidth


def yardstick(family, values, ranked=True):
    member = Member(FAMILIES[family], 0, np.array(values))
    return Yardstick(member, np.ones(len(values), bool), ranked)


def efficiency_at(fit):
    scores = fit._problem.scores
    stick = Yardstick(fit._state.member, np.ones(len(fit.params), bool), fit._problem.ranked)
    return stick.efficiency(scores.features(fit.kernel), scores)


@pytest.mark.parametrize("rho", [0.1, 0.6, 0.95])
def test_the_likelihoods_variance_matches_the_gaussian_closed_forms(rho):
    """Klaassen and Wellner (1997): ranking multiplies the variance by 1 + ρ²."""
    ranked, known = (yardstick("gaussian", [rho], ranked) for ranked in (True, False))
    tau_slope = 2 / np.pi / np.sqrt(1 - rho**2)
    assert ranked.least_variance == pytest.approx((tau_slope * (1 - rho**2)) ** 2, rel=2e-3)
    assert ranked.least_variance / known.least_variance == pytest.approx(1 + rho**2, rel=2e-3)


@pytest.mark.parametrize("family", MEMBERS)
def test_every_family_with_a_density_gets_the_efficiency(family):
    fit = copulas.fit(family, draw(peer(family), 20_000), efficiency=0.8)
    assert 0.79 < efficiency_at(fit) < 0.85
    # The sandwich sees the data and not the quadrature. Its own error is about 1%.
    least = yardstick(family, fit.params).least_variance / fit.nobs
    assert fit.tau_se == pytest.approx(np.sqrt(least / efficiency_at(fit)), rel=0.05)


@pytest.mark.parametrize("asked", [0.7, 0.9])
def test_the_efficiency_is_achieved_in_simulation(asked):
    truth, errors = peer("gaussian", [0.3]), []
    for seed in range(150):
        u = draw(truth, 1000, seed)
        if not seed:  # the bandwidth hardly depends on the sample
            kernel = copulas.fit("gaussian", u, efficiency=asked).kernel
        scores = special.ndtri((u.argsort(axis=0).argsort(axis=0) + 1) / 1001)
        ours = copulas.fit("gaussian", u, kernel=kernel).params["rho"]
        errors.append([np.corrcoef(scores.T)[0, 1], ours])
    # Against an efficient estimator, the squared correlation is the efficiency.
    found = np.corrcoef(np.transpose(errors))[0, 1] ** 2
    assert found == pytest.approx(asked, abs=3 * 2 * np.sqrt(asked / 150) * (1 - asked))


def test_more_efficiency_takes_a_wider_kernel_and_outliers_are_still_resisted():
    truth = peer("gaussian")
    u = draw(truth, 2000, outliers=100)
    fits = [copulas.fit("gaussian", u, efficiency=asked) for asked in (0.7, 0.85, 0.97)]
    assert bandwidth(fits[0]) < bandwidth(fits[1]) < bandwidth(fits[2])
    assert all(abs(fit.tau - truth.tau) < 3 * fit.tau_se for fit in fits)
    assert fits[1].params.equals(copulas.fit("gaussian", u, kernel=fits[1].kernel).params)


def test_an_efficiency_out_of_reach_warns_and_takes_about_the_best():
    u = draw(peer("clayton"), 2000)
    with pytest.warns(FitWarning, match=r"No bandwidth gives an efficiency of 0.95.*8\d\.\d%"):
        fit = copulas.fit("clayton", u, efficiency=0.95)
    assert efficiency_at(fit) > efficiency_at(copulas.fit("clayton", u))


def test_selection_keeps_its_family_and_ranking(tmp_path):
    u = draw(peer("gumbel", rotation=90), 1500)
    plain = copulas.fit("auto", u, families=["gumbel", "frank"])
    fit = copulas.fit("auto", u, families=["gumbel", "frank"], efficiency=0.8)
    assert (fit.family, fit.rotation) == ("gumbel", 90)
    assert fit.ranking.equals(plain.ranking)
    assert bandwidth(fit) < bandwidth(plain)
    fit.save(tmp_path / "fit.json", data=True)
    loaded = mmdapps.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)


@pytest.mark.parametrize(("family", "more"), [("gaussian", {}), ("vine", {"families": "gaussian"})])
def test_many_assets_reach_the_closed_form_precision(family, more):
    fit = copulas.fit(family, elliptical_returns(one_factor(3), 20_000), efficiency=0.95, **more)
    found = ((1 - fit.params**2) ** 2 / fit.nobs / fit.bse**2).to_numpy()
    assert np.all((found > 0.91) & (found < 1.03))


def test_fixed_parameters_and_independence_leave_nothing_to_choose():
    u = draw(peer("gaussian"), 500)
    held = copulas.fit("gaussian", u, fixed={"rho": 0.6}, efficiency=0.9)
    assert held.kernel == copulas.fit("gaussian", u).kernel
    noise = np.random.default_rng(0).random((300, 3))
    assert copulas.fit("vine", noise, efficiency=0.9).params.empty


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("marshall-olkin", {"efficiency": 0.9}, "no density"),
        (OWN_CLAYTON, {"efficiency": 0.9}, "no density"),
        ("gaussian", {"efficiency": 90}, "efficiency"),
        ("gaussian", {"efficiency": 0.9, "kernel": Gaussian(1.0)}, "chooses the bandwidth"),
    ],
)
def test_bad_requests_are_refused(family, options, message):
    with pytest.raises(ValueError, match=message):
        copulas.fit(family, draw(peer("clayton"), 200), **options)
