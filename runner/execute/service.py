"""The calls that both the commands and the UI make to begin, extend and go on with a run."""

from collections.abc import Sequence
from pathlib import Path

from runner.execute.client import ask
from runner.execute.login import read_login
from runner.execute.preflight import create_run, extended, prepare_request, recorded_matrix, regraded
from runner.execute.store import cache_root
from runner.matrix.load import Overrides, load_matrix
from runner.matrix.model import Matrix
from runner.record.folder import RunFolder
from runner.record.journal import Request
from runner.record.recording import Recording


def plan(config: Path, overrides: Overrides | None = None) -> Matrix:
    login = read_login()
    return load_matrix(config, overrides, login.environment, login.model)


def start(matrix: Matrix, out: Path | None = None, rehearse: bool = True, model_flag: str | None = None) -> RunFolder:
    folder = create_run(matrix, out, rehearse, model_flag=model_flag)
    ask(folder, Request("start"))
    return folder


def start_demo(out: Path | None = None, speed: float = 1) -> RunFolder:
    from runner.simulate.demo import demo_matrix

    folder = create_run(demo_matrix(cache_root() / "demo" / "library", speed), out, rehearse=False, simulated=True)
    ask(folder, Request("start"))
    return folder


def go_on(
    folder: RunFolder,
    request: Request,
    force: bool = False,
    runs: int | None = None,
    config: Path | None = None,
    tasks: Sequence[str] = (),
    arms: Sequence[str] = (),
) -> str:
    """A resume, retry or grade request, with all that it needs checked first."""
    state, matrix = Recording(folder).latest(), None
    if runs or config:
        old, new = recorded_matrix(state), None
        if config:
            variables = None if request.action == "grade" else read_login().environment
            overrides = Overrides(tasks, arms, model=state.manifest.model_flag)
            new = load_matrix(config, overrides, variables, old.arms[old.baseline].model)
        matrix = regraded(old, new) if new and request.action == "grade" else extended(old, new, runs)
    if matrix or state.closed:  # a live runner has its own environment, which was checked when it started
        request = prepare_request(state, request, matrix, force)
    return ask(folder, request)
