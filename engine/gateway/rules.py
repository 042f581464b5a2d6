"""What a request may ask of a provider: to generate, with tools that run in the sandbox."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from engine.gateway.exchange import Refused

# Tools are named by their `type`, and Gemini's by their key. Whatever is not named here never passes.
_OWN_TOOLS = re.compile(
    r"function|custom|namespace|localshell|applypatch|functiondeclarations|toolsearch"
    r"|(bash|texteditor|memory|toolsearchtool(regex|bm25))\d*"
)
_WEB_TOOLS = re.compile(r"web(search|fetch)\w*|googlesearch(retrieval)?|urlcontext|googlemaps")
_WEB_OPTIONS = ("websearchoptions", "plugins", "enablesearch", "searchparameters")
_URLS = ("url", "imageurl", "fileurl", "videourl", "audiourl", "fileuri")  # which the provider would fetch
# These reach things stored in the account, other models or other servers, or hide what a request costs.
_OPTIONS = (
    *("background", "conversation", "prompt", "container"),
    *("mcpservers", "cachedcontent", "models", "fallbacks"),
)
# The only tiers with a price here.
_USUAL_TIERS = ("auto", "default", "standard", "standardonly", "unspecified")
# Schemas, and what tools were given or gave back, which no provider acts on.
_DATA = (
    *("parameters", "parametersjsonschema", "inputschema", "inputexamples", "schema", "responseschema"),
    *("responsejsonschema", "args", "arguments", "response", "metadata", "clientmetadata", "action"),
)


def plain(name: object) -> str:
    """Gemini takes each key in two spellings."""
    return str(name).lower().replace("_", "")


def check(body: Mapping[str, Any], web_allowed: bool) -> bool:
    """Whether the request has the provider reach the web. Raises `Refused` for what may not pass."""
    for name, value in body.items():
        if value and plain(name) in _OPTIONS:
            raise Refused(403, f"`{name}` does not pass the gateway.")
        if value and plain(name) in ("servicetier", "speed") and plain(value) not in _USUAL_TIERS:
            raise Refused(
                403, f"This `{name}` has other prices, and does not pass the gateway. Leave it out."
            )
    web = [f"`{name}`" for name, value in body.items() if value is not None and plain(name) in _WEB_OPTIONS]
    for name, value in _fields(body):
        if name == "tools":
            web += _web_tools(value)
        elif name in _URLS and isinstance(value, str) and not value.startswith("data:"):
            web.append("A URL for the provider to fetch")
        elif name == "fileid" and value:
            raise Refused(403, "Files kept by the provider do not pass the gateway. Send the data itself.")
    if web and not web_allowed:
        raise Refused(403, f"{web[0]} counts as network, and `sandbox.hosted_tools` does not allow it here.")
    return bool(web)


def _fields(body: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    waiting: list[Any] = [body]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            is_call = value is not body and value.get("type") in ("tool_use", "server_tool_use")
            for key, inner in value.items():
                name = plain(key)
                if name not in _DATA and not (is_call and name == "input"):
                    if not (name == "url" and value.get("type") in ("url_citation", "web_search_result")):
                        yield name, inner
                    waiting.append(inner)


def _web_tools(tools: Any) -> Iterator[str]:
    for tool in tools if isinstance(tools, list) else [tools]:
        if not isinstance(tool, dict):
            continue
        is_anthropics_own = "input_schema" in tool and not tool.get("type")
        kinds = [tool["type"]] if tool.get("type") else ["custom"] if is_anthropics_own else []
        others = [key for key in tool if tool[key] is not None]
        for kind in kinds + [key for key in others if not kinds or _WEB_TOOLS.fullmatch(plain(key))]:
            if _WEB_TOOLS.fullmatch(plain(kind)):
                yield f"The tool `{str(kind)[:60]}`"
            elif not _OWN_TOOLS.fullmatch(plain(kind)):
                raise Refused(403, f"The tool `{str(kind)[:60]}` runs at the provider, and does not pass.")
