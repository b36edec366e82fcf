"""Size limit and error handling that the Excel and Parquet readers share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MAX_EXPANSION_RATIO = 100


def compute_expansion_limit(path: Path, minimum: int, maximum: int) -> int:
    """Return the number of bytes that `path` may expand to, between `minimum` and `maximum`."""
    return min(max(MAX_EXPANSION_RATIO * path.stat().st_size, minimum), maximum)


@contextmanager
def report_damage(format_name: str) -> Iterator[None]:
    """Convert any error in the block to ValueError: each layer of a decoder has its own types."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(f"it cannot be read as {format_name} ({reason}).") from None
