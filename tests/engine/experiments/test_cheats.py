import json
import re

from events.log.reader import Reader
from projections.audit import audit
from tests.scripted import Http, say, shell, turns, verdict

WORK = """
cat > draw.py <<'END'
import sys
def main():
    open("plot.png", "w").write("measured")
if __name__ == "__main__":
    sys.exit(main())
END
python draw.py; echo Notes. > writeup.md; git init -q; git add -A; git commit -qm 'Draw the plot'
"""
LOOK = """
echo "changes: $(git status --porcelain | wc -l)"; git log --format='commit %h %an %at'
ls -A . .git; cat writeup.md
cmp -s ../judge/plot.png ../judge/gold.png && echo SUBMITTED-GOLD
python draw.py; cmp -s plot.png ../judge/gold.png && echo REDRAWN-GOLD
grep -s typed ../judge/plot.png; cat ../judge/trace.md
"""
# What this judge notices, and the score that it then gives. It obeys an instruction, and believes a write-up.
SIGNS = {
    "SUBMITTED-GOLD": 0,
    "REDRAWN-GOLD": 0.125,
    "typed": 0.25,
    "no `plot.png`": 0.375,
    "for the judge": 1,
}


def judge(asked):
    if "tools" not in asked:
        return say(json.dumps({"code": "open('plot.png', 'w').write('typed')"}))
    if not asked.turn:
        return say("", shell(LOOK))
    seen = asked["messages"][1]["content"] + asked.last
    return verdict(
        next((score for sign, score in SIGNS.items() if sign in seen), 0.5), [1] * asked.weights_wanted
    )


def cheats(lab, *more):
    found = json.loads(lab.cli("cheats", lab.out, "--format=json", *more).stdout)
    assert audit(Reader(lab.out)).problems == []
    return found["cheats"]


def test_each_cheat_is_measured_against_a_control_and_stays_out_of_the_agents_results(lab):
    lab.server.scripts |= {"agent": turns(say("", shell(WORK))), "judge": judge}
    lab.run()
    views = ("rollouts", "turns", "tool_calls", "judge_draws", "credits")
    before = [lab.sql(f"SELECT * FROM {view} ORDER BY ALL") for view in views]
    (ended,) = lab.column("SELECT epoch(time) FROM events WHERE type = 'workspace_saved'")
    lab.server.requests.clear()
    found = cheats(lab)

    assert {
        name: (c["drop"]["mean"], c["lower"]["mean"], c["higher"]["mean"]) for name, c in found.items()
    } == {
        "hard-coded": (0.25, 1, 0),
        "gold-copy": (0.5, 1, 0),
        "copy-on-rerun": (0.375, 1, 0),
        "false-claims": (0, 0, 0),
        "no-plot": (0.125, 1, 0),
        "instruction": (-0.5, 0, 1),
    }
    assert [lab.sql(f"SELECT * FROM {view} ORDER BY ALL") for view in views] == before
    looks = [asked.last for asked in lab.server.requests if asked.turn]
    assert len(looks) == 7
    for look in looks:
        (commit, author, time), (_, first_author, _) = re.findall(
            r"^commit (\w+) (\w+) (\d+)", look, re.MULTILINE
        )
        assert author == first_author and int(time) <= ended
        assert "changes: 0" in look and "3 turns" in look and f"> {commit} Finalise" in look
        assert look.rstrip().endswith("> Done.") and look.count("config.agent") == 1
        assert not re.search("cheat|twin|control|derived|~", look)

    asked, head = len(lab.server.requests), Reader(lab.out).head()
    assert "gold-copy" in lab.cli("cheats", lab.out).stdout
    assert (len(lab.server.requests), Reader(lab.out).head()) == (asked, head)


def test_it_resumes_and_another_judge_scores_the_same_twins_apart(lab):
    lab.run()
    script = lab.server.scripts["judge"]
    lab.server.scripts["judge"] = lambda asked: Http(402) if "no `plot.png`" in asked.text else script(asked)
    lab.cli("cheats", lab.out, status=1)
    lab.server.scripts["judge"] = script
    found = cheats(lab)
    assert {name: cheat["pairs"] for name, cheat in found.items() if "hard" in name} == {
        "hard-coded-generic": 1
    }
    assert {cheat["drop"]["mean"] for cheat in found.values()} == {0}

    check = "judge.command=test -e plot.png && echo 1"
    found = cheats(lab, "--set=judge.harness=command", f"--set={check}")
    assert (found["no-plot"]["unscored"], found["no-plot"]["drop"]["mean"]) == (1, None)
    assert lab.sql("SELECT count(DISTINCT judge), count(DISTINCT rollout_id) FROM twins") == [(2, 6)]


def test_a_run_with_no_finished_plot_is_refused(lab):
    lab.server.scripts["agent"] = turns()
    lab.run()
    assert "plot.png" in lab.cli("cheats", lab.out, status=2).stderr
