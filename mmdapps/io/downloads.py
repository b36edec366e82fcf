"""Which columns of a download are the dates, the assets and their prices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from mmdapps.core.checks import check_choice
from mmdapps.core.text import normalize_name
from mmdapps.io.price_patterns import could_be_adjusted_close, looks_like_prices
from mmdapps.io.row_times import date_column, find_numeric_dates, read_row_dates
from mmdapps.io.table import FRENCH_MISSING, ROW_LABELS, Source
from mmdapps.io.values import refusal
from mmdapps.results.warnings import warn
from mmdapps.times.return_units import compute_spread_limit

# Names as `normalize_name` writes them, the best first.
ADJUSTED_CLOSES = ["adjclose", "adjustedclose", "closeadj", "adjusted"]
CLOSES = [
    *ADJUSTED_CLOSES, "close", "closelast", "closeprice",
    "closingprice", "last", "lastprice", "pxlast", "price", "zamkniecie", "ostatnio",
    "schlusskurs", "schluss", "zuletzt", "kurs", "cloture", "dernier", "prix", "cierre", "ultimo",
    "precio", "chiusura", "obsvalue", "fechamento", "laatste", "senaste", "цена", "收盘", "終値",
]  # fmt: skip
OTHER_FIELDS = ["open", "high", "low", "volume", "vol", "dividends", "stocksplits", "capitalgains"]
FIELDS = CLOSES + OTHER_FIELDS
TICKERS = ["ticker", "symbol", "asset", "instrument", "stock", "permno", "isin", "name", "id"]


@dataclass
class Download:
    values: pd.DataFrame  # by date, one column an asset
    holds: str  # "prices", or "log" for log returns
    matched: set[str]  # the entries of `column` that it has


@dataclass
class RowKeys:
    """The date and the ticker of each row, and the columns that remain."""

    keys: pd.DataFrame  # the columns date and asset; asset is "" without a ticker column
    date_name: str
    ticker_name: str | None
    other_names: list[str]

    @cached_property
    def _order(self) -> np.ndarray:
        assets = [pd.factorize(self.keys["asset"])[0]] if self.ticker_name else []
        return np.lexsort([self.keys["date"].to_numpy(), *assets])

    def sort_values(self, column: pd.Series) -> np.ndarray:
        """Return `column` as floats, asset by asset and oldest first."""
        return column.to_numpy(float, na_value=np.nan)[self._order]


def _read_row_keys(source: Source) -> RowKeys:
    dates, used = read_row_dates(source)
    names = [name for name in _list_data_columns(source) if name not in used]
    label = _ticker_column(source, names, repeats=dates.duplicated().any())
    keys = pd.DataFrame({"date": dates, "asset": source.table.cells[label] if label else ""})
    return RowKeys(keys, used[0], label, [name for name in names if name != label])


def _list_data_columns(source: Source) -> list[str]:
    return [name for name in source.table.cells if name.casefold() not in ROW_LABELS]


def _ticker_column(source: Source, names: list[str], repeats: bool) -> str | None:
    """In the long form, the column that says whose price a row holds."""
    named = [name for key in TICKERS for name in names if normalize_name(name) == key]
    words = [name for name in names if source.kind(name) == "word"]
    candidates = named + words if repeats else [name for name in named if name in words]
    return next((n for n in candidates if not source.table.cells[n].dropna().is_unique), None)


def _field(name: str) -> tuple[str, str]:
    """The field and the ticker in names such as "Close", "Adj Close AAPL" and "AAPL.Close"."""
    cuts = [(name[: m.start()], name[m.end() :]) for m in re.finditer(r"[\s._,:]+", name)]
    pairs = [
        (normalize_name(a), b.strip("()'"))
        for cut in [(name, ""), *cuts]
        for a, b in (cut, cut[::-1])
    ]
    return max((p for p in pairs if p[0] in FIELDS), key=lambda p: len(p[0]), default=("", name))


def _each_asset(source: Source, names: list[str], fields: list[str]) -> dict[str, str]:
    """For each ticker, "" if the file names none, its column with the first of these fields."""
    filled = [name for name in names if source.table.cells[name].count()]
    parsed = {name: _field(name) for name in filled}
    best: dict[str, str] = {}
    for field in fields:
        for name in filled:
            if parsed[name][0] == field:
                best.setdefault(parsed[name][1], name)
    if "" in best:
        return {"": best[""]}
    tickers = [parsed[name][1] for name in filled if source.kind(name) == "number"]
    if fields is CLOSES and not set(tickers) <= set(best):
        return {}  # "Gold Price" is only one column of a wide table
    return {ticker: best[ticker] for ticker in tickers if ticker in best}


def _find_second_closes(source: Source, rows: RowKeys, closes: dict[str, str]) -> list[str]:
    """Return the columns of unknown names that could be the adjusted form of the one close."""
    close = closes.get("")
    if close is None or _field(close)[0] in ADJUSTED_CLOSES or source.kind(close) != "number":
        return []
    found, close_values = [], None
    for name in rows.other_names:
        is_known = normalize_name(name) in CLOSES or _field(name)[0] in OTHER_FIELDS
        if is_known or source.kind(name) != "number" or source.in_percent(name):
            continue
        try:
            other_values = rows.sort_values(source.numbers(name))
        except ValueError:  # a column that is not used must not fail
            continue
        if close_values is None:
            close_values = rows.sort_values(source.numbers(close))
        has_close_name = normalize_name(close) in normalize_name(name)
        if could_be_adjusted_close(close_values, other_values, has_close_name):
            found.append(name)
    return found


def _assets(source: Source, rows: RowKeys, column: list[str]) -> tuple[dict[str, str], set[str]]:
    """The column to take for each asset, and the entries of `column` that were found."""
    names = rows.other_names
    spelt = {normalize_name(name): name for name in names} | {name: name for name in names}
    own = {c: spelt[key] for c in column for key in (normalize_name(c), c) if key in spelt}
    asked = [c for c in column if normalize_name(c) in FIELDS]
    if own and (len(column) > 1 or not asked):
        return {name: name for name in own.values()}, set(own)
    if best := _each_asset(source, names, list(map(normalize_name, asked)) or CLOSES):
        if not asked and (others := _find_second_closes(source, rows, best)):
            raise ValueError(
                f"both {best['']!r} and {others[0]!r} could be the closing price, and their values "
                "differ. Choose one with column=."
            )
        return best, set(asked)
    if asked:
        check_choice("column", column[0], names)
    numeric_dates = find_numeric_dates(source)
    numeric = [n for n in names if source.kind(n) == "number" and n not in numeric_dates]
    if not numeric or _one_asset(source, numeric):
        raise ValueError(f"none of {names[:9]} is known as a closing price. Choose with column=.")
    if later := [n for n in names[names.index(numeric[0]) :] if source.kind(n) == "date"]:
        raise ValueError(
            f"{later[0]!r} has more dates, which may be those of the prices beside it. Save each "
            "series as a file, or choose the prices that go with the first dates with column=."
        )
    numeric = [name for name in numeric if normalize_name(name) != "volume"]
    if rest := [name for name in names if name not in numeric]:
        source.table.notes.append(f"left out {rest[:9]}, which hold no prices")
    return {name: name for name in numeric}, set(asked)


def _one_asset(source: Source, numeric: list[str]) -> bool:
    """Whether the columns are an open, a high and a low, in whatever language."""
    if len({_field(name)[0] for name in numeric} & set(OTHER_FIELDS)) > 2:
        return True
    four = pd.concat(map(source.numbers, numeric[:4]), axis=1).dropna().to_numpy(dtype=float)
    if four.shape[1] < 4 or len(four) < 5:
        return False
    high, low = four.max(axis=1), four.min(axis=1)
    bounded = all((edge == four.T).all(axis=1).any() for edge in (high, low))
    return bounded and bool(np.median(high - 1.1 * low) < 0)


def _is_french(source: Source) -> bool:
    titled = re.search(r"(?i)\d{6} (CRSP|Bloomberg) database|-99.99 or -999", source.table.title)
    return bool(titled) or "mktrf" in map(normalize_name, source.table.cells)


def is_download(source: Source, column: Sequence[str], accept_bare_price: bool) -> bool:
    """Return True if `download` finds closes and `column` asks for prices only; or it is French's.

    "Price" without an open, a high or a low may be that of a house. It counts only if
    `accept_bare_price`, and if its values are a series of quotes.
    """
    date_name, names = date_column(source), _list_data_columns(source)
    numeric = [name for name in names if name != date_name and source.kind(name) == "number"]
    if date_name is None or not (closes := _each_asset(source, numeric, CLOSES)):
        return _is_french(source)
    prices = [name for name in numeric if _field(name)[0] in [*CLOSES, "open", "high", "low"]]
    requested = set(map(normalize_name, column))
    others = {n for n in source.table.cells if n not in prices and normalize_name(n) in requested}
    is_bare_price = all(_field(name)[0] == "price" for name in prices)
    if is_bare_price and not (accept_bare_price and "" in closes):
        return False
    if not (others or is_bare_price):
        return True
    try:
        rows = _read_row_keys(source)
        if others - set(_find_second_closes(source, rows, closes)):
            return False
        if not is_bare_price:
            return True
        prices_by_asset = rows.sort_values(source.numbers(closes[""]))
    except ValueError:  # it may still be a valid table, and `read_table` says so if it is not
        return False
    return rows.keys.duplicated().mean() < 0.1 and looks_like_prices(pd.DataFrame(prices_by_asset))


def _warn_if_percent(source: Source, returns: pd.DataFrame) -> None:
    """Warn if the `returns` of most assets are too volatile for fractions at their frequency."""
    if len(returns) < 20:
        return
    spread = (returns.quantile(0.75) - returns.quantile(0.25)).median()
    if spread > compute_spread_limit(returns.index):
        warn(
            f"{source.path.name!r} may hold returns in percent: their interquartile range is "
            f'{spread:.3g}. If so, pass holds="percent".'
        )


def _holds(source: Source, values: pd.DataFrame, taken: list[str], levels: bool) -> str:
    array = values.to_numpy()
    count = np.count_nonzero(~np.isnan(array))
    negative = (array < 0).sum() / count
    if _is_french(source) or (negative > 0.15 and (array == -99.99).any()):
        return "percent"
    # Rates and spreads stay on one side of zero for long; returns cross it all the time.
    crossing = np.count_nonzero(np.diff(np.sign(array), axis=0) ** 2 == 4) > 0.15 * count
    named = any(re.search(r"(?i)(^|[\W_]|log)(returns?|rendements?|rendite)$", n) for n in taken)
    if levels or not (crossing or (named and np.nanmedian(array) < 5)):
        return "prices"
    if all(map(source.in_percent, taken)):
        return "simple"
    raise ValueError(
        f"it seems to hold returns already ({negative:.0%} of its values are negative). Say which "
        'kind with holds="simple", holds="log" or holds="percent", or pick prices with column=.'
    )


def download(source: Source, column: list[str], holds: str | None, levels: bool) -> Download:
    cells, notes = source.table.cells, source.table.notes
    rows = _read_row_keys(source)
    label, (assets, matched) = rows.ticker_name, _assets(source, rows, column)
    taken = list(assets.values())
    values = pd.DataFrame({asset: source.numbers(name) for asset, name in assets.items()})
    if any(dtype.kind == "O" for dtype in values.dtypes) or values.isna().all(axis=None):
        raise ValueError(f"there are no numbers in {taken}. Choose another with column=.")
    values = values.astype(float).dropna(how="all")
    keys = rows.keys.loc[values.index]
    if (lost := keys.isna().any(axis=1)).any():
        raise ValueError(f"line {lost.idxmax()} has a value but no date or no ticker.")
    if (twice := keys.duplicated()).any():
        if (clash := twice & ~pd.concat([keys, values], axis=1).duplicated()).any():
            problem = "as an earlier line does, with another value. Remove one of the two."
            raise refusal(cells[rows.date_name].loc[values.index], clash, problem)
        notes.append(f"{twice.sum()} repeated row(s) were left out")
        keys, values = keys[~twice], values[~twice]
    values.index = pd.DatetimeIndex(keys["date"], name="Date").as_unit("us")
    if label:
        tickers = keys["asset"].astype(str).str.strip().to_numpy()
        values = values.set_index(tickers, append=True).unstack()
        values = values[list(product(assets, pd.unique(tickers)))]  # in the file's order
        values.columns = [f"{a} {t}" if len(assets) > 1 else t for a, t in values.columns]
    stem = re.sub(r"(?i)[ _]historical[ _]data$", "", source.path.stem)
    values = values.sort_index().rename(columns={"": source.table.ticker or stem})
    if picked := [name for name in column if name in values and name not in matched]:
        values, matched = values[picked].dropna(how="all"), matched | set(picked)

    holds = holds or _holds(source, values, taken, levels)
    listed = ", ".join(map(repr, taken[:4])) + f" and {len(taken) - 4} more" * (len(taken) > 4)
    what = {"prices": "levels" if levels else "prices", "percent": "simple returns in percent"}
    notes.append(f"took {listed} as {what.get(holds, f'{holds} returns')}")
    if holds == "percent":
        has_signs = all(map(source.in_percent, taken))  # then they are fractions by now
        values = values.mask(values.isin(FRENCH_MISSING)) / (1 if has_signs else 100)
    if levels and holds != "prices":
        raise ValueError(
            'it holds returns, so it has no levels. Pass returns="log", or holds="prices" to take '
            "values such as an interest rate as they are."
        )
    wrong = np.isinf(values)
    if not levels and holds != "log":
        wrong |= values <= (0 if holds == "prices" else -1)
    if wrong.any(axis=None):
        day, asset = wrong.stack().idxmax()
        remedy = "returns=None for levels such as rates" if holds == "prices" else 'holds="percent"'
        raise ValueError(
            f"{wrong.sum().sum()} value(s) give no return, the first {values.at[day, asset]:g} for "
            f"{asset} on {day:%Y-%m-%d}. Pass {remedy}, or na_values= if they mean missing."
        )
    if empty := list(values.columns[values.count() == 0]):
        notes.append(f"left out {', '.join(empty)}, with no values")
    values = values.drop(columns=empty)
    if holds in ("simple", "log") and not any(map(source.in_percent, taken)):
        _warn_if_percent(source, values)
    if holds in ("simple", "percent"):
        values, holds = np.log1p(values), "log"
    return Download(values.dropna(how="all"), holds, matched)
