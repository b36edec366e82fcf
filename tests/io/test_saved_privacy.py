"""Without `data=True`, no kind of fit saves a row label or a data value. All results pickle."""

import copy
import json
import pickle
import re
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL, OWN_CLAYTON, garch_returns
from saved_fits import save_and_load, save_to_text
from scipy import signal, special, stats

import mmdapps
from mmdapps import copulas, distributions, generative, regression, sde, timeseries
from mmdapps.results.redaction import NoteTemplate, redact_notes
from mmdapps.results.warnings import held_warnings

SAVED = Path(__file__).with_name("saved")
ROW_COUNT = 251  # odd, so that a median is a data value
OUTLIER_ROWS = [100, 101, 102, 103, 104, 106]  # close together, for the note on clustered flags
ACCOUNTS = pd.Index([f"account{row:04}" for row in range(ROW_COUNT)])
DAYS = pd.bdate_range("1987-03-02", periods=ROW_COUNT)
NOISE = np.random.default_rng(0).standard_normal((ROW_COUNT, 4))


def contaminate(values, shift, index=ACCOUNTS):
    values = np.array(values).reshape(ROW_COUNT, -1)
    values[OUTLIER_ROWS] += shift
    return pd.DataFrame(values, index, list("xyz")[: values.shape[1]]).squeeze()


def simulate_autoregression(p, u):
    return signal.lfilter([p.sigma], [1, -p.ar], special.ndtri(u[..., 0]), axis=1)


def make_panel(initial_state, is_irregular=False):
    """A long table of 31 paths with 8 dates each."""
    rng, tables = np.random.default_rng(1), []
    for path in range(31):
        days = np.cumsum([0, *(rng.integers(1, 9, 7) if is_irregular else [3] * 7)])
        start = initial_state or rng.normal(2, 1)
        levels = sde.simulate("ou", (0.2, 2, 0.3), times=days, x0=start, rng=rng).values.ravel()
        levels[4] += 9 * (path == 5)
        dates = DAYS[0] + pd.to_timedelta(days, "D")
        tables.append(pd.DataFrame({"path": ACCOUNTS[path], "time": dates, "x": levels}))
    return pd.concat(tables, ignore_index=True)


class Case(NamedTuple):
    fit: Callable
    data: pd.Series | pd.DataFrame
    model: object = None  # that `load` needs
    origin_row_count: int = 0  # of the last rows, from which a forecast starts


