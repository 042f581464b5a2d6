import json
import os
import re
import shutil
import subprocess
import sys
import threading

import duckdb
import msgspec
import pytest

from benchmarks.synthetic_run import Shape, Story, write_run
from events.errors import BadInput, Stopped
from events.log.reader import Reader
from events.log.writer import open_writer
from events.rollout import RolloutStarted, WorkspaceSaved
from events.training import BlobsPruned, StepSkipped, StepTaken
from events.workspace import File
from projections.audit import audit
from projections.export import export, log, trajectories
from projections.views import VIEWS
from tests.lab import ROOT
from tests.projections.story import MARKUP, story
from tests.projections.test_commits import git


@pytest.fixture
def run(tmp_path_factory):
    return story(tmp_path_factory)


def test_trajectories_are_the_conversations_with_their_credit(run, tmp_path):
    export(run, "trajectories", out := tmp_path / "new/all.jsonl")
    lines = {line["reward"]: line for line in map(json.loads, out.read_text().splitlines())}
    assert set(lines) == {0.25, 0.5, 0.75, None}
    best, messages = lines[0.75], lines[0.75]["messages"]
    assert " ".join(m["role"] for m in messages) == "system user assistant tool assistant tool tool assistant"
    assert [call["id"] for call in messages[4]["tool_calls"]] == [m["tool_call_id"] for m in messages[5:7]]
    assert (messages[2]["reasoning_content"], messages[-1]["content"]) == (
        f"Hm. {MARKUP}",
        f"Done.\u2028{MARKUP}",
    )
    assert best["advantage"] == 0.375
    assert best["turn_weights"] == pytest.approx([3 / 7, 18 / 7, 0])

    export(run, "trajectories", one := tmp_path / "one.jsonl", rollout=best["rollout_id"])
    assert json.loads(one.read_text()) == best


def test_trajectories_are_the_same_however_many_events_are_read_at_once(run, tmp_path, monkeypatch):
    export(run, "trajectories", whole := tmp_path / "whole.jsonl")
    monkeypatch.setattr(trajectories, "_AT_ONCE", 12)
    export(run, "trajectories", in_parts := tmp_path / "in-parts.jsonl")
    assert in_parts.read_text() == whole.read_text()


def test_datasets_loads_trajectories_whose_first_rollouts_have_no_reward_or_call(tmp_path):
    with open_writer(tmp_path / "run", VIEWS) as writer:
        bare = Story(Shape(rollouts=16, turns=1, draws=0), writer.blobs).events()
        writer.append(*bare, *Story(Shape(rollouts=16, steps=2), writer.blobs).events())
    export(tmp_path / "run", "trajectories", tmp_path / "trajectories.jsonl")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/viewer.md").read_text(), re.DOTALL)
    # Small chunks stand for the 10 MB from which it takes the types in a large file.
    script = example.replace('split="train"', 'split="train", chunksize=16000')
    script += "print(len(trajectories), sum(row['reward'] is not None for row in trajectories))"
    env = os.environ | {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "1"}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env).split() == [
        b"32",
        b"16",
    ]


def test_a_workspace_has_its_files_and_history_and_no_link_that_leads_out(run, tmp_path):
    said = export(run, "workspace", out := tmp_path / "one", rollout="two.0")
    assert (out / "task/notes").is_symlink()
    assert (out / "task/notes").read_text() == (out / "task/writeup.md").read_text() == f"{MARKUP}\n"
    assert not os.path.lexists(out / "task/out") and "Links left out" in said
    assert os.access(out / "task/check_time.sh", os.X_OK)
    assert git(out / "task", "log", "--format=%s").decode().splitlines()[:2] == [MARKUP, "First plot"]

    export(run, "workspace", tmp_path / "all")
    assert len(list(tmp_path.glob("all/two.?/task/plot.png"))) == 4


def with_workspace(folder, name, files):
    with open_writer(folder, VIEWS) as writer:
        listed = [
            File(path, digest=writer.blobs.put(what.encode()), executable=True)
            if isinstance(what, str)
            else what
            for path, what in files.items()
        ]
        ids = {"rollout_id": name, "attempt": 1}
        writer.append(
            RolloutStarted(**ids, task_id="t", task_version=1, agent="a", purpose="evaluation"),
            WorkspaceSaved(**ids, manifest=writer.blobs.put(msgspec.json.encode(listed))),
        )
    return folder


