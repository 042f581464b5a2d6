"""Each provider's API on one loopback server, driven by the scripts of `tests.scripted`.

A script is given the request as Chat Completions would have it (`asked.raw` is the real body), and its
`say(...)` goes out in the provider's own form. Like the real servers, this one refuses a history that has
lost its signed reasoning or a call's result, or that holds an empty turn.
"""

import base64
import json
import re
from http.server import BaseHTTPRequestHandler

from tests.scripted import Asked, Http, Scripted

SIGNATURE = base64.urlsafe_b64encode(b"signed \xfb\xff\xfe").decode()


class Invalid(Exception):
    """The request breaks one of the provider's rules."""


def require(condition, rule):
    if not condition:
        raise Invalid(rule)


def stream(*events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Http(200, body, {"Content-Type": "text/event-stream"})


def message(role, texts, images=(), **more):
    """`images` are in base64."""
    text = "".join(texts)
    pictures = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{i}"}} for i in images]
    return {"role": role, "content": [{"type": "text", "text": text}, *pictures] if images else text, **more}


def tool_call(id, name, arguments):
    return {"id": id, "function": {"name": name, "arguments": arguments}}


class Said:
    """A script's reply, taken apart."""

    def __init__(self, reply):
        (choice,), usage = reply["choices"], reply["usage"]
        said = choice["message"]
        self.refused = bool(said.get("refusal"))
        self.cut = choice["finish_reason"] == "length"
        self.text = said["content"] or said.get("refusal") or ""
        self.reasoning = said.get("reasoning_content", "")
        self.calls = [
            (c["id"], c["function"]["name"], c["function"]["arguments"]) for c in said["tool_calls"] or ()
        ]
        self.prompt, self.output = usage["prompt_tokens"], usage["completion_tokens"]
        self.cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)


def read_gemini(body):
    messages = [message("system", [p["text"] for p in body.get("systemInstruction", {}).get("parts", ())])]
    owed = []
    for content in body["contents"]:
        parts = content.get("parts")
        require(parts and all(part != {"text": ""} for part in parts), "parts must not be empty")
        texts = [part["text"] for part in parts if "text" in part and not part.get("thought")]
        results = [part["functionResponse"] for part in parts if "functionResponse" in part]
        require([result["name"] for result in results] == owed, "each call needs its response")
        calling = [part for part in parts if "functionCall" in part]
        owed = [part["functionCall"]["name"] for part in calling]
        if content["role"] == "model":
            require(not calling or calling[0].get("thoughtSignature") == SIGNATURE, "missing signature")
            calls = [
                tool_call("", n, json.dumps(p["functionCall"]["args"]))
                for n, p in zip(owed, calling, strict=True)
            ]
            messages.append(message("assistant", texts, tool_calls=calls))
            continue
        messages += [message("tool", [result["response"]["output"]]) for result in results]
        images = [
            p["inlineData"]["data"].translate(str.maketrans("-_", "+/")) for p in parts if "inlineData" in p
        ]
        messages += [message("user", texts, images)] if texts or images else []
    declared = [one for tool in body.get("tools", ()) for one in tool["functionDeclarations"]]
    return messages, [tool["name"] for tool in declared], body["generationConfig"]["maxOutputTokens"]


def write_gemini(said):
    parts = [{"text": said.reasoning, "thought": True}] if said.reasoning else []
    parts += [{"text": said.text}] if said.text else []
    reason = "SAFETY" if said.refused else "MAX_TOKENS" if said.cut else "STOP"
    try:
        calls = [{"functionCall": {"name": name, "args": json.loads(text)}} for _, name, text in said.calls]
    except ValueError:
        parts, calls, reason = [], [], "MALFORMED_FUNCTION_CALL"
    parts += [call | ({} if at else {"thoughtSignature": SIGNATURE}) for at, call in enumerate(calls)]
    thoughts = said.output // 2 if said.reasoning else 0
    usage = {"promptTokenCount": said.prompt, "cachedContentTokenCount": said.cached}
    usage |= {"candidatesTokenCount": said.output - thoughts, "thoughtsTokenCount": thoughts}
    content = {"role": "model"} | ({"parts": parts} if parts else {})
    return Http(
        200,
        json.dumps({"candidates": [{"content": content, "finishReason": reason}], "usageMetadata": usage}),
    )


def read_anthropic(body):
    def read(role, blocks, **more):
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        require(all(text.strip() for text in texts), "text blocks must hold more than whitespace")
        return message(role, texts, [b["source"]["data"] for b in blocks if b["type"] == "image"], **more)

    require(body["stream"], "this server only streams")
    require(json.dumps(body).count('"cache_control"') <= 4, "at most 4 blocks may have cache_control")
    messages, owed = [read("system", body.get("system", ()))], []
    for turn in body["messages"]:
        blocks = turn["content"]
        require(blocks and blocks[-1]["type"] != "thinking", "a turn cannot be empty or end in thinking")
        require([block.get("tool_use_id") for block in blocks[: len(owed)]] == owed, "results come first")
        require(all(b["signature"] == SIGNATURE for b in blocks if b["type"] == "thinking"), "bad signature")
        messages += [read("tool", block["content"]) for block in blocks[: len(owed)]]
        rest, uses = blocks[len(owed) :], [block for block in blocks if block["type"] == "tool_use"]
        require(all(isinstance(use["input"], dict) for use in uses), "input must be an object")
        owed = [use["id"] for use in uses]
        calls = [tool_call(use["id"], use["name"], json.dumps(use["input"])) for use in uses]
        messages += [read(turn["role"], rest, tool_calls=calls)] if rest else []
    return messages, [tool["name"] for tool in body.get("tools", ())], body["max_tokens"]


