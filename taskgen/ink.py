"""The marks on a page, found in its pixels, so that vector plots, images and scans are all alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pymupdf
from numpy.typing import NDArray
from scipy import ndimage

from taskgen.box import Box, hull
from taskgen.pdf import pixels, window

SCALE = 2
Mask = NDArray[np.bool_]


def edges(colours: NDArray[np.uint8], contrast: int = 20) -> Mask:
    """Where the colour changes. Grey paper and a tinted background are no ink."""
    red, green, blue = np.moveaxis(colours, 2, 0)
    darkest = np.minimum(np.minimum(red, green), blue).astype(np.int16)
    mask = np.zeros(darkest.shape, bool)
    across, down = np.abs(np.diff(darkest, axis=1)) > contrast, np.abs(np.diff(darkest, axis=0)) > contrast
    mask[:, 1:] |= across
    mask[:, :-1] |= across
    mask[1:] |= down
    mask[:-1] |= down
    return mask


@dataclass(frozen=True)
class Mark:
    """A connected piece of ink."""

    box: Box
    hollow: bool  # whether it only runs along its own outline, as a frame does

    @property
    def is_rule(self) -> bool:
        return min(self.box.width, self.box.height) < 3.1 and max(self.box.width, self.box.height) > 60


def marks(mask: Mask) -> list[Mark]:
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    found = []
    for number, (ys, xs) in enumerate(ndimage.find_objects(labels), 1):
        box = Box(xs.start / SCALE, ys.start / SCALE, xs.stop / SCALE, ys.stop / SCALE)
        large = box.width > 60 and box.height > 30
        found.append(Mark(box, large and not (labels[ys, xs][8:-8, 8:-8] == number).any()))
    return found


def ink_of(page: pymupdf.Page) -> Mask:
    return edges(pixels(page, SCALE))


def without(mask: Mask, boxes: Sequence[Box]) -> Mask:
    mask = mask.copy()
    for box in boxes:
        mask[window(box, SCALE)] = False
    return mask


def snap(page: pymupdf.Page, rough: Box, keep_out: Sequence[Box] = ()) -> Box | None:
    """Fit a rough box to the marks that lie mostly in it, whole. None if there are none."""
    found = marks(without(ink_of(page), [box.grown(1) for box in keep_out]))
    inside = [
        mark.box
        for mark in found
        if mark.box.cut(rough).area > 0.5 * mark.box.area
        and not (mark.hollow and any(mark.box.has(*box.centre) for box in keep_out))
    ]
    if not inside:
        return None
    box = hull(inside)
    # A label is one mark for each letter, so the letters that the rough box cut off are fetched too.
    small = [mark.box for mark in found if max(mark.box.width, mark.box.height) < 15]
    for _ in range(4):
        near = [other for other in small if other.gap(box) < 2 and other.gap(rough) < 10]
        box = hull([box, *near])
    return box.cut(Box(*page.rect)).rounded()
