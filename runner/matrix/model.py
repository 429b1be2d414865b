"""The resolved matrix: every default filled in, every path absolute. run.json holds exactly this."""

import random
import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

Permissions = Literal["read-only", "edit", "full"]
MAX_TRIALS = 100_000
VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class Limits(Struct, frozen=True):
    stall_warning: float = 90
    stall: float = 360
    timeout: float = 1800
    setup_timeout: float = 1800
    trial_usd: float = 5
    total_usd: float = 50
    max_turns: int | None = None


class Input(Struct, frozen=True):
    """A file or folder that an arm brings, or a text from the config. The digest names its snapshot."""

    digest: str
    source: str | None = None
    text: str | None = None


class Probe(Struct, frozen=True):
    tool: str
    input: dict[str, Any] = {}
    expect: tuple["Expectation", ...] = ()


class Expectation(Struct, frozen=True):
    text: str
    regex: bool = False


class Arm(Struct, frozen=True):
    name: str
    claude: tuple[str, ...] = ()
    model: str = ""
    effort: str | None = None
    permissions: Permissions = "read-only"
    tools: tuple[str, ...] = ()
    tool_search: bool = False
    setup: str | None = None
    before_each: str | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}
    watch: tuple[str, ...] = ()
    append_system_prompt: str | None = None
    files: dict[str, Input] = {}
    plugin_dirs: tuple[Input, ...] = ()
    allowed_tools: tuple[str, ...] = ()
    env: dict[str, str] = {}
    args: tuple[str, ...] = ()
    version: str | None = None
    probe: Probe | None = None
    same_as: str | None = None


class Repo(Struct, frozen=True):
    slug: str
    url: str | None = None
    path: str | None = None
    ref: str | None = None
    language: str | None = None
    loc_band: str | None = None


class Task(Struct, frozen=True):
    name: str
    repo: str = ""
    arms: tuple[str, ...] = ()
    prompt: str = ""
    follow_ups: tuple[str, ...] = ()
    expect: tuple[Expectation, ...] = ()
    check: str | None = None
    rubric: tuple[str, ...] = ()

    @property
    def graded(self) -> bool:
        return bool(self.expect or self.check or self.rubric)


class Matrix(Struct, frozen=True):
    arms: dict[str, Arm]
    repos: dict[str, Repo]
    tasks: dict[str, Task]
    baseline: str
    config: str = ""
    runs: int = 4
    concurrency: int = 4
    repo_instructions: bool = False
    limits: Limits = Limits()
    judge_model: str = "sonnet"
    stop_when_decided: bool = False

    @property
    def trial_count(self) -> int:
        return self.runs * sum(len(task.arms) for task in self.tasks.values())

    @property
    def brings_instructions(self) -> bool:
        """Whether any arm has files or plugins. All arms then run with the flags that let those in."""
        return any(arm.files or arm.plugin_dirs for arm in self.arms.values())

    def order(self, seed: int) -> Iterator[tuple[str, str, int]]:
        """Task, arm and repetition, in shuffled rounds. A task's arms are neighbours, so any prefix is balanced."""
        for rep in range(1, self.runs + 1):
            shuffle = random.Random(f"{seed}/{rep}").sample
            for task in shuffle(list(self.tasks.values()), len(self.tasks)):
                for arm in shuffle(task.arms, len(task.arms)):
                    yield task.name, arm, rep


def tool_prefix(server: str) -> str:
    """How the CLI begins the names of a server's tools."""
    return "mcp__" + re.sub(r"[^A-Za-z0-9_-]", "_", server)
