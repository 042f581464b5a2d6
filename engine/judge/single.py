"""One pass over the rubric and the evidence, with no sandbox."""

import anyio.to_thread
from msgspec.structs import replace

from engine import images, loop, prompts
from engine.actor import Actor
from engine.judge.agentic import judge_brief, submitted
from engine.judge.seam import DrawFailed, Judging, Materials
from engine.models.seam import ContextOverflow, Rater
from engine.site import Site
from events.conversation import Message
from events.judging import DIMENSIONS, Scores, Verdict
from projections.trace import clip, trace
from projections.verdict import verdict_of

DIGITS = "0123456789"


async def judge(site: Site, actor: Actor, judging: Judging, materials: Materials) -> Verdict:
    model = site.models[judging.settings.judge].model
    if isinstance(model, Rater):
        return await _rate(model, actor, judging)
    shown = await _plots(site, materials)
    evidence = await _evidence(
        actor, judging, judging.limits.context_tokens * 2 // 3, len(shown) == 2, rated=False
    )
    await loop.drive(actor, judge_brief(judging, Message("user", evidence, shown), (), 0), None, site.models)
    return submitted(actor, 0)


async def _plots(site: Site, materials: Materials) -> tuple[str, ...]:
    """The gold plot, and then the agent's if it can be shown. Only their order says which is which."""

    async def stored(name: str) -> str:
        return await images.store_fitted(site.log, await anyio.Path(materials.folder, name).read_bytes())

    try:
        gold = await stored("gold.png")
    except images.NotAnImage as error:
        raise DrawFailed(f"the task's gold.png cannot be shown: {error}") from None
    try:
        return gold, await stored("plot.png")
    except (FileNotFoundError, images.NotAnImage):
        return (gold,)


async def _rate(model: Rater, actor: Actor, judging: Judging) -> Verdict:
    """A small model cannot write a verdict, so each score is the digit that it expects to say."""
    saved = actor.rollout.state.workspace
    openings = [f"Score for {name.replace('_', ' ')}: " for name in DIMENSIONS]
    size = 2 * judging.limits.context_tokens
    while True:
        messages = [
            Message("user", await _evidence(actor, judging, size, bool(saved and saved.plot), rated=True))
        ]
        try:
            chances = await model.rate(messages, openings, DIGITS)
            break
        except ContextOverflow as error:
            if (size := size // 2) < 200:
                raise DrawFailed(str(error)) from None
    await actor.open(messages, (), replace(judging.limits, turns=0))
    if not actor.conversation.end_reason:
        await actor.end("finished")
    scores = [min(sum(digit * chance for digit, chance in enumerate(row)) / 9, 1.0) for row in chances]
    if not all(0 <= score <= 1 for score in scores):
        raise DrawFailed("the model's probabilities are not numbers")
    return verdict_of(Scores(*scores), "Each score is the expected digit from 0 to 9, divided by 9.")


async def _evidence(actor: Actor, judging: Judging, size: int, has_plot: bool, *, rated: bool) -> str:
    """About `size` bytes."""
    state = actor.rollout.state
    writeup = state.workspace.writeup if state.workspace else None
    text = (await actor.rollout.log.get(writeup)).decode(errors="replace") if writeup else "None was written."
    return prompts.render(
        "judge_single.md",
        caption=clip(judging.task.caption, size // 4),
        rubric=clip(judging.guide, size // 4),
        writeup=clip(text, size // 4),
        trace=await anyio.to_thread.run_sync(trace, state, size // 2),
        has_plot=has_plot,
        rated=rated,
    )
