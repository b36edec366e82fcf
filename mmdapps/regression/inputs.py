"""What comes with each row beside its covariates: response, offset, trials, group and weight."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from mmdapps import tables
from mmdapps.core.arrays import Array
from mmdapps.core.checks import unknown
from mmdapps.core.text import escape_control_characters
from mmdapps.regression.arguments import counts_successes, family_of
from mmdapps.regression.families import Binomial, Logistic
from mmdapps.regression.model import Linear, RegressionModel

LABELLED = ("pandas", "xarray")
DOMAINS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "offset": ("finite", np.isfinite),
    "exposure": ("positive", lambda values: values > 0),
    "trials": ("a whole number, 0 or more", lambda v: (v >= 0) & (v == np.floor(v))),
    "sample_weight": ("0 or more", lambda values: values >= 0),
}


@dataclass(frozen=True)
class Sheet:
    """The rows that everything else must line up with."""

    labels: tables.Labels
    count: int
    frame: Any = None  # has the columns that an argument may name
    missing: str = "drop"

    @classmethod
    def of(cls, data: Any, missing: str = "drop") -> Sheet:
        """From a table with named columns."""
        if hasattr(data, "data_vars"):  # an xarray Dataset, of any number of dimensions
            frame, container = data.to_dataframe(), "xarray"
        elif getattr(getattr(data, "dtype", None), "names", None):
            frame, container = pd.DataFrame(data), "pandas"
        elif isinstance(data, Mapping) and not any(map(np.ndim, data.values())):
            frame, container = pd.DataFrame([dict(data)]), "pandas"
        else:
            frame, container = tables.frame_of(data, copy=False)
        if frame is None or frame.ndim != 2:
            raise TypeError(
                "data must be a table with named columns (pandas, Polars, xarray or a dict), not "
                f"{type(data).__name__}. For arrays there is regression.fit_arrays."
            )
        tables.check_unique_columns(frame, "data")
        if not len(frame):
            raise ValueError(f"data is empty: its shape is {frame.shape}.")
        for name, dtype in data.schema.items() if container == "polars" else ():
            if type(dtype).__name__ == "Enum":
                frame[name] = pd.Categorical(frame[name], list(dtype.categories))
        return cls(tables.Labels((), frame.index, container), len(frame), frame, missing)

    @property
    def names(self) -> list[Any]:
        if self.frame is None:
            return []
        # Comparing a name with pd.NA raises TypeError.
        columns = (label for label in self.frame.columns.tolist() if label is not pd.NA)
        return [*columns, *(n for n in self.frame.index.names if n is not None)]

    def column(self, name: Any) -> Any:
        """A column, or a named level of the index."""
        if name in self.frame.columns:
            return self.frame[name]
        return pd.Series(self.frame.index.get_level_values(name), self.frame.index)

    def selected(self, names: Sequence[Any]) -> pd.DataFrame:
        for name in names:
            if name not in self.frame.columns and (name is pd.NA or name not in self.names):
                raise ValueError(f"The new rows have no column {name!r}, only {self.names[:30]}.")
        return pd.DataFrame({name: self.column(name) for name in names}, self.frame.index)

    def lined_up(self, given: Any, what: str) -> Any:
        """`given` in the order of the rows, as pandas or NumPy. It need not be a copy."""
        table, container = tables.frame_of(given, copy=False)
        if table is None:
            if np.ma.isMaskedArray(given):
                given = np.array(given.tolist(), object)  # None where it is masked
            categorical = isinstance(given, pd.Index | pd.api.extensions.ExtensionArray)
            table = pd.Series(given) if categorical else np.asarray(given)
            if isinstance(given, list | tuple) and table.dtype.kind == "U":
                table = np.array(given, object)  # or NaN would become the text "nan"
        elif container in LABELLED and self.labels.container in LABELLED:
            table = table.iloc[tables.places(table.index, self.labels.index, what)]
        if table.ndim not in (1, 2) or len(table) != self.count:
            raise ValueError(
                f"{what} needs one value for each of {self.count} rows, not the shape "
                f"{table.shape}."
            )
        return table

    def vector(self, given: Any, what: str) -> Any:
        """One value a row, from a column's name or from the values."""
        if isinstance(given, str):
            if given not in self.names:
                if not self.names:
                    raise ValueError(
                        f"{what}={given!r} names a column, and the data have no names."
                    )
                raise ValueError(unknown(f"column in {what}:", given, self.names))
            return self.column(given)
        columns = columns_of(self.lined_up(given, what))
        if len(columns) != 1:
            raise ValueError(f"{what} must be one column, not {len(columns)}.")
        return next(iter(columns.values()))

    def check(self, values: Array, name: Any, what: str = "data") -> None:
        """Refuse infinite values, and missing ones unless they are to be dropped."""
        labels = replace(self.labels, columns=(name,))
        tables.check_values(values[:, None], labels, what, self.missing)

    def gaps(self, vector: Any, name: Any) -> Array:
        """The rows where a vector of any type is missing, after `check`."""
        values = numbers(vector)
        if values is None:
            values = np.where(pd.isna(vector), np.nan, 0)
        self.check(values, name)
        return np.isnan(values)

    def require(self, met: Array, values: Array, what: str, need: str, hint: str = "") -> None:
        if not met.all() and len(refused := np.flatnonzero(~met & ~np.isnan(values))):
            raise ValueError(
                f"{what} must be {need}. It is {values[refused[0]]:.15g} in row "
                f"{self.labels.row(refused[0])}, the first of {len(refused):,} such row(s).{hint}"
            )


