import numpy as np
import pymupdf
import pytest

from taskgen.box import Box, hull
from taskgen.cues import why_no_plot
from taskgen.layout import APPENDIX, survey
from tests.taskgen.papers import CAPTION, PLOT, Paper, photograph, rotated_and_cropped, scanned

SECOND = "Figure 2: Mean reward against the number of epochs."


def only_plot(data, box=PLOT, caption=CAPTION, page=2):
    (figure,) = survey(data).figures
    assert (figure.left_out, figure.page, figure.caption) == (None, page, caption)
    assert figure.box.iou(box) > 0.93
    return figure


@pytest.mark.parametrize("raster", [False, True])
def test_a_plot_above_its_caption_is_found(raster):
    only_plot(Paper().usual(raster=raster).bytes())


def test_title_and_year_come_from_the_first_page():
    paper = Paper()
    paper.document.set_metadata({"title": "Microsoft Word - final2.doc", "creationDate": "D:20200101000000Z"})
    found = survey(paper.bytes())
    assert (found.title, found.year) == ("Larger models keep on learning", 2009)


def test_captions_above_their_plots_are_not_given_the_plot_before_them():
    lower = Box(150, 480, 450, 670)
    paper = Paper().prose((70, 70, 525, 220)).caption((130, 232, 480, 250)).plot()
    paper.caption((130, 460, 480, 480), SECOND).plot(lower, seed=1).prose((70, 690, 525, 770))
    first, second = survey(paper.bytes()).figures
    assert first.box.iou(PLOT) > 0.93
    assert second.box.iou(lower) > 0.93


def test_a_caption_beside_its_plot_is_found():
    box = Box(220, 250, 520, 440)
    paper = (
        Paper().prose((70, 70, 525, 240)).plot(box).caption((70, 250, 200, 330)).prose((70, 460, 525, 760))
    )
    only_plot(paper.bytes(), box)


def test_plots_side_by_side_in_two_columns_stay_apart():
    left, right = Box(60, 70, 290, 230), Box(305, 70, 535, 230)
    paper = (
        Paper()
        .plot(left)
        .caption((60, 236, 290, 270))
        .plot(right, seed=1)
        .caption((305, 236, 535, 270), SECOND)
    )
    first, second = survey(paper.prose((60, 275, 290, 760)).prose((305, 275, 535, 760)).bytes()).figures
    assert (first.caption, second.caption) == (CAPTION, SECOND)
    assert min(first.box.iou(left), second.box.iou(right)) > 0.93


def test_a_caption_set_in_two_columns_is_whole():
    box, rest = (
        Box(60, 70, 535, 260),
        "Shaded bands give the standard error over five seeds, and dots give single runs.",
    )
    paper = Paper().plot(box).caption((60, 266, 290, 300)).caption((305, 266, 535, 300), rest)
    only_plot(paper.prose((60, 310, 290, 760)).prose((305, 310, 535, 760)).bytes(), box, f"{CAPTION} {rest}")


@pytest.mark.parametrize("marker", ["Figure 1 continued\n", "Figure 1 (...continued) ", ""])
def test_a_caption_goes_on_over_the_page_without_the_running_head(marker):
    box, start = (
        Box(150, 540, 450, 730),
        CAPTION + " The upper line is the smaller rate, which is slower at first but",
    )
    paper = Paper().prose((70, 70, 525, 530)).plot(box)
    paper.caption((130, 736, 400, 790), start + ("\nFigure 1 continued on next page" if marker else ""))
    paper.new_page().caption((130, 70, 480, 100), f"{marker}ends higher than the other.").prose(
        (70, 120, 525, 700)
    )
    only_plot(paper.bytes(), box, f"{start} ends higher than the other.")


def test_a_full_page_plot_takes_its_caption_from_the_next_page():
    box = Box(70, 100, 525, 600)
    paper = Paper().plot(box).new_page().caption((70, 70, 525, 90)).prose((70, 100, 525, 700))
    only_plot(paper.bytes(), box)


def test_line_end_hyphens_go_and_a_compound_keeps_its_own():
    caption = "Figure 1: Test accuracy of held-out runs on a small bud-\nget, for all of the held-\nout sets."
    whole = "Figure 1: Test accuracy of held-out runs on a small budget, for all of the held-out sets."
    only_plot(Paper().usual(caption=caption).bytes(), caption=whole)


def test_a_sentence_that_begins_with_a_figures_name_is_no_caption():
    paper = (
        Paper()
        .usual()
        .new_page()
        .text((70, 70, 525, 90), "Figure 1 shows that the larger models are better.")
    )
    paper.text(
        (70, 100, 525, 140),
        "The gap between the two grows with every epoch, as can be seen in\nFigure 2. It never closes.",
    )
    only_plot(paper.bytes())


def test_figures_of_the_appendix_are_left_out():
    paper = Paper().usual().new_page().text((70, 50, 525, 70), "Appendix A: More runs", size=12, font="tibo")
    paper.usual(seed=1, caption=SECOND).new_page().usual(seed=2, caption="Figure S1: Loss against the epoch.")
    assert [(each.label, each.left_out) for each in survey(paper.bytes()).figures] == [
        ("1", None),
        ("2", APPENDIX),
        ("S1", APPENDIX),
    ]


