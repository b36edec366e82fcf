"""Wald tests of linear restrictions on the coefficients."""

import ast
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array
from mmdapps.core.checks import unknown
from mmdapps.core.text import escape_control_characters


@dataclass(frozen=True)
class WaldTest:
    """An F statistic: the Wald statistic over `df_num`, the number of independent restrictions."""

    statistic: float
    pvalue: float
    df_num: int
    df_denom: float


def wald_test(
    restrictions: Any, names: list[str], values: Array, covariance: Array, freedom: float
) -> WaldTest:
    matrix, targets = _read(restrictions, names)
    lost = np.isinf(covariance.diagonal())
    for place in np.flatnonzero(lost & matrix.any(axis=0))[:1]:
        name = escape_control_characters(names[place])
        raise ValueError(f"The data do not identify {name}, so it cannot be tested.")
    gaps = matrix @ values - targets
    variance = matrix[:, ~lost] @ covariance[~lost][:, ~lost] @ matrix[:, ~lost].T
    if not (variance.diagonal() > 0).all():
        raise ValueError(
            "A restriction has no sampling error: it involves no coefficient that was estimated, "
            "or the fit is exact."
        )
    errors = np.sqrt(variance.diagonal())
    sizes, directions = np.linalg.eigh(variance / errors / errors[:, None])
    kept, scores = sizes > 1e-12 * sizes[-1], directions.T @ (gaps / errors)
    if np.any(np.abs(scores[~kept]) > 1e-4 * max(1, np.abs(scores).max())):
        raise ValueError(
            "The restrictions contradict each other, or are more than the covariance can test: "
            f"it has rank {kept.sum()} on them."
        )
    count = int(kept.sum())
    statistic = float(np.sum(scores[kept] ** 2 / sizes[kept]) / count)
    return WaldTest(
        statistic, float(special.fdtrc(count, freedom, statistic)), count, float(freedom)
    )


def _read(restrictions: Any, names: list[str]) -> tuple[Array, Array]:
    """R and q, of R·coefficients = q."""
    texts = [restrictions] if isinstance(restrictions, str) else restrictions
    if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
        rows = np.array([row for text in texts for row in _parsed(text, names)])
        return rows[:, :-1], -rows[:, -1]
    paired = isinstance(texts, tuple) and len(texts) == 2 and np.ndim(texts[0]) > 0
    try:
        matrix, targets = texts if paired else (texts, 0)
        matrix = np.atleast_2d(np.asarray(matrix, float))
        targets = np.broadcast_to(np.asarray(targets, float).ravel(), len(matrix))
        if matrix.shape[1:] == (len(names),) and np.isfinite(matrix.sum() + targets.sum()):
            return matrix, targets
    except TypeError, ValueError:
        pass
    raise ValueError(
        f"The restrictions must be text such as {names[-1] + ' = 0'!r}, a matrix R with "
        f"{len(names)} columns, or (R, q) for R·params = q, not {restrictions!r}."
    )


def _parsed(text: str, names: list[str]) -> list[Array]:
    """Each equation's coefficients and, last, its constant."""
    # A name such as C(g)[T.a, b] or x:z is no Python, so each becomes a placeholder first.
    longest = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"(?<![\w.])`?({longest})`?(?![\w.])"
    plain = re.sub(pattern, lambda match: f"__{names.index(match[1])}", text)
    unit = np.eye(len(names) + 1)

    def form(node: ast.AST) -> Array:
        match node:
            case ast.Constant(value=int() | float() as number):
                return unit[-1] * number
            case ast.Name(id=name):
                if not re.fullmatch(r"__\d+", name):
                    raise ValueError(unknown("coefficient", name, names))
                return unit[int(name[2:])]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -form(operand) if isinstance(sign, ast.USub) else form(operand)
            case ast.BinOp(left=left, op=operator, right=right):
                a, b = form(left), form(right)
                if isinstance(operator, ast.Add | ast.Sub):
                    return a + b if isinstance(operator, ast.Add) else a - b
                if isinstance(operator, ast.Mult) and not (a[:-1].any() and b[:-1].any()):
                    return a * b[-1] if a[:-1].any() else b * a[-1]
                if isinstance(operator, ast.Div) and not b[:-1].any() and b[-1]:
                    return a / b[-1]
        raise SyntaxError

    rows = []
    try:
        for equation in plain.split(","):
            sides = [
                form(ast.parse(s.strip(), mode="eval").body) for s in re.split("==?", equation)
            ]
            rows += [sides[0] - side for side in sides[1:]] or sides
    except SyntaxError:
        raise ValueError(
            f"Cannot read {text!r} as linear equations, such as 'a = b, 2 * c = 1', in the "
            f"coefficients {names[:30]}."
        ) from None
    return rows