def columns_of(table: Any) -> dict[Any, Any]:
    if table.ndim == 1:
        return {getattr(table, "name", None): table}
    return dict(table.items() if hasattr(table, "items") else enumerate(table.T))


def numbers(vector: Any) -> Array | None:
    """A vector as floats, or None if it holds anything else. It need not be a copy."""
    if isinstance(vector.dtype, np.dtype) and vector.dtype.kind in "biuf":
        return np.asarray(vector, float)
    if pd.api.types.infer_dtype(vector) not in tables.NUMERIC:
        return None
    return pd.Series(vector).to_numpy(float, na_value=np.nan)


def required_numbers(vector: Any, what: str, hint: str = "") -> Array:
    values = numbers(vector)
    if values is None:
        present = pd.Series(vector).dropna().tolist()
        example = next((v for v in present if isinstance(v, str)), next(iter(present), None))
        raise TypeError(f"{what} is not numeric: it holds values such as {example!r}.{hint}")
    return values


class Extras(NamedTuple):
    offset: Any  # with the logarithm of the exposure
    trials: Any
    weights: Array
    groups: Array | None
    absent: Array  # one of these is missing; it is then filled in with a harmless value
    sources: dict[str, Any]  # of offset, exposure and trials: a column's name, a number, or None


def read_extras(given: Mapping[str, Any], sheet: Sheet) -> Extras:
    absent, found, sources = np.zeros(sheet.count, bool), {}, {}
    for what, (need, allows) in DOMAINS.items():
        if (source := given.get(what)) is None:
            continue
        constant = isinstance(source, Real)
        vector = np.full(sheet.count, source) if constant else sheet.vector(source, what)
        name = source if isinstance(source, str) else what
        values = required_numbers(vector, what)
        sheet.check(values, name)
        sheet.require(allows(values), values, what if name == what else f"{what} {name!r}", need)
        absent |= np.isnan(values)
        found[what] = np.where(np.isnan(values), 1.0, values)
        sources[what] = float(source) if constant else source if isinstance(source, str) else None
    offset = found.get("offset", 0.0)
    if "exposure" in found:
        offset = offset + np.log(found["exposure"])
    sources.pop("sample_weight", None)
    if "sample_weight" in found and not found["sample_weight"].any():
        raise ValueError("sample_weight is zero in every row.")
    weights = tables.read_weights(found.get("sample_weight"), sheet.labels, sheet.count)
    groups = given.get("groups")
    if groups is not None:
        vector = sheet.vector(groups, "groups")
        absent |= sheet.gaps(vector, groups if isinstance(groups, str) else "groups")
        groups = pd.factorize(vector)[0]
    return Extras(offset, found.get("trials", 1.0), weights, groups, absent, sources)


class Response(NamedTuple):
    model: RegressionModel  # binomial only if there are trials
    values: Array
    trials: Any
    levels: tuple[Any, ...]  # those that 0 and 1 stand for, if the response was not numbers


def read_response(
    columns: Mapping[str, Any], model: RegressionModel, extras: Extras, sheet: Sheet
) -> Response:
    """From one column, or from those of successes and failures."""
    (name, vector), *others = columns.items()
    what, trials, counted = f"The response {name!r}", extras.trials, "trials" in extras.sources
    if len(others) > counts_successes(model) or (others and counted):
        raise ValueError(
            f"The response has the {len(columns)} columns {list(columns)}. It must be one, or "
            'successes and failures with family="binomial" and without trials=.'
        )
    levels: tuple[Any, ...] = ()
    if counts_successes(model) and not others and not counted and _has_levels(vector):
        factor = pd.Categorical(vector).remove_unused_categories()
        levels = tuple(factor.categories.tolist())
        if len(levels) > 2:
            raise ValueError(
                f"{what} must have 2 levels, and has {len(levels)}: {str(levels[:10])[1:-1]}."
            )
        values = np.where(factor.codes < 0, np.nan, factor.codes)
    else:
        values = required_numbers(vector, what, ' Two levels need family="logistic".')
    sheet.check(values, name)
    for other, vector in others:
        failures = required_numbers(vector, f"The failures {other!r}")
        sheet.check(failures, other)
        need, allows = DOMAINS["trials"]
        sheet.require(allows(values), values, what, need)
        sheet.require(allows(failures), failures, f"The failures {other!r}", need)
        values, trials = values + 0 * failures, np.nan_to_num(values + failures, nan=1)
    if extras.absent.any():
        values = np.where(extras.absent, np.nan, values)
    if isinstance(model, Linear) and counts_successes(model):
        model = Linear(Binomial if others or counted else Logistic, model.link)
    if family := family_of(model):
        hint = f" Pass counts with trials=, or two levels as C({name})." * (family is Logistic)
        hint = escape_control_characters(hint)
        met = family(np.ones(1), 1.0, trials).allows(values) | (extras.weights == 0)
        sheet.require(met, values, what, f"{family.support} for the {family.name} family", hint)
    return Response(model, values, trials, levels)


def _has_levels(vector: Any) -> bool:
    kind = pd.api.types.infer_dtype(vector)
    return kind == "boolean" or kind not in tables.NUMERIC


def renumbered(groups: Array, present: Array) -> Array:
    """Clusters numbered from 0, counting only those that have a row in the fit."""
    codes = np.zeros(len(groups), int)
    codes[present], found = pd.factorize(groups[present])
    if len(found) < 2:
        raise ValueError("groups has 1 cluster, and cluster standard errors need at least 2.")
    return codes
