"""A trained generator."""

import copy
import math
import os
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.checks import check_count, check_output_size, lists_keywords
from mmdapps.core.kernels import Kernel
from mmdapps.core.noise import Seed
from mmdapps.generative.backend import isolated, require_torch
from mmdapps.generative.columns import Columns
from mmdapps.generative.network import Network
from mmdapps.generative.redaction import redact_module
from mmdapps.results import saving
from mmdapps.results.summary import Summary, Table, number
from mmdapps.tables import Labels
lazy from mmdapps.generative.layers import Generator
lazy from mmdapps.generative.plot import generator_figure

LEVELS = (0.01, 0.25, 0.5, 0.75, 0.99)
SUMMARY_COLUMNS = 6


def quantiles(values: Array) -> Array:
    """Of the first columns that vary: a row each, with the column's position in front."""
    shown = np.flatnonzero(np.ptp(values, axis=0))[:SUMMARY_COLUMNS]
    return np.column_stack([shown, np.quantile(values[:, shown], LEVELS, axis=0).T])


class Record(NamedTuple):
    """What happened in training."""

    history: Array
    step: int
    failure: str | None
    critic: bool
    standardized: bool
    nobs: int
    held_out: int
    dropped: int
    flagged: int
    quantiles: Array  # once saved without the data, only the columns' positions

    @property
    def is_redacted(self) -> bool:
        return self.quantiles.shape[1] == 1


