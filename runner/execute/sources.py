"""Fetches each repo once into the cache, and makes of it the commit that workspaces start from."""

import fcntl
import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import anyio

from runner.execute.commands import Commands, Failure, Progress
from runner.execute.store import cache_root, hold
from runner.matrix.model import Matrix, Repo
from runner.record.folder import is_run

_INSTRUCTION_FILES = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md")


@dataclass(frozen=True)
class Seed:
    mirror: Path
    commit: str  # the repo's own
    start: str  # the same, or a new root commit without what the agent must not see
    files: int


class Sources:
    def __init__(self, commands: Commands, scratch: Path, note: Callable[[str], None]) -> None:
        self._commands, self._scratch, self._note = commands, scratch, note

    async def seed(self, repo: Repo, matrix: Matrix, pinned: str | None, progress: Progress) -> Seed:
        """`pinned` is the commit that this run recorded earlier. Raises Failure."""
        origin = repo.url or repo.path or ""
        mirror = cache_root() / "repos" / f"{repo.slug}-{_digest(origin)}"
        hold(mirror)  # until the runner exits
        progress("clone", "")
        with (mirror / "fetch.lock").open("w") as lock:
            while not _try_lock(lock.fileno()):  # another run is fetching the same repo
                await anyio.sleep(0.2)
            for stale in (mirror / "shallow.lock", *mirror.glob("refs/**/*.lock")):  # of a git that was killed
                stale.unlink(missing_ok=True)
            await self._commands.git(mirror, "init", "-q", "--bare", "--template=")
            local = Path(repo.path or origin.removeprefix("file://"))
            top, prefix = await self._repo_around(local) if local.is_absolute() and local.is_dir() else (None, "")
            if pinned and await self._resolve(mirror, f"refs/commits/{pinned}"):
                commit = pinned
            elif repo.url:
                commit = await self._from_url(repo, mirror, pinned, progress)
            elif top:
                commit = await self._from_repo(repo, mirror, top, pinned, progress)
            else:
                commit = await self._from_folder(repo, mirror, Path(matrix.config))
            if pinned and commit != pinned:
                raise Failure(f"{origin} has changed since the run began, and the cache no longer has its snapshot")
            await self._commands.git(mirror, "update-ref", f"refs/commits/{commit}", commit)
            return await self._filtered(mirror, commit, prefix if repo.path else "", local, matrix)

    async def _resolve(self, folder: Path, name: str, as_user: bool = False) -> str | None:
        with suppress(Failure):
            return await self._commands.git_line(folder, "rev-parse", "--verify", f"{name}^{{commit}}", as_user=as_user)
        return None

    async def _repo_around(self, folder: Path) -> tuple[Path | None, str]:
        """The repo that tracks this folder, and the folder's place in it."""
        try:
            prefix = await self._commands.git_line(folder, "rev-parse", "--show-prefix", as_user=True)
            await self._commands.git(folder, "rev-parse", "--verify", f"HEAD:{prefix}", as_user=True)
        except Failure as failure:
            if (folder / ".git").exists():
                raise Failure(f"{folder} has no commit that can be read ({failure})") from None
            return None, ""
        return (folder.parents[prefix.count("/") - 1] if prefix else folder), prefix

    async def _from_url(self, repo: Repo, mirror: Path, pinned: str | None, progress: Progress) -> str:
        ref, url, log = pinned or repo.ref or "HEAD", repo.url or "", f"{repo.slug}/clone"
        kept = f"refs/wanted/{_digest(ref)}"
        if re.fullmatch("[0-9a-f]{7,64}", ref) and (commit := await self._resolve(mirror, ref)):
            return commit
        try:
            await self._commands.fetch(mirror, url, ["--depth=1", f"+{ref}:{kept}"], log, progress)
        except Failure as failure:
            if not re.search("find remote ref|not our ref|unadvertised object|invalid refspec", str(failure)):
                if commit := await self._resolve(mirror, kept):
                    self._note(f"{repo.slug} could not be fetched, so its cached {ref} ({commit[:10]}) was used.")
                    return commit
                raise Failure(f"cannot fetch {url}: {failure}") from None
            if re.fullmatch("[0-9a-f]{4,64}", ref):  # a server finds no commit by a short name, so get them all
                everything = ["--depth=2147483647", "+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*"]
                await self._commands.fetch(mirror, url, everything, log, progress)
            kept = ref if re.fullmatch("[0-9a-f]{4,64}", ref) else "refs/none"
        if commit := await self._resolve(mirror, kept):
            return commit
        raise Failure(f"{url} has no tag, branch or commit '{ref}'; correct its ref")

    async def _from_repo(self, repo: Repo, mirror: Path, top: Path, pinned: str | None, progress: Progress) -> str:
        ref = pinned or repo.ref or "HEAD"
        if not (commit := await self._resolve(top, ref, as_user=True)):
            raise Failure(f"{repo.path} has no tag, branch or commit '{ref}'; correct its ref")
        status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", "--", repo.path or ".")
        with suppress(Failure):  # a bare repo has no status
            if ref == "HEAD" and await self._commands.git(top, *status, as_user=True):
                self._note(
                    f"{repo.slug} has uncommitted changes; the trials get its commit {commit[:10]} without them."
                )
        if not await self._resolve(mirror, f"refs/commits/{commit}"):
            await self._commands.fetch(mirror, top.as_uri(), ["--depth=1", commit], f"{repo.slug}/clone", progress)
        return commit

    async def _from_folder(self, repo: Repo, mirror: Path, config: Path) -> str:
        folder = Path(repo.path or "")
        if repo.ref:
            raise Failure(f"{folder} is not in a git repo, so it has no ref '{repo.ref}'; remove the ref")
        names = await anyio.to_thread.run_sync(_list_folder, folder, config)
        git, where = self._commands.git, {"GIT_INDEX_FILE": self._index(), "GIT_DIR": str(mirror)}
        (mirror / "info").mkdir(exist_ok=True)
        (mirror / "info/attributes").write_text("* -text -filter -ident -working-tree-encoding\n")
        feed = b"".join(os.fsencode(name) + b"\0" for name in names)
        await git(folder, "--work-tree=.", "update-index", "--add", "-z", "--stdin", feed=feed, as_user=False, **where)
        return await self._commit_index(mirror, where["GIT_INDEX_FILE"])

    async def _filtered(self, mirror: Path, commit: str, prefix: str, local: Path, matrix: Matrix) -> Seed:
        git, config = self._commands.git, Path(matrix.config)
        listing = (await git(mirror, "ls-tree", "-rz", f"{commit}:{prefix}")).split(b"\0")[:-1]
        paths = {os.fsdecode(line.partition(b"\t")[2]): line for line in listing}
        runs = tuple(
            path.removesuffix("run.json")
            for path in paths
            if path.endswith("/run.json") and path.removesuffix("run.json") + "journal.jsonl" in paths
        )
        own = await self._config_paths(config, local, commit)
        blob = await self._commands.git_line(mirror, "hash-object", str(config)) if config.is_file() else "none"
        kept = [
            line
            for path, line in paths.items()
            if not (path in own or path.startswith(runs) or blob.encode() in line or _is_withheld(path, matrix))
        ]
        start = commit
        if prefix or len(kept) < len(listing):
            index, feed = self._index(), b"".join(line + b"\0" for line in kept)
            await git(mirror, "update-index", "-z", "--index-info", feed=feed, GIT_INDEX_FILE=index)
            start = await self._commit_index(mirror, index)
            await git(mirror, "update-ref", f"refs/commits/{start}", start)
        return Seed(mirror, commit, start, len(kept))

    async def _config_paths(self, config: Path, local: Path, commit: str) -> set[str]:
        """Where an older version of the config could stand in the repo: by `path`, or as the origin of its clone."""
        if local.is_absolute() and config.is_relative_to(local):
            return {str(config.relative_to(local))}
        with suppress(Failure, OSError):
            if await self._resolve(config.parent, commit, as_user=True):
                prefix = await self._commands.git_line(config.parent, "rev-parse", "--show-prefix", as_user=True)
                return {prefix + config.name}
        return set()

    def _index(self) -> str:
        return str(self._scratch / f"index-{self._commands.new_token()}")

    async def _commit_index(self, mirror: Path, index: str) -> str:
        tree = await self._commands.git_line(mirror, "write-tree", GIT_INDEX_FILE=index)
        return await self._commands.git_line(mirror, "commit-tree", "-m", "Snapshot", tree)


def _is_withheld(path: str, matrix: Matrix) -> bool:
    """The flags that let an arm's files in would let the repo's own settings, hooks and skills in as well."""
    if not (matrix.brings_instructions or matrix.repo_instructions) or not re.search(r"\.md$|\.claude", path):
        return False
    parts = PurePosixPath(path).parts
    if parts[-1] in _INSTRUCTION_FILES or ".claude/rules/" in path:
        return not matrix.repo_instructions
    return ".claude" in parts


def _list_folder(root: Path, config: Path) -> list[str]:
    names = []
    for folder, folders, files in os.walk(root):
        here = Path(folder)
        links = [name for name in folders if (here / name).is_symlink()]
        folders[:] = [
            name for name in folders if name != ".git" and here / name != cache_root() and not is_run(here / name)
        ]
        names += [
            str(path.relative_to(root))
            for name in files + links
            if name != ".git" and (path := here / name) != config and (path.is_symlink() or path.is_file())
        ]
    return names


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:10]


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
