"""Finds and ends the processes that we started, wherever they have moved to.

Every process that we start gets a session of its own and a token in its environment. Ours are those with the
token, those in a session with one of them, and their descendants. psutil checks the start time of a process before
it signals it, so a reused pid is never hit.
"""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

TOKEN_VARIABLE = "AGENTBENCH_PROCESS"


def family(
    token: str, known: Iterable[psutil.Process] = (), session: int = 0, since: float = 0
) -> list[psutil.Process]:
    """Those whose token starts with `token`. `session` was led by a child of ours that may have exited."""
    ours = {process.pid for process in known if process.is_running()}
    table: dict[int, tuple[psutil.Process, int]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if (its_session := os.getsid(pid)) and (process := psutil.Process(pid)).create_time() >= since:
                table[pid] = (process, its_session)
                if process.environ().get(TOKEN_VARIABLE, "").startswith(token):
                    ours.add(pid)
    sessions = {table[pid][1] for pid in ours if pid in table} | ({session} - table.keys())
    sessions.discard(os.getsid(0))
    ours |= {pid for pid, (_, its_session) in table.items() if its_session in sessions}
    found = {table[pid][0] for pid in ours if pid in table}
    if found:
        children: dict[int, list[psutil.Process]] = {}
        for process, _ in table.values():
            with suppress(psutil.Error):
                children.setdefault(process.ppid(), []).append(process)
        waiting = list(found)
        while waiting:
            descendants = set(children.get(waiting.pop().pid, ())) - found
            found |= descendants
            waiting += descendants
    return [process for process in found if _alive(process)]


def start_time(pid: int) -> float:
    """On psutil's own clock, which a change of the system time can shift against ours."""
    return psutil.Process(pid).create_time()


def sweep(
    token: str, known: Iterable[psutil.Process] = (), session: int = 0, since: float = 0, interrupt_s: float = 0
) -> None:
    """Asks, then insists. With `interrupt_s`, agents first get that long to report their cost."""
    steps = [(signal.SIGINT, interrupt_s)] * bool(interrupt_s) + [(signal.SIGTERM, 0.3)] + [(signal.SIGKILL, 0.3)] * 5
    for sign, patience in steps:
        if not (known := family(token, known, session, since)):
            return
        for process in known:
            with suppress(psutil.Error):
                process.send_signal(sign)
        deadline = time.monotonic() + patience
        while any(map(_alive, known)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
