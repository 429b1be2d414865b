"""What is known about one attempt: at a moment (Figures) and at its end (Summary)."""

from typing import Literal

from msgspec import Struct

Activity = Literal["starting", "model", "writing", "tool", "retry", "compacting", "idle", "finished"]
Status = Literal[
    "queued", "running", "done", "failed", "cancelled", "timed_out", "over_limit", "interrupted", "skipped"
]


class Tokens(Struct, frozen=True, array_like=True, gc=False):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @property
    def context(self) -> int:
        return self.input + self.cache_read + self.cache_write

    def plus(self, other: "Tokens", times: int = 1) -> "Tokens":
        return Tokens(
            self.input + other.input * times,
            self.output + other.output * times,
            self.cache_read + other.cache_read * times,
            self.cache_write + other.cache_write * times,
        )


class Figures(Struct, frozen=True, array_like=True, gc=False):
    tokens: Tokens = Tokens()
    cost_usd: float | None = None
    cost_exact: bool = False
    turns: int = 0
    tool_calls: int = 0
    reads: int = 0
    greps: int = 0
    bash: int = 0
    payload_chars: int = 0
    activity: Activity = "starting"
    tool: str = ""
    detail: str = ""
    since: float = 0.0  # when this activity began


class Init(Struct, frozen=True, array_like=True, gc=False):
    """How the CLI says that it was set up."""

    model: str
    version: str
    cwd: str
    tools: tuple[str, ...]
    plugins: tuple[str, ...]
    servers: dict[str, str]  # name → status


class ToolUse(Struct, array_like=True, gc=False):
    calls: int = 0
    payload_chars: int = 0
    errors: int = 0
    denied: int = 0
    misuses: int = 0  # errors that were the agent's: its arguments did not fit the tool


class Summary(Struct, array_like=True, gc=False):
    figures: Figures = Figures()
    status: Status = "interrupted"  # as far as the stream alone can tell
    cause: str = ""
    detail: str = ""
    results: int = 0
    pending: bool = False  # background work was left running
    reported_turns: int | None = None
    reported_s: float | None = None
    model_s: float | None = None
    tool_s: float | None = None
    retry_s: float = 0.0
    init: Init | None = None
    models: tuple[str, ...] = ()  # that answered on the main thread
    tools: dict[str, ToolUse] = {}
    sequence: tuple[str, ...] = ()  # the main thread's calls
    search_turns: int = 0  # turns that called ToolSearch and nothing else
    subagent_tokens: int = 0
    cost_by_kind: tuple[float, ...] | None = None  # in the order of Tokens
    events: int = 0
    broken_lines: int = 0
    unknown: tuple[str, ...] = ()  # metrics that this log cannot show
    ended_turn: bool = False  # the model had said all that it meant to
