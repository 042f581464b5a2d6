"""Removes a figure from a paper for good, and checks the result."""

import io

import pikepdf
import pymupdf

from taskgen.box import Box
from taskgen.cut import Cutter
from taskgen.leaks import damage, leaks, letters
from taskgen.pdf import Unusable, open_pdf, picture, to_display
from taskgen.scrub import drop_descriptions, scrub


def redact(original: bytes, page: int, box: Box) -> bytes:
    """The paper without what lies in `box` on `page` (from 1). Raises `Unusable` unless the check passes."""
    with open_pdf(original) as document:
        display = to_display(document[page - 1])
    # The slack takes a figure's margins with it; without it, a frame or a rule close by is spared.
    for slack in (6, 0.5):
        cut, large = _cut(original, page, box, display, slack)
        redacted = _finish(_erase(cut, page, box), page, box, display)
        problems = leaks(redacted, page, box, large) + damage(original, redacted, page, box)
        if not problems:
            return redacted
    raise Unusable(f"its redaction failed the check: {'; '.join(problems)}")


def saved(pdf: pikepdf.Pdf, *, final: bool = False) -> bytes:
    objects = pikepdf.ObjectStreamMode.generate if final else pikepdf.ObjectStreamMode.disable
    pdf.save(out := io.BytesIO(), compress_streams=final, object_stream_mode=objects, deterministic_id=final,
             stream_decode_level=pikepdf.StreamDecodeLevel.none, fix_metadata_version=False)  # fmt: skip
    return out.getvalue()


def _cut(
    original: bytes, page: int, box: Box, display: pymupdf.Matrix, slack: float
) -> tuple[bytes, list[bytes]]:
    with pikepdf.open(io.BytesIO(original)) as pdf:
        target, matrix = pdf.pages[page - 1], pikepdf.Matrix(*display)
        cutter = Cutter(pdf, box, slack)
        cutter.cut_page(target, matrix)
        drop_descriptions(pdf, target, cutter.marked)
        for note in list(target.obj.get("/Annots") or ()):
            if isinstance(note, pikepdf.Dictionary) and "/Rect" in note:
                place = Box(*pymupdf.Rect([float(edge) for edge in note.Rect]).normalize() * display)
                if box.has(*place.centre):  # emptied, since tags and pop-ups point at it too
                    for key in list(note.keys()):
                        del note[key]
        if "/Annots" in target.obj:
            target.obj.Annots = [note for note in target.obj.Annots if note is not None and len(note.keys())]
        return saved(pdf), cutter.large


def _erase(data: bytes, number: int, box: Box) -> bytes:
    """Erase the text, and the pixels of images that reach past the box."""
    with open_pdf(data) as document:
        page = document[number - 1]
        # A letter goes if its cell is touched at all, and a caption's cells can reach into the box.
        cells = letters(page)
        inner = box
        while inner.area and any(cell.meets(inner) and not box.has(*at) for _, at, cell in cells):
            inner = inner.grown(-1)
        strays = [Box(*at, *at).grown(0.2) for _, at, cell in cells if box.has(*at) and not inner.has(*at)]
        back = ~to_display(page)
        _apply(page, [inner, *strays] if inner.area else strays, back, images=0, text=0)
        _apply(page, [box], back, images=2, text=1)
        return bytes(document.tobytes(garbage=1))


def _apply(page: pymupdf.Page, boxes: list[Box], back: pymupdf.Matrix, *, images: int, text: int) -> None:
    for box in boxes:
        note = page.add_redact_annot(page.rect, fill=False, cross_out=False)
        # Set in the file's own coordinates: PyMuPDF's go wrong on a page that is both rotated and cropped.
        edges = " ".join(f"{edge:f}" for edge in pymupdf.Rect(box) * back)
        page.parent.xref_set_key(note.xref, "Rect", f"[{edges}]")
    if boxes:
        page.apply_redactions(images=images, graphics=0, text=text)


def _finish(data: bytes, page: int, box: Box, display: pymupdf.Matrix) -> bytes:
    with pikepdf.open(io.BytesIO(data)) as pdf:
        # The cover hides no plot, only what crosses the box: a tinted background, a rule, a watermark.
        cover = pymupdf.Rect(box) * ~display
        target = pdf.pages[page - 1]
        target.contents_add(b"q\n", prepend=True)
        target.contents_add(
            f"\nQ 1 g {cover.x0:f} {cover.y0:f} {cover.width:f} {cover.height:f} re f\n".encode()
        )
        scrub(pdf)
        return saved(pdf, final=True)


def take_figure(original: bytes, page: int, box: Box, turn: int) -> tuple[bytes, bytes]:
    """The redacted paper and the gold plot."""
    with open_pdf(original) as document:
        if not Box(*document[page - 1].rect).grown(0.5).holds(box) or min(box.width, box.height) < 10:
            raise Unusable("its box is tiny or lies off the page")
        gold = picture(document[page - 1], box, turn)
    return redact(original, page, box), gold
