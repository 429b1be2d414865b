"""What one slot does: a trial with all that comes before and after it, or the grading of a recorded one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import anyio

from runner.execute.attempt import LiveAttempt
from runner.execute.commands import Failure
from runner.execute.context import Context
from runner.execute.grading import grade
from runner.execute.pool import Pool, Unprepared
from runner.execute.workspace import Workspace
from runner.matrix.secrets import BLANK
from runner.record import journal as j
from runner.record.track import Track
from runner.record.trial import Trial
from runner.stream.tally import Tally
from runner.text import listing

_STAGGER_S = 0.025  # CLIs that start at the same instant have corrupted ~/.claude.json


class Job:
    def __init__(self, run: Context, pool: Pool, trial: Trial) -> None:
        self.run, self.pool, self.trial = run, pool, trial
        self.scope = anyio.CancelScope()
        self.attempt: LiveAttempt | None = None
        self.progress = partial(run.progress, trial.id)
        self.task = run.matrix.tasks[trial.task]

    @property
    def live(self) -> LiveAttempt | None:
        return self.attempt if self.attempt and not self.attempt.record.ended else None

    async def run_trial(self, gate: anyio.Lock, may_start: Callable[[], bool], ended: Callable[["Job"], None]) -> None:
        """Raises Unprepared."""
        async with self.pool.lease(self.task.repo, self.trial.arm, self.progress) as workspace:
            if not self.run.state.manifest.simulated and (gate.locked() or self.run.state.running):
                async with gate:
                    await anyio.sleep(_STAGGER_S)
            if not self.trial.queued or not may_start():  # much can have happened during a long setup
                return
            with anyio.CancelScope(shield=True):
                attempt = self.attempt = LiveAttempt(self.run, self.trial, workspace)
                outcome = await attempt.carry_out()
                ended(self)
                await self._keep_diff(attempt, workspace)
            if outcome.status == "done" and self.task.graded:
                await grade(self.run, attempt.record, attempt.tally.answer, workspace, self.progress)

    async def _keep_diff(self, attempt: LiveAttempt, workspace: Workspace) -> None:
        try:
            patch, tracked = await workspace.diff()
        except (Failure, OSError) as failure:
            self.run.note(f"What {self.trial.id} changed could not be recorded: {failure}")
            return
        read_only = workspace.arm.permissions == "read-only"
        if patch or not read_only:
            text = self.run.mask_code(patch.decode(errors="surrogateescape"))
            self._file("diff").write_bytes(text.encode(errors="surrogateescape"))
        if read_only and tracked:
            names = [name.encode(errors="replace").decode() for name in tracked]
            attempt.audit(final=True, more=(j.Finding("workspace_modified", listing(names)),))

    async def grade_again(self) -> None:
        run, attempt, tally = self.run, self.trial.attempts[-1], Tally(self.run.rates)
        Track(str(self._file("jsonl")), tally).advance(0, finished=True)
        lack = "the trial's diff was not recorded"
        patch = self._file("diff").read_bytes() if (kept := self._file("diff").exists()) else b""
        if BLANK.search(patch.decode(errors="replace")):
            lack = "the trial's diff held a secret, which was not recorded"
        elif self.task.check and (kept or run.matrix.arms[self.trial.arm].permissions == "read-only"):
            try:
                async with self.pool.lease(self.task.repo, self.trial.arm, self.progress) as workspace:
                    await workspace.apply(patch)
                    await grade(run, attempt, tally.answer, workspace, self.progress)
                    return
            except (Unprepared, Failure) as failure:
                lack = f"the workspace could not be rebuilt: {failure}"
        await grade(run, attempt, tally.answer, lack, self.progress)

    def _file(self, suffix: str) -> Path:
        return Path(self.run.folder.attempt(self.trial.id, self.trial.attempts[-1].started.attempt, suffix))
