"""Which blobs a training run may delete. The engine prunes by this rule, and the audit holds it to it.

Kept for good: whatever an event names itself (papers, plots, write-ups, images, lists of files), the smallest
files under each /home/agent/task up to `keep_workspace`, the checkpoint of every `keep_every`-th step, and
each adapter that is evaluated. Kept for now: the `keep_states` newest checkpoints, and the workspaces of
groups that may still be judged. The rest is spare, and goes, oldest first, past `keep_spare` of its kind.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from events.event import Event
from events.judging import GroupScored
from events.rollout import GroupPlanned, WorkspaceSaved
from events.run import RunStarted
from events.settings import Settings, TrainSettings, size_in_bytes
from events.training import BatchClosed, BlobsPruned, StepSkipped, StepTaken
from events.workspace import File
from projections.stages import settings_at

KINDS = (RunStarted, GroupPlanned, GroupScored, BatchClosed, StepSkipped, BlobsPruned)  # and any with blobs
BLOCK = 4096  # the least that a file takes on disk
CHECKPOINTS, WORKSPACES = "old checkpoints", "bulky workspace files"


class Holdings:
    def __init__(self, files_of: Callable[[str], Sequence[File]]) -> None:
        """`files_of` reads a manifest."""
        self._files_of = files_of
        self._settings = Settings()
        self._kept: set[str] = set()
        self._checkpoints: list[tuple[str, str]] = []
        self._spare: dict[str, dict[str, None]] = {CHECKPOINTS: {}, WORKSPACES: {}}  # oldest first
        self._in_use: Counter[str] = Counter()
        self._bulky: defaultdict[str, list[str]] = defaultdict(list)  # by open group
        self.open: dict[str, GroupPlanned] = {}  # the groups that may still be judged
        self.gone: set[str] = set()  # pruned within the rule, and not stored again since

    def apply(self, event: Event) -> None:
        self.gone.difference_update(event.blobs())
        if not isinstance(event, StepTaken):
            self._kept.update(event.blobs())
        match event:
            case RunStarted():
                self._settings = event.settings
            case GroupPlanned():
                self.open[event.group] = event
            case WorkspaceSaved():
                self._add_workspace(event)
            case GroupScored(group=group) if group in self.open and self.open[group].purpose != "training":
                self._close([group])
            case BatchClosed():
                self._close(event.groups)
            case StepTaken() | StepSkipped():
                self._add_step(event)
            case BlobsPruned():
                for digest in filter(self.may_go, event.digests):
                    self.gone.add(digest)
                    for spare in self._spare.values():
                        spare.pop(digest, None)

    def may_go(self, digest: str) -> bool:
        if (train := self._settings.train) is None or digest in self._kept or digest in self._in_use:
            return False
        return not any(digest in checkpoint for checkpoint in self._checkpoints[-train.keep_states :])

    def excess(self, size_of: Callable[[str], int]) -> Iterator[BlobsPruned]:
        """What is due to go."""
        for rule, spare in self._spare.items():
            room, due = size_in_bytes(self._train(None).keep_spare), []
            for digest in filter(self.may_go, reversed(spare)):
                if (room := room - max(size_of(digest), BLOCK)) < 0:
                    due.append(digest)
            if due:
                yield BlobsPruned(rule=rule, digests=tuple(reversed(due)))

    def _train(self, step: int | None) -> TrainSettings:
        return settings_at(self._settings, step).train or TrainSettings()

    def _add_workspace(self, event: WorkspaceSaved) -> None:
        group, room = event.rollout_id.rpartition(".")[0], size_in_bytes(self._train(None).keep_workspace)
        files = [file for file in self._files_of(event.manifest) if file.kind == "file" and file.stored]
        for file in sorted(files, key=lambda file: (not file.path.startswith("task/"), file.size)):
            self.gone.discard(file.digest)
            if file.digest in self._kept:
                continue
            if (size := max(file.size, BLOCK)) <= room and file.path.startswith("task/"):
                room -= size
                self._kept.add(file.digest)
            else:
                self._add_spare(WORKSPACES, file.digest)
                if group in self.open:
                    self._in_use[file.digest] += 1
                    self._bulky[group].append(file.digest)

    def _close(self, groups: Iterable[str]) -> None:
        for group in groups:
            self.open.pop(group, None)
            self._in_use -= Counter(self._bulky.pop(group, ()))

    def _add_step(self, event: StepTaken | StepSkipped) -> None:
        if isinstance(event, StepTaken):
            self._checkpoints.append((event.adapter_hash, event.optimizer_hash))
            for digest in self._checkpoints[-1]:
                self._add_spare(CHECKPOINTS, digest)
        train = self._train(event.step)
        for adapter, state in self._checkpoints[-1:]:  # a skipped step's is that of the step before it
            if event.step % train.keep_every == 0:
                self._kept.update((adapter, state))
            if train.eval_every and event.step % train.eval_every == 0:
                self._kept.add(adapter)

    def _add_spare(self, rule: str, digest: str) -> None:
        self._spare[rule].pop(digest, None)
        self._spare[rule][digest] = None