@dataclass(frozen=True, eq=False, repr=False)
class GeneratorFit:
    """A trained generator. Its weights mean nothing one by one, so it has no standard errors."""

    _module: Any
    kernel: Kernel
    _record: Record
    _labels: Labels
    _rows: tuple[Array, Array] | None  # values and flags; None when loaded without the data

    kind: ClassVar[str] = "generator"

    @property
    def module(self) -> Any:
        """A copy of the PyTorch module from (m, `module.noise`) uniforms to rows of data."""
        return copy.deepcopy(self._module)

    @property
    def history(self) -> pd.DataFrame:
        """By step: the step size, and the unbiased D² to the training and the held-out rows."""
        history = self._record.history
        steps = pd.Index(history[:, 0].astype(int), name="step")
        columns = ["learning_rate", "training", "held_out"]
        return pd.DataFrame(history[:, 1:], steps, columns, copy=True)

    @property
    def mmd(self) -> float:
        """The distance D to the held-out rows; 0 if its unbiased square is negative."""
        return math.sqrt(max(self.history["held_out"][self._record.step], 0))

    @property
    def nobs(self) -> int:
        """The complete rows, held-out and flagged ones included."""
        return self._record.nobs

    @property
    def converged(self) -> bool:
        """Whether training settled near the data within its steps."""
        return self._record.failure is None

    @property
    def contamination(self) -> float:
        """The share of rows left out as far outliers."""
        return self._record.flagged / self.nobs

    @property
    def outliers(self) -> pd.Series:
        """Whether each input row is flagged; missing where the row is incomplete."""
        values, flagged = self._data("outliers")
        flags = pd.arrays.BooleanArray(flagged, ~finite_rows(values))
        return pd.Series(flags, self._labels.index, name="outlier", copy=True)

    def _data(self, need: str) -> tuple[Array, Array]:
        if self._rows is None:
            raise ValueError(f"{need} needs the data, and this fit was saved without data=True.")
        return self._rows

    def _draw(self, count: int, rng: Seed) -> Array:
        generator = np.random.default_rng(rng)
        with isolated(generator):
            return self._module.draw(count, generator)

    @lists_keywords()
    def sample(self, n: int, *, rng: Seed = None) -> Any:
        """n new rows, labelled like the input. `rng` is a seed or Generator."""
        check_output_size(n=check_count("n", n), columns=len(self._labels.columns))
        return self._labels.wrap(self._draw(int(n), rng))

    def _title(self) -> str:
        name = self._module.description or type(self._module.network).__name__
        return f"MMD generator {name}" + (" with a critic" if self._record.critic else "")

    def summary(self) -> Summary:
        """The training, and quantiles of the first columns beside those of generated rows."""
        record, squares = self._record, self.history.loc[self._record.step]
        weights = sum(values.numel() for values in self._module.network.parameters())
        facts: list[tuple[str, ...]] = [
            ("Observations", f"{self.nobs:,}, of which {record.held_out:,} held out"),
            ("Network", f"{self._module.noise} uniforms, {weights:,} weights"),
            ("Steps", f"{record.step:,} kept of {int(record.history[-1, 0]):,}"),
            ("Unbiased MMD²", "training {training:.2g}, held out {held_out:.2g}".format(**squares)),
            ("Converged", "yes" if self.converged else "no"),
        ]
        drawn, rows = np.quantile(self._draw(20_000, 0), LEVELS, axis=0), []
        for column, *found in record.quantiles:
            name = self._labels.columns[int(column)]
            if found:
                rows.append((f"{name}: data", *map(number, found)))
            label = "  generated" if found else f"{name}: generated"
            rows.append((label, *map(number, drawn[:, int(column)])))
        units = "on standardised columns" if record.standardized else "in the data's units"
        notes = [
            record.failure and f"The fit did not converge. {record.failure}",
            f"Kernel, {units}: {self.kernel!r}.",
            record.dropped and f"{record.dropped:,} row(s) with missing values were dropped.",
            record.flagged
            and f"{record.flagged:,} row(s) lie far from the rest and were left out; see "
            "fit.outliers. If they are real, contamination=0 learns them too.",
        ]
        table = Table(("quantile", *(f"{level:.0%}" for level in LEVELS)), rows)
        return Summary(self._title(), [Table(None, facts), table], [str(n) for n in notes if n])

    @lists_keywords()
    def plot(self, *, image: tuple[int, int] | None = None) -> Any:
        """The training and generated rows beside real ones, as pictures if `image` is a shape."""
        values, flagged = self._data("plot")
        real = np.random.default_rng(0).permutation(values[finite_rows(values) & ~flagged])[:5000]
        samples = real, self._draw(len(real), 0)
        return generator_figure(
            self._title(), self.history, self._record.step, self._labels, samples, image
        )

    @lists_keywords()
    def save(self, path: str | os.PathLike[str], *, data: bool = False) -> None:
        """Write JSON to `path` for `mmdapps.load`.

        Unless `data` is true, the file holds no row label and no order statistic of the data.
        """
        module, record = self._module, self._record
        if not (data or record.is_redacted):
            module = redact_module(module, self.nobs)
            record = record._replace(quantiles=record.quantiles[:, :1])
        document = {
            "kind": self.kind,
            "labels": saving.dump_labels(self._labels),
            "kernel": saving.dump_kernel(self.kernel),
            "training": record._asdict(),
            "model": {
                "hidden": module.description and module.description.hidden,
                "noise": module.noise,
                "rescale": module.rescale,
                "state": {name: values.tolist() for name, values in module.state_dict().items()},
            },
        }
        if data:
            values, flagged = self._data("save(data=True)")
            index = saving.dump_index(self._labels.index)
            document["data"] = {
                "values": values,
                "flagged": np.flatnonzero(flagged),
                "index": index,
            }
        saving.write(path, document)

    @classmethod
    def restore(cls, document: saving.Document, model: Any, kernel: Any) -> GeneratorFit:
        torch, stored = require_torch(), document["model"]
        if stored["hidden"] is not None:
            model = Network(stored["hidden"])
        elif not isinstance(model, torch.nn.Module):
            raise ValueError(
                "This file holds the weights of your own module, but not its code. Pass a module "
                "built in the same way: mmdapps.load(path, model=module)."
            )
        state = {name: saving.floats(values) for name, values in stored["state"].items()}
        columns = Columns(*(state[name] for name in Columns._fields))
        with isolated(np.random.default_rng(0)):
            module = Generator(model, stored["noise"], columns, stored["rescale"]).eval()
        try:
            module.load_state_dict({name: torch.tensor(values) for name, values in state.items()})
        except RuntimeError as error:
            raise ValueError(f"The saved weights do not fit the network. {error}") from None
        arrays = {key: saving.floats(document["training"][key]) for key in ("history", "quantiles")}
        rows = None
        if data := document.get("data"):
            values = saving.floats(data["values"])
            rows = values, np.isin(np.arange(len(values)), data["flagged"])
        record, labels = Record(**document["training"] | arrays), saving.restore_labels(document)
        return cls(module, saving.restore_kernel(document["kernel"], kernel), record, labels, rows)

    def __repr__(self) -> str:
        return f"<{self._title()}: held-out MMD {number(self.mmd)}>"