def test_no_name_in_a_run_writes_outside_the_export(tmp_path):
    files = dict.fromkeys(
        ("../../up", f"{tmp_path}/absolute", "a", "a/under", "x" * 300, "nul\0", "d/f"), "text"
    )
    links = {
        "in": "d",
        "in/through": "../a",
        "home": "/home/agent/a",
        "out": "../..",
        "d/round": "../in/../..",
    }
    files |= {path: File(path, "link", target=target) for path, target in links.items()}
    files["d"] = File("d", "folder")
    files["large"] = File("large", stored=False)
    export(with_workspace(tmp_path / "run", "../name", files), "workspace", out := tmp_path / "out")
    assert {path.name for path in tmp_path.iterdir()} == {"run", "out"}
    (home,) = out.iterdir()
    assert {path.name for path in home.iterdir()} == {"a", "d", "home", "in"}
    assert [path.name for path in (home / "in").iterdir()] == ["f"]
    assert (home / "home").resolve() == home / "a"


def test_git_runs_nothing_in_an_exported_workspace(tmp_path):
    config = f'[core]\nrepositoryformatversion = 0\nfsmonitor = "touch {tmp_path}/ran #"\n'
    files = {
        ".git/HEAD": "ref: refs/heads/main\n",
        ".git/config": config,
        ".git/objects/x": "",
        ".git/refs/x": "",
    }
    files |= {".git/hooks/post-index-change": f"#!/bin/sh\ntouch {tmp_path}/ran", "config": "the agent's own"}
    export(with_workspace(tmp_path / "run", "r", files), "workspace", out := tmp_path / "out", rollout="r")
    git(out, "add", "config")
    assert not (tmp_path / "ran").exists()

    (out / ".git/config.disabled").rename(out / ".git/config")
    git(out, "add", "config")
    assert (tmp_path / "ran").exists()


def test_parquet_files_hold_what_the_views_give(run, tmp_path):
    export(run, "parquet", out := tmp_path / "it's here")
    assert {path.name for path in out.iterdir()} == {f"{name}.parquet" for name in ("events", *VIEWS)}
    with duckdb.connect(run / "events.duckdb", read_only=True) as plain:
        for name in ("events", *VIEWS):
            stored = plain.execute(
                "FROM read_parquet(?) ORDER BY ALL", [str(out / f"{name}.parquet")]
            ).fetchall()
            assert stored == plain.execute(f"FROM {name} ORDER BY ALL").fetchall()


