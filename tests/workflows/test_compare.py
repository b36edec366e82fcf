import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import NORMAL
from scipy import signal

import mmdapps
from mmdapps import distributions, timeseries

NOISE = np.random.default_rng(0).normal(size=400)
X = pd.Series(np.append(2 + NOISE[:380], np.full(20, 100)), name="<b>$")


def test_each_row_is_that_distances_own_fit():
    found = mmdapps.compare("normal", X, features=lambda x: [x, x**2], efficiency=0.9)
    assert " ".join(found.fits) == "mmd ks cvm wasserstein energy hellinger tv kl mean"
    assert found["mmd"].params.equals(distributions.fit("normal", X, efficiency=0.9).params)
    alone = distributions.fit("normal", X, distance="ks")
    frame = found.to_frame(0.1).loc["ks"]
    assert np.array_equal(frame.iloc[:, :4], np.c_[alone.params, alone.bse, alone.conf_int(0.1)])
    assert found.params.loc[["kl", "mean"], "loc"].tolist() == pytest.approx([X.mean()] * 2, 1e-3)
    assert "mmd: 20 row(s) are flagged" in str(found)

    density, loc, scale = found.plot().axes
    assert len(density.lines) == 9
    assert scale.get_xlim()[1] < 3, "the likelihood's estimate is written at the edge"
    assert float(scale.texts[0].get_text()) == pytest.approx(X.std(ddof=0), 1e-3)
    assert loc.get_xlabel() == "loc"


def test_a_refusal_is_listed_unless_the_distance_was_named():
    found = pickle.loads(pickle.dumps(mmdapps.compare(NORMAL, X, fixed={"scale": 1})))
    assert list(found.refused) == ["kl"]
    assert "gives no density" in found._repr_html_()
    assert (found.bse["scale"] == 0).all()
    assert len(found.plot().axes) == 2
    with pytest.raises(KeyError, match="gives no density"):
        found["kl"]
    with pytest.raises(ValueError, match="gives no density"):
        mmdapps.compare(NORMAL, X, ["mmd", "kl"])


def test_a_series():
    y = signal.lfilter([1], [1, -0.8], NOISE)
    y[::20] += 15
    found = mmdapps.compare(timeseries.ARMA(1, 1), y)
    assert found["kl"].params.equals(timeseries.fit(timeseries.ARMA(1, 1), y, distance="kl").params)
    assert str(found).count("Refused by") == 1
    assert len(found.plot().axes) == 5


def test_several_columns_and_labels_stay_text():
    table = pd.DataFrame(NOISE.reshape(-1, 2), columns=["<b>$", "c"])
    found = mmdapps.compare("multivariate_normal", table, ["mmd", "kl"])
    assert found.params.shape == (2, 5)
    assert "<b>" not in found._repr_html_()
    found.plot().canvas.draw()


def test_a_warning_names_its_distance():
    with pytest.warns(mmdapps.ConvergenceWarning, match="^kl: .*upper edge"):
        found = mmdapps.compare("normal", X, ["mmd", "kl"], bounds={"scale": (0.1, 5)})
    assert found.to_frame()["converged"].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("normal", X, ["mmd", "kss"]), {}, "Did you mean 'ks'"),
        (("normal", X, []), {}, "is empty"),
        (("normal", X, ["ks"]), {"kernel": "laplace"}, "not among the distances"),
        (("normal", np.ones(50)), {}, "constant"),
        (("normal", X), {"features": np.mean}, "not their means"),
        (("nromal", X), {}, "Did you mean 'normal'"),
    ],
)
def test_bad_input_is_raised_and_not_listed(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        mmdapps.compare(*arguments, **options)
