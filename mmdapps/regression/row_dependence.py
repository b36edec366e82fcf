"""Detection of factors whose value in a row depends on other rows, even with frozen statistics.

A factor is evaluated again on subsets of its rows. It is row-wise if its values stay the same. It
is a window, such as a lag, if on contiguous rows they change only where an intermediate value
becomes missing. Any other factor, such as a rank, would be wrong on new rows.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mmdapps.core.arrays import Array
from mmdapps.regression.expressions import is_plain, is_safe
from mmdapps.regression.factors import Value, evaluate_factor
from mmdapps.regression.frozen_statistics import Statistic
from mmdapps.regression.inputs import Sheet
from mmdapps.regression.scope import Scope
from mmdapps.results.warnings import warn

SUBSET_SIZE = 8
TOLERANCE = 1e-6  # relative; float32 results vary with the batch size


class Fingerprint(NamedTuple):
    """Identifies the training rows, the only ones that a row-dependent factor accepts."""

    variables: tuple[Any, ...]
    checksum: int | None


class FactorAnalysis(NamedTuple):
    """What new rows need in order to evaluate a factor."""

    statistics: dict[str, Statistic]
    variables: dict[Any, Any]
    borrowed: dict[str, Any]
    fingerprint: Fingerprint | None = None  # only if the factor is row-dependent


def analyze_factor(name: str, value: Value, rows: Array) -> FactorAnalysis:
    """Analyze a factor's training `value` on the complete `rows`."""
    scope = value.scope
    statistics = {each.name: each.statistic for each in scope.dependencies if each.statistic}
    names = {each.name for each in scope.dependencies if not each.statistic}
    analysis = FactorAnalysis(
        statistics,
        {key: vector for key, vector in scope.variables.items() if key in names},
        {key: borrowed for key, borrowed in scope.borrowed.items() if key in names},
    )
    is_independent = _test_independence(name, value, rows, analysis)
    if is_independent:
        return analysis
    unfrozen = FactorAnalysis({}, scope.variables, scope.borrowed)
    # len(x) may give a shape, as in np.ones(len(x)), and then must not be frozen.
    if is_independent is None and statistics and _test_independence(name, value, rows, unfrozen):
        return unfrozen
    fingerprint = Fingerprint(tuple(scope.variables), _hash_variables(scope.variables))
    return unfrozen._replace(fingerprint=fingerprint)


def check_training_rows(name: str, fingerprint: Fingerprint, sheet: Sheet) -> None:
    """Raise ValueError unless `sheet` has the training variables of a row-dependent factor."""
    checksum = _hash_variables({key: sheet.column(key) for key in fingerprint.variables})
    if checksum is None or checksum != fingerprint.checksum:
        raise ValueError(_format_error(name))


def check_new_rows(name: str, value: Value, is_analyzed: bool) -> None:
    """Raise ValueError if the factor's `value` on new rows depends on the other rows."""
    scope = value.scope
    # A dependence may show only on new rows, as in a function that clips outliers.
    analysis = FactorAnalysis(dict(scope.statistics), scope.variables, scope.borrowed)
    is_dependent = _test_independence(name, value, scope.rows, analysis) is False
    if is_analyzed and is_dependent:
        raise ValueError(_format_error(name))
    has_statistic = any(
        each.statistic and each.reads_rows and not each.is_option for each in scope.dependencies
    )
    if not is_analyzed and (is_dependent or has_statistic):
        warn(
            f"The term {name!r} depends on the other rows of its table, and a version 1 file has "
            "no training statistics. The predictions are right only for the training table. Fit "
            "and save again."
        )


def _format_error(name: str) -> str:
    return (
        f"The term {name!r} depends on the other rows of its table, so new rows would not be "
        "transformed as the training rows were. Compute it as a column of the data, or use "
        "center, scale or a statistic such as x.mean(), which keep their training values."
    )


def _hash_variables(variables: Mapping[Any, Any]) -> int | None:
    if not variables or any(vector.ndim > 1 for vector in variables.values()):
        return None
    checksum = 0
    for column in map(pd.Series, variables.values()):
        hashes = pd.util.hash_pandas_object(
            column.astype(str) if column.dtype == object else column, index=False
        )
        checksum = zlib.crc32(hashes.to_numpy().tobytes(), checksum)
    return checksum