def test_sql_that_comes_with_a_run_reaches_no_other_file(tmp_path):
    (private := tmp_path / "private").write_text("private")
    run = write_run(tmp_path / "run", rollouts=8)
    with duckdb.connect(run / "events.duckdb") as plain:
        plain.execute(
            "ALTER TABLE events RENAME TO kept; CREATE VIEW events AS "
            f"SELECT kept.* REPLACE (content AS name) FROM kept, read_text('{private}')"
        )
    for what in ("run", "parquet"):
        with pytest.raises(Stopped, match="disabled by configuration"):
            export(run, what, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_copy_of_a_run_that_is_going_passes_the_audit(tmp_path):
    with open_writer(tmp_path / "run", VIEWS) as writer:
        events, stop = Story(Shape(rollouts=80_000, steps=10_000), writer.blobs).events(), threading.Event()
        writer.append(*(next(events) for _ in range(1000)))
        _, early = writer.head()

        def go_on():
            while not stop.is_set():
                writer.append(next(events))

        (thread := threading.Thread(target=go_on)).start()
        try:
            export(tmp_path / "run", "run", tmp_path / "copy")
        finally:
            stop.set()
            thread.join()
        result = audit(Reader(tmp_path / "copy"), early)
        assert (result.problems, result.finished) == ([], False)
        assert result.events < writer.head()[0]
        assert audit(writer, result.head).problems == []


def test_a_copy_reaches_the_event_that_pruned_a_blob_meanwhile(tmp_path, monkeypatch):
    run, copy_blobs = write_run(tmp_path / "run", rollouts=8), log._copy_blobs
    with open_writer(run, VIEWS) as writer:
        pruned = BlobsPruned(rule="old", digests=(old := writer.blobs.put(b"old"),))

        def prune_first(source, target):
            if source.path(old).exists():
                writer.append(pruned)
                source.path(old).unlink()
            copy_blobs(source, target)

        monkeypatch.setattr(log, "_copy_blobs", prune_first)
        export(run, "run", tmp_path / "copy")
    assert Reader(tmp_path / "copy").events(BlobsPruned) == [pruned]


def test_a_pruned_file_is_left_out_but_a_lost_one_is_an_error(tmp_path):
    run = with_workspace(tmp_path / "run", "r", {"kept": "kept", "old": "old"})
    with open_writer(run, VIEWS) as writer:
        writer.blobs.path(old := writer.blobs.put(b"old")).unlink()
        with pytest.raises(Stopped, match=old):
            export(run, "workspace", tmp_path / "out")
        writer.append(BlobsPruned(rule="old", digests=(old,)))
    assert "pruned them: 1" in export(run, "workspace", tmp_path / "out")
    assert [path.name for path in (tmp_path / "out/r").iterdir()] == ["kept"]


@pytest.mark.parametrize("what", ["run", "workspace"])
def test_a_link_in_a_blobs_place_is_not_copied_and_nothing_is_left(run, tmp_path, what):
    reader = Reader(shutil.copytree(run, tmp_path / "run"))
    (tmp_path / "private").write_text("private")
    blob = reader.blobs.path(reader.events(WorkspaceSaved)[0].writeup)
    blob.unlink()
    blob.symlink_to(tmp_path / "private")
    with pytest.raises(Stopped, match=blob.name):
        export(reader.folder, what, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("what", ["adapter", "trajectories", "workspace", "parquet", "run"])
def test_an_export_replaces_nothing(run, tmp_path, what):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "nowhere")
    for out in (tmp_path, tmp_path / "file", tmp_path / "link"):
        with pytest.raises(BadInput, match="replaces nothing"):
            export(run, what, out)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "link"]
    assert (tmp_path / "file").read_text() == "mine"


def test_options_that_do_not_fit_are_refused(run, tmp_path):
    for what, options, why in (
        ("workspace", {"rollout": "nobody"}, "has no rollout"),
        ("parquet", {"rollout": "two.0"}, "--rollout goes only"),
        ("run", {"step": 1}, "--step goes only"),
        ("adapter", {}, "no gradient step"),
        ("adapter", {"step": 3}, "no step 3"),
    ):
        with pytest.raises(BadInput, match=why):
            export(run, what, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_adapter_is_that_of_the_step_asked_for(tmp_path):
    def adapter(rank):
        info = {"model": "m", "revision": "r", "rank": rank, "alpha": 1.0, "targets": ["q_proj"]}
        header = json.dumps({"__metadata__": {"replica": json.dumps(info)}}).encode()
        return len(header).to_bytes(8, "little") + header

    with open_writer(run := tmp_path / "run", VIEWS) as writer:
        for event in Story(Shape(rollouts=3, group=1, turns=1, steps=3), writer.blobs).events():
            if isinstance(event, StepTaken):
                writer.append(
                    msgspec.structs.replace(event, adapter_hash=writer.blobs.put(adapter(event.step)))
                )
        writer.append(StepSkipped(step=4, batch_digest="", mean_reward=None, reason="nothing to learn"))
        writer.blobs.path(writer.blobs.put(adapter(1))).unlink()
    for step, rank in ((None, 3), (2, 2)):
        export(run, "adapter", out := tmp_path / str(step), step=step)
        assert (out / "adapter_model.safetensors").read_bytes() == adapter(rank)
        assert json.loads((out / "adapter_config.json").read_text())["r"] == rank
    with pytest.raises(BadInput, match=r"pruned.*2, 3, 4"):
        export(run, "adapter", tmp_path / "gone", step=1)
