"""The files that `tasks make` is given."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from engine.tasks import tidy
from events.errors import BadInput
from projections.terminal import printable
from taskgen.pdf import Unusable

MAX_BYTES = 300 * 2**20


def paper_files(sources: Sequence[Path], out: Path) -> Iterator[Path]:
    """Each file once, but no hidden one, and none of a task."""
    seen = set()
    for source in sources:
        if not source.exists():
            raise BadInput(f"{source} does not exist. Name PDFs, or folders of them.")
        if source.resolve() == out.resolve():
            raise BadInput(f"{out} holds the papers. Give --out another folder.")
        for file in sorted(source.rglob("*")) if source.is_dir() else [source]:
            hidden = any(part.startswith((".", "__MACOSX")) for part in file.relative_to(source).parts)
            ours = file != source and (
                file.resolve().is_relative_to(out.resolve()) or file.with_name("task.toml").exists()
            )
            if not (file.is_dir() or hidden or ours or file.resolve() in seen):
                seen.add(file.resolve())
                yield file


def name_of(file: Path) -> str:
    return tidy(printable(file.stem.encode(errors="replace").decode()))


def contents(file: Path) -> bytes:
    try:
        if file.exists() and not file.is_file():
            raise Unusable("it is not a PDF")
        with file.open("rb") as opened:
            if b"%PDF-" not in opened.read(1024):
                raise Unusable("it is not a PDF")
        if (size := file.stat().st_size) > MAX_BYTES:
            raise Unusable(
                f"it is oversized: {math.ceil(size / 2**20)} MiB, and the limit is {MAX_BYTES >> 20}"
            )
        return file.read_bytes()
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror})") from None
