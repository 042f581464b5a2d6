"""Finds the figures' captions, whole, and tells them from sentences that mention a figure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from taskgen.box import Box, hull
from taskgen.text import Row, Text

_LABEL = re.compile(
    r"(?P<extra>(?i:supplement(?:ary|al)|extended data|appendix(?: \w+)?|box \d+)[ —–-]+)?"
    r"(?:F ?I ?G ?U ?R ?E|[Ff]igure|F[Ii][Gg])\s?\.?\s*"
    r"(?P<label>(?:[A-Z][.-]?)?\d{1,3}(?:[.-]\d{1,2}(?=[\s:.]))?|[IVXl]{1,4}(?=[:.]))(?!\d)"
    r"(?P<part>[a-d](?=[:.] [A-Z]))?(?P<supplement>[—–-]figure supplement \d+)?\s*(?P<mark>[:.|—–-]?)\s*"
)
_TABLE = re.compile(r"(Table|TABLE|Tab\.|Algorithm)\s*([A-Z]?\d+|[IVX]+)\b\s*([:.|—–]|$|[A-Z]|\(cont)")
_RESUMES = re.compile(r"\(?[.… ]*(continued|cont(inue)?'?d?\.?)\)?(?!\w)[.:]?\s*", re.I)
_POINTER = re.compile(
    r"\(?((fig(ure|\.) ?\d+\.? |legend |caption )?(is )?continue[ds] (on|from) (the )?\w+ page|continued"
    r"|see (legend|figure|caption) on \w+ page|caption on \w+ page)[.…]*\)?\.?",
    re.I,
)
_FOOTER = re.compile(r"(DOI|doi):? ?(10\.|https?:)|https?://(dx\.)?doi\.org|The following .* available for")


@dataclass
class Caption:
    label: str
    page: int  # from 0
    rows: list[Row]  # on that page
    sure: bool  # whether punctuation or type sets the label off
    appendix: bool

    @property
    def box(self) -> Box:
        return hull(row.box for row in self.rows)


def is_furniture(row: Row) -> bool:
    """Whether a row near a caption is the publisher's, and part of neither it nor the figure."""
    return bool(_POINTER.fullmatch(row.text) or _FOOTER.match(row.text))


def starts_table(row: Row, rows: Sequence[Row]) -> bool:
    return bool(_TABLE.match(row.text)) and (row.bold or not _follows_prose(row, rows))


def mentions_figure(line: str) -> bool:
    return bool(_LABEL.match(line))


def _same_size(a: Row, b: Row) -> bool:
    return abs(a.size - b.size) <= 0.09 * max(a.size, b.size)


def _follows_prose(row: Row, rows: Sequence[Row]) -> bool:
    """Whether the row above is of the same paragraph."""
    return any(
        0.7 * row.size < row.baseline - above.baseline < 1.45 * row.size
        and _same_size(above, row)
        and above.box.x0 - 3 < row.box.x0 + 2 * row.size
        and abs(above.box.x0 - row.box.x0) < 2.5 * row.size
        and above.box.x1 > row.box.x1 - 2 * row.size
        and len(above.text) > 25
        and not above.text.startswith("(")
        and not is_furniture(above)
        for above in rows
    )


def caption_starts(page: int, rows: Sequence[Row]) -> list[Caption]:
    found = []
    for row in rows:
        if not (label := _LABEL.match(row.text)) or is_furniture(row):
            continue
        rest = row.text[label.end() :]
        set_off = row.bold or (row.opening != row.text and len(row.opening) <= label.end() + 1)
        strong = label["mark"] in (":", "|") or (set_off and row.bold)
        if _RESUMES.match(rest) or _POINTER.fullmatch(rest) or rest[:1] in (",", ")", ";"):
            continue
        if not label["mark"] and (
            re.match(r"[a-z]{2}|[a-zA-Z][,)]", rest) or row.text[label.end("label") :][:1].isalpha()
        ):
            continue
        if not strong and _follows_prose(row, rows):
            continue
        number = label["label"].replace("l", "1") + (label["part"] or "")
        extra = label["extra"] or label["supplement"]
        appendix = bool(extra or re.match(r"[A-Z]\W?\d", number))
        name = label[0].strip(":.|—–- ") if extra else number
        found.append(Caption(name, page, [row], strong or bool(label["mark"]), appendix))
    return found


