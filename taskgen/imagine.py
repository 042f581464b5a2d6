"""`tasks imagine`: variants of tasks, whose results are in no paper that a model could have read."""

import base64
import contextlib
import hashlib
import io
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import anyio.to_thread
import msgspec
from msgspec import Meta
from msgspec.structs import replace
from PIL import Image

from engine.ask import Asker
from engine.images import NotAnImage, fit
from engine.launch import launch
from engine.models.keys import check_key
from engine.sandbox.choose import open_sandboxes
from engine.sandbox.guest import tree
from engine.sandbox.seam import Sandboxes, Spec, run_program
from engine.tasks import Task, read_tasks, select
from events.errors import BadInput
from events.log.seam import Log
from events.settings import ModelSettings, SandboxSettings, Settings
from events.taskgen import PlotDrawn
from projections.terminal import printable
from taskgen import prompts
from taskgen.captions import mentions_figure
from taskgen.collection import open_asker, open_collection
from taskgen.derive import Derived, derive, must_differ
from taskgen.pdf import Unfinished, Unusable
from taskgen.rewrite import Passage, passages, plain, rewrite
from taskgen.vision import Verified
from taskgen.worker import Workers

KINDS = ("data", "claim")
ROUNDS = 3
_SANDBOX = SandboxSettings(gpu="none", network="none", memory="2GiB", cpus=1, disk="256MiB")
_SECONDS = 60
_DRAW = "cat > plot.py && python plot.py >&2 && head -c 8000000 plot.png > /tmp/plot && base64 /tmp/plot"


class Edit(msgspec.Struct):
    passage: Annotated[int, Meta(ge=1)]
    text: str


class Variant(msgspec.Struct):
    code: str
    caption: Annotated[str, Meta(pattern=r"\w")]
    edits: Annotated[list[Edit], Meta(min_length=1)]


def imagine_tasks(folder: Path, out: Path, model: ModelSettings, only: list[str], kinds: list[str]) -> int:
    if unknown := set(kinds) - set(KINDS):
        raise BadInput(f"There is no kind of variant named {min(unknown)}. Choose from: {', '.join(KINDS)}.")
    must_differ(folder, out)
    tasks = select(read_tasks(folder), Settings(tasks=str(folder), only=tuple(only)))
    wanted = {
        f"{task.id}-{kind}": (task, kind)
        for task in tasks
        if not task.info.imagined
        for kind in kinds or KINDS
    }
    if not wanted:
        raise BadInput(f"The tasks in {folder} are imagined already. Name a folder of real ones.")
    check_key(model)

    async def imagine_all() -> str:
        async with contextlib.AsyncExitStack() as stack:
            log = await stack.enter_async_context(open_collection(out))
            asker = await stack.enter_async_context(open_asker(log, model, "imagine"))
            work = Path(tempfile.mkdtemp(prefix="replica-"))
            stack.callback(tree.remove, str(work))
            sandboxes = await stack.enter_async_context(open_sandboxes(_SANDBOX, work, [folder, out]))
            author = _Author(log, asker, sandboxes, work, model)
            author.drawn |= {event.key: event for event in await log.events(PlotDrawn)}
            return await derive(log, out, wanted, author.imagine)

    print(printable(f"{launch(imagine_all)}\nNext: replica tasks review {out}"))
    return 0 if any((out / name).exists() for name in wanted) else 1


