"""A document as lines of styled text for a given width. The report screen and the `report` command both show these."""

import textwrap
from collections.abc import Iterable, Iterator

from runner.report.document import Block, Table
from runner.text import Line, cells, fit, fit_name, one_line

_GAP = "  "
_WIDEST_KEY = 40
_PROSE_WIDTH = 110
_LEAST_LAST_COLUMN = 24
_STYLES = {"title": "title", "heading": "heading", "lead": "strong", "warning": "warn", "note": "dim"}
_VERDICTS = {"lower": "good", "higher": "bad", "equivalent": "accent", "inconclusive": "dim"}


def terminal_lines(blocks: Iterable[Block], width: int) -> Iterator[Line]:
    for block in blocks:
        if isinstance(block, Table):
            yield from _table(block, width)
            continue
        if block.kind in ("heading", "lead"):
            yield ()
        for line in textwrap.wrap(one_line(block.text, 10_000), min(width, _PROSE_WIDTH), break_on_hyphens=False):
            yield ((line, _STYLES[block.kind]),)


def _table(table: Table, width: int) -> Iterator[Line]:
    """A table that is too wide continues below, with its key columns again."""
    rows = [[one_line(value) for value in row] for row in table.rows]
    used = [index for index in range(len(table.columns)) if any(row[index] for row in rows)]
    widths = {index: max(cells(row[index]) for row in [table.columns, *rows]) for index in used}
    keys = used[: table.keys]
    widths |= {index: min(widths[index], _WIDEST_KEY) for index in keys}
    groups = [list(keys)]
    for index in used[table.keys :]:
        taken = sum(widths[column] + len(_GAP) for column in groups[-1])
        least = min(widths[index], _LEAST_LAST_COLUMN) if index == used[-1] else widths[index]
        if taken + least > width and groups[-1] != keys:
            groups.append(list(keys))
            taken = sum(widths[column] + len(_GAP) for column in keys)
        widths[index] = max(min(widths[index], width - taken), 4)
        groups[-1].append(index)
    for number, group in enumerate(groups):
        if number:
            yield ()
        for row in [table.columns, *rows]:
            line = []
            for index in group:
                verdict = _VERDICTS.get(row[index], "") if table.columns[index] == "verdict" else ""
                text = (
                    fit_name(row[index], widths[index])
                    if index in keys
                    else fit(row[index], widths[index], table.right[index])
                )
                line.append(
                    (text.rstrip() if index == group[-1] else text + _GAP, "dim" if row is table.columns else verdict)
                )
            last = group[-1]
            below = table.columns[last] == "why" and cells(row[last]) > widths[last]  # evidence is worth its room
            yield tuple(line[:-1] if below else line)
            for more in textwrap.wrap(row[last], min(width, _PROSE_WIDTH) - 4) if below else ():
                yield ((f"    {more}", "dim"),)
