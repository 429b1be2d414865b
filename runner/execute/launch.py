"""The command line and environment of one `claude` process."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.execute.login import Login
from runner.execute.store import snapshot_path
from runner.matrix.model import VARIABLE, Arm, Matrix, tool_prefix

_ISOLATION = {
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "1",
    "DISABLE_AUTOUPDATER": "1",
}
_ANCESTORS_INSTRUCTIONS = ("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".claude/CLAUDE.md", ".claude/rules/**")
_FORWARDS_SUBAGENT_TEXT = (2, 1, 358)  # the oldest version known to have the flag
_PROVIDER_VARIABLE = re.compile(
    r"ANTHROPIC_(?!DEFAULT_\w+_MODEL$)|CLAUDE_CODE_(USE_|SKIP_\w+_AUTH|OAUTH|API_KEY|CLIENT_|SESSION_|REMOTE|HOST_)"
    r"|CLAUDE_SECURESTORAGE|CLAUDE_CODE_\w*PROXY|CLAUDE_CODE_ENABLE_TELEMETRY|OTEL_"
)
DUMMY_KEY = "rehearsal-dummy-key"


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: Path


@dataclass(frozen=True)
class Site:
    """Where the process runs, where its config files go, and what each {place} stands for."""

    workspace: Path
    private: Path
    places: Mapping[str, str]


def expand(text: str, places: Mapping[str, str], variables: Mapping[str, str] | None = None) -> str:
    """Fills in each {place}, and with `variables` each ${NAME} and ${NAME:-default}."""
    text = re.sub(r"(?<!\$)\{(\w+)\}", lambda match: places.get(match[1], match[0]), text)
    if variables is None:
        return text
    return VARIABLE.sub(lambda match: variables.get(match[1]) or match[2] or "", text)


def allow_rules(arm: Arm) -> list[str]:
    """Read and Bash are not named: a rule for them would lift the CLI's own bounds on both."""
    built_in = {"read-only": [], "edit": ["Edit(./**)"], "full": list(arm.tools)}[arm.permissions]
    return [*map(tool_prefix, arm.mcp_servers), *built_in, *arm.allowed_tools]


def launch(
    arm: Arm, matrix: Matrix, site: Site, login: Login, version: str, budget_usd: float, rehearsal_url: str = ""
) -> Launch:
    skills = matrix.brings_instructions
    env = login.environment | _ISOLATION | {"ENABLE_TOOL_SEARCH": str(arm.tool_search).lower()}
    env |= {name: expand(value, site.places, login.environment) for name, value in arm.env.items()}
    excludes = [
        f"{_glob_escaped(folder)}/{name}" for folder in site.workspace.parents for name in _ANCESTORS_INSTRUCTIONS
    ]
    settings = {"claudeMdExcludes": excludes, "autoMemoryEnabled": False, **login.settings}
    if rehearsal_url:
        env, settings = _cut_off(env, rehearsal_url, site.private), settings | dict.fromkeys(login.settings)

    def written(name: str, content: str) -> str:
        (site.private / name).write_text(content, encoding="utf-8")
        return str(site.private / name)

    options: list[tuple[str, Any]] = [
        ("--output-format", "stream-json"),
        ("--input-format", "stream-json"),
        ("--verbose", True),
        ("--include-partial-messages", True),
        ("--forward-subagent-text", tuple(map(int, re.findall(r"\d+", version)[:3])) >= _FORWARDS_SUBAGENT_TEXT),
        ("--model", arm.model),
        ("--effort", arm.effort),
        ("--max-turns", matrix.limits.max_turns),
        ("--max-budget-usd", f"{max(budget_usd, 1e-6):.6f}".rstrip("0").rstrip(".")),
        ("--setting-sources", "project" if skills or matrix.repo_instructions else ""),
        ("--settings", written("settings.json", json.dumps({k: v for k, v in settings.items() if v is not None}))),
        ("--disable-slash-commands", not skills),
        ("--no-session-persistence", True),
        ("--strict-mcp-config", True),
        # ${NAME} stays in the file; the CLI reads it from its environment.
        ("--mcp-config", written("mcp.json", json.dumps({"mcpServers": with_places(arm.mcp_servers, site.places)}))),
        ("--tools", ",".join(dict.fromkeys([*arm.tools, *["Skill"] * skills]))),
        *[("--allowedTools", rule) for rule in allow_rules(arm)],
        *[("--plugin-dir", snapshot_path(plugin)) for plugin in arm.plugin_dirs],
        ("--append-system-prompt-file", arm.append_system_prompt and written("prompt.txt", arm.append_system_prompt)),
        ("--permission-mode", "dontAsk"),
    ]
    argv = [*arm.claude, "-p"]
    for flag, value in options:
        argv += [] if value is None or value is False else [flag] if value is True else [flag, str(value)]
    return Launch(argv + [expand(word, site.places) for word in arm.args], env, site.workspace)


def with_places(value: Any, places: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: with_places(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [with_places(item, places) for item in value]
    return expand(value, places) if isinstance(value, str) else value


def _cut_off(env: dict[str, str], url: str, private: Path) -> dict[str, str]:
    """No stored login, key, gateway, cloud or proxy of the user's is within reach of a rehearsal."""
    direct = ",".join(filter(None, ["127.0.0.1", env.get("no_proxy"), env.get("NO_PROXY")]))
    return {name: value for name, value in env.items() if not _PROVIDER_VARIABLE.match(name)} | {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "CLAUDE_CONFIG_DIR": str(private / "config"),
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",  # no settings file, not even a managed one, may redirect it
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "NO_PROXY": direct,
        "no_proxy": direct,
    }


def _glob_escaped(folder: Path) -> str:
    return re.sub(r"[*?\[\]{}()!+@|]", "?", str(folder).rstrip("/"))
