"""A paper's text, as rows with their places and styles."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pymupdf

from taskgen.box import Box, hull

_FLAGS = pymupdf.TEXTFLAGS_TEXT & ~pymupdf.TEXT_PRESERVE_LIGATURES
_BOLD = re.compile(r"bold|black|heavy|demi|medi|cmbx|[.\-+]bd?i?$", re.I)
_TYPEWRITER = re.compile(r"mono(?!type)|courier|consol|^(cm|sf|ec)[a-z]{0,2}tt\d", re.I)
_STARTS_FLOAT = re.compile(r"\s*(fig(ure)?\.?|table)\s*\d+", re.I)
# TeX's bitmap fonts give their ligatures as control codes, and its accents stand before their letters.
_TEX_LIGATURES = str.maketrans({"\x0b": "ff", "\x0c": "fi", "\x0d": "fl", "\x0e": "ffi", "\x0f": "ffl"})
_ACCENTS = {"¨": "\u0308", "´": "\u0301", "ˆ": "\u0302", "˜": "\u0303", "¯": "\u0304", "ˇ": "\u030c"}


class Row(NamedTuple):
    """A line of horizontal text."""

    text: str
    box: Box
    baseline: float
    size: float
    font: str
    opening: str  # the text in the row's first font
    bold: bool  # whether that font is bold

    @property
    def is_code(self) -> bool:
        return bool(_TYPEWRITER.search(self.font))


def _size(span: dict[str, Any]) -> float:
    # A bitmap font's stated size can be in any unit.
    return float(span["size"] if span["size"] > 3 else span["bbox"][3] - span["bbox"][1])


def _row(lines: Sequence[dict[str, Any]]) -> Row:
    spans = [span for line in lines for span in line["spans"] if span["text"].strip(" ")]
    weights: Counter[tuple[str, float]] = Counter()
    for span in spans:
        weights[span["font"], round(_size(span), 1)] += len(span["text"])
    (font, size), _ = weights.most_common(1)[0]
    baseline = max(spans, key=lambda span: len(span["text"]))["origin"][1]
    extent = hull(Box(*span["bbox"]) for span in spans)
    text = " ".join("".join(span["text"] for span in line["spans"]) for line in lines)
    other = next((i for i, span in enumerate(spans) if span["font"] != spans[0]["font"]), len(spans))
    return Row(
        text=_clean(text),
        box=Box(extent.x0, baseline - 0.75 * size, extent.x1, baseline + 0.25 * size),
        baseline=baseline,
        size=size,
        font=font,
        opening=_clean(" ".join(span["text"] for span in spans[:other])),
        bold=bool(spans[0]["flags"] & pymupdf.TEXT_FONT_BOLD or _BOLD.search(spans[0]["font"])),
    )


def _clean(text: str) -> str:
    text = re.sub(r"[\x0b-\x0f](?=[a-z])", lambda code: code[0].translate(_TEX_LIGATURES), text)
    text = re.sub(r"([¨´ˆ˜¯ˇ])([^\W\d])", lambda pair: pair[2].replace("ı", "i") + _ACCENTS[pair[1]], text)
    text = re.sub("\xad(?!$)|[\x00-\x08\x0e-\x1f\ud800-\udfff]", "", text.strip()).replace("\xad", "-")
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _continues(lines: Sequence[dict[str, Any]], line: dict[str, Any]) -> bool:
    """Whether a piece of text belongs to the row before it: formulas and wide spaces split rows."""
    left, right = hull(Box(*part["bbox"]) for part in lines), Box(*line["bbox"])
    size = max(_size(span) for span in lines[0]["spans"])
    if left.cut(right).height < 0.4 * min(left.height, right.height) or right.x0 < left.x0 + size:
        return False
    so_far = "".join(span["text"] for part in lines for span in part["spans"])
    if len(so_far) < 13 and _STARTS_FLOAT.match(so_far):
        return right.x0 - left.x1 < 4 * size
    starts_caption = _STARTS_FLOAT.match("".join(span["text"] for span in line["spans"]))
    return right.x0 - left.x1 < (0.6 if starts_caption else 1.6) * size


def read_rows(page: pymupdf.Page) -> tuple[list[Row], list[tuple[str, Box, int]]]:
    """The rows, and the other lines, each with the clockwise turn that would make it upright."""
    groups: list[list[dict[str, Any]]] = []
    sideways = []
    for block in page.get_text("dict", flags=_FLAGS)["blocks"]:
        for line in block["lines"]:
            text = "".join(span["text"] for span in line["spans"])
            if not text.strip() or all("Dingbats" in span["font"] for span in line["spans"]):
                continue  # R prints a plot's marks as letters of that font
            if line["dir"][0] < 0.95:
                turn = 90 if line["dir"][1] < -0.95 else 270 if line["dir"][1] > 0.95 else 180
                sideways.append((text.strip(), Box(*line["bbox"]), turn))
            elif groups and _continues(groups[-1], line):
                groups[-1].append(line)
            else:
                groups.append([line])
    return [row for row in map(_row, groups) if row.text], sideways


def _is_inner(row: Row, page: Box) -> bool:
    return 0.14 * page.height < row.baseline < 0.85 * page.height or bool(_STARTS_FLOAT.match(row.text))


def _wording(row: Row) -> str:
    return re.sub(r"[\d\W]", "", row.text)


class Text:
    """All pages' rows, with the running heads set apart."""

    def __init__(self, document: pymupdf.Document) -> None:
        read = [read_rows(page) for page in document]
        self.sizes = [Box(*page.rect) for page in document]
        self.sideways = [lines for _, lines in read]
        self.pages: list[list[Row]] = []
        self.running: list[list[Row]] = []
        seen = defaultdict(set)  # the pages that have these words near this baseline
        for index, (rows, _) in enumerate(read):
            for row in rows:
                for shift in range(-2, 3) if not _is_inner(row, self.sizes[index]) else ():
                    seen[_wording(row), round(row.baseline) + shift].add(index)
        for (rows, _), size in zip(read, self.sizes, strict=True):
            running = [row for row in rows if not _is_inner(row, size) and self._runs(row, rows, seen)]
            self.running.append(running)
            self.pages.append([row for row in rows if row not in running])
        styles: Counter[tuple[str, float]] = Counter()
        for rows in self.pages:
            for row in rows:
                styles[row.font, row.size] += len(row.text) if len(row.text) > 25 else 0
        self.font, self.size = styles.most_common(1)[0][0] if styles else ("", 10.0)

    def _runs(self, row: Row, rows: list[Row], seen: dict[tuple[str, int], set[int]]) -> bool:
        words = _wording(row)
        pages = seen[words, round(row.baseline)]
        if len(words) > 12 and len(pages) >= max(3, len(self.sizes) // 3):
            return True
        # Page numbers and short heads are told from tick labels and plots' titles by lying outermost.
        baselines = [other.baseline for other in rows]
        outermost = min(row.baseline - min(baselines), max(baselines) - row.baseline) < 3
        return outermost and len(pages) >= max(2, (len(self.sizes) - 1) // (3 if words else 2))

    def is_prose(self, row: Row, length: int = 45) -> bool:
        words = len(re.findall(r"[a-z]{2,}", row.text))
        return abs(row.size - self.size) < 0.1 * row.size and len(row.text) > length and words > length / 9

    @cached_property
    def margins(self) -> set[int]:
        """Where rows of prose begin."""
        return {round(row.box.x0) for rows in self.pages for row in rows if self.is_prose(row)}

    @cached_property
    def _words(self) -> set[str]:
        text = "\n".join(row.text for rows in self.pages for row in rows).lower()
        return set(re.findall(r"\w+(?:-\w+)?", re.sub(r"\w+-\n\w+", " ", text)))

    def join(self, rows: Iterable[Row]) -> str:
        """One paragraph. A line-end hyphen stays only where it is part of the word."""

        def mend(split: re.Match[str]) -> str:
            head, tail = split[1].lower(), split[2].lower()
            if head + tail in self._words:
                return split[1] + split[2]
            compound = min(len(head), len(tail)) > 3 and {head, tail} <= self._words
            not_a_word = len(head) < 2 or not (head.isalpha() and split[2][0].islower())
            keep = f"{head}-{tail}" in self._words or compound or not_a_word
            return f"{split[1]}{'-' if keep else ''}{split[2]}"

        return re.sub(r"(\w+)[-‐]\n(\w+)", mend, "\n".join(row.text for row in rows)).replace("\n", " ")
