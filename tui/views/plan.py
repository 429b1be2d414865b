"""A run before it starts: its plan, who pays, and what the rehearsal showed."""

import textwrap

from runner.execute.login import read_login
from runner.matrix.model import Arm, Matrix
from runner.matrix.secrets import find_secrets, masked
from runner.record.journal import Rehearsed
from runner.report.document import Block, Table, Text
from runner.report.forecast import from_earlier_runs
from runner.report.terminal import terminal_lines
from runner.text import Line, amount, budget, elapsed, listing, money, one_line, plural


def _what_it_adds(arm: Arm) -> str:
    parts = {
        f"same as {arm.same_as}": arm.same_as,
        f"MCP {listing(list(arm.mcp_servers))}": arm.mcp_servers,
        "a system prompt": arm.append_system_prompt,
        f"files {listing(list(arm.files))}": arm.files,
        plural(len(arm.plugin_dirs), "plugin"): arm.plugin_dirs,
        f"env {listing(list(arm.env))}": arm.env,
        f"args {' '.join(arm.args)}": arm.args,
        f"setup `{arm.setup}`": arm.setup,
        f"before_each `{arm.before_each}`": arm.before_each,
    }
    return ", ".join(text for text, present in parts.items() if present) or "nothing"


def plan_summary(matrix: Matrix) -> str:
    shape = f"{plural(len(matrix.tasks), 'task')} × {plural(len(matrix.arms), 'arm')} × {plural(matrix.runs, 'run')}"
    limits = f"{budget(matrix.limits.total_usd)} in all and {budget(matrix.limits.trial_usd)} a trial"
    return f"{plural(matrix.trial_count, 'trial')} ({shape}), {matrix.concurrency} at once. The budget is {limits}."


def plan_lines(matrix: Matrix, width: int) -> list[Line]:
    shown = masked(matrix, find_secrets(matrix))
    earlier = from_earlier_runs(shown)
    arms = [
        [name + " (baseline)" * (name == matrix.baseline), arm.model, arm.permissions, _what_it_adds(arm)]
        for name, arm in shown.arms.items()
    ]
    tasks = [
        [
            task.name,
            shown.repos[task.repo].ref or "HEAD",
            *(
                ""
                if arm not in task.arms
                else f"{matrix.runs}"
                + (f" × {money(known.usd, False)}" if (known := earlier.get((task.name, arm))) else "")
                for arm in matrix.arms
            ),
            task.prompt,
        ]
        for task in shown.tasks.values()
    ]
    blocks: list[Block] = [
        Text("title", plan_summary(matrix)),
        Text("note", "No earlier run under ./runs has these cells, so there is no estimate."),
    ]
    if earlier:
        scale = matrix.trial_count / len(earlier)
        usd, seconds = (sum(column) * scale for column in zip(*earlier.values(), strict=True))
        known_cells = f"{len(earlier)} of its {plural(matrix.trial_count // matrix.runs, 'cell')}"
        time = elapsed(seconds / min(matrix.concurrency, matrix.trial_count))
        blocks[1] = Text(
            "warning" if usd > matrix.limits.total_usd else "note",
            f"Estimate: {money(usd, False)} and {time}, from earlier runs of {known_cells}.",
        )
    tables = [
        Table(["arm", "model", "permissions", "adds"], arms, [False] * 4, 1),
        Table(["task", "ref", *matrix.arms, "prompt"], tasks, [False, False, *[True] * len(matrix.arms), False], 1),
    ]
    lines = [*terminal_lines(blocks, width), *credential_lines(matrix)]
    return lines + [line for table in tables for line in [(), *terminal_lines([table], width)]]


def credential_lines(matrix: Matrix) -> list[Line]:
    login, payers = read_login(), dict[str, list[str]]()
    for name, arm in matrix.arms.items():
        payers.setdefault(login.source(arm.env), []).append(name)
    return [
        ((f"{listing(arms) if len(payers) > 1 else 'The run'} will bill {source}.", "strong"),)
        for source, arms in payers.items()
    ]


def rehearsal_lines(verdict: Rehearsed, width: int) -> list[Line]:
    lines: list[Line] = []
    for view in verdict.arms:
        broken = any(error.startswith(f"{view.arm}: ") for error in verdict.errors)
        lines.append(
            ((f"{'✗' if broken else '✓'} {view.arm}", "bad" if broken else "good"), (f"  in {view.task}", "dim"))
        )
        facts = {
            "model": view.model,
            "servers": ", ".join(f"{name} ({status})" for name, status in view.servers.items()),
            "offered": ", ".join(view.tools),
            "allowed": ", ".join(["reading in the workspace", *view.allowed]) * bool(view.model),
            "request": f"{amount(view.request_chars)} characters" * bool(view.model),
            "probe": view.probe,
        }
        for label, text in [*facts.items(), *(("differs", difference) for difference in view.added)]:
            for row, part in enumerate(textwrap.wrap(one_line(text, 5000), width - 12)):
                lines.append(((f"  {label * (not row):<9}", "dim"), (part, "")))
        lines.append(())
    return lines
