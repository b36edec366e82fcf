"""Normalization and escaping of user-supplied text."""

import re
import unicodedata
from typing import Any

# Cells that mean a missing value among numbers or dates.
MISSING_MARKER = r"[-–—.?]*|#?n[/.]?[ad]\.?|nan|nat|null|none|<na>|#(?:div/\d|value|num|ref)!"

# C0 and C1 controls other than the line feed, line separators, and bidirectional overrides.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each control character as its Python escape, such as ``\x1b``."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without accents or punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", name.casefold())))


def normalize_symbols(text: str) -> str:
    """Return `text` with non-breaking spaces and the minus sign as their ASCII equivalents."""
    return text if text.isascii() else re.sub("[\xa0\u202f\u2009]", " ", text.replace("−", "-"))


def join_cells(cells: Any) -> str:
    """Return a list or pandas column as one stripped cell a line, for a single regex pass."""
    cells = cells if isinstance(cells, list) else cells.to_numpy(object, na_value="").tolist()
    text = "\0".join(map(str.strip, map(str, cells)))
    return normalize_symbols(text.replace("\n", "\\n").replace("\0", "\n"))
