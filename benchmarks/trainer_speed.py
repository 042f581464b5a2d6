"""One gradient step by Replica's trainer and by TRL's GRPOTrainer: same batch, weights, type and threads.

Needs the `trl` extra. Each side runs in a process of its own, so that its peak memory is its own.
"""

import argparse
import contextlib
import importlib.metadata
import importlib.util
import json
import multiprocessing
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import msgspec
import safetensors.torch
import torch

from events.conversation import Tokens
from events.settings import ModelSettings, TrainSettings
from projections.adapter import base_revision, default_dtype
from projections.batch import Trajectory
from projections.rewards import advantage

TRAIN = TrainSettings(lora_rank=16, max_grad_norm=1e9)  # clipping would hide a difference in scale
CUDA = torch.cuda.is_available()
AGREEMENT = {"float32": 1e-3, "bfloat16": 0.15}  # the largest relative error between the two gradients


class Shape(NamedTuple):
    shared: int
    own: tuple[int, ...]
    sampled: float
    turns: int
    micro_batches: tuple[int, ...]  # those that TRL tries on a CPU; on a GPU it tries all


def spaced(first: int, last: int, count: int) -> tuple[int, ...]:
    return tuple(round(first + (last - first) * index / (count - 1)) for index in range(count))


SHAPES = {
    "agent": Shape(600, spaced(200, 1200, 8), 0.35, 4, (1,)),
    "short": Shape(0, (300,) * 4, 0.9, 1, (1, 4)),
    "long": Shape(0, spaced(2000, 4000, 4), 0.25, 20, (1,)),
}


class Job(NamedTuple):
    model: str
    dtype: str
    threads: int
    batch: list[Trajectory]
    folder: Path  # holds the adapter that both start from, and each side's gradient


def make_batch(shape: Shape, scale: float) -> list[Trajectory]:
    """A rollout's own tokens are tool results and replies by turns, and a reply is last."""
    rng = random.Random(0)

    def ids(count: float) -> tuple[int, ...]:
        return tuple(rng.choices(range(100, 4000), k=round(count * scale)))

    prompt, rewards, batch = ids(shape.shared), [rng.random() for _ in shape.own], []
    for index, own in enumerate(shape.own):
        result = own * (1 - shape.sampled) / (shape.turns - bool(prompt))
        reads = [prompt or ids(result), *(ids(result) for _ in range(shape.turns - 1))]
        turns = tuple(Tokens(read, ids(own * shape.sampled / shape.turns), (), 0) for read in reads)
        lead = advantage(rewards[index], rewards[:index] + rewards[index + 1 :]) or 0.0
        batch.append(Trajectory(str(index), "group", turns, lead, (1.0,) * len(turns)))
    return batch


def now() -> float:
    """On one CPU thread this is the process's CPU time, which other programs disturb less."""
    if CUDA:
        torch.cuda.synchronize()
    return time.perf_counter() if CUDA or torch.get_num_threads() > 1 else time.process_time()


def measured(seconds: float) -> dict[str, float]:
    peak = (
        torch.cuda.max_memory_allocated()
        if CUDA
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    )
    return {"seconds": round(seconds, 2), "peak_gib": round(peak / 2**30, 2)}


def time_ours(job: Job) -> dict[str, float]:
    from trainer.head import score
    from trainer.layout import row_of
    from trainer.network import Blueprint
    from trainer.sharding import Ranks
    from trainer.step import Learner

    torch.set_num_threads(job.threads)
    revision = base_revision(ModelSettings(model=f"local/{job.model}"))
    blueprint = Blueprint(model=job.model, revision=revision, dtype=job.dtype, rank=16, alpha=16.0, seed=0)
    learner = Learner(blueprint, Ranks())
    network = learner.network
    torch.manual_seed(0)

    def on_policy(rollout: Trajectory) -> Trajectory:
        """With the sampler's log-probabilities equal to the trainer's, the two losses are the same."""
        row = row_of(rollout)
        targets = torch.tensor(row.targets, device=network.device)
        values = iter(
            score(network.hidden(row.ids)[row.places], network.head.weight, targets, 1.0)[0].tolist()
        )
        turns = [
            Tokens(t.prompt, t.sampled, tuple(next(values) for _ in t.sampled), 0) for t in rollout.turns
        ]
        return msgspec.structs.replace(rollout, turns=tuple(turns))

    with torch.no_grad():
        for name, weight in learner.adapter.items():
            if ".lora_B." in name:  # as in mid-run: a zero adapter would spare us the base model's pass
                weight.normal_(std=0.005)
        safetensors.torch.save_file(learner.adapter, job.folder / "adapter")
        batch = [on_policy(rollout) for rollout in job.batch]
    if CUDA:
        learner.backward(learner.gradient(batch, TRAIN, 1.0))  # a warm-up
    began = now()
    learner.step(batch, TRAIN, 1.0)
    result = measured(now() - began)
    safetensors.torch.save_file({name: w.grad for name, w in learner.adapter.items()}, job.folder / "ours")
    return result


