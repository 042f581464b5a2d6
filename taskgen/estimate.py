"""`tasks estimate`: a model sizes each task at full scale, and those within a cap are kept."""

from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from engine.launch import launch
from engine.models.keys import check_key
from engine.tasks import Task, read_tasks
from events.errors import BadInput
from events.settings import ModelSettings
from projections.terminal import printable
from taskgen import prompts
from taskgen.collection import open_asker, open_collection
from taskgen.derive import Derived, derive, must_differ
from taskgen.pdf import Unusable, open_pdf
from taskgen.worker import Workers


class Estimate(msgspec.Struct):
    reason: str
    gpus: Annotated[int, Meta(ge=0, le=10**6)]
    hours: Annotated[float, Meta(gt=0, le=1e9)]
    feasible: bool = True


def estimate_tasks(folder: Path, out: Path, model: ModelSettings, max_hours: float, max_gpus: int) -> int:
    if not max_hours > 0 or max_gpus < 0:
        raise BadInput("--max-hours must be above 0, and --max-gpus at least 0.")
    must_differ(folder, out)
    tasks = {task.id: task for task in read_tasks(folder)}
    check_key(model)

    async def estimate_all() -> str:
        async def estimate(task: Task) -> Derived:
            paper = (task.folder / "paper.pdf").read_bytes()
            text = await workers.run(_text, paper)
            prompt = prompts.render(
                "estimate.md", caption=task.caption, paper=text[: 2 * model.context_tokens], max_gpus=max_gpus
            )
            size = await asker.ask(prompt, Estimate)
            if not size.feasible:
                raise Unusable(f"computing alone cannot do it ({' '.join(size.reason.split())[:200]})")
            if size.hours > max_hours or size.gpus > max_gpus:
                raise Unusable(
                    f"it needs {size.hours:g} hours on {size.gpus} GPUs, "
                    f"and the cap is {max_hours:g} hours on {max_gpus}"
                )
            info = replace(task.info, hours=size.hours, gpus=size.gpus)
            return Derived(info, task.caption, paper, (task.folder / "gold.png").read_bytes())

        workers = Workers()
        async with open_collection(out) as log, open_asker(log, model, "estimate") as asker:
            return await derive(log, out, tasks, estimate)

    print(printable(launch(estimate_all)))
    return 0 if any((out / name).exists() for name in tasks) else 1


def _text(paper: bytes) -> str:
    with open_pdf(paper) as document:
        if not (text := "\n".join(page.get_text() for page in document).strip()):
            raise Unusable("its paper is a scan with no text")
        return text
