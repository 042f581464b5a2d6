"""The adapters on the servers. Each has a name of its own, and stays for as long as anything uses it."""

import contextlib
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import anyio

from engine.models.seam import Unavailable
from engine.models.vllm_client import Server
from projections.adapter import write_peft_folder

LOAD_SECONDS = 300


@dataclass(eq=False)
class Adapter:
    version: int
    folder: Path | None  # None is the base model
    users: int = 1


class Adapters:
    def __init__(self, servers: Sequence[Server], folder: Path) -> None:
        self._servers = servers
        self._folder = folder

    async def add(self, version: int, blob: Path | None) -> Adapter:
        """Load it everywhere. The caller is its first user. A server that is down gets it when it is back."""
        if blob is None:
            return Adapter(version, None)
        # A prefix cache is keyed by the adapter's name, so a name never comes twice, even across runs.
        folder = self._folder / f"v{version}-{secrets.token_hex(8)}"
        await anyio.to_thread.run_sync(write_peft_folder, blob, folder)

        async def load(server: Server) -> None:
            with contextlib.suppress(Unavailable), anyio.move_on_after(LOAD_SECONDS):
                await server.load(folder)

        async with anyio.create_task_group() as group:
            for server in self._servers:
                group.start_soon(load, server)
        return Adapter(version, folder)

    async def release(self, adapter: Adapter) -> None:
        adapter.users -= 1
        if adapter.users or adapter.folder is None:
            return
        with anyio.CancelScope(shield=True):
            async with anyio.create_task_group() as group:
                for server in self._servers:
                    group.start_soon(server.unload, adapter.folder)
            await anyio.to_thread.run_sync(shutil.rmtree, adapter.folder, True)

    @contextlib.asynccontextmanager
    async def using(self, adapter: Adapter) -> AsyncIterator[None]:
        adapter.users += 1
        try:
            yield
        finally:
            await self.release(adapter)
