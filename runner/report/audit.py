"""Did a trial run as its arm declares? The runner asks while it runs; other harnesses' logs are asked when read."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import PurePosixPath

from runner.matrix.model import Arm, Matrix, tool_prefix
from runner.record.folder import cli_version_fact
from runner.record.journal import Finding
from runner.stream.figures import Init, Summary, ToolUse
from runner.stream.tally import Reach
from runner.text import listing, one_line, plural

Findings = tuple[Finding, ...]
_FAMILIES = ("sonnet", "opus", "haiku", "fable")
_POWERFUL_TOOLS = {"Bash", "Edit", "Write", "NotebookEdit", "Read", "Grep", "Glob", "Task", "WebFetch", "WebSearch"}
# Programs that run another, named after them.
_LAUNCHER = re.compile(
    r"(python|node|ruby|java|deno|bun|npx|bunx|pnpm|uvx?|pipx|docker|env|xargs|sudo|timeout|exec|[bdz]?a?sh)[\d.]*"
)
_LAUNCHER_WORDS = ("run", "exec", "dlx", "tool")
_SHELL_KEYWORDS = ("do", "then", "else", "if", "time", "!", "{")
_EXCLUDING = re.compile(r"-(not|prune|v|I|-exclude|-exclude-dir|-ignore|-invert-match)|!")


def watched(patterns: Iterable[str], tools: Iterable[str]) -> list[str]:
    patterns = tuple(patterns)
    return [tool for tool in tools if _is_watched(patterns, tool)]


@lru_cache(maxsize=4096)
def _is_watched(patterns: tuple[str, ...], tool: str) -> bool:
    names = ("Task", "Agent") if tool in ("Task", "Agent") else (tool,)
    return any(fnmatchcase(name, glob) or name.startswith(f"{glob}__") for glob in patterns for name in names)


@cache
def same_model(declared: str, answered: str) -> bool:
    declared, answered = declared.lower().removesuffix("[1m]"), answered.lower().removesuffix("[1m]")
    if not declared or not answered or declared.startswith("arn:"):
        return True
    if declared in _FAMILIES:
        return declared in answered
    if declared in ("default", "best", "opusplan"):
        return "claude" in answered
    cores = [re.search(r"claude-[a-z0-9.-]+", name) for name in (declared, answered)]
    if cores[0] and cores[1]:  # dates, regions and providers' suffixes aside
        one, other = (re.sub(r"(-0|-\d{8}|-v\d+|-latest)+$", "", core[0].replace(".", "-")) for core in cores if core)
        return one == other
    return declared.rpartition("/")[2] in answered


class Auditor:
    def __init__(self, matrix: Matrix, facts: Mapping[str, str] | None = None, workspaces: str = "") -> None:
        """`workspaces` is the folder that holds those of all arms."""
        self._facts, self._workspaces = facts or {}, workspaces
        names = {name: _tool_names(arm) for name, arm in matrix.arms.items()}
        everyones = set().union(*names.values())
        self._others = {name: sorted(everyones - own) for name, own in names.items()}
        self._servers = {server for arm in matrix.arms.values() for server in arm.mcp_servers}

    def __call__(self, arm: Arm, summary: Summary, reach: list[Reach]) -> Findings:
        setup = self.setup(arm, summary.init, summary.models, summary.tools)
        return self.conduct(arm, reach) + setup + self.outcome(arm, summary)

    def setup(
        self, arm: Arm, init: Init | None, models: tuple[str, ...], used: Mapping[str, ToolUse] | None = None
    ) -> Findings:
        if init is None:
            return ()
        found = []
        for server in arm.mcp_servers:
            if (status := init.servers.get(server, "absent")) != "connected":
                calls = [used[tool] for tool in watched([tool_prefix(server)], used)] if used else []
                if not any(
                    use.calls > use.errors for use in calls
                ):  # one that was slow to start may have come after all
                    found.append(Finding("mcp_not_connected", f"{server} is {status}"))
        declared = arm.model or init.model
        if wrong := [model for model in models if not same_model(declared, model)]:
            found.append(Finding("model_mismatch", f"{listing(wrong)} answered, not {declared}"))
        if differences := self._tool_differences(arm, init):
            found.append(Finding("tools_mismatch", "; ".join(differences)))
        if (
            arm.claude
            and len(init.plugins) != len(arm.plugin_dirs)
            and not any("--plugin" in word for word in arm.args)
        ):
            loaded = listing(list(init.plugins)) or "none"
            found.append(
                Finding("plugins_mismatch", f"{plural(len(arm.plugin_dirs), 'plugin')} declared; loaded: {loaded}")
            )
        if init.version and (version := self._facts.get(cli_version_fact(arm.name))) and version != init.version:
            found.append(Finding("version_mismatch", f"{init.version} ran, not {version}"))
        return tuple(found)

    def _tool_differences(self, arm: Arm, init: Init) -> list[str]:
        strangers = init.servers.keys() - arm.mcp_servers.keys()
        if not arm.claude:  # another harness's log declares nothing, but another arm's server is out of place
            return [f"it has the server {name} of another arm" for name in sorted(strangers & self._servers)]
        offered = {"Task" if tool == "Agent" else tool for tool in init.tools}
        withheld = any(word.lower().replace("-", "").startswith("disallowedtools") for word in arm.args)
        missing = set() if withheld else set(arm.tools) - offered - {"ToolSearch", "Skill"}
        return [
            *(f"{tool} is missing" for tool in sorted(missing)),
            *(f"{tool} is not declared" for tool in sorted((offered & _POWERFUL_TOOLS) - set(arm.tools))),
            *(f"the server {name} is not declared" for name in sorted(strangers)),
        ]

    def outcome(self, arm: Arm, summary: Summary) -> Findings:
        """What can be said only at the end."""
        if summary.status == "done" and summary.init and not summary.figures.turns and not summary.figures.tokens.total:
            return (Finding("no_request", "a prompt that starts with a built-in /command never reaches the model"),)
        uses = [summary.tools[tool] for tool in watched(map(tool_prefix, arm.mcp_servers), summary.tools)]
        calls, denied = sum(use.calls for use in uses), sum(use.denied for use in uses)
        if calls and denied == calls:
            return (Finding("tools_denied", f"{plural(calls, 'call')}, all denied"),)
        if calls and summary.status == "done" and sum(use.errors for use in uses) == calls:
            return (Finding("tools_failing", f"{plural(calls, 'call')}, all failed"),)
        return ()

    def conduct(self, arm: Arm, reach: list[Reach], own_workspace: str = "") -> Findings:
        evidence: dict[bool, str] = {}
        for tool, text, worked in reach:
            trespass = self._workspaces and re.search(
                rf"{re.escape(self._workspaces)}/\w", text.replace(own_workspace, "")
            )
            names = [name for name in self._others[arm.name] if name in text]
            if trespass or (names and _reaches(tool, text, names)):
                evidence.setdefault(worked, f"{tool} {one_line(text, 200)}")
        if True in evidence:
            return (Finding("contaminated", evidence[True]),)
        return (Finding("contamination_attempt", evidence[False]),) if evidence else ()


def _tool_names(arm: Arm) -> set[str]:
    """What an arm's tools are called on a command line, and (after a dot) as an index folder."""
    names = set(arm.mcp_servers)
    for server in arm.mcp_servers.values():
        if server.get("command"):
            names.add(_program([server["command"], *server.get("args", ())]))
    return {name for name in names if len(name) > 2 and name not in ("git", "make", "cargo", "npm", "server")}


