"""The experiments' prompts and scripts, as Jinja templates."""

from pathlib import Path

from engine.prompts import fill


def render(name: str, /, **values: object) -> str:
    return fill(Path(__file__).parent.joinpath(name).read_text("utf-8"), name, **values)
