"""The commands' options. Each has the name and the meaning of a keyword of the library."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn
lazy from difflib import get_close_matches

from mmdapps import __version__

Group = dict[str, tuple[Any, str, str]]  # by keyword: the type, a sample value, and the help
ALIASES = {"rng": "--seed", "column": "--columns", "family": "--model", "model": "--family"}


def _choice(**meanings: Any) -> Callable[[str], Any]:
    """Text that stands for itself, or for one of the `meanings`."""
    return lambda text: meanings.get(text.lower(), text)


def names(text: str) -> list[str]:
    """Commas in brackets, as in rho[a,b], and after a backslash separate nothing."""
    return [n.strip().replace("\\,", ",") for n in re.split(r"(?<!\\),(?![^\[(]*[\])])", text)]


def _pairs(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    def pairs(text: str) -> Any:
        parts = [item.rpartition("=") for item in names(text)]
        if not any(equals for _, equals, _ in parts):
            return [convert(value) for _, _, value in parts]
        return {name.strip(): convert(value.strip()) for name, _, value in parts}

    return pairs


def _ends(text: str) -> tuple[float | None, float | None]:
    low, high = (float(end) if end else None for end in text.split(":"))
    return low, high


def _whole_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError
    return int(text)


def _destination(text: str) -> Path:
    if text.endswith(("/", "\\")):
        raise ValueError
    return Path(text).expanduser()


READING: Group = {
    "sep": (_choice(tab="\t", **{"\\t": "\t"}), "';'", "the separator, or tab"),
    "decimal": (str, "','", "the decimal mark"),
    "dayfirst": (bool, "", "whether 01/02/2024 is in February"),
    "date_format": (str, "%d.%m.%Y", "how dates are written"),
    "header": (_count, "LINE", "the line of the names; 0 if there is none"),
    "sheet": (_whole_or_text, "NAME", "an Excel sheet, or its position from 0"),
    "encoding": (str, "cp1252", "of a text file that is not UTF-8"),
    "na_values": (names, "A,B", "more cells that mean missing"),
    "text": (names, "A,B", "columns to keep as they are written"),
    "ragged": (bool, "", "let rows stop short, their last cells being missing"),
}
PRICES: Group = {
    "returns": (_choice(none=None), "KIND", "make log or simple returns, or none to keep levels"),
    "holds": (str, "KIND", "what the file holds: prices, or simple, log or percent returns"),
    "frequency": (str, "weekly", "take the last price of each week, month, quarter or year"),
}
COLUMNS: Group = {
    "column": (names, "A,B", "the columns to use; by default the close, or all with numbers"),
    "drop": (names, "A,B", "columns to leave out"),
}
COMMON: Group = {
    "kernel": (str, "NAME", "gaussian, laplace, cauchy or inverse"),
    "bandwidth": (float, "1.5", "the kernel's width; by default it follows the data"),
    "missing": (str, "HOW", "drop incomplete rows (the default), or raise an error"),
    "sample_weight": (str, "COLUMN", "a weight for each row"),
    "rng": (_count, "SEED", "a seed; without one, results repeat exactly too"),
    "device": (str, "NAME", "cpu or cuda"),
    "dtype": (str, "NAME", "float64, or float32 on a GPU"),
}
FITTING: Group = {
    "contamination": (_whole_or_text, "0", "auto flags outliers and refits; 0 is plain MMD"),
    "start": (_pairs(float), "A=1,B=2", "starting values"),
    "fixed": (_pairs(float), "A=1,B=2", "parameters to hold fixed"),
    "bounds": (_pairs(_ends), "A=0:1,B=2:", "limits of parameters"),
    "cov_type": (str, "KIND", "standard errors: auto, sandwich or hac"),
    "optimizer": (str, "NAME", "auto, gauss-newton or sgd"),
    "n_jobs": (int, "N", "workers; -1 for all cores"),
}
EFFICIENCY: Group = {"efficiency": (float, "0.95", "the share of the likelihood's to keep")}
DISTANCE: Group = {"distance": (str, "NAME", "mmd, or another such as kl for the likelihood")}
TIMES: Group = {"times": (str, "COLUMN", "by default the dates, or a column named time or year")}
FORECAST: Group = {
    "horizon": (_count, "STEPS", "of the forecast: 5 by default, 0 for none"),
    "level": (float, "0.95", "the probability between the forecast's bands"),
    "exclude_outliers": (bool, "", "leave flagged rows out of the forecast too"),
}
PLOT: Group = {
    "plot": (_destination, "FILE", "write a figure, as .png, .pdf or .svg"),
    "overwrite": (bool, "", "let an output option replace a file that it did not write"),
}
WRITING: Group = {
    "json": (bool, "", "print the saved form in place of the summary"),
    "save": (_destination, "FILE", "write the saved form as .json; for compress, also as a table"),
} | PLOT
ROWS: Group = {
    "outliers": (_destination, "FILE", "write the flagged rows: .csv, .tsv, .xlsx, .parquet or -"),
    "data": (bool, "", "include the rows in the saved form"),
}
COPULA: Group = {
    "family": (str, "NAME", "student (the default), auto, vine, gaussian, clayton, gumbel, ..."),
    "margins": (str, "KIND", "ranks, garch or gjr for today's volatility, or uniform"),
    "rotation": (int, "180", "0, 90, 180 or 270 degrees"),
    "families": (names, "A,B", "the candidates for auto and vine"),
    "exclude_outliers": (bool, "", "leave flagged rows out of the margins and the risk too"),
}
RISK: Group = {
    "weights": (_pairs(float), "A=0.6,B=0.4", "the portfolio, by name or in order; else equal"),
    "level": (float, "0.99", "of the value at risk and the expected shortfall"),
    "horizon": (_count, "PERIODS", "for which the portfolio is held: 1 by default, 0 for no risk"),
}
SDE: Group = {
    "model": (str, "NAME", "ou, cir, gbm, heston, lotka_volterra or lotka_volterra_environmental"),
    "states": (_pairs(str), "prey=Hare,predator=Lynx", "the column of each state"),
    "path": (str, "COLUMN", "tells several paths apart; by default a column named path"),
    "x0": (lambda t: t if t == "estimate" else _pairs(float)(t), "1,2", "the start, or estimate"),
    "t0": (lambda t: t if re.match(r"\d{4}-", t) else float(t), "0", "the time of the start"),
    "measurement_noise": (str, "KIND", "normal or lognormal"),
    "clock": (str, "KIND", "for dates: calendar or business"),
    "time_unit": (str, "day", "of the rates; for dates, year by default"),
    "solver": (str, "NAME", "auto, euler, ..."),
    "dt": (float, "0.01", "the solver's longest step"),
}
REGRESS: Group = {
    "family": (str, "NAME", "gaussian, logistic, binomial, poisson, negative_binomial, gamma, ..."),
    "link": (str, "NAME", "by default identity, logit for shares, and log for the rest"),
    "offset": (str, "COLUMN", "added to the linear predictor"),
    "exposure": (str, "COLUMN", "added as its logarithm"),
    "trials": (_whole_or_text, "COLUMN", "the trials behind each binomial count, or their number"),
    "groups": (str, "COLUMN", "each row's cluster, for cluster standard errors"),
}
SERIES: Group = {
    "model": (str, "NAME", "garch, gjr, 'arma(2,1)', stochastic_volatility, 'hidden_markov(3)'"),
    "innovations": (str, "LAW", "of arma, garch and gjr: normal or student"),
    "assume_stationary": (bool, "", "fit a series that would be refused as trending"),
}
LAW: Group = {"model": (str, "NAME", "normal, student, 'gaussian_mixture(3)', any scipy name, ...")}
COMPRESS: Group = {
    "subset": (bool, "", "choose rows of the file, and not free points"),
    "weighted": (bool, "", "give the points unequal weights"),
}
# What each does, its arguments, and the options of the model.
COMMANDS: dict[str, tuple[str, str, Group]] = {
    "copula": ("fit a copula to prices or returns", "FILE...", COPULA | RISK | EFFICIENCY),
    "sde": ("fit a stochastic differential equation", "FILE", SDE | TIMES | FORECAST),
    "regress": ("fit a regression or GLM", "FILE FORMULA", REGRESS | EFFICIENCY),
    "series": ("fit a time series", "FILE", SERIES | TIMES | FORECAST | DISTANCE | EFFICIENCY),
    "fit": ("fit a distribution", "FILE...", LAW | DISTANCE | EFFICIENCY),
    "compress": ("find M points that stand for all the rows", "FILE... [M]", COMPRESS),
    "demo": ("fit S&P 500 and NASDAQ returns, clean and corrupted", "", PLOT),
}
POSITIONAL: dict[str, dict[str, Any]] = {
    "FILE": {"dest": "files", "nargs": 1, "help": "CSV, TSV, Excel or Parquet"},
    "FILE...": {"dest": "files", "nargs": "+", "help": "a table, or several price downloads"},
    "FORMULA": {"dest": "formula", "help": "such as 'y ~ x + log(z)', in quotes"},
    "[M]": {"dest": "m", "nargs": "?", "help": "by default the square root of the number of rows"},
}


def groups(command: str) -> dict[str, Group]:
    own, fits = COMMANDS[command][2], command != "compress"
    if command == "demo":
        return {"output": own}
    return {
        "the model": own,
        "output": WRITING | (ROWS if fits else {}),
        "reading files": ({} if command == "regress" else COLUMNS | PRICES) | READING,
        "the estimator": COMMON | (FITTING if fits else {}),
    }


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message.rstrip('.')}. See {self.prog} --help.")


class _Option(argparse.Action):
    """A list or mapping that is given twice adds up."""

    def __call__(self, parser: Any, namespace: Any, text: Any, option: str | None = None) -> None:
        try:
            value = self.const(text)
        except ValueError:
            parser.error(f"{option} takes a value such as {self.metavar}, not {text!r}")
        earlier: Any = getattr(namespace, self.dest, None)
        if type(earlier) is type(value) and isinstance(value, list | dict):
            value = earlier + value if isinstance(value, list) else earlier | value
        setattr(namespace, self.dest, value)


def _command_parser(command: str) -> _Parser:
    about, arguments, own = COMMANDS[command]
    parser = _Parser(
        f"mmdapps {command}",
        f"%(prog)s {arguments}{' --model NAME' * ('model' in own)} [options]",
        about[0].upper() + about[1:] + ".",
        argument_default=argparse.SUPPRESS,  # so the defaults are the library's
        allow_abbrev=False,
    )
    for name in arguments.split():
        parser.add_argument(metavar=name.strip(".[]"), **POSITIONAL[name])
    for title, options in groups(command).items():
        group = parser.add_argument_group(title)
        for keyword, (kind, sample, words) in options.items():
            how: dict[str, Any] = {"action": _Option, "const": kind, "metavar": sample}
            if kind is bool:
                negatable = keyword == "dayfirst"
                how = {"action": argparse.BooleanOptionalAction if negatable else "store_true"}
            group.add_argument(flag(keyword), help=words, **how)
            if keyword in ALIASES:
                group.add_argument(ALIASES[keyword], dest=keyword, help=argparse.SUPPRESS, **how)
    return parser


def parse(argv: list[str]) -> tuple[str, dict[str, Any]]:
    """The command, and the arguments that were given."""
    if not argv or argv[0] not in COMMANDS:
        top = _Parser(
            "mmdapps",
            description="Robust estimation by minimum Maximum Mean Discrepancy.",
            epilog="Each command has its own --help. Try: mmdapps copula DAX.csv CAC.csv",
        )
        top.add_argument("--version", action="version", version=f"mmdapps {__version__}")
        commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
        for name, (about, _, _) in COMMANDS.items():
            commands.add_parser(name, help=about)
        top.parse_args(argv[:1] or ["--help"])
    command, own = argv[0], COMMANDS[argv[0]][2]
    parser = _command_parser(command)
    given, rest = parser.parse_known_intermixed_args(argv[1:])
    if command == "compress" and given.files[1:] and given.files[-1].isdecimal():
        given.m = int(given.files.pop())  # FILE... takes every word
    if "--outliers" in rest and command == "compress":
        parser.error("compress flags no rows: outliers keep their share of the points")
    if rest:
        flags = [flag(keyword) for group in groups(command).values() for keyword in group]
        close = "".join(f" (is it {name}?)" for name in get_close_matches(rest[0], flags, 1, 0.8))
        parser.error(f"{rest[0]!r} was not expected{close}")
    if "model" in own and "model" not in given:
        parser.error(f"--model is needed: {own['model'][2]}")
    return command, vars(given)
