"""What a paper says of itself: its title, its year, and where its main text ends."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from taskgen.text import Row, Text

_YEAR = r"(?<![\d./-])(19[5-9]\d|20[0-4]\d)(?![\d]|[.–-]\d)"
_DATED = (  # the surest sign first
    r"published|\bcite this|\bcitation:",
    r"(conference|proceedings|workshop|symposium|journal)\b|\bvol(ume|\.)",
    r"©|copyright|\bc\s?⃝",
    r"accepted|arxiv:|\bpreprint\b",
)
_KIND_OF_ARTICLE = re.compile(
    r"((research|original|review|short|brief|regular) ){0,2}(article|paper|report|letter|communication)", re.I
)
_NUMBERED = r"(?:[\dIVX]+\.?\s*)?"
_REFERENCES = re.compile(
    rf"{_NUMBERED}(references( and notes| cited)?|bibliography|literature cited)\W*$", re.I
)
_APPENDIX = re.compile(rf"(?:[A-Z]\.?\s+|{_NUMBERED})(?:Appendix|APPENDIX|Appendices|APPENDICES)\b")
_CHAPTER = re.compile(r"(Chapter|CHAPTER) (\d+|[IVX]+)\b")
_SUPPLEMENT = re.compile(
    r"(?i:supplement(ary|al) (material|information|appendi|figures))|A(\.1)?\.?\s+[A-Z]\w\w"
)


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).lower()


def title(text: Text, metadata: Mapping[str, str]) -> str | None:
    rows = [row for row in text.pages[0] if row.baseline < 0.6 * text.sizes[0].height]
    rows = [row for row in rows if not _KIND_OF_ARTICLE.fullmatch(row.text)]
    stated = " ".join((metadata.get("title") or "").split())
    if " " in stated and (not rows or _letters(stated) in _letters("".join(row.text for row in rows))):
        return stated
    for size in sorted({round(row.size) for row in rows}, reverse=True):
        block: list[Row] = []
        for row in rows:
            if abs(row.size - size) < 1 and (
                not block or 0 <= row.baseline - block[-1].baseline < 2.2 * size
            ):
                block.append(row)
        if len((joined := text.join(block[:5])).split()) >= 3:  # fewer words are a journal's logo
            return joined.rstrip("*∗†‡ ")
    return None


def year(text: Text, metadata: Mapping[str, str]) -> int | None:
    """The year printed with the venue; else the file's, unless the paper cites nothing near it."""
    named = re.findall(_YEAR, " ".join(row.text for rows in text.pages for row in rows))
    created = re.match(r"(?:D:)?(\d{4})", metadata.get("creationDate") or "")
    cited = sorted(int(found) for found in named if not created or int(found) <= int(created[1]) + 1)
    recent = cited[int(0.9 * (len(cited) - 1))] if cited else 0
    first = [row.text for row in text.pages[0] + text.running[0]] + [line for line, *_ in text.sideways[0]]
    heads = [row.text for rows in text.running[:3] for row in rows]
    for lines in [*([line for line in first if re.search(cue, line, re.I)] for cue in _DATED), heads]:
        if years := [int(found) for found in re.findall(_YEAR, " ".join(lines)) if int(found) >= recent]:
            return max(years)
    if created and (not cited or int(created[1]) <= cited[-1] + 3):
        return int(created[1])
    return cited[-1] if cited else None


class Place(NamedTuple):
    """A place in reading order."""

    page: int
    column: int
    y: float


def place(text: Text, page: int, row: Row) -> Place:
    return Place(page, int(row.box.x0 > 0.48 * text.sizes[page].width), row.baseline)


def _is_heading(row: Row, text: Text) -> bool:
    stands_out = (row.bold and row.opening == row.text) or row.size > text.size + 0.9 or row.text.isupper()
    return len(row.text) < 90 and row.size > 0.75 * text.size and (stands_out or row.text.isalpha())


def _is_listed(row: Row, rows: Sequence[Row], text: Text) -> bool:
    """Whether a row is in a table of contents: it has a page number, and nothing else, on its right."""
    level = [
        other.text for other in rows if abs(other.baseline - row.baseline) < 1 and other.box.x0 > row.box.x1
    ]
    number = re.fullmatch(r"[. ]*(\d{1,4})", " ".join(level)) or re.search(r"\. ?\. ?(\d{1,4})$", row.text)
    return number is not None and int(number[1]) <= len(text.pages)


def back_matter(text: Text) -> tuple[Place | None, Place | None]:
    """Where the references and the appendix begin. A chapter's own do not count."""
    references = appendix = None
    for page, rows in enumerate(text.pages):
        for row in rows if page else ():
            if not _is_heading(row, text) or (row.text.endswith((".", ")")) and not row.bold):
                continue
            if _CHAPTER.match(row.text) and row.size > text.size + 0.9:
                references = appendix = None
            elif not (references or appendix) and _REFERENCES.match(row.text):
                references = None if _is_listed(row, rows, text) else place(text, page, row)
            elif not appendix and (_APPENDIX.match(row.text) or (references and _SUPPLEMENT.match(row.text))):
                appendix = None if _is_listed(row, rows, text) else place(text, page, row)
    return references, appendix
