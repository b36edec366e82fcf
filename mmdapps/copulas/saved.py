"""The copula's part of a saved fit."""

import math
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from mmdapps.copulas.correlation import symmetric
from mmdapps.copulas.elliptical import Elliptical
from mmdapps.copulas.families import as_family, stored_family
from mmdapps.copulas.margins import History, Margin
from mmdapps.copulas.matrix import MatrixProblem
from mmdapps.copulas.pair_fit import Member
from mmdapps.copulas.problem import CopulaProblem, Dependence, PairProblem
from mmdapps.copulas.scores import Scores
from mmdapps.copulas.selection import Ranked
from mmdapps.copulas.smooth_history import FlaggedCluster, SmoothHistory
from mmdapps.copulas.smooth_margin import SmoothMargin, Tail
from mmdapps.copulas.tally import whole_covariance
from mmdapps.copulas.vine import Edge, Vine
from mmdapps.copulas.vine_fit import VineProblem
from mmdapps.copulas.volatility import Volatility
from mmdapps.core.problem import Estimate, Problem
from mmdapps.fitting.simulator import restore_simulator
from mmdapps.results.fit import Loaded
from mmdapps.results.redaction import redact_notes
from mmdapps.results.saving import Document, floats
lazy from mmdapps.timeseries.registry import class_name, model_class


def _dump_member(member: Member) -> Document:
    return {"family": member.family.name, "rotation": member.rotation, "values": member.values}


def _restore_member(stored: Document) -> Member:
    return Member(stored_family(stored["family"]), stored["rotation"], floats(stored["values"]))


def _restore_margin(stored: Document) -> Margin:
    lower, upper = stored["tail_scales"]
    return Margin(floats(stored["levels"]), floats(stored["quantiles"]), (lower, upper))


def _convert_lists(stored: Document) -> Document:
    return {key: floats(item) if isinstance(item, list) else item for key, item in stored.items()}


def _restore_smooth_margin(stored: Document) -> SmoothMargin:
    tails: Document = {key: Tail(**stored[key]) for key in ("lower_tail", "upper_tail")}
    return SmoothMargin(**_convert_lists(stored) | tails)


def restore_smooth_history(stored: Document) -> SmoothHistory | None:
    if (smooth := stored.get("smooth_history")) is None:
        return None
    whole, unflagged, calm = (
        list(map(_restore_smooth_margin, smooth[key])) for key in ("whole", "unflagged", "calm")
    )
    clusters = [FlaggedCluster(**_convert_lists(cluster)) for cluster in smooth["clusters"]]
    return SmoothHistory(whole, unflagged, calm, clusters)


def _restore_history(stored: Document, asset_count: int) -> History:
    return History(
        [_restore_margin(margin) for margin in stored["margins"]],
        [
            _restore_margin(margin)
            for margin in stored.get("unflagged_margins") or stored["margins"]
        ],
        floats(stored["flagged_rows"]).reshape(-1, asset_count),
        floats(stored["flagged_shares"]),
        [_restore_margin(margin) for margin in stored.get("calm_margins", [])] or None,
    )


def _dump_history(history: History | SmoothHistory) -> Document:
    if isinstance(history, SmoothHistory):
        return {"smooth_history": asdict(history)}
    stored: Document = {
        "margins": [vars(margin) for margin in history.whole],
        "flagged_rows": history.flagged_rows,
        "flagged_shares": history.flagged_shares,
    }
    if len(history.flagged_rows):
        stored["unflagged_margins"] = [vars(margin) for margin in history.unflagged]
    if history.calm:
        stored["calm_margins"] = [vars(margin) for margin in history.calm]
    return stored


