"""Did a trial run as its arm declares? The runner asks while it runs; other harnesses' logs are asked when read."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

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
# Folders that repos have for reasons of their own, whatever a server is called.
_ORDINARY_FOLDERS = ("github", "gitlab", "vscode", "idea", "storybook", "circleci", "devcontainer", "docker", "claude")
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
        for name, arm in matrix.arms.items():
            if name != matrix.baseline:  # an arm can be given the same tool as a command
                names[name] |= _allowed_programs(arm) | _words(arm.setup, arm.before_each, arm.append_system_prompt)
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
                # One that was slow to start may have come after all.
                if not any(use.calls > use.errors for use in calls):
                    found.append(Finding("mcp_not_connected", f"{server}: {status}"))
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
        errors, misuses = sum(use.errors for use in uses), sum(use.misuses for use in uses)
        if summary.status == "done" and misuses < errors == calls:
            return (Finding("tools_failing", f"{plural(calls, 'call')}, all failed"),)
        return ()

    def conduct(self, arm: Arm, reach: list[Reach], home: Path | None = None, cwd: Path | None = None) -> Findings:
        """`home` holds the trial's own workspace, `cwd`, for as long as that can be looked at."""
        evidence: dict[bool, str] = {}
        for tool, text, worked in reach:
            trespass = self._workspaces and re.search(
                rf"{re.escape(self._workspaces)}/\w", text.replace(str(home or ""), "")
            )
            names = [name for name in self._others[arm.name] if name in text]
            for index in [None] if trespass else _reached(tool, text, names) if names else ():
                # Behind a pipe, a command that finds no index still exits 0.
                there = not (cwd and index) or os.path.exists(cwd / index)
                evidence.setdefault(worked and there, f"{tool} {one_line(text, 200)}")
        if True in evidence:
            return (Finding("contaminated", evidence[True]),)
        return (Finding("contamination_attempt", evidence[False]),) if evidence else ()


def _tool_names(arm: Arm) -> set[str]:
    """What an arm's tools are called on a command line, and (after a dot) as an index folder."""
    names = set(arm.mcp_servers)
    for server in arm.mcp_servers.values():
        if server.get("command"):
            names.add(_program([server["command"], *server.get("args", ())]))
    names |= _allowed_programs(arm) & _words(arm.setup, arm.before_each)
    return {name for name in names if len(name) > 2 and name not in ("git", "make", "cargo", "npm", "server")}


def _allowed_programs(arm: Arm) -> set[str]:
    return {_program(re.split(r"[\s:)]", rule[5:])) for rule in arm.allowed_tools if rule.startswith("Bash(")}


def _words(*texts: str | None) -> set[str]:
    return {word for text in texts for word in re.findall(r"[\w-]+", text or "")}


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


def _reached(tool: str, text: str, names: list[str]) -> Iterator[PurePosixPath | None]:
    """The index folders of those tools that a call reads, and None for each time that it runs one of them."""
    folders = {f".{name}" for name in names if name not in _ORDINARY_FOLDERS}
    paths, cwd = ([] if tool == "Bash" else [PurePosixPath(text, "any")]), PurePosixPath()
    for command in _commands(text) if tool == "Bash" else ():
        if "-c" in command[:-1] and command[0].endswith("sh"):
            yield from _reached(tool, command[command.index("-c") + 1], names)
        elif _program(command) in names:
            yield None
        elif command[0] == "cd":
            cwd /= command[-1]
        elif not any(map(_EXCLUDING.fullmatch, command)):  # to name an index in order to skip it is not to read it
            paths += [cwd / word for word in command if word[:1] not in "-!"]
    yield from (folder for path in paths for folder in path.parents if folder.name in folders)
