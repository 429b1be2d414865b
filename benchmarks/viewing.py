"""First paint and seeks, in a pseudo-terminal."""

import random
import statistics
import sys
import time

from benchmarks.timing import Pty, against, p95
from tests.harness import COMMAND, sealed_environment
from tests.synthetic import write_run

EMPTY = """
from textual.app import App
from textual.widgets import Static
class Empty(App):
    def compose(self):
        yield Static("task-000")
Empty().run()
"""
SIZES = {
    "56 trials": {"tasks": 7, "runs": 4, "calls": 20, "chars": 4000},
    "1,000 trials": {"tasks": 125, "runs": 4, "calls": 100, "chars": 4000, "concurrency": 16},
    "10,000 trials": {"tasks": 250, "runs": 20, "calls": 20, "concurrency": 64},
}


def first_paint(command, env):
    with Pty(command, env) as terminal:
        return terminal.wait_for("task-000") - terminal.began


def seeks(run, env):
    chance, taken, before = random.Random(1), [], 0
    with Pty([COMMAND, "replay", run], env) as terminal:
        terminal.wait_for("task-000")
        terminal.reaction(" ", "paused")
        while len(taken) < 100:
            if abs((column := chance.randrange(20, 125)) - before) > 2:
                terminal.drain(0.15)
                taken.append(terminal.reaction(terminal.click(before := column, 47), r"paused.*●"))
    return taken


def measure(root):
    env = sealed_environment(root)
    for name, options in SIZES.items():
        run = write_run(root / name, **options).path
        size = f"{name}, {sum(log.stat().st_size for log in run.rglob('attempt-1.jsonl')) / 1e6:,.0f} MB"
        time.sleep(2)
        commands = ([sys.executable, "-c", EMPTY], [COMMAND, "attach", run], [COMMAND, "replay", run])
        rounds = [[first_paint(command, env) for command in commands] for _ in range(9)]
        empty, attach, replay = map(statistics.median, zip(*rounds, strict=True))
        yield f"first paint of attach, {size}", against(attach, empty, "an empty app")
        yield "first paint of replay", against(replay, empty, "an empty app")
        taken = seeks(run, env)
        yield "a click on the scrubber → paint", f"median {statistics.median(taken) * 1000:.0f} ms, {p95(taken)}"
