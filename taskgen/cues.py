"""Tells a results plot from a diagram or a photograph: by its scales, its tones and its caption."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pymupdf
from numpy.typing import NDArray
from scipy import ndimage

from taskgen.box import Box
from taskgen.ink import Mask, edges
from taskgen.pdf import pixels

_SCALE = 3
_RESULTS = re.compile(
    r"\b(plot(s|ted)?|curves?|histograms?|bars?|ax[ie]s|versus|vs|as a function|errors?|accurac\w+|loss"
    r"|performance|results?|mean|median|average\w*|standard (dev|err)\w+|s\.?e\.?m|rates?|scores?|percent\w*"
    r"|comparison|correlation|distributions?|spectr(a|um)|time course|likelihood|convergence|frequency"
    r"|effects? of|number of|rewards?|returns?|regret|density|confidence|boxplots?|scatter\w*)\b",
    re.I,
)
_PICTURES = re.compile(
    r"\b(photo(graph)?s?|\w*micrographs?|images?|gels?|blots?|sds-page|electrophoresis|diagrams?|overview|maps?"
    r"|architectures?|pipeline|framework|flow ?chart|workflow|set-?up|screenshots?|snapshots?|phylogen\w+"
    r"|trees?|graphical model|pseudo-?code|structures? of|stain\w+|examples of|samples from)\b",
    re.I,
)
_DRAWN = re.compile(
    r"\b(illustrat(ions?|ive|ing)|schematic\w*|hypothetical|cartoon|conceptual|sketch|idealised|idealized)\b",
    re.I,
)


def _even(places: Sequence[float], least: int, step: float) -> Iterator[tuple[int, int]]:
    """The first and last index of each run of evenly spaced places."""
    gaps, start = np.diff(places), 0
    for end in range(1, len(gaps) + 1):
        if end == len(gaps) or abs(gaps[end] - gaps[start]) > max(0.08 * gaps[start], 2.5):
            if end - start + 1 >= least and gaps[start] >= step:
                yield start, end
            start = end


def _labels(mask: Mask) -> list[Box]:
    """Blobs of the size of a horizontal tick label, in pixels."""
    parts, _ = ndimage.label(mask, np.ones((3, 3)))
    small = [False] + [
        1.2 * _SCALE < ys.stop - ys.start < 13 * _SCALE and xs.stop - xs.start < 24 * _SCALE
        for ys, xs in ndimage.find_objects(parts)
    ]
    words, _ = ndimage.label(ndimage.maximum_filter1d(np.array(small)[parts], 3 * _SCALE, axis=1))
    pad = 3 * _SCALE // 2
    boxes = [Box(xs.start + pad, ys.start, xs.stop - pad, ys.stop) for ys, xs in ndimage.find_objects(words)]
    return [box for box in boxes if box.height < 13 * _SCALE and 0.3 * box.height < box.width < 45 * _SCALE]


def _ticked(run: Sequence[Box], lines: Mask, axis: int) -> bool:
    """Whether a tick leaves the axis at each label, with clear space between them."""
    ticks = [lines[int(box.centre[1]) - 4 : int(box.centre[1]) + 5, axis - 6 : axis - 3] for box in run]
    outside = lines[int(run[0].y0) : int(run[-1].y1), axis - 6 : axis - 3]
    return all(tick.size and tick.all(axis=1).any() for tick in ticks) and outside.mean() < 0.3


def _scales(labels: Sequence[Box], lines: Mask, *, need_ticks: bool = False) -> int:
    """How many columns of evenly spaced labels have an axis, or a grid line each, on their right."""
    found: list[Box] = []
    for edge in (2, 0):
        for anchor in sorted({round(box[edge] / 3) * 3 for box in labels}):
            column = sorted((box for box in labels if abs(box[edge] - anchor) <= 4), key=lambda box: box.y0)
            for first, last in _even([box.centre[1] for box in column], 3, 6 * _SCALE):
                run = column[first : last + 1]
                top, bottom, right = (
                    int(run[0].centre[1]),
                    int(run[-1].centre[1]),
                    int(max(box.x1 for box in run)),
                )
                span = Box(min(box.x0 for box in run), top, right, bottom)
                crowded = (
                    0.6 * (bottom - top) < sum(box.height for box in run[1:]) and run[0].width > 25 * _SCALE
                )
                if bottom - top < 18 * _SCALE or crowded or any(span.meets(other) for other in found):
                    continue
                beside = lines[top:bottom, right : right + 14 * _SCALE]
                axis = beside.size and beside.mean(axis=0).max() > 0.93
                grid = [
                    lines[int(box.centre[1]) - 4 : int(box.centre[1]) + 5, right + 24 : right + 120]
                    for box in run
                ]
                gridded = len(run) > 3 and all(
                    part.size and part.mean(axis=1).max() > 0.6 for part in grid[1:-1]
                )
                if need_ticks:
                    axis, gridded = (
                        axis and _ticked(run, lines, right + int(np.argmax(beside.mean(axis=0) > 0.93))),
                        False,
                    )
                if axis or gridded:
                    found.append(span)
    return len(found)


def _drawn_scales(colours: NDArray[np.uint8]) -> tuple[int, int]:
    """The numbers of vertical and of horizontal scales."""
    dark, lines = colours.min(axis=2) < 175, edges(colours, 6)
    labels = _labels(dark)
    upended = [Box(box.y0, box.x0, box.y1, box.x1) for box in _labels(dark.T)]  # as R sets them
    # A horizontal scale is a vertical one of the picture on its side.
    height = lines.shape[0]
    turned = [Box(height - box.y1, box.x0, height - box.y0, box.x1) for box in labels]
    return _scales(labels, lines) or _scales(upended, lines, need_ticks=True), _scales(turned, lines[::-1].T)


def _numbered_scales(page: pymupdf.Page, box: Box) -> int:
    """In how many of the two directions numbers of the text layer rise in even steps."""
    lines: dict[tuple[int, int], list[tuple[float, float]]] = defaultdict(list)
    for x0, y0, x1, y1, word, *_ in page.get_text("words", clip=box.grown(3)):
        if re.fullmatch(r"[-−]?\d*\.?\d+[%kKM]?", word):
            value = float(word.replace("−", "-").rstrip("%kKM"))
            lines[0, round(y1 / 2)].append(((x0 + x1) / 2, value))
            lines[1, round(x1 / 4)].append(((y0 + y1) / 2, value))
    directions = set()
    for (direction, _), numbers in lines.items():
        places, values = zip(*sorted(numbers), strict=True)
        for first, last in _even(places, 3, 5):
            steps = [round(b - a, 6) for a, b in pairwise(values[first : last + 1])]
            if any(a == b != 0 for a, b in pairwise(steps)):
                directions.add(direction)
    return len(directions)


def _tonal_share(colours: NDArray[np.uint8]) -> float:
    """The share of the picture that has a photograph's continuous tones."""
    grey = colours[::2, ::2, 1]
    rows, columns = (side // 12 for side in grey.shape)
    tiles = grey[: rows * 12, : columns * 12].reshape(rows, 12, columns, 12).swapaxes(1, 2).reshape(-1, 144)
    ordered = np.sort(tiles, axis=1)
    tonal = ((np.diff(ordered, axis=1) > 0).sum(axis=1) > 8) & (ordered[:, 125] < 240)
    return float(tonal.mean()) if tonal.size else 0.0


def _written_share(page: pymupdf.Page, box: Box) -> float:
    """The share of the figure that words cover, as they do a table or a listing."""
    words = page.get_text("words", clip=box)
    written = (word for word in words if len(word[4]) > 1 or word[4].isdigit())  # a lone sign may be a mark
    return sum(Box(*word[:4]).cut(box).area for word in written) / box.area


def _evidence(page: pymupdf.Page, box: Box, caption: str) -> dict[str, float]:
    """Each cue's vote; a positive one is for a plot."""
    colours = pixels(page, _SCALE, box.grown(2))
    vertical, horizontal = _drawn_scales(colours)
    opening = re.split(r"(?<=[a-z)]{2})\. ", caption[10:], maxsplit=1)[0]
    words = {found[0].lower() for found in _RESULTS.finditer(caption)}
    return {
        "vertical": 3 * bool(vertical) + 0.5 * (vertical > 1),
        "horizontal": 1.0 * bool(horizontal),
        "numbers": (0.0, 1.0, 3.0)[_numbered_scales(page, box)],  # a grid or a gel is numbered one way too
        "results": min(2, 0.5 * len(words) + 0.5 * bool(_RESULTS.search(opening))),
        "pictures": -1.5 * bool(_PICTURES.search(opening)),
        "drawn": -4.0 * bool(_DRAWN.search(opening)),
        "words": -9.0 * (_written_share(page, box) > 0.33),
        "tones": -3.0 * (_tonal_share(colours) > 0.35),
    }


def why_no_plot(page: pymupdf.Page, box: Box, caption: str) -> str | None:
    votes = _evidence(page, box, caption)
    if sum(votes.values()) >= 3:
        return None
    if votes["words"]:
        return "it looks like a table or a listing"
    if votes["drawn"]:
        return "its caption calls it an illustration"
    return "it looks like a photograph" if votes["tones"] else "it looks like a diagram, not a results plot"
