"""Every event, and its JSON form. Each module of this package holds the events of one subject."""

import functools
import importlib
import json
import operator
import pkgutil
import re
from collections.abc import Iterator

import msgspec

import events
from events.event import Event

for _module in pkgutil.iter_modules(events.__path__):
    if not _module.ispkg and _module.name != "catalog":
        importlib.import_module(f"events.{_module.name}")


def _leaves(kind: type[Event]) -> Iterator[type[Event]]:
    for child in kind.__subclasses__():
        yield from _leaves(child) if child.__subclasses__() else (child,)


TYPE_NAMES: dict[type[Event], str] = {kind: str(kind.__struct_config__.tag) for kind in _leaves(Event)}
_DECODER: msgspec.json.Decoder[Event] = msgspec.json.Decoder(functools.reduce(operator.or_, TYPE_NAMES))
_SURROGATE = re.compile("[\ud800-\udfff]")

decode = _DECODER.decode


def encode(value: object) -> bytes:
    """JSON in which half a surrogate pair, which UTF-8 cannot hold, is the replacement character."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return msgspec.json.encode(json.loads(_SURROGATE.sub("\ufffd", text)))
