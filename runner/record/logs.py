"""Other harnesses' logs, dressed as a run so that every screen and report takes them. Nothing is written."""

import heapq
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse
from operator import attrgetter
from statistics import mode

import msgspec

from runner.errors import UserError
from runner.matrix.model import Arm, Matrix, Task, tool_prefix
from runner.record import journal as j
from runner.record.folder import Manifest
from runner.record.layouts import Found, discover, told_apart
from runner.record.logfile import Digest, SummaryRow, as_lines, digest, frames_of
from runner.record.outcome import conclude
from runner.record.source import Source
from runner.record.track import Frames
from runner.stream.events import mend
from runner.stream.figures import Init, Summary
from runner.stream.rates import Rates, bundled_rates
from runner.stream.tally import Reach
from runner.text import inert, listing, plural

Audit = Callable[[Arm, Summary, list[Reach]], tuple[j.Finding, ...]]
_BASELINES = ("without", "baseline", "control")
_LANES = 16  # logs with no timestamps replay this many at a time
_BATCH = 100


class Logs(Source):
    def __init__(
        self, paths: Sequence[str], layout: str | None = None, auditor: Callable[[Matrix], Audit] | None = None
    ) -> None:
        super().__init__()
        self.name = inert(os.path.basename(os.path.abspath(paths[0]))) if len(paths) == 1 else plural(len(paths), "log")
        placed, row_files, passed_over = discover(paths, layout)
        found = told_apart(placed)
        if clashing := sorted({old.task for old, new in zip(placed, found, strict=True) if old.task != new.task}):
            self.notes.append(
                f"Logs in several folders claim the same trials of {listing(clashing)}, and are kept apart."
            )
        skipped = [f"{_shown(path)} (not in the layout)" for path in passed_over]
        self._trials: list[tuple[Found, Digest]] = []
        for item, known in zip(found, _digest_all([item.files for item in found]), strict=True):
            if known.summary.events or (item.placed and not known.error and not known.summary.broken_lines):
                self._trials.append((item, known))
            else:
                skipped.append(
                    f"{_shown(item.files[0])} ({known.error or 'not a Claude Code log, or not valid JSON in UTF-8'})"
                )
        repeated = self._add_rows(row_files, skipped)
        if not self._trials:
            raise UserError(
                f"found no Claude Code log in {listing(list(paths))}"
                + (f": skipped {listing(skipped)}" * bool(skipped))
            )
        if skipped:
            self.notes.append(f"Skipped {plural(len(skipped), 'file')}: {listing(skipped, 20)}.")
        self._trials.sort(key=lambda trial: (trial[0].rep, trial[0].task, trial[0].arm))
        self.plan = [(item.task, item.arm, item.rep) for item, _ in self._trials]
        self.manifest = Manifest(matrix=self._matrix())
        audit = auditor(self.manifest.matrix) if auditor else None
        self.entries = sorted(self._entries(audit, repeated), key=attrgetter("t"))
        self.entries.append(j.Closed(self.ends, "finished"))

    def _add_rows(self, files: list[str], skipped: list[str]) -> set[tuple[str, str, int]]:
        """A trial's own log beats a summary row. Returns the ids that several rows claim."""
        logged = {item[:3] for item, _ in self._trials}
        rows: dict[tuple[str, str, int], list[tuple[str, SummaryRow]]] = {}
        for path in files:
            with open(path, "rb") as file:
                for number, line in enumerate(file, 1):
                    try:
                        row = msgspec.json.decode(mend(line), type=SummaryRow, strict=False)
                        rows.setdefault((row.repo, row.arm, row.run_idx), []).append((f"{_shown(path)}:{number}", row))
                    except (ValueError, RecursionError) as error:
                        if mend(line).strip():
                            skipped.append(f"{_shown(path)}:{number} (not a summary row: {error})")
        repeated = set()
        for key, claims in rows.items():
            if key not in logged:
                self._trials.append((Found(*key, [], True), Digest(claims[-1][1].summary())))
                if len(claims) > 1:
                    same = all(row == claims[0][1] for _, row in claims)
                    repeated |= set() if same else {key}
                    fate = "They are equal, and count once." if same else "They differ, so none is counted."
                    places = listing([place for place, _ in claims])
                    self.notes.append(f"Rows repeat the trial {'/'.join(map(str, key))}: {places}. {fate}")
        return repeated

    def _matrix(self) -> Matrix:
        """What the logs say about each arm: its usual model and its own MCP servers."""
        cells: dict[str, set[str]] = {}
        inits: dict[str, list[Init]] = {}
        for item, known in self._trials:
            cells.setdefault(item.task, set()).add(item.arm)
            inits.setdefault(item.arm, []).extend([init] if (init := known.summary.init) and item.placed else [])
        baseline = next((name for name in _BASELINES if name in inits), min(inits))
        servers = _own_servers(inits, baseline, {tool for _, known in self._trials for tool in known.summary.tools})
        arms = {
            name: Arm(
                name,
                model=mode([init.model for init in inits[name]] or [""]),
                mcp_servers={server: {} for server in servers[name]},
                watch=tuple(f"{tool_prefix(server)}__*" for server in servers[name]),
            )
            for name in sorted(inits, key=lambda name: (name != baseline, name))
        }
        tasks = {name: Task(name, name, tuple(arm for arm in arms if arm in cells[name])) for name in sorted(cells)}
        return Matrix(arms, {}, tasks, baseline, runs=max(item.rep for item, _ in self._trials), concurrency=0)

    def _entries(self, audit: Audit | None, repeated: set[tuple[str, str, int]]) -> Iterator[j.Entry]:
        untimed = sum(known.first is None or known.first == known.last for _, known in self._trials)
        self.approximate = bool(untimed)
        lanes = [0.0] * _LANES
        for n, (item, known) in enumerate(self._trials):
            length, summary = known.length_s, known.summary
            start = heapq.heapreplace(lanes, lanes[0] + length) if untimed else (known.last or 0) - length
            self.summaries[n] = summary
            self.started[n] = j.Started(start, n, f"{item.task}/{item.arm}/{item.rep}", 1, workspace="")
            yield self.started[n]
            outcome = conclude(summary, max(len(item.files), 1))
            yield j.Ended(start + length, n, outcome.status, summary.reported_s, outcome.cause, outcome.detail)
            findings = audit(self.manifest.matrix.arms[item.arm], summary, known.reach) if audit else ()
            if findings := findings + ((j.Finding("duplicate"),) if item[:3] in repeated else ()):
                yield j.Flagged(start + length, n, findings)
            known.reach = []

    def files(self, n: int) -> list[str]:
        return self._trials[n][0].files

    def log(self, n: int) -> bytes:
        return as_lines(self.files(n))

    def rates(self, model: str) -> Rates:
        return bundled_rates(model)

    def _load_frames(self, n: int) -> Frames:
        return frames_of(self.log(n), self.started[n].t, self._trials[n][1])


