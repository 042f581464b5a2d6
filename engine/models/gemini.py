"""Google's Gemini API, through google-genai."""

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from engine.models.failures import senseless
from engine.models.hosted import Count, Hosted, Send, ServerSaid, as_object, open_hosted
from engine.models.seam import Rejected, Reply, Request
from events.catalog import encode
from events.conversation import Message, Stop, ToolCall
from events.errors import Stopped
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings

if TYPE_CHECKING:
    import httpx2
    from google.genai import types

Part = dict[str, Any]
_BAD_CALLS = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_REFUSALS = (
    *("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "ESCALATION"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "MODEL_ARMOR"),
)
_STOPS: dict[str, Stop] = {"STOP": "done", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_STOPS |= dict.fromkeys(_BAD_CALLS, "done")
_STOPS |= dict.fromkeys(_REFUSALS, "refused")


def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AbstractAsyncContextManager[Hosted]:
    return open_hosted(_connect, settings, blobs)


def _connect(settings: ModelSettings, key: str, http: "httpx2.AsyncClient") -> Send:
    from google import genai
    from google.genai import errors, types

    if re.search(r"\.\.|[?&]", settings.model_name):  # the SDK's own rule, since the name goes in the URL
        raise Stopped(f"No model can have the name {settings.model}. Check `model`.")
    versioned = re.fullmatch(r"(.*//.+)/(v\d\w*)", settings.urls[0]) if settings.urls else None
    url, version = versioned.groups() if versioned else (next(iter(settings.urls), None), None)
    options = types.HttpOptions(
        base_url=url,
        api_version=version,
        httpx_async_client=http,
        retry_options=types.HttpRetryOptions(attempts=1),
    )
    client = genai.Client(vertexai=False, api_key=key, http_options=options)

    async def send(request: Request, images: Mapping[str, bytes]) -> Reply:
        try:
            response = await client.aio.models.generate_content(
                model=settings.model_name,
                contents=[types.Content.model_validate(one) for one in _contents(request.messages, images)],
                config=types.GenerateContentConfig.model_validate(_config(request)),
            )
        except errors.APIError as error:
            raise ServerSaid(error.code, error.details, getattr(error.response, "headers", None)) from None
        except (AttributeError, TypeError) as error:  # how the SDK meets JSON of another shape
            raise ValueError(error) from None
        return _reply(response, len(request.messages))

    return send


def _config(request: Request) -> dict[str, Any]:
    config: dict[str, Any] = {
        "system_instruction": "\n\n".join(m.text for m in request.messages if m.role == "system") or None,
        "max_output_tokens": request.max_tokens,
        "automatic_function_calling": {"disable": True},
        "automatic_continuation": False,  # it would count the prompt once for each of its own requests
    }
    if request.tools:
        declared = [
            {"name": tool.name, "description": tool.description, "parameters_json_schema": tool.parameters}
            for tool in request.tools
        ]
        config["tools"] = [{"function_declarations": declared}]
    if effort := request.settings.effort:
        # Gemini 2.5 takes a number of tokens, and later models take a level.
        is_number = effort.removeprefix("-").isdecimal()
        amount = {"thinking_budget": int(effort)} if is_number else {"thinking_level": effort.upper()}
        config["thinking_config"] = {"include_thoughts": True, **amount}
    return config


def _contents(messages: Sequence[Message], images: Mapping[str, bytes]) -> list[dict[str, Any]]:
    contents: list[dict[str, Any]] = []
    made: dict[str, Part] = {}  # the last turn's calls, by our ids
    for message in messages:
        if message.role == "system":
            continue
        if message.role == "assistant":
            parts = _own_parts(message)
            calls = [part["function_call"] for part in parts if "function_call" in part]
            made = {ours.id: theirs for ours, theirs in zip(message.calls, calls, strict=False)}
        elif call := made.get(message.call_id):
            answer = {"id": call.get("id"), "name": call.get("name"), "response": {"output": message.text}}
            parts = [{"function_response": answer}]
        else:
            parts = [{"text": message.text}] if message.text else []
        parts += [
            {"inline_data": {"mime_type": "image/png", "data": images[name]}} for name in message.images
        ]
        role = "model" if message.role == "assistant" else "user"
        if contents and contents[-1]["role"] == role == "user":
            # A turn's results come together and first, and their images after them.
            merged = contents[-1]["parts"] + parts
            contents[-1]["parts"] = sorted(merged, key=lambda part: "function_response" not in part)
        elif parts:
            contents.append({"role": role, "parts": parts})
    return contents


def _own_parts(message: Message) -> list[Part]:
    """The parts as they came: a thought signature must return on the part that carried it."""
    if isinstance(message.native, list):
        return list(message.native)
    calls = [{"function_call": {"name": c.name, "args": as_object(c.arguments)}} for c in message.calls]
    return [{"text": message.text}, *calls] if message.text else calls


class _Usage(msgspec.Struct):
    prompt_token_count: Count = 0
    tool_use_prompt_token_count: Count = 0
    cached_content_token_count: Count = 0
    candidates_token_count: Count = 0
    thoughts_token_count: Count = 0


def _reply(response: "types.GenerateContentResponse", place: int) -> Reply:
    given = response.usage_metadata.model_dump(exclude_none=True) if response.usage_metadata else {}
    counts = msgspec.convert(given, _Usage)
    usage = Usage(
        input_tokens=counts.prompt_token_count + counts.tool_use_prompt_token_count,
        cache_read_tokens=counts.cached_content_token_count,
        output_tokens=counts.candidates_token_count + counts.thoughts_token_count,
    )
    if not response.candidates:
        if response.prompt_feedback and response.prompt_feedback.block_reason:
            return Reply(Message("assistant"), usage, "refused")
        raise senseless("it has no candidate").billed(usage)
    candidate = response.candidates[0]
    reason = candidate.finish_reason.value if candidate.finish_reason else "STOP"
    if reason == "MISSING_THOUGHT_SIGNATURE":
        raise Rejected(reason).billed(usage)
    if reason == "PUP_LIMITED_DISABLED":
        raise Stopped(
            "Google has limited the key's account under its use policy. Use another, and run again."
        )
    if reason not in _STOPS:
        raise senseless(f"it ended with {reason}").billed(usage)
    parts = [
        part
        for part in (candidate.content and candidate.content.parts) or ()
        if part.text or part.function_call or part.thought_signature
    ]
    calls = [
        ToolCall(call.id or f"call_{place}_{at}", call.name or "unnamed", encode(call.args or {}).decode())
        for at, call in enumerate(part.function_call for part in parts if part.function_call)
    ]
    if reason in _BAD_CALLS:
        # The server keeps such a call to itself. This one gets an error, so it is no final answer.
        calls.append(ToolCall(f"call_{place}_{len(calls)}", reason.lower(), candidate.finish_message or ""))
    message = Message(
        "assistant",
        "".join(part.text or "" for part in parts if not part.thought),
        reasoning="".join(part.text or "" for part in parts if part.thought),
        calls=tuple(calls),
        native=[part.to_json_dict() for part in parts],
    )
    return Reply(message, usage, _STOPS[reason])
