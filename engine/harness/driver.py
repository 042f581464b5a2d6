"""Runs a coding agent as the agent or as the judge.

Its turns are read from the gateway, where each reply of the model passes with its tokens. What the program
prints could have been written by any process in the sandbox, and decides nothing.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from engine import prompts
from engine.actor import Actor
from engine.gateway.gate import Gate
from engine.gateway.histories import latest
from engine.gateway.replies import last_words
from engine.harness import Brief
from engine.harness.pinned import Pinned
from engine.harness.program import HOME, Program
from engine.models.failures import Refusal
from engine.models.seam import ContextOverflow, Rejected, Reply
from engine.sandbox.seam import WORKDIR, Exit, Result, Sandbox
from events.catalog import encode
from events.conversation import AGENT, EndReason, Message, ToolCall
from events.errors import Stopped
from projections.conversation import REPAIRS
from projections.trace import clip

_LAUNCHER = Path(__file__).with_name("launch.py")
_JOB_NEWS = "Background work: "
_FALSE_STARTS = 4  # in a row, with no request; after half of them its saved state is thrown away
_LONGEST_RESULT = 60_000
# What coding agents take orders from. A judge finds these under other names.
_INSTRUCTIONS = ["AGENTS.md", "AGENTS.override.md", "CLAUDE.md", ".codex", ".agents", ".claude"]


async def run(program: Program, actor: Actor, brief: Brief, sandbox: Sandbox) -> None:
    await actor.open(brief.messages, (), brief.limits, brief.answer.tool.name if brief.answer else None)
    gate, driver = Gate.of(actor), Driver(program, actor, brief)
    gate.harness = brief.settings, driver
    with driver.running:
        await driver.check_answer()
        await driver.run(gate, sandbox)
    if not actor.conversation.end_reason:
        await actor.end(*driver.ending)


class Driver:
    def __init__(self, program: Program, actor: Actor, brief: Brief) -> None:
        self._program, self._actor, self._brief = program, actor, brief
        self.running = anyio.CancelScope()
        self.ending: tuple[EndReason, str] = ("finished", "")
        self._requests = 0
        self._pinned: Pinned | None = None
        self._error: Rejected | None = None  # of the latest request
        self._was_cut = False  # the latest reply
        self._replied_at = actor.clock.elapsed

    async def run(self, gate: Gate, sandbox: Sandbox) -> None:
        """Start the program, or find it running, and start it again for as long as it stops short."""
        actor, false_starts = self._actor, 0
        while not self._is_over():
            requests = self._requests
            ended, said = await self._launch(gate, sandbox, afresh=false_starts >= _FALSE_STARTS // 2)
            false_starts = 0 if self._requests > requests else false_starts + 1
            last = actor.conversation.messages[-1]
            if self._error:
                overflow = isinstance(self._error, ContextOverflow)
                return self._end("context_overflow" if overflow else "inference_error", str(self._error))
            if self._was_cut and ended.code == 1:  # the program has given up, and would again
                return self._end("turn_too_long")
            if ended.code == 0 and last.role == "assistant" and not last.calls and not self._brief.answer:
                return self._end("finished")
            if actor.seconds_left < 0.5:
                return self._end("time_limit")
            if false_starts >= _FALSE_STARTS:
                return self._give_up(ended, said)
            owes_answer = self._brief.answer and ended.code == 0 and last.role == "tool"
            await actor.hear(last.text if owes_answer else prompts.render("interrupted.md"))
        return None

    @property
    def _told(self) -> list[str]:
        """The prompt of each start but the first."""
        later = self._actor.conversation.messages[len(self._brief.messages) :]
        return [said.text for said in later if said.role == "user" and not said.text.startswith(_JOB_NEWS)]

    async def _launch(self, gate: Gate, sandbox: Sandbox, afresh: bool) -> tuple[Exit, str]:
        actor, brief, told = self._actor, self._brief, self._told
        job = {
            "launch": self._program.launch_for(gate, brief),
            "home": HOME,
            "afresh": afresh,
            "workdir": WORKDIR,
            "task": brief.messages[-1].text,
            "news": told[-1] if told else "",
            "set_aside": _INSTRUCTIONS if brief.answer else [],
        }
        argv, ended, said = ["python3", "-I", "-c", _LAUNCHER.read_text("utf-8")], Exit(None), ""
        # The id follows from the log, so an engine that resumes finds the same process.
        stream = sandbox.stream(
            f"launch.{len(told)}", argv, actor.seconds_left, stdin=encode(job).decode(), workdir="/"
        )
        async for item in stream:
            ended, said = (item, said) if isinstance(item, Exit) else (ended, item)
        return ended, said

    def _give_up(self, ended: Exit, said: str) -> None:
        name = getattr(self._brief.settings, "harness", "")
        how = f"`{name}` exits with status {ended.code}: {clip(f'{ended.stderr} {said}'.strip(), 600)}"
        if self._actor.name == AGENT and not self._actor.conversation.turns:
            raise Stopped(f"The harness {how}. Check its version with `replica doctor`, and run again.")
        self._end("inference_error", f"the harness {how}")

    def _end(self, reason: EndReason, detail: str = "") -> None:
        if not self.running.cancel_called:
            self.ending = reason, detail
            self.running.cancel()

    def _is_over(self) -> bool:
        state = self._actor.conversation
        if state.end_reason or state.answer is not None:
            self._end("finished")
        elif state.stop == "refused":
            self._end("refused")
        elif state.misses > REPAIRS:
            self._end("turn_limit", f"it gave no valid answer in {state.misses} tries")
        elif self._actor.seconds_left <= 0:
            self._end("time_limit")
        return self.running.cancel_called

    def is_turn(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
        return self._program.is_turn(headers, body)

    async def asked(self, history: Sequence[Message], is_turn: bool) -> bool:
        actor, heard = self._actor, latest(history)
        if self.running.cancel_called:
            return False
        took = round(max(actor.clock.elapsed - self._replied_at, 0), 6)
        for message in heard:
            state = actor.conversation
            for position, call in enumerate(state.calls):
                is_answer = call.name == state.opened.answer_tool
                if call.id == message.call_id and position not in state.results and not is_answer:
                    result = self._program.result(message)
                    output = clip(result.output, _LONGEST_RESULT)
                    await actor.receive(position, replace(result, output=output, duration_s=took))
                    break
        if not is_turn:
            return True
        self._requests += 1
        for news in filter(None, map(self._program.job_news, heard)):
            if (text := _JOB_NEWS + clip(news, _LONGEST_RESULT)) != actor.conversation.messages[-1].text:
                await actor.hear(text)
        most = self._brief.limits.turns
        if not self._is_over() and most is not None and actor.conversation.turns >= most:
            self._end("turn_limit")
        return not self.running.cancel_called

    def vetted(self, body: dict[str, Any]) -> dict[str, Any]:
        if not self._brief.answer:
            return body
        self._pinned = self._pinned or Pinned(body, len(self._told))
        return self._pinned.request(body, self._told)

    async def answered(self, history: Sequence[Message], reply: Reply) -> dict[str, Any] | None:
        actor, answer, message = self._actor, self._brief.answer, reply.message
        if self.running.cancel_called:
            return None
        self._error, self._was_cut, self._replied_at = None, reply.stop == "length", actor.clock.elapsed
        calls = tuple(map(self._program.as_ours, message.calls))
        if answer and not calls and reply.stop != "refused":
            # Its last message, which `--output-schema` shapes, is its call of the answer tool.
            calls = (ToolCall(f"answer-{actor.conversation.turns}", answer.tool.name, last_words(message)),)
            message = replace(message, text="")
        if self._pinned:
            self._pinned.add_reply(message.native)
        await actor.take_turn(replace(reply, message=replace(message, calls=calls, native=None)))
        await self.check_answer()
        if reply.stop == "refused" or answer:
            self._is_over()
        return None if calls or reply.stop != "done" else self._program.await_job(history)

    async def check_answer(self) -> None:
        answer, state = self._brief.answer, self._actor.conversation
        for position, call in enumerate(state.calls):
            if answer and call.name == answer.tool.name and position not in state.results:
                try:
                    answer.check(call.arguments)
                    result = Result("Accepted.")
                except ValueError as error:
                    result = Result(prompts.render("repair_message.md", reason=str(error)), ok=False)
                await self._actor.receive(position, result)

    async def rejected(self, error: Rejected) -> None:
        self._error = error
        if isinstance(error, Refusal):
            self._end("refused", str(error))
