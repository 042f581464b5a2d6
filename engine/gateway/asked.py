"""A sandbox's request for a model, read and checked."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from engine.gateway import apis, rules
from engine.gateway.exchange import Refused
from engine.gateway.gate import COMMANDS, Gate
from engine.gateway.replies import MALFORMED
from engine.models.loose_json import load
from events.conversation import Message
from events.settings import ModelSettings

NOT_JSON = "The body is not the JSON that this endpoint takes."


class Asked(NamedTuple):
    api: apis.Api
    path: str  # after the provider's base URL
    body: dict[str, Any]
    table: ModelSettings
    role: str
    history: Sequence[Message]
    uses_web: bool


def parse(
    gate: Gate, purpose: str, target: str, api: apis.Api, match: re.Match[str], data: bytearray
) -> Asked:
    try:
        body = load(data, dict[str, Any])
        history = api.history(body) if purpose != COMMANDS else []
    except MALFORMED:
        raise Refused(400, NOT_JSON) from None
    name = match.groupdict().get("model") or body.get("model")
    if api is apis.GEMINI:
        body.pop("model", None)
    routes = gate.routes(purpose)
    for table, role in routes:
        if (table.provider, table.model_name.removeprefix("models/")) == (api.provider, name):
            query = "&".join(re.findall(r"(?<=[?&])(?:beta=true|alt=sse)(?=&|$)", target))
            path = f"{match['rest']}?{query}".rstrip("?")
            return Asked(api, path, body, table, role, history, rules.check(body, gate.hosted_tools))
    known = ", ".join(str(table.model) for table, _ in routes) or "none"
    raise Refused(403, f"The model {str(name)[:100]!r} is not configured. The models here are: {known}.")
