"""Secrets that were typed into a config. The run folder holds a numbered blank in place of each."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import msgspec
from msgspec.structs import replace

from runner.matrix.model import VARIABLE, Matrix

_NAME = (
    r"key|token(?!s)|secret|passw|passphrase|_pwd|auth(?!or(?!iz))|credential|cookie|dsn"
    r"|(?<![a-z])(?:pat|pass)(?![a-z])"
)
SECRET_NAME = re.compile(_NAME, re.IGNORECASE)
_INSIDE_TEXT = re.compile(
    r"://(?!git@)([^/@\s]{4,})@"  # user and password in a URL
    rf"|(?:{_NAME})[\w-]{{0,40}}[=:] ?['\"]?(?:Bearer |Basic )?([^\s&'\"$]{{4,}})"
    rf"|--[\w-]{{0,40}}(?:{_NAME}) ['\"]?([^\s'\"$-][^\s'\"]{{3,}})"
    r"|\b((?:sk|pk|rk|xox.|gh[opsur]|glpat|github_pat|hf|npm)[-_][\w-]{8,})",
    re.IGNORECASE,
)
_OPAQUE = re.compile(r"(?=.*\d)(?!claude-|/)[\w+/=.-]{20,}")
BLANK = re.compile(r"<secret (\d+)>")
_ARM_FIELDS = ("env", "mcp_servers", "args", "setup", "before_each", "version", "files")
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_SHORTEST = 4


def find_secrets(matrix: Matrix, variables: Mapping[str, str] | None = None) -> list[str]:
    """Values that are, by their name, place or shape, secret. With `variables`, also what ${NAME} stands for."""
    found: list[str] = []
    for arm in matrix.arms.values():
        for holder in [{"env": arm.env, "args": arm.args}, *arm.mcp_servers.values()]:
            for part in ("env", "headers"):
                for name, value in holder.get(part, {}).items():
                    if references := VARIABLE.findall(value):
                        found += [variables.get(key, "") for key, _ in references if variables]
                    elif (
                        (part == "headers" and name.lower() not in _PLAIN_HEADERS)
                        or SECRET_NAME.search(name)
                        or _OPAQUE.fullmatch(value)
                    ):
                        found.append(value)
            for flag, value in pairwise(holder.get("args", ())):
                if flag.startswith("-") and SECRET_NAME.search(flag) and not value.startswith(("-", "$")):
                    found.append(value)
            found += filter(_OPAQUE.fullmatch, holder.get("url", "").partition("?")[0].split("/")[3:])
        for item in arm.files.values():  # often prose, in which a word after "key:" is just a word
            found += [value for value in _secrets_inside(item.text or "") if re.fullmatch(r"(?=.*\d).{8,}", value)]

    def search(text: str) -> str:
        found.extend(_secrets_inside(text))
        return text

    _map_texts(replace(matrix, arms={name: replace(arm, files={}) for name, arm in matrix.arms.items()}), search)
    return [value for value in dict.fromkeys(found) if len(value) >= _SHORTEST and value not in ("true", "false")]


def _secrets_inside(text: str) -> Iterator[str]:
    for match in _INSIDE_TEXT.finditer(text):
        if "${" not in (value := match[match.lastindex or 0]):
            yield value


def masker(secrets: list[str]) -> Callable[[str], str]:
    if not secrets:
        return str
    pattern = re.compile("|".join(map(re.escape, sorted(secrets, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: f"<secret {secrets.index(match[0]) + 1}>", text)


def masked(matrix: Matrix, secrets: list[str]) -> Matrix:
    return _map_texts(matrix, masker(secrets))


def unmasked(matrix: Matrix, secrets: list[str]) -> Matrix:
    """Raises IndexError for a blank that `secrets` cannot fill."""
    return _map_texts(matrix, lambda text: BLANK.sub(lambda match: secrets[int(match[1]) - 1], text))


def _map_texts(matrix: Matrix, change: Callable[[str], str]) -> Matrix:
    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item if key == "digest" else walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return change(value) if isinstance(value, str) else value

    plain = msgspec.to_builtins(matrix)
    for section, keys in (("arms", _ARM_FIELDS), ("repos", ("url",)), ("tasks", ("check",))):
        for entry in plain[section].values():
            entry.update({key: walk(entry[key]) for key in keys})
    return msgspec.convert(plain, Matrix)
