"""How the user logs in to Claude. Their settings are kept from the agent, so the login in them is carried over."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from runner.errors import UserError
from runner.matrix.model import VARIABLE, Matrix

_LOGIN_SETTINGS = (
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "proxyAuthHelper",
    "forceLoginMethod",
    "forceLoginOrgUUID",
    "modelOverrides",
)
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": "Amazon Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Google Vertex AI",
    "CLAUDE_CODE_USE_FOUNDRY": "Microsoft Foundry",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "Claude on AWS",
}
# Inherited, these would override the config, or carry the user's own session into the trial.
_NOT_INHERITED = (
    "CLAUDECODE",
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CODE_SSE_PORT",
    "CLAUDE_CODE_EFFORT_LEVEL",
    "CLAUDE_CODE_MAX_TURNS",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "CLAUDE_CODE_SIMPLE",
    "CLAUDE_CODE_SAFE_MODE",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD",
    "CLAUDE_CODE_PLUGIN_SEED_DIR",
    "CLAUDE_ENV_FILE",
    "CLAUDE_PROJECT_DIR",
    "MAX_THINKING_TOKENS",
)


@dataclass(frozen=True)
class Login:
    environment: dict[str, str]
    settings: dict[str, Any]
    model: str

    def source(self, arm_environment: Mapping[str, str]) -> str:
        """Which credential will pay, in the CLI's order of precedence. Never its value."""
        variables = {**self.environment, **arm_environment}
        if cloud := cloud_provider(variables):
            return cloud
        candidates = {
            "the token in ANTHROPIC_AUTH_TOKEN": variables.get("ANTHROPIC_AUTH_TOKEN"),
            "the API key in ANTHROPIC_API_KEY": variables.get("ANTHROPIC_API_KEY"),
            "the key from apiKeyHelper": self.settings.get("apiKeyHelper"),
            "the subscription token in CLAUDE_CODE_OAUTH_TOKEN": variables.get("CLAUDE_CODE_OAUTH_TOKEN"),
        }
        source = next((name for name, value in candidates.items() if value), "whichever login claude has stored")
        host = urlsplit(variables.get("ANTHROPIC_BASE_URL", "")).hostname
        return f"{source}, through {host}" if host else source


def cloud_provider(variables: Mapping[str, str]) -> str | None:
    return next((name for key, name in _CLOUDS.items() if variables.get(key, "").lower() in ("1", "true", "yes")), None)


def unset_variables(matrix: Matrix, login: Login) -> list[str]:
    holders = [holder for arm in matrix.arms.values() for holder in ({"env": arm.env}, *arm.mcp_servers.values())]
    values = [value for holder in holders for part in ("env", "headers") for value in holder.get(part, {}).values()]
    needed = {match[1] for value in values for match in VARIABLE.finditer(value) if match[2] is None}
    return sorted(needed - login.environment.keys())


def plain_environment() -> dict[str, str]:
    """Ours, less what would point git at the user's repo from inside a workspace."""
    pointers = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "PWD", "OLDPWD")
    return {name: value for name, value in os.environ.items() if name not in pointers}


def read_login() -> Login:
    path = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json")
    try:
        settings = json.loads(path.read_bytes().strip() or b"{}")
        environment = plain_environment() | {name: str(value) for name, value in (settings.get("env") or {}).items()}
    except (FileNotFoundError, NotADirectoryError):
        settings, environment = {}, plain_environment()
    except (OSError, ValueError, AttributeError) as error:
        raise UserError(f"cannot read your Claude settings in {path}, which may say how you log in: {error}") from None
    return Login(
        {name: value for name, value in environment.items() if name not in _NOT_INHERITED},
        {key: settings[key] for key in _LOGIN_SETTINGS if key in settings},
        environment.get("ANTHROPIC_MODEL") or str(settings.get("model") or "sonnet"),
    )
