"""One fit to many pairs at once. It finds what they share: degrees of freedom, and bad rows.

A bad row can look like a joint crash to one pair, and is then given away only by the others.
"""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from mmdapps.copulas.evidence import Evidence
from mmdapps.copulas.families import RHO, Family
from mmdapps.copulas.problem import Assets, CopulaProblem
from mmdapps.core.arrays import Array
from mmdapps.core.objectives import SumObjective
from mmdapps.core.optimizers import Solution, minimize
from mmdapps.core.outliers import FALSE_DISCOVERY_RATE, flag, settle
from mmdapps.core.parameters import Parameter, Space
from mmdapps.core.problem import TooFewRows

# Pairs share their rows, so more than this many tell little more.
MOST_PAIRS, MOST_VALUES, MOST_TIED_PAIRS = 150, 3_000_000, 20
WIDELY_SUSPECT = 0.25  # a row starts outside all pairs if this share of them suspect it
NO_PAIRS = "No two columns share enough rows to be fitted."


class JointFit(NamedTuple):
    objective: SumObjective
    space: Space  # a correlation for each pair, then the family's other parameters
    solution: Solution
    barred: Array  # rows that no pair is to use


def rho_of(problem: CopulaProblem, assets: Assets) -> Parameter:
    return replace(RHO, name=f"rho[{problem.names[assets[0]]}, {problem.names[assets[1]]}]")


def fit_jointly(problem: CopulaProblem, family: Family) -> JointFit:
    """`family` is the Gaussian or the Student."""
    settings, count = problem.settings, len(problem.rows.values)
    most = min(MOST_PAIRS, max(MOST_VALUES // count, 3))
    untied = (entry for entry in problem.ring() if entry[1].tied_spans is None)
    # Heavily tied pairs are slow and say little about the tails, so they are a last resort.
    chosen = dict(islice(untied, most)) or dict(islice(problem.ring(), min(most, MOST_TIED_PAIRS)))
    if not chosen:
        raise TooFewRows(NO_PAIRS)
    fitters = [problem.fitter(pair) for pair in chosen.values()]
    rhos = [rho_of(problem, assets) for assets in chosen]
    space = Space([*rhos, *family.parameters[1:]], settings.constraints)
    guesses = [family.guess(fitter.screening.tau) for fitter in fitters]
    start = space.starting_point([*(guess[0] for guess in guesses), *guesses[0][1:]])
    layout = [np.array([b, *range(len(rhos), len(start))]) for b in range(len(rhos))]
    models = [f.prepare(family, 0, start[own]) for f, own in zip(fitters, layout, strict=True)]
    present = np.array([fitter.pair.present for fitter in fitters])
    sizes = present.sum(axis=1)

    def spared(rows: Array) -> Array:
        return np.array([fitter.pair.can_spare(rows) for fitter in fitters])

    def refit(flagged: Array, last: JointFit | None) -> tuple[JointFit | None, Array]:
        each = list(zip(fitters, models, flagged, layout, strict=True))
        terms = [fitter.objective(model, own) for fitter, model, own, _ in each]
        objective = SumObjective(terms, layout, (sizes / sizes.sum()).tolist())
        x = last.solution.x if last else start
        solution = minimize(objective, space, x, settings.optimizer, settings.seed)
        evidence, again = Evidence(count), np.empty_like(flagged)
        for b, (fitter, model, own, at) in enumerate(each):
            tail = fitter.tail(model, solution.x[at], own, FALSE_DISCOVERY_RATE)
            evidence.add(tail)
            again[b] = fitter.flags(tail)
        tested = np.where(evidence.tests > 0, evidence.combined(problem.columns), np.nan)
        barred = flag(tested) & settings.robust
        return JointFit(objective, space, solution, barred), again | spared(barred)

    suspects = np.array([fitter.suspects for fitter in fitters])
    notorious = suspects.sum(axis=0) > WIDELY_SUSPECT * present.sum(axis=0)
    fit = settle(refit, suspects | spared(notorious), None)[0]
    assert fit
    return fit
