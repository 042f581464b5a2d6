"""The base model's text half, with an adapter on each linear projection of its layers."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor, nn

from events.errors import BadInput
from projections.adapter import AdapterInfo, hub_revision, tensor_name
from trainer.attention import attend
from trainer.block import Block, Pass, Saving, State
from trainer.lora import LoraLinear

# Their layers carry nothing along a sequence but what `Block` carries, and their logits are not rescaled.
FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_5_text")


class Blueprint(msgspec.Struct, frozen=True, kw_only=True):
    """All that decides version 0."""

    model: str
    revision: str
    dtype: str
    rank: int
    alpha: float
    seed: int


def pretrained(kind: Any, blueprint: Blueprint, **options: Any) -> Any:
    """`kind` is one of transformers' Auto classes. No code that comes with a model is run, or asked about."""
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    name, revision = blueprint.model, hub_revision(blueprint.revision)
    try:
        return kind.from_pretrained(name, revision=revision, trust_remote_code=False, **options)
    except (OSError, ValueError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:300]
        raise BadInput(
            f"The trainer cannot load {name}. Check that its files are in reach ({reason})"
        ) from None


class Network:
    def __init__(self, blueprint: Blueprint, device: torch.device) -> None:
        """The weights stay on the CPU until `Ranks.place` moves them."""
        name, whole = blueprint.model, pretrained(transformers.AutoConfig, blueprint)
        text = whole.get_text_config()
        if text.model_type not in FAMILIES or getattr(text, "sliding_window", None):
            raise BadInput(
                f"The trainer cannot train {name}, a {text.model_type} model. Set `agent.model` to one of "
                f"these kinds, with no sliding window: {', '.join(FAMILIES)}."
            )
        transformers.AttentionInterface.register("replica", attend)
        dtype = getattr(torch, blueprint.dtype)
        model = pretrained(
            transformers.AutoModelForCausalLM, blueprint, dtype=dtype, attn_implementation="replica"
        )
        self.blueprint, self.device, self.config = blueprint, device, model.config
        self.head: nn.Linear = model.eval().requires_grad_(False).get_output_embeddings()
        self.body = model.base_model
        self._adapted: list[LoraLinear] = []
        self.adapter: dict[str, nn.Parameter] = {}  # by their names in an adapter's file
        self._adapt(model, multimodal=text is not whole)
        self.body.layers = nn.ModuleList(Block(layer, index) for index, layer in enumerate(self.body.layers))

    def _adapt(self, model: nn.Module, *, multimodal: bool) -> None:
        blueprint = self.blueprint
        generator = torch.Generator().manual_seed(blueprint.seed % 2**63)
        inside = set(self.body.layers.modules())
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear) and module in inside:
                adapted = LoraLinear(module, blueprint.rank, blueprint.alpha / blueprint.rank, generator)
                model.set_submodule(name, adapted)
                self._adapted.append(adapted)
                self.adapter[tensor_name(name, "A", multimodal=multimodal)] = adapted.down
                self.adapter[tensor_name(name, "B", multimodal=multimodal)] = adapted.up

    @property
    def info(self) -> AdapterInfo:
        plan, targets = self.blueprint, sorted({name.split(".")[-3] for name in self.adapter})
        return AdapterInfo(
            model=plan.model, revision=plan.revision, rank=plan.rank, alpha=plan.alpha, targets=tuple(targets)
        )

    @contextlib.contextmanager
    def base_model(self) -> Iterator[None]:
        for module in self._adapted:
            module.enabled = False
        try:
            with torch.no_grad():
                yield
        finally:
            for module in self._adapted:
                module.enabled = True

    def hidden(
        self,
        ids: Sequence[int],
        start: int = 0,
        before: list[State] | None = None,
        after: list[State] | None = None,
    ) -> Tensor:
        """The last hidden states, [tokens, width], of ids that follow `start` tokens. See `Pass`."""
        end = start + len(ids)
        output = self.body(
            input_ids=torch.tensor([ids], device=self.device),
            position_ids=torch.arange(start, end, device=self.device)[None],
            use_cache=False,
            this_pass=Pass(self.saving(end), before, after),
        )
        hidden: Tensor = output.last_hidden_state[0]
        return hidden

    def saving(self, tokens: int) -> Saving:
        """The fastest way to hold a sequence's activations within a third of the device's memory."""
        if self.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self.device).total_memory
        else:
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return choose_saving(self.config, self.head.weight.element_size(), tokens, memory)


def choose_saving(config: transformers.PreTrainedConfig, itemsize: int, tokens: int, memory: int) -> Saving:
    layer_tokens = tokens * config.num_hidden_layers
    delta_width = getattr(config, "linear_num_value_heads", 0) * getattr(config, "linear_value_head_dim", 0)
    kept = itemsize * (16 * config.hidden_size + 4 * config.intermediate_size) + 96 * delta_width
    if layer_tokens * kept < memory / 3:
        return "keep"
    return "recompute" if layer_tokens * itemsize * config.hidden_size < memory / 6 else "offload"
