"""The runner's one loop: tails the agents, enforces the limits, takes requests and fills the slots."""

import errno
import os
import traceback
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from runner.execute.context import Context
from runner.execute.jobs import Job
from runner.execute.pool import Pool, Unprepared
from runner.record import journal as j
from runner.record.problems import BROKEN_SETUP, FATAL
from runner.record.trial import Trial
from runner.report.forecast import Forecast
from runner.text import budget

_TICK_S = 0.05
_CLOCK_EVERY_S = 0.25
_SLEEP_S = 5  # a longer gap between two ticks means that the machine slept
_MIN_FREE_BYTES = 256 * 1024
_BAD_TRIALS_BEFORE_HOLD = 2
_FIRST_WAIT_S = {"rate_limit": 15, "server_error": 2}
_LONGEST_WAIT_S = 900


class Scheduler:
    def __init__(self, run: Context) -> None:
        self.run, self.state, self.pool = run, run.state, Pool(run)
        self.jobs: dict[str, Job] = {}
        self.stopping: tuple[str, str] | None = None
        self.wanted: set[str] | None = set()  # the trials that this runner was asked for; None for all
        self.to_grade: deque[Trial] = deque()
        self.rehearse = False
        self._queue: deque[Trial] = deque()
        self._forecast = Forecast(run.state)
        self._gate = anyio.Lock()
        self._rehearsing: anyio.CancelScope | None = None
        self._bad_streaks: Counter[str] = Counter()
        self._api_faults = 0
        self._judged_round = 1
        self._tasks: TaskGroup

    async def serve(self, take_requests: Callable[[], None]) -> None:
        async with anyio.create_task_group() as self._tasks:
            ticked = checked = self.run.now()
            while True:
                now = self.run.now()
                if now - ticked > _SLEEP_S:
                    self.run.write(j.Slept(now, round(now - ticked, 3)))
                ticked = now
                self._tail(now)
                if now - checked >= _CLOCK_EVERY_S:
                    checked = now
                    self._check_clocks(now)
                take_requests()
                self.fill_slots()
                if not self.jobs and not self._rehearsing and (self.stopping or not (self._next() or self.to_grade)):
                    return
                await anyio.sleep(_TICK_S)

    def requeue(self) -> None:
        """After a request changed what is queued."""
        wanted = self.wanted
        self._queue = deque(t for t in self.state.trials.values() if t.queued and (wanted is None or t.id in wanted))
        self._bad_streaks.clear()
        self._judged_round = 1

    def stop(self, reason: str, detail: str = "") -> None:
        """Ends the run so that `resume` can go on with it."""
        if self.stopping is None:
            self.stopping = (reason, self.run.commands.mask(detail))
        self.run.halting |= reason != "total_usd"
        if self._rehearsing:
            self._rehearsing.cancel()
        for job in self.jobs.values():
            if job.live:
                job.live.stop(reason)
            elif reason != "total_usd" or job.trial.queued:  # grading that costs nothing may finish
                job.scope.cancel()

    def skip(self, trials: Iterable[Trial], cause: str, detail: str = "") -> None:
        if names := tuple(trial.id for trial in trials if trial.status == "queued"):
            self.run.write(j.Skipped(self.run.now(), names, cause, detail))
        for name in self.jobs.keys() & names:
            self.jobs[name].scope.cancel()

    def _tail(self, now: float) -> None:
        if not (grown := [live for job in self.jobs.values() if (live := job.live) and live.read(now)]):
            return
        self.run.write(j.Lines(now, {live.n: live.conversation.track.offset for live in grown}))
        for live in grown:
            if (cause := live.tally.api_error) in FATAL:
                self.stop(cause, self._payer(live.record.started.trial, cause))
            live.check_spend(now)
        if self.run.budget_left <= 0 and any(job.live and not job.live.tally.result for job in self.jobs.values()):
            self._stop_at_budget()

    def _payer(self, trial: str, cause: str) -> str:
        arm = self.run.matrix.arms[self.state.trials[trial].arm]
        return f"model {arm.model}" if cause == "model_not_found" else f"it was {self.run.login.source(arm.env)}"

    def _stop_at_budget(self) -> None:
        self.stop("total_usd", f"the limit was {budget(self.state.settings.total_usd)}")

    def _check_clocks(self, now: float) -> None:
        for job in self.jobs.values():
            if job.live:
                job.live.check_clock(now)
        if (hold := self.state.hold) and hold.until and now >= hold.until:
            self.run.write(j.Held(self.run.now()))
        disk = os.statvfs(self.run.folder.path)
        # The CLI drops a line that it cannot write, so the run stops before the last block is gone.
        if not self.stopping and (
            self.run.write_error or (disk.f_blocks and disk.f_bavail * disk.f_frsize < _MIN_FREE_BYTES)
        ):
            self.run.release_reserve()
            self.stop("disk_full", f"no room to write in {self.run.folder.path}")

    def _next(self) -> Trial | None:
        while self._queue and (not self._queue[0].queued or self._queue[0].id in self.jobs):
            self._queue.popleft()
        return self._queue[0] if self._queue else None

    def _may_start(self) -> bool:
        hold = self.state.hold
        waiting = hold is not None and hold.until is not None
        return not (self.stopping or self.state.settings.paused or waiting) and self.run.budget_left > 0

    def fill_slots(self) -> None:
        if self.rehearse and not self._rehearsing and not self.stopping:
            self.rehearse, self._rehearsing = False, anyio.CancelScope()
            self._tasks.start_soon(self._rehearse, self._rehearsing)
        held_back = False
        while not self.stopping and not self._rehearsing and len(self.jobs) < self.state.settings.concurrency:
            if self.to_grade and self.to_grade[0].id not in self.jobs:
                if (trial := self.to_grade.popleft()).status == "done":
                    self._begin(job := Job(self.run, self.pool, trial), job.grade_again)
            elif (waiting := self._next()) is None:
                break
            elif self.run.budget_left <= 0:
                if not any(job.live for job in self.jobs.values()):
                    self._stop_at_budget()
                break
            elif not self._may_start():
                break
            elif waiting.spend_usd >= self.state.settings.trial_usd:
                self.skip([waiting], "allowance_spent")
            elif self.run.matrix.stop_when_decided and waiting.rep - 1 > self._judged_round:
                if self.jobs:  # the round must be complete, or money is spent on what may be decided
                    break
                self._judge_round(waiting.rep - 1)
            elif (
                held_back := self._forecast.still_to_pay(job.trial for job in self.jobs.values()) > self.run.budget_left
            ):
                break
            else:
                job = Job(self.run, self.pool, waiting)
                self._begin(job, partial(job.run_trial, self._gate, self._may_start, self._attempt_ended))
        if not (hold := self.state.hold) and held_back:
            self.run.write(j.Held(self.run.now(), "budget"))
        elif hold and hold.reason == "budget" and not held_back:
            self.run.write(j.Held(self.run.now()))

    def _judge_round(self, last_round: int) -> None:
        from runner.report.comparison import decided_arms

        self._judged_round = last_round
        decided = decided_arms(self.state, last_round)
        rivals = {trial.arm for trial in self._queue if trial.queued} - {self.run.matrix.baseline}
        if decided and rivals <= decided.keys():
            decided[self.run.matrix.baseline] = "every other arm is decided"
        for arm, reason in decided.items():
            self.skip((trial for trial in self._queue if trial.arm == arm), "decided", reason)

    def _begin(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        self.jobs[job.trial.id] = job
        self._tasks.start_soon(self._supervise, job, work)

    async def _supervise(self, job: Job, work: Callable[[], Awaitable[None]]) -> None:
        trial, tasks = job.trial, self.run.matrix.tasks
        try:
            with job.scope:
                await work()
        except Unprepared as failure:
            same_repo = [other for other in self.state.trials.values() if tasks[other.task].repo == job.task.repo]
            dependent = {"clone_failed": same_repo, "setup_failed": [t for t in same_repo if t.arm == trial.arm]}
            self.skip(dependent.get(failure.cause, [trial]), failure.cause, failure.detail)
        except Exception as error:
            self._crashed(error)
        del self.jobs[trial.id]
        job.progress()
        if trial.queued:
            self._queue.appendleft(trial)
        self.fill_slots()

    async def _rehearse(self, scope: anyio.CancelScope) -> None:
        from runner.execute.rehearsal import rehearse

        try:
            with scope:
                self.run.write(verdict := await rehearse(self.run, self.pool, alone=not self._queue))
                if verdict.errors and not self.state.attempts:
                    self.stop("check_failed")
                elif verdict.errors:  # arms that were added later; the proven ones go on
                    proven = {trial.arm for trial in self.state.trials.values() if trial.attempts}
                    self.skip((trial for trial in self._queue if trial.arm not in proven), "check_failed")
        except Exception as error:
            self._crashed(error)
        self._rehearsing = None

    def _crashed(self, error: Exception) -> None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            self.run.release_reserve()
            self.stop("disk_full", f"no room to write {error.filename or self.run.folder.path}")
        else:
            traceback.print_exc()
            self.stop("runner_error", f"{error!r} (details in logs/runner.log)")

    def _attempt_ended(self, job: Job) -> None:
        assert job.attempt and job.attempt.record.ended
        ended = job.attempt.record.ended
        now, arm = self.run.now(), job.trial.arm
        if ended.cause in FATAL:
            self.stop(ended.cause, self._payer(job.trial.id, ended.cause))
        elif ended.cause == "total_usd" and self.run.budget_left <= 0:  # or it was raised since the launch
            self._stop_at_budget()
        elif ended.cause in _FIRST_WAIT_S:
            hold, resets_at = self.state.hold, job.attempt.tally.resets_at or 0
            until = hold.until if hold and hold.until else 0
            self._api_faults += not until  # trials that fail together are one fault
            wait = min(_FIRST_WAIT_S[ended.cause] * 2 ** min(self._api_faults - 1, 10), _LONGEST_WAIT_S)
            wait = wait if ended.cause == "rate_limit" else min(wait, 60)
            if (later := resets_at + 1 if resets_at > now else now + wait) > until:
                self.run.write(j.Held(now, ended.cause, later))
        elif ended.status == "done":
            self._api_faults = 0
        broken = [finding for finding in job.trial.findings if finding.code in BROKEN_SETUP | {"launch_failed"}]
        if broken or ended.status == "done":
            self._bad_streaks[arm] = self._bad_streaks[arm] + 1 if broken else 0
        if broken and self._bad_streaks[arm] >= _BAD_TRIALS_BEFORE_HOLD:
            reason = f"{broken[0].code}: {broken[0].evidence}"
            self.skip((trial for trial in self.state.trials.values() if trial.arm == arm), "arm_held", reason)
