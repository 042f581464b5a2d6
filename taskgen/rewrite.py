"""Replaces paragraphs of a paper in place, so that their old words are gone from the file."""

import html
import io
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pikepdf
import pymupdf

from taskgen.box import Box, hull
from taskgen.captions import mentions_figure
from taskgen.leaks import letters
from taskgen.pdf import Unusable, open_pdf, open_upright, straighten
from taskgen.redact import saved
from taskgen.scrub import scrub
from taskgen.text import Row, Text

_SMALLEST = 0.6  # of a paragraph's own type size


class Passage(NamedTuple):
    page: int  # from 1
    rows: tuple[Row, ...]
    text: str


def _goes_on(rows: Sequence[Row], row: Row) -> bool:
    """Whether a row continues a paragraph and leaves it a rectangle."""
    last, span = rows[-1], hull(each.box for each in rows)
    step = row.baseline - last.baseline
    if abs(step) < 0.7 * last.size:  # the rest of a line: a formula, or a table's next cell
        return last.box.x0 < row.box.x0 < last.box.x1 + 1.5 * last.size
    return (
        0 < step < 1.6 * last.size
        and abs(row.size - last.size) < 0.15 * last.size
        and abs(row.box.x0 - span.x0) < 2.5 * last.size
        and row.box.x1 < last.box.x1 + 4 * last.size
        and not (mentions_figure(row.text) and last.text.endswith("."))
    )


def passages(paper: bytes) -> list[Passage]:
    with open_upright(paper) as document:
        text = Text(document)
    found = []
    for page, rows in enumerate(text.pages, 1):
        groups: list[list[Row]] = []
        for row in rows:
            if groups and _goes_on(groups[-1], row):
                groups[-1].append(row)
            else:
                groups.append([row])
        found += [Passage(page, tuple(group), text.join(group)) for group in groups]
    return found


def plain(text: str) -> str:
    """Only the letters and digits, for comparing texts that were set differently."""
    return re.sub(r"[\W_]", "", text).casefold()


def rewrite(paper: bytes, edits: Mapping[Passage, str]) -> bytes:
    with open_pdf(paper) as document:
        for number in sorted({passage.page for passage in edits}):
            straighten(document, number - 1)
            _replace(document[number - 1], {old: new for old, new in edits.items() if old.page == number})
        document.subset_fonts()
        data = document.tobytes(garbage=3)
    with pikepdf.open(io.BytesIO(data)) as pdf:
        # The abstract, the headings and the tags can repeat the old words.
        for key in {"/StructTreeRoot", "/MarkInfo", "/Outlines"} & set(pdf.Root.keys()):
            del pdf.Root[key]
        del pdf.docinfo
        scrub(pdf)
        return saved(pdf, final=True)


def _replace(page: pymupdf.Page, edits: Mapping[Passage, str]) -> None:
    areas = {old: hull(row.box for row in old.rows) for old in edits}
    # A thin band through each row takes its letters and spares those of the rows around it.
    for row in (row for old in edits for row in old.rows):
        middle = row.baseline - 0.3 * row.size
        page.add_redact_annot(
            (row.box.x0, middle - 0.1 * row.size, row.box.x1, middle + 0.1 * row.size), fill=False
        )
    page.apply_redactions(images=0, graphics=0)
    for area in areas.values():  # a scan has the words as pixels too, and formulas have rules
        page.add_redact_annot(area.grown(0.5), fill=False)
    page.apply_redactions(images=2, graphics=1, text=1)
    left = [at for _, at, _ in letters(page)]
    for old, area in areas.items():
        if sum(Box(*area).has(*at) for at in left) > 3:
            raise Unusable(f"the passage that begins {old.text[:40]!r} is tangled with other text")
        style = f"* {{font-family: serif; font-size: {old.rows[0].size}px; line-height: 1.1; margin: 0}}"
        room = pymupdf.Rect(area.x0, area.y0 - 1, area.x1 + 2, area.y1 + 2)
        if (
            edits[old]
            and page.insert_htmlbox(room, html.escape(edits[old]), css=style, scale_low=_SMALLEST)[0] < 0
        ):
            raise Unusable(
                f"the new text for the passage that begins {old.text[:40]!r} is too long for its place"
            )
