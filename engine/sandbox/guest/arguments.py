"""A model's arguments, checked one at a time."""

import json
import os

from .output import Refusal

HOME = "/home/agent"
WORKDIR = "/home/agent/task"
OWN_FOLDERS = ("/home/agent/", "/tmp/", "/run/replica/", "/dev/shm/")  # all that a command can write to
_DECODER = json.JSONDecoder(strict=False)  # models put real line breaks into strings


class Arguments:
    """Null means left out. Numbers and flags may come as text, which is all that some dialects have."""

    def __init__(self, text: str) -> None:
        try:
            values = _DECODER.decode(text.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise Refusal(f"the arguments are not valid JSON ({error}). Send one JSON object.") from None
        if not isinstance(values, dict):
            raise Refusal("the arguments must be one JSON object, with a key for each argument.")
        self._values = {key: value for key, value in values.items() if value is not None}

    def text(self, name: str, default: str | None = None) -> str:
        value = self._get(name, default)
        if isinstance(value, int) and not isinstance(value, bool):
            return str(value)
        if not isinstance(value, str):
            raise Refusal(f"`{name}` must be a string.")
        return value

    def path(self, name: str, default: str | None = None) -> str:
        return absolute(self.text(name, default))

    def count(self, name: str, default: int) -> int:
        """A whole number above zero. Zero means the default."""
        if (value := self._values.get(name)) is None:
            return default
        try:
            number = float(value) if isinstance(value, str) else value
        except ValueError:
            number = None
        if isinstance(number, bool) or not isinstance(number, int | float) or not number >= 0:
            raise Refusal(f"`{name}` must be a positive number.")
        return int(min(number, 10**15)) or default

    def flag(self, name: str) -> bool:
        value = self._get(name, False)
        value = {"true": True, "false": False}.get(value.lower()) if isinstance(value, str) else value
        if not isinstance(value, bool):
            raise Refusal(f"`{name}` must be true or false.")
        return value

    def argv(self, name: str) -> list[str]:
        value = self._get(name, None)
        words = [value] if isinstance(value, str) else value
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise Refusal(f"`{name}` must be a string or a list of strings.")
        if not "".join(words).strip():
            raise Refusal(f"`{name}` is empty.")
        if any(b"\0" in os.fsencode(word) for word in words):
            raise Refusal(f"`{name}` holds a NUL character, which no command can take.")
        return ["bash", "-c", *words] if len(words) == 1 else words

    def _get(self, name: str, default: object) -> object:
        value = self._values.get(name, default)
        if value is None:
            given = ", ".join(self._values)[:200] or "none"
            raise Refusal(f"the argument `{name}` is missing (arguments given: {given}).")
        return value


def absolute(path: str) -> str:
    if b"\0" in os.fsencode(path) or len(path) > 4096:
        raise Refusal("a path holds no NUL character and at most 4096 others.")
    return HOME + path[1:] if path == "~" or path.startswith("~/") else os.path.join(WORKDIR, path)
