import pytest
import torch
import transformers
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode

from events.conversation import Tokens
from events.errors import BadInput
from projections.batch import Trajectory
from tests.trainer.batches import error, flat_gradient, make_batch, make_learner, peft_model, plain_gradient
from trainer import attention, block, head, layout
from trainer.network import Network, choose_saving

SMALL = {"vocab_size": 300, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.1}


def assert_plain(learner, batch, folder, temperature=1.0):
    ours, our_means = flat_gradient(learner, batch, temperature)
    theirs, their_means = plain_gradient(peft_model(learner, folder), batch, temperature)
    assert error(ours, theirs) < 1e-4
    assert our_means == pytest.approx(their_means, rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("temperature", [1.0, 0.7])
def test_the_gradient_and_the_metrics_are_those_of_plain_peft(model, tmp_path, temperature):
    """Plain peft takes each rollout alone, so this also shows that no state passes between rollouts."""
    batch = make_batch()
    assert [family.shared for family in layout.families(layout.rows_of(batch))] == [69, 69]
    assert_plain(make_learner(model), batch, tmp_path, temperature)


def test_a_zero_adapter_is_its_own_base_model(llama, tmp_path):
    assert_plain(make_learner(llama, trained=False), make_batch(), tmp_path)


def test_one_token_after_a_shared_prompt_and_empty_turns_are_right(model, tmp_path):
    prompt, silent = tuple(range(40)), Tokens((7, 8), (), (), 0)
    turns = [(Tokens(prompt, (token,), (-6.0,), 0), silent) for token in (5, 6)]
    turns.append((replace(silent, prompt=prompt),))
    batch = [Trajectory(str(i), "g", t, i - 0.5, (1.0,) * len(t)) for i, t in enumerate(turns)]
    assert_plain(make_learner(model), batch, tmp_path)


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3"])
def test_each_other_family_gets_the_plain_gradient(family, tmp_path):
    config = transformers.AutoConfig.for_model(family, sliding_window=None, **SMALL)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "model")
    assert_plain(make_learner(tmp_path / "model"), make_batch(sizes=(2,)), tmp_path)


@pytest.mark.parametrize("family", ["gemma2", "mistral"])
def test_a_model_with_other_attention_or_logits_is_refused(family, tmp_path):
    transformers.AutoConfig.for_model(family, sliding_window=16, **SMALL).save_pretrained(tmp_path)
    with pytest.raises(BadInput, match=f"a {family} model"):
        make_learner(tmp_path)


def test_the_logged_ids_are_trained_on_even_where_the_tokenizer_would_split_otherwise(llama, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(llama)
    letters = tuple(tokenizer.convert_tokens_to_ids(list("plot")))
    assert tokenizer.encode(tokenizer.decode(letters)) != list(letters)
    batch = [Trajectory("r", "g", (Tokens((9,), letters, (-6.0,) * 4, 0),), 1.0, (1.0,))]
    assert layout.rows_of(batch)[0].targets == list(letters)
    assert_plain(make_learner(llama), batch, tmp_path)


@pytest.mark.parametrize("saving", ["recompute", "offload"])
def test_saving_memory_changes_no_bit_of_the_gradient(model, monkeypatch, saving):
    learner, batch = make_learner(model), make_batch()
    monkeypatch.setattr(block, "SEGMENT", 37)
    kept, _ = flat_gradient(learner, batch)
    monkeypatch.setattr(Network, "saving", lambda *_: saving)
    assert torch.equal(flat_gradient(learner, batch)[0], kept)


def test_recomputing_holds_only_each_layers_input(model, monkeypatch):
    def held(saving):
        monkeypatch.setattr(Network, "saving", lambda *_: saving)
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
            network.hidden([5] * 200)
        return sum(sizes) / (200 * 64)

    network = make_learner(model).network
    layers, last_norm = network.config.num_hidden_layers, 4
    assert held("offload") < last_norm
    assert held("recompute") == pytest.approx(held("offload") + layers)
    assert held("keep") > 10 * layers


def test_the_papers_model_offloads_only_its_long_rollouts():
    config = transformers.Qwen3_5TextConfig(hidden_size=5120, intermediate_size=17408, num_hidden_layers=64)
    savings = [choose_saving(config, 2, tokens, 141 * 10**9) for tokens in (800, 30_000, 131_072)]
    assert savings == ["keep", "recompute", "offload"]


def test_how_the_work_is_split_does_not_change_the_loss(model, monkeypatch):
    learner, batch = make_learner(model), make_batch()
    whole, means = flat_gradient(learner, batch)
    monkeypatch.setattr(layout, "SHORTEST_SHARED", 10**9)
    monkeypatch.setattr(attention, "BAND", 7)
    monkeypatch.setattr(block, "SEGMENT", 37)
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 1000)
    split, split_means = flat_gradient(learner, batch[::-1])
    assert error(split, whole) < 1e-4
    assert split_means == pytest.approx(means, rel=1e-4)


def test_no_tensor_holds_a_sequences_logits(llama, monkeypatch):
    class Shapes(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            out = operation(*args, **kwargs or {})
            if isinstance(out, torch.Tensor) and out.ndim > 1 and out.shape[-1] == vocabulary:
                rows.add(out.numel() // vocabulary)
            return out

    learner, rows = make_learner(llama), set()
    vocabulary, width = learner.network.head.weight.shape
    monkeypatch.setitem(head.CHUNK_LOGITS, "cpu", 10 * vocabulary)
    with Shapes():
        flat_gradient(
            learner, [Trajectory("r", "g", (Tokens((1,) * 50, (9,) * 100, (-6.0,) * 100, 0),), 1, (1,))]
        )
    assert rows - {width} == {10}


def test_bf16_weights_give_nearly_the_same_fp32_gradient(model):
    half, _ = flat_gradient(make_learner(model, "bfloat16"), make_batch())
    assert half.dtype == torch.float32
    assert 0 < error(half, flat_gradient(make_learner(model), make_batch())[0]) < 0.3


@pytest.mark.filterwarnings("ignore:.*torch.nn.attention.bias")
@pytest.mark.parametrize("queries", [1, 70, 150])
def test_the_gpus_attention_and_the_cpus_agree(queries):
    inputs = [
        torch.randn(1, heads, n, 8, requires_grad=True) for heads, n in ((6, queries), (2, 150), (2, 150))
    ]
    outs = [kind(*inputs, 0.3) for kind in (attention.fused, attention.banded)]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), inputs) for out in outs), atol=1e-4, rtol=1e-4
    )
