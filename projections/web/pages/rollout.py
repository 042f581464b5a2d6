"""One rollout, and a group's rollouts side by side."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from events.conversation import AGENT, ConversationOpened
from events.errors import Stopped
from events.event import Event, RolloutEvent
from events.judging import DIMENSIONS, MAIN, DrawEnded
from events.log.reader import E, Record
from events.rollout import AttemptLost, RolloutStarted, WorkspaceSaved
from projections.snapshot import checked_blob
from projections.web.routes import NotFound, Response
from projections.web.transcript import transcript
from projections.web.watched import Visit

_OUTLINE = "type IN ('rollout_started', 'workspace_saved')"


class Attempt:
    """The attempt at a rollout that the address names, or else the last."""

    def __init__(self, visit: Visit, records: Sequence[Record[Event]]) -> None:
        starts = {r.event.attempt: r.event for r in records if isinstance(r.event, RolloutStarted)}
        if (number := visit.number("attempt", max(starts, default=0))) not in starts:
            raise NotFound(f"This run has no such {'attempt' if starts else 'rollout'}.")
        self.started, self.numbers = starts[number], list(starts)
        self.records = [r for r in records if isinstance(r.event, RolloutEvent) and r.event.attempt == number]
        self.workspace = next((record.event for record in self.all(WorkspaceSaved)), None)
        self.task = visit.index.versions.get((self.started.task_id, self.started.task_version))
        self.row = visit.index.rows.get(self.started.rollout_id) if number == max(starts) else None

    @classmethod
    def outline(cls, visit: Visit, rollout_id: str) -> "Attempt":
        return cls(visit, visit.records([rollout_id], _OUTLINE))

    def all(self, kind: type[E]) -> list[Record[E]]:
        return [Record(seq, time, event) for seq, time, event in self.records if isinstance(event, kind)]


def rollout(visit: Visit, rollout_id: str) -> Response:
    actor = visit.query.get("actor") or AGENT
    # Turns are most of the log, so only those that are shown are read.
    unread = "type IN ('turn_taken', 'tool_returned') AND actor <> ?"
    attempt = Attempt(visit, visit.records([rollout_id], f"NOT ({unread})", actor))
    scored = visit.index.scores.get(attempt.started.group or "") if attempt.row else None
    credits = {credit.rollout_id: credit for credit in (scored.event.credits if scored else ())}
    own = credits.pop(rollout_id, None)
    others = [credit.reward for credit in credits.values() if credit.reward is not None]
    draws = attempt.all(DrawEnded)
    judges: defaultdict[str, dict[int, Record[DrawEnded]]] = defaultdict(dict)
    for record in sorted(draws, key=lambda r: (r.event.judge != MAIN, r.event.judge, r.event.draw)):
        judges[record.event.judge][record.event.draw] = record
    return visit.page(
        "rollout.html" if actor == AGENT else "judging.html",
        attempt=attempt,
        actor=actor,
        writeup=writeup(visit, attempt.workspace),
        told=transcript(attempt.records, actor, own.weights if own and actor == AGENT else ()),
        judges={judge: list(last.values()) for judge, last in judges.items()},
        replaced=[r for r in draws if judges[r.event.judge][r.event.draw] is not r],
        actors={record.event.actor for record in attempt.all(ConversationOpened)},
        scored=scored,
        others=fmean(others) if others else None,
        lost=[record.event.reason for record in attempt.all(AttemptLost)],
        dimensions=DIMENSIONS,
    )


def writeup(visit: Visit, workspace: WorkspaceSaved | None) -> str | None:
    if not (workspace and workspace.writeup):
        return None
    try:
        return checked_blob(visit.reader.blobs, workspace.writeup).decode("utf-8-sig", errors="replace")
    except Stopped as error:  # the rest of the page is still worth reading
        return f"[{error}]"


def group(visit: Visit, group: str) -> Response:
    if not (plan := visit.index.plans.get(group)):
        raise NotFound(f"This run has no group {group}.")
    rows = [visit.index.rows[name] for name in plan.event.rollout_ids if name in visit.index.rows]
    rows.sort(key=lambda row: 1 if row.reward is None else -row.reward)
    records = visit.records([row.rollout_id for row in rows], "type IN ('workspace_saved', 'draw_ended')")
    cards: list[dict[str, Any]] = []
    for row in rows:
        events = [e for _, _, e in records if (e.rollout_id, e.attempt) == (row.rollout_id, row.attempt)]
        last = {e.draw: e.verdict for e in events if isinstance(e, DrawEnded) and e.judge == MAIN}
        verdicts = [verdict for _, verdict in sorted(last.items()) if verdict]
        scores = [verdict.scores for verdict in verdicts if verdict.scores]
        cards.append(
            {
                "row": row,
                "scores": {name: fmean(getattr(s, name) for s in scores) for name in DIMENSIONS if scores},
                "rationale": verdicts[0].rationale if verdicts else "",
                "writeup": writeup(visit, next((e for e in events if isinstance(e, WorkspaceSaved)), None)),
            }
        )
    task = visit.index.versions.get((plan.event.task_id, plan.event.task_version))
    return visit.page("group.html", plan=plan, scored=visit.index.scores.get(group), task=task, cards=cards)
