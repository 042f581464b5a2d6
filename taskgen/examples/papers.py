"""Runs each example's experiment and sets its paper around the plot."""

import io
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path

import matplotlib
import pymupdf
from matplotlib.axes import Axes
from matplotlib.figure import Figure

HERE = Path(__file__).parent
_WIDTH, _HEIGHT = 324, 202  # of a plot, in points; paper.css leaves this room above the caption


def _harmonic(axes: Axes) -> None:
    terms = range(1, 101)
    axes.plot(terms, list(accumulate(1 / n for n in terms)))
    axes.set(xlabel="n", ylabel="sum")


def _logistic(axes: Axes) -> None:
    orbit = accumulate(range(30), lambda x, _: 2.8 * x * (1 - x), initial=0.1)
    axes.plot(list(orbit), marker="o", markersize=3)
    axes.set(xlabel="step", ylabel="x")


def _plot(experiment: Callable[[Axes], None]) -> bytes:
    figure = Figure(figsize=(_WIDTH / 72, _HEIGHT / 72), layout="constrained")
    experiment(figure.subplots())
    with matplotlib.rc_context({"pdf.use14corefonts": True, "font.weight": "medium"}):
        figure.savefig(drawn := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return drawn.getvalue()


def write_papers(folder: Path) -> None:
    style = (HERE / "paper.css").read_text(encoding="utf-8")
    for name, experiment in {"harmonic": _harmonic, "logistic": _logistic}.items():
        with pymupdf.open() as paper, pymupdf.open(stream=_plot(experiment)) as plot:
            page = paper.new_page(width=595, height=842)
            text = (HERE / f"{name}.html").read_text(encoding="utf-8")
            page.insert_htmlbox(pymupdf.Rect(80, 70, 515, 780), text, css=style)
            left, bottom = (595 - _WIDTH) / 2, page.search_for("Figure 1:")[0].y0 - 8
            page.show_pdf_page(pymupdf.Rect(left, bottom - _HEIGHT, left + _WIDTH, bottom), plot)
            paper.set_metadata({"creationDate": "D:20270101000000Z"})
            paper.subset_fonts()
            paper.save(folder / f"{name}.pdf", garbage=4, deflate=True, no_new_id=True)
