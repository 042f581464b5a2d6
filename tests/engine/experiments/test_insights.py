import json
import re

from events.log.reader import Reader
from projections.audit import audit
from tests.scripted import say, shell, turns, verdict

LOOK = "cat ../judge/{plot.png,trace.md}; ls; git log --all --reflog --oneline; git fsck --unreachable"


def commit(quality, more=""):
    return say("", shell(f"{more}echo {quality} > plot.png; git add plot.png; git commit -m 'Try {quality}'"))


def judge(asked):
    if "tools" not in asked:
        return say(f"Reached $ {re.search('<commit>(.*)</commit>', asked.text)[1]} $")
    if not asked.turn:
        return say("", shell(LOOK))
    return verdict(float(re.search(r"0\.\d+", asked.last)[0]), [1] * asked.weights_wanted)


def test_each_version_is_judged_as_it_stood_and_each_new_best_is_labelled(lab):
    lab.server.scripts["judge"] = judge
    lab.server.scripts["agent"] = turns(
        commit(0.25, "git init -q; "),
        say("", shell("echo Notes > writeup.md; git add writeup.md; git commit -m Notes; sleep 2")),
        commit(0.75),
        commit(0.5, "git tag later; "),
        say("", shell("echo 0.875 > plot.png; touch results.csv")),
    )
    lab.run()
    lab.server.requests.clear()
    out = lab.folder / "curve"
    assert "Try 0.75" in lab.cli("insights", lab.out, "--out", out).stdout

    (versions,) = json.loads((out / "insights.json").read_text())["rollouts"].values()
    assert [(one["turn"], one["score"], one["best"], one["insight"]) for one in versions] == [
        (0, 0.25, 0.25, "Reached $ Try 0.25 $"),
        (2, 0.75, 0.75, "Reached $ Try 0.75 $"),
        (3, 0.5, 0.75, None),
        (5, 0.875, 0.875, "Reached $ $"),
    ]
    times = [one["seconds"] for one in versions]
    assert times == sorted(times) and times[1] - times[0] >= 2
    (first,) = (asked.last for asked in lab.server.requests if asked.turn and "0.75" not in asked.last)
    assert "1 turns" in first and "paper.pdf" in first
    assert not re.search("writeup|Notes|results.csv|unreachable|0.875", first)
    assert (out / "insights.svg").exists() and (out / "rollouts/one.0.pdf").exists()
    assert lab.column("SELECT reward FROM rollouts") == [0.875]
    assert audit(Reader(lab.out)).problems == []

    head = Reader(lab.out).head()
    lab.cli("insights", lab.out, "--out", out, "--rollout", "one.0")
    assert Reader(lab.out).head() == head
    assert "one.0" in lab.cli("insights", lab.out, "--out", out, "--rollout", "two", status=2).stderr


def test_a_rollout_with_no_repository_has_its_submitted_plot_as_its_one_version(lab):
    lab.run()
    lab.cli("insights", lab.out, "--out", lab.folder / "curve")
    assert lab.sql("SELECT source, commit_id, score FROM plot_versions") == [("one.0", None, 0.5)]
