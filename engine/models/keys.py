"""Providers' keys, which come from the environment and from nowhere else."""

import os
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from events.errors import BadInput
from events.settings import ModelSettings, Table

S = TypeVar("S", bound=Table)
KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GEMINI_API_KEY"}


def key_variable(table: ModelSettings) -> str | None:
    """Of Google's two variables, its SDK prefers GOOGLE_API_KEY."""
    if table.urls and table.key_variable:
        return None if table.key_variable == "none" else table.key_variable
    if table.provider == "google" and os.environ.get("GOOGLE_API_KEY", "").strip():
        return "GOOGLE_API_KEY"
    return "VLLM_API_KEY" if table.provider == "vllm" else KEY_VARIABLES.get(table.provider)


def withhold_keys(settings: S, tables: Iterable[ModelSettings]) -> S:
    """Where one of `tables` calls a provider itself, that provider's key goes to no `base_url` unasked."""
    called = {table.provider for table in tables if not table.urls} & KEY_VARIABLES.keys()

    def guarded(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [guarded(item) for item in value]
        if not isinstance(value, dict):
            return value
        provider = str(value.get("model") or "").partition("/")[0]  # a stage or a rubric may inherit its own
        if value.get("base_url") and not value.get("key_variable") and provider in (*called, ""):
            return value | {"key_variable": "none"}
        return {name: guarded(item) for name, item in value.items()}

    return msgspec.convert(guarded(msgspec.to_builtins(settings)), type(settings)) if called else settings


def check_key(table: ModelSettings) -> None:
    """A model needs its key, unless it has a server of its own and names none."""
    needed = table.key_variable if table.urls else table.provider in KEY_VARIABLES
    if not read_key(table) and needed and (variable := key_variable(table)):
        raise BadInput(f"{table.model} needs a key. Set {variable} in the environment.")


def read_key(table: ModelSettings) -> str:
    """Empty when there is none. A key that no header can hold is refused here, unprinted."""
    variable = key_variable(table)
    key = os.environ.get(variable, "").strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key


def without_key(text: str, key: str) -> str:
    """Servers echo a key that they refuse. A short one is a stand-in, such as "none"."""
    return text.replace(key, "[key]") if len(key) > 7 else text
