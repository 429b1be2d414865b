"""The matrix: a row per task, a group of columns per arm. Only rows in sight are drawn, and those from a cache."""

from collections.abc import Callable
from typing import NamedTuple

from runner.record.state import RunState
from runner.record.trial import METRICS, Trial
from runner.report.stats import mean, median, wilson
from runner.text import Line, amount, cells, change, duration, fit, fit_name, money, one_line
from tui.views.lines import Frame, Target, clipped, on
from tui.views.trials import glyph


class Column(NamedTuple):
    title: str
    width: int
    show: Callable[[float | None], str]


_COLUMNS = {
    "turns": Column("turns", 5, amount),
    "tool_calls": Column("tools", 5, amount),
    "tokens": Column("tokens", 6, amount),
    "cost_usd": Column("cost", 7, money),
    "duration_s": Column("time", 6, duration),
}
_EXTRA_WIDTHS = {"pass": 5, "change": 11}
# What is given up, in turn, before arms scroll out of sight.
_DISPENSABLE = ("pass", "duration_s", "change")
_MOST_SIGNS = 10
SORTS = ("config", "name", "cost", "change", "attention")


class Cell(NamedTuple):
    medians: dict[str, float]
    bound: bool
    passed: int
    graded: int


class Grid:
    """Caches what it derives from one state."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self._cells: dict[str, tuple[int, dict[str, Cell]]] = {}
        self._overall: tuple[int, dict[str, tuple[Cell, float | None]]] = (-1, {})

    def row(self, task: str) -> dict[str, Cell]:
        version = self.state.task_versions.get(task, 0)
        if self._cells.get(task, (-1,))[0] != version:
            self._cells[task] = (version, {arm: self._cell(task, arm) for arm in self.state.matrix.arms})
        return self._cells[task][1]

    def _cell(self, task: str, arm: str) -> Cell:
        if not (counted := self.state.counted(task, arm)):
            return Cell({}, False, 0, 0)
        graded = counted if self.state.matrix.tasks[task].graded else ()
        grades = [grade for trial in graded if (grade := self.state.passed(trial)) is not None]
        medians = {metric: median(values) for metric in _COLUMNS if (values := counted.values(metric))}
        return Cell(medians, counted.has_lower_bound, sum(grades), len(grades))

    def change(self, task: str, arm: str) -> float | None:
        row = self.row(task)
        ours, theirs = (row[name].medians.get("cost_usd") for name in (arm, self.state.matrix.baseline))
        return ours / theirs - 1 if ours is not None and theirs and arm != self.state.matrix.baseline else None

    def overall(self) -> dict[str, tuple[Cell, float | None]]:
        """Per arm: the mean of its cells' medians, and the mean of its changes."""
        if self._overall[0] != self.state.version:
            rows, found = {task: self.row(task) for task in self.state.matrix.tasks}, {}
            for arm in self.state.matrix.arms:
                full = {task: row[arm] for task, row in rows.items() if row[arm].medians}
                columns = {
                    metric: [c.medians[metric] for c in full.values() if metric in c.medians] for metric in _COLUMNS
                }
                means = {metric: mean(values) for metric, values in columns.items() if values}
                cell = Cell(
                    means, False, sum([c.passed for c in full.values()]), sum([c.graded for c in full.values()])
                )
                changes = [value for task in full if (value := self.change(task, arm)) is not None]
                found[arm] = (cell, mean(changes) if changes else None)
            self._overall = (self.state.version, found)
        return self._overall[1]

    def trials(self, task: str) -> list[Trial]:
        return [trial for arm in self.state.matrix.arms for trial in self.state.cells.get((task, arm), ())]

    def tasks(self, wanted: str, sort: str) -> list[str]:
        """A filter is part of a task's name, or a status or problem of one of its trials."""
        names, wanted = list(self.state.matrix.tasks), wanted.casefold()
        if wanted:
            names = [
                task
                for task in names
                if wanted in task.casefold()
                or any(
                    wanted in (t.status, "stalled" * t.stalled, *(f.code for f in t.findings))
                    for t in self.trials(task)
                )
            ]
        keys: dict[str, Callable[[str], float | str]] = {
            "name": str.casefold,
            "cost": lambda task: -sum(cell.medians.get("cost_usd", 0) for cell in self.row(task).values()),
            "change": lambda task: min(
                (c for arm in self.row(task) if (c := self.change(task, arm)) is not None), default=1e9
            ),
            "attention": lambda task: -sum(trial.needs_attention for trial in self.trials(task)),
        }
        return sorted(names, key=keys[sort]) if sort in keys else names


