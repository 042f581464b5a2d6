"""What `imagine` and `estimate` share: a model turns each task of one collection into tasks of another."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

from events.errors import BadInput
from events.log.seam import Log
from events.task import TaskInfo
from events.taskgen import TaskLeftOut, TaskMade
from taskgen.collection import write_task
from taskgen.pdf import Unusable
from taskgen.progress import count, for_each, listed

T = TypeVar("T")


class Derived(NamedTuple):
    info: TaskInfo
    caption: str
    paper: bytes
    gold: bytes


def must_differ(folder: Path, out: Path) -> None:
    if out.resolve() == folder.resolve():
        raise BadInput(f"{out} holds the source tasks. Give --out another folder.")


async def derive(
    log: Log, out: Path, sources: Mapping[str, T], make: Callable[[T], Awaitable[Derived]]
) -> str:
    """Make each task, by its new id, that `out` has never had. Returns the summary."""
    ever_made = {event.task_id for event in await log.events(TaskMade)}
    new = [task_id for task_id in sources if task_id not in ever_made and not (out / task_id).exists()]
    left_out = []

    async def one(task_id: str) -> None:
        try:
            task = await make(sources[task_id])
        except Unusable as problem:
            left_out.append(f"  {task_id}: {problem}.")
            await log.append(TaskLeftOut(task_id=task_id, reason=str(problem)))
        else:
            write_task(out / task_id, *task)
            await log.append(TaskMade(task_id=task_id, info=task.info, caption=task.caption))

    await for_each(new, one, 8, "task")
    lines = [f"Made {count(len(new) - len(left_out), 'task')} in {out}."]
    if len(new) < len(sources):
        lines.append(f"Left as they were: {count(len(sources) - len(new), 'task')} from earlier.")
    return "\n".join([*lines, *listed("Left out:", left_out)])
