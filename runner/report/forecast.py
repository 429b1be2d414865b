"""What the rest of a run should cost and take, going by the trials that have ended."""

from collections.abc import Iterable
from typing import NamedTuple

from runner.errors import UserError
from runner.matrix.model import Matrix
from runner.record.folder import recorded_runs
from runner.record.recording import Recording
from runner.record.state import RunState
from runner.record.trial import Trial

_FIRST_GUESS_USD = 0.5  # a question about a code base, before any trial has ended
_STILL_TO_COME = 0.1  # of its figures so far, for a trial that has outrun what was expected


class Expected(NamedTuple):
    usd: float
    seconds: float


class Forecast:
    def __init__(self, state: RunState) -> None:
        self.state = state
        self._sums: dict[tuple[str, str], list[float]] = {}  # by cell, by task, by arm and overall
        self._seen = 0
        self._queued = (-1, Expected(0, 0))

    def expected(self, task: str, arm: str, exactly: bool = False) -> Expected | None:
        for attempt in self.state.completed[self._seen :]:
            trial = self.state.trials[attempt.started.trial]
            for key in ((trial.task, trial.arm), (trial.task, ""), ("", trial.arm), ("", "")):
                sums = self._sums.setdefault(key, [0, 0, 0])
                sums[0] += 1
                sums[1] += attempt.figures.cost_usd or 0
                sums[2] += (attempt.ended and attempt.ended.duration_s) or 0
            self._seen += 1
        for key in ((task, arm), (task, ""), ("", arm), ("", ""))[: 1 if exactly else 4]:
            if found := self._sums.get(key):
                return Expected(found[1] / found[0], found[2] / found[0])
        return None

    def still_to_pay(self, trials: Iterable[Trial]) -> float:
        """For trials that hold a slot."""
        total = 0.0
        for trial in trials:
            if trial.status in ("queued", "running"):
                spent = (trial.figures.cost_usd or 0) if trial.status == "running" else 0
                expected = self.expected(trial.task, trial.arm)
                rest = max((expected.usd if expected else _FIRST_GUESS_USD) - spent, spent * _STILL_TO_COME)
                total += max(min(rest, self.state.settings.trial_usd - trial.spend_usd), 0)
        return total

    def projection(self, now: float) -> Expected | None:
        """The total spend at the end, and the seconds until then."""
        state = self.state
        if state.closed or not state.completed:
            return None
        if self._queued[0] != state.version:
            usd = seconds = 0.0
            for cell, trials in state.cells.items():
                if (waiting := sum([trial.status == "queued" for trial in trials])) and (each := self.expected(*cell)):
                    usd, seconds = usd + waiting * each.usd, seconds + waiting * each.seconds
            self._queued = (state.version, Expected(usd, seconds))
        running = [state.trials[attempt.started.trial] for attempt in state.running.values()]
        rests = [
            max(expected.seconds - (age := trial.attempts[-1].age(now)), age * _STILL_TO_COME)
            for trial in running
            if (expected := self.expected(trial.task, trial.arm))
        ]
        queued = self._queued[1]
        return Expected(
            state.spend_usd + state.judge_usd + queued.usd + self.still_to_pay(running),
            max([(queued.seconds + sum(rests)) / max(state.settings.concurrency, 1), *rests]),
        )


def from_earlier_runs(matrix: Matrix) -> dict[tuple[str, str], Expected]:
    """Per trial, for the cells that a run under ./runs had with the same repo, prompts and arm."""
    wanted = {(task.name, arm) for task in matrix.tasks.values() for arm in task.arms}
    found: dict[tuple[str, str], Expected] = {}

    def identity(whole: Matrix, name: str, arm: str) -> object:
        task = whole.tasks.get(name)
        return task and (task.prompt, task.follow_ups, whole.repos.get(task.repo), whole.arms.get(arm))

    for folder in recorded_runs():
        try:
            forecast = Forecast(Recording(folder).latest())
        except (UserError, OSError):
            continue
        for cell in wanted - found.keys():
            same = identity(matrix, *cell) == identity(forecast.state.matrix, *cell)
            if same and (expected := forecast.expected(*cell, exactly=True)):
                found[cell] = expected
        if len(found) == len(wanted):
            break
    return found
