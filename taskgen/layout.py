"""Finds a paper's figures from its pages alone, with no hosted model."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_

import msgspec
import pymupdf

from taskgen import captions, front, regions
from taskgen.box import Box
from taskgen.captions import Caption
from taskgen.cues import why_no_plot
from taskgen.ink import Mark, ink_of
from taskgen.pdf import open_pdf, open_upright, straighten, turning
from taskgen.sheet import Sheet
from taskgen.text import Row, Text, read_rows

APPENDIX = "it is in the appendix"


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    label: str
    page: int  # from 1
    caption: str
    box: Box | None = None
    turn: int = 0  # clockwise degrees that make it upright
    caption_rows: tuple[Box, ...] = ()  # on the figure's page
    left_out: str | None = None  # why it makes no task


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    title: str | None
    year: int | None
    figures: list[Figure]
    sizes: list[Box]
    texts: list[str]  # of each page up to the appendix; empty for a page that is only an image

    @property
    def is_scan(self) -> bool:
        """Whether there is no text to read, beyond an archive's stamp or cover page."""
        return not self.figures and 2 * sum(len(text) > 200 for text in self.texts) <= len(self.texts)


def survey(data: bytes) -> Survey:
    with open_upright(data) as document:
        text = Text(document)
        references, appendix = front.back_matter(text)
        starts = [
            each for page, rows in enumerate(text.pages) for each in captions.caption_starts(page, rows)
        ]
        for caption in starts:
            caption.appendix |= _in_back_matter(caption, text, references, appendix)
        found = [
            Figure(label=each.label, page=each.page + 1, caption=each.rows[0].text, left_out=APPENDIX)
            for each in starts
            if each.appendix and each.sure
        ]
        for page in sorted({each.page for each in starts if not each.appendix}):
            found += _figures(document, page, text.pages[page], starts, text)
        main = text.pages[: appendix.page + 1] if appendix else text.pages
        for page in range(len(main)):
            found += _sideways_figures(data, page, text)
        return Survey(
            title=front.title(text, document.metadata),
            year=front.year(text, document.metadata),
            figures=_one_each(found),
            sizes=text.sizes,
            texts=["\n".join(row.text for row in rows) for rows in main],
        )


def _in_back_matter(
    caption: Caption, text: Text, references: front.Place | None, appendix: front.Place | None
) -> bool:
    place = front.place(text, caption.page, caption.rows[0])
    if appendix and place > appendix and (place.page > appendix.page or place.y > appendix.y):
        return True
    if not references or place.page <= references.page:
        return False
    # Manuscripts put their main figures after the references, but then the main text names them.
    main = " ".join(row.text for rows in text.pages[: references.page + 1] for row in rows)
    return not re.search(
        rf"(?i)\bfig(ure)?s?\.? ?(\w+(, | and |[–-]))*{re.escape(caption.label)}(?!\d)", main
    )


def _ink(document: pymupdf.Document, page: int, sheet: Sheet, text: Text) -> list[Mark]:
    alike = [other for other in (page - 2, page + 2, page - 4, page + 4) if 0 < other < len(text.pages)]
    alike = [other for other in alike if document[other].rect == document[page].rect]
    upright = sheet.rows is text.pages[page]
    neighbour = reduce(and_, (ink_of(document[other]) for other in alike[:2])) if alike and upright else None
    return sheet.figure_marks(text.running[page] if upright else [], neighbour)


def _figures(
    document: pymupdf.Document, page: int, rows: Sequence[Row], starts: Sequence[Caption], text: Text
) -> Iterator[Figure]:
    here = [caption for caption in starts if caption.page == page]
    sheet = Sheet(document[page], rows, here, text)
    boxes = regions.assign([each.box for each in here], sheet.walls, _ink(document, page, sheet, text))
    for caption, box in zip(here, boxes, strict=True):
        if caption.appendix or not (box or caption.sure):
            continue
        whole = caption.rows + (captions.other_columns(caption, box, rows, text) if box else [])
        wording = captions.wording(whole + captions.next_page(caption, text), text)
        on = page
        if box is None:
            on, box = _on_another_page(document, page, starts, text) or (page, None)
        yield Figure(
            label=caption.label,
            page=on + 1,
            caption=wording,
            box=box.rounded() if box else None,
            caption_rows=tuple(row.box for row in whole if on == page),
            left_out=why_no_plot(document[on], box, wording) if box else "no figure was found by its caption",
        )


def _on_another_page(
    document: pymupdf.Document, page: int, starts: Sequence[Caption], text: Text
) -> tuple[int, Box] | None:
    for other in (page - 1, page + 1):
        if 0 < other < len(text.pages) and all(caption.page != other for caption in starts):
            sheet = Sheet(document[other], text.pages[other], [], text)
            box = regions.uncaptioned(sheet.walls, _ink(document, other, sheet, text))
            if box and box.area > 0.2 * text.sizes[other].area:
                return other, box
    return None


def _sideways_figures(data: bytes, page: int, text: Text) -> Iterator[Figure]:
    """Figures that are printed on their side, with their captions."""
    for turn in {turn for line, _, turn in text.sideways[page] if captions.mentions_figure(line)}:
        with open_pdf(data) as document:
            straighten(document, page, turn)
            rows, _ = read_rows(document[page])
            back = ~turning(text.sizes[page], turn)
            for figure in _figures(document, page, rows, captions.caption_starts(page, rows), text):
                if figure.box and figure.page == page + 1:
                    box, *lines = (
                        Box(*pymupdf.Rect(each) * back) for each in (figure.box, *figure.caption_rows)
                    )
                    yield msgspec.structs.replace(
                        figure, box=box.rounded(), turn=turn, caption_rows=tuple(lines)
                    )


def _one_each(figures: Sequence[Figure]) -> list[Figure]:
    """Of several captions with one number, as in a list of figures, keep the one that has a figure."""
    best: dict[tuple[str, bool], Figure] = {}
    for figure in sorted(figures, key=lambda figure: (figure.box is None, figure.page)):
        if not any(
            figure.box and (figure.page, figure.box) == (kept.page, kept.box) for kept in best.values()
        ):
            best.setdefault((figure.label, figure.left_out == APPENDIX), figure)
    return sorted(best.values(), key=lambda figure: (figure.page, figure.label.zfill(4)))