def dump(state: Dependence, history: History | SmoothHistory, problem: Problem | None) -> Document:
    member = state.member
    stored: Document = {
        "family": state.family,
        "notes": state.notes if problem else redact_notes(state.notes),
        **_dump_history(history),
    }
    if isinstance(problem, CopulaProblem):
        stored["normal_scores"] = problem.scores.normal
    if isinstance(problem, VineProblem):
        stored["candidates"] = [family.name for family in problem.families]
    if isinstance(state.copula, Vine):
        stored["edges"] = [
            {
                "assets": [edge.first, edge.second],
                "given": sorted(edge.given),
                **_dump_member(edge.member),
            }
            for edge in state.copula.edges
        ]
    elif member and member.family.simulator:
        stored["sampler"] = member.family.simulator.dump(member.values, 2)
    elif member:
        stored["pair"] = _dump_member(member)
        stored["ranking"] = [
            {
                **_dump_member(entry.member),
                "criterion": entry.criterion,
                "squared_mmd": entry.squared_mmd,
            }
            for entry in state.ranking
        ]
    return stored


def dump_volatility(volatility: Volatility, with_data: bool) -> Document:
    model = volatility.model
    stored = vars(volatility) | {"class": class_name(model), "model": model.dump(np.empty(0))}
    if with_data and volatility.flagged is not None:
        return stored | {"flagged": np.flatnonzero(volatility.flagged)}
    return stored | {"past": None, "flagged": None}


def restore_volatility(stored: Document) -> Volatility:
    past = flagged = None
    if stored["past"] is not None:
        past = floats(stored["past"])
        flagged = np.isin(np.arange(past.size), stored["flagged"]).reshape(past.shape)
    return Volatility(
        model_class(stored["class"])(**stored["model"]),
        floats(stored["values"]),
        floats(stored["variances"]),
        floats(stored["spreads"]),
        floats(stored["idle"]),
        np.array(stored["flag_counts"], dtype=int),
        past,
        flagged,
    )


def _restore_state(stored: Document, estimate: Estimate, assets: int, model: Any) -> Dependence:
    name, notes, values = stored["family"], tuple(stored["notes"]), estimate.values
    if "edges" in stored:
        edges = [
            Edge(
                edge["assets"][0],
                edge["assets"][1],
                frozenset(edge["given"]),
                _restore_member(edge),
            )
            for edge in stored["edges"]
        ]
        return Dependence(name, Vine(assets, edges), notes=notes)
    if assets > 2:
        pairs = assets * (assets - 1) // 2
        df = float(values[pairs]) if name == "student" else math.inf
        return Dependence(name, Elliptical(symmetric(values[:pairs], assets), df), notes=notes)
    if "sampler" in stored:
        simulator = restore_simulator(stored["sampler"], estimate.parameters, values, model)
        member = Member(as_family(simulator), 0, values)
    else:
        member = _restore_member(stored["pair"])
    ranking = tuple(
        Ranked(_restore_member(entry), float(entry["criterion"]), float(entry["squared_mmd"]))
        for entry in stored.get("ranking", [])
    )
    return Dependence(name, member.copula, member, ranking, notes)


def restore(
    loaded: Loaded, smooth_history: SmoothHistory | None
) -> tuple[Estimate, CopulaProblem | None, History]:
    stored, estimate, labels, data, model, _ = loaded
    names = tuple(map(str, labels.columns))
    state = _restore_state(stored, estimate, len(names), model)
    if smooth_history:
        history = smooth_history.to_history(state.copula)
    else:
        history = _restore_history(stored, len(names))
    problem: CopulaProblem | None = None
    if data:
        shared = *data, names, Scores(stored["normal_scores"]), not history.whole[0].is_uniform
        if state.member:
            problem = PairProblem(*shared, [state.member.family], False, state.member.rotation)
        elif "edges" in stored:
            problem = VineProblem(*shared, [stored_family(name) for name in stored["candidates"]])
        else:
            problem = MatrixProblem(*shared, stored_family(state.family))
        assert estimate.uncertainty
        if estimate.uncertainty.covariance is None:
            again = replace(estimate.uncertainty, covariance=partial(whole_covariance, problem))
            estimate = replace(estimate, uncertainty=again)
    return replace(estimate, state=state), problem, history
