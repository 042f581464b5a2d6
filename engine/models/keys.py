"""Providers' keys, which come from the environment and from nowhere else."""

import os

from events.errors import BadInput
from events.settings import ModelSettings

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GEMINI_API_KEY"}


def key_variable(table: ModelSettings) -> str | None:
    """Of Google's two variables, its SDK prefers GOOGLE_API_KEY."""
    if table.urls and table.key_variable:
        return None if table.key_variable == "none" else table.key_variable
    if table.provider == "google" and os.environ.get("GOOGLE_API_KEY", "").strip():
        return "GOOGLE_API_KEY"
    return "VLLM_API_KEY" if table.provider == "vllm" else KEY_VARIABLES.get(table.provider)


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
