"""Which server gets which key."""

import pytest

from engine.config import load_settings, model_tables
from engine.experiments import optimize
from engine.models.keys import read_key
from events.errors import BadInput, Stopped
from events.settings import ModelSettings
from projections.stages import all_stages
from tests.lab import make_task
from tests.providers import Providers

OWN, OTHER, VLLM = "the-providers-key", "the-other-servers-key", "vllms-key"
ELSEWHERE, MOVED = (f'base_url = "http://localhost:{port}/v1"' for port in (1, 2))


@pytest.fixture(autouse=True)
def keys_are_set(monkeypatch):
    for name, key in (("OPENAI", OWN), ("OTHER", OTHER), ("VLLM", VLLM)):
        monkeypatch.setenv(f"{name}_API_KEY", key)


@pytest.mark.parametrize(
    ("agent", "judge", "more", "keys"),
    [
        (ELSEWHERE, ELSEWHERE, "", [OWN, OWN, OWN]),
        (ELSEWHERE, "", "", ["", OWN, OWN]),
        (f'{ELSEWHERE}, key_variable = "OTHER_API_KEY"', "", "", [OTHER, OWN, OWN]),
        ("", f'{ELSEWHERE}, key_variable = "OPENAI_API_KEY"', "", [OWN, OWN, OWN]),
        (ELSEWHERE, "draws = 0", "", [""]),
        ("", "", f"rubric.{ELSEWHERE}", [OWN, OWN, ""]),
        ("", f'{ELSEWHERE}, key_variable = "OTHER_API_KEY"', "rubric.effort = 'low'", [OWN, OTHER, OTHER]),
        (
            "",
            "",
            f"train.stages = [{{from_step = 2, judge.{ELSEWHERE}}}]",
            ["", OWN, OWN, "", "", ""],
        ),
    ],
)
def test_a_providers_key_goes_to_no_second_server_unasked(tmp_path, agent, judge, more, keys):
    model = "local/a" if "train" in more else "openai/a"
    (tmp_path / "run.toml").write_text(
        f'agent = {{model = "{model}"{agent and ", "}{agent}}}\n'
        f'judge = {{model = "openai/j"{judge and ", "}{judge}}}\n{more}'
    )
    stages = all_stages(load_settings(tmp_path / "run.toml"))
    assert [read_key(table) for stage in stages for table in model_tables(stage)] == keys


@pytest.mark.parametrize(
    ("first", "changes", "keys"),
    [
        ("model = 'openai/j', key_variable = 'OTHER_API_KEY'", [MOVED, "effort = 'low'"], [OTHER, "", ""]),
        (
            "model = 'vllm/j'",
            [MOVED, "model = 'openai/j'", f"model = 'vllm/j', {MOVED}"],
            [VLLM, VLLM, "", VLLM],
        ),
    ],
)
def test_a_stage_that_moves_the_judge_takes_no_other_servers_key_along(tmp_path, first, changes, keys):
    stages = ", ".join(f"{{from_step = {step}, judge = {{{one}}}}}" for step, one in enumerate(changes, 2))
    (tmp_path / "run.toml").write_text(
        f"agent.model = 'local/a'\nrubric.model = 'openai/r'\njudge = {{{first}, {ELSEWHERE}}}\n"
        f"train.stages = [{stages}]"
    )
    assert [read_key(stage.judge) for stage in all_stages(load_settings(tmp_path / "run.toml"))] == keys


def test_a_later_judge_gets_no_key_of_a_provider_that_the_run_called(lab):
    with Providers() as other:
        other.scripts = lab.server.scripts
        lab.env |= {"OPENAI_API_KEY": OWN}
        lab.run("rubric.model=openai/r")
        lab.cli("rejudge", lab.out, "--name=moved", f"--set=judge.base_url={other.url}")
    assert {asked.headers.get("authorization") for asked in other.requests} == {None}


def test_the_prompt_writers_key_stays_from_the_agents_server(lab, monkeypatch):
    make_task(lab.tasks / "two", split="test")
    checked = []

    def first_use(table):
        checked.append((table.model, read_key(table)))
        if len(checked) == 2:
            raise Stopped("enough")

    monkeypatch.setattr(optimize, "check_key", first_use)
    with pytest.raises(Stopped, match="enough"):
        optimize.optimize_prompt(load_settings(lab.config), lab.out, ModelSettings(model="openai/w"), 2, 1)
    assert checked == [("openai/w", OWN), ("openai/agent", "")]


def test_a_key_typed_in_place_of_its_variable_is_refused(lab):
    with pytest.raises(BadInput, match="MY_SERVER_API_KEY"):
        load_settings(lab.config, ["agent.key_variable=gsk_0123"])


def test_two_servers_get_their_own_keys_and_a_later_judge_inherits_neither(lab):
    with Providers() as other:
        other.scripts = lab.server.scripts
        changes = [f"{role}.base_url={other.url}" for role in ("agent", "judge")]
        changes += ["agent.key_variable=A_API_KEY", "judge.key_variable=J_API_KEY"]
        lab.env |= {"A_API_KEY": OWN}
        assert "J_API_KEY" in lab.run(*changes, status=2).stderr
        doctor = lab.cli("doctor", lab.config, *(f"--set={change}" for change in changes), status=1)
        assert "FAILED  J_API_KEY" in doctor.stdout
        lab.env |= {"J_API_KEY": OTHER}
        lab.run(*changes)
        lab.cli("rejudge", lab.out, "--name=moved", f"--set=judge.base_url={other.url}/")
    sent = [(asked["model"], asked.headers.get("authorization")) for asked in other.requests[-4:]]
    assert sent == [*[("agent", f"Bearer {OWN}")] * 2, ("judge", f"Bearer {OTHER}"), ("judge", None)]
