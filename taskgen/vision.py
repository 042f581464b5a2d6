"""Finds and boxes the plots with a vision model, starting from what the layout found."""

import re
from typing import Annotated, Literal

import msgspec
import pymupdf
from msgspec import Meta
from msgspec.structs import replace

from engine.ask import Asker
from events.log.seam import Log
from events.taskgen import BoxJudged
from taskgen import ink, prompts
from taskgen.box import Box
from taskgen.layout import APPENDIX, Figure, Survey
from taskgen.pdf import Unfinished, Unusable, open_pdf, picture, straighten
from taskgen.redact import take_figure
from taskgen.worker import Workers

ROUNDS = 3  # boxes that are tried for one figure
_SIDE = 1568
Box2d = Annotated[list[Annotated[float, Meta(ge=0, le=1000)]], Meta(min_length=4, max_length=4)]


class Boxed(msgspec.Struct, kw_only=True):
    box_2d: Box2d

    def __post_init__(self) -> None:
        top, left, bottom, right = self.box_2d
        if bottom <= top or right <= left:
            raise ValueError("a box is [top, left, bottom, right], with top < bottom and left < right")


class Seen(Boxed, kw_only=True):
    label: Annotated[str, Meta(pattern=r"\w", max_length=40)]
    kind: Literal["plot", "other"]
    appendix: bool = False
    caption: str | None = None
    caption_box_2d: Box2d | None = None


class Scanned(msgspec.Struct):
    figures: list[Seen]
    carried_over: str | None = None
    main_text_over: bool = False
    title: str | None = None
    year: Annotated[int, Meta(ge=1600, le=2200)] | None = None


class Verified(msgspec.Struct):
    right: bool
    problem: str = ""


def _on_page(box_2d: Box2d, page: Box) -> Box:
    top, left, bottom, right = (edge / 1000 for edge in box_2d)
    return Box(left * page.x1, top * page.y1, right * page.x1, bottom * page.y1).rounded()


def _in_thousandths(box: Box, page: Box) -> list[int]:
    return [
        round(1000 * edge)
        for edge in (box.y0 / page.y1, box.x0 / page.x1, box.y1 / page.y1, box.x1 / page.x1)
    ]


def _show(data: bytes, number: int, box: Box | None = None) -> list[bytes]:
    """The page. With a box, that is drawn on it, and what lies in the box follows."""
    with open_pdf(data) as document:
        straighten(document, number - 1)
        page = document[number - 1]
        inside = [picture(page, box, side=_SIDE)] if box else []
        if box:
            page.draw_rect(pymupdf.Rect(box.grown(0.75)), color=(1, 0, 0), width=1.5)
        return [picture(page, Box(*page.rect), side=_SIDE), *inside]


def _snap(data: bytes, figure: Figure, rough: Box) -> Box | None:
    with open_pdf(data) as document:
        straighten(document, figure.page - 1)
        return ink.snap(document[figure.page - 1], rough, figure.caption_rows)