class _Author:
    def __init__(
        self, log: Log, asker: Asker, sandboxes: Sandboxes, work: Path, model: ModelSettings
    ) -> None:
        self._log, self._asker, self._sandboxes, self._work = log, asker, sandboxes, work
        self._longest = 3 * model.context_tokens  # characters
        self._workers = Workers()
        self.drawn: dict[str, PlotDrawn] = {}  # by a digest of the code

    async def imagine(self, source: tuple[Task, str]) -> Derived:
        task, kind = source
        paper = (task.folder / "paper.pdf").read_bytes()
        parts = await self._workers.run(passages, paper)
        if not (old_caption := _caption_passages(parts, task)):
            raise Unusable("its caption is not in the paper's text, so the text cannot be rewritten")
        if sum(len(part.text) + 8 for part in parts) > self._longest:
            raise Unusable("its paper is longer than the model's context")
        original = await _checked((task.folder / "gold.png").read_bytes(), "its gold plot")
        earlier, problem = "", ""
        for _ in range(ROUNDS):
            texts = [part.text for part in parts]
            prompt = prompts.render(
                "imagine.md",
                kind=kind,
                caption=task.caption,
                passages=texts,
                earlier=earlier,
                problem=problem,
            )
            variant = await self._asker.ask(prompt, Variant, [original])
            caption = " ".join(variant.caption.split())
            try:
                edits = _edits(variant, parts) | _spread(caption, old_caption)
                gold = await self._draw(f"{task.id}-{kind}", variant.code)
                rewritten = await self._workers.run(rewrite, paper, edits)
                text = "\n".join(part.text for part in await self._workers.run(passages, rewritten))
                prompt = prompts.render(
                    "imagine_check.md", original=task.caption, caption=caption, paper=text
                )
                if not (verified := await self._asker.ask(prompt, Verified, [original, gold])).right:
                    raise Unusable(f"a reader objected: {' '.join(verified.problem.split()).rstrip('.')}")
            except Unfinished:
                raise
            except Unusable as fault:
                earlier, problem = msgspec.json.encode(variant).decode(), str(fault)
            else:
                return Derived(replace(task.info, imagined=kind, source=task.id), caption, rewritten, gold)
        raise Unusable(f"none of {ROUNDS} attempts was right (the last: {problem[:300]})")

    async def _draw(self, task_id: str, code: str) -> bytes:
        """The code's plot. It is logged, so that a resumed job asks the same questions about it."""
        key = hashlib.sha256(code.encode()).hexdigest()
        if (drawn := self.drawn.get(key)) is None:
            try:
                drawn = PlotDrawn(task_id=task_id, key=key, plot=await self._log.put(await self._run(code)))
            except Unusable as problem:
                drawn = PlotDrawn(task_id=task_id, key=key, error=str(problem))
            self.drawn[key] = drawn
            await self._log.append(drawn)
        if drawn.plot is None:
            raise Unusable(drawn.error)
        return await self._log.get(drawn.plot)

    async def _run(self, code: str) -> bytes:
        folder = Path(tempfile.mkdtemp(dir=self._work))
        (folder / "home" / "task").mkdir(parents=True)
        async with self._sandboxes.open(Spec(folder=folder)) as sandbox:
            lines, end = await run_program(sandbox, "draw", ["bash", "-c", _DRAW], _SECONDS, stdin=code)
        if end.code != 0:
            raise Unusable(
                f"the code took over {_SECONDS} s"
                if end.code is None
                else f"the code failed: {end.stderr[-1500:].strip()}"
            )
        try:
            return await _checked(base64.b64decode("".join(lines)), "the code's plot.png")
        except ValueError:
            raise Unusable("the code's plot.png cannot be read") from None


async def _checked(image: bytes, what: str) -> bytes:
    try:
        fitted = await anyio.to_thread.run_sync(fit, image)
    except NotAnImage as problem:
        raise Unusable(f"{what} cannot be read: {problem}") from None
    if Image.open(io.BytesIO(fitted)).getcolors(1):
        raise Unusable(f"{what} is blank")
    return fitted


def _caption_passages(parts: Sequence[Passage], task: Task) -> list[Passage]:
    """The passages that the caption is printed as."""
    caption = plain(task.caption)
    found: list[Passage] = []
    near = [part for part in parts if not task.info.page or abs(part.page - task.info.page) <= 1]
    for part in near:
        words = plain(part.text)
        if mentions_figure(part.text) and _number(part.text) != _number(task.caption):
            continue  # captions of one paper are often much alike
        opens = words.startswith(caption[:30]) or (
            len(words) > 6 and caption.startswith(words) and len(words) < 30 and not found
        )
        if opens or (found and len(words) > 20 and (words[:40] in caption or words[-40:] in caption)):
            found.append(part)
    return found


def _number(caption: str) -> list[str]:
    return re.findall(r"\d+", caption)[:1]


def _spread(caption: str, places: Sequence[Passage]) -> dict[Passage, str]:
    """The new caption's words, shared among the old one's places by their sizes."""
    words, total, done, start = caption.split(), sum(len(place.text) for place in places), 0, 0
    shares = {}
    for place in places:
        done += len(place.text)
        end = round(len(words) * done / total)
        shares[place], start = " ".join(words[start:end]), end
    return shares


def _edits(variant: Variant, parts: Sequence[Passage]) -> dict[Passage, str]:
    if beyond := [edit.passage for edit in variant.edits if edit.passage > len(parts)]:
        raise Unusable(f"there is no passage {beyond[0]}")
    return {parts[edit.passage - 1]: " ".join(edit.text.split()) for edit in variant.edits}
