"""What an HTTP error from a model server means for the run."""

import email.utils
import math
import re
import time
from collections.abc import Mapping

from engine.models.keys import key_variable, without_key
from engine.models.seam import ContextOverflow, Rejected, Unavailable
from events.errors import Stopped
from events.settings import ModelSettings


class Refusal(Rejected):
    """The provider's safety policy turned the request down."""


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# Providers give one status to unlike causes (Gemini's wrong key and Anthropic's empty account are both 400,
# OpenAI's empty account is 429), so their words decide.
_NO_CREDIT = _any_of(
    "insufficient_quota|billing_(hard_limit|not_active|error|disabled)|credit[ _]balance",
    r"credits are depleted|specified (\w+ )?API usage limits|spend(ing)?[ _](cap|limit)",
    r"limit: 0\b|quotaId\W+\w+PerDay",
)
_WRONG_KEY = _any_of("API_KEY_INVALID|API key (not valid|expired)|invalid_api_key|FAILED_PRECONDITION")
_WRONG_MODEL = _any_of(r"model_not_found|unexpected model name|not a valid model|(invalid|unknown) model\b")
_REFUSAL = _any_of(
    r'"(invalid_prompt|content_filter|\w+_policy|\w+_policy_violation)"', "blocked by content filtering"
)
_OVERFLOW = _any_of(
    "context[ _](length|window|size|limit)|prompt is too long|maximum model length|input token count",
    '"param": ?"input_tokens"',
)
# Each of these would fail every request alike, and no rollout is to blame for it.
_WRONG_SETTING = {
    "effort": _any_of(r"effort\b|thinking[ _]?level|adaptive thinking|thinking\.type"),
    "turn_tokens": _any_of("max_?(completion_?|output_?)?tokens"),
    "context_tokens": _any_of("Request too large for .* per min"),
}
_NO_TOOLS = _any_of("enable-auto-tool-choice|does not support tool|requires --jinja|provide a chat template")
# A server may quote the request, and an agent's words in it must not stop the run.
_QUOTED_REQUEST = re.compile(r"""["']input\\?["']:.*|input_value=.*""", re.DOTALL)
_STATUSES = {
    402: _any_of("billing|quota|credit"),
    429: _any_of("rate_limit|too_many_requests|slow_down"),
    401: _any_of("authentication|permission"),
    503: _any_of("overloaded|unavailable"),
    400: _any_of("invalid|image|policy|content_filter|context_length|mismatch"),
}
_RETRY_DELAY = re.compile(r'"retryDelay": ?"(\d{1,9}(?:\.\d+)?)s"')


def failure(
    settings: ModelSettings, status: int, body: str, headers: Mapping[str, str], key: str
) -> Exception:
    """The error to raise. Its message never holds `key`."""
    body = " ".join(without_key(body, key).split())
    said, words = f"HTTP {status}: {body[:400]}", _QUOTED_REQUEST.sub("", body)[:4000]
    variable = key_variable(settings)
    if status == 408 or status >= 500:
        return Unavailable(said, retry_after(headers), suspect=status == 500)
    if status == 402 or _NO_CREDIT.search(words):
        return Stopped(
            f"The account behind {variable or 'the server'} has no credit or quota left "
            f"for {settings.model}. Add some, and run again ({said})."
        )
    if _REFUSAL.search(words):
        return Refusal(said)
    if status in (404, 405) or status < 400 or _WRONG_MODEL.search(words):
        return Stopped(f"The server does not know {settings.model}. Check `model` and `base_url` ({said}).")
    if status in (401, 403, 407) or _WRONG_KEY.search(words):
        if not variable:
            return Stopped(f"{settings.model} wants a key. Name its variable in `key_variable` ({said}).")
        return Stopped(f"{settings.model} refused the key. Check {variable} ({said}).")
    will_pass = status in (409, 425, 429, 499) or headers.get("x-should-retry") == "true"
    if will_pass and not _WRONG_SETTING["context_tokens"].search(words):
        delay = _RETRY_DELAY.search(body)  # Gemini's, which sends no header
        return Unavailable(said, float(delay[1]) if delay else retry_after(headers))
    if status == 413 or _OVERFLOW.search(words):
        return ContextOverflow(said)
    for setting, pattern in _WRONG_SETTING.items():
        if pattern.search(words):
            return Stopped(f"{settings.model} does not take this `{setting}`. Change it ({said}).")
    if _NO_TOOLS.search(words):
        return Stopped(f"The server of {settings.model} is not set up for tool calls in a chat ({said}).")
    return Rejected(said)


def senseless(cause: str) -> Unavailable:
    return Unavailable(f"the server's answer makes no sense: {cause[:400]}", suspect=True)


def status_within(error: object) -> int:
    """The status for an error that came after HTTP 200. An unknown kind is the server's fault."""
    fields = error if isinstance(error, dict) else {}
    code, kind = (str(fields.get(name)) for name in ("code", "type"))
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    return next((status for status, words in _STATUSES.items() if words.search(f"{code} {kind}")), 500)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a header gives, or the seconds until its date."""
    milliseconds, text = headers.get("retry-after-ms"), headers.get("retry-after", "")
    try:
        if date := email.utils.parsedate_tz(text):
            wait = email.utils.mktime_tz(date) - time.time()
        else:
            wait = float(milliseconds) / 1000 if milliseconds else float(text)
    except (ValueError, OverflowError):
        return None
    return max(wait, 0.0) if math.isfinite(wait) else None
