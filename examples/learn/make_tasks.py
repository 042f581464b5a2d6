"""Writes tasks/ again: 24 captions to train on, and 8 held out whose numbers training never shows."""

import io
import itertools
import random
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pymupdf
from PIL import Image

TASKS = Path(__file__).with_name("tasks")
SPLITS = {"train": (24, [*range(1, 10), *range(10, 100, 2)]), "test": (8, range(11, 100, 2))}


def make(folder: Path, values: list[int], split: str) -> None:
    folder.mkdir(parents=True)
    (folder / "caption.md").write_text(f"Figure 1: A plot of the list {values}.\n")
    (folder / "task.toml").write_text(f'paper = "{folder.name}"\nsplit = "{split}"\n')
    with pymupdf.open() as paper:
        paper.new_page().insert_text((72, 72), "This paper has one figure, and its caption says it all.")
        paper.save(folder / "paper.pdf", garbage=4, deflate=True, no_new_id=True)
    plt.plot(values)
    plt.savefig(drawn := io.BytesIO())
    plt.close()
    Image.open(drawn).convert("RGB").quantize(16).save(folder / "gold.png", optimize=True)


def shape(values: list[int]) -> list[float]:
    return [(value - min(values)) / (max(values) - min(values)) for value in values]


def main() -> None:
    shutil.rmtree(TASKS, ignore_errors=True)
    chance, shapes = random.Random(0), []
    for split, (count, numbers) in SPLITS.items():
        lists = (chance.sample(numbers, 3) for _ in itertools.count())
        # The axes fit themselves to the line, so each list needs a shape of its own.
        fresh = (
            values
            for values in lists
            if all(max(abs(a - b) for a, b in zip(shape(values), old, strict=True)) > 0.08 for old in shapes)
        )
        for index, values in enumerate(itertools.islice(fresh, count)):
            shapes.append(shape(values))
            make(TASKS / f"{split}-{index:02}", values, split)


if __name__ == "__main__":
    main()
