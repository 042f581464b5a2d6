"""Which server gets which key."""

import pytest

from engine.config import load_settings, model_tables
from engine.models.keys import read_key
from events.errors import BadInput
from projections.stages import all_stages
from tests.providers import Providers

OWN, OTHER = "the-providers-key", "the-other-servers-key"
ELSEWHERE = 'base_url = "http://localhost:1/v1"'


@pytest.mark.parametrize(
    ("agent", "judge", "more", "keys"),
    [
        (ELSEWHERE, ELSEWHERE, "", [OWN, OWN, OWN]),
        (ELSEWHERE, "", "", ["", OWN, OWN]),
        (f'{ELSEWHERE}, key_variable = "OTHER_API_KEY"', "", "", [OTHER, OWN, OWN]),
        ("", f'{ELSEWHERE}, key_variable = "OPENAI_API_KEY"', "", [OWN, OWN, OWN]),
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
def test_a_providers_key_goes_to_no_second_server_unasked(tmp_path, monkeypatch, agent, judge, more, keys):
    monkeypatch.setenv("OPENAI_API_KEY", OWN)
    monkeypatch.setenv("OTHER_API_KEY", OTHER)
    model = "local/a" if "train" in more else "openai/a"
    (tmp_path / "run.toml").write_text(
        f'agent = {{model = "{model}"{agent and ", "}{agent}}}\n'
        f'judge = {{model = "openai/j"{judge and ", "}{judge}}}\n{more}'
    )
    stages = all_stages(load_settings(tmp_path / "run.toml"))
    assert [read_key(table) for stage in stages for table in model_tables(stage)] == keys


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
