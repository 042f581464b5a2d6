"""What `local` and `vllm` are both held to, against transformers and peft as the reference."""

import anyio
import msgspec
import pytest

from engine.models.seam import Policy
from events.conversation import Message
from projections.adapter import write_peft_folder
from tests.engine.models.conformance import OPENING, Conformance


def make_adapter(model, blob, seed):
    """A large random adapter in the trainer's own format."""
    import torch

    from trainer.checkpoint import to_bytes
    from trainer.network import Blueprint, Network

    plan = Blueprint(model=str(model), revision="sha256:", dtype="float32", rank=4, alpha=8, seed=seed)
    network, generator = Network(plan, torch.device("cpu")), torch.Generator().manual_seed(seed)
    tensors = {
        name: torch.randn(old.shape, generator=generator) / 12 for name, old in network.adapter.items()
    }
    blob.write_bytes(to_bytes(tensors, network.info))
    return blob


def reference(model, tokens, blob=None, temperature=1.0):
    """The log-probabilities of a first turn's sampled ids, and each id's rank, in one plain pass."""
    import peft
    import torch
    import transformers

    (kind,) = transformers.AutoConfig.from_pretrained(model).architectures
    network = getattr(transformers, kind).from_pretrained(model)
    if blob:
        write_peft_folder(blob, blob.with_suffix(".peft"))
        network = peft.PeftModel.from_pretrained(network, blob.with_suffix(".peft"))
    with torch.no_grad():
        logits = network(input_ids=torch.tensor([tokens.prompt + tokens.sampled])).logits[0]
    logprobs = torch.log_softmax(logits[len(tokens.prompt) - 1 : -1] / temperature, -1)
    chosen = logprobs.gather(1, torch.tensor(tokens.sampled)[:, None])
    return chosen[:, 0].tolist(), (logprobs > chosen).sum(1).tolist()


def with_narrow_defaults(model):
    """As many real checkpoints come."""
    defaults = {"do_sample": True, "temperature": 0.3, "top_k": 3, "top_p": 0.5, "repetition_penalty": 1.5}
    (model / "generation_config.json").write_bytes(msgspec.json.encode(defaults))
    return model


class PolicyConformance(Conformance):
    """Its `subject` serves a folder made by `with_narrow_defaults`."""

    tolerance = 1e-3

    async def tokens(self, subject, **more):
        return (await subject.reply(tools=(), **more)).message.tokens

    def follows(self, subject, tokens, blob=None, temperature=1.0):
        wanted, _ = reference(subject.settings.model_name, tokens, blob, temperature)
        return list(tokens.logprobs) == pytest.approx(wanted, abs=self.tolerance)

    @pytest.mark.parametrize("temperature", [1.0, 0.6])
    async def test_logprobs_are_those_of_the_whole_distribution_at_the_temperature(
        self, subject, temperature
    ):
        tokens = await self.tokens(subject, temperature=temperature, max_tokens=40)
        assert self.follows(subject, tokens, None, temperature)
        assert max(reference(subject.settings.model_name, tokens)[1]) > 50

    async def test_a_seed_gives_the_same_reply_in_any_company(self, subject):
        alone, together = await self.tokens(subject, seed=1), {}

        async def one(seed, messages, length):
            together[seed] = await self.tokens(subject, seed=seed, messages=messages, max_tokens=length)

        async with anyio.create_task_group() as group:
            for job in (
                (0, OPENING, 3),
                (1, OPENING, 16),
                (2, OPENING, 16),
                (3, [Message("user", "ab " * 40)], 9),
            ):
                group.start_soon(one, *job)
        assert together[1].sampled == alone.sampled != together[2].sampled
        assert all(self.follows(subject, tokens) for tokens in together.values())

    async def test_the_latest_a_kept_adapter_and_the_base_model_are_served_side_by_side(
        self, subject, tmp_path
    ):
        policy, got = subject.caller.model, {}
        assert isinstance(policy, Policy)
        old, new = (make_adapter(subject.settings.model_name, tmp_path / f"{n}", n) for n in (1, 2))

        async def one(weights):
            got[weights] = await self.tokens(subject, weights=weights)

        await policy.serve(1, old)
        assert self.follows(subject, await self.tokens(subject, weights="latest"), old)
        async with policy.keep(1, old):
            await policy.serve(2, new)
            async with anyio.create_task_group() as group:
                for weights in ("base", 1, "latest"):
                    group.start_soon(one, weights)
        for weights, version, blob in (("base", 0, None), (1, 1, old), ("latest", 2, new)):
            assert got[weights].version == version
            assert self.follows(subject, got[weights], blob)
        assert not self.follows(subject, got["latest"]) and not self.follows(subject, got["latest"], old)

    async def test_other_weights_under_the_same_version_meet_no_stale_cache(self, subject, tmp_path):
        messages = [Message("user", "A prompt that fills several blocks of a prefix cache. " * 8)]
        for seed in (1, 2):
            blob = make_adapter(subject.settings.model_name, tmp_path / f"{seed}", seed)
            await subject.caller.model.serve(1, blob)
            assert self.follows(
                subject, await self.tokens(subject, messages=messages, weights="latest"), blob
            )
