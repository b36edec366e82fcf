"""Helpers for the tests of saved fits."""

import io
import re

import mmdapps

# Written independently of the package's templates.
REDACTIONS = {
    r"(left out of the estimate|leaves it out): .*": r"\1.",
    r"(cluster in time): .*\. That": r"\1. That",
    r"after row .*": "after the last row.",
    r"are exactly \S+, which": "are exactly equal, which",
    r"(too many rows \w+) \S+": r"\1 the fitted range",
}


def save_to_text(fit, **options):
    fit.save(buffer := io.StringIO(), **options)
    return buffer.getvalue()


def save_and_load(fit, directory, data=False, model=None):
    fit.save(directory / "fit.json", data=data)
    return mmdapps.load(directory / "fit.json", model=model)


def assert_same_summary(loaded, fit, data):
    """Without `data`, the notes lose their row labels and values, and keep their counts."""
    actual, expected = loaded.summary(), fit.summary()
    assert (actual.title, actual.tables) == (expected.title, expected.tables)
    if data:
        assert actual.notes == expected.notes
        return
    expected_notes = expected.notes
    for pattern, replacement in REDACTIONS.items():
        expected_notes = [re.sub(pattern, replacement, note) for note in expected_notes]
    assert [note for note in actual.notes if "saved without" not in note] == expected_notes
