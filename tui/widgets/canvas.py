"""The one widget that draws runs: it shows a frame through the Line API, and repaints only rows that changed."""

from rich.segment import Segment
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from runner.text import inert
from tui.styles import style_of
from tui.views.lines import Frame, Target


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 1fr; height: 1fr; }"
    ALLOW_SELECT = False

    class Clicked(Message):
        def __init__(self, target: Target, twice: bool) -> None:
            super().__init__()
            self.target, self.twice = target, twice

    def __init__(self) -> None:
        super().__init__()
        self._frame = Frame()
        self._dark = True

    def show(self, frame: Frame, dark: bool) -> None:
        before, self._frame = self._frame, frame
        if dark != self._dark or len(before.lines) != len(frame.lines):
            self._dark = dark
            self.refresh()
            return
        width = self.size.width
        if rows := [Region(0, y, width, 1) for y, line in enumerate(frame.lines) if line != before.lines[y]]:
            self.refresh(*rows)

    def render_line(self, y: int) -> Strip:
        line = self._frame.lines[y] if y < len(self._frame.lines) else ()
        # Whatever a view lets through, nothing that a terminal would obey gets past this point.
        segments = [
            Segment(
                text if text.isprintable() else inert(text).replace("\n", " ").replace("\t", " "),
                style_of(style, self._dark),
            )
            for text, style in line
            if text
        ]
        return Strip(segments).adjust_cell_length(self.size.width, style_of("", self._dark))

    def _target_at(self, event: events.MouseEvent) -> Target | None:
        return next((t for t in self._frame.targets if t.row == event.y and t.start <= event.x < t.end), None)

    def on_click(self, event: events.Click) -> None:
        if target := self._target_at(event):
            self.post_message(self.Clicked(target, twice=event.chain > 1))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button == 1 and (target := self._target_at(event)) and target.action == "scrub":
            self.post_message(self.Clicked(target, twice=False))
