"""What a step depends on besides its batch: the run's settings, and the machine."""

import platform
from pathlib import Path

import torch
import transformers
from msgspec.structs import replace

from events.errors import BadInput
from events.run import RunStarted
from events.settings import TrainSettings
from projections.adapter import base_revision, default_dtype, hub_revision
from projections.stages import settings_at
from trainer.network import Blueprint
from trainer.step import Learner


def recipe_at(start: RunStarted, step: int) -> tuple[TrainSettings, float]:
    """With the temperature at which the step's rollouts were sampled."""
    settings = settings_at(start.settings, step)
    if settings.train is None:
        raise BadInput("This run is an evaluation. Give its configuration a [train] table to train.")
    return settings.train, settings.agent.temperature


def blueprint_of(start: RunStarted, dtype: str | None = None) -> Blueprint:
    agent, revision = start.settings.agent, start.versions["base_revision"]
    train, _ = recipe_at(start, 1)
    if base_revision(replace(agent, revision=hub_revision(revision))) != revision:
        raise BadInput(
            f"{agent.model_name} is no longer the model that this run began on. Put that one back."
        )
    return Blueprint(
        model=agent.model_name,
        revision=revision,
        dtype=dtype or agent.dtype or default_dtype(cuda=torch.cuda.is_available()),
        rank=train.lora_rank,
        alpha=float(train.lora_alpha or train.lora_rank),
        seed=start.settings.seed,
    )


def machine(learner: Learner) -> dict[str, str]:
    """On a CPU, a step repeats bit for bit where all of these are the same."""
    device = learner.ranks.device
    return {
        "device": device.type,
        "processor": torch.cuda.get_device_name(device) if device.type == "cuda" else _cpu(),
        "threads": str(torch.get_num_threads()),
        "ranks": str(learner.ranks.size),
        "dtype": learner.network.blueprint.dtype,
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
    }


def _cpu() -> str:
    table = Path("/proc/cpuinfo")
    lines = table.read_text().partition("\n\n")[0].splitlines() if table.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    named = filter(None, map(facts.get, ("model name", "cpu family", "model", "CPU part")))
    return " ".join([*named, platform.machine(), torch.backends.cpu.get_cpu_capability()])
