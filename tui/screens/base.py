"""What all full screens share: a canvas, scrolling, and for those of a run the header and the replay keys."""

import os
import subprocess
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from textual import events
from textual.app import ComposeResult, SuspendNotSupported
from textual.binding import Binding
from textual.screen import Screen

from runner.record.source import END
from runner.text import inert
from tui.session import Session
from tui.views.header import header, scrubber
from tui.views.lines import Frame, key_hints
from tui.widgets.canvas import Canvas

if TYPE_CHECKING:
    from tui.app import BenchApp

FAR = 10**9  # rows: to the very start or end
_KEY_NAMES = {"esc": "escape", "?": "question_mark", "/": "slash", "+": "plus", ",": "comma"}
_KEY_NAMES |= {"[": "left_square_bracket", "<": "less_than_sign"}
Hints = list[tuple[str, str]]


class CanvasScreen(Screen[None]):
    BINDINGS = [
        Binding("up,k", "move(-1)", "Up", system=True),
        Binding("down,j", "move(1)", "Down", system=True),
        Binding("pageup", "page(-1)", "A page up", system=True),
        Binding("pagedown", "page(1)", "A page down", system=True),
        Binding("home,g", f"move({-FAR})", "To the top", system=True),
        Binding("end,G", f"move({FAR})", "To the end", system=True),
        Binding("escape", "back", "Back", system=True),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.canvas = Canvas()
        self.top = 0

    @property
    def bench(self) -> "BenchApp":
        return cast("BenchApp", self.app)

    def compose(self) -> ComposeResult:
        yield self.canvas

    def head(self, width: int) -> Frame:
        return Frame()

    def body(self, width: int, height: int) -> Frame:
        raise NotImplementedError

    def foot(self, width: int) -> Frame:
        return key_hints(self.hints(), width)

    def hints(self) -> Hints:
        return [("esc", "back"), ("?", "help")]

    def redraw(self) -> None:
        width, height = self.app.size
        frame, foot = self.head(width), self.foot(width)
        room = max(height - len(frame.lines) - len(foot.lines), 0)
        frame.extend(self.body(width, room).sized(room))
        frame.extend(foot)
        self.canvas.show(frame, self.app.current_theme.dark)

    def on_screen_resume(self) -> None:
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    async def on_canvas_clicked(self, message: Canvas.Clicked) -> None:
        getattr(self, f"action_{message.action}")(message.argument)
        if message.twice and message.action == "select":
            await self.run_action("open")
        self.redraw()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(3)
        self.redraw()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-3)
        self.redraw()

    def action_press(self, key: str) -> None:
        self.app.simulate_key(_KEY_NAMES.get(key, key))

    def action_move(self, rows: int) -> None:
        self.top = max(self.top + rows, 0)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 6, 1))

    def action_back(self) -> None:
        if len(self.app.screen_stack) > 2:
            self.app.pop_screen()

    def window(self, frame: Frame, height: int) -> Frame:
        """The part of a long frame that is scrolled to."""
        self.top = max(min(self.top, len(frame.lines) - height), 0)
        return Frame(frame.lines[self.top : self.top + height])

    def copy(self, text: str) -> None:
        self.app.copy_to_clipboard(inert(text))
        self.bench.tell(f"Copied {len(text):,} characters.")

    def page_out(self, text: str) -> None:
        try:
            with self.app.suspend(), suppress(KeyboardInterrupt):
                subprocess.run(os.environ.get("PAGER") or "less", shell=True, input=inert(text).encode(), check=False)
        except SuspendNotSupported:
            self.bench.tell("A pager needs a real terminal.", "warning")


class RunScreen(CanvasScreen):
    BINDINGS = [
        Binding("space", "clock('toggle')", "Replay: play or pause"),
        Binding("left_square_bracket", "clock('seek', -1)", "Replay: back a twentieth of the run"),
        Binding("right_square_bracket", "clock('seek', 1)", "Replay: on a twentieth of the run"),
        Binding("comma", "clock('step', -1)", "Replay: one event back"),
        Binding("full_stop", "clock('step', 1)", "Replay: one event on"),
        Binding("less_than_sign", "clock('speed', -1)", "Replay: slower"),
        Binding("greater_than_sign", "clock('speed', 1)", "Replay: faster"),
        Binding("M", "clock('mark', -1)", "Replay: to the mark before"),
        Binding("m", "clock('mark', 1)", "Replay: to the next stall, error, cancel or finish"),
        Binding("i", "clock('idle')", "Replay: skip idle gaps, or do not"),
        Binding("0", "scrub(0)", "Replay: to the start"),
        Binding("L", "scrub(1)", "Replay: to the end, or back to live"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session

    def head(self, width: int) -> Frame:
        return header(self.session, width)

    def foot(self, width: int) -> Frame:
        frame = scrubber(self.session, width)
        frame.extend(super().foot(width))
        return frame

    def replay_hints(self) -> Hints:
        if self.session.can_act:
            return []
        last = ("L", "live" if self.session.source.alive else "end")
        return [("space", "play"), ("[/]", "seek"), ("</>", "speed"), (",/.", "step"), ("m", "mark"), last]

    def action_clock(self, what: str, direction: int = 0) -> None:
        session = self.session
        match what:
            case "toggle":
                session.toggle_play()
            case "seek":
                session.seek(session.time + direction * max((session.ends - session.source.begins) / 20, 1))
            case "step":
                session.step(direction > 0)
            case "speed":
                session.change_speed(direction)
            case "mark":
                session.jump_to_mark(direction > 0)
            case "idle":
                session.skip_idle = not session.skip_idle

    def action_scrub(self, share: float) -> None:
        begins = self.session.source.begins
        self.session.seek(END if share >= 1 else begins + share * (self.session.ends - begins))