CORRELATED = NOISE[:, :3] @ np.linalg.cholesky(0.85 + 0.15 * np.eye(3)).T
ASSETS = 0.01 * contaminate(CORRELATED, [9, -9, 0])
PAIR, COLUMN = ASSETS[["x", "y"]], contaminate(NOISE[:, 0], 30)
VOLATILE = contaminate(garch_returns(special.ndtr(CORRELATED[:, :2]))[0], [0.2, -0.2], DAYS)
SERIES = contaminate(signal.lfilter([1], [1, -0.6], NOISE[:, 0]), 30, DAYS)
CLOUDS = contaminate(NOISE[:, :2] + 6 * (NOISE[:, 2:3] > 0), 40)
STATIONARY = timeseries.StationarySimulator(
    simulate_autoregression, {"ar": (-1, 1), "sigma": (0, None)}, burn_in=20
)
TRACED = sde.SDE(
    lambda x, t, p: -p.speed * x[0],
    lambda x, t, p: p.sigma,
    {"x": (None, None)},
    {"speed": (0, None), "sigma": (0, None)},
)
fit_panel = partial(sde.fit, "ou", time_unit="day")
CASES = {
    "pair": Case(partial(copulas.fit, "gaussian"), PAIR),
    "one flagged row": Case(
        partial(copulas.fit, "gaussian"), PAIR.drop(ACCOUNTS[OUTLIER_ROWS[1:]])
    ),
    "50 rows": Case(partial(copulas.fit, "gaussian"), PAIR[52:102]),
    "auto": Case(partial(copulas.fit, "auto", families=["gaussian", "frank"]), PAIR),
    "matrix": Case(partial(copulas.fit, "student"), ASSETS.set_axis(DAYS)),
    "vine": Case(partial(copulas.fit, "vine", families=["gaussian"]), ASSETS),
    "GARCH margins": Case(partial(copulas.fit, "gaussian", margins="garch"), VOLATILE),
    "uniform margins": Case(
        partial(copulas.fit, "gaussian", margins="uniform"),
        special.ndtr(100 * PAIR.clip(-0.03, 0.03) + 0.01 * NOISE[:, 2:]),
    ),
    "own family": Case(partial(copulas.fit, OWN_CLAYTON), PAIR, OWN_CLAYTON),
    "normal": Case(partial(distributions.fit, "normal"), COLUMN),
    "repeated value": Case(
        partial(distributions.fit, "normal"), COLUMN.mask(NOISE[:, 1] > 1, COLUMN.iloc[0])
    ),
    "trimmed tail": Case(
        partial(distributions.fit, "normal"), pd.Series(np.exp(NOISE[:, 0]), ACCOUNTS)
    ),
    "pareto": Case(partial(distributions.fit, "pareto"), np.exp(COLUMN.abs() / 3)),
    "uniform": Case(
        partial(distributions.fit, "uniform"), contaminate(special.ndtr(NOISE[:, 0]), 9)
    ),
    "scipy": Case(partial(distributions.fit, stats.logistic), COLUMN),
    "other distance": Case(partial(distributions.fit, "normal", distance="cvm"), COLUMN),
    "multivariate normal": Case(partial(distributions.fit, "multivariate_normal"), ASSETS),
    "point mass": Case(partial(distributions.fit, "point_mass"), ASSETS),
    "mixture": Case(partial(distributions.fit, "gaussian_mixture"), CLOUDS),
    "simulator": Case(partial(mmdapps.fit, NORMAL), COLUMN, NORMAL),
    "regression": Case(partial(regression.fit, "y ~ x"), PAIR),
    "SDE path": Case(partial(sde.fit, TRACED, time_unit="day"), SERIES, None, 1),
    "SDE paths with one start": Case(fit_panel, make_panel(np.pi)),
    "SDE paths with own starts": Case(fit_panel, make_panel(None)),
    "SDE paths with own times": Case(fit_panel, make_panel(None, is_irregular=True)),
    "ARMA": Case(partial(timeseries.fit, timeseries.ARMA(1, 1)), SERIES, None, 1),
    "GARCH": Case(partial(timeseries.fit, "garch"), VOLATILE.x, None, 1),
    "hidden Markov": Case(partial(timeseries.fit, "hidden_markov"), CLOUDS.x),
    "stochastic volatility": Case(
        partial(timeseries.fit, timeseries.StochasticVolatility()), VOLATILE.x, None, 1
    ),
    "stationary simulator": Case(partial(timeseries.fit, STATIONARY), SERIES, STATIONARY, 12),
}
if find_spec("torch"):
    CASES["generator"] = Case(
        partial(generative.fit, generative.Network((4,)), max_steps=2),
        ASSETS.clip(ASSETS.x.nsmallest(9).max(), ASSETS.x.nlargest(19).min()),
    )


@cache
def get_fit(name):
    with held_warnings():
        return CASES[name].fit(CASES[name].data)


def iterate_leaves(node):
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from iterate_leaves(child)
    else:
        yield node


