"""Carries a corrected papers table over to the tasks that were made earlier."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from engine.tasks import paper_key
from events.log.seam import Log
from events.task import TaskInfo
from events.taskgen import TaskMade, TaskReviewed
from taskgen.collection import edit_info
from taskgen.table import Table


async def amend(log: Log, out: Path, tasks: dict[str, TaskInfo], table: Table) -> list[str]:
    """Update `tasks` and their files, and say what changed.

    The log holds each task's values as they were last set here. A cell that still has that value is no
    correction, so it does not undo a person's later edit of task.toml.
    """
    logged = {event.task_id: event.info for event in await log.events(TaskMade) if event.task_id in tasks}
    logged |= {event.task_id: event.info for event in await log.events(TaskReviewed) if event.info}
    said: dict[str, set[str]] = defaultdict(set)
    events = []
    for task_id, info in tasks.items():
        row, last = table.get(paper_key(info.paper), {}), logged.get(task_id, info)
        corrected = {name: value for name, value in row.items() if value != getattr(last, name)}
        if corrected:
            edit_info(out / task_id, corrected)
            tasks[task_id] = replace(info, **corrected)
            events.append(TaskReviewed(task_id=task_id, info=replace(last, **corrected)))
        for name, value in row.items():
            new, old = value or "none", getattr(info, name) or "none"
            if new != old and name in corrected:
                said["Changed by the table:"].add(f"  {info.paper}: {name} is now {new}, and was {old}.")
            elif new != old:
                said["Edited in task.toml, and kept:"].add(f"  {info.paper}: {name} is {old}, not {new}.")
    await log.append(*events)
    return [line for heading in sorted(said) for line in (heading, *sorted(said[heading]))]
