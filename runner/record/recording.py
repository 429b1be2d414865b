"""A run folder, read: at once for a report, or again and again while its runner writes."""

import os
import re
from collections.abc import Iterator

from runner.record import journal as j
from runner.record.folder import RunFolder
from runner.record.index import read_frames, read_index
from runner.record.outcome import conclude
from runner.record.source import Source
from runner.record.track import MAX_LINE_BYTES, Frames, Track
from runner.stream.rates import Rates, bundled_rates
from runner.stream.tally import Tally
from runner.text import plural

_LAST_PLAUSIBLE_TIME = 1e11
_ANY_LINE = re.compile(rb"\n*(.*)")
_NOT_ARRIVAL = re.compile(rb'(?:\n|\{"e":"lines".*)*(.*)')


class Recording(Source):
    folder: RunFolder

    def __init__(self, folder: RunFolder, claimed: bool = False) -> None:
        """`claimed` is for the runner itself, which holds the lock that tells others that a runner is alive."""
        self.folder, self.name, self._claimed = folder, folder.path.name, claimed
        self._load()

    def _load(self) -> None:
        super().__init__()
        self.manifest = self.folder.read_manifest()
        self.prices: dict[str, Rates] = {}
        self.tracks: dict[int, Track] = {}  # of attempts that have not ended
        self.recovery: list[j.Entry] = []  # what a dead runner would have written; the next one does
        self.generation += 1
        self._index = read_index(self.folder)
        self._offset = 0
        self._latest = self.manifest.created
        self._open: dict[int, str] = {}  # attempt → why it is being stopped
        self._places: dict[int, int] = {}  # attempt → where in the journal it starts
        self._damaged = 0
        self.alive = not self._claimed and self.folder.has_runner()
        self._read()
        self._index.clear()

    def log(self, n: int) -> str:
        return self.folder.attempt(self.started[n].trial, self.started[n].attempt)

    def rates(self, model: str) -> Rates:
        """The prices that the runner used, so that a replay shows the estimates of the time."""
        return self.prices[model] if model in self.prices else bundled_rates(model)

    def frames(self, n: int) -> Frames:
        return self.tracks[n].frames if n in self.tracks else super().frames(n)

    def poll(self) -> bool:
        # The lock is looked at first: a runner that is gone by then has written all that it ever will.
        was_alive, self.alive = self.alive, self.folder.has_runner()
        grown = _size(str(self.folder.journal)) > self._offset
        if self.recovery:
            # A dead runner's agents still report their cost as they are stopped.
            if changed := self.alive or any(_size(str(t.log)) > t.offset for t in self.tracks.values()) or grown:
                self._load()
            return changed
        if grown or was_alive != self.alive:
            self._read()
        return grown or was_alive != self.alive

    def _read(self) -> None:
        with self.folder.journal.open("rb") as file:
            file.seek(self._offset)
            while chunk := file.read(2**18) + file.readline(MAX_LINE_BYTES):
                unfinished = self.alive and not chunk.endswith(b"\n") and len(chunk) < MAX_LINE_BYTES
                start, size = 0, chunk.rfind(b"\n") + 1 if unfinished else len(chunk)
                # Most of a journal says when lines arrived, which matters only for attempts that are not indexed.
                while (line := (_ANY_LINE if self.tracks else _NOT_ARRIVAL).match(chunk, start, size)) and line[1]:
                    self._take(line[1], self._offset + start)
                    start = line.end()
                self._offset += size
                if unfinished:
                    break
        in_order = isinstance(self.entries[-1], j.Closed) if self.entries else self._claimed  # or its first runner
        if not self.alive and not in_order:
            self.recovery = list(self._recover())
            self.entries += self.recovery

    def _take(self, line: bytes, place: int) -> None:
        try:
            entry = j.decode_entry(line)
        except (ValueError, RecursionError) as error:
            if line.strip() and "`$.e`" not in str(error):  # a kind of entry from a later release is no damage
                self._damaged += 1
                self.notes = [f"{plural(self._damaged, 'line')} of the journal could not be read."]
            return
        if self._latest < entry.t < _LAST_PLAUSIBLE_TIME:
            self._latest = entry.t
        entry.t = self._latest
        match entry:
            case j.Lines():
                for n, end in entry.ends.items():
                    if track := self.tracks.get(n):
                        track.advance(entry.t, end, finished=True)
                return
            case j.Started():
                if entry.n in self.started or ".." in entry.trial.split("/"):
                    return
                self._begin(entry)
                self._places[entry.n] = place
            case j.Stopping() if entry.n in self._open:
                self._open[entry.n] = entry.cause
            case j.Ended():
                self._open.pop(entry.n, None)
                if track := self.tracks.pop(entry.n, None):
                    track.advance(entry.t, finished=True)
                    self.summaries[entry.n] = track.tally.summary()
            case j.Priced():
                self.prices[entry.model] = entry.rates
        self.entries.append(entry)

    def _begin(self, entry: j.Started) -> None:
        self.started[entry.n], self._open[entry.n] = entry, ""
        log, row = self.log(entry.n), self._index.get(entry.n)
        if row and row.size == _size(log):
            self.summaries[entry.n] = row.summary
        else:
            self.tracks[entry.n] = Track(log, Tally(self.rates))

    def _recover(self) -> Iterator[j.Entry]:
        matrix = next((e.matrix for e in reversed(self.entries) if isinstance(e, j.Planned)), self.manifest.matrix)
        now = self._latest
        for n, stop in self._open.items():
            started = self.started[n]
            if track := self.tracks.get(n):
                track.advance(now, finished=True)
                self.summaries[n] = track.tally.summary()
            summary, task = self.summaries[n], matrix.tasks.get(started.trial.partition("/")[0])
            outcome = conclude(summary, 1 + len(task.follow_ups) if task else 1, stop or "runner_died")
            duration = round(max(now - started.t, summary.reported_s or 0), 3)
            again = outcome.status in ("interrupted", "failed") or outcome.cause in ("total_usd", "stall")
            yield j.Ended(now, n, outcome.status, duration, outcome.cause, outcome.detail, again=again)
        yield j.Closed(now, "interrupted", "runner_died")

    def _load_frames(self, n: int) -> Frames:
        log = self.log(n)
        if (frames := read_frames(log)) and frames.ends and frames.ends[-1] == _size(log):
            return frames
        track, names, at = Track(log, Tally(self.rates)), (b'"%d":' % n, b'"n":%d,' % n), self.started[n].t
        with self.folder.journal.open("rb") as file:
            file.seek(self._places[n])
            for line in file:
                if names[0] in line or names[1] in line:
                    try:
                        entry = j.decode_entry(line)
                    except (ValueError, RecursionError):
                        continue
                    if isinstance(entry, j.Lines) and n in entry.ends:
                        track.advance(at := max(at, entry.t), entry.ends[n], finished=True)
                    elif isinstance(entry, j.Ended) and entry.n == n:
                        at = max(at, entry.t)
                        break
        track.advance(at, finished=True)
        return track.frames


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
