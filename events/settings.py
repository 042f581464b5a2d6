"""A run's settings, as users write them in TOML and as the log keeps them."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

_NUMBER = r"(\d+(?:\.\d+)?) ?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}

PROVIDERS = ("local", "vllm", "openai", "anthropic", "google")
Duration = Annotated[str, Meta(pattern=rf"(?i)^({_NUMBER}(ms|s|m|h) ?)+$", examples=["90s", "1h30m"])]
Size = Annotated[str, Meta(pattern=rf"(?i)^{_NUMBER}([kmgt]i?)?b$", examples=["512MiB", "16GiB"])]
ModelName = Annotated[
    str, Meta(pattern=rf"^({'|'.join(PROVIDERS)})/.+", examples=[f"{name}/NAME" for name in PROVIDERS])
]
_URL = r"^https?://([^\s/@\[\]]+@)?([\w.-]+|\[[0-9a-fA-F]*:[0-9a-fA-F:]+\])(:\d{1,5})?(/\S*)?$"
Url = Annotated[str, Meta(pattern=_URL, examples=["http://localhost:8000/v1"])]
KeyVariable = Annotated[str, Meta(pattern=r"^(none|\w+_API_KEY)$", examples=["MY_SERVER_API_KEY", "none"])]
Count = Annotated[int, Meta(ge=1)]
Whole = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(gt=0, le=1e12)]


def seconds(duration: str) -> float:
    parts = re.findall(rf"{_NUMBER}(ms|s|m|h)", duration.lower())
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def size_in_bytes(size: str) -> int:
    ((number, unit),) = re.findall(rf"{_NUMBER}([a-z]+)", size.lower())
    return int(float(number) * _BYTES[unit])


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the configuration. The comment after each key is its entry in the settings reference."""


class ModelSettings(Table, frozen=True, kw_only=True):
    """`[agent]`, `[coding_agent]`, `[rubric]`, `[judge]` and each of `sandbox.models` take these keys."""

    model: ModelName | None = None  # PROVIDER/NAME
    base_url: Url | tuple[Url, ...] | None = None  # the server; `vllm` takes a list of them
    key_variable: KeyVariable | None = None  # holds the key for `base_url`; left out: the provider's
    api: Literal["chat", "responses"] | None = None  # for `openai`; left out: chat with a `base_url`
    effort: str | None = None  # reasoning effort
    context_tokens: Count = 131072  # the longest conversation; coding agents keep their own
    turn_tokens: Count = 16384  # the longest reply; coding agents keep their own
    request_timeout: Duration = "20m"  # a request that takes longer counts as an outage
    patience: Duration = "1h"  # an outage that lasts longer stops the run, which can be resumed
    revision: str | None = None  # `local` and `vllm`: the model's commit; left out: the newest
    dialect: Literal["qwen", "fence"] | None = None  # `local` and `vllm`; left out: from the chat template
    dtype: Literal["bfloat16", "float32"] | None = None  # `local` and the trainer; left out: the faster

    @property
    def provider(self) -> str:
        return (self.model or "").partition("/")[0]

    @property
    def model_name(self) -> str:
        return (self.model or "").partition("/")[2]

    @property
    def urls(self) -> tuple[str, ...]:
        urls = (self.base_url,) if isinstance(self.base_url, str) else self.base_url or ()
        return tuple(url.rstrip("/") for url in urls)


class AgentSettings(ModelSettings, frozen=True, kw_only=True):
    """Who does the tasks."""

    name: str | None = None  # its label in reports; left out: the model's name
    harness: Literal["tools", "codex", "claude-code"] = "tools"  # what drives the model
    time_limit: Duration = "60m"  # on the agent's own clock, which stops during outages
    max_turns: Count | None = None  # left out: no cap
    temperature: Positive = 1.0  # of `local` and `vllm` sampling
    system_prompt: str | None = None  # a template file that replaces the built-in one
    task_prompt: str | None = None  # a template file that replaces the built-in one
    from_run: str | None = None  # a training run whose adapter the agent starts from
    from_step: Count | None = None  # that run's step; left out: its last
    adapter_folder: str | None = None  # `vllm`: a folder that the servers can read too

    @property
    def label(self) -> str:
        return self.name or self.model_name


class CodingAgentSettings(ModelSettings, frozen=True, kw_only=True):
    """The Codex CLI as the agent's tool."""

    budget_tokens: Count = 1_000_000  # output tokens for each rollout


class JudgeSettings(ModelSettings, frozen=True, kw_only=True):
    """Who scores the rollouts."""

    harness: Literal["tools", "codex", "single", "command"] = "tools"  # how the judge works
    prompt: Literal["rubric", "baseline"] = "rubric"  # `baseline`: one constant guide for all tasks
    draws: Whole = 3  # 0: collect rollouts now, judge later
    credit: Literal["turn", "uniform"] = "turn"  # `single` and `command` always give uniform credit
    time_limit: Duration = "10m"  # for each draw
    max_turns: Count | None = 200  # for each draw
    command: str | None = None  # `command`: a shell command whose last line of output is a score
    files: str | None = None  # `command`: a folder that it finds, read-only, at /home/agent/judge/files


