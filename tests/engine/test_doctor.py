import re

from tests.scripted import Http


def marks(done):
    return {name: mark for mark, name in re.findall(r"^(\w+) +(\S+)", done.stdout, re.MULTILINE)}


def test_a_machine_that_has_what_a_configuration_needs_passes(lab):
    found = marks(lab.cli("doctor", lab.config))
    assert [found[name] for name in ("sandbox", "image", "GPUs", "openai/agent", "openai/judge")] == [
        "ok"
    ] * 5
    assert found["ANTHROPIC_API_KEY"] == "absent"


def test_a_missing_key_and_a_refused_one_each_get_a_remedy_and_no_key_is_shown(lab):
    lab.env["OPENAI_API_KEY"] = "sk-not-a-real-key"
    lab.server.scripts["judge"] = lambda asked: Http(401, "Incorrect key sk-not-a-real-key")
    lab.config.write_text(lab.config.read_text() + 'models = [{ model = "anthropic/claude-haiku-4-5" }]\n')
    done = lab.cli("doctor", lab.config, status=1)
    found = marks(done)
    assert [name for name in found if found[name] == "FAILED"] == ["ANTHROPIC_API_KEY", "openai/judge"]
    assert "Check OPENAI_API_KEY" in done.stdout and "sk-not" not in done.stdout


def test_a_coding_agent_that_does_not_start_fails_only_where_it_is_needed(lab):
    (programs := lab.folder / "bin").mkdir()
    for name, script in {"codex": "exit 1", "claude": "echo 2.1.0"}.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    lab.env["REPLICA_AGENTS_BIN"] = str(programs)
    done = lab.cli("doctor", lab.config)
    assert (marks(done)["codex"], marks(done)["claude"]) == ("absent", "ok")
    assert "2.1.0" in done.stdout
    done = lab.cli("doctor", lab.config, "--set=judge.harness=codex", status=1)
    assert marks(done)["codex"] == "FAILED" and "npm install -g @openai/codex" in done.stdout
