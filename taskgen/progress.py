"""Works through many papers or tasks, and words the summary of how it went."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import anyio
from tqdm import tqdm

T = TypeVar("T")


async def for_each(
    items: Sequence[T], work: Callable[[T], Awaitable[None]], at_once: int, unit: str = ""
) -> None:
    """Work on the items side by side. With a `unit`, a terminal shows a progress bar."""
    waiting = iter(items)

    async def take() -> None:
        for item in waiting:
            await work(item)
            bar.update()

    with tqdm(total=len(items), unit=unit, disable=None if items and unit else True) as bar:
        async with anyio.create_task_group() as group:
            for _ in range(at_once):
                group.start_soon(take)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(heading: str, lines: Sequence[str]) -> list[str]:
    """A part of a summary, if it has any lines."""
    return [heading, *sorted(lines)] if lines else []
