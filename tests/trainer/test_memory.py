"""The figures of docs/trainer.md, from the real code on tensors that have shapes and no data."""

import weakref

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AttentionInterface, Qwen3_5TextConfig
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5DecoderLayer

from trainer import block, precision
from trainer.lora import LoraLinear

QWEN_27B = {"hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64}
QWEN_27B |= {"num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48}
TOKENS = 512


class Peak(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        out = operation(*args, **kwargs or {})
        given = {id(t.untyped_storage()) for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)}
        for storage in (t.untyped_storage() for t in tree_leaves(out) if isinstance(t, torch.Tensor)):
            if id(storage) not in given:
                self.live[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, id(storage), None)
        self.most = max(self.most, sum(self.live.values()))
        return out


def flash(module, query, key, value, *_, **__):
    """Keeps what the GPU's kernel keeps."""
    key, value = (tensor.repeat_interleave(module.num_key_value_groups, dim=1) for tensor in (key, value))
    return torch.ops.aten._scaled_dot_product_flash_attention(query, key, value, is_causal=True)[0].transpose(
        1, 2
    ), None


@pytest.mark.parametrize(("index", "gigabytes"), [(0, 16.4), (3, 54.7)], ids=["delta-net", "attention"])
def test_one_layer_of_the_27b_at_128k_tokens_peaks_where_the_docs_say(monkeypatch, index, gigabytes):
    monkeypatch.setattr(precision, "_CPU_HAS_BF16", True)
    AttentionInterface.register("shapes", flash)
    with torch.device("meta"):
        layer = Qwen3_5DecoderLayer(Qwen3_5TextConfig(**QWEN_27B, attn_implementation="shapes"), index)
        layer.bfloat16().requires_grad_(False)
        for name, module in list(layer.named_modules()):
            if isinstance(module, nn.Linear):
                layer.set_submodule(name, LoraLinear(module, 128, 1.0, torch.Generator()))

    segments = 131_072 // block.SEGMENT

    def peak(tokens):
        layer.zero_grad()
        monkeypatch.setattr(block, "SEGMENT", tokens // segments)
        with Peak() as watch:
            hidden = torch.empty(1, tokens, 5120, dtype=torch.bfloat16, device="meta", requires_grad=True)
            angles = hidden.new_empty(1, tokens, 64)
            out = block.Block(layer, 0)(hidden, (angles, angles), this_pass=block.Pass("recompute"))
            out.backward(torch.empty_like(out))
        return watch.most

    small, large = peak(TOKENS), peak(2 * TOKENS)
    assert (large - small) / TOKENS * 131_072 / 1e9 == pytest.approx(gigabytes, rel=0.05)
