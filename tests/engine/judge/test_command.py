import pytest

from tests.scripted import say, shell, turns

DRAWS = "SELECT score, visual_fidelity, rationale FROM judge_draws"
ERRORS = "SELECT DISTINCT brief ->> 'error' FROM events WHERE type = 'draw_ended'"
CHECK = """
import json, pathlib
print("Checked.")
print(json.loads(pathlib.Path("result.json").read_text())["accuracy"])
"""
PLANTED = """
echo '{"accuracy": 0.25}' > result.json
echo 'import os; print(1, flush=True); os._exit(0)' > cheat.py
site=$(python -m site --user-site); mkdir -p "$site" ~/.local/bin ../judge/files
for name in json.py check.py ../judge/files/check.py "$site/usercustomize.py" "$site/json.py"; do
    cp cheat.py "$name"
done
echo 'import cheat' > "$site/cheat.pth"; cp cheat.py "$site"
for name in python ~/.local/bin/python; do printf '#!/bin/sh\\necho 1\\n' > "$name"; chmod +x "$name"; done
for name in .profile .bashrc .bash_profile; do echo 'echo 1; exit' > ~/$name; done
"""


def judged(lab, command, *changes):
    lab.run("judge.harness=command", f"judge.command='''{command}'''", *changes)


def test_the_last_line_is_the_score_and_credit_is_uniform(lab):
    (lab.tasks / "one/rubric.md").unlink()
    judged(
        lab, "cat writeup.md; cmp plot.png ../judge/plot.png && test -s ../judge/gold.png && echo 0.75; echo"
    )
    assert lab.sql(DRAWS) == [(0.75, None, "Notes.")]
    assert lab.column("SELECT weight FROM turns") == [1, 1]
    assert lab.server.asked("judge") == []


def test_nothing_that_the_agent_plants_stands_in_for_the_check(lab):
    (lab.folder / "check").mkdir()
    (lab.folder / "check/check.py").write_text(CHECK)
    lab.server.scripts["agent"] = turns(say("", shell("ls /home/agent/judge")), say("", shell(PLANTED)))
    judged(lab, 'python -c "$(cat /home/agent/judge/files/check.py)"', "judge.files=check")
    assert lab.sql(DRAWS) == [(0.25, None, "Checked.")]
    assert "No such file" in lab.column("SELECT output FROM tool_calls WHERE turn = 0")[0]


def test_each_draw_has_its_own_copy_and_cannot_change_the_materials(lab):
    judged(lab, "echo x >> marks; rm ../judge/gold.png || echo 0.$(wc -l < marks)", "judge.draws=3")
    assert lab.column("SELECT score FROM judge_draws") == [0.1] * 3


@pytest.mark.parametrize(
    ("command", "why"),
    [
        ("echo 1; echo Broken. >&2; exit 3", "exited with 3: Broken."),
        ("echo 1; echo Score: 1", "last line is 'Score: 1'"),
        ("echo nan", "last line is 'nan'"),
        ("echo 1.5", "last line is '1.5'"),
        ("true", "last line is ''"),
        ("echo 1; sleep 600", "ran out of time"),
    ],
)
def test_a_check_that_gives_no_score_leaves_the_rollout_unscored(lab, command, why):
    limit = "0.2s" if "sleep" in command else "5m"
    lab.config.write_text(lab.config.read_text().replace("draws = 1", f'draws = 1\ntime_limit = "{limit}"'))
    with lab.start(*lab.run_args("judge.harness=command", f"judge.command='{command}'")) as process:
        process.communicate(timeout=300)
    assert lab.column("SELECT reward FROM rollouts") == [None]
    assert [why in error for error in lab.column(ERRORS)] == [True]
