"""The four generation endpoints: how each is addressed, limited and tried."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from engine.gateway import histories, replies
from engine.gateway.exchange import Refused
from engine.gateway.rules import plain
from engine.models.pool import speaks_chat
from events.conversation import Message
from events.settings import ModelSettings

Body = dict[str, Any]


class Api(NamedTuple):
    provider: str
    path: re.Pattern[str]  # its `rest` follows the provider's base URL
    limit_key: str
    read: Callable[[list[Body]], replies.Reading]
    history: Callable[[Body], list[Message]] = lambda _: []


RESPONSES = Api(
    "openai",
    re.compile("/v1(?P<rest>/responses)"),
    "max_output_tokens",
    replies.responses,
    histories.responses,
)
CHAT = Api("openai", re.compile("/v1(?P<rest>/chat/completions)"), "max_completion_tokens", replies.chat)
MESSAGES = Api(
    "anthropic", re.compile("(?P<rest>/v1/messages)"), "max_tokens", replies.messages, histories.messages
)
GEMINI = Api(
    "google",
    re.compile(r"(?P<rest>/v1(alpha|beta)?/models/(?P<model>[\w.-]+):(generate|streamGenerate)Content)"),
    "maxOutputTokens",
    replies.gemini,
)
_LIMITS = ("maxtokens", "maxcompletiontokens", "maxoutputtokens")
_COPIES = ("n", "candidatecount", "bestof")


def find(method: str, path: str) -> tuple[Api, re.Match[str]]:
    for api in (RESPONSES, CHAT, MESSAGES, GEMINI):
        if method == "POST" and (match := api.path.fullmatch(path)):
            return api, match
    raise Refused(403, "Only the endpoints that generate text pass the gateway.")


def own_api(table: ModelSettings) -> Api:
    if table.provider == "openai":
        return CHAT if speaks_chat(table) else RESPONSES
    return MESSAGES if table.provider == "anthropic" else GEMINI


def trial(api: Api, table: ModelSettings) -> tuple[str, Body]:
    """The path and body of a request that only a wrong key, model or effort could fail."""
    asked = [{"role": "user", "content": "Say OK."}]
    body: Body = {"model": table.model_name, api.limit_key: 16}
    if api is GEMINI:
        contents = [{"role": "user", "parts": [{"text": "Say OK."}]}]
        path = f"/v1beta/models/{table.model_name}:generateContent"
        return path, {"contents": contents, "generationConfig": {api.limit_key: 16}}
    if api is RESPONSES:
        effort = {"reasoning": {"effort": table.effort}} if table.effort else {}
        return "/responses", body | {"input": asked, "store": False} | effort
    return "/chat/completions" if api is CHAT else "/v1/messages", body | {"messages": asked}


def _settings(api: Api, body: Body) -> Body:
    """The part of a request that holds its limits."""
    if api is not GEMINI:
        return body
    parts = [body.pop(key) for key in list(body) if plain(key) == "generationconfig"]
    merged = {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}
    return body.setdefault("generationConfig", merged)  # type: ignore[no-any-return]


def asked_for(api: Api, body: Body) -> tuple[int | None, int]:
    """The longest reply that the request asks for, if it says, and how many replies."""
    numbers = {key: value for key, value in _settings(api, body).items() if plain(key) in _LIMITS + _COPIES}
    for key, value in numbers.items():
        if value is not None and (type(value) is not int or value < 1):
            raise Refused(400, f"`{key}` must be a whole number above zero.")
    limits = [value for key, value in numbers.items() if value and plain(key) in _LIMITS]
    copies = [value for key, value in numbers.items() if value and plain(key) in _COPIES]
    return max(limits, default=None), max(copies, default=1)


def limit(api: Api, body: Body, tokens: int) -> None:
    settings = _settings(api, body)
    given = [key for key in settings if plain(key) in _LIMITS and settings[key]]
    settings |= dict.fromkeys([*given, *[api.limit_key] * (api is not CHAT or not given)], tokens)
