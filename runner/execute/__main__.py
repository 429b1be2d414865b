"""The runner process. `client.py` starts it with a run folder and the locked descriptor of its journal."""

import gc
import os
import resource
import secrets
import signal
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from runner.execute.context import Context
from runner.execute.control import Control
from runner.execute.guard import clean_up_after, guarded
from runner.execute.processes import sweep
from runner.execute.scheduler import Scheduler
from runner.execute.store import remove_tree
from runner.record import journal as j
from runner.record.folder import RunFolder
from runner.record.index import write_index
from runner.record.recording import Recording
from runner.report.audit import Auditor


def _take_over(folder: RunFolder) -> Recording:
    """The last runner's agents must be gone before their logs are read for the last time."""
    recording = Recording(folder, claimed=True)
    if recording.recovery and (opened := recording.latest().opened):
        clean_up_after(opened.token)
        recording = Recording(folder, claimed=True)
    return recording


def _finish_recovered(run: Context, recording: Recording) -> None:
    auditor = Auditor(run.matrix, run.state.facts)
    for n, track in recording.tracks.items():
        write_index(run.folder, n, track, run.summaries[n])
        attempt = run.state.attempts[n]
        arm = run.matrix.arms[run.state.trials[attempt.started.trial].arm]
        found = {finding.code: finding for finding in auditor(arm, run.summaries[n], track.tally.reach)}
        if new := tuple(found[code] for code in found.keys() - {finding.code for finding in attempt.findings}):
            run.write(j.Flagged(run.now(), n, attempt.findings + new))


async def _serve(run: Context) -> tuple[str, str] | None:
    scheduler = Scheduler(run)

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            async for _ in signals:
                scheduler.stop("stopped")

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_on_signal)
        await scheduler.serve(Control(scheduler).take_requests)
        tasks.cancel_scope.cancel()
    return scheduler.stopping


def main(folder: RunFolder, journal: int) -> None:
    os.set_inheritable(journal, False)
    with suppress(ValueError, OSError):  # each agent takes three descriptors, and macOS starts with 256
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 8192 if hard < 0 else min(hard, 8192)), hard))
    token, recording = secrets.token_hex(5), _take_over(folder)
    with guarded(token):
        run = Context(recording, journal, token)
        before = run.state.closed
        _finish_recovered(run, recording)
        run.write(j.Opened(run.now(), os.getpid(), token))
        gc.freeze()
        stopping = anyio.run(_serve, run)
        sweep(token)
        remove_tree(run.scratch)
        run.release_reserve()
    unfinished = any(trial.queued for trial in run.state.trials.values())
    if stopping and (unfinished or stopping[0] not in ("total_usd", "stopped")):
        run.write(j.Closed(run.now(), "stopped", *stopping))
    elif unfinished:  # it was started for a retry or for grading, and the rest still waits for `resume`
        reason, detail = (before.reason, before.detail) if before and before.reason else ("stopped", "")
        run.write(j.Closed(run.now(), "stopped", reason, detail))
    else:
        run.write(j.Closed(run.now(), "finished"))
    with suppress(OSError):
        os.fsync(journal)


if __name__ == "__main__":
    main(RunFolder(Path(sys.argv[1])), int(sys.argv[2]))
