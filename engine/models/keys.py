"""Providers' keys, which come from the environment and from nowhere else."""

import os

from events.errors import BadInput

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GEMINI_API_KEY"}


def key_variable(provider: str) -> str | None:
    """Of Google's two variables, its SDK prefers GOOGLE_API_KEY."""
    if provider == "google" and os.environ.get("GOOGLE_API_KEY", "").strip():
        return "GOOGLE_API_KEY"
    return "VLLM_API_KEY" if provider == "vllm" else KEY_VARIABLES.get(provider)


def read_key(provider: str) -> str:
    """Empty when there is none. A key that no header can hold is refused here, unprinted."""
    variable = key_variable(provider)
    key = os.environ.get(variable, "").strip() if variable else ""
    if not (key.isascii() and key.isprintable()):
        raise BadInput(f"{variable} holds a line break or another character that no key has. Set it again.")
    return key


def without_key(text: str, key: str) -> str:
    """Servers echo a key that they refuse. A short one is a stand-in, such as "none"."""
    return text.replace(key, "[key]") if len(key) > 7 else text
