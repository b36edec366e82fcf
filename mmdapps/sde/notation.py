"""A model's equations as text, and the unit of time in each parameter."""

from typing import Any

import numpy as np

from mmdapps.core.expressions import Program
from mmdapps.core.parameters import Parameter
from mmdapps.sde.equations import Coefficients, Equations

LONGEST_TERM = 400
COMPARISON, SUM, PRODUCT, POWER, ATOM = range(5)
_INFIX = {
    "add": (" + ", SUM),
    "subtract": (" - ", SUM),
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "power": ("**", POWER),
    "less": (" < ", COMPARISON),
    "less_equal": (" <= ", COMPARISON),
    "equal": (" == ", COMPARISON),
}
_SHORT = {"absolute": "abs", "maximum": "max", "minimum": "min"}
_UNITS = {1.0: "per {}", 0.5: "per sqrt({})", 2.0: "per {}^2", 1.5: "per {}^1.5", -1.0: "{}"}


def _text(term: Any, binding: int = COMPARISON) -> str:
    """A number or a (text, binding) pair, in brackets if it binds less tightly than `binding`."""
    text, own = term if isinstance(term, tuple) else (f"{term:.6g}", ATOM if term >= 0 else PRODUCT)
    loose = own < binding or (text.startswith("-") and binding > PRODUCT)
    return f"({text})" if loose else text


def _combine(operation: str, *terms: Any) -> tuple[str, int]:
    if operation == "negative":
        text, binding = "-" + _text(terms[0], PRODUCT), PRODUCT
    elif operation in _INFIX:
        sign, binding = _INFIX[operation]
        left = _text(terms[0], binding + (binding in (POWER, COMPARISON)))
        text = left + sign + _text(terms[1], binding + (operation not in ("add", "multiply")))
    else:
        text, binding = f"{_SHORT.get(operation, operation)}({', '.join(map(_text, terms))})", ATOM
    return (text, binding) if len(text) <= LONGEST_TERM else ("...", ATOM)


def written(model: Equations) -> list[str]:
    """One line for each state."""
    names = [*model.state_names, "t", *(parameter.name for parameter in model.parameters)]
    size = len(model.states)

    def terms(function: Coefficients, name: str, count: int) -> list[Any]:
        if isinstance(function, Program):
            return function([(name, ATOM) for name in names], _combine)
        index = "{0}" if count == size else "{0}, {1}"
        return [(f"{name}[{index.format(i % size, i // size)}]", ATOM) for i in range(count)]

    entries = terms(model.drift, "drift", size)
    entries += terms(model.diffusion, "diffusion", size * model.noise)
    motions = ["dW"] if model.noise == 1 else [f"dW{j + 1}" for j in range(model.noise)]
    lines = []
    for row, state in enumerate(model.state_names):
        pairs = zip(entries[row::size], ["dt", *motions], strict=True)
        right = " + ".join(f"{_text(term, PRODUCT)} {d}" for term, d in pairs if term != 0)
        lines.append(f"d {state} = {right.replace('+ -', '- ') or 0}")
    return lines


def parameter_units(model: Equations, unit: str) -> list[str]:
    """How each parameter depends on the unit of time, or "" where it does not or need not.

    With time stretched by c, the drift must grow by c and the diffusion by √c. Each parameter and
    hidden state then takes the power of c that does so, which is linear in the logarithms.
    """
    size, rng = len(model.states), np.random.default_rng(0)
    domains = [*model.states, Parameter("t", 0), *model.parameters]
    points = np.array(
        [[d.value(c) for c in rng.uniform(0.2, 1, 4 * len(domains))] for d in domains]
    )

    def entries(axis: int, factor: float) -> Any:
        at = points * np.where(np.arange(len(points)) == axis, factor, 1)[:, None]
        drift, diffusion = model.coefficients(at[:size], at[size], at[size + 1 :])
        return np.concatenate([drift[None], diffusion])

    none = [""] * len(model.parameters)
    try:
        base = entries(0, 1)
        slopes = np.array([entries(i, 1 + 1e-6) - entries(i, 1 - 1e-6) for i in range(len(points))])
    except LookupError, AssertionError:  # a user's function need not be defined at these points
        return none
    slopes /= 2e-6
    for state in range(size):
        slopes[state, :, state] -= base[:, state]
    wanted = base * np.where(np.arange(len(base)) == 0, 1, 0.5)[:, None, None] + slopes[size]
    hidden = [i for i, name in enumerate(model.state_names) if name not in model.observed]
    system = slopes[[*range(size + 1, len(points)), *hidden]].reshape(-1, wanted.size).T
    if not np.isfinite(system).all() or not np.isfinite(wanted).all():
        return none
    powers = np.round(2 * np.linalg.lstsq(system, wanted.ravel(), rcond=1e-7)[0]) / 2
    if not np.allclose(system @ powers, wanted.ravel(), 1e-4, 1e-6 * np.abs(wanted).max()):
        return none
    return [_UNITS.get(power, "").format(unit) for power in powers[: len(none)]]
