"""The result of a model whose draws are like the rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mmdapps.core.checks import check_count, check_output_size, lists_keywords
from mmdapps.core.noise import Seed
from mmdapps.core.problem import Problem
from mmdapps.fitting.distance import method_name, with_distance
from mmdapps.fitting.problem import SimulatorProblem
from mmdapps.fitting.simulator import restore_simulator
from mmdapps.results import predictive, saving
from mmdapps.results.fit import Fit, Loaded, Restored
lazy from mmdapps.results.plots import margins_figure


@dataclass(frozen=True, eq=False, repr=False)
class RowsFit(Fit):
    _model: Any = field(kw_only=True)

    @lists_keywords()
    def sample(self, n: int, *, posterior: Any = None, rng: Seed = None) -> Any:
        """n new rows from the fitted model or a `posterior`, labelled like the input.

        Without an `rng`, each call draws afresh.
        """
        count, generator = check_count("n", n), np.random.default_rng(rng)
        check_output_size(n=count, columns=len(self._labels.columns))
        drawn = predictive.in_turn(
            predictive.estimates(self, posterior, count, generator),
            count,
            lambda at, rows: self._model.draw(at.values, len(rows), generator),
        )
        return self._labels.wrap(drawn)

    def plot(self) -> Any:
        """Each column's histogram beside the model's, with the flagged rows marked."""
        estimate, values = self._estimate, self._data("plot").rows.values
        draws = self._model.draw(estimate.values, 8192, np.random.default_rng(0))
        return margins_figure(self._title(), self._labels, values, estimate.flagged, draws)


class SimulatorFit(RowsFit):
    """A fitted `mmdapps.Simulator`."""

    kind = "simulator"

    def _title(self) -> str:
        return f"{method_name(self.distance)} fit of {self._model.name}"

    def _dump_model(self, problem: Problem | None) -> saving.Document:
        return self._model.dump(self._estimate.values, len(self._labels.columns))

    @classmethod
    def _restore_model(cls, loaded: Loaded) -> Restored:
        stored, estimate, _, data, supplied, _ = loaded
        model = restore_simulator(stored, estimate.parameters, estimate.values, supplied)
        base = data and SimulatorProblem(*data, model)
        return (
            estimate,
            base and with_distance(base, model, estimate.distance, {}),
            {"_model": model},
        )
