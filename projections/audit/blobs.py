"""Every blob that the log names is there and unchanged, unless an event pruned it within the rule."""

from collections.abc import Iterator

import msgspec

from events.event import Event
from events.log.blobs import Blobs
from events.log.reader import Source
from events.training import BlobsPruned
from events.workspace import File, read_manifest
from projections.pruning import KINDS, Holdings


class BlobCheck:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._named: dict[str, int] = {}  # with the first event that names each
        self._holdings = Holdings(self._files_of)
        self._seq = 0
        self._problems: list[tuple[int, str]] = []
        self._gone = 0

    def note(self, seq: int, event: Event) -> None:
        self._seq = seq
        if (digests := event.blobs()) or type(event) in KINDS:
            for digest in digests:
                self._named.setdefault(digest, seq)
            self._holdings.apply(event)

    def problems(self, source: Source) -> Iterator[tuple[int, str]]:
        yield from self._problems
        unsound = [digest for digest in self._named if not self._blobs.is_sound(digest)]
        # A run that is going may have pruned more since its events were read.
        later = {
            digest
            for record in source.records(BlobsPruned, after=self._seq)
            for digest in record.event.digests
        }
        for digest in unsound:
            if (digest in self._holdings.gone or digest in later) and not self._blobs.path(digest).exists():
                self._gone += 1
            else:
                seq = self._named[digest]
                yield seq, f"Event {seq}: blob {digest} is missing or changed."

    def unchecked(self) -> list[str]:
        return [f"{self._gone:,} blobs that the run pruned"] if self._gone else []

    def _files_of(self, manifest: str) -> list[File]:
        try:
            files = read_manifest(self._blobs.get(manifest))
        except FileNotFoundError:  # reported with the other blobs
            return []
        except msgspec.DecodeError:
            self._problems.append((self._seq, f"Event {self._seq}: blob {manifest} is not a list of files."))
            return []
        for file in files:
            if file.kind == "file" and file.stored:
                self._named.setdefault(file.digest, self._seq)
        return files
