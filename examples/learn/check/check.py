"""Prints 1 if the plot has the gold plot's line and y ticks, and else 0. It runs none of the agent's code."""

from pathlib import Path

from PIL import Image, ImageChops, ImageFilter

INSIDE, TICKS = (82, 60, 574, 425), (76, 56, 79, 430)  # of matplotlib's default axes, in pixels


def line(image: Image.Image) -> Image.Image:
    """The coloured pixels, which leaves out text and a grid."""
    return image.crop(INSIDE).convert("HSV").getchannel("S").point(lambda value: 255 * (value > 80))


def ticks(image: Image.Image) -> Image.Image:
    return image.crop(TICKS).convert("L").point(lambda value: 255 * (value < 160))


def share_near(ink: Image.Image, other: Image.Image) -> float:
    """How much of `ink` lies within 2 pixels of `other`."""
    near = other.filter(ImageFilter.BoxBlur(2)).point(lambda value: 255 * (value > 0))
    return ImageChops.darker(ink, near).histogram()[255] / max(ink.histogram()[255], 1)


def is_right(plot_file: Path, gold_file: Path) -> bool:
    gold = Image.open(gold_file).convert("RGB")
    try:
        plot = Image.open(plot_file)
        if plot.size != gold.size:
            return False
        plot = plot.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False  # a missing or broken plot is the agent's doing, so it is scored
    pairs = [(part(plot), part(gold)) for part in (line, ticks)]
    return all(share_near(theirs, ours) > 0.95 and share_near(ours, theirs) > 0.8 for ours, theirs in pairs)


if __name__ == "__main__":
    folder = Path("/home/agent/judge")
    print(int(is_right(folder / "plot.png", folder / "gold.png")))