def paragraph(first: Row, rows: Sequence[Row], text: Text, blocks: Sequence[Box] = ()) -> list[Row]:
    """The rows that go on from `first`. `blocks` are the paragraphs that the layout model sees."""
    taken, pitch = [first], None
    block = next((box.grown(2) for box in blocks if box.has(*first.box.centre)), None)
    while True:
        last, span = taken[-1], hull(row.box for row in taken)
        lower = [row for row in rows if row.baseline > last.baseline + 0.6 * last.size]
        # Small type is an index, unless it opens a row of the same block.
        below = [
            row
            for row in lower
            if row.box.cut(span).width > 0
            and (row.size > 0.8 * last.size or (block and block.holds(row.box) and row.box.x0 < span.x0 + 2))
        ]
        if not below:
            return taken
        top = min(row.baseline for row in below)
        line = sorted((row for row in below if row.baseline < top + 0.5 * last.size), key=lambda row: row.box)
        row = max(line, key=lambda row: row.box.cut(span).width)
        step, together = row.baseline - last.baseline, block is not None and block.has(*row.box.centre)
        ended = last.text.endswith(".") and len(last.text) > 12
        short = last.box.x1 < max(span.x1, row.box.x1) - 4 * last.size
        limit = 1.3 * pitch if pitch else (2.6 if together or not ended else 1.6) * row.size
        if together and row.size < text.size - 0.4:
            limit = max(limit, 2 * row.size)  # a caption of several paragraphs
        if not together and not pitch and len(row.text) < 15:
            limit = 1.6 * row.size
        if step > limit or is_furniture(row) or starts_table(row, rows):
            return taken
        if (
            not together
            and not re.search(r"[^\W\d]{2}", row.text)
            and abs(row.box.x0 - span.x0) > 2 * row.size
        ):
            return taken  # a tick label of the next figure
        if _LABEL.match(row.text) and (ended or short or row.bold):
            return taken
        if not _same_size(row, last) and not (step < 1.5 * last.size and (together or not ended)):
            return taken
        is_body = row.font == text.font and abs(row.size - text.size) < 0.3
        if not together and ((ended and short and is_body) or row.box.width > 1.5 * span.width > 150):
            return taken
        centred = row.box.x0 < span.x0 - 4 * last.size and len(last.text) > 12
        if step > 1.6 * row.size and not together and is_body and (centred or last.size < text.size - 0.4):
            return taken
        pitch = pitch or step
        taken += line


def other_columns(caption: Caption, figure: Box, rows: Sequence[Row], text: Text) -> list[Row]:
    """The rest of a caption that is set in columns under a wide figure."""
    found: list[Row] = []
    last, right = caption.rows[-1], caption.box.x1
    if abs(last.size - text.size) < 0.3 and last.font == text.font and last.text.endswith("."):
        return found
    for row in sorted(rows, key=lambda row: row.box.x0):
        level = abs(row.baseline - caption.rows[0].baseline) < 0.6 * row.size and len(row.text) > 15
        beside = right < row.box.x0 < min(right + 40, figure.x1 - 20)
        if level and beside and abs(row.size - last.size) < 0.3 and not _LABEL.match(row.text):
            column = paragraph(row, rows, text)
            if column[-1].baseline < caption.box.y1 + 1.5 * row.size and not starts_table(row, rows):
                found += column
                right = max(part.box.x1 for part in column)
    return found


def next_page(caption: Caption, text: Text) -> list[Row]:
    """The rest of a caption that runs over the page."""
    if caption.page + 1 == len(text.pages):
        return []
    rows, last = text.pages[caption.page + 1], caption.rows[-1]
    for row in rows:
        label = _LABEL.match(row.text)
        if label and label["label"] == caption.label and not label["supplement"]:
            rest = row.text[label.end() :]
            if marker := _POINTER.match(rest) or _RESUMES.match(rest):
                rest = rest[marker.end() :].strip()
                more = paragraph(row, rows, text)[1:]
                return [row._replace(text=rest), *more] if rest else more or _under(row, rows, last, text)
    here = text.pages[caption.page]
    under = [row for row in here if row.baseline > caption.box.y1 and row.box.cut(caption.box).width > 0]
    announced = any(_POINTER.fullmatch(row.text) for row in under)
    at_foot = not under and caption.box.y1 > 0.8 * text.sizes[caption.page].height
    if not announced and not (at_foot and not last.text.endswith((".", ".)")) and len(caption.rows) > 1):
        return []
    alike = [row for row in rows if abs(row.size - last.size) < 0.3 and len(row.text) > 15]
    first = min((row for row in alike if not is_furniture(row)), key=lambda row: row.box[1::-1], default=None)
    if first is None or _LABEL.match(first.text) or starts_table(first, rows):
        return []
    if not announced and any(row.baseline < first.baseline - 3 for row in rows):
        return []
    is_body = first.font == text.font and abs(first.size - text.size) < 0.3
    if not announced and is_body and last.box.x1 < caption.box.x1 - 2 * last.size:
        return []  # a short last row ends a caption that has no full stop
    return paragraph(first, rows, text)


def _under(marker: Row, rows: Sequence[Row], like: Row, text: Text) -> list[Row]:
    near = [
        row for row in rows if 0 < row.baseline - marker.baseline < 3 * like.size and _same_size(row, like)
    ]
    near = [row for row in near if row.box.cut(marker.box).width > 0 and not is_furniture(row)]
    return paragraph(min(near, key=lambda row: row.baseline), rows, text) if near else []


def wording(rows: Sequence[Row], text: Text) -> str:
    joined = re.sub(r"\s*\(continued( on next page)?[.…]*\)", "", text.join(rows), flags=re.I)
    return re.sub(r"\s+(doi:|DOI: ?|https?://doi\.org/)10\.\S+$", "", joined)
