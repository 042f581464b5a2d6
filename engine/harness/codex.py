"""The Codex CLI, as the agent's tool, as the judge and as a baseline."""

import json
import re
import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, cast

from engine.actor import Actor
from engine.gateway.gate import HARNESS, URL, Gate
from engine.gateway.histories import latest
from engine.harness import Brief, driver
from engine.harness.program import HOME, Launch, Program, renamed
from engine.models.pool import Models
from engine.sandbox.seam import Result, Sandbox
from events.conversation import Message, ToolCall
from events.settings import ModelSettings

_KEY = "REPLICA_MODEL_TOKEN"
_FOREVER_MS = 10**9
_WAIT = "call_wait_"
_NAMES = {"exec_command": "shell", "shell_command": "shell", "write_stdin": "job_output"}
_KEYS = {"cmd": "command", "session_id": "job_id", "yield_time_ms": "wait_ms", "chars": "input"}
_HEADER = re.compile(
    r"(?:Chunk ID: \w+\n)?(?:(?:Process exited with code|Exit code:) (?P<early>-?\d+)\n)?Wall time: .*\n"
    r"(?:Process exited with code (?P<code>-?\d+)\n|Process running with session ID (?P<job>\d{1,9})\n)?"
    r"(?:Original token count: \d+\n)?Output:\n?"
)
# How Codex tells its model which commands are still running, or have ended unheard.
_JOBS = re.compile(r"<command_sessions>\D*(?P<job>\d{1,9})?")
# These reach outside the sandbox, or wait for a person.
_FEATURES_OFF = (
    *("apps", "plugins", "remote_plugin", "image_generation", "unbounded_connection_retries"),
    *("enable_request_compression", "api_key_model_discovery", "daemon_auto_start"),
)
_JUDGE = {
    "project_doc_max_bytes": 0,
    "project_root_markers": [],
    "skills.include_instructions": False,
    "model_auto_compact_token_limit": 10**9,  # its history is ours to keep: see `Pinned`
    "features.hooks": False,
    "agents.enabled": False,  # the feature's switch yields to what the model prefers
}


async def drive(actor: Actor, brief: Brief, sandbox: Sandbox, models: Models) -> None:
    await driver.run(cast(Program, sys.modules[__name__]), actor, brief, sandbox)


def launch(
    gate: Gate,
    table: ModelSettings,
    purpose: str,
    more: Mapping[str, object] | None = None,
    options: Sequence[str] = (),
) -> Launch:
    # Codex itself gets no proxy, or it would call home. Its commands get theirs back.
    proxies = {name: value for name, value in gate.environment().items() if name.lower().endswith("_proxy")}
    provider = {"name": "gateway", "base_url": f"{URL}/v1", "env_key": _KEY, "wire_api": "responses"}
    settings: dict[str, object] = {
        "model": table.model_name,
        "model_provider": "gateway",
        **{f"model_providers.gateway.{name}": value for name, value in provider.items()},
        "model_providers.gateway.stream_idle_timeout_ms": _FOREVER_MS,  # the gateway waits out outages
        **({"model_reasoning_effort": table.effort} if table.effort else {}),
        "web_search": "live" if gate.hosted_tools else "disabled",
        "analytics.enabled": False,
        "check_for_update_on_startup": False,
        "allow_login_shell": False,  # whose profile would reset PATH
        "shell_environment_policy.ignore_default_excludes": True,
        "shell_environment_policy.exclude": [_KEY, "CODEX_HOME", "TMPDIR"],
        **{f"shell_environment_policy.set.{name}": value for name, value in proxies.items()},
        **{f"features.{name}": False for name in _FEATURES_OFF},
        **(more or {}),
    }
    command = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
    command += [] if purpose == HARNESS else ["--json"]
    return Launch(
        start=[*command, *options, "--", "-"],
        resume=[*command, "resume", "--last", "--all", *options, "--", "-"],
        sessions="sessions/**/*.jsonl",
        files={"config.toml": "".join(f"{key} = {_toml(value)}\n" for key, value in settings.items())},
        paths={"CODEX_HOME": ".", "TMPDIR": "tmp"},  # it refuses a home within its temporary folder
        env={_KEY: gate.token(purpose)},
        unset=list(proxies),
    )


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def launch_for(gate: Gate, brief: Brief) -> Launch:
    more: dict[str, object] = {"developer_instructions": brief.messages[0].text}
    if not brief.answer:
        return launch(gate, brief.settings, HARNESS, more)
    options = ["--ignore-rules", "--output-schema", f"{HOME}/answer.json"]
    options += [f"--image={path}" for path in brief.attachments]
    judge = launch(gate, brief.settings, HARNESS, more | _JUDGE, options)
    judge.files["answer.json"] = json.dumps(_strict(brief.answer.tool.parameters))
    return judge


def _strict(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI takes an output schema only if each object requires all its keys and allows no other."""
    if "properties" not in schema:
        return schema
    properties = {name: _strict(inner) for name, inner in schema["properties"].items()}
    return {**schema, "properties": properties, "required": list(properties), "additionalProperties": False}


def is_turn(headers: Mapping[str, str], body: Mapping[str, Any]) -> bool:
    if body.get("stream") is not True or not isinstance(body.get("input"), list):
        return False
    is_main = "x-openai-subagent" not in headers and headers.get("thread-id") == headers.get("session-id")
    return is_main and not re.search(r'"request_kind": ?"(?!turn")', headers.get("x-codex-turn-metadata", ""))


def as_ours(call: ToolCall) -> ToolCall:
    return renamed(call, _NAMES, _KEYS)


def result(message: Message) -> Result:
    if not (header := _HEADER.match(message.text)):
        return Result(message.text, ok=not message.text.startswith("Script failed\n"))
    output, code = message.text[header.end() :], header["code"] or header["early"]
    if header["job"]:
        return Result(f"Job {header['job']} is still running.\n{output}", started_job=True)
    return Result(f"Exit code: {code}\n{output}" if code else output, ok=code in (None, "0"))


def job_news(message: Message) -> str | None:
    return result(message).output if message.call_id.startswith(_WAIT) else None


def await_job(history: Sequence[Message]) -> dict[str, Any] | None:
    """Codex ends its commands when it exits, so it is given one more call: to wait for one of them."""
    listed = (_JOBS.match(message.text) for message in reversed(history) if message.role == "system")
    jobs = next(filter(None, listed), None)
    has_failed = any(job_news(message) and not _HEADER.match(message.text) for message in latest(history))
    if not (jobs and jobs["job"]) or has_failed:  # a wait that fails at once would be repeated for ever
        return None
    arguments = {"session_id": int(jobs["job"]), "chars": "", "yield_time_ms": 300_000}
    name = _WAIT + uuid.uuid4().hex[:16]
    return {
        "type": "function_call",
        "call_id": name,
        "name": "write_stdin",
        "arguments": json.dumps(arguments),
    }
