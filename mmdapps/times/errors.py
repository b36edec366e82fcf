"""The error for a cell that is not a valid, unambiguous date."""

from typing import Any, Self

import numpy as np


class TimeParseError(ValueError):
    """Names the cell. A file reader and a fit each add their own location and remedy."""

    def __init__(self, row: Any, cell: str, problem: str, is_ambiguous: bool = False) -> None:
        super().__init__(row, cell, problem, is_ambiguous)
        self.row, self.cell, self.problem, self.is_ambiguous = row, cell, problem, is_ambiguous

    @classmethod
    def from_mask(
        cls, cells: Any, invalid_mask: Any, problem: str, is_ambiguous: bool = False
    ) -> Self:
        """Return the error for the first entry of the Series `cells` in `invalid_mask`."""
        index = int(np.argmax(np.asarray(invalid_mask)))
        return cls(cells.index[index], str(cells.iloc[index])[:60], problem, is_ambiguous)

    def __str__(self) -> str:
        return (
            f"The time at position {self.row} is {self.cell!r}, {self.problem}. Convert the "
            "times with pandas.to_datetime and their format."
        )
