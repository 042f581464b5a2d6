import re
import shlex
import subprocess
import sys
import tomllib

import pytest

import cli
from engine.config import flatten, load_settings, parse_changes
from engine.forecast import forecast
from engine.run import Run
from engine.tables import convert, read_toml
from events.catalog import TYPE_NAMES
from events.settings import Settings
from events.task import TaskInfo
from tests.lab import ROOT, make_task

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = sorted(ROOT.glob("examples/*.toml"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES + EXAMPLES, ids=lambda page: page.name)
def test_every_command_parses_and_sets_only_known_keys(page):
    text = "\n".join(blocks(page, "(?:sh|bash|console)?")) if page.suffix == ".md" else page.read_text()
    for line in re.findall(r"(?:^[#$ ]*replica|cli\.py) ([a-z].*)", text.replace("\\\n", " "), re.MULTILINE):
        args = cli.parser().parse_args(shlex.split(re.split(r" [|&>]|  ", line)[0], comments=True))
        convert(parse_changes(getattr(args, "set", [])), Settings, line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_configuration_in_the_docs_has_valid_keys_and_values(page):
    for block in blocks(page, "toml"):
        table = tomllib.loads(block)
        convert(table, TaskInfo if table.keys() & {"paper", "rejected", "hours"} else Settings, page)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_every_example_passes_a_dry_run(example, tmp_path):
    make_task(tmp_path / "tasks/one")
    make_task(tmp_path / "tasks/two", split="test")
    changes = [
        f"{key}={tmp_path}" for key in flatten(read_toml(example)) if key.startswith("sandbox.mounts.")
    ]
    planned = Run(load_settings(example, [f"tasks={tmp_path / 'tasks'}", *changes]), tmp_path / "run")
    assert "rollout" in forecast(planned)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_settings_reference_is_what_the_structs_give():
    made = subprocess.check_output([sys.executable, ROOT / "docs/make_settings.py"], text=True)
    assert made == (ROOT / "docs/settings.md").read_text()


def test_every_event_and_every_dependency_is_in_the_docs():
    assert [
        name for name in TYPE_NAMES.values() if f"`{name}`" not in (ROOT / "docs/log.md").read_text()
    ] == []
    names = (
        re.match(r"[\w-]+", line)[0] for line in read_toml(ROOT / "pyproject.toml")["project"]["dependencies"]
    )
    assert [name for name in names if f"`{name}`" not in (ROOT / "docs/architecture.md").read_text()] == []
