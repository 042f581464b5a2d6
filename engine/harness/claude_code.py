"""Claude Code, as a baseline."""

import json
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import Any, cast

from engine.actor import Actor
from engine.gateway.gate import HARNESS, URL, Gate
from engine.harness import Brief, driver
from engine.harness.program import HOME, Launch, Program, renamed
from engine.models.pool import Models
from engine.sandbox.seam import Result, Sandbox
from events.conversation import Message, ToolCall

_FOREVER_MS = str(10**9)
_NAMES = {
    "Bash": "shell",
    "Read": "read_file",
    "Write": "write_file",
    "Edit": "edit_file",
    "Glob": "list_dir",
}
_NAMES |= {"Grep": "grep_files", "TaskOutput": "job_output", "TaskStop": "kill_job", "Agent": "spawn_agent"}
_NAMES |= {"WebFetch": "web_fetch", "WebSearch": "web_search", "ToolSearch": "tool_search"}
_KEYS = {"run_in_background": "background", "timeout": "timeout_ms", "task_id": "job_id"}
# These run on the engine's loop over the agent's text, so neither may scan a stretch of it twice.
_REMINDER = re.compile(r"(?<!\s)\s*+<system-reminder>.*?</system-reminder>", re.DOTALL)
_NEWS = re.compile(r"<(summary|result)>(.*?)(?:</\1>|\Z)", re.DOTALL)
_MODELS = ["ANTHROPIC_SMALL_FAST_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL"]
_MODELS += [f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("HAIKU", "SONNET", "OPUS", "FABLE")]
_ENVIRONMENT = {
    "ANTHROPIC_BASE_URL": URL,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
    "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",  # or its request for a summary would look like a turn
    # Without a terminal it would end its background work soon after its last reply.
    "CLAUDE_CODE_PRINT_BG_WAIT_CEILING_MS": "0",
    "BASH_DEFAULT_BACKGROUND_TIMEOUT_MS": _FOREVER_MS,
    # The gateway waits out outages.
    "API_TIMEOUT_MS": _FOREVER_MS,
    "API_FORCE_IDLE_TIMEOUT": "0",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": _FOREVER_MS,
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": _FOREVER_MS,
}
# Its name in a commit would tell the judge whose work this is.
_SETTINGS = {"attribution": {"commit": "", "pr": ""}, "skipWebFetchPreflight": True}


async def drive(actor: Actor, brief: Brief, sandbox: Sandbox, models: Models) -> None:
    await driver.run(cast(Program, sys.modules[__name__]), actor, brief, sandbox)


def launch_for(gate: Gate, brief: Brief) -> Launch:
    table, usual = brief.settings, gate.environment()
    command = ["claude", "--print", f"--model={table.model_name}"]
    command += ["--dangerously-skip-permissions", f"--append-system-prompt-file={HOME}/system.md"]
    command += [f"--effort={table.effort}"] if table.effort else []
    command += [] if gate.hosted_tools else ["--disallowedTools=WebSearch"]
    # Its commands are experiments like any other, with their own token and budget.
    restore = [
        f"export {name}={shlex.quote(usual[name])}" if name in usual else f"unset {name}"
        for name in ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")
    ]
    return Launch(
        start=command,
        resume=[*command, "--continue"],
        sessions="projects/*/*.jsonl",
        files={
            "settings.json": json.dumps(_SETTINGS),
            "system.md": brief.messages[0].text,
            "commands.sh": "\n".join(restore),
        },
        paths={"CLAUDE_CONFIG_DIR": ".", "CLAUDE_ENV_FILE": "commands.sh"},
        env=_ENVIRONMENT
        | dict.fromkeys(_MODELS, table.model_name)
        | {"ANTHROPIC_API_KEY": gate.token(HARNESS)},
    )


def is_turn(headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
    is_main = headers.get("x-claude-code-request-class", "main") == "main"
    tools = body.get("tools")
    has_shell = isinstance(tools, list) and any(
        isinstance(tool, dict) and tool.get("name") == "Bash" for tool in tools
    )
    return is_main and has_shell and "x-claude-code-agent-id" not in headers


def as_ours(call: ToolCall) -> ToolCall:
    return renamed(call, _NAMES, _KEYS)


def result(message: Message) -> Result:
    return Result(
        _REMINDER.sub("", message.text)
        if message.text.rstrip().endswith("</system-reminder>")
        else message.text,
        ok=not message.native["failed"],
        started_job=message.text.startswith("Command running in background"),
    )


def job_news(message: Message) -> str | None:
    if message.role == "tool" or "<task-notification>" not in message.text:
        return None
    return "\n".join(text for _, text in _NEWS.findall(message.text))


def await_job(history: Sequence[Message]) -> dict[str, Any] | None:
    return None  # it waits by itself
