"""A fit's summary as text, HTML and LaTeX. Every string is escaped, so labels stay text."""

import html
import textwrap
from dataclasses import dataclass

from mmdapps.core.text import escape_control_characters

WIDTH = 78
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, a bracket or a star would be read as an argument
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
}


def _escape_cell(cell: str) -> str:
    return escape_control_characters(cell.replace("\n", " "))


@dataclass(frozen=True)
class Table:
    """Cells of text. The first column labels the rows."""

    header: tuple[str, ...] | None
    rows: list[tuple[str, ...]]

    @property
    def lines(self) -> list[tuple[str, ...]]:
        lines = [self.header, *self.rows] if self.header else self.rows
        return [tuple(map(_escape_cell, line)) for line in lines]


@dataclass(frozen=True, repr=False)
class Summary:
    title: str
    tables: list[Table]
    notes: list[str]

    def as_text(self) -> str:
        blocks, width = [], WIDTH
        for table in self.tables:
            lines = []
            widths = [max(map(len, column)) for column in zip(*table.lines, strict=True)]
            for label, *cells in table.lines:
                if table.header:
                    cells = [c.rjust(max(w, 9)) for c, w in zip(cells, widths[1:], strict=True)]
                lines.append("  ".join([label.ljust(widths[0]), *cells]).rstrip())
            blocks.append(lines)
            width = max(width, len(lines[0])) if table.header else width
        lines = [escape_control_characters(self.title), "=" * width]
        lines += [line for block in blocks for line in [*block, "-" * width]]
        notes = map(escape_control_characters, self.notes)
        lines += [textwrap.fill(note, WIDTH, break_on_hyphens=False) for note in notes]
        return "\n".join(lines)

    def as_html(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        parts = [f"<p><strong>{html.escape(self.title)}</strong></p>"]
        for table in self.tables:
            header = [row(table.header, "th")] if table.header else []
            parts += ["<table>", *header, *(row(cells, "td") for cells in table.rows), "</table>"]
        return "\n".join(parts + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """A fragment that needs no package."""
        escapes = str.maketrans(_LATEX)
        parts = [rf"\noindent\textbf{{{self.title.translate(escapes)}}}"]
        for table in self.tables:
            rows = [" & ".join(c.translate(escapes) for c in line) + r" \\" for line in table.lines]
            if table.header:
                rows.insert(1, r"\hline")
            layout = "l" + ("r" if table.header else "l") * (len(table.lines[0]) - 1)
            begin = rf"\medskip\noindent\begin{{tabular}}{{{layout}}}"
            parts.append("\n".join([begin, r"\hline", *rows, r"\hline", r"\end{tabular}"]))
        notes = [r"\smallskip\noindent " + note.translate(escapes) for note in self.notes]
        return "\n\n".join(parts + notes)

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def number(value: float) -> str:
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e9 else f"{value:.4g}"