class Layout(NamedTuple):
    width: int
    task_width: int
    signs: int
    columns: list[str]
    gap: int
    arms: list[str]  # those in sight
    hidden: tuple[int, int]  # arms to the left and to the right

    @property
    def divider(self) -> str:
        return f"{' ' * self.gap}│{' ' * self.gap}"

    def columns_of(self, arm: str, baseline: str) -> list[str]:
        return [name for name in self.columns if name != "change" or arm != baseline]

    def arm_width(self, arm: str, baseline: str) -> int:
        widths = [
            _COLUMNS[name].width if name in _COLUMNS else _EXTRA_WIDTHS[name] for name in self.columns_of(arm, baseline)
        ]
        return self.signs + sum(widths) + self.gap * len(widths) + cells(self.divider)


def lay_out(state: RunState, width: int, first_arm: int, selected_arm: str | None) -> Layout:
    matrix = state.matrix
    arms, longest = list(matrix.arms), max([cells(task) for task in matrix.tasks] + [4])
    columns = [*_COLUMNS, *["pass"] * any(task.graded for task in matrix.tasks.values()), "change"]
    signs, least_task = min(matrix.runs, _MOST_SIGNS), min(longest, max(width // 7, 10))
    choices = [(2, 0), (2, 1), *((1, dropped) for dropped in range(len(_DISPENSABLE) + 1))]
    for gap, dropped in choices:
        shown = [name for name in columns if name not in _DISPENSABLE[:dropped]]
        layout = Layout(width, least_task, max(signs, 6) if gap > 1 else signs, shown, gap, arms, (0, 0))
        if (room := width - 2 - sum(layout.arm_width(arm, matrix.baseline) for arm in arms)) >= least_task:
            return layout._replace(task_width=min(longest, room, 40))
    count = max((width - 2 - least_task) // layout.arm_width(arms[0], matrix.baseline), 1)
    cursor = arms.index(selected_arm) if selected_arm in arms else first_arm
    first = max(min(max(first_arm, cursor - count + 1), cursor, len(arms) - count), 0)
    return layout._replace(arms=arms[first : first + count], hidden=(first, max(len(arms) - first - count, 0)))


def _change_style(value: float | None) -> str:
    return "dim" if value is None or abs(value) < 0.1 else "good" if value < 0 else "bad"


def grid_head(grid: Grid, layout: Layout) -> Frame:
    baseline, overall = grid.state.matrix.baseline, grid.overall()
    left, right = layout.hidden
    more = f"{'‹ ' * bool(left)}{left + right} more{' ›' * bool(right)}" * bool(left + right)
    names: Line = ((fit(f"  {more}" if more else "", layout.task_width + 2), "accent"),)
    titles: Line = ((" " * (layout.task_width + 2), ""),)
    for arm in layout.arms:
        (cell, value), room = overall[arm], layout.arm_width(arm, baseline) - cells(layout.divider)
        verdict = (
            "baseline" if arm == baseline and len(overall) > 1 else f"cost {change(value)}" if value is not None else ""
        )
        label: Line = ((one_line(arm), "strong"), (f"  {verdict}" * bool(verdict), _change_style(value)))
        if cell.graded:
            passes = f"  {cell.passed / cell.graded:.0%} pass"
            interval = " ({:.0%}–{:.0%})".format(*wilson(cell.passed, cell.graded)).replace("%–", "–")
            spare = room - cells(arm + verdict) - 2
            label += (
                (passes + interval if len(passes + interval) <= spare else passes * (len(passes) <= spare), "dim"),
            )
        names += ((layout.divider, "rule"), *clipped(label, room))
        heads = [
            fit(_COLUMNS[name].title, _COLUMNS[name].width, True)
            if name in _COLUMNS
            else fit("pass" if name == "pass" else "cost change", _EXTRA_WIDTHS[name], True)
            for name in layout.columns_of(arm, baseline)
        ]
        titles += (
            (layout.divider, "rule"),
            (fit((" " * layout.gap).join([fit("trials" * (layout.signs >= 6), layout.signs), *heads]), room), "dim"),
        )
    return Frame([names, titles])


def _numbers(layout: Layout, columns: list[str], cell: Cell, value: float | None, live: Trial | None) -> Line:
    """The medians of counted trials; until there is one, the running trial's figures so far."""
    pieces = []
    for name in columns:
        if name == "change":
            text, style, width = change(value) if value is not None else "", _change_style(value), _EXTRA_WIDTHS[name]
        elif name == "pass":
            text, width = f"{cell.passed}/{cell.graded}" * bool(cell.graded), _EXTRA_WIDTHS[name]
            style = "dim" if cell.passed == cell.graded else "bad"
        else:
            column, number = _COLUMNS[name], live.measures()[METRICS.index(name)] if live else cell.medians.get(name)
            mark = ("~" if live else "≥" * cell.bound) * (name == "cost_usd")
            text, width = "" if number is None else mark + column.show(number), column.width
            style = "live" if live else "strong" if name == "cost_usd" else ""
        pieces.append((" " * layout.gap + fit(text, width, True), style))
    return tuple(pieces)


def grid_rows(grid: Grid, layout: Layout, tasks: list[str], selected: Trial | None) -> Frame:
    state, frame, baseline = grid.state, Frame(), grid.state.matrix.baseline
    for task in tasks:
        chosen = selected is not None and selected.task == task
        line: Line = (
            ("▌ " if chosen else "  ", "accent"),
            (fit_name(one_line(task), layout.task_width), "strong" * chosen),
        )
        x, row = layout.task_width + 2, grid.row(task)
        targets: list[Target] = []
        for arm in layout.arms:
            trials = state.cells.get((task, arm), [])
            shown, room = _in_sight(trials, layout.signs, selected), layout.arm_width(arm, baseline)
            line += ((layout.divider, "rule"),)
            for offset, trial in enumerate(shown, cells(layout.divider)):
                sign, style = glyph(state, trial)
                line += ((sign, f"{style} reverse" if trial is selected else style),)
                targets.append((x + offset, x + offset + 1, "select", trial.id))
            targets += [(x, x + room, "select", trial.id) for trial in shown[:1]]
            live = None if row[arm].medians else next((trial for trial in trials if trial.status == "running"), None)
            line += ((fit("…" * (len(shown) < len(trials)), layout.signs - len(shown)), "dim"),)
            line += _numbers(layout, layout.columns_of(arm, baseline), row[arm], grid.change(task, arm), live)
            x += room
        targets += [(0, layout.task_width + 2, "select", first[3]) for first in targets[:1]]
        frame.add(on("selected", clipped(line, layout.width)) if chosen else line, targets)
    return frame


def _in_sight(trials: list[Trial], room: int, selected: Trial | None) -> list[Trial]:
    if len(trials) <= room:
        return trials
    places = [index for index, trial in enumerate(trials) if trial is selected]
    focus = next(
        iter(places or (i for i, trial in enumerate(trials) if trial.status in ("running", "queued"))), len(trials)
    )
    first = max(min(focus - room // 2, len(trials) - room + 1), 0)
    return trials[first : first + room - 1]


def mean_row(grid: Grid, layout: Layout) -> Line:
    line: Line = ((f"  {fit('mean', layout.task_width)}", "dim"),)
    for arm in layout.arms:
        numbers = _numbers(layout, layout.columns_of(arm, grid.state.matrix.baseline), *grid.overall()[arm], None)
        line += (
            (layout.divider + " " * layout.signs, "rule"),
            *((text, style if style in ("good", "bad") else "dim") for text, style in numbers),
        )
    return line
