"""A rollout as it stood at each version of its plot: the files, the history and the trace up to then."""

import re
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from engine.experiments.derived import Draft, Stored, elapsed_at_end
from engine.experiments.prompts import render
from engine.judge.rejudge import Panel
from engine.sandbox.seam import Exit, Sandbox, run_program
from events.conversation import AGENT, ConversationEnded, ToolReturned, TurnTaken
from events.event import RolloutEvent
from events.experiments import PlotVersionFound
from projections.terminal import printable

MOST_VERSIONS = 40
_SECONDS = 300
_LISTED = re.compile(r"([0-9a-f]{64}) ([0-9a-f]{40,64}) (\d{1,12}) ?(.*)")


class _Commit(NamedTuple):
    plot: str  # its digest
    id: str
    time: int  # whole seconds since 1970
    subject: str


class _Result(NamedTuple):
    """A tool call, with the times of day between which it ran."""

    start: float
    end: float
    arguments: str
    event: ToolReturned


async def make_versions(panel: Panel, rollout_id: str, made: set[str]) -> list[str]:
    """The ids of the rollout's versions, oldest first. Those in `made` are in the log already."""
    source = await Stored.read(panel.site.log, rollout_id)
    story = [record.event for record in source.story]
    async with Draft(panel, source).sandbox(keep=False, trusted=True) as sandbox:
        lines, end = await _run(sandbox, "versions.sh")
    if end.code != 0:
        print(printable(f"The history of {rollout_id} cannot be read: {end.stderr[-400:]}"), file=sys.stderr)
    listed = filter(None, (_LISTED.fullmatch(line.strip()) for line in lines))
    commits = [_Commit(found[1], found[2], int(found[3]), found[4]) for found in listed]
    moments = list(_moments(commits, source))
    if len(moments) > MOST_VERSIONS:
        print(
            printable(f"{rollout_id}: {MOST_VERSIONS} of {len(commits)} versions are judged."),
            file=sys.stderr,
        )
        moments = [moments[at * (len(moments) - 1) // (MOST_VERSIONS - 1)] for at in range(MOST_VERSIONS)]
    if not commits or commits[-1].plot != source.saved.plot:
        last = sum(isinstance(event, TurnTaken) for event in story) - 1
        moments.append(_version(None, "", elapsed_at_end(story), last))
    names = []
    for version in moments:
        name = f"{rollout_id}~{(version.commit or 'submitted')[:12]}"
        if name in made or await _make(Draft(panel, source), name, version, story):
            names.append(name)
    return names


async def _make(draft: Draft, name: str, version: PlotVersionFound, story: Sequence[RolloutEvent]) -> bool:
    if version.commit:
        async with draft.sandbox(trusted=True) as sandbox:
            _, end = await _run(sandbox, "rewind.sh", version.commit)
        if end.code != 0:
            print(printable(f"{name} is left out, since git failed: {end.stderr[-400:]}"), file=sys.stderr)
            return False
        story = list(_until(story, version))
    await draft.record(name, "version", [*story, version])
    return True


async def _run(sandbox: Sandbox, script: str, *arguments: str) -> tuple[list[str], Exit]:
    return await run_program(sandbox, script, ["bash", "-c", render(script), script, *arguments], _SECONDS)


def _version(commit: str | None, subject: str, seconds: float, turn: int) -> PlotVersionFound:
    return PlotVersionFound(
        rollout_id="", attempt=0, commit=commit, subject=subject, seconds=seconds, turn=turn
    )


def _moments(commits: Sequence[_Commit], source: Stored) -> Iterator[PlotVersionFound]:
    """Each commit on the agent's clock, which stops during outages, as the time of day does not."""
    results = list(_results(source))
    place, seconds = 0, 0.0
    for number, commit in enumerate(commits if results else ()):
        later = [at for at in range(place, len(results)) if results[at].end >= commit.time]
        # Git's times are whole seconds, in which several calls may have run.
        near = [at for at in later if results[at].start < commit.time + 1]
        showing = [at for at in near if f" {commit.id[:7]}] " in results[at].event.output]
        committing = [at for at in near if "commit" in results[at].arguments and (at > place or not number)]
        place = [*showing, *committing, *later, len(results) - 1][0]
        event = results[place].event
        seconds = max(seconds, event.elapsed - max(results[place].end - commit.time - 1, 0))
        yield _version(commit.id, commit.subject, round(seconds, 3), event.turn)


def _results(source: Stored) -> Iterator[_Result]:
    start, arguments = 0.0, []
    for _, time, event in source.story:
        if isinstance(event, TurnTaken):
            start, arguments = time, [call.arguments for call in event.message.calls]
        elif isinstance(event, ToolReturned):
            yield _Result(min(start, time - event.duration_s), time, arguments[event.position], event)


def _until(story: Sequence[RolloutEvent], version: PlotVersionFound) -> Iterator[RolloutEvent]:
    for event in story:
        if isinstance(event, ConversationEnded) or (
            isinstance(event, TurnTaken) and event.turn > version.turn
        ):
            break
        yield event
    yield ConversationEnded(rollout_id="", attempt=0, actor=AGENT, elapsed=version.seconds, reason="finished")
