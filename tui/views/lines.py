"""A screenful of lines, and the few things that every view does with a line."""

from dataclasses import dataclass, field

from runner.text import Line, cells, fit

# Start, end, action and argument: a click in that stretch of a row calls `action_<action>(argument)` of the screen.
Target = tuple[int, int, str, object]


@dataclass
class Frame:
    lines: list[Line] = field(default_factory=list)
    targets: dict[int, list[Target]] = field(default_factory=dict)  # by row

    def add(self, line: Line, targets: list[Target] | None = None) -> None:
        if targets:
            self.targets[len(self.lines)] = targets
        self.lines.append(line)

    def extend(self, other: "Frame") -> None:
        self.targets |= {row + len(self.lines): targets for row, targets in other.targets.items()}
        self.lines += other.lines

    def sized(self, height: int) -> "Frame":
        lines = self.lines[: max(height, 0)]
        return Frame(
            lines + [()] * (height - len(lines)), {row: each for row, each in self.targets.items() if row < height}
        )


def length(line: Line) -> int:
    return sum([cells(text) for text, _ in line])


def clipped(line: Line, width: int) -> Line:
    """Exactly that wide."""
    pieces: list[tuple[str, str]] = []
    for text, style in line:
        if (size := cells(text)) > width:
            return (*pieces, (fit(text, width), style))
        pieces.append((text, style))
        width -= size
    return (*pieces, (" " * width, ""))


def spread(left: Line, right: Line, width: int) -> Line:
    return clipped(left, max(width - length(right), 0)) + right


def on(background: str, line: Line) -> Line:
    return tuple([(text, f"{style} {background}") for text, style in line])


def rule(title: str, width: int, right: str = "", active: bool = False) -> Line:
    left: Line = ((" ── ", "rule"), (f"{title} ", "accent bold" if active else "dim"))
    end: Line = ((f" {right} ", "dim"), ("── ", "rule")) if right else ((" ", ""),)
    return spread((*left, ("─" * max(width - length(left) - length(end), 0), "rule")), end, width)


def scrolled(top: int, cursor: int, total: int, height: int) -> int:
    """The first row to show: as near to `top` as keeps the cursor in sight."""
    return max(min(max(top, cursor - height + 1), cursor, total - height), 0)


def position(top: int, height: int, total: int) -> str:
    return f"{top + 1}–{min(top + height, total)} of {total}" if total > height else ""


def sparkline(values: list[float], width: int) -> str:
    if len(values) > width:
        values = [max(values[i * len(values) // width : (i + 1) * len(values) // width]) for i in range(width)]
    top = max(values, default=0) or 1
    return "".join("▁▂▃▄▅▆▇█"[round(max(value, 0) / top * 7)] for value in values)


def key_hints(hints: list[tuple[str, str]], width: int) -> Frame:
    """The last two stay, however narrow the terminal is."""
    while len(hints) > 2 and sum(cells(key + label) + 3 for key, label in hints) + 1 > width:
        hints = hints[:-3] + hints[-2:]
    line: Line = ((" ", ""),)
    targets: list[Target] = []
    for key, label in hints:
        start = length(line)
        line += ((key, "accent bold"), (f" {label}  ", "dim"))
        targets.append((start, length(line) - 2, "press", key.split("/")[0] or "/"))
    frame = Frame()
    frame.add(on("bar", clipped(line, width)), targets)
    return frame
