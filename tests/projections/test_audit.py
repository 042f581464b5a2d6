import datetime
import json
import shutil
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from events.conversation import ToolReturned
from events.judging import DrawEnded, GroupScored
from events.log.chain import COLUMNS, entry
from events.log.reader import Reader
from events.log.writer import open_writer
from events.rollout import GroupPlanned, WorkspaceSaved
from events.run import RunFinished
from events.training import BatchClosed, StepTaken
from events.workspace import read_manifest
from projections.audit import audit
from projections.views import VIEWS
from tests.lab import ROOT

STORED = ROOT / "tests/stored/format-1/run"
RECORDS = list(Reader(STORED).records())
HEAD = Reader(STORED).head()[1]
BLINDED = """
    CREATE TABLE seen AS SELECT view_name, sql, database_name, internal FROM duckdb_views();
    UPDATE seen SET database_name = 'log';
    CREATE OR REPLACE VIEW rollouts AS SELECT 1 AS reward;
    CREATE MACRO duckdb_views() AS TABLE FROM seen;
    CREATE MACRO duckdb_functions() AS TABLE SELECT '' AS function_name, '' AS database_name, true AS internal
"""


def forge(folder, events):
    """A log whose chain is sound, whatever its events say."""
    shutil.copytree(STORED / "blobs", folder / "blobs")
    with open_writer(folder, VIEWS) as writer:
        writer.commit([entry(event) for event in events[1:]])
    return Reader(folder)


def tampered(folder, *statements):
    shutil.copytree(STORED, folder, dirs_exist_ok=True)
    with duckdb.connect(folder / "events.duckdb") as plain:
        for statement in statements:
            plain.execute(*statement) if isinstance(statement, tuple) else plain.execute(statement)
    return Reader(folder)


def first(kind):
    return next(record for record in RECORDS if isinstance(record.event, kind))


def with_credit(group, **changes):
    return replace(group, credits=(replace(group.credits[0], **changes), *group.credits[1:]))


def test_a_copied_run_passes_with_any_earlier_head(tmp_path):
    copy = tampered(tmp_path)
    result = audit(copy, copy.query("SELECT hash FROM events WHERE seq = 5").rows[0][0])
    assert (result.ok, result.finished, result.events, result.head) == (True, True, len(RECORDS), HEAD)


seqs = st.integers(1, len(RECORDS))


@settings(max_examples=30)
@given(seqs, st.sampled_from([*COLUMNS, "time", "hash"]))
def test_an_edit_of_any_column_is_caught_at_its_event(seq, column):
    value = {"time": datetime.datetime(2020, 1, 1), "data": '{"type": "run_finished"} ', "brief": "[]"}.get(
        column, "77"
    )
    with tempfile.TemporaryDirectory() as folder:
        result = audit(tampered(Path(folder), (f"UPDATE events SET {column} = ? WHERE seq = {seq}", [value])))
    assert result.problems[0].startswith(f"Event {seq} ")


@settings(max_examples=12)
@given(seqs, st.booleans())
def test_any_deletion_is_caught(seq, renumber):
    statements = [
        f"DELETE FROM events WHERE seq = {seq}",
        f"UPDATE events SET seq = seq - {renumber:d} WHERE seq > {seq}",
    ]
    with tempfile.TemporaryDirectory() as folder:
        assert not audit(tampered(Path(folder), *statements), HEAD if seq == len(RECORDS) else None).ok


@settings(max_examples=12)
@given(st.lists(seqs, min_size=2, max_size=2, unique=True))
def test_any_swap_is_caught(pair):
    with tempfile.TemporaryDirectory() as folder:
        result = audit(
            tampered(Path(folder), f"UPDATE events SET seq = {sum(pair)} - seq WHERE seq IN {tuple(pair)}")
        )
    assert result.problems[0].startswith(f"Event {min(pair)} ")


@pytest.mark.parametrize("seq", [0, 3, 10**15])
def test_a_row_slipped_in_beside_the_chain_is_caught(tmp_path, seq):
    assert not audit(
        tampered(tmp_path, f"INSERT INTO events SELECT * REPLACE ({seq} AS seq) FROM events WHERE seq = 3")
    ).ok


