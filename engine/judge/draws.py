"""The draws that a rollout still lacks, each with its tries."""

import hashlib

import anyio

from engine import workspace
from engine.actor import Actor, LiveRollout, Outdated
from engine.judge import agentic, command, single
from engine.judge.materials import lay_out
from engine.judge.seam import DrawFailed, Judging, Materials
from engine.sandbox.seam import WorkspaceLost
from engine.site import Site
from events.judging import DrawEnded
from projections.rollout import Rollout

TRIES = 3
_JUDGES = {"tools": agentic.judge, "codex": agentic.judge, "single": single.judge, "command": command.judge}


def missing_draws(state: Rollout, judging: Judging) -> list[int]:
    def is_missing(draw: int) -> bool:
        tries = state.tries(judging.name, draw)
        return not tries or (tries[-1].verdict is None and (judging.retry_failed or len(tries) % TRIES > 0))

    return [draw for draw in range(judging.settings.judge.draws) if is_missing(draw)]


async def judge_rollout(site: Site, rollout: LiveRollout, judging: Judging) -> None:
    """Judge a rollout that has its snapshot. Draws that the log has are not asked for again."""
    if not (draws := missing_draws(rollout.state, judging)):
        return
    folder = site.folder(**rollout.ids) / f"materials-{judging.name}"
    materials = await site.disk.run(lay_out, folder, rollout.state, judging, site.log.blobs)
    async with anyio.create_task_group() as group:
        for draw in draws:
            group.start_soon(_draw, site, rollout, judging, materials, draw)
    await site.disk.run(workspace.remove, folder)


async def _draw(site: Site, rollout: LiveRollout, judging: Judging, materials: Materials, draw: int) -> None:
    done = len(rollout.state.tries(judging.name, draw))
    for number in range(done, done - done % TRIES + TRIES):
        actor = Actor(rollout, f"judge/{judging.name}/{draw}/{number}")
        verdict = error = None
        try:
            verdict = await _JUDGES[judging.settings.judge.harness](site, actor, judging, materials)
        except (DrawFailed, Outdated, WorkspaceLost) as failure:
            error = str(failure)
        await rollout.record(
            DrawEnded(
                **rollout.ids,
                actor=actor.name,
                judge=judging.name,
                draw=draw,
                verdict=verdict,
                error=error,
                rubric=hashlib.sha256(judging.guide.encode()).hexdigest()[:16],
            )
        )
        if verdict:
            return
