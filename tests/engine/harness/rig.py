"""The real Codex CLI and Claude Code in real sandboxes, against a scripted server."""

import json
import os
import re
import threading
import uuid

from engine.sandbox.coding_agents import find_coding_agent
from events.judging import DIMENSIONS
from tests.engine.sandbox.rig import settings_for
from tests.needs import need
from tests.providers import Providers, Said, stream, write_anthropic, write_responses
from tests.scripted import Http, call, say

KEYS = {"OPENAI_API_KEY": "sk-openai-dummy-0123456789", "ANTHROPIC_API_KEY": "sk-ant-dummy-0123456789"}


def ample():
    """Seconds in which a coding agent starts and makes two requests, however busy the machine is."""
    return round(7 + 2.5 * os.getloadavg()[0] / os.cpu_count())


class Sent(dict):
    """A coding agent's request, to either API."""

    @property
    def history(self):
        return self.get("input") or self["messages"]

    @property
    def text(self):
        return json.dumps(self)

    @property
    def turn(self):
        """How often the model has replied. Each scripted reply has one message or one call."""
        return sum(item.get("role") == "assistant" or "name" in item for item in self.history)

    @property
    def prompts(self):
        parts = [item["content"] for item in self.history if item.get("role") == "user"]
        texts = [part if isinstance(part, str) else part[-1].get("text", "") for part in parts]
        return [text for text in texts if text and not text.startswith("<")]

    @property
    def last(self):
        return json.dumps(
            [item for item in self.history if item.get("role") not in ("system", "developer")][-1]
        )

    def run(self, command, **more):
        """A reply that runs a command, in the tool of whichever program asks."""
        if "input" in self:
            return say("", call("exec_command", cmd=command, **{"yield_time_ms": 30000} | more))
        return say("", call("Bash", command=command, **more))


class CodingServer(Providers):
    """Scripts named in `raw` are given a `Sent`, and the others serve our own loop."""

    def __init__(self):
        super().__init__()
        self.raw = {}

    def answer(self, path, headers, body):
        if body.get("model") not in self.raw:
            return super().answer(path, headers, body)
        sent = Sent(body)
        sent.headers = headers
        self.requests.append(sent)
        try:
            reply = self.raw[body["model"]](sent)
        except (AssertionError, LookupError, TypeError, StopIteration) as error:
            return Http(400, f"The script failed: {error!r}")  # or it would be waited out as an outage
        if isinstance(reply, Http):
            return reply
        said, name = Said(reply), uuid.uuid4().hex[:12]
        said.calls = [(f"{id}_{name}", *rest) for id, *rest in said.calls]
        written = (write_responses if "input" in sent else write_anthropic)(said)
        events = [json.loads(line) for line in re.findall("data: (.*)", written.body)]
        for event in events:
            if "message" in event:
                event["message"] |= {"id": f"msg_{name}", "type": "message", "role": "assistant"}
                event["message"] |= {"model": body["model"]}
            if response := event.get("response"):
                response["id"] = f"resp_{name}"
                response["usage"] = response["usage"] and response["usage"] | {"total_tokens": said.prompt}
            if event.get("item", {}).get("id") == "msg":
                event["item"]["id"] = f"msg_{name}"
            if "." in event.get("item", {}).get("name", ""):
                event["item"]["namespace"], event["item"]["name"] = event["item"]["name"].split(".")
        return stream(*events)


def items(*output):
    """A reply of the Responses API, item by item."""
    done = ({"type": "response.output_item.done", "item": item} for item in output)
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return stream(*done, {"type": "response.completed", "response": {"id": "resp", "usage": usage}})


def commands(*lines, then="Done."):
    """A script that runs these commands in turn, and then speaks."""
    return lambda sent: sent.run(lines[sent.turn]) if sent.turn < len(lines) else say(then)


def answer(sent, score, weights=None):
    wanted = re.search(r"exactly (\d+) numbers", sent.text)
    weights = [1] * int(wanted[1]) if weights is None else weights
    scores = dict.fromkeys(DIMENSIONS, score)
    return say(json.dumps({"scores": scores, "turn_weights": weights, "rationale": "Seen."}))


class Signal(threading.Event):
    def awaited(self):
        assert self.wait(300)


def equip(lab, kind="local"):
    need(
        find_coding_agent("codex") and find_coding_agent("claude"), "the coding agents (source .ci/agents.sh)"
    )
    image = settings_for(kind).image
    lab.env |= KEYS
    config = lab.config.read_text().replace('kind = "local"', f'kind = "{kind}"\nimage = "{image}"')
    lab.config.write_text(config)
    return lab


def as_tool(lab, model="coder"):
    return [f"coding_agent.model=openai/{model}", f"coding_agent.base_url={lab.server.url}"]


def as_baseline(harness):
    model = {"codex": "openai/gpt-5.5", "claude-code": "anthropic/claude-opus-4-8"}[harness]
    return model.partition("/")[2], [f"agent.harness={harness}", f"agent.model={model}"]
