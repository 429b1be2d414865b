"""Files and folders that an arm brings."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from runner.errors import UserError
from runner.matrix.model import Input


def files_under(source: Path) -> Iterator[Path]:
    if source.is_file():
        yield source
    for folder, folders, names in os.walk(source, followlinks=True):
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())


def input_from_path(source: Path) -> Input:
    digest = hashlib.sha256()
    try:
        for path in files_under(source):
            with path.open("rb") as file:
                digest.update(os.fsencode(path.relative_to(source)) + hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from None
    return Input(digest.hexdigest()[:16], source=str(source))


def input_from_text(text: str) -> Input:
    return Input(hashlib.sha256(b"." + hashlib.sha256(text.encode()).digest()).hexdigest()[:16], text=text)
