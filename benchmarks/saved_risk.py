"""How far a copula fit's risk figures move when it is saved without its data.

Each cell is the median / 90th percentile / maximum, in percent of the live figure, over data sets,
books and levels. "Monte Carlo" is the standard deviation of the live figure over seeds. "Sampling"
is its standard deviation over bootstrap resamples of the rows, with the copula held fixed.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, select_size
from scipy import stats

import mmdapps
from mmdapps import copulas, datasets
from mmdapps.copulas.margins import History
from mmdapps.results.warnings import held_warnings

ROW_COUNTS = select_size((250, 1000, 5000), (250,))
WINDOW_COUNT = select_size(4, 1)
LEVELS = select_size((0.95, 0.975, 0.99), (0.95,))
HORIZON = select_size(10, 2)
SAMPLE_SIZE = 10_000


def simulate_returns(kind, row_count, rng):
    shape = [[1, 0.8], [0.8, 1]]
    values = 0.01 * stats.multivariate_t(shape=shape, df=4).rvs(row_count, rng)
    if kind == "contaminated":  # 2% of the rows are large moves in opposite directions
        count = row_count // 50
        values[rng.choice(row_count, count, replace=False)] = rng.uniform(0.04, 0.1, (count, 2)) * [
            1,
            -1,
        ]
    if kind == "tied":
        values = np.where(rng.random(values.shape) < 0.15, 0, values.round(3))
    return pd.DataFrame(values, columns=["A", "B"])


def generate_data_sets(rng):
    returns = datasets.load("index_returns")
    for row_count in ROW_COUNTS:
        last_start = max(len(returns) - row_count, 0)
        count = WINDOW_COUNT if len(returns) > 2 * row_count else 1
        for start in np.linspace(last_start, 0, count).astype(int):
            yield "real", row_count, returns[start : start + row_count]
    for kind, row_count in product(("clean", "contaminated", "tied"), ROW_COUNTS):
        for _ in range(-(-WINDOW_COUNT // 2)):
            yield kind, row_count, simulate_returns(kind, row_count, rng)


def compute_figures(fit, returns, horizon, seed):
    """Each figure by its group in the report."""
    count, figures = returns.shape[1], {}
    first, second = np.eye(count)[:2]
    books = {"single": first, "long": np.full(count, 1 / count), "hedged": first - second}
    levels = LEVELS if horizon == 1 else LEVELS[-1:]
    exclusions = (False, True) if fit.contamination and horizon == 1 else (False,)
    for (book, weights), level, exclude in product(books.items(), levels, exclusions):
        options = {"horizon": horizon, "exclude_outliers": exclude, "rng": seed}
        group = "flagged rows excluded" if exclude else book
        group = group if horizon == 1 else f"GARCH, {horizon} days"
        figures[group, book, level, "VaR"] = fit.value_at_risk(weights, level, **options)
        figures[group, book, level, "ES"] = fit.expected_shortfall(weights, level, **options)
    if horizon == 1:
        stress = {returns.columns[0]: (None, returns.iloc[:, 0].quantile(0.05))}
        draws = fit.sample(SAMPLE_SIZE, given=stress, rng=seed).iloc[:, 1]
        figures["sample(given=)", "", 0, "mean"] = draws.mean()
        figures["sample(given=)", "", 0.05, "quantile"] = draws.quantile(0.05)
    return pd.Series(figures, dtype=float)


def resample_history(fit, rng):
    rows, flagged = fit._problem.rows, fit._estimate.flagged
    drawn = rng.integers(len(flagged), size=len(flagged))
    history = History.of(rows.values[drawn], rows.weights[drawn], flagged[drawn], True)
    return replace(fit, _saved_history=history)


def measure_errors(returns, margins, repeats, rng):
    fit = copulas.fit("student", returns, margins=margins)
    with tempfile.TemporaryDirectory() as directory:
        fit.save(path := Path(directory) / "fit.json")
        loaded = mmdapps.load(path)
    horizon = HORIZON if margins == "garch" else 1
    live = pd.DataFrame([compute_figures(fit, returns, horizon, seed) for seed in range(repeats)])
    resampled = [
        compute_figures(resample_history(fit, rng), returns, horizon, 0) for _ in range(repeats)
    ]
    errors = {
        "loaded - live": (compute_figures(loaded, returns, horizon, 0) - live.iloc[0]).abs(),
        "Monte Carlo": live.std(),
        "sampling": pd.DataFrame(resampled).std(),
    }
    return 100 * pd.DataFrame(errors).div(live.iloc[0].abs(), axis=0)


def summarize_errors(errors):
    row = {
        name: " / ".join(f"{value:.1f}" for value in column.quantile([0.5, 0.9, 1]))
        for name, column in errors.items()
    }
    for name in "Monte Carlo", "sampling":
        row[f"within 2 {name} errors"] = (
            f"{(errors['loaded - live'] <= 2 * errors[name]).mean():.0%}"
        )
    return row


def main():
    options = arguments(__doc__, repeats=5)
    rng, groups = np.random.default_rng(options.seed), defaultdict(list)
    with held_warnings():
        for kind, row_count, returns in generate_data_sets(rng):
            for margins in ("ranks", "garch") if kind == "real" else ("ranks",):
                errors = measure_errors(returns, margins, max(options.repeats, 2), rng)
                if margins == "ranks":
                    groups["data", row_count, kind].append(errors)
                for group, part in errors.groupby(level=0):
                    groups["figure", row_count, group].append(part)
    report = {key: summarize_errors(pd.concat(groups[key])) for key in sorted(groups)}
    print(pd.DataFrame(report).T.to_string())


if __name__ == "__main__":
    main()
