"""Made-up batches, and the plainest way to learn from one: peft, whole sequences and all the logits."""

import random

import torch
from peft import PeftModel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from events.conversation import Tokens
from events.settings import TrainSettings
from projections.adapter import read_info, write_peft_folder
from projections.batch import Trajectory
from trainer.checkpoint import to_bytes
from trainer.loss import Sampled, token_sums
from trainer.network import Blueprint
from trainer.sharding import Ranks
from trainer.step import Learner

TRAIN = TrainSettings(lora_rank=4, lora_alpha=8, learning_rate=1e-2, kl_coefficient=0.1)


def make_turns(rng, prompt, count=2, version=0):
    """Random ids, which no tokenizer would give for their own text."""

    def turn(before):
        sampled = tuple(rng.choices(range(3, 300), k=rng.randint(1, 12)))
        return Tokens(tuple(before), sampled, tuple(rng.uniform(-7, -5.5) for _ in sampled), version)

    return (turn(prompt), *(turn(rng.choices(range(300), k=rng.randint(1, 40))) for _ in range(count - 1)))


def make_batch(seed=0, sizes=(3, 2), prompt_tokens=70):
    rng, batch = random.Random(seed), []
    for group, size in enumerate(sizes):
        prompt = rng.choices(range(300), k=prompt_tokens)
        for index in range(size):
            turns = make_turns(rng, prompt, index + 1)
            weights = tuple(rng.uniform(0, 2) for _ in turns)
            batch.append(Trajectory(f"{group}.{index}", str(group), turns, rng.uniform(-1, 1), weights))
    return batch


def on_cpu():
    ranks = Ranks()
    ranks.device = torch.device("cpu")
    return ranks


def make_learner(model, dtype="float32", ranks=None, trained=True, rank=4):
    blueprint = Blueprint(model=str(model), revision="sha256:", dtype=dtype, rank=rank, alpha=8.0, seed=0)
    learner = Learner(blueprint, ranks or on_cpu())
    generator = torch.Generator().manual_seed(1)
    for name, weight in learner.adapter.items():
        if trained and ".lora_B." in name:
            weight.detach().copy_(0.05 * torch.randn(weight.shape, generator=generator))
    return learner


def flat_gradient(learner, batch, temperature=1.0):
    means = learner.backward(learner.gradient(batch, TRAIN, temperature))
    return torch.cat([weight.grad.flatten().cpu() for weight in learner.adapter.values()]), means


def load_peft(blob, folder):
    write_peft_folder(blob, folder)
    base = read_info(blob).model
    multimodal = hasattr(AutoConfig.from_pretrained(base), "vision_config")
    kind = AutoModelForImageTextToText if multimodal else AutoModelForCausalLM
    return PeftModel.from_pretrained(kind.from_pretrained(base), folder, is_trainable=True)


def peft_model(learner, folder):
    (folder / "blob").write_bytes(to_bytes(learner.adapter, learner.network.info))
    return load_peft(folder / "blob", folder / "peft")


def plain_logprobs(model, ids, temperature=1.0):
    """Of each id after the first, and the entropy there."""
    every = (model(input_ids=torch.tensor([ids]), use_cache=False).logits[0, :-1] / temperature).log_softmax(
        -1
    )
    return every[range(len(ids) - 1), ids[1:]], -(every.exp() * every).sum(-1)


def plain_gradient(model, batch, temperature=1.0):
    parts, entropies = [], []
    for rollout in batch:
        ids = [i for turn in rollout.turns for i in turn.prompt + turn.sampled]
        sampled = torch.tensor(
            [s for t in rollout.turns for s in [False] * len(t.prompt) + [True] * len(t.sampled)]
        )[1:]
        current, entropy = (values[sampled] for values in plain_logprobs(model, ids, temperature))
        with torch.no_grad(), model.disable_adapter():
            base = plain_logprobs(model, ids, temperature)[0][sampled]
        pairs = zip(rollout.turns, rollout.weights, strict=True)
        advantage = torch.tensor([rollout.advantage * weight for turn, weight in pairs for _ in turn.sampled])
        sampler = torch.tensor([value for turn in rollout.turns for value in turn.logprobs])
        parts.append((advantage, sampler, current.detach(), current, base))
        entropies.append(entropy)
    tokens = Sampled(*map(torch.cat, zip(*parts, strict=True)))
    means = [
        total / len(tokens.current) for total in (*token_sums(tokens, TRAIN), torch.cat(entropies).sum())
    ]
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.cat([grad.flatten() for grad in torch.autograd.grad(means[0], weights)]), [
        m.item() for m in means
    ]


def error(ours, theirs):
    return float((ours - theirs).norm() / theirs.norm())
