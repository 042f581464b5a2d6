"""The driver's side of a cluster: one worker on each live node, and rollouts moved off a lost one."""

import collections
import contextlib
import dataclasses
import hashlib
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import anyio
import ray
from anyio.abc import TaskStatus
from msgspec.structs import replace
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from engine.cluster import relay
from engine.cluster.node import Facts, Node
from engine.models.pool import Models
from engine.site import folder_name
from engine.versions import versions
from engine.worker import Assignment
from events.errors import Stopped
from events.event import RolloutEvent
from events.log.remote import open_door
from events.log.seam import Log
from events.settings import Settings
from projections import rollout
from projections.rewards import Outcome

STARTS = 3  # of a worker on one node
PATIENCE = 120  # seconds, with no worker at all or with a silent cluster
_LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.ActorUnschedulableError,
    ray.exceptions.OutOfMemoryError,  # Ray kills a worker when its node's memory is nearly full
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,  # a large reply waits on its node, and is lost with it
    ray.exceptions.ObjectStoreFullError,  # or it finds no room there
    ray.exceptions.OutOfDiskError,
)


@contextlib.asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[str]:
    """Gives the address at which nodes reach this machine."""
    assert settings.cluster is not None
    address = settings.cluster.address
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        with anyio.fail_after(PATIENCE):
            await anyio.to_thread.run_sync(
                lambda: ray.init(address, logging_level=logging.ERROR), abandon_on_cancel=True
            )
    except (OSError, ValueError, RuntimeError) as error:  # the last for another version of Ray or Python
        raise Stopped(f"The Ray cluster at `cluster.address`, {address}, cannot be joined. {error}") from None
    try:
        yield settings.cluster.listen or ray.util.get_node_ip_address()
    finally:
        ray.shutdown()


@dataclasses.dataclass
class _Worker:
    actor: Any
    facts: Facts
    load: int = 0
    shut_out: anyio.Event = dataclasses.field(default_factory=anyio.Event)  # it can append no more


class Fleet:
    def __init__(
        self, settings: Settings, log: Log, models: Models, host: str, hidden: Sequence[Path]
    ) -> None:
        self._settings = settings
        self._log = log
        self._models = models
        self._host = host
        self._hidden = hidden
        self._workers: dict[str, _Worker | None] = {}  # by node; None while it starts
        self._changed = anyio.Event()

    async def keep_manned(self, *, task_status: TaskStatus[list[Facts]]) -> None:
        """Start a worker on each node that has CPUs, now and as nodes join or workers die."""
        starts: collections.Counter[str] = collections.Counter()
        manned_at, announced = anyio.current_time(), False
        async with anyio.create_task_group() as group:
            while True:
                for name in await self._live_nodes():
                    if name not in self._workers and starts[name] < STARTS:
                        starts[name] += 1
                        self._workers[name] = None
                        group.start_soon(self._man, name)
                if ready := [worker.facts for worker in self._workers.values() if worker]:
                    manned_at = anyio.current_time()
                    if not announced and all(self._workers.values()):
                        announced = True
                        task_status.started(ready)
                elif anyio.current_time() - manned_at > PATIENCE:
                    raise Stopped(
                        "The cluster has no working node with CPUs. Check `ray status`, and run again."
                    )
                await anyio.sleep(1 if announced else 0.2)

    async def roll_out(self, assignment: Assignment) -> Outcome:
        while True:
            worker = await self._choose(assignment)
            try:
                outcome: Outcome = await worker.actor.roll_out.remote(assignment)
                return outcome
            except _LOST:
                ray.kill(worker.actor)  # it may have lost only this call, and would then go on with it
                await worker.shut_out.wait()
            finally:
                worker.load -= 1
                self._notify()
            name = assignment.rollout_id
            states = rollout.fold(await self._log.events(RolloutEvent, rollouts=[name]))
            assignment = replace(assignment, state=states.get(name))
            await anyio.sleep(2)  # its node may be alive, and about to get a new worker

    async def _choose(self, assignment: Assignment) -> _Worker:
        """The worker that has the rollout's workspace, or else the least busy."""
        started = assignment.state.started if assignment.state else None
        folder = folder_name(started.rollout_id, started.attempt) if started else None
        while True:
            ready = [worker for worker in self._workers.values() if worker]
            fit = [worker for worker in ready if folder in worker.facts.folders]
            if not fit and (folder is None or len(ready) == len(self._workers)):
                fit = [w for w in ready if self._settings.concurrency or w.load < w.facts.capacity]
            if fit:
                chosen = min(fit, key=lambda worker: worker.load / worker.facts.capacity)
                chosen.load += 1
                return chosen
            await self._changed.wait()

    async def _live_nodes(self) -> list[str]:
        with anyio.move_on_after(PATIENCE), contextlib.suppress(ray.exceptions.RayError):
            nodes = await anyio.to_thread.run_sync(ray.nodes, abandon_on_cancel=True)
            return [node["NodeID"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")]
        raise Stopped("The Ray cluster's head does not answer. Start it again, and run again.")

    async def _man(self, node: str) -> None:
        """One worker's whole life."""
        ((first_hash,),) = (await self._log.query("SELECT hash FROM events WHERE seq = 1")).rows
        name = hashlib.sha256(f"{first_hash}/{node}".encode()).hexdigest()[:20]
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = (
            ray.remote(Node).options(num_cpus=0, scheduling_strategy=here, max_concurrency=1 << 20).remote()
        )
        try:
            with open_door(self._log.writer, self._host) as door:
                serving = actor.serve.remote(self._settings, door, name, self._hidden)
                try:
                    async with anyio.create_task_group() as group:
                        group.start_soon(self._attend, node, actor)
                        if cause := await serving:
                            raise type(cause)(f"On node {node[:8]}: {cause}")
                finally:
                    with anyio.move_on_after(30, shield=True), contextlib.suppress(*_LOST):
                        await actor.stop.remote()
                        await serving
        except* _LOST as lost:
            print(
                f"The worker on node {node[:8]} is lost; its rollouts go on elsewhere. {lost.exceptions[0]}",
                file=sys.stderr,
            )
        finally:
            ray.kill(actor)
            if worker := self._workers.pop(node):
                worker.shut_out.set()
            self._notify()

    async def _attend(self, node: str, actor: Any) -> None:
        """Take the worker into service, and make its model calls."""

        async def answer(call: relay.Call) -> None:
            await actor.answer.remote(call.number, await relay.make(self._models, call))

        facts = await actor.facts.remote()
        if facts.code != versions()["code"]:
            raise Stopped(
                f"Node {node[:8]} has another version of Replica. Install the same one on every node."
            )
        self._workers[node] = _Worker(actor, facts)
        self._notify()
        async with anyio.create_task_group() as group:
            while True:
                for call in await actor.fetch_calls.remote():
                    group.start_soon(answer, call)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()
