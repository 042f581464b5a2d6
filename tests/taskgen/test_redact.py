import io
import zlib

import numpy as np
import pikepdf
import pymupdf
import pytest
from pikepdf import Dictionary, Name
from PIL import Image

from taskgen.box import Box
from taskgen.leaks import damage, leaks
from taskgen.pdf import Unusable, pixels, window
from taskgen.redact import redact, take_figure
from tests.taskgen.papers import CAPTION, PLOT, Paper, rotated_and_cropped, scanned

BOX = PLOT.grown(1)
SECRET = b"314.159"
# Inside BOX, in the page's own coordinates.
CURVE = b"200 450 m 250 500 l %s 470 l 380 550 l 400 460 l S " % SECRET * 12


def everything(data):
    """All that a determined reader could unpack from the file."""
    with pikepdf.open(io.BytesIO(data)) as pdf:
        parts = [data]
        for item in pdf.objects:
            if isinstance(item, pikepdf.Stream):
                parts += [item.stream_dict.unparse(), item.read_bytes()]
            elif isinstance(item, pikepdf.Object):
                parts.append(item.unparse(resolved=True))
    return b"".join(parts)


def assert_exact(original, box=BOX):
    redacted = redact(original, 2, box)
    for old, new in zip(pymupdf.open(stream=original), pymupdf.open(stream=redacted), strict=True):
        was, now = pixels(old, 2).astype(int), pixels(new, 2).astype(int)
        if old.number == 1:
            assert (now[window(box.grown(-1), 2)] == 255).all()
            was[window(box.grown(1), 2)] = now[window(box.grown(1), 2)]
            assert ("accuracy\n" not in new.get_text()) and (CAPTION in new.get_text()) == (
                CAPTION in old.get_text()
            )
        assert (np.abs(was - now) > 60).sum() == 0
    return redacted


def edited(change, paper=None):
    with pikepdf.open(io.BytesIO((paper or Paper().usual()).bytes())) as pdf:
        change(pdf, pdf.pages[1])
        pdf.save(out := io.BytesIO())
    return out.getvalue()


def form(pdf, content=CURVE, **more):
    return pdf.make_stream(content, Type=Name.XObject, Subtype=Name.Form, BBox=[0, 0, 595, 842], **more)


def draw(page, drawn, before=b""):
    page.contents_add(b"q %s %s Do Q" % (before, bytes(page.add_resource(drawn, Name.XObject))))


