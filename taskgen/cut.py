"""Takes out of a page's content the paths, images and forms that it paints in a box."""

import re
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import pikepdf
from pikepdf import ContentStreamInstruction, Matrix, Name, Operator

from taskgen.box import Box, around
from taskgen.pdf import Unusable

_BUILDS = {"m", "l", "c", "v", "y", "re", "h"}
_FILLS = {"f", "F", "f*"}
_PAINTS = {"S", "s", "B", "B*", "b", "b*", "n"} | _FILLS
_SHOWS = {"Tj", "TJ", "'", '"'}
_MARKS = (_PAINTS - {"n"}) | _SHOWS | {"sh", "Do", "INLINE IMAGE"}
_EVERYWHERE = Box(-1e9, -1e9, 1e9, 1e9)
_DEEPEST = 30
Point = tuple[float, float]


@dataclass(frozen=True)
class _State:
    matrix: Matrix  # to the displayed page
    clip: Box = _EVERYWHERE
    white: bool = False  # whether fills are white
    # Patterns and soft masks can hold pictures. These are the places of the instructions that set them.
    fill: int | None = None
    stroke: int | None = None
    mask: int | None = None

    def extent(self, rectangle: Any) -> Box:
        x0, y0, x1, y1 = map(float, rectangle)
        return around(self.matrix.transform(point) for point in ((x0, y0), (x0, y1), (x1, y0), (x1, y1)))


@dataclass
class _Subpath:
    instructions: list[Any] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)

    @property
    def is_rectangle(self) -> bool:
        xs, ys = ({round(value, 1) for value in values} for values in zip(*self.points, strict=True))
        return len(xs) <= 2 and len(ys) <= 2


def _instruction(operator: str, *operands: Any) -> ContentStreamInstruction:
    return ContentStreamInstruction(list(operands), Operator(operator))


def content_of(owner: pikepdf.Object) -> bytes:
    """A page's or a form's instructions."""
    streams = owner if isinstance(owner, pikepdf.Stream) else owner.get("/Contents", pikepdf.Array())
    parts = [streams] if isinstance(streams, pikepdf.Stream) else list(streams)
    return b"\n".join(part.read_bytes() for part in parts if isinstance(part, pikepdf.Stream))


