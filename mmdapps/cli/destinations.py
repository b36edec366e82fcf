"""Where each output option writes, and in which format. Checked before any input is read."""

import os
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

from mmdapps.cli.formats import EXTENSIONS, is_earlier_output
from mmdapps.results.saving import check_destination, is_stream

STDOUT = Path("-")


@dataclass(frozen=True)
class Destination:
    path: Path  # STDOUT under any name for standard output
    kind: str  # a key of EXTENSIONS
    extension: str  # in lower case, and never empty


def resolve_destinations(command: str, given: dict[str, Any]) -> list[Destination]:
    """Return the destinations in `given`. Raise an error if one is invalid or would lose data."""
    saved_kind = "points" if command == "compress" else "fit"
    kinds = {"save": saved_kind, "plot": "plot", "outliers": "outliers"}
    destinations = {
        option: _resolve_destination(option, kind, given)
        for option, kind in kinds.items()
        if option in given
    }
    if "json" in given:
        destinations["json"] = Destination(STDOUT, saved_kind, ".json")
    for first, second in combinations(destinations, 2):
        if _is_same_file(path := destinations[first].path, destinations[second].path):
            name = "standard output" if path == STDOUT else path
            raise ValueError(f"--{first} and --{second} would both write to {name}.")
    return list(destinations.values())


def _resolve_destination(option: str, kind: str, given: dict[str, Any]) -> Destination:
    path = given[option]
    if any(_is_same_file(path, Path(file).expanduser()) for file in given.get("files", [])):
        raise ValueError(f"--{option} would overwrite the input file {path}. Name another.")
    is_stdout = path == STDOUT or (is_stream(path, (1,)) and path != Path(os.devnull))
    if not is_stdout:
        check_destination(path)
    is_appended = is_stdout or is_stream(path) or (path.exists() and not path.is_file())
    extension, supported = path.suffix.lower(), EXTENSIONS[kind]
    if extension not in supported:
        if kind == "plot" or (extension and not is_appended):
            choices = " or ".join(filter(None, [", ".join(supported[:-1]), supported[-1]]))
            raise ValueError(f"--{option} must end in {choices}, and {path} does not.")
        extension = supported[0]
    has_content = not is_appended and path.exists() and path.stat().st_size > 0
    if has_content and "overwrite" not in given and not is_earlier_output(path, kind):
        raise ValueError(
            f"--{option} would replace {path}, which is not recognized as its earlier output. "
            "Name another file, or pass overwrite=True."
        )
    return Destination(STDOUT if is_stdout else path, kind, extension)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second) and not first.samefile(os.devnull)
    # Where letter case does not matter, names that differ by it are one file.
    return os.path.realpath(first).casefold() == os.path.realpath(second).casefold()
