"""The tool loop, for the agent and the built-in judge alike."""

import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from engine import images, prompts
from engine.actor import Actor
from engine.harness import Answer, Brief
from engine.models.failures import Refusal
from engine.models.seam import ContextOverflow, Rejected, Request, Tool
from engine.sandbox.seam import Result, Sandbox, WorkspaceLost
from events.conversation import EndReason, ToolCall
from projections.conversation import AwaitJob, CallTools, End, Remind, Sample, next_action
from projections.trace import clip

if TYPE_CHECKING:
    from engine.models.pool import Models

_ENDINGS: dict[type[Rejected], EndReason] = {ContextOverflow: "context_overflow", Refusal: "refused"}


async def drive(actor: Actor, brief: Brief, sandbox: Sandbox | None, models: "Models") -> None:
    """Advance a conversation, new or resumed, until it has ended."""
    answer_tool = brief.answer.tool.name if brief.answer else None
    tools = (*brief.tools, brief.answer.tool) if brief.answer else brief.tools
    await actor.open(brief.messages, [tool.name for tool in tools], brief.limits, answer_tool)
    resumed = actor.resumed
    with models.budget.conversation():
        while action := next_action(actor.conversation):
            match action:
                case Sample(max_tokens):
                    await _sample(actor, brief, tools, max_tokens, models)
                case CallTools(calls):
                    await _call_all(actor, brief, sandbox, calls, resumed)
                case AwaitJob():
                    await _await_job(actor, sandbox)
                case Remind():
                    await actor.hear(prompts.render("remind.md", tool=answer_tool))
                case End(reason, detail):
                    await actor.end(reason, detail)
            resumed = False


async def _sample(
    actor: Actor, brief: Brief, tools: tuple[Tool, ...], max_tokens: int, models: "Models"
) -> None:
    key = f"{actor.rollout.state.started.rollout_id}/{actor.name}"
    request = Request(
        settings=brief.settings,
        messages=actor.conversation.messages,
        tools=tools,
        max_tokens=max_tokens,
        key=key,
        seed=zlib.crc32(f"{brief.seed}/{key}/{actor.conversation.turns}".encode()),
        temperature=brief.temperature,
        weights=brief.weights,
        memo=actor.memo,
    )
    try:
        with actor.clock.stopped():  # only the request that succeeds is charged, never an outage
            await models.budget.between_turns()
            reply = await models[brief.settings].reply(request, actor.role)
    except Rejected as error:
        await actor.end(_ENDINGS.get(type(error), "inference_error"), str(error))
    else:
        actor.clock.charge(reply.duration_s)
        await actor.take_turn(reply)


async def _call_all(
    actor: Actor, brief: Brief, sandbox: Sandbox | None, calls: Mapping[int, ToolCall], resumed: bool
) -> None:
    """A turn's calls run side by side. Each result is logged as it comes, and the fold puts them in order."""
    state = actor.conversation
    # A judge is kept from flooding its own context: its results share half of the room that is left.
    room = max((state.opened.limits.context_tokens - state.context_used) // 2 // len(state.calls), 200)

    async def answer(position: int, call: ToolCall) -> None:
        if brief.answer and call.name == brief.answer.tool.name:
            result = _check(brief.answer, call)
        elif sandbox is None or call.name not in state.opened.tools:
            result = Result(
                prompts.render("no_tool.md", name=call.name[:100], tools=state.opened.tools), ok=False
            )
        elif not (actor.seconds_left or resumed):
            result = Result("The time is up, so this call was not run.", ok=False)
        else:
            call_id = f"{state.turns - 1}.{position}"
            result = await sandbox.call(
                call_id, call.name, call.arguments, actor.seconds_left, resumed=resumed
            )
        shown: tuple[str, ...] = ()
        if result.image is not None:
            try:
                shown = (await images.store_fitted(actor.rollout.log, result.image),)
            except images.NotAnImage as error:
                result = replace(result, output=f"The file cannot be shown: {error}.", ok=False)
        await actor.receive(
            position, replace(result, output=clip(result.output, room)) if brief.answer else result, shown
        )

    if len(calls) == 1:  # the usual case, and a task group costs as much as the call
        await answer(*next(iter(calls.items())))
        return
    try:
        async with anyio.create_task_group() as group:
            for position, call in calls.items():
                group.start_soon(answer, position, call)
    except* WorkspaceLost as lost:
        raise lost.exceptions[0] from None


def _check(answer: Answer, call: ToolCall) -> Result:
    try:
        answer.check(call.arguments)
    except ValueError as error:
        return Result(prompts.render("repair.md", tool=call.name, reason=str(error)), ok=False)
    return Result("Accepted.")


async def _await_job(actor: Actor, sandbox: Sandbox | None) -> None:
    call_id = f"{actor.conversation.turns - 1}.wait"
    if sandbox and (news := await sandbox.next_job_end(call_id, actor.seconds_left)) is not None:
        await actor.hear(news)
    else:
        await actor.end("finished" if actor.seconds_left > 0.05 else "time_limit")
