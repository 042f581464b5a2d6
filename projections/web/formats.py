"""How the viewer's templates write numbers, times and long texts."""

import datetime
from typing import Any

from projections.trace import clip

NONE = "–"


def score(value: float | None) -> str:
    return NONE if value is None else f"{value:.3f}"


def signed(value: float | None) -> str:
    return NONE if value is None else f"{value:+.3f}".replace("-", "−")


def number(value: float | None) -> str:
    return NONE if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def dollars(value: float | None) -> str:
    return NONE if value is None else f"${value:,.{4 if 0 < value < 0.1 else 2}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} m {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} m"


def moment(seconds: float) -> str:
    return f"{datetime.datetime.fromtimestamp(seconds, datetime.UTC):%Y-%m-%d %H:%M:%S} UTC"


def size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power else f"{count} B"


def words(name: str | None) -> str:
    return NONE if name is None else name.replace("_", " ")


FILTERS: dict[str, Any] = {
    each.__name__: each for each in (score, signed, number, dollars, duration, moment, size, words, clip)
}
