"""Each command is one call of the library, and the figures that a user would ask for next."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd
lazy from scipy import stats

import mmdapps
from mmdapps.cli import arguments, inputs
from mmdapps.cli.inputs import Data, chosen
from mmdapps.cli.points import Points
from mmdapps.core.checks import check_choice
from mmdapps.core.kernels import as_kernel
from mmdapps.results.warnings import held_warnings, warn
lazy from mmdapps.distributions.registry import BY_NAME, LAWS, SPELLINGS
lazy from mmdapps.timeseries import registry as series_registry

Given = dict[str, Any]
FORECAST_STEPS = 5
NEARLY_GAUSSIAN = 49  # degrees of freedom; the search ends at 50


@dataclass
class Answer:
    result: Any
    data: Data
    more: Callable[[], tuple[str, pd.DataFrame]] | None = None  # a title and a table


def _options(given: Given, data: Data, *own: arguments.Group) -> Given:
    """The library's keywords. Those that were not given keep the library's defaults."""
    shared = arguments.COMMON, arguments.FITTING, arguments.EFFICIENCY, arguments.DISTANCE
    options = chosen(given, *shared, *own)
    if data.returns and data.values.index.dtype.kind != "M" and arguments.COMPRESS not in own:
        options.setdefault("cov_type", "hac")  # as dates would have implied
    if "bandwidth" in options:
        kind: Any = type(as_kernel(options.get("kernel", "gaussian")))
        options["kernel"] = kind(given["bandwidth"])
    if "sample_weight" in options and data.values is not data.rows:
        options["sample_weight"] = data.rows[options["sample_weight"]].to_numpy()
    return {name: value for name, value in options.items() if name not in ("bandwidth", "model")}


def _orders(model: str) -> tuple[str, list[int]]:
    """The name and the numbers in "arma(2, 1)"."""
    found = re.fullmatch(r"([\w -]+?) ?(?:\((\d+(?:, ?\d+)?)\))?", model.strip().lower())
    if not found:
        raise ValueError(f"--model takes a name, perhaps with orders as in arma(2,1): {model!r}.")
    return re.sub("[ -]", "_", found[1]), [int(n) for n in re.findall(r"\d+", found[2] or "")]


def copula(given: Given) -> Answer:
    margins = given.get("margins", "ranks")
    data = inputs.numbers(given, needed=margins != "uniform", timed=margins in ("garch", "gjr"))
    varies = data.values.nunique() > 1
    if "column" not in given and 2 <= varies.sum() < len(varies):
        data.notes.append(f"Left out the constant {', '.join(varies.index[~varies])}.")
        data.values = data.values.loc[:, varies]
    if data.values.shape[1] == 1:
        remedy = "Name a second file, or two columns with column=."
        raise ValueError(f"A copula needs more assets than {data.values.columns[0]!r}. {remedy}")
    options = _options(given, data, arguments.COPULA)
    with held_warnings() as caught:
        fit = mmdapps.copulas.fit(options.pop("family", "student"), data.values, **options)
    free = not {"family", "start", "fixed", "bounds"} & {*given}
    if free and not fit.converged and fit.params["df"] > NEARLY_GAUSSIAN:
        data.notes.append("The Student copula finds no heavy tails, so the Gaussian was fitted.")
        fit, caught = mmdapps.copulas.fit("gaussian", data.values, **options), []
    for warning in caught:
        warn(str(warning), type(warning))

    def risk() -> tuple[str, pd.DataFrame]:
        assets = data.values.shape[1]
        how: Given = {"weights": [1 / assets] * assets, "level": 0.99, "horizon": 1}
        how |= chosen(given, arguments.RISK) | {"returns": data.returns or "simple"}
        how["rng"] = given.get("rng")
        figures = {"value at risk": fit.value_at_risk(**how)}
        figures["expected shortfall"] = fit.expected_shortfall(**how)
        parts = pd.DataFrame({name: figure.contributions for name, figure in figures.items()})
        total = pd.DataFrame(figures, ["portfolio"], dtype=float)
        title = (
            f"Loss at the {100 * how['level']:g}% level over {how['horizon']} period(s), "
            + ("in the units of the weights" if "weights" in given else "for equal weights")
            + ("" if data.returns else ", taking the values as simple returns")
        )
        return title, pd.concat([total, parts]) if assets <= 10 else total

    if not (asked := data.returns or chosen(given, arguments.RISK)):
        data.notes.append("If these are returns, --weights adds a portfolio's value at risk.")
    return Answer(fit, data, risk if asked else None)


def _forecast(fit: Any, given: Given) -> tuple[str, pd.DataFrame]:
    how = {"horizon": FORECAST_STEPS, "level": 0.95} | chosen(given, arguments.FORECAST)
    bands = fit.forecast(rng=given.get("rng"), **how)
    frame = bands if isinstance(bands, pd.DataFrame) else bands.to_dataframe()
    return f"Forecast, with {100 * how['level']:g}% bands", frame


def sde(given: Given) -> Answer:
    states, path = given.get("states"), given.get("path", "path")
    columns = list(states.values()) if isinstance(states, dict) and "column" not in given else []
    data = inputs.numbers({"column": columns} | given, returns=None, timed=True)
    options, values = _options(given, data, arguments.SDE), data.values
    if (times := values.index.name) is None:
        raise ValueError(f"Say which of {list(data.rows)} holds the times, with times=.")
    if len(columns) == values.shape[1]:
        values = values.set_axis(columns, axis=1)  # as the user spelt them
    if several := path in data.rows:
        values = values.reset_index().set_axis(data.rows.index).assign(**{path: data.rows[path]})
    fit = mmdapps.sde.fit(given["model"], values, times=times, **options)
    guesses = re.findall(r"State (\w+) +column (.*), by position", str(fit.summary()))
    if guesses:
        taken = " and ".join(f"{column} as {state}" for state, column in guesses)
        option = ", ".join(f"{state}: COLUMN" for state, _ in guesses)
        message = f"By position, it took {taken}. Name the columns with states={{{option}}}."
        if not fit.converged or fit.bse.max() == math.inf:
            raise ValueError(f"The model does not fit. {message}")
        warn(message)
    asked = not several or chosen(given, arguments.FORECAST)
    return Answer(fit, data, (lambda: _forecast(fit, given)) if asked else None)


def regress(given: Given) -> Answer:
    data = inputs.table(given)
    options = _options(given, data, arguments.REGRESS)
    return Answer(mmdapps.regression.fit(given["formula"], data.values, **options), data)


def series(given: Given) -> Answer:
    name, orders = _orders(given["model"])
    if name in ("ar", "ma"):
        name, orders = "arma", [0] * (name == "ma") + (orders or [1])
    check_choice("model", name, [*series_registry.BY_NAME, "ar", "ma"])
    law = {"innovations": given["innovations"]} if "innovations" in given else {}
    try:
        model = series_registry.model_class(series_registry.BY_NAME[name])(*orders, **law)
    except TypeError:
        raise ValueError(f"{name} does not take these orders or --innovations.") from None
    data = inputs.numbers(given, needed=model.for_returns, timed=True)
    inputs.one_column(data)
    options: Given = _options(given, data) | {"assume_stationary": "assume_stationary" in given}
    fit = mmdapps.timeseries.fit(model, data.values, **options)
    return Answer(fit, data, lambda: _forecast(fit, given))


def fit(given: Given) -> Answer:
    name, orders = _orders(given["model"])
    law: Any = SPELLINGS.get(name, name)
    if orders and (law, len(orders)) != ("gaussian_mixture", 1):
        raise ValueError("Only gaussian_mixture(K) takes a number. For others there is --fixed.")
    is_default_returns = "returns" not in given
    data = inputs.numbers(given)
    is_positive = getattr(BY_NAME.get(law), "ends", [-1])[0] >= 0
    if data.returns and is_default_returns and is_positive and (data.values < 0).any(axis=None):
        raise ValueError(f"{law} cannot fit negative returns. Try student, or returns=None.")
    if law not in BY_NAME or BY_NAME[law] in LAWS:
        inputs.one_column(data)
    if law not in BY_NAME:
        found = getattr(stats, law, None)
        law = found if isinstance(found, stats.rv_continuous | stats.rv_discrete) else law
    law = BY_NAME[law](*orders) if orders else law
    return Answer(mmdapps.distributions.fit(law, data.values, **_options(given, data)), data)


def compress(given: Given) -> Answer:
    data = inputs.numbers(given)
    if not (complete := len(data.values.dropna())):
        raise ValueError("Every row lacks some value. Choose fewer columns with column=.")
    m = given.get("m", min(math.isqrt(complete), 1000))
    found = mmdapps.compress(data.values, m, **_options(given, data, arguments.COMPRESS))
    points = Points(found, data)
    return Answer(points, data, lambda: ("The first points", points.table().head(10)))
