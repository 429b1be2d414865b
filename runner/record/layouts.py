"""Which task, arm and repetition another harness's file belongs to, told by its path."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from runner.errors import UserError
from runner.text import inert

_PARTS = {"task": r"(?P<task>[^/]+?)", "arm": r"(?P<arm>[^/]+?)", "rep": r"(?P<rep>\d{1,9})"}
_FOLLOW_UP = re.compile(r"\.t(\d{1,6})(?=\.jsonl$)")
_LOG_SUFFIXES = (".jsonl", ".json", ".ndjson", ".log", ".txt", ".out")
_KNOWN = (
    "{task}/run{rep}/run-headless-{arm}.jsonl",
    "{task}/run-headless-{arm}.jsonl",
    "{task}/{arm}-r{rep}.jsonl",
    "{task}/{arm}/run_{rep}/claude.json",
    "trials/{task}/{arm}/{rep}/attempt-1.jsonl",
)
SUMMARY_ROWS = "runs.jsonl"
PLAIN_ARM = "log"


class Found(NamedTuple):
    task: str
    arm: str
    rep: int
    files: list[str]  # the first prompt's log, then its follow-ups'
    placed: bool  # by a layout, rather than by its name alone


def compile_layout(layout: str) -> re.Pattern[str]:
    pattern, seen = "", set()
    for piece in re.split(r"(\{[^{}]*\}|\*)", layout.removeprefix("./")):
        if not piece.startswith("{"):
            pattern += "[^/]*" if piece == "*" else re.escape(piece)
        elif (name := piece[1:-1]) in _PARTS:
            pattern += f"(?P={name})" if name in seen else _PARTS[name]
            seen.add(name)
        else:
            raise UserError(f"--layout knows {{task}}, {{arm}}, {{rep}} and *, but not {piece}")
    return re.compile(f"(?:^|/){pattern}$")


def discover(paths: Sequence[str], layout: str | None) -> tuple[list[Found], list[str], list[str]]:
    """The trials, the files of summary rows, and the files that were passed over."""
    patterns = [compile_layout(text) for text in ([layout] if layout else _KNOWN)]
    found: dict[str, Found] = {}
    follow_ups: list[tuple[int, str, str]] = []
    rows, passed_over = [], []
    for path, relative, named in _walk(paths):
        if not layout and os.path.basename(path) == SUMMARY_ROWS:
            rows.append(path)
        elif later := _FOLLOW_UP.search(path):
            follow_ups.append((int(later[1]), path, _FOLLOW_UP.sub("", path)))
        elif match := _place(patterns, relative if layout and not named else path, whole=bool(layout and not named)):
            parts = match.groupdict()
            found[path] = Found(
                parts.get("task", "task"), parts.get("arm", PLAIN_ARM), int(parts.get("rep", 1)), [path], True
            )
        elif not layout and (named or path.endswith(_LOG_SUFFIXES)):
            found[path] = Found(os.path.splitext(relative)[0].replace("/", "."), PLAIN_ARM, 1, [path], False)
        elif path.endswith(_LOG_SUFFIXES):
            passed_over.append(path)
    for _, path, first in sorted(follow_ups):
        if first in found:
            found[first].files.append(path)
        else:
            found[path] = Found(os.path.splitext(os.path.basename(path))[0], PLAIN_ARM, 1, [path], False)
    trials = list(found.values())
    if layout and "*" in layout and "{rep}" not in layout:  # the files of a cell are its repetitions
        reps: dict[tuple[str, str], Iterator[int]] = defaultdict(lambda: count(1))
        trials = [item._replace(rep=next(reps[item[:2]])) for item in trials]
    return [Found(inert(item.task), inert(item.arm), *item[2:]) for item in trials], rows, passed_over


def _place(patterns: list[re.Pattern[str]], path: str, whole: bool) -> re.Match[str] | None:
    tail = "/".join(path.rsplit("/", 8)[-8:])
    for pattern in patterns:
        if match := pattern.match(path) if whole else pattern.search(tail):
            return match
    return None


def _walk(paths: Sequence[str]) -> Iterator[tuple[str, str, bool]]:
    """Each file once: its path, its path within the folder given, and whether it was named itself."""
    seen = set()
    for given in paths:
        root = os.path.abspath(given)
        if not os.path.exists(root):
            raise UserError(f"{given} does not exist")
        files = [(root, os.path.basename(root), True)] if not os.path.isdir(root) else []
        for folder, folders, names in os.walk(root):
            folders[:] = sorted(name for name in folders if name not in (".git", "node_modules", "__MACOSX"))
            files += [(path := f"{folder}/{name}", path[len(root) + 1 :], False) for name in sorted(names)]
        for file in files:
            if file[0] not in seen:
                seen.add(file[0])
                yield file


def told_apart(found: list[Found]) -> list[Found]:
    """Two campaigns can hold the same trial id. Their tasks then take the folder that differs, and are never pooled."""
    counts = Counter(item[:3] for item in found)
    clashing = {task for (task, _, _), times in counts.items() if times > 1}
    if not clashing:
        return found
    common = os.path.commonpath([item.files[0] for item in found if item.task in clashing])

    def renamed(item: Found) -> Found:
        relative = os.path.relpath(item.files[0], common)
        campaign, separator, _ = relative.rpartition(f"/{item.task}/")
        name = f"{campaign}/{item.task}" if separator and item.placed else relative
        return item._replace(task=inert(name.replace("/", ".")))

    return [renamed(item) if item.task in clashing else item for item in found]
