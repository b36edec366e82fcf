"""Copulas with GARCH margins: coverage, value at risk and speed, beside arch and pyvinecopulib.

The truth is two GARCH(1, 1) series with Student shocks that a copula joins. Dirty data have 1% of
each asset's values shifted by ten standard deviations. The peer is arch's likelihood fit of each
asset, pyvinecopulib's of the residuals, and a simulation from the residuals' quantiles.
"""

import time
import warnings

import numpy as np
import pandas as pd
import pyvinecopulib as pv
from arch import arch_model
from common import arguments, draw, likelihood_fit, select_size, true_copula
from scipy import stats

from mmdapps import copulas, datasets

ROWS, PATHS, ASSETS = select_size((2500, 2**16, 10), (300, 2**8, 3))
BURN_IN, TAU, DF = 300, 0.5, 6
OMEGA, ALPHA, BETA = np.array([5e-6, 2e-6]), np.array([0.10, 0.06]), np.array([0.85, 0.92])
WEIGHTS, HORIZONS = np.array([0.6, 0.4]), (1, 10)


def true_shocks(copula, n, rng):
    return stats.t.ppf(draw(copula, n, rng), DF) * np.sqrt(1 - 2 / DF)


def run(shocks, variance, omega=OMEGA, alpha=ALPHA, beta=BETA):
    """Moves from shocks, whose first axis is time; and the variance after the last."""
    moves = np.empty_like(shocks)
    for t, shock in enumerate(shocks):
        moves[t] = np.sqrt(variance) * shock
        variance = omega + alpha * moves[t] ** 2 + beta * variance
    return moves, variance


def spoilt(moves, dirty, rng):
    shifts = rng.choice([-0.1, 0, 0.1], moves.shape, p=[0.005, 0.99, 0.005]) if dirty else 0
    return moves + shifts


def history(copula, dirty, rng):
    moves, variance = run(true_shocks(copula, BURN_IN + ROWS, rng), np.full(2, 1e-4))
    days = pd.date_range("2010-01-01", periods=ROWS)
    return pd.DataFrame(spoilt(moves[BURN_IN:], dirty, rng), days), variance


def losses(moves):
    return -np.expm1(moves.sum(axis=0)) @ WEIGHTS


def peer_filters(returns):
    fits = [arch_model(100 * returns[name]).fit(disp="off") for name in returns]
    return fits, np.column_stack([fit.std_resid for fit in fits])


def peer_fit(family, returns):
    fits, residuals = peer_filters(returns)
    if residuals.shape[1] == 2:
        return fits, residuals, likelihood_fit(family, residuals)
    controls = pv.FitControlsVinecop(family_set=pv.families.parametric, selection_criterion="bic")
    return fits, residuals, pv.Vinecop.from_data(pv.to_pseudo_obs(residuals), controls)


def peer_losses(fitted, horizon, rng, paths=2 * PATHS):
    """As many paths as we draw, and like us, one set of copula draws shuffled for each period."""
    fits, residuals, copula = fitted
    levels, u = (np.arange(len(residuals)) + 0.5) / len(residuals), draw(copula, paths, rng)
    ordered = np.sort(residuals, axis=0)
    pool = np.column_stack([np.interp(u[:, i], levels, ordered[:, i]) for i in (0, 1)])
    shocks = np.array([pool[rng.permutation(paths)] for _ in range(horizon)])
    mean, *terms = np.array([fit.params for fit in fits]).T
    today = np.array([fit.forecast().variance.iloc[-1, 0] for fit in fits])
    return losses((mean + run(shocks, today, *terms)[0]) / 100)


def coverage(repeats, rng):
    print(f"\n{ROWS:,} rows, {repeats} samples: coverage of 95% intervals, and the error of tau")
    print(f"{'':18}{'coverage':22}{'ours':>8}{'unfiltered':>12}{'peer':>8}")
    for family in "gaussian", "clayton", "student":
        copula = true_copula(family, TAU)
        truth = copula.parameters.ravel()
        for dirty in False, True:
            covered, taus = [], []
            for _ in range(repeats):
                returns = history(copula, dirty, rng)[0]
                fit = copulas.fit(family, returns, margins="garch")
                covered.append((fit.conf_int()[0] < truth) & (truth < fit.conf_int()[1]))
                peer = peer_fit(family, returns)[2].tau if len(taus) < repeats / 4 else np.nan
                taus.append([fit.tau, copulas.fit(family, returns).tau, peer])
            shares = ", ".join(f"{k} {v:.0%}" for k, v in pd.DataFrame(covered).mean().items())
            own, plain, peer = np.sqrt(np.nanmean((np.array(taus) - TAU) ** 2, axis=0))
            case = f"{family}, {'dirty' if dirty else 'clean'}"
            print(f"{case:18}{shares:22}{own:8.4f}{plain:12.4f}{peer:8.4f}")


