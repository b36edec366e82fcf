"""A regression's part of a saved fit. Nothing in it is code that loading would run."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
lazy import pandas as pd

from mmdapps.core.problem import Rows, Settings
from mmdapps.regression.families import FAMILIES
from mmdapps.regression.model import Linear, RegressionModel
from mmdapps.regression.problem import Fitted, RegressionProblem
from mmdapps.regression.specification import Matrix, Specification
from mmdapps.results import saving
from mmdapps.results.saving import Document
lazy from mmdapps.regression.expressions import is_plain
lazy from mmdapps.regression.formula import Formula
lazy from mmdapps.regression.formula_context import select_saved_variables
lazy from mmdapps.regression.frozen_statistics import Statistic
lazy from mmdapps.regression.linear import LinearProblem
lazy from mmdapps.regression.row_dependence import Fingerprint
lazy from mmdapps.regression.simulated import SimulatedProblem
lazy from mmdapps.regression.simulator import restore_simulator
lazy from mmdapps.regression.splines import strip_data_range

TAGS: dict[str, Any] = {
    "array": np.array,
    "pairs": dict,
    "tuple": tuple,
    "float": float,
    "series": lambda pairs: pd.Series(pairs),
    "timestamp": lambda text: pd.Timestamp(text),
    "timedelta": lambda text: pd.Timedelta(text),
}


def problem_class(law: RegressionModel) -> type[RegressionProblem]:
    if isinstance(law, Linear):
        return LinearProblem
    return SimulatedProblem


def _tagged(value: Any) -> Any:
    """A value with what JSON would forget: arrays, tuples, keys that are not text, and NaN."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        return {"array": _tagged(value.tolist())}
    if isinstance(value, dict):
        return {"pairs": [[_tagged(key), _tagged(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": _tagged(list(value))}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": value}
    return list(map(_tagged, value)) if isinstance(value, list) else value


def _untagged(stored: Any) -> Any:
    if isinstance(stored, dict):
        ((tag, content),) = stored.items()
        return TAGS[tag](_untagged(content))
    return list(map(_untagged, stored)) if isinstance(stored, list) else stored


def dump(model: Specification, state: Fitted, with_data: bool) -> Document:
    law: Any = model.law
    linear = isinstance(law, Linear)
    return {
        "law": {"family": law.family.name, "link": law.link} if linear else law.dump(),
        "design": _dump_design(model.design, with_data),
        "response": model.response,
        "levels": model.levels,
        "sources": model.sources,
        "errors": model.errors,
        "covariate_kernel": model.covariate_kernel,
        "state": {name: _tagged(value) for name, value in state._asdict().items()},
    }


def _encode_statistic(value: Any) -> Any:
    """As `_tagged`, also for times and Series. Raises TypeError for what would not come back."""
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return {type(value).__name__.lower(): value.isoformat()}
    if isinstance(value, pd.Series) and value.index.is_unique:
        return {"series": _encode_statistic(value.to_dict())}
    if isinstance(value, dict):
        return {"pairs": [list(map(_encode_statistic, pair)) for pair in value.items()]}
    if not is_plain(value):
        raise TypeError(f"{type(value).__name__} cannot be saved")
    return _tagged(value)


def _dump_statistic(statistic: Statistic | None, with_data: bool) -> Document | None:
    if statistic and (with_data or statistic.is_public):
        with suppress(TypeError):
            return {"value": _encode_statistic(statistic.value), "public": statistic.is_public}
    return None


def _restore_statistic(stored: Document | None) -> Statistic | None:
    return None if stored is None else Statistic(_untagged(stored["value"]), stored["public"])


def _dump_design(design: Formula | Matrix, with_data: bool) -> Document:
    shared: Document = {"variables": _tagged(design.variables), "intercept": design.intercept}
    if isinstance(design, Matrix):
        return shared
    context = select_saved_variables(design.context, design.code.values(), with_data)
    states = {
        name: {call: state if with_data else strip_data_range(state) for call, state in own.items()}
        for name, own in design.states.items()
    }
    if design.is_analyzed:
        shared["row_dependent"] = {
            name: _tagged(each) for name, each in design.row_dependent.items()
        }
        shared["statistics"] = {
            name: {source: _dump_statistic(each, with_data) for source, each in statistics.items()}
            for name, statistics in design.statistics.items()
        }
        # A factor that lacks a statistic cannot predict, and so needs no state.
        states |= {name: {} for name, own in shared["statistics"].items() if None in own.values()}
    return shared | {
        "text": design.text,
        "terms": design.terms,
        "code": design.code,
        "columns": design.columns,
        "borrowed": design.borrowed,
        "context": {name: _tagged(v) for name, v in context.items()},
        "states": {name: _tagged(state) for name, state in states.items()},
        "levels": {name: _tagged(levels) for name, levels in design.levels.items()},
    }


def restore(stored: Document, supplied: Any) -> tuple[Specification, Fitted]:
    law: RegressionModel
    if "family" in stored["law"]:
        if supplied is not None:
            raise ValueError("model= is for a fit of your own simulator, and this is not one.")
        law = Linear(FAMILIES[stored["law"]["family"]], stored["law"]["link"])
    else:
        law = restore_simulator(stored["law"], supplied)
    model = Specification(
        law,
        _restore_design(stored["design"]),
        tuple(stored["response"]),
        tuple(stored["levels"]),
        dict(stored["sources"]),
        stored["errors"],
        stored["covariate_kernel"],
    )
    state = {name: _untagged(v) for name, v in stored["state"].items() if name in Fitted._fields}
    return model, Fitted(**state)


def _restore_design(stored: Document) -> Formula | Matrix:
    variables = _untagged(stored["variables"])
    if "text" not in stored:
        return Matrix(variables, stored["intercept"])
    code = stored["code"]
    factors = {name for term in stored["terms"] for name in term if name[0] not in ".0123456789"}
    if not factors <= code.keys() <= stored["states"].keys() or {*map(type, code.values())} - {str}:
        raise KeyError("the formula's terms do not match their code")
    return Formula(
        stored["text"],
        stored["terms"],
        stored["code"],
        stored["intercept"],
        variables=variables,
        columns=tuple(stored["columns"]),
        borrowed=tuple(stored["borrowed"]),
        trusted=False,
        statistics={
            name: {source: _restore_statistic(each) for source, each in statistics.items()}
            for name, statistics in stored.get("statistics", {}).items()
        },
        row_dependent={
            name: Fingerprint(*_untagged(each))
            for name, each in stored.get("row_dependent", {}).items()
        },
        is_analyzed="statistics" in stored,
        **{
            part: {name: _untagged(value) for name, value in stored[part].items()}
            for part in ("context", "states", "levels")
        },
    )


def dump_rows(problem: RegressionProblem, covariates: pd.DataFrame | None) -> Document:
    kernel = problem.covariate_kernel
    return {
        "offset": problem.offset,
        "trials": problem.trials,
        "groups": problem.groups,
        "kernel": saving.dump_kernel(problem.settings.kernel),
        "covariate_kernel": kernel and saving.dump_kernel(kernel),
        "efficiency": problem.settings.efficiency,
        "covariates": None
        if covariates is None
        else [[_tagged(name), _dump_column(column)] for name, column in covariates.items()],
    }


def _dump_column(column: pd.Series) -> Document:
    """Its distinct values and each row's place among them, which is −1 for a gap."""
    codes, values = pd.factorize(column)
    return {"codes": codes, "values": saving.dump_index(pd.Index(values.tolist()))}


def _restore_column(stored: Document) -> pd.Series:
    values = pd.Series(saving.restore_index(stored["values"]))
    return values.reindex(stored["codes"]).reset_index(drop=True)


def restore_rows(
    stored: Document, rows: Rows, settings: Settings, model: Specification
) -> tuple[RegressionProblem, pd.DataFrame | None]:
    kernel, columns = stored["covariate_kernel"], stored["covariates"]
    problem = problem_class(model.law)(
        rows,
        replace(
            settings,
            kernel=saving.restore_kernel(stored["kernel"], None),
            efficiency=stored["efficiency"],
        ),
        model.law,
        model.design.columns,
        saving.floats(stored["offset"])[()],
        saving.floats(stored["trials"])[()],
        None if stored["groups"] is None else np.array(stored["groups"], int),
        kernel and saving.restore_kernel(kernel, None),
    )
    if columns is None:
        return problem, None
    restored = {_untagged(name): _restore_column(column) for name, column in columns}
    return problem, pd.DataFrame(restored, range(len(rows.values)))
