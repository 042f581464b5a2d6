"""The paper's judge: an agent of its own, with tools, on a copy of the workspace."""

import functools

from msgspec.structs import replace

from engine import prompts
from engine.actor import Actor
from engine.briefing import TOOLS, spell
from engine.harness import Answer, Brief, harness
from engine.judge.materials import own_copy
from engine.judge.seam import DrawFailed, Judging, Materials
from engine.models.seam import Tool
from engine.sandbox.seam import HOME
from engine.site import Site
from events.conversation import Message
from events.judging import Verdict
from projections.verdict import parse_verdict


async def judge(site: Site, actor: Actor, judging: Judging, materials: Materials) -> Verdict:
    settings, agent = judging.settings.judge, actor.rollout.state.agent
    turns = agent.turns if agent else 0
    weighted = turns if settings.credit == "turn" else 0
    task = prompts.render(
        "judge_task.md",
        caption=judging.task.caption,
        rubric=judging.guide,
        has_plot=materials.has_plot,
        turns=turns,
        weighted=weighted,
        own_loop=settings.harness == "tools",
        time_limit=spell(judging.limits.seconds),
    )
    brief = judge_brief(judging, Message("user", task), prompts.tools(*TOOLS, "view_image"), weighted)
    brief = replace(brief, attachments=(f"{HOME}/judge/gold.png",))
    async with own_copy(site, actor, judging, materials) as sandbox:
        await harness(settings.harness).drive(actor, brief, sandbox, site.models)
    return submitted(actor, weighted)


def judge_brief(judging: Judging, task: Message, tools: tuple[Tool, ...], turns: int) -> Brief:
    (submit,) = prompts.tools("submit_verdict")
    return Brief(
        settings=judging.settings.judge,
        messages=(Message("system", prompts.render("judge_system.md")), task),
        tools=tools,
        limits=judging.limits,
        answer=Answer(submit, functools.partial(parse_verdict, turns=turns)),
        seed=judging.settings.seed,
    )


def submitted(actor: Actor, turns: int) -> Verdict:
    """The verdict comes from the accepted call alone, never from text or files."""
    conversation = actor.conversation
    if conversation.answer is None:
        raise DrawFailed(
            f"the judge ended with {conversation.end_reason}: {conversation.end_detail}".rstrip(": ")
        )
    return parse_verdict(conversation.answer, turns)
