"""The config that `init` writes."""

import re
from pathlib import Path

from runner.errors import UserError

_TEMPLATE = """\
# `agentbench-tui check` proves the arms at no cost; `agentbench-tui run` starts the matrix.
model: sonnet
runs: 4          # repetitions per cell
concurrency: 4
limits: {{trial_usd: 2, total_usd: 10}}

arms:            # the first is the baseline
  without: {{}}
  with:          # replace this with what you want to test
    append_system_prompt: Search before you read, and read only the lines you need.
    # setup: codegraph init -i
    # mcp_servers:
    #   codegraph:
    #     command: codegraph
    #     args: [serve, --mcp, --path, "{{workspace}}"]
    # files: {{CLAUDE.md: path/to/CLAUDE.md}}

repos:
  - slug: {slug}
    path: .      # the committed files; or url: and ref:
    prompt: Trace one typical request or command through this code base, naming each file and function.
    # expect: [a text that a right answer contains]
"""


def write_starter(folder: Path) -> Path:
    path = folder / "repos.yaml"
    slug = re.sub(r"[^\w-]+", "-", folder.resolve().name)[:24].strip("-")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(_TEMPLATE.format(slug=slug if slug not in ("", "null") else "repo"))
    except FileExistsError:
        raise UserError(f"{path} exists already, and was left as it is") from None
    return path