def find_leaks(text, values, labels):
    """The `values` and `labels` that a saved fit holds: as numbers, or printed in its text."""
    leaves = list(iterate_leaves(json.loads(text)))
    numbers = np.array([leaf for leaf in leaves if isinstance(leaf, int | float)], dtype=float)
    prose = " ".join(leaf for leaf in leaves if isinstance(leaf, str))
    words = set(re.findall(r"-?\d+\.\d+(?:e[-+]\d+)?", prose))
    leaks = [
        value
        for value in values
        if np.isclose(numbers, value, rtol=1e-12, atol=0).any()
        or float(f"{value:.6g}") in numbers
        or words & {f"{value:.{digits}g}" for digits in range(3, 18)}
    ]
    for label in labels:
        if isinstance(label, pd.Timestamp):
            if (
                str(label.date()) in prose
                or np.isin(label.value // 1000 ** np.arange(4), numbers).any()
            ):
                leaks.append(label)
        elif label in prose:
            leaks.append(label)
    return leaks


def get_private_data(case):
    """All values and row labels, but for a forecast's origin."""
    table = pd.DataFrame(case.data)[: len(case.data) - case.origin_row_count]
    labels = {*table.path, *table.time} if "path" in table else table.index
    return table.select_dtypes(float).to_numpy().ravel(), labels


@pytest.mark.parametrize("name", CASES)
def test_no_row_label_or_data_value_is_saved(name, tmp_path):
    case, fit = CASES[name], get_fit(name)
    values, labels = get_private_data(case)
    full_text = save_to_text(fit, data=True) if fit.kind != "generator" else None
    if full_text and name != "GARCH margins":  # which saves residuals
        assert set(find_leaks(full_text, values, [])) >= set(values[values != np.pi])
    loaded = save_and_load(fit, tmp_path, model=case.model)
    text = (tmp_path / "fit.json").read_text()
    assert find_leaks(text, values, labels) == []
    assert json.loads(text)["version"] == 2
    loaded.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(text)
    save_and_load(fit, tmp_path, data=True, model=case.model).save(tmp_path / "again.json")
    assert find_leaks((tmp_path / "again.json").read_text(), values, labels) == []


def test_the_cases_cover_every_note_template():
    notes = [note for name in CASES for note in get_fit(name).summary().notes]
    for template in NoteTemplate:
        assert any(template.redact(note) != note for note in notes), template


def test_a_label_that_looks_like_a_note_is_removed():
    note = NoteTemplate.FLAGGED_ROWS.format(
        count="1,002", labels="a.\nb {x}, left out of the estimate: c"
    )
    assert redact_notes([note]) == ["1,002 flagged row(s), left out of the estimate."]


def test_irregular_times_are_replaced_by_a_grid(tmp_path):
    times = save_and_load(get_fit("SDE paths with own times"), tmp_path).sample(1).time
    assert len(times) == 8 and times[0] == 0 and np.ptp(np.diff(times)) == 0


def test_a_perturbed_initial_state_is_within_one_step_of_the_data(tmp_path):
    fit = get_fit("SDE paths with one start")
    actual, expected = save_and_load(fit, tmp_path).sample(200, rng=0), fit.sample(200, rng=0)
    assert 0 < (actual.x - expected.x).abs().max() < fit.params["sigma"] * np.sqrt(3)


def test_equations_that_read_the_time_keep_their_clock(tmp_path):
    model = sde.SDE(
        lambda x, t, p: np.sin(t) - p.speed * x[0],
        lambda x, t, p: p.sigma,
        {"x": (None, None)},
        {"speed": (0, None), "sigma": (0, None)},
    )
    with held_warnings():
        fit = sde.fit(model, SERIES[:60], time_unit="day")
    assert save_and_load(fit, tmp_path).sample(5, rng=0).equals(fit.sample(5, rng=0))


def get_saved_paths(version):
    paths = sorted(SAVED.glob(f"v{version}_*.json"))
    return [path for path in paths if "generator" not in path.name or find_spec("torch")]


@pytest.mark.parametrize("path", get_saved_paths(1), ids=lambda path: path.stem)
def test_a_version_1_file_is_redacted_when_saved_again(path, tmp_path):
    document = json.loads(path.read_text())
    model = document["model"]
    private = [
        document.get("data", {}).get("values", []),
        [margin["quantiles"] for margin in model.get("margins", [])],
        model.get("flagged_rows", []),
        model.get("state", {}).get("centre", []),
        [row[1:] for row in document.get("training", {}).get("quantiles", [])],
    ]
    # Counts and indices would coincide with integer data.
    values = [value for value in iterate_leaves(private) if isinstance(value, float) and value % 1]
    loaded = save_and_load(original := mmdapps.load(path), tmp_path)
    text = (tmp_path / "fit.json").read_text()
    assert find_leaks(text, values, []) == []
    assert not re.search(r"\d{4}-\d\d-\d\d|of the estimate:", text)
    assert loaded.nobs == original.nobs


@pytest.mark.parametrize("path", get_saved_paths(2), ids=lambda path: path.stem)
def test_a_version_2_file_opens_samples_and_saves_unchanged(path, tmp_path):
    """These files are never rewritten: a new format adds its own."""
    fit = mmdapps.load(path)
    assert np.isfinite(pd.DataFrame(fit.sample(50, rng=0)).to_numpy()).all()
    fit.save(tmp_path / "again.json")
    actual, expected = (json.loads(p.read_text())["model"] for p in (tmp_path / "again.json", path))
    assert {key: actual[key] for key in expected} == expected  # optional keys may be added


def test_loading_an_edited_file_leaves_the_warning_filters_alone(tmp_path, monkeypatch):
    document = json.loads((SAVED / "v2_pair.json").read_text())
    del document["checksum"]
    (tmp_path / "fit.json").write_text(json.dumps(document))
    filters, observed = warnings.filters, []
    monkeypatch.setattr(
        copulas.result.CopulaFit, "sample", lambda *_, **__: observed.append(warnings.filters)
    )
    mmdapps.load(tmp_path / "fit.json")
    assert len(observed) == 1 and observed[0] is filters


def compute_results(fit, case, has_data):
    """What the methods of `fit` return, by name."""
    rows = [case.data] if fit.kind == "regression" else []
    results = {"summary": fit.summary(), "sample": fit.sample(3, *rows, rng=0)}
    if fit.kind == "copula" and "uniform" not in case.fit.keywords.values():
        results["risk"] = fit.expected_shortfall(np.ones(case.data.shape[1]), 0.95)
        results["contributions"] = results["risk"].contributions
    if fit.kind == "timeseries" or (fit.kind == "sde" and case.origin_row_count):
        results["forecast"] = fit.forecast(2, n=100)
    if has_data:
        results["outliers"] = fit.outliers
    return results


def make_copies(result):
    return pickle.loads(pickle.dumps(result)), copy.deepcopy(result)


@pytest.mark.parametrize("state", ["live", "loaded", "loaded with data"])
@pytest.mark.parametrize("name", CASES)
def test_every_fit_and_result_pickles_and_deep_copies(name, state, tmp_path):
    case, fit, has_data = CASES[name], get_fit(name), state != "loaded"
    if state != "live":
        fit = save_and_load(fit, tmp_path, has_data, case.model)
    with held_warnings():
        expected = compute_results(fit, case, has_data)  # which also fills the fit's caches
        actual = [compute_results(each, case, has_data) for each in make_copies(fit)]
    for results in *actual, *make_copies(expected):
        assert repr(results) == repr(expected)
    if "risk" in expected:
        for risk in make_copies(expected["risk"]):
            assert risk.contributions.equals(expected["contributions"])


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda: get_fit("vine").bootstrap(2),
        lambda: get_fit("SDE path").bootstrap(2),
        lambda: get_fit("normal").gof(3),
        lambda: get_fit("normal").bound(),
        lambda: copulas.backtest("gaussian", VOLATILE, [0.5, 0.5], window=200, refit=30),
        lambda: mmdapps.load(SAVED / "v1_own_family.json"),
        lambda: mmdapps.load(SAVED / "v1_simulator.json"),
    ],
)
def test_other_results_pickle_and_deep_copy(compute_result):
    with held_warnings():
        result = compute_result()
    for duplicate in make_copies(result):
        assert type(duplicate) is type(result) and repr(duplicate) == repr(result)
