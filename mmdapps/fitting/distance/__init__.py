"""Minimum-distance estimators other than the MMD, for any model of the core."""

from mmdapps.fitting.distance.problem import with_distance
from mmdapps.fitting.distance.refusals import DISTANCES

__all__ = ["DISTANCES", "method_name", "with_distance"]


def method_name(distance: str) -> str:
    """For a title, as in "Minimum-MMD fit of ..."."""
    spelt = {"mmd": "MMD", "ks": "KS", "cvm": "CvM", "tv": "TV", "mean": "feature-distance"}
    usual = distance if distance in ("energy", "sliced") else distance.capitalize()
    return "Maximum-likelihood" if distance == "kl" else f"Minimum-{spelt.get(distance, usual)}"
