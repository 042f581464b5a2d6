"""One look for every figure, and files that are the same each time."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from projections.terminal import printable

WIDTH = 7.0  # inches: the text width of a two-column paper
FORMATS = ("svg", "pdf")
_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE = Path(__file__).with_name("figure.mplstyle")


@contextlib.contextmanager
def figure(stem: Path, panels: int = 1, *, columns: int = 3, height: float = 2.6) -> Iterator[list[Axes]]:
    """Panels to draw on, in rows of `height` inches. On leaving, they are saved as STEM.svg and STEM.pdf."""
    columns = min(columns, panels)
    rows = -(-panels // columns)
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        layout = ConstrainedLayoutEngine()
        sheet = Figure((WIDTH, rows * height), layout=layout)
        yield [sheet.add_subplot(rows, columns, at + 1) for at in range(panels)]
        # Left to `savefig`, the layout would cost another drawing for each format.
        layout.execute(sheet)
        sheet.set_layout_engine(None)
        stem.parent.mkdir(parents=True, exist_ok=True)
        for form in FORMATS:
            # Letters as outlines: journals refuse Type 3 fonts, and others are slow to embed.
            if form == "pdf":
                for text in sheet.findobj(Text):
                    text.set_path_effects([Normal()])
            sheet.savefig(stem.with_name(f"{stem.name}.{form}"), metadata=_UNDATED[form])


def label(text: str, longest: int = 36) -> str:
    """Anybody's text as one short line. The middle goes, since names often differ only at their ends."""
    line = " ".join(printable(text).split())
    return line if len(line) <= longest else f"{line[: longest // 2]}…{line[1 - longest // 2 :]}"


def look(index: int) -> dict[str, Any]:
    """The colour of the series with this number, and dashes once the colours run out."""
    return {"color": f"C{index % 7}", "linestyle": ("-", "--", ":", "-.")[index // 7 % 4]}


def legend(axes: Axes, looks: Mapping[str, Mapping[str, Any]]) -> None:
    """One key under the whole figure."""
    names = [label(name, 44) for name in looks]
    handles = [Line2D([], [], **style) for style in looks.values()]
    columns = max(1, min(len(names), 100 // (max(map(len, names), default=0) + 8)))
    axes.figure.legend(handles, names, loc="outside lower center", ncols=columns)
