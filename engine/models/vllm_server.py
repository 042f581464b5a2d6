"""`replica serve`: vLLM, with the flags that a configuration needs."""

import os
import shlex
import shutil
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from engine.config import model_tables
from events.errors import BadInput, missing_extra
from events.log.reader import Reader
from events.settings import Settings
from projections.ledger import Ledger
from projections.stages import all_stages

RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes
ADAPTERS_AT_ONCE = 4  # the newest, two that long turns still use, and one under evaluation


def serve(settings: Settings, extra_args: Sequence[str], dry_run: bool) -> None:
    """This process becomes the server."""
    variables, arguments = command(settings)
    arguments += extra_args
    if dry_run:
        print(*(f"{name}={value}" for name, value in variables.items()), shlex.join(["vllm", *arguments]))
        return
    if not (program := shutil.which("vllm", path=Path(sys.executable).parent) or shutil.which("vllm")):
        raise missing_extra("`replica serve`", "vllm", "vllm")
    os.execve(program, [program, *arguments], os.environ | variables)


def command(settings: Settings) -> tuple[dict[str, str], list[str]]:
    """The server's environment and arguments."""
    agent = settings.agent
    if agent.provider != "vllm":
        raise BadInput(f"`agent.model` is {agent.model}, and `serve` starts a vllm/ model.")
    tables = [table for stage in all_stages(settings) for table in model_tables(stage)]
    addresses = [_address(url) for url in agent.urls]
    host, port = next(filter(_is_free, addresses), addresses[0]) if addresses[1:] else addresses[0]
    flags = {
        "--host": host,
        "--port": port,
        "--revision": agent.revision,
        "--dtype": agent.dtype,
        "--max-model-len": max(table.context_tokens for table in tables if table.model == agent.model),
        "--generation-config": "vllm",
        "--logprobs-mode": "processed_logprobs",
    }
    variables, switches = {"VLLM_NO_USAGE_STATS": "1"}, ["--enable-prefix-caching", "--language-model-only"]
    if rank := _rank(settings):
        if rank > RANKS[-1]:
            raise BadInput(f"`train.lora_rank` is {rank}, and vLLM serves {RANKS[-1]} at most.")
        flags["--max-lora-rank"] = min(allowed for allowed in RANKS if allowed >= rank)
        flags["--max-loras"] = ADAPTERS_AT_ONCE
        flags["--api-server-count"] = 1  # data parallelism starts more, and then vLLM loads no adapters
        switches.append("--enable-lora")
        variables["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
    given = [str(word) for flag in flags.items() if flag[1] is not None for word in flag]
    return variables, ["serve", agent.model_name, *given, *switches]


def _rank(settings: Settings) -> int | None:
    if settings.agent.from_run and not settings.train:
        settings = Ledger.of(Reader(Path(settings.agent.from_run))).start.settings
    return settings.train.lora_rank if settings.train else None


def _address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    try:
        return "127.0.0.1" if parts.hostname == "localhost" else parts.hostname or "", parts.port or 80
    except ValueError:
        raise BadInput(f"`agent.base_url` has {url}, whose port is no number from 0 to 65535.") from None


def _is_free(address: tuple[str, int]) -> bool:
    """Whether it is this machine's, with no server on it yet."""
    try:
        socket.create_server(address).close()
    except OSError:
        return False
    return True
