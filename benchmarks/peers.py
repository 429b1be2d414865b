"""The tools that we are measured against, each installed on first use into an environment of its own in .tools/."""

import subprocess
import sys

from tests.harness import PROGRAMS, ROOT

_FOLDER = ROOT / ".tools/peers"
_CAN_UNSHARE = PROGRAMS["unshare"] and not subprocess.call(["unshare", "-rn", "true"], stderr=subprocess.DEVNULL)
OFFLINE = [PROGRAMS["unshare"], "-rn"] if _CAN_UNSHARE else []  # a peer gets no network


def from_pypi(requirement, program):
    folder = _FOLDER / requirement
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", requirement], check=True, capture_output=True)
        (folder / "installed").touch()
    return [*OFFLINE, str(folder / "bin" / program)]


def inspect_python():
    return from_pypi("inspect-ai==0.3.299", "python")


def orjson_python():
    return from_pypi("orjson", "python")


def toolong():
    return from_pypi("toolong==1.5.0", "tl")


def ccusage():
    """The Rust program itself, without the Node script that starts it."""
    folder = _FOLDER / "ccusage"
    if not folder.exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, "ccusage@20.0.24"], check=True)
    program = next(folder.glob("node_modules/@ccusage/*/bin/ccusage"))
    program.chmod(0o755)
    return [*OFFLINE, str(program)]