def _own_servers(inits: dict[str, list[Init]], baseline: str, called: set[str]) -> dict[str, list[str]]:
    """Those under test. A harness that does not isolate its trials also lists whatever its user has connected."""
    listed = {arm: Counter(server for init in found for server in init.servers) for arm, found in inits.items()}
    usual = {arm: {name for name, times in listed[arm].items() if times * 2 >= len(inits[arm])} for arm in inits}
    everywhere = set.intersection(*usual.values()) if len(usual) > 1 else set()

    def is_bystander(server: str) -> bool:
        if baseline in _BASELINES and listed[baseline][server] * 2 > len(inits[baseline]):
            return True
        used = any(tool.startswith(f"{tool_prefix(server)}__") for tool in called)
        return not used and (server in everywhere or server.startswith("claude.ai "))

    return {arm: [] if arm in _BASELINES else sorted(filterfalse(is_bystander, usual[arm])) for arm in inits}


def _shown(path: str) -> str:
    return inert(path.removeprefix(os.getcwd() + "/"))


def _digest_batch(batch: list[list[str]]) -> bytes:
    return msgspec.msgpack.encode([digest(files) for files in batch])


def _digest_all(trials: list[list[str]]) -> list[Digest]:
    if len(trials) < 3 * _BATCH:
        return [digest(files) for files in trials]
    import multiprocessing

    batches = [trials[start : start + _BATCH] for start in range(0, len(trials), _BATCH)]
    decode = msgspec.msgpack.Decoder(list[Digest]).decode
    with multiprocessing.Pool(min(os.cpu_count() or 1, len(batches))) as pool:
        return [known for packed in pool.imap(_digest_batch, batches) for known in decode(packed)]
