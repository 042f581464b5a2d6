"""Opens papers, and shows their pages upright whatever their rotation and crop box."""

import math

import numpy as np
import pymupdf
from numpy.typing import NDArray

from taskgen.box import Box

MAX_PAGES = 1000
_MAX_SIDE = 3500  # points: a poster of size A0 fits
_GOLD_DPI, _GOLD_SIDE = 300, 2400

pymupdf.TOOLS.mupdf_display_errors(False)


class Unusable(Exception):
    """A paper or a figure gives no task. The message says why, as a clause."""


class Unfinished(Unusable):
    """The cause may pass, so the next job tries again."""


def open_pdf(data: bytes) -> pymupdf.Document:
    if b"%PDF-" not in data[:1024]:
        raise Unusable("it is not a PDF")
    try:
        document = pymupdf.open(stream=data, filetype="pdf")
    except pymupdf.FileDataError:
        raise Unusable("it is damaged") from None
    if document.needs_pass:
        raise Unusable("it is encrypted; save a copy without the password")
    if not document.page_count or (document.is_repaired and b"%%EOF" not in data[-4096:]):
        raise Unusable("it is damaged or cut short; download it again")
    if document.page_count > MAX_PAGES:
        raise Unusable(f"it is oversized: {document.page_count} pages, and the limit is {MAX_PAGES}")
    return document


def to_display(page: pymupdf.Page) -> pymupdf.Matrix:
    """From the coordinates of the page's content to those of a `Box`."""
    matrix = pymupdf.mupdf.FzMatrix()
    generic = isinstance(page.this, pymupdf.mupdf.FzPage)
    own = pymupdf.mupdf.pdf_page_from_fz_page(page.this) if generic else page.this
    pymupdf.mupdf.pdf_page_transform(own, pymupdf.mupdf.FzRect(), matrix)
    return pymupdf.Matrix(matrix.a, matrix.b, matrix.c, matrix.d, matrix.e, matrix.f)


def turning(page: Box, degrees: int) -> pymupdf.Matrix:
    """From a displayed page to the same page turned clockwise."""
    turn = pymupdf.Matrix(degrees)
    turned = pymupdf.Rect(page) * turn
    return turn * pymupdf.Matrix(1, 0, 0, 1, -turned.x0, -turned.y0)


def straighten(document: pymupdf.Document, index: int, degrees: int = 0) -> None:
    """Rewrite a page, turned clockwise, so that text, drawings and pixels share one set of coordinates."""
    page = document[index]
    turn = turning(Box(*page.rect), degrees)
    size = page.rect * turn
    matrix = to_display(page) * turn * pymupdf.Matrix(1, 0, 0, -1, 0, size.height)
    if max(abs(value) for value in matrix - pymupdf.Identity) < 0.001:
        return
    prefix = document.get_new_xref()
    document.update_object(prefix, "<<>>")
    document.update_stream(prefix, " ".join([*(f"{value:f}" for value in matrix), "cm\n"]).encode())
    streams = " ".join(f"{xref} 0 R" for xref in [prefix, *page.get_contents()])
    edges = f"[0 0 {size.width:f} {size.height:f}]"
    keys = {"Contents": f"[{streams}]", "MediaBox": edges, "CropBox": edges, "Rotate": "0", "UserUnit": "1"}
    for key, value in (keys | {"Annots": "[]"}).items():
        document.xref_set_key(page.xref, key, value)
    document.reload_page(page)


def open_upright(data: bytes) -> pymupdf.Document:
    """A copy for reading, never for saving."""
    document = open_pdf(data)
    for index in range(document.page_count):
        if max(document[index].rect.br) > _MAX_SIDE:
            raise Unusable(f"it is oversized: page {index + 1} is over {_MAX_SIDE} points long")
        straighten(document, index)
    return document


def pixels(page: pymupdf.Page, scale: float, clip: Box | None = None) -> NDArray[np.uint8]:
    """Rows, columns and the three colours."""
    drawn = page.get_pixmap(matrix=pymupdf.Matrix(scale, scale), clip=clip, annots=False)
    return np.frombuffer(drawn.samples, np.uint8).reshape(drawn.height, drawn.width, 3)


def window(box: Box, scale: float) -> tuple[slice, slice]:
    """The pixels that a box touches."""
    x0, y0 = (max(0, math.floor(edge * scale)) for edge in box[:2])
    x1, y1 = (max(0, math.ceil(edge * scale)) for edge in box[2:])
    return slice(y0, y1), slice(x0, x1)


def picture(page: pymupdf.Page, box: Box, degrees: int = 0, side: int = _GOLD_SIDE) -> bytes:
    """A sharp PNG of a part of the page, turned clockwise."""
    scale = min(max(_GOLD_DPI / 72, 1000 / max(box.width, box.height)), side / max(box.width, box.height))
    matrix = pymupdf.Matrix(scale, scale).prerotate(degrees)
    return bytes(page.get_pixmap(matrix=matrix, clip=box).tobytes("png"))