class Cutter:
    """Cuts one box from one page. What reaches no more than `slack` points past the box goes whole."""

    def __init__(self, pdf: pikepdf.Pdf, box: Box, slack: float) -> None:
        self._pdf, self._box, self._reach = pdf, box, box.grown(slack)
        self._core = box.grown(-0.5)
        self.large: list[bytes] = []  # the stored bytes of the figure's large images and forms
        self.marked: set[int] = set()  # ids of the tagged content that was cut

    def cut_page(self, page: pikepdf.Page, to_display: Matrix) -> None:
        page.obj.Resources = resources = self._own(page.obj.get("/Resources", pikepdf.Dictionary()))
        content, _ = self._cut(page.obj, resources, _State(to_display), 0)
        page.obj.Contents = self._pdf.make_stream(content)

    def _own(self, resources: Any) -> Any:
        """A copy that can be changed, since pages and forms share their resources."""
        copy = pikepdf.Dictionary(dict(resources.items()))
        copy.XObject = pikepdf.Dictionary(dict(resources.get("/XObject", {}).items()))
        return copy

    def _within(self, extent: Box, state: _State) -> bool:
        """Whether all that can show of a thing belongs to the box."""
        shown = extent.cut(state.clip)
        if shown.width < 0 or shown.height < 0:  # clipped away, as data beyond the axes' limits are
            return self._within(state.clip, replace(state, clip=_EVERYWHERE)) if state.clip.area else False
        return self._reach.holds(shown) and shown.grown(0.01).meets(self._box)

    def _cut(self, owner: Any, resources: Any, state: _State, depth: int) -> tuple[bytes, bool]:
        """The content that stays, and whether any went."""
        if depth > _DEEPEST:
            raise Unusable("its page is damaged: a form draws itself")
        # Some writers put a minus sign after leading zeros, and readers take the number as negative.
        code = re.sub(rb"(?<=\s)(0\.0+)-(?=\d)", rb"-\1", content_of(owner))
        with warnings.catch_warnings(action="ignore"):
            instructions = pikepdf.parse_content_stream(self._pdf.make_stream(code))
        kept: list[Any] = []
        saved: list[_State] = []
        tags: list[int] = []  # where in `kept` the open marked content began
        path: list[_Subpath] = []
        clipping: list[Any] = []
        spare: set[int | None] = set()  # the patterns and masks of what went
        needed: set[int | None] = set()  # and of what stays
        changed = False
        for instruction in instructions:
            operator, operands = str(instruction.operator), instruction.operands
            if operator in _BUILDS:
                _extend(path, instruction, state.matrix)
                continue
            if operator in ("W", "W*"):
                clipping = [instruction]
                continue
            stays, touched = [instruction], False
            if operator in _PAINTS:
                stays, touched, state = self._paint(path, clipping, instruction, state)
                path, clipping = [], []
            elif operator == "q":
                saved.append(state)
            elif operator == "Q":
                state, stays = (saved.pop(), stays) if saved else (state, [])
            elif operator == "cm" and len(operands) == 6:
                state = replace(state, matrix=Matrix(*map(float, operands)) @ state.matrix)
            elif operator in ("g", "rg", "k", "sc", "scn", "cs"):
                whites: tuple[Any, ...] = (
                    ([1], [1, 1, 1], [0, 0, 0, 0]) if operator != "scn" else ([1, 1, 1],)
                )
                state = replace(
                    state, white=list(operands) in whites, fill=_pattern(operands, operator, len(kept))
                )
            elif operator in ("G", "RG", "K", "SC", "SCN", "CS"):
                state = replace(state, stroke=_pattern(operands, operator, len(kept)))
            elif operator == "gs" and operands:
                if (
                    mask := resources.get("/ExtGState", {}).get(str(operands[0]), {}).get("/SMask")
                ) is not None:
                    state = replace(state, mask=len(kept) if isinstance(mask, pikepdf.Dictionary) else None)
            elif operator in ("BMC", "BDC"):
                tags.append(len(kept))
            elif operator == "EMC":
                del tags[-1:]
            elif operator == "sh" or operator in _SHOWS:
                touched = self._within(_EVERYWHERE, state)
                stays = [] if touched else stays
            elif operator in ("Do", "INLINE IMAGE"):
                stays, touched = self._draw(instruction, resources, state, depth)
            kept += stays
            if touched:
                spare |= {state.fill, state.stroke, state.mask}
            if stays and operator in _MARKS:
                needed |= {state.fill, state.stroke, state.mask}
            changed |= touched
            for index in tags if touched else ():
                kept[index] = self._untagged(kept[index], resources)
        spare -= needed
        kept = [instruction for index, instruction in enumerate(kept) if index not in spare]
        return pikepdf.unparse_content_stream(kept) + b"\nQ" * len(saved), changed

    def _paint(
        self, path: list[_Subpath], clipping: list[Any], paint: Any, state: _State
    ) -> tuple[list[Any], bool, _State]:
        path = [part for part in path if part.points]
        operator = str(paint.operator)
        invisible = operator == "n" or (state.white and operator in _FILLS)

        def goes(part: _Subpath) -> bool:
            if self._within(around(part.points), state):
                return True
            if not state.clip.meets(self._box) or (invisible and len(path) == 1 and part.is_rectangle):
                return False
            return any(self._core.has(*point) for point in part.points)

        rest = [part for part in path if not goes(part)]
        touched = len(rest) < len(path)
        stays = [instruction for part in rest for instruction in part.instructions]
        if not clipping or not path:
            return ([*stays, paint] if rest else []), touched, state
        extent = around(point for part in path for point in part.points)
        inner = replace(state, clip=extent.cut(state.clip))
        if not touched:
            return [*stays, *clipping, paint], False, inner
        # A clip's outline can trace the data. All that it lets through goes too, so an empty one will do.
        if self._within(extent, state):
            return [_instruction("re", 0, 0, 0, 0), *clipping, _instruction("n")], True, inner
        return [*(each for part in path for each in part.instructions), *clipping, paint], False, inner

    def _draw(self, instruction: Any, resources: Any, state: _State, depth: int) -> tuple[list[Any], bool]:
        named = str(instruction.operator) == "Do"
        drawn = resources.XObject.get(str(instruction.operands[0])) if named else None
        if named and not isinstance(drawn, pikepdf.Stream):
            return [], False
        is_form = drawn is not None and drawn.get("/Subtype") == Name.Form
        if drawn is not None and is_form:
            state = replace(state, matrix=Matrix(*map(float, drawn.get("/Matrix", []))) @ state.matrix)
            extent = state.extent(drawn.get("/BBox", _EVERYWHERE))
        else:
            extent = state.extent((0, 0, 1, 1))
        share = extent.cut(state.clip).cut(self._box).area / self._box.area
        if self._within(extent, state):
            self._note(drawn, share)
            return [], True
        if not share:
            return [instruction], False
        if drawn is None or not is_form:
            self._note(drawn, share)
            return [instruction], True  # its pixels in the box are blanked later
        own = self._own(drawn.get("/Resources", resources))
        content, changed = self._cut(drawn, own, _State(state.matrix, extent.cut(state.clip)), depth + 1)
        if changed:  # in place, so that no other page keeps the plot hidden in the same form
            drawn.write(content)
            drawn.Resources = own
        return [instruction], changed

    def _note(self, drawn: Any, share: float) -> None:
        if drawn is None or share < 0.1:
            return
        self.large.append(drawn.read_raw_bytes())
        if drawn.get("/Subtype") == Name.Form and len(content := content_of(drawn)) < 200:
            for name in re.findall(rb"(/\S+)\s+Do", content):  # a mere wrapper
                inner = drawn.get("/Resources", {}).get("/XObject", {}).get(name.decode("latin-1"))
                if isinstance(inner, pikepdf.Stream):
                    self.large.append(inner.read_raw_bytes())

    def _untagged(self, opening: Any, resources: Any) -> Any:
        """Marked content without its alternative text."""
        if len(opening.operands) < 2:
            return opening
        tag, properties = opening.operands[:2]
        if isinstance(properties, Name):
            properties = resources.get("/Properties", {}).get(str(properties))
        if not isinstance(properties, pikepdf.Dictionary):
            return opening
        for key in {"/Alt", "/ActualText", "/E"} & set(properties.keys()):
            del properties[key]
        if "/MCID" in properties:
            self.marked.add(int(properties.MCID))
        return opening if isinstance(opening.operands[1], Name) else _instruction("BDC", tag, properties)


def _pattern(operands: Any, operator: str, place: int) -> int | None:
    return place if operator.lower() == "scn" and operands and isinstance(operands[-1], Name) else None


def _extend(path: list[_Subpath], instruction: Any, matrix: Matrix) -> None:
    operator = str(instruction.operator)
    try:
        values = [float(value) for value in instruction.operands]
    except (TypeError, ValueError):
        return  # no reader draws it
    if operator in ("m", "re") or not path:
        path.append(_Subpath())
    if operator == "re" and len(values) == 4:
        x, y, width, height = values
        values = [x, y, x + width, y, x, y + height, x + width, y + height]
    path[-1].instructions.append(instruction)
    path[-1].points += [matrix.transform(point) for point in zip(values[::2], values[1::2], strict=False)]
