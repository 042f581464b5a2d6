"""Removes the places where a PDF can keep a plot without drawing it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import pikepdf
from pikepdf import Name

from taskgen.cut import content_of

_NAMED = ("/XObject", "/Pattern", "/Shading", "/ExtGState", "/Font", "/Properties")
# Previews, attached data, and drawing programs' editable copies.
_PRIVATE = {"/Thumb", "/PieceInfo", "/Metadata", "/Alternates", "/AF", "/EF", "/EmbeddedFiles", "/OPI"}
_DESCRIPTIONS = {"/Alt", "/ActualText", "/T", "/E"}


def reachable(roots: Iterable[Any], skip: frozenset[str] = frozenset()) -> Iterator[Any]:
    """Every dictionary and stream under `roots`, once."""
    seen, waiting = set(), list(roots)
    while waiting:
        item = waiting.pop()
        if not isinstance(item, pikepdf.Dictionary | pikepdf.Stream | pikepdf.Array):
            continue
        if item.is_indirect:
            if item.objgen in seen:
                continue
            seen.add(item.objgen)
        if isinstance(item, pikepdf.Array):
            waiting.extend(item)
        else:
            yield item
            waiting += [value for key, value in item.items() if key not in skip]


def _names(content: bytes) -> set[bytes]:
    found = set(re.findall(rb"/[^\s/\[\]()<>{}%]*", content))
    return {
        re.sub(rb"#([0-9a-fA-F]{2})", lambda code: bytes.fromhex(code[1].decode()), name) for name in found
    }


def _prune(owner: Any, seen: set[tuple[int, int]]) -> None:
    """Leave a page or a form only the resources that it names."""
    resources = owner.get("/Resources")
    if not isinstance(resources, pikepdf.Dictionary) or owner.objgen in seen:
        return
    seen.add(owner.objgen)
    names = _names(content_of(owner))
    waiting = {
        bytes(Name(key)): form for key, form in resources.get("/XObject", {}).items() if _is_form(form)
    }
    while named := [waiting.pop(name) for name in names & waiting.keys()]:
        for form in named:
            _prune(form, seen)
            if "/Resources" not in form:  # it borrows its owner's
                names |= _names(content_of(form))
    own = dict(resources.items())
    for kind in own.keys() & set(_NAMED):
        own[kind] = pikepdf.Dictionary(
            {key: item for key, item in own[kind].items() if bytes(Name(key)) in names}
        )
    owner.Resources = pikepdf.Dictionary(own)


def _is_form(item: Any) -> bool:
    return isinstance(item, pikepdf.Stream) and item.get("/Subtype") == Name.Form


def prune_resources(pdf: pikepdf.Pdf) -> None:
    seen: set[tuple[int, int]] = set()
    for page in pdf.pages:
        _prune(page.obj, seen)


def undrawn(pdf: pikepdf.Pdf) -> list[pikepdf.Stream]:
    """The images and forms that no page's resources or annotations lead to."""
    roots = [page.obj.get("/Resources") for page in pdf.pages]
    roots += [note.get("/AP") for page in pdf.pages for note in _annotations(page)]
    drawn = {item.objgen for item in reachable(roots)}
    streams = (item for item in pdf.objects if isinstance(item, pikepdf.Stream))
    return [
        item
        for item in streams
        if item.get("/Subtype") in (Name.Image, Name.Form) and item.objgen not in drawn
    ]


def _annotations(page: pikepdf.Page) -> list[Any]:
    return [note for note in page.obj.get("/Annots") or () if isinstance(note, pikepdf.Dictionary)]


def scrub(pdf: pikepdf.Pdf) -> None:
    for page in pdf.pages:
        if "/Annots" in page.obj:
            attached = (Name.FileAttachment, Name.RichMedia, Name("/3D"))
            page.obj.Annots = [note for note in _annotations(page) if note.get("/Subtype") not in attached]
    for item in list(reachable([pdf.Root], frozenset(_NAMED) - {"/XObject", "/Properties"})):
        for key in _PRIVATE & set(item.keys()):
            del item[key]
    prune_resources(pdf)
    for stream in undrawn(pdf):  # tags and form fields can still point at them
        for key in set(stream.keys()) - {"/Length"}:
            del stream[key]
        stream.write(b"")


def drop_descriptions(pdf: pikepdf.Pdf, page: pikepdf.Page, marked: set[int]) -> None:
    """Take the alternative text from each tag that holds the cut content, or that may."""
    seen = set()

    def holds_cut(item: Any, on: Any) -> bool:
        here = on is None or on.objgen == page.obj.objgen
        if isinstance(item, int):
            return here and item in marked
        if isinstance(item, pikepdf.Array):
            return any([holds_cut(kid, on) for kid in item])  # noqa: C419 - every kid is visited
        if not isinstance(item, pikepdf.Dictionary) or (item.is_indirect and item.objgen in seen):
            return False
        seen.add(item.objgen)
        on = item.get("/Pg", on)
        if "/MCID" in item and "/Stm" not in item:
            return holds_cut(int(item.MCID), on)
        kids = item.get("/K")
        unplaced = kids is None or (isinstance(kids, pikepdf.Array) and not len(kids))
        cut = (on is None or on.objgen == page.obj.objgen) if unplaced else holds_cut(kids, on)
        for key in _DESCRIPTIONS & set(item.keys()) if cut else ():
            del item[key]
        return cut

    holds_cut(pdf.Root.get("/StructTreeRoot"), None)
