"""A rollout's work as raters see it: without the names, files and metadata that tell whose it is."""

import contextlib
import functools
import re
from collections.abc import Iterable, Iterator, Mapping

from engine.images import NotAnImage, fit
from events.log.blobs import Blobs
from events.study import Work
from events.workspace import File
from projections.analysis.runs import Run
from projections.commits import Repository
from projections.git_objects import Unreadable
from projections.rollout import Rollout
from projections.snapshot import checked_blob, snapshot_files
from projections.stages import all_stages
from projections.trace import clip, trace

HIDDEN = "[hidden]"
MOST_FILES, LARGEST_FILE, LONGEST_TEXT = 200, 20_000_000, 400_000
_PRODUCTS = ("Claude Code", "Claude", "Codex", "Anthropic", "OpenAI")
_NOT_WORK = re.compile(
    r"(^|/)(\.|__pycache__/|node_modules/|site-packages/|(AGENTS|CLAUDE|GEMINI)[\w.]*\.md$)"
    r"|^(paper\.pdf|caption\.md|prompt\.md|check_time\.sh|coding_agent\.py)$"
)
# In a trace a line may be quoted, or be part of a JSON string.
_REST = r"(?:(?!\\n)[^\n\"]){0,200}"
_SIGNATURE = re.compile(
    rf"(?:🤖 )?(?:Co-Authored-By:|Signed-off-by:|Generated with \[?(?:Claude|Codex)){_REST}", re.I
)
_AUTHOR = re.compile(
    r"(^(?:> )?(?:Author|Committer|Commit):|user\.(?:name|email)\b|--author\b|GIT_(?:AUTHOR|COMMITTER)_\w+)"
    r"(?:(?!\\n|&&|;)[^\n]){0,200}",
    re.M,
)


def names_in(runs: Iterable[Run]) -> set[str]:
    """The same names are hidden in every rollout, whoever made it."""
    names = set(_PRODUCTS)
    for settings in (
        stage for run in runs for start in run.ledger.starts for stage in all_stages(start.settings)
    ):
        names.add(settings.agent.label)
        for table in filter(None, (settings.agent, settings.coding_agent)):
            names |= {table.model or "", table.model_name, table.model_name.rpartition("/")[2]}
    # An agent called "a" must not cost the text its articles.
    return {name for name in names if len(name) > 2}


class Blinder:
    """Copies from the runs' blobs into the study's."""

    def __init__(self, names: Iterable[str], blobs: Blobs) -> None:
        choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        edition = r"(?:[ -](?:Opus|Sonnet|Haiku|CLI))?(?:[ -]\d[\d.-]*\b)?"
        self._names = re.compile(rf"(?:(?<![^\W_])|(?<=\\[nt]))(?:{choices}){edition}(?![^\W_])", re.I)
        self._blobs = blobs
        self.image = functools.lru_cache(16)(self._image)  # a plot is also one of the files

    def text(self, text: str) -> str:
        return self._names.sub(HIDDEN, _AUTHOR.sub(rf"\1 {HIDDEN}", _SIGNATURE.sub("", text)))

    def _image(self, data: bytes) -> str | None:
        """Only the pixels are kept."""
        with contextlib.suppress(NotAnImage):
            return self._blobs.put(fit(data))
        return None

    def work(self, state: Rollout, source: Blobs) -> Work:
        saved = state.workspace
        assert saved, "a rollout of a scored group has its snapshot"
        files = snapshot_files(source, saved.manifest)
        own = {
            name: file
            for path, file in files.items()
            if (name := path.removeprefix("task/")) != path
            and file.kind == "file"
            and not _NOT_WORK.search(name)
        }
        listed = sorted(sorted(own, key=lambda name: name.count("/"))[:MOST_FILES])
        shown: dict[str, str | None] = {}
        for name in listed:
            blind = self.text(name)
            while blind in shown:
                blind += "′"
            shown[blind] = self._file(own[name], source)
        writeup = checked_blob(source, saved.writeup).decode(errors="replace") if saved.writeup else ""
        return Work(
            plot=self.image(checked_blob(source, saved.plot)) if saved.plot else None,
            writeup=self._keep(writeup),
            trace=self._keep(trace(state, LONGEST_TEXT)),
            history=self._keep("\n".join(_history(files, source))),
            files=shown,
        )

    def _keep(self, text: str) -> str:
        return self._blobs.put(self.text(clip(text, LONGEST_TEXT)).encode())

    def _file(self, file: File, source: Blobs) -> str | None:
        """Other files than text and images can hold names that cannot be taken out. Training prunes some."""
        if file.size > LARGEST_FILE or not (file.stored and source.path(file.digest).exists()):
            return None
        data = checked_blob(source, file.digest)
        is_text = b"\0" not in data and not data.startswith(b"%PDF")
        return self._keep(data.decode(errors="replace")) if is_text else self.image(data)


def _history(files: Mapping[str, File], blobs: Blobs) -> Iterator[str]:
    """Messages and changes, the newest first, with no author, date or hash."""
    repository = Repository(files, blobs)
    try:
        for commit in repository.history():
            yield f"\n=== Commit ===\n{commit.message}\n"
            with contextlib.suppress(Unreadable):
                for change in repository.changes(commit):
                    if not _NOT_WORK.search(change.path):
                        yield f"--- {change.path}"
                        with contextlib.suppress(Unreadable):
                            yield clip("\n".join(repository.diff(change) or ()), 10_000)
    except Unreadable as error:
        yield f"The rest of the history cannot be read: {error}."
