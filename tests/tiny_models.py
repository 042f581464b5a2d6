"""Tiny random models, saved as the real ones are, with a real byte-level tokenizer and a chat template."""

from pathlib import Path

CORPUS = """You are a researcher. Draw the plot that the caption describes, and save it as plot.png.
import matplotlib.pyplot as plt
plt.plot([1, 2, 3]); plt.savefig("plot.png")
```python
print("the error falls")
```
<function=shell><parameter=command>echo hello</parameter></function> system user assistant tool"""
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
QWEN_TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


def _tokenizer(folder, template, tags=()):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=384 - len(tags), special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([CORPUS], trainer)
    bpe.add_tokens(list(tags))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=SPECIAL[2], pad_token=SPECIAL[0])
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return tokenizer


def _template(name):
    return (Path(__file__).parent / "trainer" / f"{name}.jinja").read_text()


def _shape(tokenizer):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 32,
        "max_position_embeddings": 32768,
        "initializer_range": 0.1,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }


def _save(kind, config, folder, seed):
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(seed)
        kind(config).save_pretrained(folder)
    return folder


def save_llama(folder, seed=0, template=None, **config):
    """Like SmolLM2: tied embeddings, and a template that ignores tools."""
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = _shape(_tokenizer(folder, template or _template("plain")))
    shape |= {"num_hidden_layers": 2, "tie_word_embeddings": True}
    return _save(LlamaForCausalLM, LlamaConfig(**shape | config), folder, seed)


def save_hybrid(folder, seed=0, template=None, **config):
    """Like Qwen3.6: gated delta-net and attention layers, beside a vision tower in one checkpoint."""
    import torch
    from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration

    text = _shape(_tokenizer(folder, template or _template("tools"), QWEN_TAGS)) | {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_key_head_dim": 32,
        "linear_value_head_dim": 32,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10000.0,
            "partial_rotary_factor": 0.25,
            "mrope_section": [2, 1, 1],
            "mrope_interleaved": True,
        },
    }
    text |= config
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 1}
    vision |= {"out_hidden_size": text["hidden_size"], "num_position_embeddings": 16}

    def with_long_memory(config):
        """As initialised, the recurrent state fades within a token, which would hide any leak of it."""
        model = Qwen3_5ForConditionalGeneration(config)
        for name, weight in model.named_parameters():
            if name.endswith("A_log"):
                torch.nn.init.constant_(weight, -4.0)
        return model

    return _save(with_long_memory, Qwen3_5Config(text_config=text, vision_config=vision), folder, seed)
