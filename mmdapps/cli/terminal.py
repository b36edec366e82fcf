"""Everything that the commands print goes through here. Either standard stream may be None."""

import sys
from typing import TextIO

lazy from mmdapps.core.text import escape_control_characters


def print_text(text: str, stream: TextIO | None) -> None:
    """Print a message, escaping control characters and what `stream` cannot encode."""
    if stream is not None:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        encoded = escape_control_characters(text).encode(encoding, "backslashreplace")
        print(encoded.decode(encoding), file=stream)


def print_file(content: bytes) -> None:
    """Write a file's content to standard output: unchanged, unless that is a terminal."""
    if sys.stdout is None:
        return
    if sys.stdout.isatty():
        print_text(content.decode(errors="replace").removesuffix("\n"), sys.stdout)
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
    else:
        sys.stdout.write(content.decode())
