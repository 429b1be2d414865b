"""Small questions on top of a screen."""

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from runner.text import inert


class Dialog(ModalScreen[str | None]):
    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 40%; }
    Dialog > Vertical {
        width: 66; max-width: 96%; height: auto; padding: 1 2; border: round $primary; background: $surface;
    }
    Dialog Static { margin-bottom: 1; }
    Dialog .choice { margin-bottom: 0; }
    Dialog .choice:hover { background: $panel; }
    Dialog Input, Dialog Input:focus { border: none; height: 1; padding: 0 1; background: $panel; }
    """
    BINDINGS = [Binding("escape", "answer(None)", system=True)]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        with Vertical():
            yield Static(Content(inert(self._question)))
            yield from self.answers()

    def answers(self) -> ComposeResult:
        raise NotImplementedError

    def action_answer(self, answer: str | None) -> None:
        if self.is_active:  # or a key that came twice would close the screen beneath too
            self.dismiss(answer)


class Choice(Dialog):
    """Gives the key that was chosen. Enter takes the first."""

    def __init__(self, question: str, choices: dict[str, str]) -> None:
        super().__init__(question)
        self._choices = choices

    def answers(self) -> ComposeResult:
        for key, label in [*self._choices.items(), ("esc", "never mind")]:
            yield Static(Content.assemble((f"{key:>3}  ", "bold $primary"), inert(label)), name=key, classes="choice")

    def on_key(self, event: events.Key) -> None:
        if event.key in (*self._choices, "enter", "n"):
            event.stop()
            self.action_answer({"enter": next(iter(self._choices)), "n": None}.get(event.key, event.key))

    def on_click(self, event: events.Click) -> None:
        if event.widget and event.widget.name:
            self.action_answer(event.widget.name if event.widget.name in self._choices else None)


class Prompt(Dialog):
    def __init__(self, question: str, value: str = "") -> None:
        super().__init__(question)
        self._value = value

    def answers(self) -> ComposeResult:
        yield Input(self._value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_answer(event.value.strip())
