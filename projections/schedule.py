"""Which tasks a batch takes: each task once an epoch, and each batch spread evenly over the years."""

import hashlib
from collections.abc import Collection, Mapping, Set


def visit(seen: Set[str], task_id: str, pool: Collection[str]) -> Set[str]:
    """The tasks that the current epoch has seen, after one more."""
    return {task_id} if all(name in seen for name in pool) else {*seen, task_id}


def next_batch(seed: int, step: int, years: Mapping[str, int | None], seen: Set[str], size: int) -> list[str]:
    """`size` of the tasks in `years`. A batch that ends an epoch goes on into the next."""

    def chance(use: str, task_id: str) -> bytes:
        return hashlib.sha256(f"{seed}/{step}/{use}/{task_id}".encode()).digest()

    batch: list[str] = []
    while (wanted := size - len(batch)) > 0:
        left = [name for name in years if name not in seen] or list(years)
        if len(fresh := [name for name in left if name not in batch]) >= wanted:
            left = fresh
        left.sort(key=lambda name: (years[name] or 0, chance("order", name)))
        count = min(wanted, len(left))
        for index in range(count):
            stratum = left[index * len(left) // count : (index + 1) * len(left) // count]
            batch.append(min(stratum, key=lambda name: chance("pick", name)))
            seen = visit(seen, batch[-1], years)
    return batch
