"""One page, sorted into captions, ink that may be a figure's, and walls: what no figure may cover."""

import re
from collections.abc import Sequence

import pymupdf

from taskgen.box import Box, hull
from taskgen.captions import Caption, is_furniture, paragraph, starts_table
from taskgen.ink import SCALE, Mark, Mask, ink_of, marks
from taskgen.pdf import window
from taskgen.text import Row, Text

_MOST_LINES = 1000  # the model takes minutes over more, as where a plot's marks are letters
_SUBCAPTION = re.compile(r"\(?[a-zA-Z]\)")
_SECTION = re.compile(r"(\d{1,2}|[IVX]+\.)(\.\d+)*\.?\s+[A-Z][A-Za-z-]{2}")
_FOOTNOTE = re.compile(r"(\d{1,2}|[*∗†‡]) ?[A-Zh]")


def _layout(page: pymupdf.Page, rows: Sequence[Row]) -> list[tuple[Box, str]]:
    """The regions that PyMuPDF's layout model sees, each with its class."""
    if page.get_text().count("\n") > _MOST_LINES:
        return [(row.box, "text") for row in rows if len(row.text) > 3]
    # Some tagged pages crash the model.
    page.parent.xref_set_key(page.parent.pdf_catalog(), "StructTreeRoot", "null")
    page.get_layout()
    return [(Box(*map(float, region[:4])), region[4]) for region in page.layout_information or ()]


class Sheet:
    def __init__(
        self, page: pymupdf.Page, rows: Sequence[Row], starts: Sequence[Caption], text: Text
    ) -> None:
        self.rows, self.text, self.captions = rows, text, starts
        self._page = page
        self._regions = _layout(page, rows)
        self._ink = ink_of(page)
        self._marks = marks(self._ink)
        blocks = [box for box, kind in self._regions if kind in ("caption", "text")]
        for caption in starts:
            caption.rows = paragraph(caption.rows[0], rows, text, blocks)
        tables = [paragraph(row, rows, text, blocks) for row in rows if starts_table(row, rows)]
        self._tables = [hull(row.box for row in table) for table in tables]
        self.walls = self._walls()

    def _walls(self) -> list[Box]:
        text, captioned = self.text, {row for caption in self.captions for row in caption.rows}
        free = [row for row in self.rows if row not in captioned]
        drawn = [
            mark.box for mark in self._marks if not mark.hollow and min(mark.box.width, mark.box.height) > 40
        ]
        walls = [*self._tables, *(row.box for row in free if is_furniture(row))]
        for region, kind in self._regions:
            rows = [row for row in free if region.grown(2).has(*row.box.centre)]
            if not rows or any(box.holds(hull(row.box for row in rows)) for box in drawn):
                continue
            if kind == "table" and any(region.gap(caption) < 35 for caption in self._tables):
                walls.append(hull(row.box for row in rows).grown(3))
            elif kind == "picture":  # which sometimes swallows a paragraph
                prose = [row for row in rows if text.is_prose(row) and round(row.box.x0) in text.margins]
                walls += [row.box for row in prose if len(prose) > 2 and not _SUBCAPTION.match(prose[0].text)]
            elif self._is_text(kind, rows) or self._is_listing(rows):
                walls += [row.box for row in rows]
        return walls

    def _at_margin(self, row: Row) -> bool:
        return any(round(row.box.x0) + shift in self.text.margins for shift in (-1, 0, 1))

    def _is_listing(self, rows: Sequence[Row]) -> bool:
        """Whether a region is code or its output, as often stands right above the plot that it makes."""
        code = all(row.is_code and row.size > 0.75 * self.text.size for row in rows)
        return code and self._at_margin(min(rows, key=lambda row: row.box.x0))

    def _is_text(self, kind: str, rows: Sequence[Row]) -> bool:
        """Whether a region is the paper's text. The model gives such classes to parts of figures too."""
        first = min(rows, key=lambda row: (round(row.baseline), row.box.x0))
        aligned = self._at_margin(first)
        full_size = first.size > 0.85 * self.text.size
        if _SUBCAPTION.match(first.text) and (kind != "list-item" or not self.text.is_prose(first, 60)):
            return False
        if kind in ("page-header", "page-footer"):
            height = self._page.rect.height
            return not 0.07 * height < first.baseline < 0.9 * height
        if kind == "formula":
            return full_size
        if full_size and _SECTION.match(first.text) and (aligned or kind == "section-header"):
            return True
        if kind in ("section-header", "title", "list-item") and full_size and aligned and len(first.text) > 3:
            return True
        if kind in ("section-header", "title"):
            return False
        long = [row for row in rows if len(row.text) > 35 and row.size > 0.7 * self.text.size]
        same_font = first.font == self.text.font
        if kind == "footnote" or len(long) > 1 or (long and same_font and _FOOTNOTE.match(first.text)):
            return True
        if self.text.is_prose(first):
            return aligned or (same_font and kind != "caption")
        return kind != "caption" and full_size and same_font and aligned and len(first.text) > 3

    def figure_marks(self, running: Sequence[Row], neighbour: Mask | None) -> list[Mark]:
        """The marks that are no text, rule, frame or running head. `neighbour` is other pages' common ink."""
        captions = [row.box for caption in self.captions for row in caption.rows]
        covered = self._ink & False
        for box in [*self.walls, *captions, *(row.box for row in running)]:
            covered[window(box.grown(1.5), SCALE)] = True
        page = Box(*self._page.rect)
        heads = [row.box.y1 for row in running if row.baseline < page.height / 2]
        feet = [row.box.y0 for row in running if row.baseline > page.height / 2]
        area = Box(page.x0, min(heads, default=0), page.x1, max(feet, default=page.y1))
        inner = Box(0.12 * page.x1, 0.12 * page.y1, 0.88 * page.x1, 0.88 * page.y1)
        kept, repeated = [], []
        for mark in self._marks:
            box = mark.box
            x, y = box.centre
            large = min(box.width, box.height) > 20
            if mark.is_rule or not area.has(x, y) or (not large and covered[int(y * SCALE), int(x * SCALE)]):
                continue
            if large and any(
                box.has(*other.centre) for other in (captions + self.walls if mark.hollow else captions)
            ):
                continue
            if not page.grown(-4).holds(box) and not large:
                continue  # the shadow at a scan's edge
            if neighbour is not None and not box.meets(inner):
                here = self._ink[window(box, SCALE)]
                if (here & neighbour[window(box, SCALE)]).sum() > 0.8 * here.sum():
                    repeated.append(box)
                    continue
            kept.append(mark)
        tabs = [box for box in repeated if min(box.width, box.height) > 10]  # such as hold a page's number
        return [mark for mark in kept if not any(tab.holds(mark.box) for tab in tabs)]
