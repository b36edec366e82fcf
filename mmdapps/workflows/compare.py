"""`mmdapps.compare`: one model and one data set, fitted by several distances."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice, lists_keywords
from mmdapps.core.devices import takes_device
from mmdapps.fitting.distance import DISTANCES
from mmdapps.fitting.fit import fit as fit_simulator
from mmdapps.fitting.options import OPTION_NAMES, Options
from mmdapps.fitting.simulator import Simulator
from mmdapps.results.fit import SUMMARY_ROWS, Fit
from mmdapps.results.summary import Summary, Table, number
from mmdapps.results.warnings import held_warnings, warn
lazy from mmdapps.distributions.fit import fit as fit_law
lazy from mmdapps.timeseries.fit import fit as fit_series
lazy from mmdapps.timeseries.model import SeriesModel
lazy from mmdapps.timeseries.registry import BY_NAME
lazy from mmdapps.workflows.plot import comparison_figure

DEFAULTS = ("mmd", "ks", "cvm", "wasserstein", "energy", "hellinger", "tv", "kl")
# Options that one distance takes and the others refuse.
OWNERS = {"kernel": "mmd", "efficiency": "mmd", "optimizer": "mmd", "features": "mean"}
WIDEST = 3  # parameters side by side in the table; with more, the distances are


@lists_keywords(*OPTION_NAMES)
@takes_device
def compare(
    model: Any,
    data: Any,
    distances: Iterable[str] | None = None,
    *,
    features: Callable[[Array], Any] | None = None,
    efficiency: float | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Fit one model to one data set by several distances.

    Parameters
    ----------
    model : what `mmdapps.fit`, `distributions.fit` or `timeseries.fit` takes.
    distances : their names. By default "mmd", "ks", "cvm", "wasserstein", "energy", "hellinger",
        "tv", "kl" and, with `features`, "mean"; those that refuse the model are then listed with
        the reason. A refusal of a distance that you named is raised.
    features : for "mean". Likewise `efficiency`, `kernel` and `optimizer` go to "mmd" alone.
    **options : those of every fit, as in `mmdapps.fit`.
    """
    given: dict[str, Any] = {**options, "features": features, "efficiency": efficiency}
    given = {option: value for option, value in given.items() if value is not None}
    fit, fits, refused = _fitter(model), {}, {}
    for name in _names(distances, given):
        own = {key: value for key, value in given.items() if OWNERS.get(key, name) == name}
        with held_warnings() as held:
            try:
                fits[name] = fit(model, data, distance=name, **own)
            except ValueError as error:
                # The MMD goes first and takes every model, so bad input is raised there.
                if distances is not None or name in OWNERS.values():
                    raise
                refused[name] = str(error)
        for warning in held:
            warn(f"{name}: {warning}", type(warning))
    return Comparison(fits, refused)


def _names(distances: Any, options: Mapping[str, Any]) -> list[str]:
    if distances is None:
        return [*DEFAULTS, *["mean"] * ("features" in options)]
    if not isinstance(distances, Iterable):
        raise TypeError(f'distances must be names, such as ["mmd", "kl"], not {distances!r}.')
    names = [distances] if isinstance(distances, str) else list(distances)
    if not names:
        raise ValueError('distances is empty. Name some, such as ["mmd", "kl"], or leave it out.')
    for name in names:
        check_choice("distance", name, DISTANCES)
    for option, owner in OWNERS.items():
        if option in options and owner not in names:
            raise ValueError(f"{option} is for {owner!r}, which is not among the distances.")
    return list(dict.fromkeys(names))


def _fitter(model: Any) -> Callable[..., Fit]:
    if isinstance(model, Simulator):
        return fit_simulator
    if isinstance(model, SeriesModel) or (isinstance(model, str) and model.lower() in BY_NAME):
        return fit_series
    return fit_law


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`fits` by distance, and the reasons of those `refused`. `comparison["ks"]` is one fit."""

    fits: Mapping[str, Fit]
    refused: Mapping[str, str]

    def __getitem__(self, distance: str) -> Fit:
        if distance not in self.fits:
            reason = self.refused.get(distance, f"The fits are by {', '.join(self.fits)}.")
            raise KeyError(f"There is no fit by {distance!r}. {reason}")
        return self.fits[distance]

    @property
    def params(self) -> pd.DataFrame:
        """A row for each distance and a column for each parameter."""
        return pd.DataFrame({name: fit.params for name, fit in self.fits.items()}).T

    @property
    def bse(self) -> pd.DataFrame:
        return pd.DataFrame({name: fit.bse for name, fit in self.fits.items()}).T

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each distance and parameter, with intervals of level 1 − alpha."""
        frames = {
            name: pd.DataFrame({"estimate": fit.params, "std_err": fit.bse})
            .join(fit.conf_int(alpha).set_axis(["lower", "upper"], axis=1))
            .assign(converged=fit.converged)
            for name, fit in self.fits.items()
        }
        return pd.concat(frames, names=["distance", "parameter"])

    def _title(self) -> str:
        fit = next(iter(self.fits.values()))
        return f"Fits of {fit._title().partition(' fit of ')[2]} to {fit.nobs:,} observations"

    def summary(self) -> Summary:
        """Estimates and standard errors. It prints as text; see `as_html` and `as_latex`."""
        values, errors = self.params.map(number), self.bse.map("({:#.2g})".format)
        errors = errors.where(self.bse != 0, "")
        header = ("", *values.columns)
        rows = list((values + (" " + errors).map(str.rstrip)).itertuples(name=None))
        if len(values.columns) > WIDEST:
            header, rows = ("", *values.index), []
            for name in values.columns[:SUMMARY_ROWS]:
                rows += [(name, *values[name]), ("", *errors[name])]
        notes = ["Standard errors are in brackets."]
        if (more := len(values.columns) - SUMMARY_ROWS) > 0:
            notes.append(f"{more:,} more parameters are in to_frame().")
        for name, fit in self.fits.items():
            if flagged := int(fit._estimate.flagged.sum()):
                notes.append(f"{name}: {flagged:,} row(s) are flagged as outliers.")
            problems = None if fit.converged else fit._failure(), fit._unidentified()
            notes += [f"{name}: {problem}" for problem in problems if problem]
        # Distances that are refused for the same reason share a note.
        reasons: dict[str, list[str]] = {}
        for name, reason in self.refused.items():
            reason = reason.replace(repr(name), "it", 1).replace(f'"{name}"', "it", 1)
            reasons.setdefault(reason.removeprefix("distance="), []).append(name)
        notes += [f"Refused by {', '.join(names)}: {why}" for why, names in reasons.items()]
        return Summary(self._title(), [Table(header, rows)], notes)

    def plot(self, alpha: float = 0.05) -> Any:
        """The data under each fitted model's density, and each parameter's intervals."""
        return comparison_figure(self._title(), self.fits, self.to_frame(alpha))

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
