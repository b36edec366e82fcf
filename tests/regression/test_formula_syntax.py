"""Powers, exclusive or, lazy imports and limits in a formula."""

import re
import sys

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmdapps
from mmdapps import regression
from mmdapps.regression import formula_parser, limits

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(1, 2, (300, 25))).add_prefix("x")
TABLE = TABLE.assign(
    age=RNG.integers(2, 60, 300), a=RNG.random(300) < 0.5, b=RNG.random(300) < 0.5, y=TABLE.x0
)
VARIABLES = [f"x{index}" for index in range(1, 25)]


@pytest.mark.parametrize(
    ("formula", "suggestion"),
    [
        ("y ~ age + age**2", "I(age**2)"),
        ("y ~ age^3", "I(age**3)"),
        ("y ~ age**0.5", "I(age**0.5)"),
        ("y ~ age*age", "I(age**2)"),
        ("y ~ age + age:age", "I(age**2)"),
        ("y ~ x1:age^2", "I(age**2)"),
        ("y ~ (x1 + age^2)**2", "I(age**2)"),
        ("y ~ np.log(age)**2", "I(np.log(age)**2)"),
        ("y ~ `wind speed`^2", "I(`wind speed`**2)"),
        ("y^2 ~ age", "I(y**2)"),
        ("y ~ I(age^2)", "I(age**2)"),
        ("y ~ I(x1^2)", "I(x1**2)"),
        ("y ~ np.log(age^2)", "I(age**2)"),
        ("y ~ I(1 + 3*age^2 + 1)", "I(age**2)"),
        ("y ~ age.apply(lambda v: v^2)", "I(v**2)"),
    ],
)
def test_dropped_power_or_numeric_xor_is_rejected(formula, suggestion):
    with pytest.raises(ValueError, match=re.escape(suggestion)):
        regression.fit(formula, TABLE)


@pytest.mark.parametrize("term", ["I(a ^ b)", "I(a.astype(int) ^ b)", "I((a > 0) ^ (b > 0))"])
def test_xor_of_booleans_is_valid(term):
    expected = regression.fit("y ~ I(a != b)", TABLE).params
    np.testing.assert_allclose(regression.fit(f"y ~ {term}", TABLE).params, expected)


def test_power_of_the_dot_is_valid_for_one_column():
    assert len(regression.fit("y ~ .**2", TABLE[["y", "x1"]]).params) == 2


TERM_TREES = st.recursive(
    st.sampled_from("abcde"),
    lambda operands: (
        st.builds("({} {} {})".format, operands, st.sampled_from("+*:/"), operands)
        | st.builds("({} + f)**{}".format, operands, st.integers(1, 4))
    ),
    max_leaves=5,
).filter(lambda text: text.count("**") < 2 and not re.search(r"(\w) [*:] \1", text))


@given(TERM_TREES, st.sampled_from(["", "0 + "]), st.lists(st.booleans(), min_size=6, max_size=6))
def test_terms_and_column_count_equal_formulaics(right_side, intercept, is_categorical):
    text = f"y ~ {intercept}{right_side}"
    terms = formula_parser.parse(text, [])[1]
    assert list(map(str, terms)) == list(map(str, formulaic.Formula(text).rhs))
    kinds = dict(zip("abcdef", is_categorical, strict=True))
    table = pd.DataFrame({name: list("uvw") if kind else [1, 2, 4] for name, kind in kinds.items()})
    sizes = {name: limits.FactorSize(3 if kind else 1, kind) for name, kind in kinds.items()}
    names = [[factor.expr for factor in term.factors] for term in terms]
    expected = formulaic.model_matrix(text, table.assign(y=1)).rhs.shape[1]
    assert limits.check_design_size(names, sizes, 3) == expected


@pytest.mark.parametrize(
    "right_side",
    [
        "*".join(VARIABLES),
        f"({'+'.join(VARIABLES)})**12",
        ".**3",
        "poly(x1, 10**6)",
        "bs(x1, df=10**6)",
        "bs(x1, degree=1000)",
        "cr(x1, 10**6)",
        "poly(x1, 50):poly(x2, 50)",
        "bs(x1, df=1200) + bs(x2, df=1200)",
        "C(x1):C(x2)",
        " + ".join(f"C({name})" for name in VARIABLES),
        ":".join(f"C({name} > 1.5)" for name in VARIABLES),
        ":".join(f"C({name} > 1.5)" for name in VARIABLES[:10]),
        "C(age, levels=range(10**9))",
        "hashed(age, 10**9)",
    ],
    ids=lambda text: text[:30],
)
def test_oversized_formula_is_rejected(right_side):
    with pytest.raises(ValueError, match="above the limit"):
        regression.fit(f"y ~ {right_side}", TABLE)


@pytest.mark.parametrize(("row_count", "level_count"), [(20_000, 10_000), (400_000, 1_500)])
def test_factor_with_too_many_levels_or_cells_is_rejected(row_count, level_count):
    identifiers = pd.Categorical(np.arange(row_count) % level_count)
    with pytest.raises(ValueError, match=r"'id' is .* above the limit"):
        regression.fit("y ~ .", {"y": np.arange(row_count), "id": identifiers})


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_too_many_array_columns_are_rejected(convert):
    with pytest.raises(ValueError, match="3,001, above the limit"):
        regression.fit_arrays(convert(np.zeros((10, 3000))), np.arange(10))


def test_large_supported_designs_are_within_the_limits():
    sizes = {"id": limits.FactorSize(1149, True)}
    assert limits.check_design_size([["1"], ["id"]], sizes, 100_000) == 1149
    sizes = {f"x{index}": limits.FactorSize(1) for index in range(200)}
    assert limits.check_design_size([["1"], *([name] for name in sizes)], sizes, 10**7) == 201


@pytest.mark.parametrize(
    ("statement", "term"),
    [
        ("lazy from lazy_transforms import log", "log(x1)"),
        ("lazy from lazy_transforms import log", "x1.apply(log)"),
        ("lazy from lazy_transforms import log as scale", "scale(x1)"),
        ("lazy import lazy_transforms as np", "np.log(x1)"),
        ("lazy from lazy_transforms import SHIFT", "log(x1 + SHIFT)"),
    ],
)
@pytest.mark.parametrize(
    "call",
    [
        "regression.fit(formula, table).params",
        "mmdapps.rolling(regression.fit, formula, table, window=300, n_jobs=1).params[0]",
    ],
)
def test_lazy_import_is_resolved_only_if_used(statement, term, call, tmp_path, monkeypatch):
    source = "import numpy\nSHIFT = 1\ndef log(x):\n    return numpy.log1p(x)\n"
    (tmp_path / "lazy_transforms.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"mmdapps": mmdapps, "regression": regression, "table": TABLE, "__name__": "script"}
    program = f"lazy from absent_module import exp, x1\n{statement}\nactual = {call}"
    try:
        exec(program, names := names | {"formula": f"y ~ {term}"})
    finally:
        sys.modules.pop("lazy_transforms", None)
    np.testing.assert_allclose(names["actual"], regression.fit("y ~ np.log1p(x1)", TABLE).params)