def write_anthropic(said):
    def pieces(kind, field, text):
        return [{"type": f"{kind}_delta", field: text[at : at + 7]} for at in range(0, len(text), 7)]

    blocks = []
    if said.reasoning:
        signed = {"type": "signature_delta", "signature": SIGNATURE}
        start = {"type": "thinking", "thinking": "", "signature": ""}
        blocks.append((start, [*pieces("thinking", "thinking", said.reasoning), signed]))
    if said.text:
        blocks.append(({"type": "text", "text": ""}, pieces("text", "text", said.text)))
    for id, name, text in said.calls:
        start = {"type": "tool_use", "id": id, "name": name, "input": {}}
        blocks.append((start, pieces("input_json", "partial_json", text)))
    usage = {"input_tokens": said.prompt - said.cached, "cache_read_input_tokens": said.cached}
    usage["output_tokens"] = min(said.output, 1)
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, (start, deltas) in enumerate(blocks):
        events += [{"type": "content_block_start", "index": index, "content_block": start}, {"type": "ping"}]
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    reason = (
        "refusal" if said.refused else "max_tokens" if said.cut else "tool_use" if said.calls else "end_turn"
    )
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": said.output}}
    return stream(*events, end, {"type": "message_stop"})


def read_responses(body):
    def read(role, content):
        parts = [{"text": content}] if isinstance(content, str) else content
        images = [part["image_url"].partition(",")[2] for part in parts if "image_url" in part]
        return message(role, [part.get("text", "") for part in parts], images, tool_calls=[])

    require(body["stream"] and body["max_output_tokens"] >= 16, "max_output_tokens is below its minimum")
    items, messages = body["input"], []
    for item, after in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require(item.get("encrypted_content") == SIGNATURE, "reasoning is not stored")
            require("id" in after, "reasoning needs its following item")
        elif kind == "function_call":
            messages += [] if messages[-1]["role"] == "assistant" else [read("assistant", "")]
            messages[-1]["tool_calls"].append(tool_call(item["call_id"], item["name"], item["arguments"]))
        else:
            messages.append(read(item.get("role", "tool"), item.get("content", item.get("output"))))
    made, answered = (
        [item["call_id"] for item in items if item.get("type") == kind]
        for kind in ("function_call", "function_call_output")
    )
    require(made == answered, "each call needs its output")
    return messages, [tool["name"] for tool in body.get("tools", ())], body["max_output_tokens"]


def write_responses(said):
    items = []
    if said.reasoning:
        summary = [{"type": "summary_text", "text": said.reasoning}]
        items.append({"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": SIGNATURE})
    if said.text:
        part = (
            {"type": "refusal", "refusal": said.text}
            if said.refused
            else {"type": "output_text", "text": said.text}
        )
        items.append({"type": "message", "id": "msg", "role": "assistant", "content": [part]})
    for id, name, text in said.calls:
        items.append(
            {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": text}
        )
    usage = {"input_tokens": said.prompt, "output_tokens": said.output}
    response = {"output": items, "usage": usage | {"input_tokens_details": {"cached_tokens": said.cached}}}
    response["incomplete_details"] = {"reason": "max_output_tokens"} if said.cut else None
    return stream(
        {"type": "response.created", "response": {"output": [], "usage": None}},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.incomplete" if said.cut else "response.completed", "response": response},
    )


APIS = {
    "/v1/chat/completions": (None, None),
    "/v1/responses": (read_responses, write_responses),
    "/v1/messages": (read_anthropic, write_anthropic),
    r"/v1\w*/models/([^/:]+):generateContent": (read_gemini, write_gemini),
}


class Providers(Scripted):
    """`url` serves as the `base_url` of openai/, anthropic/ and google/ models alike."""

    def __init__(self, port=0):
        super().__init__(port)
        self.RequestHandlerClass = _Handler

    def answer(self, path, headers, body):
        for pattern, api in APIS.items():
            if found := re.fullmatch(pattern, path):
                return self._answer(*api, body.get("model") or found[1], headers, body)
        return Http(404)

    def _answer(self, read, write, model, headers, body):
        asked = Asked(body)
        if read:
            try:
                messages, tools, most = read(body)
            except Invalid as rule:
                return Http(400, json.dumps({"error": {"code": 400, "message": str(rule)}}))
            messages = [one for one in messages if one["role"] != "system" or one["content"]]
            asked = Asked(model=model, messages=messages, max_completion_tokens=most)
            asked.update({"tools": [{"function": {"name": name}} for name in tools]} if tools else {})
        asked.raw, asked.headers = body, headers
        self.requests.append(asked)
        reply = self.scripts[model](asked) if model in self.scripts else Http(404)
        if isinstance(reply, Http):
            return reply
        return write(Said(reply)) if write else Http(200, json.dumps(reply))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(self.path, self.headers, asked)
        answer.send(self)
