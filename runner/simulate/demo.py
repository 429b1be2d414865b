"""The demo's matrix: questions about packages of Python's own library, which every machine has."""

import shutil
import sys
import sysconfig
from pathlib import Path

from msgspec.structs import replace

from runner.matrix.model import Arm, Expectation, Limits, Matrix, Repo, Task

_QUESTIONS = {
    "asyncio": "How does a task get from `create_task` through `call_soon` to `_run_once`?",
    "email": "How do `parsestr` and `_parsegen` build a `Message`?",
    "http": "What happens between `putrequest`, `endheaders` and `getresponse`?",
    "logging": "How does a record travel from `makeRecord` through `callHandlers` to `emit`?",
    "unittest": "How do `loadTestsFromModule`, `addTest` and `_callTestMethod` run a test?",
}
_MISHAPS = {"STUCK": "http/without/1", "RETRY": "email/hint/1", "SUBAGENT": "asyncio/without/1"}


def demo_matrix(folder: Path, speed: float = 1) -> Matrix:
    """Copies the packages' sources into `folder`."""
    library = Path(sysconfig.get_path("stdlib"))
    for package in _QUESTIONS:
        unwanted = shutil.ignore_patterns("__pycache__", "test")
        shutil.copytree(library / package, folder / package, ignore=unwanted, copy_function=_copy, dirs_exist_ok=True)
    env = {f"AGENTBENCH_DEMO_{name}": value for name, value in (_MISHAPS | {"SPEED": str(speed)}).items()}
    agent = (sys.executable, "-P", "-m", "runner.simulate.agent")
    plain = Arm("without", agent, "sonnet", tools=("Read", "Grep", "Glob", "Bash", "Task"), env=env)
    arms = [
        plain,
        replace(plain, name="index", mcp_servers={"index": {"command": "simulated"}}, watch=("mcp__index__*",)),
        replace(plain, name="hint", append_system_prompt="Read only the lines you need."),
    ]
    names = tuple(arm.name for arm in arms)
    return Matrix(
        arms=dict(zip(names, arms, strict=True)),
        repos={name: Repo(name, path=str(folder / name), language="Python") for name in _QUESTIONS},
        tasks={
            name: Task(name, name, names, question, expect=tuple(map(Expectation, question.split("`")[1::2])))
            for name, question in _QUESTIONS.items()
        },
        baseline="without",
        config=str(folder / "repos.yaml"),
        runs=3,
        concurrency=7,
        limits=Limits(stall_warning=max(7 / speed, 3), stall=max(35 / speed, 6), total_usd=10, trial_usd=1),
    )


def _copy(source: str, target: str) -> None:
    if not Path(target).exists():
        shutil.copyfile(source, target)
