"""Hands out workspaces. One that is free is used again, because a new path defeats the prompt cache."""

import errno
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio

from runner.execute.commands import NOT_FOUND, Failure, Progress
from runner.execute.context import Context
from runner.execute.sources import Seed, Sources
from runner.execute.store import remove_tree
from runner.execute.workspace import Workspace
from runner.record import journal as j


class Unprepared(Exception):
    """A step before the agent failed."""

    def __init__(self, cause: str, detail: str, exit_code: int | None) -> None:
        super().__init__(detail)
        self.cause, self.detail, self.exit_code = cause, detail, exit_code


class Pool:
    def __init__(self, run: Context) -> None:
        self._run = run
        self._sources = Sources(run.commands, run.scratch, run.note)
        self._seeds: dict[str, Seed] = {}
        self._cloning: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._free: defaultdict[tuple[str, str], list[Workspace]] = defaultdict(list)
        self.failures: dict[tuple[str, str], Unprepared] = {}  # by repo and arm; by repo and "" for a clone

    @asynccontextmanager
    async def lease(self, slug: str, arm: str, progress: Progress) -> AsyncIterator[Workspace]:
        """Ready for the agent: clean, and with before_each run. Raises Unprepared."""
        workspace = await self._clean(slug, arm) or await self._build(slug, arm, progress)
        leftovers = self._run.commands.new_token()
        try:
            try:
                await workspace.before_each(progress, leftovers)
            except Failure as failure:
                raise self._unprepared("before_each_failed", f"before_each of {arm} in {slug}", failure) from None
            yield workspace
        finally:
            if workspace.arm.before_each:
                await self._run.commands.sweep(leftovers)
            self._free[slug, arm].append(workspace)

    async def _clean(self, slug: str, arm: str) -> Workspace | None:
        while self._free[slug, arm]:
            workspace = self._free[slug, arm].pop()
            with suppress(OSError):
                await workspace.reset()
                return workspace
            await anyio.to_thread.run_sync(remove_tree, workspace.home)
        return None

    async def _build(self, slug: str, arm: str, progress: Progress) -> Workspace:
        run, seed = self._run, await self.seed(slug, progress)
        if (slug, arm) not in self.failures:
            home = run.scratch / secrets.token_hex(4)
            workspace = Workspace(home, slug, run.matrix.arms[arm], run.matrix, run.commands)
            try:
                await workspace.build(seed, progress)
                return workspace
            except (Failure, OSError) as failure:
                self.failures.setdefault(
                    (slug, arm), self._unprepared("setup_failed", f"setup of {arm} in {slug}", failure)
                )
        raise self.failures[slug, arm]

    async def seed(self, slug: str, progress: Progress) -> Seed:
        """Fetches the repo, once. Raises Unprepared."""
        run = self._run
        if self._cloning[slug].locked():
            progress("clone", "waiting for the same clone")
        async with self._cloning[slug]:
            if slug not in self._seeds and (slug, "") not in self.failures:
                pinned = clone.commit if (clone := run.state.clones.get(slug)) else None
                try:
                    seed = await self._sources.seed(run.matrix.repos[slug], run.matrix, pinned, progress)
                except (Failure, OSError) as failure:
                    self.failures[slug, ""] = self._unprepared("clone_failed", slug, failure)
                else:
                    self._seeds[slug] = seed
                    if not pinned:
                        run.write(j.Cloned(run.now(), slug, seed.commit, seed.files))
                        run.state.manifest.commits[slug] = seed.commit
                        run.folder.write_manifest(run.state.manifest)
        if slug not in self._seeds:
            raise self.failures[slug, ""]
        return self._seeds[slug]

    def _unprepared(self, cause: str, what: str, failure: Exception) -> Unprepared:
        if "No space left on device" in str(failure):
            raise OSError(errno.ENOSPC, "No space left on device", str(self._run.scratch))
        exit_code = getattr(failure, "exit_code", None)
        hint = "; it runs in the workspace, and {config_dir} is the config's folder" * (exit_code == NOT_FOUND)
        return Unprepared(cause, self._run.commands.mask(f"{what}: {failure}{hint}"), exit_code)
