"""`fit_arrays` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.regression.fit import fit_arrays

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        'MMDRegressor needs scikit-learn 1.6 or later: pip install "mmdapps[sklearn]".'
    ) from error


class MMDRegressor(RegressorMixin, BaseEstimator):
    """Robust regression by minimum MMD.

    Parameters
    ----------
    family, link, kernel, covariate_kernel, efficiency, contamination : as in `regression.fit`.
    fit_intercept : whether to add an intercept.
    random_state : the fit's `rng`.

    Attributes
    ----------
    coef_, intercept_, scale_ : the estimates.
    outliers_ : whether each training row is flagged.
    result_ : the `RegressionFit`, with standard errors, a summary and prediction intervals.
    """

    def __init__(
        self,
        family: Any = "gaussian",
        *,
        link: Any = None,
        fit_intercept: bool = True,
        kernel: Any = None,
        covariate_kernel: Any = None,
        efficiency: float | None = None,
        contamination: str | float = "auto",
        random_state: Any = None,
    ) -> None:
        self.family = family
        self.link = link
        self.fit_intercept = fit_intercept
        self.kernel = kernel
        self.covariate_kernel = covariate_kernel
        self.efficiency = efficiency
        self.contamination = contamination
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        names = getattr(self, "feature_names_in_", None)
        options = self.get_params(deep=False)
        seed, intercept = options.pop("random_state"), options.pop("fit_intercept")
        self.result_ = result = fit_arrays(
            X if names is None else dict(zip(names, X.T, strict=True)),
            y,
            intercept=intercept,
            sample_weight=None if sample_weight is None else np.asarray(sample_weight),
            rng=seed.randint(2**31 - 1) if isinstance(seed, np.random.RandomState) else seed,
            **options,
        )
        values, first = result.params.to_numpy(copy=True), int(result.model.design.intercept)
        self.intercept_, self.coef_ = float(values[0]) if first else 0.0, values[first:]
        self.scale_, self.outliers_ = result.scale, result.outliers.to_numpy(bool, na_value=False)
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.result_.predict(validate_data(self, X, reset=False))
