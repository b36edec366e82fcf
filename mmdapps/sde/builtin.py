"""The built-in models, written as a user would write them, and their shortcuts."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.sde import guesses
from mmdapps.sde.equations import Equations
from mmdapps.sde.model import SDE
from mmdapps.sde.tracing import trace

POSITIVE, REAL = (0, None), (None, None)
ANIMALS = {"prey": POSITIVE, "predator": POSITIVE}
RATES = dict.fromkeys(["birth", "predation", "death"], POSITIVE)


def _lotka_volterra() -> SDE:
    def events(x: Any, p: Any) -> tuple[Any, Any, Any]:
        return p.birth * x.prey, p.predation * x.prey * x.predator, p.death * x.predator

    def drift(x: Any, t: Any, p: Any) -> Any:
        born, eaten, dead = events(x, p)
        return born - eaten, eaten - dead

    def diffusion(x: Any, t: Any, p: Any) -> Any:
        born, eaten, dead = map(np.sqrt, events(x, p))
        return (born, -eaten, 0), (0, eaten, -dead)

    return SDE(drift, diffusion, ANIMALS, RATES, noise=3)


def _lotka_volterra_environmental() -> SDE:
    return SDE(
        lambda x, t, p: (
            x.prey * (p.birth - p.predation * x.predator),
            x.predator * (p.conversion * x.prey - p.death),
        ),
        lambda x, t, p: (p.sigma_prey * x.prey, p.sigma_predator * x.predator),
        ANIMALS,
        RATES | dict.fromkeys(["conversion", "sigma_prey", "sigma_predator"], POSITIVE),
    )


def _reversion(x: Any, t: Any, p: Any) -> Any:
    return p.speed * (p.mean - x[-1])


def _ou() -> SDE:
    params = {"speed": POSITIVE, "mean": REAL, "sigma": POSITIVE}
    return SDE(_reversion, lambda x, t, p: p.sigma, {"x": REAL}, params)


def _ou_transition(x: Any, h: Any, z: Any, speed: Any, mean: Any, sigma: Any) -> Any:
    # expm1 would run lane by lane, and cost more than all the rest.
    u = speed * h
    kept, series = np.exp(-u), 1 - u * (1 / 2 - u * (1 / 6 - u * (1 / 24)))
    length = h * np.where(u < 1e-3, series, (1 - kept) / np.maximum(u, 1e-3))
    return x + (mean - x) * speed * length + sigma * np.sqrt(length * (1 + kept) / 2) * z


def _cir() -> SDE:
    params = dict.fromkeys(["speed", "mean", "sigma"], POSITIVE)
    return SDE(_reversion, lambda x, t, p: p.sigma * np.sqrt(x[0]), {"x": POSITIVE}, params)


def _cir_sampler(x: Array, h: float, values: Array, rng: np.random.Generator) -> Array:
    speed, mean, sigma = values
    unit = sigma**2 * -np.expm1(-speed * h) / (4 * speed)
    freedom = 4 * speed * mean / sigma**2
    return unit * rng.noncentral_chisquare(freedom, x * np.exp(-speed * h) / unit)


def _gbm() -> SDE:
    params = {"mu": REAL, "sigma": POSITIVE}
    return SDE(lambda x, t, p: p.mu * x[0], lambda x, t, p: p.sigma * x[0], {"x": POSITIVE}, params)


def _gbm_transition(x: Any, h: Any, z: Any, mu: Any, sigma: Any) -> Any:
    return x * np.exp((mu - sigma * sigma / 2) * h + sigma * np.sqrt(h) * z)


def _heston() -> SDE:
    def diffusion(x: Any, t: Any, p: Any) -> Any:
        root = np.sqrt(x.variance)
        shared, own = p.sigma * p.rho, p.sigma * np.sqrt(1 - p.rho**2)
        return (root * x.price, 0), (root * shared, root * own)

    return SDE(
        lambda x, t, p: (p.mu * x.price, _reversion(x, t, p)),
        diffusion,
        {"price": POSITIVE, "variance": POSITIVE},
        {"mu": REAL, "speed": POSITIVE, "mean": POSITIVE, "sigma": POSITIVE, "rho": (-1, 1)},
        noise=2,
        observed=["price"],
    )


MODELS: dict[str, tuple[Callable[[], SDE], dict[str, Any]]] = {
    "lotka_volterra": (_lotka_volterra, {"guess": guesses.lotka_volterra}),
    "lotka_volterra_environmental": (_lotka_volterra_environmental, {"guess": guesses.predation}),
    "ou": (_ou, {"guess": guesses.ou, "transition": _ou_transition}),
    "cir": (_cir, {"guess": guesses.cir, "sampler": _cir_sampler}),
    "gbm": (_gbm, {"guess": guesses.gbm, "transition": _gbm_transition}),
    "heston": (_heston, {"guess": guesses.heston}),
}


@cache
def _built_in(name: str) -> Equations:
    define, shortcuts = MODELS[name]
    model = replace(define().equations(), name=name, built_in=True, **shortcuts)
    if exact := shortcuts.get("transition"):
        program = trace(lambda inputs: [exact(*inputs)], 3 + len(model.parameters))
        model = replace(model, transition=program)
    return model


def equations_of(model: Any) -> Equations:
    if isinstance(model, SDE):
        return model.equations()
    if not isinstance(model, str):
        raise TypeError(
            f"The first argument must be a model's name or an sde.SDE, not {type(model).__name__}. "
            f"The names are {', '.join(map(repr, MODELS))}."
        )
    check_choice("model", model.lower(), MODELS)
    return _built_in(model.lower())
