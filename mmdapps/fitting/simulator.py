"""A user's model, given by the function that simulates it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import MAX_DIMENSION_COUNT, check_count, unknown
from mmdapps.core.model import Model
from mmdapps.core.noise import quasi_uniforms
from mmdapps.core.parameters import Parameter, declared
from mmdapps.results import saving
from mmdapps.results.warnings import warn

STORED_DRAWS, STORED_VALUES = 2**13, 2**18


class ParameterValues:
    """The parameters as a simulator sees them: ``p.a``, ``p["a"]`` or ``a, b = p``."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        vars(self).update(values)

    def __getattr__(self, name: str) -> float:
        raise AttributeError(unknown("parameter", name, vars(self)))

    def __getitem__(self, key: str | int) -> float:
        return getattr(self, key) if isinstance(key, str) else list(self)[key]

    def __iter__(self) -> Iterator[float]:
        return iter(vars(self).values())

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(vars(self))


class UserCode:
    """A model that the user gave as a function of its parameters and of uniforms."""

    def __init__(self, simulate: Callable[..., Any], params: Any, noise: int, name: str | None):
        if not callable(simulate):
            raise TypeError(f"simulate must be a function, not {simulate!r}.")
        self.parameters, self.noise = (
            declared(params),
            check_count("noise", noise, 1, MAX_DIMENSION_COUNT),
        )
        self.name = name or getattr(simulate, "__name__", "simulator").strip("<>")
        self._simulate = simulate

    def _called(self, values: Array, noise: Array) -> Array:
        with np.errstate(all="ignore"):  # a search visits values at which a model may overflow
            return np.asarray(self._simulate(self._named(values), noise), dtype=float)

    def _named(self, values: Array) -> ParameterValues:
        return ParameterValues({p.name: v for p, v in zip(self.parameters, values, strict=True)})

    def typical_values(self) -> Array:
        """The middle of each domain: 0 on the line, 1 from the end of a half-line."""
        return np.array([parameter.value(0.0) for parameter in self.parameters])

    def _check_draws(self, values: Array, draws: Array, again: Array, columns: int) -> None:
        """What a fit relies on, in two calls with the same uniforms."""
        if draws.shape[-1] != columns:
            raise ValueError(
                f"simulate returns {draws.shape[-1]} column(s), and the data have {columns}."
            )
        if np.isfinite(draws).all(axis=-1).mean() < 0.5:
            raise ValueError(
                f"simulate returns mostly NaN or infinite values at {self._named(values)}. "
                "Pass a start at which it works, or narrow the domains in params."
            )
        if not np.allclose(draws, again, rtol=1e-9, atol=0, equal_nan=True):
            raise ValueError(
                "simulate gave different draws for the same p and u. It must take all its "
                "randomness from u, for example scipy.special.ndtri(u) for normal noise."
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}({', '.join(p.name for p in self.parameters)})>"


def no_code(*arguments: Any) -> NoReturn:
    raise ValueError(
        "This needs the simulator itself, and a saved fit holds no code. Pass it again: "
        "mmdapps.load(path, model=...)."
    )


def supplied_again[Code: UserCode](
    model: Any, kind: type[Code], saved: Iterable[Parameter]
) -> Code:
    """The `model` that was passed to `load`, if it has the saved parameters."""
    names = [parameter.name for parameter in saved]
    if not isinstance(model, kind) or [p.name for p in model.parameters] != names:
        raise ValueError(
            f"model must be the {kind.__name__} that was fitted, with the parameters {names}, "
            f"not {model!r}."
        )
    return model


class Simulator(UserCode, Model):
    """A model that can only be simulated.

    Parameters
    ----------
    simulate : ``simulate(p, u)`` turns the (m, noise) uniforms ``u`` into m draws, as an (m,) or
        (m, d) array, reading parameters as ``p.name``. It must take all its randomness from ``u``.
    params : each parameter's open domain as (low, high), with None for no limit.
    noise : the number of uniforms that one draw needs.
    log_density : optionally ``log_density(p, x)``, for x shaped as `simulate` returns it. With it,
        ``optimizer="sgd"`` uses score-function gradients. Leave it out if the support moves with
        the parameters or the density is unbounded.
    name : shown in summaries.
    """

    def __init__(
        self,
        simulate: Callable[[Any, Array], Any],
        params: Mapping[str, tuple[float | None, float | None]],
        noise: int = 1,
        *,
        log_density: Callable[[Any, Array], Any] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(simulate, params, noise, name)
        self.has_density = self.uses_score = log_density is not None
        self._log_density = log_density

    def simulate(self, values: Array, noise: Array) -> Array:
        draws = self._called(values, noise.copy())
        if draws.ndim not in (1, 2) or len(draws) != len(noise):
            raise ValueError(
                f"simulate returned shape {draws.shape} for uniforms of shape {noise.shape}. It "
                f"must return one row for each row of u: ({len(noise)},) or ({len(noise)}, d)."
            )
        return draws.reshape(len(noise), -1)

    def log_density(self, values: Array, points: Array) -> Array:
        assert self._log_density is not None
        shaped = points[:, 0] if points.shape[1] == 1 else points
        return np.ravel(self._log_density(self._named(values), shaped.copy()))

    def trial_draws(self, values: Array, columns: int) -> Array:
        """A few draws, checked for what the fit relies on."""
        noise = quasi_uniforms(1024, self.noise, np.random.default_rng(0))
        draws = self.simulate(values, noise)
        self._check_draws(values, draws, self.simulate(values, noise), columns)
        return draws

    def dump(self, values: Array, columns: int) -> saving.Document:
        """The model for a saved fit. Code is never saved, so draws stand in for it."""
        count = min(STORED_DRAWS, 1 << max((STORED_VALUES // columns).bit_length() - 1, 8))
        draws = self.simulate(values, quasi_uniforms(count, self.noise, np.random.default_rng(0)))
        return {"name": self.name, "draws": draws}


class StoredDraws(Simulator):
    """What is left of a simulator in a saved fit: draws at the fitted values, to pick from."""

    def __init__(self, stored: saving.Document, parameters: tuple[Parameter, ...], values: Array):
        self.name, self.parameters, self.noise = stored["name"], parameters, 2
        self.draws, self.values = saving.floats(stored["draws"]), values

    def simulate(self, values: Array, noise: Array) -> Array:
        if not np.array_equal(values, self.values):
            no_code()
        if len(noise) > len(self.draws):
            warn(
                f"A saved fit holds {len(self.draws):,} draws of your simulator, and these repeat. "
                "For new ones use mmdapps.load(path, model=...)."
            )
        return self.draws[(noise[:, 0] * len(self.draws)).astype(int)]

    def dump(self, values: Array, columns: int) -> saving.Document:
        return {"name": self.name, "draws": self.draws}


def restore_simulator(
    stored: saving.Document, parameters: tuple[Parameter, ...], values: Array, supplied: Any
) -> Simulator:
    if supplied is None:
        return StoredDraws(stored, parameters, values)
    return supplied_again(supplied, Simulator, parameters)
