"""A document as GitHub-flavoured Markdown, to paste into a README."""

import re
from collections.abc import Iterable

from runner.report.document import Block, Table
from runner.text import one_line

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|^[#+=-]|(?<=\w):(?=//)|(?<=www)\.")
_FORMS = {"title": "## {}", "heading": "### {}", "lead": "**{}**", "warning": "> {}", "note": "{}"}


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", one_line(text, 10_000))


def markdown(blocks: Iterable[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            rule = ["--:" if right else "---" for right in block.right]
            rows = [list(map(_escaped, block.columns)), rule, *(list(map(_escaped, row)) for row in block.rows)]
            parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        else:
            parts.append(_FORMS[block.kind].format(_escaped(block.text)))
    return "\n\n".join(parts) + "\n"
