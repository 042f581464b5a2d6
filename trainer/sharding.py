"""The ranks under torchrun. FSDP2 shards the frozen layers, and each rank holds the whole adapter."""

import itertools
import os
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from trainer.network import Network

PATIENCE = timedelta(hours=1)  # in a collective; the first one waits for the slowest rank to load the model


class Ranks:
    """This process alone, until `join` is called."""

    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self.device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
        self._turns = itertools.count()

    def join(self) -> None:
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            return
        if self.device.type == "cuda":
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(self.device)
        store, self.rank, self.size = next(rendezvous("env://", timeout=PATIENCE))
        self._store = PrefixStore(f"replica/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        dist.init_process_group(
            backend, store=self._store, rank=self.rank, world_size=self.size, timeout=PATIENCE
        )
        self._leaving = threading.Event()
        self._watch = threading.Thread(target=self._end_with, args=(store.clone(),), daemon=True)
        self._watch.start()

    def leave(self) -> None:
        if self.size > 1:
            self._leaving.set()
            self._watch.join()
            dist.barrier()
            dist.destroy_process_group()

    def place(self, network: Network) -> None:
        network.head.to(self.device)
        if self.size == 1:
            network.body.to(self.device)
            return
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        mesh = init_device_mesh(self.device.type, (self.size,))
        whole = {*network.adapter.values(), *network.body.get_input_embeddings().parameters()}
        for module in (*network.body.layers, network.body):
            fully_shard(module, mesh=mesh, ignored_params=whole, reshard_after_forward=True)
        for parameter in whole:
            parameter.data = parameter.data.to(self.device)

    def tell(self, message: Any = None) -> Any:
        """Rank 0's message. A batch can take hours to come, so the others wait outside any collective."""
        if self.size == 1:
            return message
        key = f"message/{next(self._turns)}"
        if self.rank == 0:
            self._store.set(key, "ready")
        while not self._store.check([key]):
            time.sleep(0.05)
        box = [message]
        dist.broadcast_object_list(box, 0)
        return box[0]

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.all_reduce(tensor)

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def _end_with(self, store: Store) -> None:
        """The store ends with rank 0's launcher. NCCL would not notice until its patience ran out."""
        try:
            while not self._leaving.wait(0.5):
                store.check(["alive"])
        except dist.DistError:
            os._exit(1)