class Reader:
    """A model at work on one paper."""

    def __init__(self, asker: Asker, log: Log, workers: Workers, paper: str, data: bytes) -> None:
        self._asker, self._log, self._workers, self._paper, self._data = asker, log, workers, paper, data
        self._sizes: list[Box] = []
        self._fitted: set[Box] = set()

    async def scan(self, layout: Survey) -> Survey:
        """Look at each page of the main text that could hold a figure."""
        self._sizes = layout.sizes
        proposed = [figure for figure in layout.figures if figure.left_out != APPENDIX]
        self._fitted = {figure.box for figure in proposed if figure.box}
        known = {figure.label: figure for figure in proposed}
        found: dict[str, Figure] = {}
        title, year, open_caption = layout.title, layout.year, None
        for page, text in enumerate(layout.texts, 1):
            here = [figure for figure in proposed if figure.page == page]
            if (
                page > 1
                and not here
                and not open_caption
                and len(text) > 600
                and not re.search(r"(?im)^\W*f\s?ig", text)
            ):
                continue
            scanned = await self._scan_page(page, here)
            if page == 1:
                title, year = scanned.title or title, scanned.year or year
            if open_caption and scanned.carried_over:
                whole = f"{found[open_caption].caption} {' '.join(scanned.carried_over.split())}"
                found[open_caption] = replace(found[open_caption], caption=whole)
            open_caption = None
            for seen in scanned.figures:
                label = re.sub(r"(?i)^fig(ure)?\.?\s*", "", seen.label.strip()).strip(".: ") or seen.label
                figure = self._figure(seen, label, page, known.get(label))
                if label not in found or (found[label].left_out and not figure.left_out):
                    found[label] = figure
                    open_caption = label if seen.caption and not figure.left_out else open_caption
            if scanned.main_text_over and page > 1:
                break
        unseen = [
            figure
            if figure.left_out == APPENDIX
            else replace(figure, left_out="the model saw no such figure in the main text")
            for figure in layout.figures
            if figure.label not in found
        ]
        return replace(layout, title=title, year=year, figures=[*found.values(), *unseen])

    async def _scan_page(self, page: int, here: list[Figure]) -> Scanned:
        candidates = [
            {
                "label": each.label,
                "caption": each.caption,
                "box": each.box and _in_thousandths(each.box, self._sizes[page - 1]),
            }
            for each in here
        ]
        prompt = prompts.render("scan.md", page=page, candidates=candidates)
        return await self._asker.ask(prompt, Scanned, await self._workers.run(_show, self._data, page))

    def _figure(self, seen: Seen, label: str, page: int, known: Figure | None) -> Figure:
        size = self._sizes[page - 1]
        caption = " ".join((seen.caption or "").split()) or (known.caption if known else "")
        box = _on_page(seen.box_2d, size)
        rows = (_on_page(seen.caption_box_2d, size),) if seen.caption_box_2d else ()
        figure = Figure(label=label, page=page, caption=caption, box=box, caption_rows=rows)
        if known and known.page == page:
            agrees = known.box is not None and known.box.iou(box) > 0.9
            figure = replace(
                figure,
                box=known.box if agrees else box,
                turn=known.turn,
                caption_rows=known.caption_rows or rows,
            )
        if seen.appendix:
            return replace(figure, left_out=APPENDIX)
        if seen.kind != "plot":
            return replace(figure, left_out="the model says that it is no results plot")
        return figure if caption else replace(figure, left_out="the model gave no caption")

    async def box(self, figure: Figure) -> tuple[Figure, bytes, bytes]:
        """The figure, in a box that the verifier and the check both pass; the paper; the gold plot."""
        assert figure.box
        rough, size = figure.box, self._sizes[figure.page - 1]
        tried: list[tuple[list[int], str]] = []
        while True:
            snapped = (
                rough if rough in self._fitted else await self._workers.run(_snap, self._data, figure, rough)
            )
            box = snapped or rough
            page, inside = await self._workers.run(_show, self._data, figure.page, box)
            try:
                if snapped is None:
                    raise Unusable("there is no figure in it")
                await self._verify(figure, [page, inside])
                files = await self._workers.run(take_figure, self._data, figure.page, box, figure.turn)
            except Unfinished:
                raise
            except Unusable as problem:
                await self._judged(figure, box, str(problem))
                tried.append((_in_thousandths(box, size), str(problem)))
            else:
                await self._judged(figure, box, None)
                return replace(figure, box=box), *files
            if len(tried) == ROUNDS:
                raise Unusable(f"none of {ROUNDS} boxes was right (the last: {tried[-1][1]})")
            if len(tried) == ROUNDS - 1:  # the caption's place may be what is wrong
                figure = replace(figure, caption_rows=())
            prompt = prompts.render("repair.md", label=figure.label, caption=figure.caption, tried=tried)
            rough = _on_page((await self._asker.ask(prompt, Boxed, [page])).box_2d, size)

    async def _verify(self, figure: Figure, images: list[bytes]) -> None:
        prompt = prompts.render("verify.md", label=figure.label, caption=figure.caption)
        verified = await self._asker.ask(prompt, Verified, images)
        if not verified.right:
            raise Unusable(" ".join(verified.problem.split()).rstrip(".") or "the verifier gave no reason")

    async def _judged(self, figure: Figure, box: Box, problem: str | None) -> None:
        await self._log.append(
            BoxJudged(paper=self._paper, figure=figure.label, page=figure.page, box=box, problem=problem)
        )
