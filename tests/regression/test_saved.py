import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_fits import assert_same_summary

import mmdapps
from mmdapps import regression
from mmdapps.kernels import Laplace


def make_table(count=120):
    rng = np.random.default_rng(0)
    x, years, g = rng.normal(size=count), rng.uniform(1, 4, count), rng.choice(list("abc"), count)
    columns = {
        "x": np.where(np.arange(count) == 9, np.nan, x),
        "years at risk": years,
        "g": g,
        "band": pd.cut(years, 3),
        "day": pd.to_datetime(rng.choice(["2024-01-01", "2024-06-01"], count)),
        "y": x + rng.normal(size=count) + 30 * (np.arange(count) == 5),
        "claims": rng.poisson(years * np.exp(1 + x / 2)),
        "wins": rng.binomial(10, 1 / (1 + np.exp(-x))),
        "answer": np.where(x + rng.logistic(size=count) > 0, "yes", "no"),
    }
    return pd.DataFrame(columns, [f"r{i}" for i in range(count)])


TABLE, KNOTS = make_table(), np.array([-0.5, 0.5])
FITS = {
    "transforms": lambda: regression.fit(
        "y ~ bs(x, knots=KNOTS) + poly(`years at risk`, 2) + C(g, Treatment('b'))", TABLE
    ),
    "more transforms": lambda: regression.fit(
        "y ~ cr(x, df=3, constraints='center') + scale(np.sqrt(claims)) + C(g, contr.sum)", TABLE
    ),
    "odd levels": lambda: regression.fit("y ~ x + band + C(day) + C(wins > 5)", TABLE),
    "exposure": lambda: regression.fit(
        "claims ~ x", TABLE, "poisson", exposure="years at risk", groups="g"
    ),
    "trials": lambda: regression.fit("wins ~ x", TABLE, "binomial", trials=10, link="probit"),
    "levels": lambda: regression.fit("answer ~ x", TABLE, "binomial", cov_type="hac"),
    "arrays": lambda: regression.fit_arrays(TABLE[["x"]], TABLE.y, fixed={"scale": 1}),
    "kernels": lambda: regression.fit("y ~ x", TABLE, kernel=Laplace(), covariate_kernel="laplace"),
}


@pytest.mark.parametrize("data", [False, True])
@pytest.mark.parametrize("kind", FITS)
def test_a_loaded_fit_behaves_as_the_saved_one(kind, data, tmp_path):
    fit, path = FITS[kind](), tmp_path / "fit.json"
    fit.save(path, data=data)
    loaded = mmdapps.load(path)
    assert_same_summary(loaded, fit, data)
    assert loaded.pvalues.equals(fit.pvalues) and loaded.df_resid == fit.df_resid
    expected = fit.predict(TABLE, interval="prediction")
    pd.testing.assert_frame_equal(loaded.predict(TABLE, interval="prediction"), expected)
    assert loaded.sample(5, TABLE, rng=0).equals(fit.sample(5, TABLE, rng=0))
    if data:
        pd.testing.assert_frame_equal(loaded.diagnostics(), fit.diagnostics())
        assert loaded.bootstrap(2).params.equals(fit.bootstrap(2).params)
        assert loaded.sample(5, rng=0).astype(str).equals(fit.sample(5, rng=0).astype(str))
    else:
        for needs_rows in (
            loaded.predict,
            loaded.plot,
            lambda: loaded.resid,
            lambda: loaded.sample(1),
        ):
            with pytest.raises(ValueError, match="data=True"):
                needs_rows()
    loaded.save(tmp_path / "again.json", data=data)
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())


def test_without_its_data_a_file_holds_no_rows(tmp_path):
    outside, path = TABLE["years at risk"].to_numpy(), tmp_path / "fit.json"
    fit = regression.fit(
        "y ~ center(x) + outside + g", TABLE, offset=outside / 7, groups=TABLE.wins
    )
    fit.save(path)
    numbers = []
    json.loads(path.read_text(), parse_float=lambda text: numbers.append(float(text)))
    assert len(numbers) < len(TABLE)
    assert not np.isin(numbers, [TABLE.x, TABLE.y, outside, outside / 7]).any()


def test_a_file_of_format_1_still_opens_and_predicts():
    """The file is never rewritten: a new format adds its own."""
    fit = mmdapps.load(Path(__file__).parents[1] / "io" / "saved" / "v1_regression.json")
    assert "cluster (3 groups)" in str(fit.summary())
    assert fit.outliers.index[fit.outliers.fillna(False)].tolist() == ["r5"]
    intercept, slope, _, level = fit.params
    index = intercept + slope * (2 - TABLE.x[:60].mean()) + level
    found = fit.predict({"x": 2, "g": "c", "years at risk": 3}, interval="prediction").iloc[0]
    assert found.lower < found["mean"] == pytest.approx(3 * np.exp(index))
    assert fit.sample(2).columns.tolist() == ["claims", "x", "g", "years at risk"]
    assert fit.bootstrap(2).params.shape == (2, 4)


def cube(values):
    return values**3


@pytest.mark.parametrize("formula", ["y ~ x + center(cube(x))", "y ~ x + g.str.upper()"])
def test_a_formula_with_other_code_predicts_once_it_is_passed_again(formula, tmp_path):
    fit, path = regression.fit(formula, TABLE), tmp_path / "fit.json"
    fit.save(path)
    mmdapps.load(path).save(path)
    loaded = mmdapps.load(path)
    assert_same_summary(loaded, fit, data=False)
    with pytest.raises(ValueError, match=r"mmdapps.load\(path, formula="):
        loaded.predict(TABLE)
    assert mmdapps.load(path, formula=formula).predict(TABLE[:5]).equals(fit.predict(TABLE[:5]))
    with pytest.raises(ValueError, match="the one that was fitted"):
        mmdapps.load(path, formula="y ~ x")


@pytest.mark.parametrize(
    "code",
    [
        "open({file}, 'w')",
        "__import__('pathlib').Path({file}).touch()",
        "np.savetxt({file}, x)",
        "x.to_csv({file})",
        "I(open)({file}, 'w')",
        "[open({file}, 'w') for _ in x]",
        "C(x, open)",
        "Q('open')",
        "center(x, _state=__builtins__)",
    ],
)
@pytest.mark.filterwarnings("ignore:.*changed since it was saved")
def test_code_in_an_edited_file_is_never_run(code, tmp_path):
    path, witness = tmp_path / "fit.json", tmp_path / "written"
    regression.fit("y ~ x", TABLE).save(path)
    document = json.loads(path.read_text())
    document["model"]["design"]["code"]["x"] = code.format(file=repr(str(witness)))
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"runs no code|Unknown"):
        mmdapps.load(path).predict(TABLE)
    with pytest.raises(ValueError, match="the one that was fitted"):
        mmdapps.load(path, formula="y ~ x")
    assert not witness.exists()
