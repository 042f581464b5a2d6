"""One rollout from wherever the log has it to its outcome: the agent, the snapshot, the draws."""

from pathlib import Path

import msgspec

from engine import workspace
from engine.actor import Actor, LiveRollout
from engine.briefing import starting_files
from engine.harness import Brief, harness
from engine.judge.draws import judge_rollout
from engine.judge.seam import Judging
from engine.sandbox.seam import Spec, WorkspaceLost
from engine.site import Site
from events.catalog import encode
from events.conversation import AGENT
from events.log.blobs import Blobs
from events.rollout import AttemptLost, GroupPlanned, RolloutStarted, WorkspaceSaved
from events.settings import SandboxSettings
from projections.rewards import Outcome
from projections.rollout import Rollout

ATTEMPTS = 3


class Assignment(msgspec.Struct, frozen=True, kw_only=True):
    """All that a worker, on any machine, needs for one rollout."""

    rollout_id: str
    plan: GroupPlanned
    brief: Brief
    judging: Judging  # holds the task, and the settings in force
    state: Rollout | None = None  # what the log has of it already


async def roll_out(site: Site, assignment: Assignment) -> Outcome:
    state = assignment.state
    if state and _is_outdated(state, assignment):
        state = await _start(site, assignment, state.started.attempt)
    while True:
        if state is None or (state.lost and state.started.attempt < ATTEMPTS):
            state = await _start(site, assignment, state.started.attempt + 1 if state else 1)
        if state.lost:
            return state.outcome
        rollout = LiveRollout(site.log, state)
        folder = site.folder(**rollout.ids)
        try:
            if state.workspace is None:
                await _act(site, assignment, rollout, folder / AGENT)
        except WorkspaceLost as error:
            await rollout.record(AttemptLost(**rollout.ids, reason=str(error)))
        else:
            await judge_rollout(site, rollout, assignment.judging)
        await site.disk.run(workspace.remove, folder)
        if not (state := rollout.state).lost:
            return state.outcome


def _is_outdated(state: Rollout, assignment: Assignment) -> bool:
    """Whether it was begun under settings that have changed, and has done nothing yet."""
    if (agent := state.agent) and (agent.turns or agent.end_reason):
        return False
    renamed = state.started.agent != assignment.judging.settings.agent.label
    return renamed or (agent is not None and agent.opened.limits != assignment.brief.limits)


async def _start(site: Site, assignment: Assignment, attempt: int) -> Rollout:
    plan = assignment.plan
    started = RolloutStarted(
        rollout_id=assignment.rollout_id,
        attempt=attempt,
        group=plan.group,
        task_id=plan.task_id,
        task_version=plan.task_version,
        agent=assignment.judging.settings.agent.label,
        purpose=plan.purpose,
        step=plan.step,
    )
    await site.log.append(started)
    return Rollout(started)


async def _act(site: Site, assignment: Assignment, rollout: LiveRollout, folder: Path) -> None:
    settings, task, brief = assignment.judging.settings, assignment.judging.task, assignment.brief
    actor, home = Actor(rollout, AGENT), folder / "home"

    if not actor.resumed:
        await site.disk.run(
            lambda: workspace.create(home, starting_files(settings, task, brief, site.log.blobs))
        )
    elif not home.is_dir():
        raise WorkspaceLost("its workspace is no longer on this machine")
    async with site.placement.place(actor, settings, Spec(folder=folder), task.info.gpus) as sandbox:
        await harness(settings.agent.harness).drive(actor, brief, sandbox, site.models)
    await rollout.record(await site.disk.run(save, rollout, home, site.log.blobs, settings.sandbox))


def save(rollout: LiveRollout, home: Path, blobs: Blobs, settings: SandboxSettings) -> WorkspaceSaved:
    """Take the snapshot. This blocks."""
    files = workspace.snapshot(home, blobs, settings)
    return WorkspaceSaved(
        **rollout.ids,
        manifest=blobs.put(encode(files)),
        plot=workspace.stored_digest(files, "task/plot.png"),
        writeup=workspace.stored_digest(files, "task/writeup.md"),
    )
