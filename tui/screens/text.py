"""A call's input and result, a raw event or an answer, whatever its size."""

from textual.binding import Binding

from tui.screens.base import Hints, RunScreen
from tui.session import Session
from tui.views.lines import Frame, spread
from tui.views.pager import Pager, Section


class TextScreen(RunScreen):
    BINDINGS = [
        Binding("slash", "search", "Search"),
        Binding("n", "search_on", "The next match"),
        Binding("y", "copy", "Copy"),
        Binding("o", "pager", "Open in $PAGER"),
    ]

    def __init__(self, session: Session, sections: list[Section], query: str = "") -> None:
        super().__init__(session)
        self._pager, self._room = Pager(sections), 1
        if query:
            self._pager.find(query, self.app.size.width, onward=False)

    def hints(self) -> Hints:
        return [("/", "search"), ("n", "next"), ("y", "copy"), ("o", "pager"), *super().hints()]

    def body(self, width: int, height: int) -> Frame:
        self._room = max(height - 1, 1)
        lines, percent = self._pager.lines(width, self._room)
        frame = Frame(lines).sized(self._room)
        frame.add(spread((), ((f"{percent}% ", "dim"),), width))
        return frame

    def action_move(self, rows: int) -> None:
        self._pager.scroll(rows, self.size.width, self._room)

    def action_search(self) -> None:
        self.bench.prompt("Search for:", lambda text: self._find(text, onward=False), self._pager.query)

    def action_search_on(self) -> None:
        self._find(self._pager.query, onward=True)

    def _find(self, query: str, onward: bool) -> None:
        if query and not self._pager.find(query, self.size.width, onward):
            self.bench.tell(f"“{query}” is not in this text.")

    def action_copy(self) -> None:
        self.copy(self._pager.plain)

    def action_pager(self) -> None:
        self.page_out(self._pager.plain)
