"""Every blob that the log names is there and unchanged, unless an event pruned it."""

from collections.abc import Iterator

import msgspec

from events.event import Event
from events.log.blobs import Blobs
from events.log.reader import Source
from events.rollout import WorkspaceSaved
from events.training import BlobsPruned, StepTaken
from events.workspace import read_manifest


class BlobCheck:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._named: dict[str, int] = {}  # with the first event that names each
        self._kept: set[str] = set()  # what no rule may prune
        self._manifests: dict[str, int] = {}
        self._pruned: set[str] = set()
        self._gone = 0

    def note(self, seq: int, event: Event) -> None:
        for digest in event.blobs():
            self._named.setdefault(digest, seq)
            if not isinstance(event, StepTaken):
                self._kept.add(digest)
        if isinstance(event, WorkspaceSaved):
            self._manifests.setdefault(event.manifest, seq)
        elif isinstance(event, BlobsPruned):
            self._pruned.update(event.digests)

    def problems(self, source: Source) -> Iterator[tuple[int, str]]:
        for manifest, seq in self._manifests.items():
            try:
                files = read_manifest(self._blobs.get(manifest)) if self._blobs.is_sound(manifest) else []
            except msgspec.DecodeError:
                yield seq, f"Event {seq}: blob {manifest} is not a list of files."
                continue
            for file in files:
                if file.kind == "file" and file.stored:
                    self._named.setdefault(file.digest, seq)
        unsound = [digest for digest in self._named if not self._blobs.is_sound(digest)]
        # A run that is going may have pruned more since its events were read.
        self._pruned.update(digest for event in source.events(BlobsPruned) for digest in event.digests)
        for digest in unsound:
            if digest in self._pruned and digest not in self._kept:
                self._gone += 1
            else:
                yield (
                    self._named[digest],
                    f"Event {self._named[digest]}: blob {digest} is missing or changed.",
                )

    def unchecked(self) -> list[str]:
        return [f"{self._gone:,} blobs that the run pruned"] if self._gone else []
