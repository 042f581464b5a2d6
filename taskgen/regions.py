"""Gives each caption on a page the ink that belongs to it."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from taskgen.box import Box, hull
from taskgen.ink import Mark

# Where a figure may lie from its caption, and how usual that is.
_SIDES = {"above": 1.0, "below": 0.55, "left": 0.45, "right": 0.45}
_SMALLEST = 28  # points on a figure's shorter side


class _Proposal(NamedTuple):
    box: Box
    worth: float


def _facing(box: Box, side: str) -> Box:
    """The box in a frame where `side` is above."""
    x0, y0, x1, y1 = box
    return Box(
        *{"above": box, "below": (x0, -y1, x1, -y0), "left": (y0, x0, y1, x1), "right": (y0, -x1, y1, -x0)}[
            side
        ]
    )


def _first_met(box: Box, walls: Sequence[Box]) -> Box | None:
    """The wall on which a mark would land if it fell."""
    under = [wall for wall in walls if wall.y0 > box.y1 - 3 and wall.x0 < box.x1 and box.x0 < wall.x1]
    nearest = min((wall.y0 for wall in under), default=0)
    level = [wall for wall in under if wall.y0 < nearest + 12]
    return max(level, key=lambda wall: wall.cut(box).width, default=None)


def grow(seed: Box, pieces: Sequence[Box], reach: Sequence[float], walls: Sequence[Box]) -> Box:
    """Take in the nearest pieces, each within its reach, for as long as the box meets no wall."""
    boxes, limits = np.array(pieces).reshape(-1, 4), np.array(reach)
    solid = [wall.grown(-1.5) for wall in walls if not wall.grown(-1.5).meets(seed)]
    left = np.ones(len(boxes), bool)
    while True:
        across = np.maximum(boxes[:, 0] - seed.x1, seed.x0 - boxes[:, 2])
        down = np.maximum(boxes[:, 1] - seed.y1, seed.y0 - boxes[:, 3])
        gaps = np.maximum(across, down)
        left &= ~((boxes[:, :2] >= seed[:2]).all(axis=1) & (boxes[:, 2:] <= seed[2:]).all(axis=1))
        near = np.flatnonzero(left & (gaps <= limits))
        if not near.size:
            return seed
        nearest = near[np.argmin(gaps[near])]
        left[nearest] = False
        wider = hull([seed, pieces[nearest]])
        if not any(wider.meets(wall) for wall in solid):
            seed = wider


def _core(start: Sequence[Box], pieces: Sequence[Box], other: Sequence[Box]) -> Box:
    """The largest piece, with the labels that hang closely on it."""
    return grow(max(start, key=lambda box: box.area), pieces, [8] * len(pieces), other)


def _propose(
    caption: Box, side: str, captions: Sequence[Box], walls: Sequence[Box], ink: Sequence[Box]
) -> _Proposal | None:
    """The figure, if it lies on this side of the caption."""
    own = _facing(caption, side)
    turned = [_facing(wall, side) for wall in [*captions, *walls]]
    landings = {piece: _first_met(box, turned) for piece in ink if (box := _facing(piece, side)).y0 <= own.y0}
    mine = [piece for piece, landing in landings.items() if landing == own and not _is_speck(piece)]
    if not mine or min(caption.gap(piece) for piece in mine) > 130:
        return None
    pieces = list(landings)
    for rival in (_facing(other, side) for other in captions):
        theirs = [piece for piece in pieces if landings[piece] == rival]
        if theirs and rival.y0 < own.y1 + 60 and rival.cut(own).width < 0:  # a figure beside this one
            near, far = _core(mine, pieces, theirs), _core(theirs, pieces, mine)
            pieces = [
                piece
                for piece in pieces
                if landings[piece] == own or (landings[piece] != rival and piece.gap(near) <= piece.gap(far))
            ]
    reach = [_reach(piece, landings[piece] == own) for piece in pieces]
    large = [piece for piece in mine if max(piece.width, piece.height) > 25]
    box = grow(min(large or mine, key=caption.gap), pieces, reach, [*captions, *walls])
    if min(box.width, box.height) < _SMALLEST:
        return None
    return _Proposal(box, _SIDES[side] * box.area**0.25 / (1 + caption.gap(box) / 100))


def _reach(piece: Box, over_caption: bool) -> float:
    """The widest gap across which a piece joins a figure."""
    if _is_speck(piece):
        return 3
    if min(piece.width, piece.height) > 30:  # a panel
        return 300 if over_caption else 45
    return 70 if over_caption else 22


def _is_speck(box: Box) -> bool:
    return max(box.width, box.height) < 3.5


def _unframed(box: Box, marks: Sequence[Mark]) -> Box:
    """Leave out a publisher's frame. A plot's own frame has labels outside it."""
    inside = [mark for mark in marks if box.holds(mark.box)]
    rest = [mark.box for mark in inside if not (mark.hollow and mark.box.holds(box.grown(-2)))]
    content = hull(rest) if rest else box
    return content if content.area > 0.3 * box.area and box.grown(-1).holds(content) else box


def assign(captions: Sequence[Box], walls: Sequence[Box], marks: Sequence[Mark]) -> list[Box | None]:
    """A box for each caption, or None. No box meets another, a caption or a wall."""
    ink = [mark.box for mark in marks]
    options: list[list[_Proposal | None]] = []
    for caption in captions:
        proposals = filter(None, (_propose(caption, side, captions, walls, ink) for side in _SIDES))
        best = sorted(proposals, key=lambda proposal: -proposal.worth)
        options.append([*best[: 3 if len(captions) < 7 else 1], None])

    def worth(choice: Sequence[_Proposal | None]) -> float:
        chosen = [proposal for proposal in choice if proposal]
        clash = any(a.box.grown(-1).meets(b.box) for a, b in combinations(chosen, 2))
        return -1 if clash else sum(proposal.worth + 5 for proposal in chosen)

    choice = max(product(*options), key=worth) if len(captions) < 13 else [each[0] for each in options]
    return [_unframed(proposal.box, marks) if proposal else None for proposal in choice]


def uncaptioned(walls: Sequence[Box], marks: Sequence[Mark]) -> Box | None:
    """The figure on a page whose caption is on another."""
    if not marks:
        return None
    ink = [mark.box for mark in marks]
    reach = [3 if _is_speck(box) else 70 for box in ink]
    box = grow(max(ink, key=lambda box: box.area), ink, reach, walls)
    return _unframed(box, marks) if min(box.width, box.height) > 100 else None
