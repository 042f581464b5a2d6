"""Carries a corrected papers table over to the tasks that were made earlier."""

from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from engine.tasks import paper_key
from events.log.seam import Log
from events.task import TaskInfo
from events.taskgen import TaskMade, TaskReviewed
from taskgen.collection import edit_info
from taskgen.progress import listed
from taskgen.table import Table


async def amend(log: Log, out: Path, tasks: dict[str, TaskInfo], table: Table) -> list[str]:
    """Update `tasks` and their files, and say what changed. A value that a person wrote stays."""
    made = await log.events(TaskMade)
    amended = [event.info for event in await log.events(TaskReviewed) if event.info]
    # A paper's later tasks may have inherited an edit, so its first one tells what it was given here.
    given = {paper_key(info.paper): info for info in [*(event.info for event in reversed(made)), *amended]}
    ours = {event.task_id for event in made}
    papers = defaultdict(list)
    for task_id, info in sorted(tasks.items()):
        papers[paper_key(info.paper)].append(task_id)
    changed, kept, events = [], [], []
    for paper, ids in papers.items():
        for name, new in table.get(paper, {}).items():
            stale = {task_id: old for task_id in ids if (old := getattr(tasks[task_id], name)) != new}
            untouched = {
                task_id
                for task_id, old in stale.items()
                if task_id in ours and paper in given and old == getattr(given[paper], name)
            }
            if name == "split" and len(untouched) < len(stale):
                untouched.clear()  # a paper moves whole or not at all
            for task_id, old in stale.items():
                if task_id not in untouched:
                    kept.append(f"  {task_id}: {name} is {old or 'none'}, not {new}.")
                    continue
                edit_info(out / task_id, {name: new})
                tasks[task_id] = replace(tasks[task_id], **{name: new})
                given[paper] = replace(given[paper], **{name: new})
                events.append(TaskReviewed(task_id=task_id, info=given[paper]))
                changed.append(f"  {task_id}: {name} is now {new}, and was {old or 'none'}.")
    await log.append(*events)
    return [*listed("Changed by the table:", changed), *listed("Kept, as you edited task.toml:", kept)]
