"""What an HTTP error from a model server means for the run."""

import email.utils
import math
import re
import time
from collections.abc import Mapping

from engine.models.seam import ContextOverflow, Rejected, Unavailable
from events.errors import Stopped
from events.settings import ModelSettings

KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GEMINI_API_KEY"}
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|maximum model length|input token count"
    r'|"param": ?"input_tokens"',
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(
    "insufficient_quota|credit balance|billing_(hard_limit|not_active|error)", re.IGNORECASE
)


def failure(
    settings: ModelSettings, status: int, body: str, headers: Mapping[str, str], key: str
) -> Exception:
    """The error to raise. `key` is blanked, since servers echo a key that they refuse."""
    said = f"HTTP {status}: {' '.join((body.replace(key, '[key]') if len(key) > 7 else body).split())[:400]}"
    variable = KEY_VARIABLES.get(settings.provider, "the server's key")
    if status == 402 or _NO_CREDIT.search(body):
        return Stopped(f"The account behind {variable} has no credit left for {settings.model} ({said}).")
    if status in (401, 403):
        return Stopped(f"{settings.model} refused the key. Check {variable} ({said}).")
    if status in (404, 405) or 300 <= status < 400 or "model_not_found" in body:
        return Stopped(f"The server does not know {settings.model}. Check `model` and `base_url` ({said}).")
    if status in (408, 409, 425, 429) or status >= 500:
        return Unavailable(said, retry_after(headers), suspect=status == 500)
    return ContextOverflow(said) if status == 413 or _OVERFLOW.search(body) else Rejected(said)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The header's seconds, or the seconds until its date."""
    text = headers.get("retry-after", "")
    try:
        wait = float(text)
    except ValueError:
        date = email.utils.parsedate_tz(text)
        wait = email.utils.mktime_tz(date) - time.time() if date else math.nan
    return max(wait, 0.0) if math.isfinite(wait) else None
