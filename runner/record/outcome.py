"""How an attempt ended, from its stream, its exit and what the runner did to it."""

from typing import NamedTuple

from runner.record.problems import FATAL
from runner.stream.figures import Status, Summary

API_FAULTS = ("rate_limit", "server_error")
_STATUS_BY_STOP: dict[str, Status] = {
    "cancelled": "cancelled",
    "stall": "timed_out",
    "timeout": "timed_out",
    "trial_usd": "over_limit",
    "max_turns": "over_limit",
    "total_usd": "over_limit",
    **dict.fromkeys([*API_FAULTS, *FATAL], "failed"),
}


class Outcome(NamedTuple):
    status: Status
    cause: str = ""
    detail: str = ""


def conclude(summary: Summary, prompts: int, stop: str = "", exit_code: int | None = None, stderr: str = "") -> Outcome:
    """`stop` is why the runner ended the attempt, if it did."""
    answered = summary.status == "done" and summary.results >= prompts
    if answered and not (stop and summary.pending):  # a whole answer is kept, whatever came after it
        return Outcome("done", "lingered" if stop == "lingered" else "")
    if summary.cause == "trial_usd" and stop == "total_usd":
        # The CLI reports its cap even when the request that passed it was the last.
        return Outcome("done") if summary.ended_turn and summary.results >= prompts else Outcome("over_limit", stop)
    if summary.status in ("failed", "over_limit"):
        return Outcome(summary.status, summary.cause, summary.detail)
    if stop and stop != "lingered":
        return Outcome(_STATUS_BY_STOP.get(stop, "interrupted"), stop)
    if not summary.events and exit_code and 0 < exit_code < 128:
        return Outcome("failed", "launch_failed", stderr or f"exit code {exit_code}")
    if summary.status == "cancelled":
        return Outcome("cancelled", "cancelled")
    return Outcome("interrupted", summary.cause or "no_result", stderr)
