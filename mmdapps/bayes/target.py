"""The density prior·exp(−β·D²) that "vi" and "mcmc" share, in coordinates without limits."""

import math
from numbers import Real
from typing import Any

import numpy as np

from mmdapps.bayes.loss import Calibrated, Fresh, Loss, Tempered, inverted, lower_root
from mmdapps.bayes.priors import Line, Priors
from mmdapps.core.arrays import Array
from mmdapps.core.objectives import Objective, Point
from mmdapps.core.optimizers import gauss_newton
from mmdapps.core.parameters import Parameter
from mmdapps.results.fit import Fit

QUARTILES = np.array([0.25, 0.5, 0.75])


class Target(Objective):
    """Minus twice the log density. `space` maps the range of each prior to the whole line."""

    def __init__(self, fit: Fit, priors: Priors, beta: float | None) -> None:
        if beta is not None and not (isinstance(beta, Real) and 0 < beta < math.inf):
            raise ValueError(f"beta must be a positive number, or None to calibrate, not {beta!r}.")
        free, self.fit = priors.free, fit
        parameters = [priors.parameters[i] for i in np.flatnonzero(free)]
        if whole := [p.name for p in parameters if p.integer]:
            raise ValueError(
                f'{whole[0]} takes whole values only, which "vi" and "mcmc" cannot draw. Fix it in '
                'the fit, or use method="bootstrap".'
            )
        loss, values = Loss(fit, free), priors.values[free]
        self.line = Line(priors, loss.space.parameters)
        self.space, self.laws = self.line.space, self.line.laws
        self.start, self.steps = np.transpose(
            list(
                map(
                    self._start,
                    range(len(values)),
                    values,
                    fit._uncertainty.errors[free],
                )
            )
        )
        self.loss = (
            Calibrated(loss, values, fit.cov_params().to_numpy()[np.ix_(free, free)])
            if beta is None
            else Tempered(loss, float(beta))
        )
        self.facts: dict[str, Any] = {"beta": "calibrated" if beta is None else float(beta)}

    def _start(self, axis: int, value: float, error: float) -> tuple[float, float]:
        """A coordinate near the estimate, and a step by which to difference the prior."""
        parameter, law = self.space.parameters[axis], self.laws[axis]
        width, step = parameter.high - parameter.low, 1e-4
        if law:
            quartiles = law.quantile(law.levels[0] + QUARTILES * np.ptp(law.levels))
            step = 1e-3 * np.ptp(quartiles) if parameter.unbounded else step
        elif error == width == math.inf:
            raise ValueError(
                f"The data do not identify {parameter.name}, so a flat prior leaves it no "
                "posterior. Give it a prior, or fix it in the fit."
            )
        margin = min(error / 10, width / 4)
        if margin == math.inf and law:
            margin = np.ptp(quartiles) / 10
        inside = min(max(value, parameter.low + margin), parameter.high - margin)
        return parameter.coordinate(inside), step

    def values(self, z: Array) -> Array:
        """Of all the fit's parameters."""
        return self.line.values(z[None])[0]

    def allows(self, z: Array) -> bool:
        return self.fit._at(self.values(z)) is not None

    @np.errstate(all="ignore")
    def _point(self, z: Array, fresh: Fresh) -> Point:
        own = self.loss.space
        x = np.array(list(map(Parameter.coordinate, own.parameters, self.space.values(z))))
        point = self.loss.at(x, fresh)
        value = 2 * (point.value - float(self.line.log_densities(z[None]).sum()))

        @np.errstate(all="ignore")
        def slopes(free: Array) -> tuple[Array, Array]:
            gradient, curvature = point.slopes(free)
            chain = self.space.slopes(z) / own.slopes(x)
            below, here, above = self.line.log_densities(z + np.outer([-1, 0, 1], self.steps))
            gradient = chain * gradient - (above - below) / (2 * self.steps)
            # Next to an end the loss is a slope, which the logarithm bends by about 1.
            least = np.where(self.space.unitless, 0.25, (1e-4 / self.steps) ** 2 * self._informed)
            bends = np.maximum((2 * here - above - below) / self.steps**2, least)
            return gradient, curvature * np.outer(chain, chain) + np.diag(bends)

        value = value if math.isfinite(value) else math.inf
        return Point(value, slopes, abs(value) + 1e-300)

    @property
    def _informed(self) -> Array:
        return np.array([law is not None for law in self.laws])

    def at(self, x: Array) -> Point:
        return self._point(x, None)

    def sampled(self, x: Array, size: int, rng: np.random.Generator) -> Point:
        return self._point(x, (size, rng))

    def laplace(self) -> tuple[Array, Array]:
        """The mode next to the estimate, and a root of the inverse curvature there."""
        if self.at(self.start).value == math.inf:
            raise ValueError(
                "The priors leave out the estimate, and the model does not allow the nearest "
                "values that they do cover. Widen them."
            )
        mode = gauss_newton(self, self.space, self.start, small_gain=1e-3, steps=50).x
        curvature = self.at(mode).slopes(self.space.free)[1]
        return mode, inverted(lower_root(curvature)).T