def _test_independence(
    name: str, value: Value, rows: Array, analysis: FactorAnalysis
) -> bool | None:
    """Whether the factor is row-wise or a window; None if no subset can be evaluated."""
    scope, rows = value.scope, rows & ~value.gaps
    if all(map(is_plain, analysis.borrowed.values())) and is_safe(scope.code, analysis.statistics):
        return True  # the safe functions are all row-wise, apart from the window `lag`
    if rows.sum() <= 2 or any(vector.ndim > 1 for vector in analysis.variables.values()):
        return True  # nothing to compare; new rows cannot supply a 2-D variable at all
    probe = Probe(name, value, rows, analysis)
    results = [probe.compare(subset) for subset in probe.select_subsets()]
    matches = [result[0].all() for result in results if result]
    if matches and all(matches):
        return True
    if probe.is_window():
        return True
    # A callable that keeps state, as fit_transform does, must end with that of all the rows.
    probe.compare(np.arange(len(rows)))
    return False if matches else None


class Probe:
    """Evaluates a factor on subsets of its rows."""

    def __init__(self, name: str, value: Value, rows: Array, analysis: FactorAnalysis) -> None:
        self.name, self.value, self.rows, self.analysis = name, value, rows, analysis

    def select_subsets(self) -> Iterator[Array]:
        """Yield the rows with the lowest and highest values, scattered rows, and imputed rows."""
        data, indices = self.value.data, np.flatnonzero(self.rows)
        size = max(min(SUBSET_SIZE, len(indices) // 2), 2)
        first = next(iter(_get_columns(data).values()), np.zeros(len(self.rows)))
        keys = np.asarray(getattr(first, "codes", first))[indices]
        order = np.argpartition(keys, [size - 1, len(keys) - size])
        yield np.sort(indices[order[:size]])
        yield np.sort(indices[order[-size:]])
        yield (scattered := np.sort(np.random.default_rng(0).choice(indices, size, replace=False)))
        for vector in self.analysis.variables.values():
            if len(imputed := indices[np.asarray(pd.isna(vector))[indices]]):
                yield np.union1d(imputed[:size], scattered)

    def is_window(self) -> bool:
        """Whether two contiguous blocks differ only where they lack the neighboring rows."""
        everything = np.arange(len(self.rows))
        if not (full := self.compare(everything)) or not full[0].all():
            return False
        if not len(defined := np.flatnonzero(~full[1] & self.rows)):
            return True  # fewer rows than the window is long
        split, has_edge = defined[len(defined) // 2], False
        for block in everything[: split + 1], everything[split:]:
            if not (result := self.compare(block)):
                return False
            edge_mask = result[1] & ~full[1][block]
            if not (result[0] | edge_mask).all():
                return False
            has_edge |= bool(edge_mask.any())
        return has_edge

    def compare(self, subset: Array) -> tuple[Array, Array] | None:
        """Return masks of the unchanged rows, and of those with a missing intermediate value.

        The result is None if the evaluation fails.
        """
        parent, rows = self.value.scope, self.rows[subset]
        labels = replace(parent.sheet.labels, index=parent.sheet.labels.index[subset])
        columns = {key: pd.Series(v).array[subset] for key, v in self.analysis.variables.items()}
        sheet = Sheet(labels, len(subset), pd.DataFrame(columns, labels.index))
        scope = Scope(
            sheet,
            parent.context,
            parent.library,
            parent.states,
            parent.rows[subset],
            self.analysis.statistics,
        )
        scope.undefined_mask = undefined_mask = np.zeros(len(subset), bool)
        try:
            actual = _get_columns(evaluate_factor(self.name, parent.code, scope).data)
        except ValueError, TypeError:
            return None
        equal_mask = np.ones(len(subset), bool)
        for key, expected in _get_columns(self.value.data).items():
            if key in actual:  # dummy columns exist only for the levels in the subset
                equal_mask &= _compare_columns(actual[key], expected[subset])
        return equal_mask | ~rows, undefined_mask


def _get_columns(data: Any) -> dict[Any, Any]:
    return data if type(data) is dict else {None: data}


def _compare_columns(actual: Any, expected: Any) -> Array:
    if isinstance(actual, pd.Categorical) or isinstance(expected, pd.Categorical):
        is_equal = np.asarray(actual, object) == np.asarray(expected, object)
        return np.asarray(is_equal | (pd.isna(actual) & pd.isna(expected)))
    finite = np.abs(expected[np.isfinite(expected)])
    with np.errstate(all="ignore"):
        typical_size = np.median(finite) if len(finite) else 0.0
        return np.isclose(actual, expected, TOLERANCE, TOLERANCE * typical_size, equal_nan=True)
