"""Works on PDFs in other processes, under caps on time and memory: any file may hang or crash a reader."""

import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import anyio
import anyio.to_process
import pikepdf
import pymupdf

from taskgen.pdf import Unfinished, Unusable

P = ParamSpec("P")
T = TypeVar("T")
# What the PDF libraries raise on a file that breaks their assumptions.
_BROKEN = (
    pikepdf.PdfError,
    pymupdf.mupdf.FzErrorBase,
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Workers:
    """The caps are for one step: reading a paper, or redacting one figure."""

    def __init__(self, seconds: float = 600, memory: int = 3 * 2**30) -> None:
        self._seconds, self._memory = seconds, memory
        self.count = min(cores(), 16)
        self._free = anyio.Semaphore(self.count)

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Raises `Unusable` where the file is to blame."""
        async with self._free:
            with anyio.move_on_after(self._seconds):
                try:
                    return await anyio.to_process.run_sync(
                        _capped, self._memory, work, args, kwargs, cancellable=True
                    )
                except anyio.BrokenWorkerProcess:
                    raise Unfinished("it crashed the PDF reader, or needs too much memory") from None
        raise Unfinished(f"it took over {self._seconds:g} s")


def _capped(memory: int, work: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the job's to handle, and no fault of the file
    os.environ["ORT_INTRA_OP_NUM_THREADS"] = "1"  # for the layout model: each core has a worker
    if sys.platform == "linux":
        import resource

        held = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(
            resource.RLIMIT_DATA, (held + memory if hard < 0 else min(hard, held + memory), hard)
        )
    try:
        return work(*args, **kwargs)
    except pikepdf.PasswordError:
        raise Unusable("it is encrypted; save a copy without the password") from None
    except (MemoryError, *_BROKEN) as error:
        if isinstance(error, MemoryError) or "alloc" in str(error):
            raise Unusable(f"it is oversized: it needs over {memory / 2**30:.2g} GiB of memory") from None
        raise Unusable(f"it is damaged ({type(error).__name__}: {str(error)[:120]})") from None
