"""Runs the commands around an agent: git, setup, before_each and check."""

import os
import re
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import anyio
import psutil
from anyio.abc import Process

from runner.execute.login import plain_environment
from runner.execute.processes import TOKEN_VARIABLE, start_time, sweep
from runner.text import duration, one_line

Progress = Callable[[str, str], None]  # a step, and the last line that it printed
NOT_FOUND = 127  # a shell's exit status for a program that is not there
_GIT = ("git", "-c", "gc.auto=0", "-c", "maintenance.auto=false", "-c", "core.fsmonitor=false")
_NEUTRAL_GIT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
    "XDG_CONFIG_HOME": os.devnull,  # the user's ignore and attributes files
    **{
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "snapshot"), ("EMAIL", "snapshot@localhost"), ("DATE", "2000-01-01T00:00:00Z"))
    },
}


class Failure(Exception):
    """A command that did not exit 0. The message ends with the last thing that it printed."""

    def __init__(self, message: str, exit_code: int | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


@dataclass
class Child:
    process: Process
    token: str
    known: list[psutil.Process] = field(default_factory=list)

    def remember_descendants(self) -> None:
        """Before the parent goes, and nothing links them to us any more."""
        if self.process.returncode is None:
            with suppress(psutil.Error):
                itself = psutil.Process(self.process.pid)
                self.known += [itself, *itself.children(recursive=True)]


class Commands:
    def __init__(self, token: str, logs: Path, scratch: Path, timeout_s: float, mask: Callable[[str], str]) -> None:
        self.mask = mask
        self._token, self._logs, self._scratch, self._timeout_s = token, logs, scratch, timeout_s
        self._serials = count(1)
        self._born = start_time(os.getpid())

    def new_token(self) -> str:
        return f"{self._token}.{next(self._serials)}."

    async def sweep(self, token: str, child: Child | None = None) -> None:
        known, session = (child.known, child.process.pid) if child else ([], 0)
        with anyio.CancelScope(shield=True):
            # Clocks may be stepped, hence the margin.
            await anyio.to_thread.run_sync(sweep, token, known, session, self._born - 5)

    @asynccontextmanager
    async def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], linger: str | None = None, **options: Any
    ) -> AsyncIterator[Child]:
        """Its whole tree is ended on the way out. With `linger`, that token stays on what it leaves behind."""
        token = linger or self.new_token()
        with anyio.CancelScope(shield=True):
            env = {**env, TOKEN_VARIABLE: token}
            child = Child(await anyio.open_process(list(argv), env=env, start_new_session=True, **options), token)
        try:
            yield child
        finally:
            if not linger or child.process.returncode is None:
                child.remember_descendants()
                await self.sweep(token, child)
            with anyio.CancelScope(shield=True), suppress(OSError, anyio.BrokenResourceError):
                await child.process.aclose()

    async def git(self, folder: Path, *arguments: str, feed: bytes = b"", as_user: bool = False, **more: str) -> bytes:
        """Local plumbing. The user's git config applies only `as_user`."""
        env = plain_environment() | ({} if as_user else _NEUTRAL_GIT) | more | {TOKEN_VARIABLE: self.new_token()}
        done = await anyio.run_process(
            [*_GIT, *arguments],
            input=feed or None,
            stdin=None if feed else subprocess.DEVNULL,
            cwd=folder,
            env=env,
            check=False,
            start_new_session=True,
        )
        if done.returncode:
            raise Failure(f"git {arguments[0]}: {self.mask(_cause(done.stderr))}", done.returncode)
        return done.stdout

    async def git_line(self, folder: Path, *arguments: str, as_user: bool = False, **more: str) -> str:
        return os.fsdecode(await self.git(folder, *arguments, feed=b"", as_user=as_user, **more)).rstrip("\n")

    async def fetch(self, folder: Path, url: str, arguments: list[str], log: str, progress: Progress) -> None:
        """With the user's git config, for their credentials. The URL can hold one, so it is not an argument."""
        env = plain_environment()
        slot = int(env.get("GIT_CONFIG_COUNT") or 0)
        env |= {"GIT_CONFIG_COUNT": str(slot + 1), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", "GIT_DIR": str(folder)}
        env |= {f"GIT_CONFIG_KEY_{slot}": "remote.source.url", f"GIT_CONFIG_VALUE_{slot}": url}
        argv = [*_GIT, "fetch", "--progress", "--no-tags", "--no-write-fetch-head", "source", *arguments]
        await self._logged("clone", argv, f"git fetch {' '.join(arguments)}", folder, env, log, progress)

    async def shell(
        self,
        step: str,
        script: str,
        places: dict[str, str],
        env: Mapping[str, str],
        log: str,
        progress: Progress,
        linger: str | None = None,
    ) -> None:
        """Runs in the workspace. Each {place} in the script stands for its path."""
        env = {**plain_environment(), **env, **{_variable(name): path for name, path in places.items()}}
        env["AGENTBENCH_SCRIPT"] = with_variables(script, list(places))  # a secret in it stays off the command line
        argv = ["/bin/sh", "-c", 'eval "unset AGENTBENCH_SCRIPT; $AGENTBENCH_SCRIPT"', step]
        await self._logged(step, argv, script, Path(places["workspace"]), env, log, progress, linger)

    async def _logged(
        self,
        step: str,
        argv: list[str],
        shown: str,
        cwd: Path,
        env: Mapping[str, str],
        log: str,
        progress: Progress,
        linger: str | None = None,
    ) -> None:
        code, shown = None, self.mask(shown)
        with TemporaryFile(dir=self._scratch) as output:
            try:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                async with self.spawn(argv, env, linger, cwd=cwd, **streams) as child:
                    with anyio.move_on_after(self._timeout_s):
                        while code is None:
                            progress(step, one_line(self.mask(_last_line(_tail(output))) or shown, 200))
                            with anyio.move_on_after(1):
                                code = await child.process.wait()
            finally:
                self._keep(log, shown, output)
            if code != 0:
                ending = f"ran past its {duration(self._timeout_s)}" if code is None else f"exited {code}"
                said = self.mask(_cause(_tail(output)))
                what = (
                    said
                    if step == "clone" and said
                    else f"`{one_line(shown, 120)}` {ending}" + f": {said}" * bool(said)
                )
                raise Failure(f"{what} (output in logs/{log}.log)", code)

    def _keep(self, log: str, shown: str, output: IO[bytes]) -> None:
        path = self._logs / f"{log}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        output.seek(0)
        with path.open("a", encoding="utf-8") as file:
            file.write(f"$ {shown}\n")
            file.writelines(self.mask(line.decode(errors="replace")) for line in output)


def with_variables(script: str, names: list[str]) -> str:
    """Turns each {name} into a shell variable, quoted to suit where it stands, so that any path stays one word."""
    quote = ""

    def replace(match: re.Match[str]) -> str:
        nonlocal quote
        if match[1]:
            variable = f"${{{_variable(match[1])}}}"
            return {"": f'"{variable}"', '"': variable, "'": f"'\"{variable}\"'"}[quote]
        if match[0][-1] in "'\"" and quote in ("", match[0][-1]) and (len(match[0]) == 1 or quote == "'"):
            quote = "" if quote else match[0]
        return match[0]

    return re.sub(rf"(?m)(?<!\$)\{{({'|'.join(names)})\}}|^\s*#.*|\\.|['\"]", replace, script)


def _variable(place: str) -> str:
    return f"AGENTBENCH_{place.upper()}"


def _tail(output: IO[bytes]) -> bytes:
    return os.pread(output.fileno(), 4096, max(os.fstat(output.fileno()).st_size - 4096, 0))


def _lines(output: bytes) -> list[str]:
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", output.decode(errors="replace"))
    return [line.strip() for line in text.splitlines() if line.strip()]


def _last_line(output: bytes) -> str:
    return "".join(_lines(output)[-1:])


def _cause(output: bytes) -> str:
    """git gives its reason first and advice after it; other tools end with theirs."""
    fatal = [line.removeprefix("fatal: ") for line in _lines(output) if line.startswith("fatal: ")]
    return one_line(fatal[0] if fatal else " ".join(_lines(output)[-2:]))
