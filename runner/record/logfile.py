"""One trial of another harness: JSON Lines, a JSON array of events, a lone result, or a summary row."""

import codecs
import os
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

import msgspec
from msgspec import Struct

from runner.record.track import MAX_LINE_BYTES, TOO_LONG, Frames, Track, open_log, read_events, read_lines
from runner.stream.events import Amount, Count, Event, Partial, mend, parse
from runner.stream.figures import Figures, Summary, Tokens
from runner.stream.rates import bundled_rates
from runner.stream.tally import Reach, Tally

_SECONDS_PER_UNTIMED_EVENT = 0.5


class Digest(Struct, array_like=True, gc=False):
    summary: Summary
    first: float | None = None  # the events' own timestamps
    last: float | None = None
    reach: list[Reach] = []
    error: str = ""

    @property
    def length_s(self) -> float:
        """How long it takes in a replay."""
        if self.first is not None and self.last is not None and self.last > self.first:
            return max(self.last - self.first, self.summary.reported_s or 0)
        return self.summary.reported_s or max(self.summary.events, 1) * _SECONDS_PER_UNTIMED_EVENT


def as_lines(files: list[str]) -> bytes:
    """The files as one JSON Lines text."""
    return b"\n".join(map(_file_as_lines, files))


def _file_as_lines(path: str) -> bytes:
    if os.path.getsize(path) <= MAX_LINE_BYTES:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    else:
        with open_log(path) as large:
            data = b"".join([line for line, _ in read_lines(large, 0, None, finished=True)])
    data = data.removeprefix(codecs.BOM_UTF8)
    start = data[:4096].lstrip()
    if start.startswith(b"[") or (start.startswith(b"{") and start.partition(b"\n")[0].strip() == b"{"):
        for attempt in (bytes, mend):
            try:
                whole = attempt(data)
                events = msgspec.json.decode(whole if start[0:1] == b"[" else b"[%b]" % whole, type=list[msgspec.Raw])
            except (ValueError, RecursionError):
                continue
            return b"\n".join([bytes(event).replace(b"\n", b" ") for event in events])
    return data


def _stamp(event: Event) -> float | None:
    try:
        moment = datetime.fromisoformat(event.timestamp or event.written_at)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (TypeError, ValueError, OverflowError):
        return None


def digest(files: list[str]) -> Digest:
    try:
        data = as_lines(files)
    except OSError as error:
        return Digest(Summary(), error=error.strerror or "unreadable")
    if data == TOO_LONG:
        return Digest(Summary(), error=f"its one line is longer than {MAX_LINE_BYTES >> 20} MiB")
    tally = Tally(bundled_rates, one_process=False)
    feed, first, at, timed_calls = tally.feed, None, 0.0, False
    for line in BytesIO(data):
        if not line.isspace():
            event = parse(line)
            if (event.timestamp or event.written_at) and (stamp := _stamp(event)) and stamp >= at:
                at, first = stamp, first or stamp
                timed_calls = timed_calls or not tally.calls  # older CLIs stamp only the results
            feed(event, at)
    return Digest(tally.summary(timed=timed_calls), first, at if first else None, tally.reach)


def frames_of(log: bytes, start: float, known: Digest) -> Frames:
    """Events keep their own times. Those without one are spread evenly between their neighbours."""
    with open_log(log) as file:
        lines = [(event, sum(span)) for event, span in read_events(file, 0, None, True) if event]
    length, anchors = known.length_s, [(-1, 0.0)]
    if known.first is not None and known.last is not None and known.last > known.first:
        lead = known.first - (length - (known.last - known.first))  # the time before the first stamp
        for index, (event, _) in enumerate(lines):
            if not isinstance(event, Partial) and (stamp := _stamp(event)):
                anchors.append((index, min(max(stamp - lead, anchors[-1][1]), length)))
    anchors.append((len(lines) - 1, length))
    track = Track(log, Tally(bundled_rates, one_process=False))
    for (left, begin), (right, end) in zip(anchors, anchors[1:], strict=False):  # noqa: RUF007
        for index in range(left + 1, right + 1):
            offset = min(begin + (end - begin) * (index - left) / (right - left), length)
            track.advance(start + offset, lines[index][1], finished=True)
    return track.frames


class SummaryRow(Struct):
    """A line of LeanKG's runs.jsonl."""

    repo: str
    arm: str
    run_idx: Count
    exit_code: Any = 0
    valid: Any = True
    duration_s: Amount | None = None
    total_cost_usd: Amount | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_creation_tokens: Count | None = None
    tool_calls: Count | None = None
    file_reads: Count | None = None
    num_turns: Count | None = None

    def summary(self) -> Summary:
        kinds = (self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_creation_tokens)
        known = dict(zip(Tokens.__struct_fields__, kinds, strict=True))
        known |= {"tokens": None if None in kinds else 0, "tool_calls": self.tool_calls, "reads": self.file_reads}
        figures = Figures(
            Tokens(*(kind or 0 for kind in kinds)),
            self.total_cost_usd,
            cost_exact=self.total_cost_usd is not None,
            tool_calls=self.tool_calls or 0,
            reads=self.file_reads or 0,
        )
        failed = bool(self.exit_code) or self.valid is False
        return Summary(
            figures,
            "failed" if failed else "done",
            "agent_error" if failed else "",
            (f"exit code {self.exit_code}" if self.exit_code else "the row is marked invalid") if failed else "",
            results=1,
            reported_turns=self.num_turns,
            reported_s=self.duration_s,
            unknown=("turns", "greps", "bash", "payload_chars", *(key for key in known if known[key] is None)),
        )
