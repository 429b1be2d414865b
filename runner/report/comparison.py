"""Each arm against the baseline."""

import math
from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from runner.record.state import RunState
from runner.record.trial import METRICS, Group
from runner.report import stats
from runner.report.distributions import alpha_per_look
from runner.stream.tally import TOKEN_METRICS
from runner.text import change

GEOMETRIC = ("cost_usd", "duration_s", *TOKEN_METRICS)  # the rest are counts, which can be zero
ALPHA = 0.05
TaskTrials = dict[str, tuple[Group, Group]]  # counted trials of the arm and of the baseline


class Comparison(Struct):
    arm: str
    baseline: str
    metric: str
    change: float | None
    interval: tuple[float, float] | None
    median_change: float | None
    verdict: stats.Verdict
    method: str
    tasks: int
    tasks_lower: int
    tasks_higher: int
    more_repetitions: int | None = None  # that should settle an inconclusive cost
    more_usd: float | None = None
    losses_could_change_verdict: bool | None = None


class TaskChange(Struct):
    arm: str
    task: str
    median_change: float | None
    change: float | None
    interval: tuple[float, float] | None


def alpha_of(state: RunState) -> float:
    """Shared between the arms (Bonferroni), and between the looks of a run that may stop early (Pocock)."""
    alpha = ALPHA / max(len({arm for _, arm in state.cells}) - 1, 1)
    return alpha_per_look(alpha, state.matrix.runs) if state.matrix.stop_when_decided else alpha


def shared_tasks(state: RunState, arm: str, baseline: str, last_round: float = math.inf) -> TaskTrials:
    """An arm that was decided is compared on the rounds that decided it."""
    ours = [trial for (_, name), trials in state.cells.items() if name == arm for trial in trials]
    last_round = min([last_round, *(trial.rep - 1 for trial in ours if trial.decided)])
    shared: TaskTrials = {}
    for task in state.matrix.tasks:
        one, other = state.counted(task, arm), state.counted(task, baseline)
        if last_round < math.inf:
            one, other = (Group(trial for trial in side if trial.rep <= last_round) for side in (one, other))
        if one and other:
            shared[task] = (one, other)
    return shared


def _pairs(shared: TaskTrials, metric: str) -> dict[str, tuple[list[float], list[float]]]:
    pairs = {task: (arm.values(metric), baseline.values(metric)) for task, (arm, baseline) in shared.items()}
    return {task: pair for task, pair in pairs.items() if all(pair)}


def compare(state: RunState, arm: str, baseline: str, shared: TaskTrials) -> Iterator[Comparison]:
    alpha = alpha_of(state)
    for metric in METRICS:
        if not (by_task := _pairs(shared, metric)):
            continue
        pairs = list(by_task.values())
        found = stats.estimate(pairs, metric in GEOMETRIC, alpha)
        gaps = [stats.median(ours) - stats.median(theirs) for ours, theirs in pairs]
        comparison = Comparison(
            arm, baseline, metric, found.change, found.interval, stats.median_change(pairs), found.verdict,
            found.method, len(pairs), sum(gap < 0 for gap in gaps), sum(gap > 0 for gap in gaps),
        )  # fmt: skip
        if metric == "cost_usd":
            comparison.losses_could_change_verdict = _losses_matter(state, (arm, baseline), by_task, found)
            if found.verdict == "inconclusive":
                repetitions = stats.mean([len(side) for pair in pairs for side in pair])
                # With no interval yet, three repetitions are what any number of tasks needs for one.
                more = stats.repetitions_to_settle(found, repetitions) if found.interval else math.ceil(3 - repetitions)
                if more and more > 0:
                    comparison.more_repetitions = more
                    comparison.more_usd = more * sum(stats.mean(side) for pair in pairs for side in pair)
        yield comparison


def by_task(arm: str, shared: TaskTrials) -> Iterator[TaskChange]:
    for task, pair in _pairs(shared, "cost_usd").items():
        found = stats.estimate([pair], geometric=True)
        yield TaskChange(arm, task, stats.median_change([pair]), found.change, found.interval)


def _losses_matter(
    state: RunState, arms: tuple[str, str], counted: dict[str, tuple[list[float], list[float]]], found: stats.Estimate
) -> bool | None:
    """Puts the lost trials back, in one arm as dear as the task's dearest and in the other as cheap as its cheapest.

    None where the arms lost the same share.
    """
    lost: dict[tuple[str, str], list[float]] = {}
    tried: Counter[str] = Counter()
    for (task, arm), trials in state.cells.items():
        if arm in arms:
            ended = [trial for trial in trials if trial.attempts and trial.status not in ("queued", "running")]
            lost[task, arm] = [trial.figures.cost_usd or 0 for trial in ended if not trial.counted]
            tried[arm] += len(ended)
    one, other = (
        sum(len(spent) for (_, name), spent in lost.items() if name == arm) / (tried[arm] or 1) for arm in arms
    )
    if one == other:
        return None
    if any(
        spent and task not in counted and all((task, arm) in lost for arm in arms) for (task, _), spent in lost.items()
    ):
        return True  # a whole task dropped out, and nothing bounds it
    for dear in arms:
        filled = []
        for task, pair in counted.items():
            seen = pair[0] + pair[1]
            ours, theirs = (
                side + [max(spent, max(seen) if arm == dear else min(seen)) for spent in lost[task, arm]]
                for arm, side in zip(arms, pair, strict=True)
            )
            filled.append((ours, theirs))
        if stats.estimate(filled, True, alpha_of(state)).verdict != found.verdict:
            return True
    return False


def decided_arms(state: RunState, last_round: int) -> dict[str, str]:
    """The arms whose verdict on cost is settled by the rounds so far, each with that verdict in words."""
    baseline, decided = state.matrix.baseline, {}
    for arm in [name for name in state.matrix.arms if name != baseline]:
        pairs = _pairs(shared_tasks(state, arm, baseline, last_round), "cost_usd")
        found = stats.estimate(list(pairs.values()), True, alpha_of(state))
        if found.verdict != "inconclusive":
            words = "equivalent" if found.verdict == "equivalent" else change(found.change)
            decided[arm] = f"after round {last_round}, its cost was {words}"
    return decided
