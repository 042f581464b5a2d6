"""Checks a redaction by reading the result afresh: is the plot gone, and is all else still there?"""

import hashlib
import io
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pikepdf
import pymupdf
from numpy.typing import NDArray
from scipy import ndimage

from taskgen.box import Box
from taskgen.pdf import open_pdf, pixels, straighten, window
from taskgen.scrub import prune_resources, reachable, undrawn

_EDGE = 1.25  # points on either side of a box's outline that are not judged
_SCALE = 2
_AROUND = list(product((0, -0.5, 0.5), repeat=2))  # rewriting moves letters by a hair
Letter = tuple[str, tuple[float, float], Box]


def letters(page: pymupdf.Page) -> list[Letter]:
    """Each letter, seen or not, with the middle of its ink and its whole cell, on the displayed page."""
    found = []
    turn = page.rotation_matrix if page.rotation else None
    for span in page.get_texttrace():
        rise = 0.3 * min(span["size"], 14)
        across, down = span["dir"]
        for code, _, (x, y), cell in span["chars"]:
            if not chr(code).isspace():
                advance = (abs(across) * (cell[2] - cell[0]) + abs(down) * (cell[3] - cell[1])) / 2
                middle = x + across * advance + down * rise, y + down * advance - across * rise
                whole = Box(*cell).grown(0.2 * rise / 0.3)
                if turn:
                    middle, whole = tuple(pymupdf.Point(middle) * turn), Box(*pymupdf.Rect(whole) * turn)
                found.append((chr(code), middle, whole))
    return found


