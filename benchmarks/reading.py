"""`report`, `status` and `--help`, on logs of 50 kB each."""

import os
import shutil

from benchmarks import peers
from benchmarks.timing import against, medians
from tests.harness import COMMAND, sealed_environment
from tests.synthetic import write_log, write_run

LOOP = """
import orjson, os, sys
for folder, _, names in os.walk(sys.argv[1]):
    for name in names:
        with open(f"{folder}/{name}", "rb") as file:
            for line in file:
                orjson.loads(line)
"""


def write_logs(folder, count):
    for number in range(count):
        arm = ("without", "with")[number % 2]
        path = folder / f"task-{number // 40}/{arm}-r{number // 2 % 20 + 1}.jsonl"
        write_log(path, name=str(number), servers=["graph"] * (arm == "with"))
    return sum(path.stat().st_size for path in folder.rglob("*.jsonl"))


def measure(root):
    env, logs = sealed_environment(root) | {"CLAUDE_CONFIG_DIR": str(root / "claude")}, root / "claude/projects"
    ours, their_help = medians(env, [COMMAND, "--help"], [*peers.toolong(), "--help"], rounds=21)
    yield "--help", against(ours, their_help, "toolong")
    for count in (1000, 10_000):
        size = f"{count:,} logs, {write_logs(logs, count) / 1e6:.0f} MB"
        run = write_run(root / "run", tasks=count // 40, runs=20).path
        os.sync()
        foreign, own, loop, totals = medians(
            env,
            [COMMAND, "report", logs],
            [COMMAND, "report", run],
            [*peers.orjson_python(), "-c", LOOP, logs],
            [*peers.ccusage(), "claude", "daily", "--offline", "--json"],
        )
        yield f"report on {size}", against(foreign, loop, "an orjson loop")
        yield "report on a finished run of that size", against(own, totals, "ccusage")
        shutil.rmtree(run)
    for tasks, runs in ((7, 4), (70, 4), (250, 20)):
        run = write_run(root / f"run-{tasks}", tasks=tasks, runs=runs).path
        ours, theirs = medians(env, [COMMAND, "status", run], [*peers.toolong(), "--help"], rounds=11)
        yield f"status, {tasks * runs * 2:,} trials", against(ours, theirs, "toolong --help")
