"""Stochastic differential equations: define, simulate and fit them."""

from mmdapps.sde.fit import fit
from mmdapps.sde.model import SDE
from mmdapps.sde.result import SDEFit
from mmdapps.sde.simulate import simulate

__all__ = ["SDE", "SDEFit", "fit", "simulate"]