class SandboxSettings(Table, frozen=True, kw_only=True):
    """Where commands run."""

    kind: Literal["auto", "local", "docker"] = "auto"  # `auto` picks what the machine has
    image: str = "replica-sandbox"  # for `docker`
    gpu: Literal["auto", "none", "mig"] | Count = "auto"  # or a number of whole GPUs
    reserved_gpus: tuple[int | str, ...] = ()  # indexes or UUIDs that are never leased
    network: Literal["public", "none"] = "public"  # `none` leaves only the gateway's model routes
    allow_hosts: tuple[str, ...] = ()  # private hosts or address ranges that the proxy may reach
    models: tuple[ModelSettings, ...] = ()  # hosted models that the agent's experiments may call
    budget_tokens: Count = 1_000_000  # output tokens of those models for each rollout
    hosted_tools: bool = False  # whether providers' web tools pass the gateway of a `public` sandbox
    memory: Size = "16GiB"  # for each sandbox
    cpus: Positive = 4  # for each sandbox
    processes: Count = 2048  # processes and threads in each sandbox
    disk: Size = "50GiB"  # the largest workspace
    snapshot_file: Size = "64MiB"  # a larger file is listed in the snapshot by its hash alone
    snapshot_total: Size = "2GiB"  # the most that one snapshot stores
    linger: Duration = "15m"  # how long a sandbox waits for an engine that has crashed
    mounts: dict[str, str] = {}  # read-only folders, as path inside = path outside


class TrainSettings(Table, frozen=True, kw_only=True):
    """GRPO. Without this table a run is an evaluation."""

    steps: Count = 659  # one for each batch
    tasks_per_step: Count = 10  # groups in a batch
    learning_rate: Amount = 6e-6  # of Adam, constant
    lora_rank: Count = 128  # on all the text model's linear projections
    lora_alpha: Positive | None = None  # left out: the rank
    max_staleness: Whole = 3  # how many steps rollouts may run ahead of the trainer
    updates_per_batch: Count = 1  # the clip acts only above 1
    clip_low: Amount = 0.15  # the ratio is clipped at 1 - this
    clip_high: Amount = 0.35  # and at 1 + this
    mask_low: Amount = 0.3  # IcePop drops tokens whose trainer-to-sampler ratio is below this
    mask_high: Amount = 4.0  # or above this
    kl_coefficient: Amount = 0.003  # towards the base model
    max_grad_norm: Positive = 1.0  # gradients are clipped to this norm
    eval_every: Count | None = None  # evaluate on the test split every so many steps
    eval_rollouts: Count | None = None  # for each test task; left out: `rollouts_per_task`
    stages: tuple[dict[str, Any], ...] = ()  # each has `from_step` and the settings that change there
    launcher: tuple[str, ...] = ()  # what starts the trainer's module, such as torchrun; left out: Python
    keep_states: Count = 2  # the newest optimiser states that are kept
    keep_every: Count = 50  # every such step keeps its adapter and optimiser state for good
    keep_workspace: Size = "2MiB"  # of each rollout's smallest files, kept beside its plot and write-up
    keep_spare: Size = "20GiB"  # other checkpoints, and other workspace files, are pruned past this much each
    tensorboard: bool = False  # mirror the steps' metrics to RUN/tensorboard


class ClusterSettings(Table, frozen=True, kw_only=True):
    """Rollout workers on a Ray cluster."""

    address: str  # of the cluster's head
    listen: str | None = None  # the address at which nodes reach the log; left out: this node's


class Settings(Table, frozen=True, kw_only=True):
    """Which tasks, and how many rollouts. Without `[rubric]`, the judge's model writes missing rubrics."""

    tasks: str = "tasks"  # a folder of task folders
    split: str | None = None  # left out: every task when evaluating, "train" when training
    only: tuple[str, ...] = ()  # task ids or patterns; left out: all
    limit: Count | None = None  # the most tasks; left out: all
    seed: int = 0  # of the schedule and of sampling
    rollouts_per_task: Count = 8  # the size of a group
    concurrency: Count | None = None  # rollouts in flight; left out: what the machine can hold
    max_cost_usd: Positive | None = None  # left out: no cap
    agent: AgentSettings = AgentSettings()
    coding_agent: CodingAgentSettings | None = None
    rubric: ModelSettings | None = None
    judge: JudgeSettings = JudgeSettings()
    sandbox: SandboxSettings = SandboxSettings()
    train: TrainSettings | None = None
    cluster: ClusterSettings | None = None
