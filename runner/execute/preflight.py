"""All that is settled before a runner starts or goes on: the tools are there, and it is still one experiment."""

import os
import random
import re
import secrets
import shutil
import subprocess
import time
from functools import cache
from pathlib import Path

from msgspec.structs import asdict, replace

from runner.errors import UserError
from runner.execute.commands import with_variables
from runner.execute.login import Login, read_login, unset_variables
from runner.execute.store import load_secrets, save_secrets, snapshot_inputs
from runner.matrix.model import MAX_TRIALS, Matrix
from runner.matrix.secrets import find_secrets, masked, masker, unmasked
from runner.record import journal as j
from runner.record.folder import Manifest, RunFolder, cli_version_fact, refuse_existing
from runner.record.state import RunState
from runner.text import one_line

_GRADING = ("expect", "check", "rubric")
_PATIENCE_S = 60


def create_run(
    matrix: Matrix, out: Path | None, rehearse: bool, simulated: bool = False, model_flag: str | None = None
) -> RunFolder:
    if out:
        refuse_existing(out)
    facts = {} if simulated else facts_of(matrix, read_login())
    _need_git()
    snapshot_inputs(matrix)
    run_id, typed = secrets.token_hex(8), find_secrets(matrix)
    save_secrets(run_id, typed)
    manifest = Manifest(
        id=run_id,
        created=time.time(),
        seed=random.randrange(2**31),
        simulated=simulated,
        rehearse=rehearse,
        cli_version=facts.get(cli_version_fact(matrix.baseline), ""),
        model_flag=model_flag,
        cores=os.cpu_count() or 0,
        facts=facts,
        matrix=masked(matrix, typed),
    )
    return RunFolder.create(out, manifest)


def prepare_request(
    state: RunState, request: j.Request, matrix: Matrix | None = None, force: bool = False
) -> j.Request:
    """Completes a request that may start agents. `matrix` is to replace the recorded one."""
    whole, login = matrix or recorded_matrix(state), read_login()
    _need_git()
    snapshot_inputs(whole)
    if request.action != "grade" and not state.manifest.simulated:
        if unset := unset_variables(whole, login):
            raise UserError(f"the run needs {', '.join(unset)} in the environment; export it first")
        request.facts = facts_of(whole, login)
        request.changed = tuple(
            f"the {name} was '{state.facts[name]}' and is now '{now}'"
            for name, now in request.facts.items()
            if state.facts.get(name, now) != now
        )
        if request.changed and not force:
            advice = "Restore that, start a new run, or insist with --force, which the report will state."
            raise UserError("\n".join(["going on would mix two experiments:", *request.changed, advice]))
    if matrix:
        typed = list(dict.fromkeys(load_secrets(state.manifest.id) + find_secrets(matrix)))
        save_secrets(state.manifest.id, typed)
        request.matrix = masked(matrix, typed)
    return request


def recorded_matrix(state: RunState) -> Matrix:
    try:
        return unmasked(state.matrix, load_secrets(state.manifest.id))
    except IndexError:
        raise UserError("this run's config holds secrets, which only the account that started it has kept") from None


def facts_of(matrix: Matrix, login: Login) -> dict[str, str]:
    facts = {"use of arms' files and plugins": "on" if matrix.brings_instructions else "off"}
    output = cache(_output)
    mask, folder = masker(find_secrets(matrix, login.environment)), str(Path(matrix.config).parent)
    for name, arm in matrix.arms.items():
        if not shutil.which(arm.claude[0], path=login.environment.get("PATH")):
            where = "is not an executable file" if "/" in arm.claude[0] else "is not on PATH"
            raise UserError(
                f"`{arm.claude[0]}` {where}; install Claude Code, or set `claude:` in the config to its path. "
                "`agentbench-tui demo` works without it"
            )
        printed = output(f"`{arm.claude[0]} --version`", (*arm.claude, "--version"), None)
        facts[cli_version_fact(name)] = match[0] if (match := re.search(r"\d+\.\d+\.\d+", printed)) else ""
        facts[f"credential of {name}"] = login.source(arm.env)
        if arm.version:
            script = ("/bin/sh", "-c", with_variables(arm.version, ["config_dir"]))
            facts[f"version of {name}"] = mask(output(f"the version command of {name}", script, folder))
    return facts


def _output(what: str, argv: tuple[str, ...], folder: str | None) -> str:
    env = os.environ | {"AGENTBENCH_CONFIG_DIR": folder or ""}
    try:
        done = subprocess.run(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PATIENCE_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UserError(f"{what} could not run: {error}") from None
    if done.returncode:
        raise UserError(f"{what} exited {done.returncode}: {one_line(done.stderr.decode(errors='replace'))}")
    return one_line((done.stdout or done.stderr).decode(errors="replace"))


def _need_git() -> None:
    if not shutil.which("git"):
        raise UserError("`git` is not on PATH, and workspaces are made with it; install git 2.31 or newer")


def extended(old: Matrix, new: Matrix | None, runs: int | None) -> Matrix:
    """The recorded matrix with more repetitions, arms or tasks. What it has already may not change."""
    if runs and runs < old.runs:
        raise UserError(f"-n is the new total of repetitions, and the run has {old.runs} already")
    whole = replace(old, runs=runs or old.runs)
    if new:
        if list(new.arms) == ["baseline"] and "baseline" not in old.arms:  # a config with no arms of its own
            tasks = {name: replace(task, arms=tuple(old.arms)) for name, task in new.tasks.items()}
            new = replace(new, arms=old.arms, tasks=tasks)
        _refuse_changes(old, new, ("arms", "repos", "tasks"))
        tasks = new.tasks | old.tasks
        for name in new.tasks.keys() & old.tasks.keys():
            tasks[name] = replace(tasks[name], arms=tuple(dict.fromkeys(tasks[name].arms + new.tasks[name].arms)))
        tasks = {name: tasks[name] for name in [*old.tasks, *new.tasks]}
        whole = replace(whole, arms=old.arms | new.arms, repos=old.repos | new.repos, tasks=tasks)
    if whole.trial_count > MAX_TRIALS:
        raise UserError(f"that makes {whole.trial_count:,} trials; a run holds at most {MAX_TRIALS:,}")
    return whole


def regraded(old: Matrix, new: Matrix) -> Matrix:
    """The recorded matrix with the expectations and the judge of a changed config."""
    if not old.tasks.keys() & new.tasks.keys():
        raise UserError(f"{new.config} has none of the run's tasks")
    _refuse_changes(old, new, ("tasks",))
    tasks = {
        name: replace(task, **{key: getattr(new.tasks.get(name, task), key) for key in _GRADING})
        for name, task in old.tasks.items()
    }
    return replace(old, tasks=tasks, judge_model=new.judge_model, config=new.config)


def _refuse_changes(old: Matrix, new: Matrix, sections: tuple[str, ...]) -> None:
    changes = [
        f"{section}.{name}.{key}"
        for section in sections
        for name, before in getattr(old, section).items()
        if (after := getattr(new, section).get(name))
        for key, value in asdict(before).items()
        if key not in (*_GRADING, "arms") and value != getattr(after, key)
    ]
    if changes:
        raise UserError(f"{new.config} changes what the run has recorded: {', '.join(changes)}; use a new name for it")
