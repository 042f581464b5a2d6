"""Small papers in the layouts that real ones have."""

import functools
import io

import numpy as np
import pymupdf
from matplotlib.figure import Figure
from PIL import Image

from taskgen.box import Box

PROSE = (
    "We trained each model with the same budget and measured how well it did on data that it had never seen. "
    "The smaller ones learned quickly at first and then stalled, while the larger ones kept on improving. "
)
CAPTION = "Figure 1: Test accuracy against the number of epochs for two learning rates."
PLOT = Box(150, 250, 450, 440)


@functools.cache
def plot(width=300, height=190, form="pdf", seed=0):
    figure = Figure(figsize=(width / 72, height / 72))
    figure.set_layout_engine("constrained", w_pad=0.01, h_pad=0.01)
    axes = figure.subplots()
    for walk in np.random.default_rng(seed).normal(size=(2, 40)).cumsum(axis=1):
        axes.plot(walk, marker="o", markersize=2)
    axes.set(xlabel="epoch", ylabel="accuracy")
    figure.savefig(out := io.BytesIO(), format=form, dpi=200)
    return out.getvalue()


def photograph():
    noise = np.random.default_rng(0).integers(0, 200, (20, 30, 3), dtype=np.uint8)
    Image.fromarray(noise).resize((600, 400), Image.Resampling.BICUBIC).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


class Paper:
    def __init__(self):
        self.document = pymupdf.open()
        self.new_page()
        self.text((70, 60, 525, 100), "Larger models keep on learning", size=18, font="tibo")
        self.text((70, 100, 525, 120), "Proceedings of the Workshop on Examples, 2009")
        self.prose((70, 130, 525, 700))
        self.new_page()

    def new_page(self, width=595, height=842):
        self.page = self.document.new_page(width=width, height=height)
        self.page.insert_text((70, 35), f"Journal of Examples {self.page.number + 101}", fontsize=8)
        return self

    def text(self, box, words, size=10, font="tiro", **more):
        assert self.page.insert_textbox(box, words, fontsize=size, fontname=font, lineheight=1.2, **more) >= 0
        return self

    def caption(self, box, words=CAPTION, **more):
        return self.text(box, words, size=8.5, font="helv", **more)

    def prose(self, box):
        words = (PROSE * 40).split()[: int(Box(*box).area / 390)]
        return self.text(box, " ".join(words).rstrip(".,") + ".", align=pymupdf.TEXT_ALIGN_JUSTIFY)

    def plot(self, box=PLOT, *, raster=False, seed=0, turn=0):
        size = (box.height, box.width) if turn else (box.width, box.height)
        if raster:
            self.page.insert_image(box, stream=plot(*size, "png", seed))
        else:
            self.page.show_pdf_page(
                pymupdf.Rect(box), pymupdf.open(stream=plot(*size, "pdf", seed)), rotate=turn
            )
        return self

    def usual(self, *, raster=False, seed=0, caption=CAPTION):
        self.prose((70, 70, 525, 240)).plot(raster=raster, seed=seed).caption((130, 446, 480, 490), caption)
        return self.prose((70, 490, 525, 760))

    def bytes(self, **options):
        return self.document.tobytes(deflate=True, no_new_id=True, **options)


def scanned(data, *, ocr=False):
    """Each page as one image of grey paper, with or without invisible text on it."""
    scan = pymupdf.open()
    for page in pymupdf.open(stream=data):
        grey = page.get_pixmap(dpi=150, colorspace=pymupdf.csGRAY).pil_image().point(lambda tone: tone * 0.93)
        grey.save(out := io.BytesIO(), "JPEG", quality=85)
        sheet = scan.new_page(width=page.rect.width, height=page.rect.height)
        sheet.insert_image(sheet.rect, stream=out.getvalue())
        for block in page.get_text("dict", flags=0)["blocks"] if ocr else ():
            for span in (span for line in block["lines"] for span in line["spans"]):
                font = "tiro" if "Times" in span["font"] else "helv"
                sheet.insert_text(
                    span["origin"], span["text"], fontsize=span["size"], fontname=font, render_mode=3
                )
    return scan.tobytes(deflate=True)


def rotated_and_cropped(data, degrees):
    """The same displayed pages, stored on their side inside a larger sheet that does not start at 0."""
    document = pymupdf.open(stream=data)
    turns = {0: "1 0 0 1 30 50", 90: "0 1 -1 0 872 50", 180: "-1 0 0 -1 625 892", 270: "0 -1 1 0 30 645"}
    for page in document:
        page.clean_contents()
        (xref,) = page.get_contents()
        document.update_stream(xref, f"{turns[degrees]} cm ".encode() + document.xref_stream(xref))
        crop = "[30 50 872 645]" if degrees % 180 else "[30 50 625 892]"
        for key, value in {"MediaBox": "[-20 10 990 1000]", "CropBox": crop, "Rotate": str(degrees)}.items():
            document.xref_set_key(page.xref, key, value)
    return document.tobytes()
