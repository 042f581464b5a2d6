import itertools
import shutil

import pytest
from msgspec.structs import replace

from benchmarks.synthetic_run import Shape, Story, write_run
from events.log.reader import Reader
from events.log.wire import SOCKET
from events.log.writer import open_writer
from events.rollout import AttemptLost, GroupPlanned, RolloutStarted
from events.run import RunFinished
from projections.status import status
from projections.views import VIEWS
from projections.web.index import Index
from projections.web.pages.overview import summary
from projections.web.watched import Watched
from tests.projections.story import story


def test_following_a_log_gives_what_reading_it_afresh_gives(tmp_path, tmp_path_factory):
    events = Reader(story(tmp_path_factory)).events()[1:]
    started = next(event for event in events if isinstance(event, RolloutStarted))
    again = [
        AttemptLost(rollout_id=started.rollout_id, attempt=started.attempt, reason="gone"),
        replace(started, attempt=9),
    ]
    with open_writer(tmp_path, VIEWS) as writer:
        index, states = Index(), set()
        training = Story(Shape(rollouts=4, group=2, turns=2, draws=1, steps=2), writer.blobs).events()
        stream = itertools.chain(events, training, again)
        while some := list(itertools.islice(stream, 19)):
            writer.append(*some)
            index, fresh = index.caught_up(writer), Index().caught_up(writer)
            assert list(index.rows.values()) == list(fresh.rows.values())
            assert summary(index) == pytest.approx(summary(fresh))
            assert (index.scores, index.steps, index.life) == (fresh.scores, fresh.steps, fresh.life)
            states |= {row.state for row in index.rows.values()}
    assert states == {"going", "awaiting score", "scored", "unscored"}
    assert (index.rows[started.rollout_id].attempt, index.rows[started.rollout_id].turns) == (9, 0)


@pytest.mark.parametrize("finished", [False, True])
def test_the_overview_agrees_with_status(tmp_path, finished):
    reader = Reader(write_run(tmp_path, rollouts=48, group=4, steps=4, tasks=5, finished=False))
    never_begun = replace(reader.events(GroupPlanned)[0], group="never begun")
    with open_writer(tmp_path, VIEWS) as writer:
        writer.append(never_begun, *[RunFinished()] * finished)
    ours, theirs = summary(Index().caught_up(reader)), status(reader, live=False)
    for name in ("planned", "scored", "mean_reward", "cost_usd"):
        assert ours[name] == pytest.approx(theirs[name])


def test_a_run_that_is_replaced_is_read_again(tmp_path):
    run = Watched("run", write_run(tmp_path / "run", rollouts=8))
    assert len(run.search(run.index(), "transcripts", "plot.py").attempts) == 8
    shutil.rmtree(tmp_path / "run")
    write_run(tmp_path / "run", rollouts=16, turns=1, agent="other")
    assert {row.agent for row in run.index().rows.values()} == {"other"}
    assert not run.search(run.index(), "transcripts", "plot.py").attempts


def test_a_log_whose_writer_was_killed_is_not_opened_again_until_it_changes(tmp_path, monkeypatch):
    (write_run(tmp_path, rollouts=8) / SOCKET).touch()
    run = Watched("run", tmp_path)
    monkeypatch.delattr(Reader, "pages")
    assert len(run.index().rows) == 8
