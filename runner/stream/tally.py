"""The reducer: the events of one attempt, in order, become its figures. Every screen and report reads these."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from runner.stream import events as ev
from runner.stream.figures import Activity, Figures, Init, Status, Summary, ToolUse
from runner.stream.meter import Meter, tokens_of
from runner.stream.rates import RateLookup

SUBAGENT_TOOLS = ("Agent", "Task")
CALL_METRICS = ("turns", "tool_calls", "reads", "greps", "bash", "payload_chars")
TOKEN_METRICS = ("tokens", "input", "output", "cache_read", "cache_write")
_REACHING = ("Bash", "Read", "Grep", "Glob")
_SUBJECT_KEYS = ("command", "file_path", "pattern", "query", "description", "skill", "url", "path")
_MISUSE = re.compile(r"(?i)validation ?error|invalid (param|argument|input)|-32602|required (param|argument)")
_API_CAUSES = {
    401: "authentication_failed",
    403: "authentication_failed",
    404: "model_not_found",
    429: "rate_limit",
}

Reach = tuple[str, str, bool]  # tool, its command or path, and whether it worked


class Call(Struct, gc=False):
    id: str
    name: str
    input: Any
    parent: str | None
    turn: int
    started: float
    ended: float | None = None
    payload_chars: int = 0
    failed: bool = False
    denied: bool = False

    @property
    def subject(self) -> str:
        """The one argument that says most about the call."""
        if not isinstance(self.input, dict):
            return ""
        for key in _SUBJECT_KEYS:
            if isinstance(value := self.input.get(key), str):
                return value
        return next((value for value in self.input.values() if isinstance(value, str)), "")


class Tally:
    def __init__(self, rates: RateLookup, one_process: bool = True) -> None:
        """Other harnesses append several processes to one log; `one_process=False` adds their totals up."""
        self.meter = Meter(rates)
        self.calls: dict[str, Call] = {}
        self.open_calls: dict[str, Call] = {}
        self.tools: dict[str, ToolUse] = {}
        self.reach: list[Reach] = []  # the finished calls that could have touched something that is not the arm's
        self.init: Init | None = None
        self.models: dict[str, None] = {}
        self.result: ev.Result | None = None  # None again as soon as the main thread goes on
        self.results = 0
        self.pending = False
        self.answer = ""
        self.api_error = ""  # of the current request; cleared when the model answers
        self.resets_at: float | None = None
        self.progressed_at = 0.0
        self.usage_replies = 0
        self.events = 0
        self.broken_lines = 0
        self._one_process = one_process
        self._session: str | None = None
        self._turns: set[str] = set()
        self.streaming: str | None = None  # the main thread's message that is being written
        self._activity: Activity = "starting"
        self._since = 0.0
        self._retry_note = ""
        self._payload_chars = 0
        self._reported_turns: int | None = None
        self._reported_s: float | None = None
        self._model_s: float | None = None
        self._earlier_model_s = self._retry_s = 0.0
        self._after_text = False

    def feed(self, event: ev.Event, at: float) -> None:
        if handle := _HANDLERS.get(type(event)):
            self.events += 1
            handle(self, event, at)
        elif isinstance(event, ev.Broken):
            self.broken_lines += 1

    def _doing(self, activity: Activity, at: float) -> None:
        if activity != self._activity:
            self._activity, self._since = activity, at

    def _next_process(self, keep_unsettled: bool) -> None:
        self.meter.next_process(keep_unsettled)
        self._earlier_model_s = self._model_s or 0.0

    def _system(self, event: ev.System, at: float) -> None:
        match event.subtype:
            case "init":
                if not self._one_process and self._session and event.session_id != self._session:
                    self._next_process(keep_unsettled=False)
                self._session = event.session_id
                self.init = self.init or _init_of(event)
                self.progressed_at = at
                self._doing("model", at)
            case "status" if event.status == "compacting":
                self._doing("compacting", at)
            case "status" if event.status == "requesting" and self._activity != "retry":
                self._doing("model", at)
            case "thinking_tokens" | "compact_boundary" | "task_progress":
                self.progressed_at = at
            case "api_retry":
                delay = (event.retry_delay_ms or 0) / 1000
                self.api_error = _api_cause(event.error, event.error_status)
                self._retry_s += delay
                self._retry_note = f"{event.error_status or 'no reply'} {event.error or ''}, try {event.attempt}"
                self._doing("retry", at)
            case "permission_denied":
                self._deny(event.tool_use_id or "")
            case "background_tasks_changed":
                self.pending = bool(event.tasks)

    def _partial(self, event: ev.Partial, at: float) -> None:
        sent = event.event
        if sent.type == "ping":
            return
        self.progressed_at = at
        if event.parent_tool_use_id:
            return
        if sent.type == "message_start" and sent.message and sent.message.id:
            self.streaming, self.result, self.api_error = sent.message.id, None, ""
            self.meter.observe(sent.message.id, sent.message.model or "", True, sent.message.usage)
            self._doing("writing", at)
        elif sent.type == "message_delta" and self.streaming:
            self.meter.observe(self.streaming, "", True, sent.usage)
            self.streaming = None

    def _assistant(self, event: ev.Assistant, at: float) -> None:
        message, parent = event.message, event.parent_tool_use_id
        if message.model == "<synthetic>":
            if event.error and not parent:
                self.api_error = _api_cause(event.error, None)
            return
        self.progressed_at = at
        message_id = message.id or f"#{self.events}"
        self.meter.observe(message_id, message.model or "", not parent, message.usage)
        continues = message_id in self._turns
        if not parent:
            self.result, self.api_error = None, ""
            self._turns.add(message_id)
            self.models[message.model or ""] = None
            self._doing("writing", at)
        elif self._activity == "retry":
            self.api_error = ""
            self._doing("writing", at)
        for block in message.blocks:
            if block.type == "tool_use":
                self._begin_call(block, parent, at)
            elif block.type == "text" and not parent and block.text:
                self.answer = self.answer + block.text if continues and self._after_text else block.text
                self._after_text = True

    def _begin_call(self, block: ev.Block, parent: str | None, at: float) -> None:
        if block.id not in self.calls:
            call = Call(block.id, block.name, block.input, parent, len(self._turns), at)
            self.calls[block.id] = self.open_calls[block.id] = call
            if block.name not in self.tools:
                self.tools[block.name] = ToolUse()
            self.tools[block.name].calls += 1
            self._after_text = False

    def _user(self, event: ev.User, at: float) -> None:
        for block in event.message.blocks:
            if block.type == "tool_result" and (call := self.open_calls.pop(block.tool_use_id, None)):
                call.ended, call.payload_chars, call.failed = at, len(block.result_text), bool(block.is_error)
                use = self.tools[call.name]
                use.payload_chars += call.payload_chars
                if call.failed:
                    use.errors += 1
                    use.misuses += bool(_MISUSE.search(block.result_text, 0, 300))
                if call.name in _REACHING and isinstance(given := call.input, dict):
                    place = given.get("command") or given.get("file_path") or given.get("path")
                    self.reach += [(call.name, str(place), not call.failed)] if place else []
                self._payload_chars += call.payload_chars
                self.progressed_at = at
                if self.result is None:
                    self._activity, self._since = "idle", at

    def _deny(self, call_id: str) -> None:
        if (call := self.calls.get(call_id)) and not call.denied:
            call.denied = True
            self.tools[call.name].denied += 1

    def _result(self, event: ev.Result, at: float) -> None:
        if not self._one_process and event.model_usage and self.meter.restarted(event.model_usage, event.usage):
            self._next_process(keep_unsettled=True)
        if not event.model_usage and not self.meter.requests and event.usage:
            self.meter.tokens = self.meter.tokens.plus(tokens_of(event.usage))
        costs = (event.total_cost_usd, event.total_cost, event.cost_usd)
        self.meter.settle(event.model_usage, next((cost for cost in costs if cost is not None), None), final=True)
        for denial in event.permission_denials or ():
            self._deny(denial.tool_use_id)
        if event.num_turns is not None:
            self._reported_turns = (self._reported_turns or 0) + event.num_turns
        if event.duration_ms is not None:
            self._reported_s = (self._reported_s or 0) + event.duration_ms / 1000
        if event.duration_api_ms is not None:
            self._model_s = self._earlier_model_s + event.duration_api_ms / 1000
        if isinstance(event.result, str) and event.result and not event.is_error:
            self.answer = event.result
        self.result, self.streaming, self.progressed_at = event, None, at
        self.results += 1
        if not self.pending:
            self.open_calls.clear()
        self._doing("finished", at)

    def _rate_limit(self, event: ev.RateLimit, at: float) -> None:
        if event.rate_limit_info.status == "rejected":
            self.resets_at = event.rate_limit_info.resets_at

    def _control(self, event: ev.Control, at: float) -> None:
        if (body := event.response.response) and (session := body.session):
            self.usage_replies += 1
            if not self.meter.exact:
                self.meter.settle(session.model_usage, session.total_cost_usd, False, self.streaming)

    def subject(self, call: Call) -> str:
        """The call's subject, with paths relative to the workspace."""
        return call.subject.replace(self.init.cwd + "/", "") if self.init and self.init.cwd else call.subject

    def figures(self) -> Figures:
        activity, tool, detail, since = self._activity, "", "", self._since
        if activity == "retry":
            detail = self._retry_note
        elif self.open_calls:
            call = next(reversed(self.open_calls.values()))
            activity, tool, detail, since = "tool", call.name, self.subject(call)[:200], call.started
        count = {name: self.tools[name].calls for name in ("Read", "Grep", "Glob", "Bash") if name in self.tools}.get
        meter = self.meter
        return Figures(
            meter.tokens, meter.cost_usd, meter.exact, len(self._turns), len(self.calls),
            count("Read", 0), count("Grep", 0) + count("Glob", 0), count("Bash", 0), self._payload_chars,
            activity, tool, detail, since,
        )  # fmt: skip

    def ending(self) -> tuple[Status, str, str]:
        """Status, cause and detail, if the stream ended here."""
        result = self.result
        if result is None:
            return "interrupted", self.api_error or "no_result", ""
        detail = "; ".join(map(str, result.errors or ())) or str(result.result or "")
        if result.subtype == "error_max_turns":
            return "over_limit", "max_turns", detail
        if result.subtype == "error_max_budget_usd":
            return "over_limit", "trial_usd", detail
        if (result.terminal_reason or "").startswith("aborted"):
            return "cancelled", "cancelled", ""
        if result.terminal_reason == "prompt_too_long":
            return "failed", "prompt_too_long", detail
        if result.is_error or result.subtype.startswith("error"):
            cause = self.api_error or (_api_cause(None, result.api_error_status) if result.api_error_status else "")
            return "failed", cause or "agent_error", detail
        return "done", "", ""

    def summary(self, timed: bool = True) -> Summary:
        """`timed` says that the times given to `feed` were real."""
        status, cause, detail = self.ending()
        main = [call for call in self.calls.values() if not call.parent]
        working_turns = {call.turn for call in main if call.name != "ToolSearch"}
        requests = self.meter.requests.values()
        main_tokens = sum([request.tokens.total for request in requests if request.on_main_thread])
        delegated = any(name in self.tools for name in SUBAGENT_TOOLS)
        unknown: tuple[str, ...] = ()
        if self.results and not self.init and not requests:  # a lone result
            unknown = CALL_METRICS + (() if self.result and self.result.usage else TOKEN_METRICS)
        return Summary(
            self.figures(), status, cause, detail[:1000], self.results, self.pending,
            self._reported_turns, self._reported_s, self._model_s, self._tool_seconds() if timed else None,
            self._retry_s, self.init, tuple(self.models), self.tools, tuple([call.name for call in main]),
            len({call.turn for call in main} - working_turns),
            max(self.meter.tokens.total - main_tokens, 0) if delegated else 0,
            self.meter.cost_by_kind(), self.events, self.broken_lines, unknown,
            self.result is not None and self.result.stop_reason == "end_turn",
        )  # fmt: skip

    def _tool_seconds(self) -> float:
        """Time with at least one tool at work. A subagent is not a tool here: its own calls are."""
        total, covered = 0.0, float("-inf")
        for call in self.calls.values():
            if call.ended is not None and call.ended > covered and call.name not in SUBAGENT_TOOLS:
                total += max(call.ended - max(call.started, covered), 0)
                covered = call.ended
        return total


_HANDLERS: dict[type, Callable[[Tally, Any, float], None]] = {
    ev.System: Tally._system,
    ev.Partial: Tally._partial,
    ev.Assistant: Tally._assistant,
    ev.User: Tally._user,
    ev.Result: Tally._result,
    ev.RateLimit: Tally._rate_limit,
    ev.Control: Tally._control,
}


def _api_cause(error: object, status: object) -> str:
    if error in ("authentication_failed", "billing_error", "model_not_found", "invalid_request"):
        return str(error)
    if isinstance(status, int) and status >= 400:
        return _API_CAUSES.get(status, "server_error" if status >= 500 or status == 408 else "invalid_request")
    return "rate_limit" if error == "rate_limit" else "server_error"


def _init_of(event: ev.System) -> Init:
    plugins = [plugin for plugin in event.plugins or () if isinstance(plugin, dict) and plugin.get("path") != "builtin"]
    return Init(
        event.model or "",
        event.claude_code_version or "",
        event.cwd or "",
        tuple([tool for tool in event.tools or () if isinstance(tool, str)]),
        tuple(str(plugin.get("name")) for plugin in plugins),
        {server.name: server.status for server in (event.mcp_servers or []) + (event.mcp_server_errors or [])},
    )
