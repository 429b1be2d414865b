"""One attempt at a trial, from launch to the journal's last word on it, with its limits."""

import os

from runner.execute.context import Context
from runner.execute.conversation import Conversation
from runner.execute.launch import Site
from runner.execute.workspace import Workspace
from runner.record import journal as j
from runner.record.index import write_index
from runner.record.outcome import API_FAULTS, Outcome, conclude
from runner.record.problems import FATAL
from runner.record.track import Track
from runner.record.trial import Trial
from runner.report.audit import Auditor
from runner.stream.tally import SUBAGENT_TOOLS, Tally

_LINGER_S = 10
_USAGE_EVERY_S = 5
# How many attempts in a row may end for this cause before the trial is given up.
_TRIES = {"stall": 2, "server_error": 3, "rate_limit": 10}
_NOT_THE_TRIALS_DOING = ("stopped", "total_usd", "allowance_spent", "disk_full", "runner_error", *FATAL)
_FAIR_SHARE = 0.9  # of trial_usd; an attempt that earlier ones left less did not meet a limit of its own


class LiveAttempt:
    def __init__(self, run: Context, trial: Trial, workspace: Workspace) -> None:
        self._run, self._trial, self._workspace = run, trial, workspace
        self.n = run.next_attempt()
        task, number = run.matrix.tasks[trial.task], len(trial.attempts) + 1
        while os.path.exists(run.folder.attempt(trial.id, number)):  # its journal entry was lost; keep it
            number += 1
        log = run.folder.attempt(trial.id, number)
        os.makedirs(os.path.dirname(log), exist_ok=True)
        allowance = run.state.settings.trial_usd - trial.spend_usd
        self._capped_by_total = run.budget_left < allowance
        self._short_changed = allowance < _FAIR_SHARE * run.state.settings.trial_usd
        site = Site(workspace.path, workspace.private, workspace.places)
        launch = run.launch(workspace.arm, site, min(allowance, run.budget_left))
        if run.state.manifest.simulated:  # a stand-in is scripted by trial; a real agent must not learn its arm
            launch.env["AGENTBENCH_SIMULATED_ATTEMPT"] = f"{trial.id}/{number}"
        self._prompts = (task.prompt, *task.follow_ups)
        self.tally = Tally(run.rates)
        stderr = run.folder.attempt(trial.id, number, "stderr")
        self.conversation = Conversation(launch, self._prompts, Track(log, self.tally), stderr)
        command = tuple(map(run.commands.mask, launch.argv))
        run.write(j.Started(run.now(), self.n, trial.id, number, command, str(workspace.path)))
        self.record = run.state.attempts[self.n]
        self._asked_at, self._asked_about, self._asked = 0.0, self._requests_so_far(), 0
        self._was_hiding = False  # when last asked; a subagent's last request needs one more question
        self._audited: object = None
        self._reached = 0  # how much of the tally's reach was audited
        self._conduct: tuple[j.Finding, ...] = ()  # the first of the worst that was found in it
        self._auditor = Auditor(run.matrix, run.state.facts, str(run.scratch))

    def read(self, now: float) -> bool:
        if grew := self.conversation.read(now):
            self.record.figures, self.record.progressed_at = self.conversation.track.frames.at(now)
        return grew

    def stop(self, cause: str) -> None:
        if not self.conversation.exited and (not self.record.stopping or cause == "cancelled"):
            running = self._run.state.running.values()
            self._run.write(j.Stopping(self._run.now(), self.n, cause))
            self.conversation.interrupt(sum(bool(attempt.stopping) for attempt in running))

    def check_spend(self, now: float) -> None:
        """After new lines."""
        tally, max_turns = self.tally, self._run.matrix.limits.max_turns
        if tally.result is None:
            if self._trial.spend_usd > self._run.state.settings.trial_usd:
                self.stop("trial_usd")
            elif max_turns and self.record.figures.turns > max_turns:  # the CLI counts each prompt anew
                self.stop("max_turns")
        if (self._was_hiding or self._stream_hides_cost()) and self._asked_about != self._requests_so_far():
            self._ask_usage(now)
        if self._audited != (marks := (tally.init, len(tally.models), len(tally.calls) - len(tally.open_calls))):
            self._audited = marks
            self.audit(final=False)

    def check_clock(self, now: float) -> None:
        record, limits, talk = self.record, self._run.matrix.limits, self.conversation
        if record.stopping or talk.exited:
            return
        if not talk.listening and self.tally.result and not self.tally.pending:
            if now - max(talk.last_line_at, record.woke_at) > min(_LINGER_S, limits.stall):
                self.stop("lingered")
            return
        silence = record.silence(now)
        if (stalled := silence >= min(limits.stall_warning, limits.stall)) != record.stalled:
            self._run.write(j.Stalled(self._run.now(), self.n, stalled))
        if silence >= limits.stall or record.age(now) >= limits.timeout:
            backing_off = record.figures.activity == "retry" and self.tally.api_error in API_FAULTS
            idled = silence >= limits.stall or (stalled and silence > record.age(now) / 2)
            self.stop(self.tally.api_error if backing_off else "stall" if idled else "timeout")
        elif now - self._asked_at > _USAGE_EVERY_S and silence < 2 * _USAGE_EVERY_S and self._stream_hides_cost():
            self._ask_usage(now)

    def _stream_hides_cost(self) -> bool:
        return self.tally.meter.unpriced or any(call.name in SUBAGENT_TOOLS for call in self.tally.open_calls.values())

    def _requests_so_far(self) -> object:
        """Changes when a request begins and when it ends, since only then do the CLI's totals hold it."""
        tally = self.tally
        return len(tally.meter.requests), tally.streaming, len(tally.calls) - len(tally.open_calls), len(tally.calls)

    def _ask_usage(self, now: float) -> None:
        if self._asked - self.tally.usage_replies < 3:  # an older CLI never answers
            self._asked_at, self._asked_about = now, self._requests_so_far()
            self._asked += 1
            self._was_hiding = self._stream_hides_cost()
            self.conversation.ask("get_usage")

    def audit(self, final: bool, more: tuple[j.Finding, ...] = ()) -> None:
        run, tally, auditor = self._run, self.tally, self._auditor
        workspace, unseen, self._reached = self._workspace, tally.reach[self._reached :], len(tally.reach)
        conduct = self._conduct + auditor.conduct(workspace.arm, unseen, workspace.home, workspace.path)
        found = self._conduct = tuple(sorted(conduct, key=lambda finding: finding.code != "contaminated")[:1])
        found += auditor.setup(workspace.arm, tally.init, tuple(tally.models), tally.tools)
        found += auditor.outcome(workspace.arm, run.summaries[self.n]) if final else ()
        found = tuple(j.Finding(item.code, run.commands.mask(item.evidence)) for item in found + more)
        if found != self.record.findings:
            run.write(j.Flagged(run.now(), self.n, found))

    async def carry_out(self) -> Outcome:
        run, talk, record = self._run, self.conversation, self.record
        await talk.run(run.commands)
        if talk.track.advance(now := run.now(), finished=True):
            run.write(j.Lines(now, {self.n: talk.track.offset}))
        summary = run.summaries[self.n] = self.tally.summary()
        write_index(run.folder, self.n, talk.track, summary)
        stop = record.stopping or ("total_usd" if self._capped_by_total and summary.cause == "trial_usd" else "")
        outcome = conclude(summary, len(self._prompts), stop, talk.exit_code, talk.stderr_tail())
        if outcome.status != "done" and record.stopping == "cancelled":
            outcome = Outcome("cancelled", "cancelled")
        elif outcome.cause == "trial_usd" and self._short_changed:
            outcome = Outcome("over_limit", "allowance_spent")
        # A lingering process has done its work when its last line arrives.
        duration = record.age(talk.last_line_at) if stop == "lingered" else min(talk.duration_s, record.age(now))
        self.audit(final=True)
        status, cause, detail = outcome
        again = self._deserves_another(outcome)
        detail = run.commands.mask(detail)
        run.write(j.Ended(run.now(), self.n, status, round(duration, 3), cause, detail, talk.exit_code, again))
        return outcome

    def _deserves_another(self, outcome: Outcome) -> bool:
        if outcome.cause in _NOT_THE_TRIALS_DOING or (outcome.cause == "rate_limit" and self.tally.resets_at):
            return True
        earlier = self._trial.attempts[self._trial.asked_after : -1]
        alike = 1 + sum(attempt.ended is not None and attempt.ended.cause == outcome.cause for attempt in earlier)
        return alike < _TRIES.get(outcome.cause, 0)
