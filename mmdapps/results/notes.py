"""What a summary says about dropped and flagged rows, and about parameters without an error."""

import numpy as np
from scipy import special

from mmdapps.core.arrays import Array, finite_rows
from mmdapps.core.problem import Estimate, Rows
from mmdapps.results.redaction import NoteTemplate
from mmdapps.results.warnings import listed
from mmdapps.tables import Labels

LISTED_ROWS = 250


def row_notes(estimate: Estimate, rows: Rows, labels: Labels) -> list[str]:
    notes = []
    gappy = ~finite_rows(rows.values)
    dropped = np.isnan(estimate.tail_probability)
    for affected, text in [
        (dropped & gappy, "dropped for missing values"),
        (dropped & ~gappy, "dropped for having no weight"),
        (~dropped & gappy, "with missing values, used only where they have values"),
    ]:
        if affected.any():
            notes.append(f"{affected.sum():,} row(s) {text}.")
    order = rows.timeline.order if rows.timeline else np.arange(len(gappy))
    flagged = estimate.flagged[order]
    if not flagged.any():
        return [*notes, "No row is flagged."] if estimate.distance == "mmd" else notes
    names = listed([labels.row(position) for position in order[flagged]], LISTED_ROWS)
    notes.append(NoteTemplate.FLAGGED_ROWS.format(count=f"{flagged.sum():,}", labels=names))
    notes.append(
        "A flag means bad data or a model that does not suit the row; gof() can help to tell."
    )
    if rows.timeline and (span := _cluster(np.flatnonzero(flagged), len(order))):
        first, last = (labels.row(order[position]) for position in span)
        notes.append(NoteTemplate.FLAG_CLUSTER.format(first=first, last=last))
    return notes


def unidentified_note(names: list[str]) -> str | None:
    note = f"The data do not identify {listed(names)}: there is no finite standard error."
    return note if names else None


def _cluster(times: Array, length: int) -> tuple[int, int] | None:
    """The shortest span that holds half the flags, if scattered flags would hardly be so close."""
    half = len(times) // 2
    if half < 2:
        return None
    spans = times[half:] - times[:-half]
    first = int(spans.argmin())
    chance = len(spans) * special.betainc(half, len(times) - half + 1, spans[first] / length)
    return (times[first], times[first + half]) if chance < 1e-3 else None
