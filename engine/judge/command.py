"""The user's own check as the judge."""

import collections

from engine.actor import Actor
from engine.judge.materials import own_copy
from engine.judge.seam import DrawFailed, Judging, Materials
from engine.sandbox.seam import Exit
from engine.site import Site
from events.conversation import Message
from events.judging import Verdict
from projections.trace import clip

# Neither a module in the workspace nor a package that the agent installed may stand in for a library.
_ENV = {"PYTHONSAFEPATH": "1", "PYTHONNOUSERSITE": "1"}


async def judge(site: Site, actor: Actor, judging: Judging, materials: Materials) -> Verdict:
    command = judging.settings.judge.command or ""
    lines: collections.deque[str] = collections.deque(maxlen=50)
    ended = Exit(None)
    async with own_copy(site, actor, judging, materials, _ENV) as sandbox:
        await actor.open([Message("user", command)], (), judging.limits)
        async for item in sandbox.stream("check", ["/bin/sh", "-c", command], judging.limits.seconds):
            if isinstance(item, Exit):
                ended = item
            elif item.strip():
                lines.append(clip(item.strip(), 1000))
    if not actor.conversation.end_reason:
        await actor.end("time_limit" if ended.code is None else "finished")
    if ended.code != 0:
        how = "ran out of time" if ended.code is None else f"exited with {ended.code}"
        raise DrawFailed(f"the command {how}: {clip(ended.stderr.strip(), 1000)}")
    last = lines.pop() if lines else ""
    try:
        if 0 <= (score := float(last)) <= 1:
            return Verdict(score=score, rationale="\n".join(lines))
    except ValueError:
        pass
    raise DrawFailed(f"the command's last line is {last!r}, and must be a score from 0 to 1")
