"""The Codex CLI's patch format, read into changes."""

from typing import NamedTuple

from .output import Refusal

_BEGIN, _END, _MOVE = "*** Begin Patch", "*** End Patch", "*** Move to:"
_END_OF_FILE = "*** End of File"
_KINDS = {"*** Add File:": "A", "*** Update File:": "M", "*** Delete File:": "D"}


class Hunk:
    def __init__(self) -> None:
        self.anchors: list[str] = []
        self.lines: list[str] = []  # each begins with " ", "-" or "+"
        self.at_end = False


class Change(NamedTuple):
    kind: str
    path: str
    body: list[str]


def parse(patch: str) -> list[Change]:
    lines = [line.removesuffix("\r") for line in patch.strip().split("\n")]
    if len(lines) > 3 and "<<" in lines[0] and lines[0].rstrip("'\" ").endswith(lines[-1].strip()):
        lines = lines[1:-1]  # a here-document
    if lines[0].strip() != _BEGIN:
        raise Refusal(f"the first line of the patch must be '{_BEGIN}'.")
    if lines[-1].strip() != _END:
        raise Refusal(f"the last line of the patch must be '{_END}'.")
    changes: list[Change] = []
    for number, line in enumerate(lines[1:-1], 2):
        if header := next((header for header in _KINDS if line.startswith(header)), None):
            changes.append(Change(_KINDS[header], line.removeprefix(header).strip(), []))
        elif changes and changes[-1].kind != "D":
            changes[-1].body.append(line)
        elif line.strip():
            raise Refusal(f"line {number} of the patch must begin with one of: {', '.join(_KINDS)}")
    if not changes:
        raise Refusal("the patch names no file.")
    return changes


def added_text(body: list[str]) -> str:
    """The `+` is optional. Where most lines go without, a `+` is part of the file."""
    pluses = sum(line.startswith("+") for line in body)
    marked = pluses > 0 and 2 * pluses >= sum(map(bool, body))
    syntax = (_BEGIN, _END, _MOVE, _END_OF_FILE, *_KINDS, *(("@@", "\\ No newline") if marked else ()))
    if stray := next((line for line in body if line.lstrip().startswith(syntax)), None):
        raise Refusal(
            f"a new file takes only its lines, each after a '+'. This is out of place: {stray[:200]}"
        )
    if not marked:
        return "".join(f"{line}\n" for line in body)
    return "".join(f"{line.removeprefix('+')}\n" for line in "\n".join(body).rstrip("\n").split("\n"))


def update_of(change: Change) -> tuple[str, list[Hunk]]:
    """Where the file ends up, and its hunks."""
    body, target = list(change.body), change.path
    if body and body[0].startswith(_MOVE):
        target = body.pop(0).removeprefix(_MOVE).strip()
    hunks = [Hunk()]
    for line in body:
        hunk = hunks[-1]
        if line.startswith("@@"):
            if hunk.lines:
                hunks.append(hunk := Hunk())
            hunk.anchors += [line[3:] if line[2] == " " else line[2:]] if line[2:].strip() else []
        elif line.rstrip() == _END_OF_FILE:
            hunk.at_end = True
        elif line[:1] not in " +-":
            raise Refusal(f"in {change.path}, this line must begin with ' ', '+', '-' or '@@': {line[:200]}")
        elif line or (hunk.lines and not hunk.at_end):
            hunk.lines.append(line or " ")
    if not all(hunk.lines for hunk in hunks):
        raise Refusal(f"a hunk for {change.path} is empty. To rename a file and no more, use `mv`.")
    return target, hunks
