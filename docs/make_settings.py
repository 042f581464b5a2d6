"""Prints settings.md from the structs and the comments on their keys: `python docs/make_settings.py`."""

import inspect
import re
import sys
from pathlib import Path

import msgspec

sys.path.insert(0, str(Path(__file__).parents[1]))

from events import settings
from events.task import TaskInfo

HEAD = """# Settings

<!-- Made by docs/make_settings.py from events/settings.py and events/task.py. -->

A configuration is a TOML file in UTF-8. Paths are relative to the file, and so are those given with `--set`.
`--set KEY=VALUE` changes one key and needs no quotes. An unknown key is an error that suggests the nearest.
A duration reads `90s` or `1h30m`, and a size `512MiB` or `16GiB`. A model is `PROVIDER/NAME`, with provider
`local`, `vllm`, `openai`, `anthropic` or `google`.
"""
SECTIONS = {
    "The top level": settings.Settings,
    "Every table with a model": settings.ModelSettings,
    "`[agent]`": settings.AgentSettings,
    "`[coding_agent]`": settings.CodingAgentSettings,
    "`[judge]`": settings.JudgeSettings,
    "`[sandbox]`": settings.SandboxSettings,
    "`[train]`": settings.TrainSettings,
    "`[cluster]`": settings.ClusterSettings,
    "`task.toml`": TaskInfo,
}


def section(title: str, table: type[msgspec.Struct]) -> str:
    comments = dict(re.findall(r"^    (\w+): .*  # (.*)$", inspect.getsource(table), re.MULTILINE))
    lines = [f"## {title}", "", table.__doc__ or "", "", "| key | default | meaning |", "|---|---|---|"]
    for field in msgspec.structs.fields(table):
        if field.name in comments:
            unset = field.default in (None, (), msgspec.NODEFAULT)
            default = (
                "required"
                if field.required
                else ""
                if unset
                else f"`{msgspec.json.encode(field.default).decode()}`"
            )
            choices = re.search(r"Literal\[(.*?)\]", str(field.type))
            among = f" ({choices[1].replace(chr(39), '`')})" if choices else ""
            lines.append(f"| `{field.name}` | {default} | {comments[field.name]}{among} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(HEAD, *(section(title, table) for title, table in SECTIONS.items()), sep="\n", end="")
