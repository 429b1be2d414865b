"""Trials and their attempts, as the journal has told them so far."""

from functools import cached_property

from msgspec import Struct

from runner.record.journal import Ended, Finding, Graded, Preparing, Started
from runner.record.problems import INVALIDATING, OWN_LIMITS
from runner.stream.figures import Figures, Status, Summary
from runner.stream.tally import CALL_METRICS, TOKEN_METRICS

METRICS = ("cost_usd", "duration_s", *TOKEN_METRICS, *CALL_METRICS)
Measures = tuple[float | None, ...]  # in that order; None where the recording cannot show one
_NOTHING = Figures()


class Attempt(Struct, gc=False):
    started: Started
    concurrency: int
    figures: Figures = _NOTHING
    progressed_at: float = 0.0
    slept_s: float = 0.0
    woke_at: float = 0.0
    stalled: bool = False
    stopping: str = ""
    ended: Ended | None = None
    summary: Summary | None = None
    findings: tuple[Finding, ...] = ()
    grade: Graded | None = None
    _measured: Measures = ()

    @property
    def ran_its_course(self) -> bool:
        return self.ended is not None and (self.ended.status == "done" or self.ended.cause in OWN_LIMITS)

    def measures(self) -> Measures:
        if not self._measured and self.ended and self.summary:
            self._measured = _measures(self.figures, self.ended.duration_s, self.summary.unknown)
        return self._measured or _measures(self.figures, None, ())

    def age(self, now: float) -> float:
        return now - self.started.t - self.slept_s

    def silence(self, now: float) -> float:
        return now - max(self.progressed_at, self.started.t, self.woke_at)


class Trial(Struct, gc=False):
    id: str
    task: str
    arm: str
    rep: int
    plan: int = 0  # how many times the matrix had grown when this trial joined it
    attempts: tuple[Attempt, ...] = ()
    asked_after: int = 0  # how many attempts it had when someone last asked for another
    queued: bool = True
    preparing: Preparing | None = None
    skip: Finding | None = None
    # Set by `refresh`, because every screen and report asks for them many times.
    status: Status = "queued"
    counted: bool = False

    def refresh(self, run_closed: bool) -> None:
        last = self.last
        if last and not last.ended:
            self.status = "running"
        elif self.queued and not run_closed:
            self.status = "queued"
        elif self.skip and self.skip.code == "cancelled":
            self.status = "cancelled"
        elif last and last.ended:
            self.status = last.ended.status
        else:
            self.status = "skipped" if self.skip else "queued"
        self.counted = (self.status == "done" or self.lower_bound) and not (
            last and last.findings and any(finding.code in INVALIDATING for finding in last.findings)
        )

    @property
    def last(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts else None

    @property
    def figures(self) -> Figures:
        return self.attempts[-1].figures if self.attempts else _NOTHING

    @property
    def summary(self) -> Summary | None:
        return self.attempts[-1].summary if self.attempts else None

    @property
    def duration_s(self) -> float | None:
        return last.ended.duration_s if (last := self.last) and last.ended else None

    @property
    def stalled(self) -> bool:
        return self.status == "running" and self.attempts[-1].stalled

    @property
    def lower_bound(self) -> bool:
        return self.status in ("timed_out", "over_limit") and any(f.code in OWN_LIMITS for f in self.findings)

    @property
    def decided(self) -> bool:
        return self.skip is not None and self.skip.code == "decided"

    @property
    def ungraded(self) -> bool:
        return self.status == "done" and (grade := self.attempts[-1].grade) is not None and grade.passed is None

    @property
    def needs_attention(self) -> bool:
        if self.status == "running":
            return self.stalled or any(finding.code in INVALIDATING for finding in self.findings)
        healthy = self.counted and self.status == "done" and not self.ungraded
        return self.status != "queued" and not self.decided and not healthy

    @property
    def spend_usd(self) -> float:
        return sum([attempt.figures.cost_usd or 0.0 for attempt in self.attempts])

    @property
    def findings(self) -> list[Finding]:
        found = [self.skip] if self.skip else []
        if last := self.last:
            if last.ended and last.ended.cause and not (self.skip and self.skip.code == last.ended.cause):
                found.append(Finding(last.ended.cause, last.ended.detail))
            found += last.findings
            if last.summary and last.summary.broken_lines:
                found.append(Finding("broken_lines", f"{last.summary.broken_lines} skipped"))
            if last.grade and last.grade.passed is None:
                found.append(Finding("ungraded", "; ".join(last.grade.notes)))
        return found

    def passed(self, graded: bool) -> bool | None:
        """`graded` says whether its task has a grader."""
        if self.lower_bound:
            return False if graded else None
        return last.grade.passed if graded and (last := self.last) and last.grade else None

    def measures(self) -> Measures:
        return self.attempts[-1].measures() if self.attempts else _measures(_NOTHING, None, ())


def _measures(figures: Figures, duration_s: float | None, unknown: tuple[str, ...]) -> Measures:
    tokens = figures.tokens
    found = (
        figures.cost_usd, duration_s, tokens.total, tokens.input, tokens.output, tokens.cache_read, tokens.cache_write,
        figures.turns, figures.tool_calls, figures.reads, figures.greps, figures.bash, figures.payload_chars,
    )  # fmt: skip
    return tuple(None if name in unknown else n for name, n in zip(METRICS, found, strict=True)) if unknown else found


class Group(list[Trial]):
    """Trials that are measured together. It is not changed once it is made."""

    @cached_property
    def _columns(self) -> dict[str, Measures]:
        return dict(zip(METRICS, zip(*map(Trial.measures, self), strict=True), strict=False))

    def values(self, metric: str) -> list[float]:
        """Those that are known."""
        return [value for value in self._columns.get(metric, ()) if value is not None]

    @property
    def has_lower_bound(self) -> bool:
        return any(trial.lower_bound for trial in self if trial.status != "done")
