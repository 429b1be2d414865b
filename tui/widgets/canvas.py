"""The one widget that draws runs: it shows a frame through the Line API, and repaints only rows that changed."""

from functools import cache

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from runner.text import inert
from tui.styles import style_of
from tui.views.lines import Frame


class Canvas(Widget):
    DEFAULT_CSS = "Canvas { width: 1fr; height: 1fr; }"
    ALLOW_SELECT = False

    class Clicked(Message):
        def __init__(self, action: str, argument: object, twice: bool = False) -> None:
            super().__init__()
            self.action, self.argument, self.twice = action, argument, twice

    def __init__(self) -> None:
        super().__init__()
        self._frame = Frame()
        self._dark = True
        self._strips: dict[int, Strip] = {}
        self._style = cache(self._filtered_style)

    def show(self, frame: Frame, dark: bool) -> None:
        before, self._frame = self._frame, frame
        if dark != self._dark or len(before.lines) != len(frame.lines):
            self._dark = dark
            self._strips.clear()
            self.refresh()
        elif rows := [y for y, line in enumerate(frame.lines) if line != before.lines[y]]:
            for y in rows:
                self._strips.pop(y, None)
            width = self.size.width
            self.refresh(*[Region(0, y, width, 1) for y in rows])

    def _filtered_style(self, name: str, dark: bool) -> Style | None:
        strip = Strip([Segment(" ", style_of(name, dark))])
        for line_filter in self.get_line_filters():
            strip = strip.apply_filter(line_filter, self.background_colors[1])
        return next(iter(strip)).style

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual's own adds borders and padding, and filters every segment, which doubles the cost of a frame."""
        width, strips = self.size.width, self._strips
        for y in crop.line_range:
            if y not in strips or strips[y].cell_length != width:
                strips[y] = self.render_line(y).adjust_cell_length(width, self._style("", self._dark))
        return [strips[y].crop(crop.x, crop.right) for y in crop.line_range]

    def render_line(self, y: int) -> Strip:
        line = self._frame.lines[y] if y < len(self._frame.lines) else ()
        # Whatever a view lets through, nothing that a terminal would obey gets past this point.
        return Strip(
            [
                Segment(
                    text if text.isprintable() else inert(text).replace("\n", " ").replace("\t", " "),
                    self._style(style, self._dark),
                )
                for text, style in line
                if text
            ]
        )

    def _action_at(self, event: events.MouseEvent) -> tuple[str, object] | None:
        targets = self._frame.targets.get(event.y, ())
        return next(((action, argument) for start, end, action, argument in targets if start <= event.x < end), None)

    def on_click(self, event: events.Click) -> None:
        if found := self._action_at(event):
            self.post_message(self.Clicked(*found, twice=event.chain > 1))

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button == 1 and (found := self._action_at(event)) and found[0] == "scrub":
            self.post_message(self.Clicked(*found))
