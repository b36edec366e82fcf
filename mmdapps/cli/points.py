"""A compression with the members that the commands use of a fit."""

import json
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np
import pandas as pd

from mmdapps.cli.inputs import Data
from mmdapps.results.summary import Summary, Table, number
lazy from mmdapps.results.plots import DATA, MODEL, as_text, new_figure

MOST_MEASURED_ROWS = 20_000  # the MMD sums all pairs


@dataclass
class Points:
    found: Any
    data: Data
    converged = True

    def table(self) -> pd.DataFrame:
        """Free points, or the chosen rows with all their columns; and last the weights."""
        rows = self.found.indices
        points = self.found.points if rows is None else self.data.rows.iloc[rows]
        if rows is None:
            points = points.set_axis(pd.RangeIndex(1, len(points) + 1, name="point"))
        weights = pd.Series(self.found.weights, points.index, name="weight")
        return pd.concat([points, weights], axis=1)

    def summary(self) -> Summary:
        facts: list[tuple[str, ...]] = [("Columns", str(self.data.values.shape[1]))]
        if len(self.data.values) <= MOST_MEASURED_ROWS:
            facts.append(("MMD", number(self.found.mmd)))
        dropped = self.data.values.isna().any(axis=1).sum()
        notes = [f"{dropped:,} row(s) dropped for missing values."] if dropped else []
        return Summary(repr(self.found)[1:-1], [Table(None, facts)], notes)

    def save(self, file: TextIO) -> None:
        indices, points = self.found.indices, self.found.points
        document = {
            "columns": list(points),
            "points": points.to_numpy().tolist(),
            "weights": self.found.weights.tolist(),
            "rows": None if indices is None else self.data.rows.index[indices].astype(str).tolist(),
        }
        print(json.dumps(document), file=file)

    def plot(self) -> Any:
        """The first two columns against each other, or the only one against its ranks."""
        figure, (axis,) = new_figure(self.summary().title, 1, 1, (7, 6))
        rows, weights = self.data.values.dropna(), self.found.weights
        rows = rows.iloc[:: len(rows) // MOST_MEASURED_ROWS + 1]
        sizes = 30 * np.sqrt(weights / weights.mean())
        for frame, size, colour in (rows, 4, DATA), (self.found.points, sizes, MODEL):
            x = frame.iloc[:, 0]
            y = frame.iloc[:, 1] if frame.shape[1] > 1 else x.rank(pct=True).rename("share below")
            axis.scatter(x, y, size, colour, linewidths=0)
        axis.set(xlabel=as_text(x.name), ylabel=as_text(y.name))
        return figure