def _varies(colours: NDArray[np.uint8]) -> bool:
    flat = colours.reshape(-1, colours.shape[-1]).astype(np.int16)
    return bool(flat.size) and int((np.abs(flat - flat[len(flat) // 2]).max(axis=1) > 16).sum()) > 3


def _path_points(page: pymupdf.Page, box: Box) -> int:
    """How many points of paths lie in the box, under a cover or not."""
    count, clips = 0, [True]
    for path in page.get_cdrawings(extended=True):
        del clips[path["level"] + 1 :]
        live = clips[-1]
        if path["type"] in ("clip", "group"):
            clips.append(live and ("scissor" not in path or Box(*path["scissor"]).meets(box)))
        items = path.get("items", ())
        blank = path["type"] == "clip" or (path["type"] == "f" and min(path.get("fill") or (0,)) > 0.99)
        if not live or (blank and len(items) <= 4):
            continue
        for kind, *parts in items:
            if kind == "re":
                x0, y0, x1, y1 = parts[0]
                parts = [(x0, y0), (x0, y1), (x1, y0), (x1, y1)]
            count += sum(box.has(*point) for point in (parts[0] if kind == "qu" else parts))
    return count


def _image_parts(page: pymupdf.Page, box: Box) -> Iterator[NDArray[np.uint8]]:
    """What each image and mask holds under the box."""
    if not any(Box(*image["bbox"]).meets(box) for image in page.get_image_info()):
        return
    for image in page.get_text("dict", flags=pymupdf.TEXT_PRESERVE_IMAGES)["blocks"]:
        if image["type"] != 1 or not Box(*image["bbox"]).meets(box):
            continue
        part = pymupdf.Rect(Box(*image["bbox"]).cut(box)) * ~pymupdf.Matrix(image["transform"])
        for data in filter(None, (image["image"], image.get("mask"))):
            layer = pymupdf.Pixmap(data)
            colours = np.frombuffer(layer.samples, np.uint8).reshape(layer.height, layer.width, layer.n)
            yield colours[window(Box(*part * pymupdf.Matrix(layer.width, layer.height)).grown(-1), 1)]


def stowaways(data: bytes, large: Sequence[bytes] = ()) -> list[str]:
    """What the file keeps beside its pages. `large` holds the streams that the plot was made of."""
    problems = []
    with pikepdf.open(io.BytesIO(data)) as pdf:
        if "/Prev" in pdf.trailer and data.count(b"%%EOF") > 1 + pdf.is_linearized:
            problems.append("the file keeps its earlier revisions")
        streams = [item for item in pdf.objects if isinstance(item, pikepdf.Stream)]
        if any("/EF" in item for item in reachable([pdf.Root], frozenset({"/Resources", "/StructTreeRoot"}))):
            problems.append("the file has attachments")
        if any("/Thumb" in page.obj for page in pdf.pages):
            problems.append("the file has page thumbnails")
        if {stream.read_raw_bytes() for stream in streams if large} & {
            each for each in large if len(each) > 400
        }:
            problems.append("the paper draws the same image or form in another place")
        prune_resources(pdf)
        if any(len(stream.read_raw_bytes()) > 400 for stream in undrawn(pdf)):
            problems.append("the file keeps images or forms that no page draws")
    return problems


def leaks(data: bytes, number: int, box: Box, large: Sequence[bytes] = (), *, label: int = 0) -> list[str]:
    """What is left of the plot. A visible label of up to `label` letters may stand in for it."""
    problems = stowaways(data, large)
    core = box.grown(-_EDGE)
    with open_pdf(data) as document:
        straighten(document, number - 1)
        page = document[number - 1]
        inside = [letter for letter in letters(page) if core.has(*letter[1])]
        seen = pixels(page, _SCALE).copy()
        words = "".join(letter for letter, _, _ in inside)
        hidden = any(not _varies(seen[window(cell, _SCALE)]) for _, _, cell in inside)
        if len(words) > label or hidden or sum(letter.isdigit() for letter in words) > 2:
            problems.append(f"text remains in the box ({words[:30]!r})")
        for _, _, cell in inside:
            seen[window(cell, _SCALE)] = seen[window(core, _SCALE)][0, 0]
        if _varies(seen[window(core, _SCALE)]):
            problems.append("the box is not blank")
        if points := _path_points(page, core):
            problems.append(f"{points} points of paths remain in the box")
        if any(_varies(part) for part in _image_parts(page, core)):
            problems.append("an image's pixels remain in the box")
    return problems


def _changed(before: NDArray[np.uint8], after: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Where one picture has a tone that the other has nowhere near."""
    a, b = before[..., 1].astype(np.int16), after[..., 1].astype(np.int16)
    changed = np.zeros(a.shape, bool)
    for one, other in ((a, b), (b, a)):
        low, high = ndimage.minimum_filter(other, 3), ndimage.maximum_filter(other, 3)
        changed |= np.maximum(low - one, one - high) > 24 + (high - low) // 2
    return changed


def _fingerprint(page: pymupdf.Page) -> bytes:
    """Of all that a redaction could have changed on another page."""
    digest = hashlib.sha256(page.read_contents())
    for xref, *_ in page.get_xobjects():
        digest.update(page.parent.xref_stream(xref) or b"")
    for xref, *_ in page.get_images():
        digest.update(page.parent.xref_stream_raw(xref) or b"")
    digest.update(repr(sorted({font[4] for font in page.get_fonts()})).encode())
    return digest.digest()


def damage(original: bytes, redacted: bytes, number: int, box: Box) -> list[str]:
    """What was lost outside the box."""
    problems = []
    with open_pdf(original) as before, open_pdf(redacted) as after:
        if before.page_count != after.page_count:
            return ["pages were lost"]
        for old, new in zip(before, after, strict=True):
            if old.number != number - 1 and _fingerprint(old) != _fingerprint(new):
                was, now = pixels(old, 1), pixels(new, 1)
                if not np.array_equal(was, now) and _changed(was, now).sum() > 4:
                    problems.append(f"page {old.number + 1} draws a part of the same figure")
        for document in (before, after):
            straighten(document, number - 1)
        old, new = before[number - 1], after[number - 1]
        was = pixels(old, _SCALE)
        changed = _changed(was, pixels(new, _SCALE))
        changed[window(box.grown(_EDGE), _SCALE)] = False
        if changed.sum() > 6:
            problems.append("something that reaches out of the box would be lost")
        kept = {(letter, int(x), int(y)) for letter, (x, y), _ in letters(new)}
        lost = "".join(
            letter
            for letter, (x, y), _ in letters(old)
            if not box.grown(_EDGE).has(x, y)
            and not any((letter, int(x + dx), int(y + dy)) in kept for dx, dy in _AROUND)
            and _varies(was[window(Box(x, y, x, y).grown(2), _SCALE)])
        )
        if lost:
            problems.append(f"text outside the box would be lost ({lost[:30]!r})")
    return problems
