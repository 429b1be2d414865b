"""What we keep outside the run folder: clones and workspaces (cache), secrets and arms' files (state)."""

import fcntl
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path, user_state_path

from runner.errors import UserError
from runner.matrix.inputs import files_under, input_from_path
from runner.matrix.model import Input, Matrix

_APP = "agentbench-tui"


def cache_root() -> Path:
    return user_cache_path(_APP).resolve()


def inputs_root() -> Path:
    return user_state_path(_APP).resolve() / "inputs"


def remove_tree(path: Path) -> None:
    """Also where a tool has made folders read-only, as Go does."""
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, folders, _ in os.walk(path):
            for child in [Path(folder), *(Path(folder, name) for name in folders)]:
                if not child.is_symlink():
                    with suppress(OSError):
                        child.chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def hold(folder: Path) -> int:
    """Marks a cache folder as in use for as long as the descriptor is open."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor


def snapshot_path(item: Input) -> Path:
    return inputs_root() / item.digest / (Path(item.source).name if item.source else "text")


def snapshot_inputs(matrix: Matrix) -> None:
    """Later edits must not reach the run. The copies stay out of its folder, because such files can hold secrets."""
    for arm in matrix.arms.values():
        for item in (*arm.files.values(), *arm.plugin_dirs):
            if (target := snapshot_path(item)).exists():
                continue
            target.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            partial = target.with_name(f".partial-{os.getpid()}")
            if item.source is None:
                partial.write_text(item.text or "", encoding="utf-8")
            elif input_from_path(source := Path(item.source)) != item:
                raise UserError(f"{source} has changed since the run began, and this machine has no snapshot of it")
            else:
                if source.is_dir():
                    partial.mkdir()
                for file in files_under(source):
                    copy = partial / file.relative_to(source)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                    copy.chmod(file.stat().st_mode | stat.S_IWUSR)
            partial.replace(target)


def _vault(run_id: str) -> Path:
    return user_state_path(_APP) / "secrets" / f"{Path(run_id).name}.json"


def load_secrets(run_id: str) -> list[str]:
    return list(json.loads(_vault(run_id).read_bytes())) if _vault(run_id).exists() else []


def save_secrets(run_id: str, secrets: list[str]) -> None:
    if secrets:
        _vault(run_id).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        _vault(run_id).touch(mode=0o600)
        _vault(run_id).write_text(json.dumps(secrets))


def forget_secrets(run_id: str) -> None:
    _vault(run_id).unlink(missing_ok=True)


class Cached(NamedTuple):
    kind: str
    path: Path
    size: int
    in_use: bool


def cached(clear: bool = False) -> Iterator[Cached]:
    """What the cache holds. `clear` removes whatever no runner is using."""
    for kind, pattern in (("clone", "repos/*"), ("workspaces", "work/*"), ("demo", "demo/*")):
        for path in sorted(cache_root().glob(pattern)):
            with suppress(FileNotFoundError):
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    size = sum(os.lstat(f"{at}/{name}").st_size for at, _, names in os.walk(path) for name in names)
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if clear:
                        remove_tree(path)
                    yield Cached(kind, path, size, in_use=False)
                except BlockingIOError:
                    yield Cached(kind, path, size, in_use=True)
                finally:
                    os.close(descriptor)