def _program(words: list[str]) -> str:
    for word in words:
        name = re.sub(r"(?<=.)@[^/]*$", "", word).rpartition("/")[2]
        wrapper = _LAUNCHER.fullmatch(name) or word in _LAUNCHER_WORDS + _SHELL_KEYWORDS
        if not (wrapper or word.startswith("-") or "=" in word or re.fullmatch(r"\d+[smh]?", word)):
            return name
    return ""


def _commands(script: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(script[:20_000].replace("\n", " ; ").replace("`", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = script.split()
    command: list[str] = []
    for word in [*words, ";"]:
        if word.strip(";&|()"):
            command.append(word)
        elif command:
            yield command
            command = []


def _reaches(tool: str, text: str, names: list[str]) -> bool:
    folders = {f".{name}" for name in names}
    if tool != "Bash":
        return bool(folders & set(PurePosixPath(text).parts))
    for command in _commands(text):
        if "-c" in command[:-1] and command[0].endswith("sh"):
            if _reaches(tool, command[command.index("-c") + 1], names):
                return True
        elif _program(command) in names or (
            # Naming an index in order to leave it out of a search, or as the text searched for, is not reading it.
            not any(map(_EXCLUDING.fullmatch, command))
            and any(folders & set(PurePosixPath(word).parts[:-1]) for word in command if word[:1] not in "-!")
        ):
            return True
    return False
