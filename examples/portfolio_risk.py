"""Select a copula for two indices, then ask what a portfolio can lose, with and without a crash."""

from mmdapps import copulas, datasets

returns = datasets.load("index_returns")
fit = copulas.fit("auto", returns)
print(fit.summary())

weights = {"SP500": 0.6, "NASDAQ": 0.4}
shortfall = fit.expected_shortfall(weights, level=0.99)
print(f"\n99% value at risk {fit.value_at_risk(weights):.2%}, expected shortfall {shortfall:.2%}")
print(shortfall.contributions.map("{:.2%}".format).to_string())

crash = fit.sample(10_000, given={"SP500": -0.10}, rng=0)
low, middle, high = crash["NASDAQ"].quantile([0.05, 0.5, 0.95])
print(
    f"If the S&P 500's log return is -0.10, the NASDAQ's is {middle:.3f} ({low:.3f} to {high:.3f})"
)
