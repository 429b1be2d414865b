"""Text of any size, wrapped and highlighted only where it is looked at. A position is an offset into the text."""

import re
from bisect import bisect_right
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from runner.text import Line, cells, inert
from tui.views.lines import rule

_BLOCK = 8192  # characters highlighted at a time
_TOKEN_STYLES = {
    "Comment": "dim italic",
    "Keyword": "keyword",
    "Operator.Word": "keyword",
    "Literal.String": "good",
    "Literal.Number": "warn",
    "Name.Function": "accent",
    "Name.Class": "accent",
    "Name.Tag": "accent",
    "Name.Builtin": "tool",
    "Generic.Inserted": "good",
    "Generic.Deleted": "bad",
    "Generic.Heading": "strong",
    "Generic.Subheading": "accent",
}


class Section(NamedTuple):
    title: str
    text: str
    language: str = ""  # a lexer's name, or a file name


class Pager:
    def __init__(self, sections: list[Section]) -> None:
        self.sections = sections
        self.top = 0
        self.query = ""
        self._starts: list[int] = []  # each section begins with an empty line, which is drawn as its title
        parts, offset = [], 0
        for section in sections:
            self._starts.append(offset)
            parts.append("\n" + section.text.replace("\r\n", "\n").expandtabs(4).removesuffix("\n") + "\n")
            offset += len(parts[-1])
        self._text = "".join(parts)
        self._styles: dict[tuple[int, int], list[str]] = {}

    @property
    def plain(self) -> str:
        return "\n\n".join(section.text for section in self.sections)

    def _row_end(self, start: int, width: int) -> tuple[int, int]:
        """Where the row ends, and where the next begins."""
        if (newline := self._text.find("\n", start, start + width + 1)) < 0:
            newline = start + width + 1
        end = min(newline, start + width)
        while end > start + 1 and (over := cells(self._text[start:end]) - width) > 0:
            end -= (over + 1) // 2
        return end, end + (end == newline)

    def _row_before(self, offset: int, width: int) -> int:
        # Within a very long line, rows are counted from a point that is near enough.
        earliest = max(offset - 50 * width, 0)
        start = self._text.rfind("\n", earliest, max(offset - 1, 0)) + 1 or earliest
        while (following := self._row_end(start, width)[1]) < offset:
            start = following
        return start

    def scroll(self, rows: int, width: int, height: int) -> None:
        width = max(width - 2, 2)
        last = len(self._text)
        for _ in range(height):
            last = self._row_before(last, width)
        if abs(rows) > 10_000:
            self.top = last if rows > 0 else 0
            return
        for _ in range(abs(rows)):
            self.top = (
                self._row_before(self.top, width)
                if rows < 0
                else min(self._row_end(self.top, width)[1], max(last, self.top))
            )

    def find(self, query: str, width: int, onward: bool) -> bool:
        """Goes round to the start."""
        self.query, width = query, max(width - 2, 2)
        pattern = re.compile(re.escape(query), re.IGNORECASE)
        start = self._row_end(self.top, width)[1] if onward else self.top
        if match := pattern.search(self._text, start) or pattern.search(self._text):
            self.top = self._row_before(match.start() + 1, width)
        return match is not None

    def lines(self, width: int, height: int) -> tuple[list[Line], int]:
        """And how far, in percent, they reach."""
        lines: list[Line] = []
        start = self.top
        while len(lines) < height and start < len(self._text):
            index = bisect_right(self._starts, start) - 1
            end, following = self._row_end(start, max(width - 2, 2))
            if start == self._starts[index]:
                size = len(self.sections[index].text)
                lines.append(rule(self.sections[index].title, width, f"{size:,} chars" if size else ""))
            else:
                lines.append(self._row(index, start, end))
            start = following
        return lines, min(100 * start // max(len(self._text), 1), 100)

    def _row(self, index: int, start: int, end: int) -> Line:
        text, base = inert(self._text[start:end]), self._starts[index]
        styles = [
            self._block(index, (offset - base) // _BLOCK)[(offset - base) % _BLOCK] for offset in range(start, end)
        ]
        for match in re.finditer(re.escape(self.query), text, re.IGNORECASE) if self.query else ():
            styles[match.start() : match.end()] = ["badge"] * len(match[0])
        runs = groupby(zip(text, styles, strict=True), key=lambda pair: pair[1])
        return (" ", ""), *(("".join(char for char, _ in run), style) for style, run in runs)

    def _block(self, index: int, number: int) -> list[str]:
        if (index, number) not in self._styles:
            if len(self._styles) > 32:
                self._styles.clear()
            start = self._starts[index] + number * _BLOCK
            self._styles[index, number] = _highlight(self._text[start : start + _BLOCK], self.sections[index].language)
        return self._styles[index, number]


def _highlight(text: str, language: str) -> list[str]:
    """A style for each character."""
    from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
    from pygments.util import ClassNotFound

    styles = [""] * len(text)
    if language:
        with suppress(ClassNotFound):
            lexer = (get_lexer_for_filename if re.search(r"[./]", language) else get_lexer_by_name)(language)
            for offset, token, value in lexer.get_tokens_unprocessed(text):
                kind = str(token).removeprefix("Token.")
                style = next((style for name, style in _TOKEN_STYLES.items() if kind.startswith(name)), "")
                styles[offset : offset + len(value)] = [style] * len(value)
    if "/" in language:  # the Read tool numbers its lines
        for match in re.finditer(r"(?m)^ *\d+[ →]", text):
            styles[match.start() : match.end()] = ["faint"] * len(match[0])
    return styles
