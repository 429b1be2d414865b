"""Proves each arm at no cost: the real CLI, flags and MCP servers, in a real workspace, against a scripted API."""

import re
import shutil
import tempfile
from functools import partial
from pathlib import Path

import anyio

from runner.execute.commands import NOT_FOUND
from runner.execute.context import Context
from runner.execute.conversation import Conversation
from runner.execute.grading import unmet
from runner.execute.inspection import Scene, compare, identical_arms, missing_instructions, missing_tools, view_of
from runner.execute.launch import Launch, Site, expand, with_places
from runner.execute.login import cloud_provider
from runner.execute.pool import Pool, Unprepared
from runner.execute.workspace import Workspace
from runner.matrix.model import Arm, Probe, Task
from runner.record import journal as j
from runner.record.problems import explain
from runner.record.track import Track
from runner.report.audit import Auditor
from runner.simulate import wire
from runner.simulate.api import Reply, Request, ScriptedApi, strings
from runner.stream.figures import Tokens
from runner.stream.tally import Tally
from runner.text import one_line

_TIMEOUT_S = 120
_TASKS_TO_TRY = 3  # when a repo cannot be cloned or set up


async def rehearse(run: Context, pool: Pool, alone: bool) -> j.Rehearsed:
    """`alone` says that no trials follow, which would report a failed clone or setup themselves."""
    matrix = run.matrix
    errors = list(identical_arms(matrix))
    scenes: dict[str, Scene] = {}
    slots = anyio.Semaphore(run.state.settings.concurrency)
    tasks = sorted(matrix.tasks.values(), key=lambda task: -len(task.arms))

    async def play(arm: Arm) -> None:
        by_repo = {task.repo: task for task in reversed(tasks) if arm.name in task.arms}
        failures = []
        for task in [task for task in tasks if by_repo.get(task.repo) is task][:_TASKS_TO_TRY]:
            progress = partial(run.progress, run.state.cells[task.name, arm.name][0].id)
            try:
                async with slots, pool.lease(task.repo, arm.name, progress) as workspace:
                    progress("rehearsal", "")
                    scenes[arm.name] = await _play(run, task, workspace)
                break
            except Unprepared as failure:
                failures.append(failure)
            finally:
                progress("", "")
        # A program that is not installed fails in every repo, and the other arms would be paid for in vain.
        hopeless = arm.name not in scenes and all(failure.exit_code == NOT_FOUND for failure in failures)
        errors.extend(failure.detail for failure in failures[: None if alone else hopeless])

    async def fetch(task: Task) -> None:
        progress = partial(run.progress, run.state.cells[task.name, task.arms[0]][0].id)
        try:
            async with slots:
                await pool.seed(task.repo, progress)
        except Unprepared as failure:
            errors.append(failure.detail)
        progress("", "")

    if not errors:
        async with anyio.create_task_group() as group:
            for arm in matrix.arms.values():
                group.start_soon(play, arm)
            for task in {task.repo: task for task in tasks if alone}.values():
                group.start_soon(fetch, task)
    baseline, views = scenes.get(matrix.baseline), []
    for scene in filter(None, map(scenes.get, matrix.arms)):
        comparable = baseline and baseline is not scene and baseline.task == scene.task
        added, undeclared = compare(scene, baseline) if baseline and comparable else ([], [])
        views.append(view_of(scene, added))
        errors += [f"{scene.arm.name}: {error}" for error in scene.errors + undeclared]
    return j.Rehearsed(run.now(), tuple(views), tuple(map(run.commands.mask, dict.fromkeys(errors))))


def _script(probe: Probe | None, places: dict[str, str], request: Request) -> Reply:
    calls = []
    if probe:
        called = wire.tool(probe.tool, **with_places(probe.input, places))
        calls = [wire.tool("ToolSearch", query=f"select:{probe.tool}")] * ("ToolSearch" in request.tools) + [called]
    return Reply(calls[request.turn : request.turn + 1] or [wire.text("Rehearsed.")], Tokens(1, 1))


async def _play(run: Context, task: Task, workspace: Workspace) -> Scene:
    arm, tally = workspace.arm, Tally(lambda model: ())
    script = partial(_script, arm.probe, workspace.places)
    with ScriptedApi(script) as api, tempfile.TemporaryDirectory(dir=run.scratch) as folder:
        launch = run.launch(arm, Site(workspace.path, Path(folder), workspace.places), 1, api.url)
        talk = Conversation(launch, [task.prompt], Track(f"{folder}/stdout", tally), f"{folder}/stderr")
        await talk.run_alone(run.commands, lambda: run.halting, _TIMEOUT_S)
        stderr = talk.stderr_tail()
    if not api.requests or not tally.init:
        said = one_line(stderr or tally.ending()[2] or tally.answer) or f"exit code {talk.exit_code}"
        return Scene(arm, task.name, errors=[f"claude sent no request: {said}"])
    first = max(api.requests, key=lambda request: (request.turn == 0, len(request.tools)))
    scene = Scene(arm, task.name, tally.init, first, str(workspace.path))
    # A cloud's deployment can have any name, and the scripted API can only echo it.
    models = () if cloud_provider({**run.login.environment, **arm.env}) else tuple(tally.models)
    for finding in Auditor(run.matrix, run.state.facts).setup(arm, tally.init, models):
        hint = _why_not_connected(arm, workspace, launch, tally) if finding.code == "mcp_not_connected" else ""
        scene.errors.append(f"{explain(finding.code)}: {finding.evidence}{hint}")
    if not scene.errors:
        scene.errors += missing_tools(scene)
    scene.errors += missing_instructions(scene)
    if arm.probe and not scene.errors:
        result = next(iter(api.requests[-1].tool_results[::-1]), {})
        text = "\n".join(strings(result.get("content")))
        scene.probe = run.commands.mask(one_line(text, 200))
        if result.get("is_error") or not result:
            scene.errors.append(f"the probe of {arm.probe.tool} failed: {scene.probe}")
        else:
            misses = await unmet(arm.probe.expect, text)
            scene.errors += [f"the probe's result {note}; it was: {scene.probe}" for _, note in misses]
    return scene


def _why_not_connected(arm: Arm, workspace: Workspace, launch: Launch, tally: Tally) -> str:
    for name, server in arm.mcp_servers.items():
        if tally.init and tally.init.servers.get(name) != "connected" and (command := server.get("command")):
            command = expand(command, workspace.places, launch.env)
            if not shutil.which(
                str(workspace.path / command) if "/" in command else command, path=launch.env.get("PATH")
            ):
                return f"; its command `{command}` was not found"
            if relative := [
                word for word in server.get("args", ()) if re.fullmatch(r"\w[\w./-]*\.(py|js|mjs|ts)", word)
            ]:
                return f"; it starts in the workspace, so write ./{relative[0]} for a file beside the config"
            return f"; run `{' '.join([command, *server.get('args', ())])}` by hand to see why"
    return ""