@pytest.mark.parametrize("raster", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_the_plot_goes_and_all_else_stays_on_any_page(raster, degrees):
    paper = Paper().usual(raster=raster).new_page().usual(raster=raster, seed=1)
    redacted = assert_exact(rotated_and_cropped(paper.bytes(), degrees))
    page = pymupdf.open(stream=redacted)[1]
    assert not page.get_images() and len(page.get_drawings()) <= 2


def test_a_scan_loses_the_plots_pixels_and_hidden_words_only():
    redacted = pymupdf.open(stream=assert_exact(scanned(Paper().usual().bytes(), ocr=True)))
    ((xref, *_),) = redacted[1].get_images()
    image = np.asarray(pymupdf.Pixmap(redacted, xref).pil_image())
    assert np.ptp(image[window(PLOT, 150 / 72)]) == 0


@pytest.mark.parametrize("kind", ["stencil", "bilevel", "soft mask", "inline"])
def test_a_scan_loses_the_plot_however_its_pixels_are_stored(kind):
    grey = pymupdf.open(stream=Paper().usual().bytes())[1].get_pixmap(dpi=144).pil_image().convert("L")
    bits, (width, height) = grey.point(lambda tone: 255 * (tone > 150), "1").tobytes(), grey.size

    def store(pdf, page):
        def image(data, **keys):
            return pdf.make_stream(data, Subtype=Name.Image, Width=width, Height=height, **keys)

        eight = {"ColorSpace": Name.DeviceGray, "BitsPerComponent": 8}
        mask = image(grey.point(lambda tone: 255 - tone).tobytes(), **eight)
        stored = {
            "stencil": image(bits, ImageMask=True, BitsPerComponent=1),
            "bilevel": image(bits, ColorSpace=Name.DeviceGray, BitsPerComponent=1),
            "soft mask": image(bytes(width * height), SMask=mask, **eight),
        }
        if kind in stored:
            draw(page, stored[kind], b"595 0 0 842 0 0 cm")
        else:
            keys = b"/W %d /H %d /BPC 1 /CS /G /F /AHx" % (width, height)
            page.contents_add(b"q 595 0 0 842 0 0 cm BI %s ID %s> EI Q" % (keys, bits.hex().encode()))

    original = edited(store, Paper())
    assert "an image's pixels remain in the box" in leaks(original, 2, BOX)
    assert_exact(original)


def under_a_cover(pdf, page):
    page.contents_add(b"q " + CURVE + b" 1 g 150 402 300 190 re f Q")


def clipped_away(pdf, page):
    page.contents_add(b"q 200 450 100 100 re W n 10 10 m %s 20 l S Q" % SECRET)


def as_a_clip(pdf, page):
    page.contents_add(b"q 200 450 m %s 470 l 380 550 l h W n 0 0 595 842 re f Q" % SECRET)


def in_one_path_with_a_rule(pdf, page):
    page.contents_add(b"70 40 m 525 40 l " + CURVE)


def in_a_page_sized_form(pdf, page):
    draw(page, form(pdf, b"70 40 m 525 40 l S " + CURVE))


def in_resources_that_all_pages_share(pdf, page):
    draw(page, form(pdf), b"160 410 280 170 re W n")
    for key, item in pdf.pages[0].Resources.Font.items():
        page.Resources.Font[key] = item
    pdf.pages[0].Resources = page.Resources = pdf.make_indirect(page.Resources)


def in_a_form_that_nothing_draws(pdf, page):
    pdf.pages[0].add_resource(form(pdf), Name.XObject)


def in_a_pattern(pdf, page):
    tile = pdf.make_stream(
        CURVE,
        PatternType=1,
        PaintType=1,
        TilingType=1,
        BBox=[0, 0, 595, 842],
        XStep=595,
        YStep=842,
        Resources={},
    )
    page.contents_add(
        b"q /Pattern cs %s scn 160 410 280 170 re f Q" % bytes(page.add_resource(tile, Name.Pattern))
    )


def in_a_soft_mask(pdf, page):
    mask = Dictionary(S=Name.Alpha, G=form(pdf, Group=Dictionary(S=Name.Transparency)))
    state = page.add_resource(pdf.make_indirect(Dictionary(SMask=mask)), Name.ExtGState)
    page.contents_add(b"q %s gs 160 410 280 170 re f Q" % bytes(state))


def in_a_thumbnail(pdf, page):
    page.Thumb = pdf.make_stream(SECRET, Width=7, Height=1, BitsPerComponent=8, ColorSpace=Name.DeviceGray)


def in_an_attachment(pdf, page):
    pdf.attachments["figure1.csv"] = SECRET


def in_a_drawing_programs_copy(pdf, page):
    page.PieceInfo = Dictionary(Illustrator=Dictionary(Private=pdf.make_stream(SECRET)))


def in_a_stamp(pdf, page):
    stamp = Dictionary(Subtype=Name.Stamp, Rect=[160, 410, 440, 580], AP=Dictionary(N=form(pdf)))
    page.Annots = [pdf.make_indirect(stamp)]


def in_marked_content(pdf, page):
    page.contents_add(b"/Figure <</Alt (%s)>> BDC 200 450 m 300 500 l S EMC" % SECRET)


def in_a_tag(pdf, page):
    page.contents_add(
        b"/Figure <</MCID 0>> BDC 200 450 m 300 500 l S EMC /Figure <</MCID 1>> BDC 70 40 m 90 40 l S EMC"
    )
    tags = [
        Dictionary(S=Name.Figure, Pg=page.obj, K=mcid, Alt=alt)
        for mcid, alt in enumerate([SECRET.decode(), "a logo"])
    ]
    pdf.Root.StructTreeRoot = Dictionary(K=[pdf.make_indirect(tag) for tag in tags])


@pytest.mark.parametrize(
    "hide",
    [
        under_a_cover, clipped_away, as_a_clip, in_one_path_with_a_rule, in_a_page_sized_form,
        in_resources_that_all_pages_share, in_a_form_that_nothing_draws, in_a_pattern, in_a_soft_mask,
        in_a_thumbnail, in_an_attachment, in_a_drawing_programs_copy, in_a_stamp, in_marked_content, in_a_tag,
    ],
)  # fmt: skip
def test_nothing_of_the_plot_stays_in_the_file(hide):
    original = edited(hide)
    assert SECRET in everything(original)
    assert SECRET not in everything(assert_exact(original))


def test_other_figures_keep_their_alternative_text():
    assert b"a logo" in everything(redact(edited(in_a_tag), 2, BOX))


def test_an_earlier_revision_is_not_kept(tmp_path):
    (path := tmp_path / "paper.pdf").write_bytes(edited(under_a_cover))
    with pymupdf.open(path) as document:
        document.update_stream(document[1].get_contents()[-1], b" ")
        document.saveIncr()
    stored = zlib.compress(b"q " + CURVE + b" 1 g 150 402 300 190 re f Q")
    assert stored in path.read_bytes()
    assert "the file keeps its earlier revisions" in leaks(path.read_bytes(), 2, BOX)
    assert stored not in assert_exact(path.read_bytes())


def test_a_form_with_two_figures_keeps_only_the_other_one():
    def share(pdf, page):
        both = form(pdf, CURVE + b"200 20 m 271.828 60 l S")
        draw(page, both)
        draw(pdf.pages[0], both, b"0 0 595 70 re W n")

    left = everything(assert_exact(edited(share)))
    assert SECRET not in left and b"271.828" in left


@pytest.mark.parametrize("raster", [False, True])
def test_a_plot_that_the_paper_draws_twice_is_refused(raster):
    twice = Paper().usual(raster=raster).new_page().usual(raster=raster).bytes(garbage=4)
    with pytest.raises(Unusable, match="same"):
        redact(twice, 2, BOX)


def test_a_caption_that_all_but_touches_the_box_stays_whole():
    original = Paper().plot().caption((130, 438.5, 480, 470)).bytes()
    assert_exact(original, Box(149, 249, 451, 440))


def test_a_box_through_the_middle_of_a_curve_is_refused():
    with pytest.raises(Unusable, match="reaches out of the box"):
        redact(Paper().usual().bytes(), 2, BOX._replace(x1=300))


def test_the_gold_plot_is_sharp_and_upright():
    box = Box(100, 150, 300, 550)
    _, gold = take_figure(Paper().plot(box, turn=90).bytes(), 2, box.grown(1), 90)
    width, height = Image.open(io.BytesIO(gold)).size
    assert width > 1600 and width > height


@pytest.mark.parametrize(("raster", "found"), [(False, "points of paths remain"), (True, "pixels remain")])
def test_the_check_sees_a_plot_under_a_white_rectangle(raster, found):
    paper = Paper().usual(raster=raster)
    assert "the box is not blank" in leaks(paper.bytes(), 2, BOX)
    paper.page.draw_rect(BOX, color=None, fill=(1, 1, 1))
    assert found in "; ".join(leaks(paper.bytes(), 2, BOX))


def test_the_check_sees_what_was_lost_outside_the_box():
    original = Paper().usual().bytes()
    too_much = redact(original, 2, BOX._replace(x0=100, x1=500, y1=470))
    assert "text outside the box would be lost ('Figure1" in "; ".join(damage(original, too_much, 2, BOX))
