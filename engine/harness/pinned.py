"""A Codex judge's requests, rebuilt from what can be trusted.

The judge runs the agent's code, which could borrow its token and ask the model for any verdict. So the first
request, made before any such code has run, is kept, and later ones add nothing to it but results of tools.
"""

from collections.abc import Sequence
from typing import Any

from engine.gateway.replies import responses_call

Item = dict[str, Any]


class Pinned:
    def __init__(self, first: Item, notices: int) -> None:
        """`notices` is how many of our notices the first request already holds."""
        self._first, self._items, self._notices = first, list(first["input"]), notices
        self._open: list[Item] = []

    def add_reply(self, items: Sequence[Item]) -> None:
        self._items += items
        self._open += [item for item in items if responses_call(item)]

    def request(self, sent: Item, notices: Sequence[str]) -> Item:
        results = [item for item in sent["input"] if str(item.get("type")).endswith("_output")]
        for call in self._open:
            lost = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Interrupted."}
            self._items.append(next((r for r in results if r.get("call_id") == call["call_id"]), lost))
        for text in notices[self._notices :]:
            content = [{"type": "input_text", "text": text}]
            self._items.append({"type": "message", "role": "user", "content": content})
        self._open, self._notices = [], len(notices)
        return self._first | {"input": list(self._items)}
