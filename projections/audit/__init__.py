"""Checks a run folder against itself: the chain, the blobs, the views and every derived value."""

import re

import msgspec

from events.catalog import decode
from events.errors import BadInput
from events.log.chain import COLUMNS, GENESIS, is_faithful, link
from events.log.reader import Source
from projections.audit.blobs import BlobCheck
from projections.audit.decisions import DecisionCheck
from projections.audit.views import ViewCheck

MOST_PROBLEMS = 20


class Audit(msgspec.Struct):
    ok: bool = True
    events: int = 0
    head: str = GENESIS
    problems: list[str] = []  # in the order of the events at fault
    unchecked: list[str] = []
    notes: list[str] = []
    finished: bool = True

    def fail(self, problem: str) -> None:
        self.ok = False
        self.problems.append(problem)


def audit(source: Source, known_head: str | None = None, *, retrained: bool = False) -> Audit:
    """`retrained` says that the caller goes on to take the gradient steps again."""
    known_head = known_head and known_head.strip().lower()
    if known_head is not None and not re.fullmatch("[0-9a-f]{64}", known_head):
        raise BadInput(f"--head is {known_head!r}. Give a whole head hash, of 64 hexadecimal digits.")
    result = Audit()
    found: list[tuple[int, str]] = []
    decisions, blobs, views = DecisionCheck(), BlobCheck(source.blobs), ViewCheck()
    head_seen = known_head is None
    last = 0
    for *row, stored_hash in source.scan(f"epoch_us(time), {', '.join(COLUMNS)}, hash"):
        seq, _, kind, data = row[:4]
        problems = []
        if seq != last + 1:
            problems.append(f"it follows event {last}, so events are missing or repeated")
        elif link(result.head, row) != stored_hash:
            problems.append("its hash does not follow from its columns and the event before it")
        last, result.head = seq, stored_hash
        result.events += 1
        head_seen = head_seen or stored_hash == known_head
        try:
            event = decode(data)
            if not is_faithful(event, row[2:]):
                problems.append("its columns differ from its data")
            blobs.note(seq, event)
            views.note(event)
            problems += decisions.check(event)
        except (ValueError, LookupError, TypeError, ArithmeticError, BadInput) as error:
            problems.append(f"it does not fit the events before it ({error})")
        found += [(seq, f"Event {seq} ({kind}): {problem}.") for problem in problems]
        if len(found) >= MOST_PROBLEMS:
            result.unchecked.append(f"the events after {seq}, since so many before it are wrong")
            break
    else:
        if source.query("SELECT count(*) FROM events WHERE seq <= ?", last).rows[0][0] != result.events:
            found.append((last, "The table holds rows that are outside the chain."))
    found += blobs.problems(source)
    for _, problem in sorted(found)[:MOST_PROBLEMS]:
        result.fail(problem)
    for problem in views.problems(source):
        result.fail(problem)
    if not head_seen:
        result.fail(f"No event has the hash {known_head}: the log was cut short or rewritten, or is another.")
    ledger = decisions.ledger
    result.finished = not ledger.starts or ledger.finished
    result.unchecked += blobs.unchecked()
    if known_head is None:
        result.unchecked.append("whether the log was cut short or rewritten whole (give an earlier --head)")
    if ledger.steps and not (retrained and result.ok):
        result.unchecked.append(
            "whether each adapter follows from its batch (--retrain takes the steps again)"
        )
    if ledger.starts:
        result.unchecked.append("whether the models and commands really gave what the log says")
    return result


def describe(result: Audit) -> str:
    verdict = "passed" if result.ok else "FAILED"
    return "\n".join(
        [
            f"The audit {verdict}: {result.events:,} events, head {result.head}.",
            *result.problems,
            *result.notes,
            *([] if result.finished else ["The run is unfinished."]),
            *(f"Not checked: {what}." for what in result.unchecked),
        ]
    )
