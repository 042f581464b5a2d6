"""A scripted Chat Completions server on loopback."""

import json
import re
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from events.judging import DIMENSIONS


@dataclass
class Http:
    """An answer that is sent as it is."""

    status: int
    body: str | bytes = "{}"
    headers: dict = field(default_factory=dict)

    def send(self, handler):
        body = self.body.encode() if isinstance(self.body, str) else self.body
        handler.send_response(self.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **self.headers,
        }.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(body)


class Asked(dict):
    """A request's body."""

    @property
    def turn(self):
        return sum(message["role"] == "assistant" for message in self["messages"])

    @property
    def text(self):
        return "\n".join(str(message["content"]) for message in self["messages"])

    @property
    def last(self):
        return self["messages"][-1]["content"]

    @property
    def weights_wanted(self):
        found = re.search(r"exactly (\d+) numbers", self.text)
        return int(found[1]) if found else 0


def call(name, arguments=None, **named):
    text = json.dumps(named) if arguments is None else arguments
    return {"type": "function", "function": {"name": name, "arguments": text}}


def shell(command, **more):
    return call("shell", command=command, **more)


def say(text="", *calls, tokens=10, prompt_tokens=100, finish="stop", **more):
    calls = [{"id": f"call_{index}", **one} for index, one in enumerate(calls)]
    message = {"role": "assistant", "content": text, "tool_calls": calls or None, **more}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": tokens}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


def verdict(score, weights):
    scores = (
        dict.fromkeys(DIMENSIONS, score)
        if not isinstance(score, list)
        else dict(zip(DIMENSIONS, score, strict=True))
    )
    return say("", call("submit_verdict", scores=scores, turn_weights=weights, rationale="Because."))


def turns(*replies):
    """A script that gives these replies in turn, and then finishes."""
    return lambda asked: replies[asked.turn] if asked.turn < len(replies) else say("Done.")


class Scripted(ThreadingHTTPServer):
    """`scripts` maps a model's name to a function from `Asked` to `say(...)` or `Http(...)`."""

    request_queue_size = 1024

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests = []
        self.scripts = {
            "agent": turns(say("Drawing.", shell("echo plot > plot.png; echo Notes. > writeup.md"))),
            "judge": lambda asked: (
                verdict(0.5, [1] * asked.weights_wanted) if "tools" in asked else say("A rubric.")
            ),
        }

    def asked(self, model):
        return [request for request in self.requests if request["model"] == model]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = Asked(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.requests.append(asked)
        script = self.server.scripts.get(asked["model"]) if self.path == "/v1/chat/completions" else None
        answer = script(asked) if script else Http(404)
        answer = answer if isinstance(answer, Http) else Http(200, json.dumps(answer))
        answer.send(self)
