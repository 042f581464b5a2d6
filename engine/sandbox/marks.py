"""What a later engine must know about a sandbox whose guest is gone, kept as links in its folder."""

import contextlib
import hashlib
import os
from pathlib import Path


def name_of(key: Path | str) -> str:
    return hashlib.sha256(str(key).encode(errors="surrogatepass")).hexdigest()[:24]


class Marks:
    """A link is written whole or not at all."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._has_jobs = False

    def claim_stream(self, call_id: str, guest: str) -> bool:
        """Whether this guest is the first to be sent the program."""
        return self._claim(f"stream-{name_of(call_id)}", name_of(guest))

    def guest_reached_again(self) -> None:
        self._has_jobs = os.path.lexists(self._folder / "jobs")

    def guest_replaced(self) -> None:
        self._has_jobs = False
        with contextlib.suppress(FileNotFoundError):
            os.replace(self._folder / "jobs", self._folder / "lost-jobs")
            os.unlink(self._folder / "loss-told")

    def set_jobs(self, present: bool) -> None:
        """Whether the guest has a job that the agent has not seen end."""
        if present and not self._has_jobs:
            self._claim("jobs", "yes")
        elif self._has_jobs and not present:
            (self._folder / "jobs").unlink(missing_ok=True)
        self._has_jobs = present

    def claim_lost_jobs(self, call_id: str) -> bool:
        """Whether jobs ended with an earlier guest, and this call is the one to say so."""
        return os.path.lexists(f"{self._folder}/lost-jobs") and self._claim("loss-told", name_of(call_id))

    def _claim(self, name: str, claimant: str) -> bool:
        with contextlib.suppress(FileExistsError):
            os.symlink(claimant, self._folder / name)
        return os.readlink(self._folder / name) == claimant
