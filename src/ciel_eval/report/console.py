"""Lays out tables and wrapped lines with Rich. Only `Text` is printed, so nothing is read as markup or emoji."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ciel_eval.core.text import log_safe

_ENDLESS = 10_000  # columns: only a terminal has an edge to wrap at
# By a cell's whole text, or else by its first character.
_STYLES = {
    **dict.fromkeys(("pass", "better", "improving", "✓"), "green"),
    **dict.fromkeys(("fail", "worse", "worsening", "✗"), "red"),
    **dict.fromkeys(("error", "inconclusive"), "yellow"),
    **dict.fromkeys(("no change", "within noise", "too little data"), "dim"),
    "waived": "cyan",
}


@dataclass(frozen=True, slots=True)
class Grid:
    """A table of plain cells, a line each. Columns that are empty are left out."""

    header: Sequence[str]
    align: str  # l or r, a column
    rows: Sequence[Sequence[str]]

    def __rich__(self) -> Table:
        table = Table(box=None, pad_edge=False)
        kept = [column for column in range(len(self.header)) if any(row[column] for row in self.rows)]
        for column in kept:
            side = self.align[column]
            table.add_column(self.header[column], justify="right" if side == "r" else "left", overflow="fold")
        for cells in ([row[column] for column in kept] for row in self.rows):
            table.add_row(*(Text(cell, _STYLES.get(cell, _STYLES.get(cell[:1], ""))) for cell in cells))
        return table


def hanging(text: str, style: str = "", margin: str = "") -> RenderableType:
    """Make a line that wraps beside its margin."""
    grid = Table.grid()
    grid.add_column(width=len(margin), no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(Text(margin, "dim"), Text(text, style))
    return grid if margin else Text(text, style)


def fits(grid: Grid, stream: TextIO) -> bool:
    console = Console(file=stream)
    return console.measure(grid, options=console.options.update_width(_ENDLESS)).maximum <= console.width


def write(blocks: Iterable[RenderableType], stream: TextIO) -> None:
    """Print the blocks: wrapped and in colour on a terminal, and as plain lines anywhere else."""
    console = Console(file=stream, width=None if stream.isatty() else _ENDLESS)
    with console.capture() as captured:
        for block in blocks:
            console.print(block)
    # Wrapping decides what starts a line, so log commands are defused after it.
    stream.write(log_safe("\n".join(map(str.rstrip, captured.get().split("\n")))))
