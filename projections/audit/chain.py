"""Each row follows from the one before it, and its columns say what its data does."""

from events.catalog import decode
from events.log.chain import COLUMNS, GENESIS, is_faithful, link
from events.log.reader import Source

MOST_PROBLEMS = 20


def check_chain(source: Source, last: int, known_head: str | None) -> list[tuple[int, str]]:
    found = []
    head, before, rows, head_seen = GENESIS, 0, 0, known_head is None
    for *row, stored in source.scan(f"epoch_us(time), {', '.join(COLUMNS)}, hash", last=last):
        seq, problem = row[0], None
        try:
            if seq != before + 1:
                problem = f"it follows event {before}, so events are missing or repeated"
            elif link(head, row) != stored:
                problem = "its hash does not follow from its columns and the event before it"
            elif not is_faithful(decode(row[3]), row[2:]):
                problem = "its columns differ from its data"
        except (ValueError, TypeError) as error:
            problem = f"it cannot be read ({error})"
        if problem:
            found.append((seq, f"Event {seq} ({row[2]}): {problem}."))
            if len(found) >= MOST_PROBLEMS:
                return found
        head, before, rows, head_seen = stored, seq, rows + 1, head_seen or stored == known_head
    if source.query("SELECT count(*) FROM events WHERE seq <= ? OR seq IS NULL", last).rows[0][0] != rows:
        found.append((last + 1, "The table holds rows that are outside the chain."))
    if not head_seen:
        found.append((last + 1, f"No event has the hash {known_head}: the log was cut short or rewritten."))
    return found
