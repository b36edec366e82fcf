"""What a fit with `margins="garch"` keeps of each asset's filter."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmdapps.core.arrays import Array
from mmdapps.core.checks import check_choice
from mmdapps.results.warnings import listed
lazy from mmdapps.timeseries.garch import GARCH, GJR

type VolatilityModel = GARCH  # evaluated lazily: GARCH imports Numba, which ranks do not need

GREATEST_VARIANCE = 1e100
NOTABLE_RISE = 1.5  # of today's volatility, by the flagged values


def read_margins(margins: Any) -> GARCH | None:
    """The model that filters each asset, if there is one."""
    if isinstance(margins, str) and margins in ("ranks", "uniform"):
        return None
    if isinstance(margins, GARCH):
        return margins
    check_choice("margins", margins, ["ranks", "uniform", "garch", "gjr"])
    return GARCH() if margins == "garch" else GJR()


def response(model: GARCH, values: Array) -> float:
    """The weight of the last squared move in the next variance, on average over its sign."""
    return model.persistence(values) - float(values[3])


@dataclass(frozen=True)
class Volatility:
    """Arrays have a row for each asset. The last two are kept only with the data."""

    model: VolatilityModel
    values: Array
    variances: Array  # of the next period: counting every move, and without the flagged ones
    spreads: Array  # the returns' interquartile ranges
    idle: Array  # the share of periods without trading
    flag_counts: Array
    past: Array | None = None  # the volatility on each input row
    flagged: Array | None = None

    def today(self, exclude_outliers: bool) -> Array:
        return np.sqrt(self.variances[:, int(exclude_outliers)])

    def step(self, asset: int, scale: Array | float, shocks: Array) -> tuple[Array, Array]:
        """One period's returns at this volatility, and the next period's volatility."""
        values = self.values[asset]
        following = self.model.next_variance(values, scale**2, shocks)
        if self.idle[asset]:  # the filter passed over such periods, so they must not calm it here
            following += self.idle[asset] * response(self.model, values) * scale**2
        return values[0] + scale * shocks, np.sqrt(np.minimum(following, GREATEST_VARIANCE))

    def raised_notes(self, columns: Sequence[Hashable]) -> list[str]:
        """Where a bad tick among the last rows would decide the risk figures."""
        raised = [
            f"{name} from {calm:.3g} to {whole:.3g}"
            for name, whole, calm in zip(columns, self.today(False), self.today(True), strict=True)
            if whole > NOTABLE_RISE * calm
        ]
        return [f"Flagged rows raise today's volatility of {listed(raised)}."] if raised else []
