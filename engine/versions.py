"""The versions of the code and packages behind a run."""

import contextlib
import hashlib
import platform
from importlib import metadata
from pathlib import Path

_PACKAGES = (
    "replica-rl",
    "duckdb",
    "msgspec",
    "torch",
    "transformers",
    "openai",
    "anthropic",
    "google-genai",
)


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "code": _code_digest()}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def _code_digest() -> str:
    """Of the source itself, which also tells a checkout with uncommitted changes apart."""
    root, digest = Path(__file__).parents[1], hashlib.sha256()
    for package in ("events", "projections", "engine", "trainer"):
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
