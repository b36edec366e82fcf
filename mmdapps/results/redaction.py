"""What keeps row labels and data values out of a fit that is saved without `data=True`."""

import hashlib
import re
from collections.abc import Iterable
from enum import Enum

import numpy as np

from mmdapps.core.arrays import Array


class NoteTemplate(Enum):
    """Every summary note that quotes a row label or a data value, and the text that replaces it.

    Saved files hold formatted notes, so `redact_notes` parses them with these templates. If a
    template is reworded, its old text must stay here for the files that contain it.
    """

    FLAGGED_ROWS = "{count} flagged row(s), left out of the estimate[: {labels}|]."
    FLAG_CLUSTER = (
        "The flags cluster in time[: half of them fall between {first} and {last}|]. That points "
        "to a change of regime more than to bad data."
    )
    GARCH_FLAGGED_ROWS = (
        "{count} row(s) are flagged for a move too large for its asset's GARCH, whose estimate "
        "leaves it out[: {labels}|]."
    )
    GARCH_ORIGIN = (
        "The copula joins each asset's residuals under {model}. Samples and risk figures start "
        "from the volatility of the period after [row {label}|the last row]."
    )
    REPEATED_VALUE = (
        "{count} rows are exactly [{value}|equal], which a continuous law does not explain. They "
        "{treatment}."
    )
    TRIMMED_TAIL = (
        "There are too many rows {side} [{value}|the fitted range] for the model, though {count} "
        "of them are not improbable enough to be flagged. The estimate ignores that tail."
    )

    def _select_text(self, redacted: bool) -> str:
        """The template with each "[full|redacted]" section resolved."""
        return re.sub(r"\[(.*?)\|(.*?)\]", r"\2" if redacted else r"\1", self.value)

    def format(self, **fields: str) -> str:
        return self._select_text(redacted=False).format(**fields)

    def redact(self, note: str) -> str:
        """`note` without its labels and values if it has this template; otherwise unchanged."""
        pattern = re.sub(r"\\{(\w+)\\}", r"(?P<\1>.*?)", re.escape(self._select_text(False)))
        match = re.fullmatch(pattern, note, re.DOTALL)
        return self._select_text(redacted=True).format(**match.groupdict()) if match else note


def redact_notes(notes: Iterable[str]) -> list[str]:
    redacted_notes = list(notes)
    for template in NoteTemplate:
        redacted_notes = list(map(template.redact, redacted_notes))
    return redacted_notes


def make_private_rng(values: Array) -> np.random.Generator:
    """A generator to perturb `values` with.

    It is seeded by `values`, so two saves agree, and the file does not hold the seed.
    """
    digest = hashlib.sha256(np.ascontiguousarray(values).tobytes()).digest()
    return np.random.default_rng(int.from_bytes(digest))