def test_a_photograph_and_a_diagram_are_left_out_with_reasons():
    paper = Paper().caption((130, 446, 480, 470), "Figure 1: The robot in our laboratory.")
    paper.page.insert_image(PLOT, stream=photograph())
    for x, name in ((150, "encoder"), (270, "memory"), (390, "decoder")):
        paper.page.draw_rect((x, 520, x + 80, 580))
        paper.page.draw_line((x - 40, 550), (x, 550))
        paper.text((x + 15, 540, x + 80, 570), name, font="helv")
    photo, diagram = survey(paper.caption((130, 590, 480, 610), "Figure 2: Our model.").bytes()).figures
    assert "photograph" in photo.left_out
    assert "diagram" in diagram.left_out


def test_panels_far_apart_are_one_figure():
    upper, lower = Box(150, 70, 450, 260), Box(150, 420, 450, 610)
    only_plot(
        Paper().plot(upper).plot(lower, seed=1).caption((130, 616, 480, 640)).bytes(), hull([upper, lower])
    )


def test_a_table_that_is_called_a_figure_is_left_out():
    paper = Paper().caption((130, 446, 480, 470), "Figure 1: Mean error and accuracy.")
    for column, x in enumerate(range(150, 450, 30)):
        paper.page.draw_line((x, 250), (x, 440))
        paper.text((x + 3, 250, x + 30, 445), "\n".join(f"{(row + column) / 8:.3f}" for row in range(15)))
    (figure,) = survey(paper.bytes()).figures
    assert figure.left_out


def test_a_numbered_tab_in_the_margin_is_no_part_of_the_plot():
    box = Box(220, 70, 525, 260)
    paper = Paper().plot(box).caption((220, 266, 525, 300)).new_page().new_page()
    for page in paper.document:
        page.draw_rect((532, 120, 556, 140), fill=(0, 0, 0))
        page.insert_text((540, 134), str(page.number), color=(1, 1, 1))
    assert only_plot(paper.bytes(), box).box.x1 < 526


def test_a_publishers_frame_and_tint_are_no_part_of_the_plot():
    paper = Paper()
    paper.page.draw_rect((70, 242, 525, 470), color=(0, 0, 0), fill=(0.93, 0.93, 0.85))
    only_plot(paper.usual().bytes())


@pytest.mark.parametrize("degrees", [0, 90, 270])
def test_boxes_are_on_the_displayed_page_whatever_its_rotation_and_crop(degrees):
    only_plot(rotated_and_cropped(Paper().usual().bytes(), degrees))


def test_a_figure_printed_on_its_side_is_found_with_its_turn():
    box = Box(100, 150, 400, 700)
    paper = Paper().plot(box, turn=90).caption((410, 150, 440, 700), rotate=90)
    assert only_plot(paper.bytes(), box).turn == 90


def test_a_scan_with_recognised_text_is_read_and_one_without_is_known():
    data = Paper().usual().bytes()
    only_plot(scanned(data, ocr=True))
    assert survey(scanned(data)).is_scan
    assert not survey(Paper().prose(pymupdf.Rect(70, 70, 525, 700)).bytes()).is_scan


def test_a_thesis_goes_on_after_its_contents_and_after_a_chapters_references():
    def heading(words, y=45):
        return thesis.text((70, y, 400, y + 24), words, size=14, font="tibo")

    thesis = Paper()
    for y, entry, page in ((100, "Bibliography", "4"), (140, "Appendix", "6")):
        heading(entry, y).text((510, y, 530, y + 24), page, size=14, font="tibo")
    thesis.new_page().usual().new_page()
    heading("References").new_page()
    heading("Chapter 2").usual(caption=SECOND).new_page()
    heading("Appendix").usual(caption=CAPTION.replace("1", "3"))
    assert [figure.left_out for figure in survey(thesis.bytes()).figures] == [None, None, APPENDIX]


def test_a_scatter_plot_whose_marks_are_letters_is_found():
    paper = Paper().usual()
    paper.page.insert_text((300, 350), "l", fontname="zadb", fontsize=3)
    places = np.random.default_rng(0).uniform((200, 450), (440, 580), (5000, 2))
    marks = "".join(f" BT /zadb 3 Tf {x:.2f} {y:.2f} Td (l) Tj ET" for x, y in places)
    last = paper.page.get_contents()[-1]
    paper.document.update_stream(last, paper.document.xref_stream(last) + marks.encode())
    only_plot(paper.bytes())


def test_the_code_above_a_plot_is_no_part_of_it():
    paper = Paper().prose((70, 70, 525, 190)).plot().caption((130, 446, 480, 490)).prose((70, 490, 525, 760))
    only_plot(paper.text((70, 205, 525, 240), "plot(epoch, accuracy,\n     col = 2)", font="cour").bytes())


def test_a_short_centred_caption_does_not_run_on_into_the_text():
    paper = Paper().prose((70, 70, 525, 240)).plot().text((265, 446, 400, 466), "Figure 1: Loss")
    only_plot(paper.prose((70, 471, 525, 760)).bytes(), caption="Figure 1: Loss")


@pytest.mark.parametrize("both_ways", [False, True])
def test_numbers_alone_tell_a_plot_only_where_they_run_both_ways(both_ways):
    page = Paper().page
    for step in range(4):
        page.insert_text((190 + 70 * step, 435), str(step), fontsize=8)
        page.insert_text((160, 410 - 45 * step), str(step) if both_ways else "", fontsize=8)
    assert (why_no_plot(page, PLOT, "Figure 1: The reward.") is None) == both_ways
