"""The prompts, as Jinja templates. A placeholder with no value is an error."""

import functools
from pathlib import Path

import jinja2
import jinja2.sandbox
import msgspec

from engine.models.seam import Tool
from events.errors import BadInput

FOLDER = Path(__file__).parent
_JINJA = jinja2.sandbox.SandboxedEnvironment(
    loader=jinja2.FileSystemLoader(FOLDER),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    auto_reload=False,
)
_compile = functools.lru_cache(256)(_JINJA.from_string)


def render(name: str, /, **values: object) -> str:
    return _JINJA.get_template(name).render(values).strip()


def fill(template: str, where: str, /, **values: object) -> str:
    """Render a template that a user or a model wrote."""
    try:
        return _compile(template).render(values).strip()
    except Exception as error:  # noqa: BLE001 - a template is a program, and may raise anything
        raise BadInput(f"{where} cannot be filled in: {error}. It may use: {', '.join(values)}.") from None


@functools.cache
def texts() -> dict[str, str]:
    """Every built-in prompt, by file name."""
    files = (path for path in sorted(FOLDER.iterdir()) if path.suffix in (".md", ".json", ".sh"))
    return {path.name: path.read_text("utf-8") for path in files}


@functools.cache
def tools(*names: str) -> tuple[Tool, ...]:
    known = {tool.name: tool for tool in msgspec.json.decode(texts()["tools.json"], type=list[Tool])}
    return tuple(known[name] for name in names)
