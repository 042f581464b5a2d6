"""The life of a log and of a run."""

from collections.abc import Iterable

from events.event import Event, Usage
from events.settings import Settings

FORMAT = 1


class LogFormatted(Event, frozen=True, kw_only=True):
    """The log was made, or its views were replaced by those of another release."""

    format: int
    views: dict[str, str]


class RunStarted(Event, frozen=True, kw_only=True):
    """A start or a resume, with all that shapes the work from here on."""

    brief = ("settings", "versions")

    format: int
    settings: Settings
    tasks: tuple[str, ...]  # those that the settings select
    prompts: dict[str, str]
    versions: dict[str, str]  # of the code, packages, models and sandbox
    files: dict[str, str] = {}  # the command judge's files, as path -> blob

    def blobs(self) -> Iterable[str]:
        return self.files.values()


class RunStopped(Event, frozen=True, kw_only=True):
    """The run ended early and can be resumed."""

    brief = ("reason",)

    reason: str


class RunFinished(Event, frozen=True, kw_only=True):
    """All that the settings ask for is done."""


class ReplyDiscarded(Event, frozen=True, kw_only=True):
    """A reply that was paid for and not used: a trial of a failing server, or one that was broken."""

    reason: str
    usage: Usage


class QuestionAnswered(Event, frozen=True, kw_only=True):
    """A one-shot model call. `key` is a digest of the question, so that it is paid for once."""

    brief = ("key",)

    key: str
    prompt: str
    images: tuple[str, ...] = ()
    answer: str
    error: str | None = None  # why the answer could not be used
    usage: Usage

    def blobs(self) -> Iterable[str]:
        return self.images
