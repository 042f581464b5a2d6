"""A sandbox that runs nothing, for tests and benchmarks of the engine alone."""

import collections
import contextlib

from engine.sandbox.seam import Exit, Result


class MemorySandboxes:
    """Like the guest, each sandbox remembers results by call id, and outlives an engine that crashes."""

    description = "in memory"
    capacity = 10_000

    def __init__(self, answer):
        self.answer = answer
        self.runs = collections.Counter()
        self._results = {}

    @contextlib.asynccontextmanager
    async def open_sandboxes(self, settings, work, hidden):
        yield self

    @contextlib.asynccontextmanager
    async def open(self, spec):
        yield _Sandbox(self, spec.folder, self._results.setdefault(spec.folder, {}))
        del self._results[spec.folder]


class _Sandbox:
    def __init__(self, owner, folder, results):
        self._owner, self._folder, self._results = owner, folder, results

    async def call(self, call_id, name, arguments, seconds_left, *, resumed=False):
        if call_id not in self._results:
            self._owner.runs[arguments] += 1
            self._results[call_id] = Result(self._owner.answer(name, arguments))
        return self._results[call_id]

    def hold(self):
        pass

    def release(self, seconds_left):
        pass

    async def next_job_end(self, call_id, seconds_left):
        return None

    async def stream(self, call_id, argv, seconds_left, *, stdin="", workdir=""):
        yield self._owner.answer(argv[0], argv[-1])
        yield Exit(0)
