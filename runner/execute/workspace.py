"""A checkout of one repo for one arm, which one trial at a time uses."""

import os
import re
import shutil
from pathlib import Path

import anyio

from runner.execute.commands import Commands, Failure, Progress
from runner.execute.launch import expand
from runner.execute.snapshot import Snapshot
from runner.execute.sources import Seed
from runner.execute.store import inputs_root, snapshot_path
from runner.matrix.inputs import files_under
from runner.matrix.model import Arm, Matrix


class Workspace:
    def __init__(self, home: Path, slug: str, arm: Arm, matrix: Matrix, commands: Commands) -> None:
        self.home, self.arm = home, arm
        self.path = home / "tree" / slug
        self.private = home / "private"  # launch files, which no path that the agent is told leads to
        self.places = {
            "workspace": str(self.path),
            "config_dir": str(Path(matrix.config).parent),
            "inputs": str(inputs_root()),
        }
        self._slug, self._commands = slug, commands
        self._snapshot: Snapshot
        self._pending: list[str] | None = None  # what to put back; None while that is not known
        self._setup_tree = self._trial_tree = ""

    async def build(self, seed: Seed, progress: Progress) -> None:
        git = self._commands.git
        progress("checkout", "")
        self.path.mkdir(parents=True)
        self.private.mkdir(mode=0o700)
        await git(self.path, "init", "-q", "--template=", "--initial-branch=main")
        fetch = ("fetch", "-q", "--keep", "--depth=1", "--no-tags", "--no-write-fetch-head", seed.mirror.as_uri())
        await git(self.path, *fetch, seed.start)
        await git(self.path, "-c", "core.logAllRefUpdates=false", "reset", "-q", "--hard", seed.start)
        await anyio.to_thread.run_sync(self._place_files)
        if self.arm.setup:
            await self.shell("setup", self.arm.setup, progress)
        changed = await self._hide_changes() if self.arm.setup or self.arm.files else []
        self._snapshot = await anyio.to_thread.run_sync(Snapshot, self.path, self.home / "clean")
        shutil.copy2(self.path / ".git/index", self.private / "index")
        if changed:
            await self._private_git("update-index", "-z", "--no-skip-worktree", "--stdin", feed=_joined(changed))
        self._setup_tree = self._trial_tree = await self._tree() if self.arm.setup or changed else seed.start

    async def shell(
        self, step: str, script: str, progress: Progress, linger: str | None = None, **more_places: str
    ) -> None:
        self._pending = None
        env = {name: expand(value, self.places, os.environ) for name, value in self.arm.env.items()}
        log = f"{self._slug}/{self.arm.name}.{step}"
        await self._commands.shell(step, script, self.places | more_places, env, log, progress, linger)

    async def reset(self) -> None:
        """Back to the state just after setup. Raises OSError."""
        changes, self._pending = self._pending, None
        if changes is None:
            changes = await anyio.to_thread.run_sync(self._snapshot.changes)
        if changes:
            await anyio.to_thread.run_sync(self._snapshot.restore, changes)
        self._trial_tree = self._setup_tree

    async def before_each(self, progress: Progress, linger: str) -> None:
        if self.arm.before_each:
            await self.shell("before_each", self.arm.before_each, progress, linger)
            await self._hide_changes()
            self._trial_tree = await self._tree()

    async def diff(self) -> tuple[bytes, list[str]]:
        """What the agent changed, as a patch, and which of those files were tracked."""
        self._pending = await anyio.to_thread.run_sync(self._snapshot.changes)
        patch, tracked = b"", []
        if any(not path.startswith(".git/") for path in self._pending):
            trees = ("--no-renames", self._trial_tree, await self._tree())
            if patch := await self._private_git("diff", "--binary", *trees):
                tracked = _split(await self._private_git("diff", "-z", "--name-only", "--diff-filter=a", *trees))
        if self.arm.before_each:
            self._pending = None  # what it left running may still write
        return patch, tracked

    async def apply(self, patch: bytes) -> None:
        if patch:
            await self._commands.git(self.path, "apply", "--whitespace=nowarn", feed=patch)

    async def _private_git(self, *arguments: str, feed: bytes = b"") -> bytes:
        """With our copy of .git, which the agent cannot have changed."""
        return await self._commands.git(
            self.path,
            *arguments,
            feed=feed,
            GIT_DIR=str(self._snapshot.copy / ".git"),
            GIT_WORK_TREE=str(self.path),
            GIT_INDEX_FILE=str(self.private / "index"),
        )

    async def _tree(self) -> str:
        await self._private_git("add", "--all", "--ignore-errors")
        return (await self._private_git("write-tree")).decode().strip()

    def _place_files(self) -> None:
        for place, item in self.arm.files.items():
            source = snapshot_path(item)
            for file in files_under(source):
                target = self.path / place / file.relative_to(source)
                if not target.parent.resolve().is_relative_to(self.path):
                    raise Failure(f"files: {place} leads out of the workspace through a link in the repo")
                content = file.read_bytes()
                if target.name in ("CLAUDE.md", "AGENTS.md") and target.resolve().is_relative_to(self.path):
                    content = target.read_bytes() + b"\n" + content if target.is_file() else content
                target.parent.mkdir(parents=True, exist_ok=True)
                target.unlink(missing_ok=True)
                target.write_bytes(content)
                shutil.copymode(file, target)

    async def _hide_changes(self) -> list[str]:
        """`git status` is part of the agent's prompt, so it must not differ between arms."""
        git = self._commands.git
        status = _split(await git(self.path, "status", "--porcelain", "-z", "--no-renames"))
        if any(line[0] not in " ?" for line in status):  # something was staged
            await git(self.path, "reset", "-q")
            return await self._hide_changes()
        (self.path / ".git/info").mkdir(exist_ok=True)
        with (self.path / ".git/info/exclude").open("ab") as exclude:
            for name in [line[3:] for line in status if line[0] == "?"]:
                exclude.write(os.fsencode("/" + re.sub(r"([\\*?\[ ])", r"\\\1", name).replace("\n", "?") + "\n"))
        if changed := [line[3:] for line in status if line[0] != "?"]:
            await git(self.path, "update-index", "-z", "--skip-worktree", "--stdin", feed=_joined(changed))
        return changed


def _split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _joined(paths: list[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
