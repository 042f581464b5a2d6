"""What a judge is shown, and the copy of the workspace that it works in."""

import contextlib
import shutil
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from engine import workspace
from engine.actor import Actor
from engine.judge.seam import Judging, Materials
from engine.sandbox.seam import HOME, Sandbox, Spec
from engine.site import Site
from events.conversation import AGENT
from events.log.blobs import Blobs
from events.workspace import read_manifest
from projections.rollout import Rollout
from projections.trace import trace


def lay_out(folder: Path, state: Rollout, judging: Judging, blobs: Blobs) -> Materials:
    """Write the judge's folder. This blocks. Files are written in place, as a sandbox may be showing them."""
    plot = state.workspace.plot if state.workspace else None
    copies = {"gold.png": judging.task.gold, "paper.pdf": judging.task.paper, "plot.png": plot}
    copies |= {f"files/{path}": digest for path, digest in judging.files.items()}
    texts = {
        "rubric.md": judging.guide,
        "caption.md": judging.task.caption,
        "trace.md": trace(state, judging.settings.judge.context_tokens),  # in prose, a third of it
    }
    for name, digest in copies.items():
        if digest:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(blobs.path(digest), folder / name)
    for name, text in texts.items():
        (folder / name).write_text(f"{text.rstrip()}\n", "utf-8")
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755)  # the sandbox's user is not ours, whatever our umask
    return Materials(folder, plot is not None)


def store_files(folder: str | None, blobs: Blobs) -> dict[str, str]:
    """The command judge's files, as blobs. This blocks."""
    paths = sorted(Path(folder).rglob("*")) if folder else []
    return {str(path.relative_to(folder or "")): blobs.put_file(path) for path in paths if path.is_file()}


@contextlib.asynccontextmanager
async def own_copy(
    site: Site, actor: Actor, judging: Judging, materials: Materials, env: Mapping[str, str] | None = None
) -> AsyncIterator[Sandbox]:
    """A sandbox on a copy of the snapshot that no other draw touches."""
    attempt = site.folder(**actor.rollout.ids)
    folder = attempt / actor.name.replace("/", "-")
    saved = actor.rollout.state.workspace
    assert saved is not None

    def copy() -> None:
        if not (actor.resumed and (folder / "home").is_dir()):
            files = read_manifest(site.log.blobs.get(saved.manifest))
            workspace.restore(files, site.log.blobs, folder / "home", attempt / AGENT / "home")

    await site.disk.run(copy)
    spec = Spec(folder=folder, read_only={f"{HOME}/judge": materials.folder}, env=env or {}, trusted=True)
    async with site.placement.place(actor, judging.settings, spec, judging.task.info.gpus) as sandbox:
        yield sandbox
    await site.disk.run(workspace.remove, folder)
