"""What an agent starts with: its prompts and its workspace."""

from collections.abc import Mapping
from pathlib import Path

from engine import prompts
from engine.harness import Brief
from engine.models.seam import Weights
from engine.tables import read_text
from events.conversation import Limits, Message
from events.log.blobs import Blobs
from events.settings import Settings, seconds
from events.task import TaskAdded
from projections.stages import all_stages

TOOLS = ("apply_patch", "read_file", "list_dir", "grep_files", "shell", "job_output", "kill_job")


def templates(settings: Settings) -> dict[str, str]:
    """Every prompt of the run: ours by file name, and the user's by path."""
    paths = {
        path
        for stage in all_stages(settings)
        for path in (stage.agent.system_prompt, stage.agent.task_prompt)
    }
    return prompts.texts() | {path: read_text(Path(path)) for path in sorted(filter(None, paths))}


def spell(duration: float) -> str:
    return f"{duration / 60:g} minutes" if duration >= 120 and duration % 60 == 0 else f"{duration:g} seconds"


def agent_brief(
    settings: Settings, texts: Mapping[str, str], task: TaskAdded, gpus: int, weights: Weights
) -> Brief:
    """`gpus` is how many GPUs or slices the rollout will hold."""
    agent, sandbox = settings.agent, settings.sandbox
    limit = task.info.hours * 3600 if task.info.hours else seconds(agent.time_limit)
    devices = f"{gpus} GPUs" if gpus > 1 else "one GPU, or a slice of one" if gpus else "no GPU"
    values = {
        "caption": task.caption,
        "time_limit": spell(limit),
        "compute": f"up to {sandbox.cpus:g} CPU cores, {sandbox.memory} of memory and {devices}",
        "network": sandbox.network == "public",
        "models": [f"`{table.model_name}` ({table.provider})" for table in sandbox.models],
        "model_tokens": sandbox.budget_tokens,
        "coding_agent": settings.coding_agent is not None,
        "own_loop": agent.harness == "tools",
    }
    system, user = (
        prompts.fill(texts[name], name, **values)
        for name in (agent.system_prompt or "system.md", agent.task_prompt or "task.md")
    )
    return Brief(
        settings=agent,
        messages=(Message("system", system), Message("user", user)),
        tools=prompts.tools(*TOOLS),
        limits=Limits(
            seconds=limit,
            turns=agent.max_turns,
            context_tokens=agent.context_tokens,
            turn_tokens=agent.turn_tokens,
        ),
        seed=settings.seed,
        temperature=agent.temperature,
        weights=weights,
    )


def starting_files(
    settings: Settings, task: TaskAdded, brief: Brief, blobs: Blobs
) -> dict[str, bytes | Path]:
    files: dict[str, bytes | Path] = {
        "task/paper.pdf": blobs.path(task.paper),
        "task/caption.md": f"{task.caption}\n".encode(),
        "task/prompt.md": f"{brief.messages[-1].text}\n".encode(),
        "task/check_time.sh": prompts.texts()["check_time.sh"].encode(),
        "task/logs/": b"",
    }
    if settings.coding_agent:
        files["task/coding_agent.py"] = Path(__file__).with_name("harness") / "coding_agent.py"
    return files
