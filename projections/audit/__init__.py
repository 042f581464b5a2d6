"""Checks a run folder against itself: the chain, the blobs, the views and every derived value."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import msgspec

from events.catalog import decode
from events.errors import BadInput
from events.log.chain import GENESIS
from events.log.reader import Reader, Source
from projections.audit.blobs import BlobCheck
from projections.audit.chain import MOST_PROBLEMS, check_chain
from projections.audit.decisions import DecisionCheck
from projections.audit.views import ViewCheck

LARGE = 100_000  # events, from which the chain is checked in a second process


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
    last, head = source.head()
    apart = last > LARGE and isinstance(source, Reader)
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        if apart
        else ThreadPoolExecutor(1) as beside
    ):
        chain = beside.submit(check_chain, source, last, known_head)
        result, found = _check_meaning(source, last, retrained)
        found = chain.result() + found
    result.head = head
    ((result.events,),) = source.query("SELECT count(*) FROM events WHERE seq <= ?", last).rows
    for _, problem in sorted(found, key=lambda finding: finding[0])[:MOST_PROBLEMS]:
        result.fail(problem)
    if len(found) >= MOST_PROBLEMS:
        result.unchecked.append("later events, since so many are wrong")
    if known_head is None:
        result.unchecked.append("whether the log was cut short or rewritten whole (give an earlier --head)")
    return result


def _check_meaning(source: Source, last: int, retrained: bool) -> tuple[Audit, list[tuple[int, str]]]:
    """The decisions, blobs and views of the events up to `last`."""
    found: list[tuple[int, str]] = []
    decisions, blobs, views = DecisionCheck(), BlobCheck(source.blobs), ViewCheck()
    for seq, kind, data in source.scan("type, data", last=last):
        try:
            event = decode(data)
            blobs.note(seq, event)
            views.note(event)
            problems = decisions.check(event)
        except (ValueError, LookupError, TypeError, ArithmeticError, BadInput) as error:
            problems = [f"it does not fit the events before it ({error})"]
        if problems:
            found += [(seq, f"Event {seq} ({kind}): {problem}.") for problem in problems]
            if len(found) >= MOST_PROBLEMS:
                break
    found += blobs.problems(source)
    found += [(last + 1, problem) for problem in views.problems(source)]
    ledger = decisions.ledger
    result = Audit(finished=not ledger.starts or ledger.finished, unchecked=blobs.unchecked())
    if ledger.steps and (found or not retrained):
        result.unchecked.append(
            "whether each adapter follows from its batch (--retrain takes the steps again)"
        )
    if ledger.starts:
        result.unchecked.append("whether the models and commands really gave what the log says")
    return result, found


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
