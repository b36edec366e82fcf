"""The error against the outliers' distance, beside RLMDetSMM, drawn into docs/."""

import io
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from common import IS_SMOKE, arguments, select_size
from matplotlib.figure import Figure
from regression_data import likelihood, sample, spoil
from statsmodels.robust.resistant_linear_model import RLMDetSMM

from mmdapps import regression

ROWS, DISTANCES = select_size((1000, (1, 2, 3, 4, 5, 7, 10, 15, 30)), (100, (5,)))
FIGURE_PATH = Path(__file__).parents[1] / "docs" / "regression-distance.png"
FITS = {
    "mmdapps": lambda X, y: regression.fit_arrays(X, y).params.to_numpy(),
    "RLMDetSMM": lambda X, y: RLMDetSMM(y, sm.add_constant(X)).fit().params,
}


def ratios(share, distance, shift, repeats, rng):
    squares, bad = np.zeros(len(FITS) + 1), round(share * ROWS)
    for _ in range(repeats):
        X, y, truth = sample("gaussian", ROWS, rng)
        spoil("gaussian", X, y, truth, bad, distance, shift, rng)
        found = [fit(X, y) for fit in FITS.values()]
        found.append(likelihood("gaussian", X[bad:], y[bad:], truth))
        squares += np.sum((np.array(found) - truth) ** 2, axis=1)
    return np.sqrt(squares[:-1] / squares[-1])


if __name__ == "__main__":
    options = arguments(__doc__, repeats=8)
    generator = np.random.default_rng(options.seed)
    warnings.simplefilter("ignore")
    figure = Figure((9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    titles = "In the response", "A cluster 5 standard deviations along a covariate"
    for axes, shift, title in zip(panels, (0, 5), titles, strict=True):
        for share, style in (0.1, "--"), (0.3, "-"):
            curves = np.array(
                [ratios(share, d, shift, options.repeats, generator) for d in DISTANCES]
            )
            for number, (name, curve) in enumerate(zip(FITS, curves.T, strict=True)):
                print(f"shift {shift}, {share:.0%}, {name:10}", curve.round(2), flush=True)
                axes.loglog(
                    DISTANCES,
                    curve,
                    style,
                    c=f"C{number}",
                    marker=".",
                    label=f"{name}, {share:.0%}",
                )
        axes.set(title=title, xlabel="The outliers' residual, in standard deviations")
        axes.set_xticks(DISTANCES, map(str, DISTANCES))
        axes.set_yticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
        axes.minorticks_off()
    panels[0].set_ylabel("Error over least squares' on the good rows")
    panels[0].legend()
    figure.savefig(io.BytesIO() if IS_SMOKE else FIGURE_PATH, dpi=90)
