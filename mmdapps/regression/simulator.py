"""A user's regression model, given by the function that simulates a row's response."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from mmdapps.core.arrays import Array, chunks
from mmdapps.core.checks import unknown
from mmdapps.core.noise import quasi_uniforms, uniforms
from mmdapps.core.parameters import Parameter, declared
from mmdapps.fitting import simulator as marginal
from mmdapps.regression.model import Cases, RegressionModel
from mmdapps.results import saving

BLOCK_DRAWS = 2**15  # in one call of the user's function
MEAN_DRAWS = 2**10


class Covariates(marginal.ParameterValues):
    """The columns as a simulator sees them: ``x.a``, ``x["log(a)"]``, ``x[0]`` or ``a, b = x``."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(unknown("covariate", name, vars(self)))


class Simulator(marginal.UserCode, RegressionModel):
    """A regression model that can only be simulated, such as a nonlinear one.

    Parameters
    ----------
    simulate : ``simulate(p, x, u)`` returns one response for each row of the (m, noise) uniforms
        ``u``, from which it must take all its randomness. It reads parameters as ``p.name``, and
        the m rows' covariates as ``x.dose``, ``x["log(dose)"]``, ``x[0]`` or ``a, b = x``. There is
        no intercept column.
    params : each parameter's open domain as (low, high), with None for no limit.
    noise : the number of uniforms that one response needs.
    name : shown in summaries.
    """

    def __init__(
        self,
        simulate: Callable[[Any, Any, Array], Any],
        params: Mapping[str, tuple[float | None, float | None]],
        noise: int = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(simulate, params, noise, name)

    def coefficients(self, columns: Sequence[str]) -> tuple[Parameter, ...]:
        return self.parameters

    def over(self, cases: Cases) -> marginal.Simulator:
        """The simulator that shares its uniforms out among these rows, in order."""

        def simulate(p: marginal.ParameterValues, u: Array) -> Any:
            counts = np.diff(np.arange(len(cases) + 1) * len(u) // len(cases))
            columns = np.repeat(cases.design.T, counts, axis=1)
            return self._simulate(p, Covariates(dict(zip(cases.columns, columns, strict=True))), u)

        return marginal.Simulator(simulate, _domains(self.parameters), self.noise)

    def responses(self, values: Array, cases: Cases, noise: Array) -> Array:
        """(row, draw) responses from (row, draw, noise) uniforms."""
        draws = self.over(cases).simulate(values, noise.reshape(-1, self.noise))
        if draws.shape[1] != 1:
            raise ValueError(f"simulate returns {draws.shape[1]} columns; a response is one.")
        return draws.reshape(len(cases), -1) + np.reshape(cases.offset, (-1, 1))

    def at_nodes(self, values: Array, cases: Cases, nodes: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of rows, with their responses to the same (draw, noise) uniforms."""
        for rows in chunks(len(cases), max(BLOCK_DRAWS // len(nodes), 1)):
            noise = np.tile(nodes, (rows.stop - rows.start, 1))
            yield rows, self.responses(values, cases[rows], noise)

    def mean(self, values: Array, cases: Cases) -> Array:
        means = np.empty(len(cases))
        for rows, draws in self.at_nodes(values, cases, even_nodes(MEAN_DRAWS, self.noise)):
            means[rows] = draws.mean(axis=1)
        return means

    def draw(self, values: Array, scale: float, cases: Cases, rng: np.random.Generator) -> Array:
        if not len(cases):
            return np.empty(0)
        return self.responses(values, cases, uniforms(len(cases), self.noise, rng))[:, 0]

    def dump(self) -> saving.Document:
        """The model for a saved fit. Code is never saved."""
        return {"name": self.name, "params": _domains(self.parameters), "noise": self.noise}


def even_nodes(count: int, dimensions: int) -> Array:
    """Fixed quasi-random uniforms, which in each dimension are the middles of equal cells."""
    return (quasi_uniforms(count, dimensions, np.random.default_rng(0)) * count // 1 + 0.5) / count


def _domains(parameters: Sequence[Parameter]) -> dict[str, Any]:
    return {
        p.name: [None if math.isinf(end) else end for end in (p.low, p.high)] for p in parameters
    }


def restore_simulator(stored: saving.Document, supplied: Any) -> Simulator:
    """The supplied simulator or, without one, a stand-in that cannot simulate."""
    if supplied is None:
        return Simulator(marginal.no_code, stored["params"], stored["noise"], name=stored["name"])
    return marginal.supplied_again(supplied, Simulator, declared(stored["params"]))
