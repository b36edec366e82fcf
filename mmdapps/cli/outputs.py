"""Run a command, then print its report and write its files."""

import io
import sys
from dataclasses import replace

import pandas as pd
lazy import matplotlib

from mmdapps.cli import commands
from mmdapps.cli.commands import Answer, Given
from mmdapps.cli.destinations import STDOUT, Destination, resolve_destinations
from mmdapps.cli.formats import DEMO_PLOT, encode_figure, encode_table
from mmdapps.cli.terminal import print_file, print_text
from mmdapps.cli.wording import Wording
from mmdapps.core.text import escape_control_characters
from mmdapps.results.saving import write_whole
from mmdapps.results.summary import number
from mmdapps.results.warnings import warn
lazy from mmdapps.cli import demo


def _content(destination: Destination, answer: Answer, given: Given) -> bytes:
    result, rows = answer.result, answer.data.rows
    if destination.kind == "plot":
        return encode_figure(result.plot(), destination.extension)
    if destination.extension == ".json":
        result.save(text := io.StringIO(), **({"data": True} if "data" in given else {}))
        return text.getvalue().encode()
    if destination.kind == "points":
        table = result.table()
    else:
        found = result.diagnostics().set_axis(rows.index)
        flagged = found.pop("outlier").to_numpy(bool, na_value=False)
        table = pd.concat([rows, found], axis=1)[flagged]
    content = encode_table(table, destination.kind, destination.extension)
    if destination.path.is_char_device():  # such as /dev/tty
        return escape_control_characters(content.decode(errors="replace")).encode()
    return content


def _report(answer: Answer, given: Given, wording: Wording) -> str:
    summary = answer.result.summary()
    parts = [replace(summary, notes=list(map(wording, summary.notes))).as_text()]
    if answer.more and answer.result.converged and given.get("horizon") != 0:
        try:
            title, table = answer.more()
            parts.append(f"{title}\n{table.to_string(float_format=number)}")
        except ValueError as error:
            if {"weights", "level", "horizon"} & {*given}:
                raise
            warn(f"There is only the summary. {error}")
    return "\n\n".join(parts)


def run(command: str, given: Given, wording: Wording) -> int:
    """0 for a fit that converged, and otherwise 1."""
    if command == "demo":
        given.setdefault("plot", DEMO_PLOT)
    destinations = resolve_destinations(command, given)
    if "plot" in given:
        matplotlib.use("agg")
    if command == "demo":
        write_whole({given["plot"]: encode_figure(demo.run().plot(), destinations[0].extension)})
        print_text(f"Its plot is in {given['plot']}", sys.stdout)
        return 0
    answer = getattr(commands, command)(given)
    contents = {each.path: _content(each, answer, given) for each in destinations}
    printed, notes = contents.pop(STDOUT, None), list(map(wording, answer.data.notes))
    report = _report(answer, given, wording) if printed is None else ""
    write_whole(contents)
    if printed is None:
        print_text("\n".join([*notes, *[""] * bool(notes), report]), sys.stdout)
    else:
        for note in notes:
            print_text(note, sys.stderr)
        print_file(printed)
    return 0 if answer.result.converged else 1