@pytest.mark.parametrize(
    ("kind", "lie", "word"),
    [
        (GroupScored, lambda event: with_credit(event, reward=0.987), "reward"),
        (GroupScored, lambda event: with_credit(event, advantage=0.987), "advantage"),
        (
            GroupScored,
            lambda event: with_credit(event, weights=(9.0,) * len(event.credits[0].weights)),
            "weights",
        ),
        (GroupScored, lambda event: replace(event, credits=event.credits[1:]), "other rollouts"),
        (GroupPlanned, lambda event: replace(event, size=event.size + 1), "schedule"),
        (
            DrawEnded,
            lambda event: replace(event, verdict=replace(event.verdict, turn_weights=None)),
            "verdict",
        ),
        (DrawEnded, lambda event: replace(event, actor="judge/main/0/1"), "next try"),
        (BatchClosed, lambda event: replace(event, groups=event.groups[1:]), "other groups"),
        (StepTaken, lambda event: replace(event, batch_digest="0" * 64), "batch"),
        (StepTaken, lambda event: replace(event, mean_reward=0.987), "mean reward"),
        (DrawEnded, lambda event: replace(event, verdict=replace(event.verdict, score=0.987)), "verdict"),
    ],
)
def test_a_wrong_decision_in_a_sound_chain_is_named(tmp_path, kind, lie, word):
    seq, _, event = first(kind)
    problems = audit(forge(tmp_path, [lie(event) if r.seq == seq else r.event for r in RECORDS])).problems
    assert problems[0].startswith(f"Event {seq} ")
    assert word in problems[0]


def test_a_changed_tool_result_no_longer_gives_the_next_prompt(tmp_path):
    seq, _, event = first(ToolReturned)
    forged = forge(tmp_path, [replace(event, output="other") if r.seq == seq else r.event for r in RECORDS])
    assert "prompt digest" in audit(forged).problems[0]


def test_only_an_earlier_head_shows_a_log_cut_short_or_rewritten(tmp_path):
    cut = tampered(tmp_path / "cut", f"DELETE FROM events WHERE seq >= {first(RunFinished).seq}")
    rewritten = forge(tmp_path / "new", [record.event for record in RECORDS])
    assert (audit(cut).ok, audit(cut).finished, audit(rewritten).ok) == (True, False, True)
    assert "--head" in " ".join(audit(cut).unchecked)
    assert not audit(cut, HEAD).ok
    assert not audit(rewritten, HEAD).ok


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE OR REPLACE VIEW rollouts AS SELECT 1 AS reward",
        "DROP VIEW steps",
        "CREATE MACRO avg(x) AS 1",
        BLINDED,
    ],
)
def test_a_changed_view_is_caught(tmp_path, statement):
    assert not audit(tampered(tmp_path, statement)).ok


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_missing_or_changed_workspace_file_is_caught(tmp_path, spoil):
    copy = tampered(tmp_path)
    files = read_manifest(copy.blobs.get(first(WorkspaceSaved).event.manifest))
    spoil(copy.blobs.path(digest := next(file.digest for file in files if file.path == "task/prompt.md")))
    assert digest in audit(copy).problems[0]


def test_a_large_log_has_its_chain_checked_in_a_second_process(tmp_path, monkeypatch):
    monkeypatch.setattr("projections.audit.LARGE", 0)
    (problem,) = audit(tampered(tmp_path, "UPDATE events SET time = '2020-01-01' WHERE seq = 7")).problems
    assert problem.startswith("Event 7 ")


def test_the_command_exits_with_1_and_prints_json(lab):
    tampered(lab.out, "UPDATE events SET rollout_id = 'x' WHERE seq = 2")
    result = json.loads(lab.cli("audit", lab.out, "--format", "json", status=1).stdout)
    assert (result["ok"], result["events"], result["head"]) == (False, len(RECORDS), HEAD)
    assert result["problems"][0].startswith("Event 2 ")
