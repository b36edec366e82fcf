import subprocess
import sys

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from mmdapps import datasets, regression

IMPOSSIBLE = {
    "check_sample_weight_equivalence_on_dense_data": (
        "It fits 31 coefficients to 15 rows, where no row can be an outlier and no majority "
        "determines a fit. Besides, the flags count rows, so a weight is not a repeated row."
    )
}


# The checks' data are often collinear, or a few whole numbers that a fit warns about.
@pytest.mark.filterwarnings("ignore::mmdapps.FitWarning")
@parametrize_with_checks([regression.MMDRegressor()], expected_failed_checks=lambda _: IMPOSSIBLE)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_is_fit_arrays_and_works_in_a_search():
    table = datasets.load("stackloss")
    X, y = table.drop(columns="stack_loss"), table.stack_loss
    estimator, fit = regression.MMDRegressor().fit(X, y), regression.fit_arrays(X, y)
    assert estimator.result_.params.equals(fit.params)
    np.testing.assert_allclose(estimator.predict(X), estimator.intercept_ + X @ estimator.coef_)
    assert estimator.outliers_.tolist() == fit.outliers.tolist()
    pipeline = make_pipeline(StandardScaler(), regression.MMDRegressor())
    search = GridSearchCV(pipeline, {"mmdregressor__family": ["gaussian", "gamma"]}, cv=3)
    assert np.isfinite(search.fit(X, y).cv_results_["mean_test_score"]).all()


def test_without_scikit_learn_the_error_says_what_to_install():
    script = (
        "import sys; sys.modules['sklearn'] = None; from mmdapps.regression import *; "
        "from mmdapps.regression import MMDRegressor"
    )
    outcome = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert 'pip install "mmdapps[sklearn]"' in outcome.stderr
