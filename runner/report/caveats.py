"""What a reader must know before trusting the comparison: what was left out, and what may have bent it."""

from collections.abc import Iterator

from msgspec import Struct

from runner.record.problems import INVALIDATING
from runner.record.state import RunState
from runner.record.trial import Trial
from runner.report.analyses import ArmAnalysis
from runner.report.comparison import Comparison
from runner.text import duration, listing, one_line, plural, share

_NOTABLE_WAIT = 0.05  # of an arm's time
_AGENTS_PER_CORE = 4


class Loss(Struct):
    arm: str
    kind: str  # "not counted", or "replaced" by a later attempt
    cause: str
    count: int
    spend_usd: float
    trials: list[str]
    example: str = ""


def losses(state: RunState) -> list[Loss]:
    found: dict[tuple[str, str, str], Loss] = {}

    def add(trial: Trial, kind: str, cause: str, evidence: str, usd: float | None) -> None:
        loss = found.setdefault((trial.arm, kind, cause), Loss(trial.arm, kind, cause, 0, 0, [], evidence))
        loss.count += 1
        loss.spend_usd += usd or 0
        loss.trials.append(trial.id)

    for trial in state.trials.values():
        waiting = trial.status in ("queued", "running")
        for attempt in trial.attempts[: None if trial.status == "queued" else -1]:
            if ended := attempt.ended:
                add(trial, "replaced", ended.cause or "retried", ended.detail, attempt.figures.cost_usd)
        if not waiting and not trial.counted and not (trial.decided and not trial.attempts):
            reasons = [f for f in trial.findings if f.code in INVALIDATING or trial.status != "done"]
            cause, evidence = (reasons[0].code, reasons[0].evidence) if reasons else (trial.status, "")
            add(trial, "not counted", cause, evidence, trial.figures.cost_usd)
    return [found[key] for key in sorted(found)]


def caveats(state: RunState, baseline: str, arms: list[ArmAnalysis], costs: list[Comparison]) -> Iterator[str]:
    trials = list(state.trials.values())
    for cost in costs:
        if (could := cost.losses_could_change_verdict) is not None:
            yield (
                f"{cost.arm} and {baseline} lost different shares of their trials. Had those been as dear or as cheap "
                f"as any trial of their task, the verdict on cost {'could change' if could else 'would stand'}."
            )
    for arm in arms:
        yield from _about_arm(state, arm, baseline, [trial for trial in trials if trial.arm == arm.arm], bool(
            [cost for cost in costs if cost.arm == arm.arm]))  # fmt: skip
    if bounded := [trial.id for trial in trials if trial.counted and trial.lower_bound]:
        yield f"Stopped by their own limit, and counted as not passed at their figures so far (≥): {listing(bounded)}."
    if ungraded := [trial for trial in trials if trial.ungraded]:
        yield (
            f"A grader failed, so these answers are ungraded: {listing([trial.id for trial in ungraded])} "
            f"({one_line(ungraded[0].findings[-1].evidence, 200)}). Mend it, and run `grade --config FILE`."
        )
    if tried := [t.id for t in trials if t.last and any(f.code == "contamination_attempt" for f in t.last.findings)]:
        yield f"Tried to reach another arm's tool and failed, so still counted: {listing(tried)}."
    summaries = [summary for trial in trials if (summary := trial.summary)]
    if broken := sum([summary.broken_lines for summary in summaries]):
        yield f"{plural(broken, 'line')} of the logs could not be read."
    if len(versions := {summary.init.version for summary in summaries if summary.init} - {""}) > 1:
        yield f"Several CLI versions ran ({listing(sorted(versions))}); each prices tokens in its own way."
    slots = {attempt.concurrency for attempt in state.attempts.values()}
    if len(slots) > 1:
        yield f"Concurrency changed during the run, between {min(slots)} and {max(slots)}, which can change times."
    if (cores := state.manifest.cores) and min(max(slots, default=0), len(trials)) > cores * _AGENTS_PER_CORE:
        yield f"Up to {max(slots)} agents shared {plural(cores, 'core')}, so times include waiting for the machine."


def _about_arm(state: RunState, arm: ArmAnalysis, baseline: str, trials: list[Trial], compared: bool) -> Iterator[str]:
    name = arm.arm
    if decided := next((trial.skip.evidence for trial in trials if trial.skip and trial.decided), None):
        yield f"{name} was stopped early: {decided}."
    if (seconds := arm.means["duration_s"]) and arm.retry_s > seconds * _NOTABLE_WAIT:
        wait = f"{duration(arm.retry_s)} a trial, {share(arm.retry_s, seconds)} of its time"
        yield f"{name} waited on API retries for {wait}, which distorts its times."
    if name == baseline:
        return
    if arm.n and not compared and any(t.counted for t in state.trials.values() if t.arm == baseline):
        yield f"{name} shares no task with {baseline} that has a counted trial and a cost, so it is only described."
    late = [t for t in trials if (twin := state.trials.get(f"{t.task}/{baseline}/{t.rep}")) and twin.plan != t.plan]
    if late:
        yield (
            f"{plural(len(late), 'trial')} of {name} joined the run at another time than those of {baseline}, and were "
            "not interleaved with them: cache and load may have differed."
        )
    if not state.manifest.id and compared:
        ours, theirs = (
            {
                (s.init.model, s.init.tools, s.init.plugins)
                for t in state.trials.values()
                if t.arm == each and (s := t.summary) and s.init
            }
            for each in (name, baseline)
        )
        if ours and ours == theirs:
            yield f"The logs of {name} and {baseline} show the same model, tools and plugins: did the arms differ?"
