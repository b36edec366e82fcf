"""The commands fit the price column that read_prices takes."""

import json

import numpy as np
import pandas as pd
import pytest

from mmdapps import distributions, read_prices


def assert_fits(result, values):
    assert result.status == 0, result.err
    expected = distributions.fit("normal", values).params
    np.testing.assert_allclose(json.loads(result.out)["estimate"]["values"], expected, rtol=1e-5)


@pytest.mark.parametrize("options", ["", "--column price", "--drop market_cap"])
def test_price_beside_market_cap_becomes_returns(run, prices, options):
    price = prices["SP500"]
    pd.DataFrame({"price": price, "market_cap": 19e6 * price}).to_csv("coin.csv")
    line = "fit coin.csv --model normal --json"
    assert_fits(run(f"{line} {options}"), read_prices("coin.csv", quiet=True))
    assert_fits(run(f"{line} {options} --returns none"), price)
    assert_fits(run(f"{line} --drop price"), 19e6 * price)


def test_second_close_is_named_and_can_be_chosen(run, prices):
    adjusted = prices["SP500"]
    close = adjusted * np.where(np.arange(800) < 400, 2, 1)
    pd.DataFrame({"Schluss": close, "bereinigt": adjusted}).to_csv("stock.csv")
    line = "fit stock.csv --model normal --json"
    assert "'Schluss' and 'bereinigt'" in run(line).err
    assert_fits(run(f"{line} --column bereinigt"), np.log(adjusted).diff()[1:])


def test_open_high_low_in_an_unknown_language_are_not_assets(run, prices):
    price = prices["SP500"]
    columns = {"Avaus": price, "Ylin": price + 2, "Alin": price - 2, "Päätös": price + 1}
    pd.DataFrame(columns).to_csv("stock.csv")
    assert "known as a closing price" in run("copula stock.csv").err