def exceedances(repeats, rng):
    """Each sample's chance of exceeding its figure is read from many paths of the true future."""
    print(f"\n99% value at risk, {repeats} samples: mean chance of a greater loss (10% to 90%)")
    copula, rows = true_copula("student", TAU), {}
    shocks = true_shocks(copula, max(HORIZONS) * PATHS, rng).reshape(-1, PATHS, 2)
    for dirty in False, True:
        for _ in range(repeats):
            returns, variance = history(copula, dirty, rng)
            future = run(shocks, variance)[0]
            fit, peer = (
                copulas.fit("student", returns, margins="garch"),
                peer_fit("student", returns),
            )
            plain, data = copulas.fit("student", returns), "dirty" if dirty else "clean"
            for h in HORIZONS:
                clean, seen = losses(future[:h]), losses(spoilt(future[:h], dirty, rng))
                theirs = np.quantile(peer_losses(peer, h, rng), 0.99)
                beyond = {
                    "ours": seen > fit.value_at_risk(WEIGHTS, horizon=h),
                    "unfiltered": seen > plain.value_at_risk(WEIGHTS, horizon=h),
                    "peer": seen > theirs,
                }
                if dirty:
                    calm = fit.value_at_risk(WEIGHTS, horizon=h, exclude_outliers=True)
                    beyond["ours excluding outliers, clean future"] = clean > calm
                    beyond["peer, clean future"] = clean > theirs
                for name, exceeded in beyond.items():
                    rows.setdefault(f"{data}, {h:2} day(s), {name}", []).append(exceeded.mean())
    for name, chances in rows.items():
        low, high = np.quantile(chances, [0.1, 0.9])
        print(f"{name:58}{np.mean(chances):6.2%} ({low:.2%} to {high:.2%})")


def real_returns(rng):
    print("\nS&P 500 and NASDAQ, 60/40, at 99%: ours / peer")
    returns = datasets.load("index_returns")
    end_dates = "2007-02-27", "2008-10-15", "2017-06-30", "2018-12-31"
    for end in select_size(end_dates, ["2000-06-30"]):
        fit = copulas.fit("student", returns[:end], margins="garch")
        peer, cells = peer_fit("student", returns[:end]), []
        for h in *HORIZONS, 60:
            worst = np.sort(peer_losses(peer, h, rng))[-2 * PATHS // 100 :]
            own = fit.value_at_risk(WEIGHTS, horizon=h), fit.expected_shortfall(WEIGHTS, horizon=h)
            cells.append(
                f"{h}: VaR {own[0]:.3f} / {worst[0]:.3f}, ES {own[1]:.3f} / {worst.mean():.3f}"
            )
        print(f"  {end}  " + "   ".join(cells))


def speed(rng):
    def least(function, *args, repeats=5, **keywords):
        times = []
        for _ in range(select_size(repeats, 1)):
            began = time.process_time()
            function(*args, **keywords)
            times.append(1e3 * (time.process_time() - began))
        return min(times)

    def report(job, own, peer):
        print(f"  {job:42}{own:8.0f} /{peer:7.0f}  {peer / own:5.1f}x")

    print("\nWarm, in CPU ms: ours / peer")
    returns = datasets.load("index_returns")
    returns = select_size(returns, returns[:ROWS])
    for family in "gaussian", "gumbel", "student":
        own = least(copulas.fit, family, returns, margins="garch")
        report(f"{family} fit, {len(returns):,} x 2", own, least(peer_fit, family, returns))
    fit, peer = copulas.fit("student", returns, margins="garch"), peer_fit("student", returns)
    for h in HORIZONS:
        own = least(fit.value_at_risk, WEIGHTS, horizon=h)
        report(f"its value at risk, {h} day(s)", own, least(peer_losses, peer, h, rng))
    shocks = rng.standard_normal((ROWS, 1)) + rng.standard_normal((ROWS, ASSETS))
    shocks /= np.sqrt(2 * rng.chisquare(DF, (ROWS, 1)) / (DF - 2))
    wide = pd.DataFrame(run(shocks, 1e-4, OMEGA[0], ALPHA[0], BETA[0])[0])
    own = least(copulas.fit, "vine", wide, margins="garch", n_jobs=1, repeats=2)
    report(f"vine fit, {ROWS:,} x {ASSETS}", own, least(peer_fit, "vine", wide, repeats=1))


def main():
    options = arguments(__doc__, repeats=200)
    rng = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")  # a fit that did not converge still counts
    speed(rng)
    real_returns(rng)
    coverage(options.repeats, rng)
    exceedances(max(options.repeats // 6, 1), rng)


if __name__ == "__main__":
    main()