def time_trl(job: Job, micro_batch: int) -> dict[str, float]:
    import datasets
    import peft
    import transformers
    import trl

    torch.set_num_threads(job.threads)
    batch, size, result = job.batch, len(job.batch), {}

    def own_part(rollout: Trajectory) -> list[tuple[int, int]]:
        marked = [
            (token, mark)
            for t in rollout.turns
            for mark, ids in enumerate((t.prompt, t.sampled))
            for token in ids
        ]
        return marked[len(rollout.turns[0].prompt) :]

    def roll_out(*_: object) -> dict[str, object]:
        return {
            "prompt_ids": [list(rollout.turns[0].prompt) for rollout in batch],
            "completion_ids": [[token for token, _ in own_part(rollout)] for rollout in batch],
            "env_mask": [[mark for _, mark in own_part(rollout)] for rollout in batch],
            "logprobs": None,
        }

    def reward(**_: object) -> list[float]:
        """TRL subtracts the mean, which for leave-one-out advantages is 0."""
        return [rollout.advantage for rollout in batch]

    class Watch(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            with torch.no_grad():
                for name, tensor in safetensors.torch.load_file(job.folder / "adapter").items():
                    weights[name].copy_(tensor)
            self.began = now()

        def on_optimizer_step(self, *_: object, **__: object) -> None:
            result.update(measured(now() - self.began))
            safetensors.torch.save_file({name: w.grad for name, w in weights.items()}, job.folder / "trl")

    config = trl.GRPOConfig(
        output_dir=str(job.folder / "out"),
        model_init_kwargs={"dtype": job.dtype},
        use_cpu=not CUDA,
        bf16=job.dtype == "bfloat16",
        activation_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=size // micro_batch,
        num_generations=size,
        max_completion_length=None,
        max_steps=2 if CUDA else 1,  # the first is then a warm-up
        loss_type="dapo",
        scale_rewards="none",
        beta=TRAIN.kl_coefficient,
        use_bias_correction_kl=False,
        learning_rate=TRAIN.learning_rate,
        max_grad_norm=TRAIN.max_grad_norm,
        report_to="none",
        save_strategy="no",
        logging_strategy="no",
    )
    trainer = trl.GRPOTrainer(
        job.model,
        reward,
        config,
        train_dataset=datasets.Dataset.from_dict({"prompt": ["unused"] * 2}),
        peft_config=peft.LoraConfig(r=16, lora_alpha=16, target_modules="all-linear"),
        rollout_func=roll_out,
        callbacks=[Watch()],
    )
    weights = {n.replace(".default", ""): w for n, w in trainer.model.named_parameters() if w.requires_grad}
    with contextlib.redirect_stdout(sys.stderr):
        trainer.train()
    return result | {"micro_batch": micro_batch}


def apart(side, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(side, *args).result()


def compare(shape: Shape, args: argparse.Namespace) -> dict[str, object]:
    every = [size for size in (1, 2, 4, 8) if size <= len(shape.own)]
    with tempfile.TemporaryDirectory() as name:
        job = Job(args.model, args.dtype, args.threads, make_batch(shape, args.scale), Path(name))
        ours = apart(time_ours, job)
        tries = [
            apart(time_trl, job, n) for n in args.micro_batches or (every if CUDA else shape.micro_batches)
        ]
        mine, theirs = (
            torch.cat(
                [grad.flatten().double() for _, grad in sorted(safetensors.torch.load_file(path).items())]
            )
            for path in (job.folder / "ours", job.folder / "trl")
        )
    error = float((mine - theirs).norm() / theirs.norm())
    best = min(tries, key=lambda result: result["seconds"])
    return {"replica": ours, "trl": best, "trl_tries": tries, "gradient_error": float(f"{error:.2g}")}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--scale", type=float, default=1.0, help="of every length, for a quick look")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--micro-batches", type=int, nargs="+", help="for TRL; its fastest counts")
    parser.add_argument(
        "--dtype",
        choices=AGREEMENT,
        default=default_dtype(cuda=CUDA),
        help="of both sides; left out: bfloat16, or float32 on a CPU without bf16, where that is TRL's best",
    )
    args = parser.parse_args()
    if importlib.util.find_spec("trl") is None:
        parser.error('TRL is not installed. In the checkout: pip install ".[trl]"')
    shapes = {}
    for name in args.shapes:
        shapes[name] = compare(SHAPES[name], args)
        print(name, json.dumps(shapes[name]), file=sys.stderr)
    ratios = {name: round(s["trl"]["seconds"] / s["replica"]["seconds"], 2) for name, s in shapes.items()}
    agree = all(shape["gradient_error"] <= AGREEMENT[args.dtype] for shape in shapes.values())
    report = {
        "ratios": ratios,
        "gradients_agree": agree,
        "shapes": shapes,
        "device": torch.cuda.get_device_name() if CUDA else "cpu",
        **{key: getattr(args, key) for key in ("model", "dtype", "threads", "scale")},
        "versions": {name: importlib.metadata.version(name) for name in ("torch", "transformers", "trl")},
    }
    print(json.dumps(report) if args.json else "\n".join(f"{n}: {r}× TRL's speed" for n, r in ratios.items()))
    if not agree:
        print("The gradients differ, so these ratios compare unlike work.", file=sys.stderr)
    return 0 if agree else 1


if __name__ == "__main__":
    sys.exit(main())
