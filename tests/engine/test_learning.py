"""Training with the real sampler, sandboxes, judge and trainer."""

import importlib.util
import io
import itertools
import json

import pytest

from engine.tasks import read_tasks
from tests.lab import ROOT
from tests.tiny_models import save_hybrid, save_llama

CONFIG = """
rollouts_per_task = 8
sandbox = { kind = "local", network = "none", gpu = "none" }
judge = { harness = "command", command = "sh ../judge/files/check.sh", files = "check", draws = 1 }
train = { steps = 3, tasks_per_step = 2, lora_rank = 8, learning_rate = 0.02, max_staleness = 1 }

[agent]
model = "local/model"
system_prompt = "prompt.md"
task_prompt = "prompt.md"
dtype = "float32"
max_turns = 1
turn_tokens = 8
"""
LEARN = ROOT / "examples/learn"


@pytest.fixture
def lab(lab):
    lab.config.write_text(CONFIG)
    (lab.folder / "prompt.md").write_text("{{ caption }}")
    (lab.folder / "check").mkdir()
    (lab.folder / "check/check.sh").write_text("echo 0.$(shuf -i 1000-9999 -n 1)")
    return lab


def test_a_tiny_model_learns_to_write_one_letter_and_stop(lab):
    save_speller(lab.folder / "model")
    (lab.folder / "check/check.sh").write_text("grep -qx a main.py && echo 1 || echo 0")
    lab.run("train.steps=14", "train.learning_rate=0.005", "agent.turn_tokens=4")
    rewards = lab.column("SELECT avg(reward) FROM rollouts GROUP BY step ORDER BY step")
    assert sum(rewards[:2]) / 2 <= 0.4 and sum(rewards[-2:]) / 2 >= 0.8, rewards


def save_speller(folder):
    """A random model whose few tokens are two letters and two ends, so that chance finds a reward."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    shape = {"vocab_size": 4, "hidden_size": 256, "num_hidden_layers": 1, "initializer_range": 0.02}
    save_llama(folder, **shape, eos_token_id=0, pad_token_id=None, tie_word_embeddings=False)
    letters = Tokenizer(models.BPE({"<|im_end|>": 0, "```": 1, "a": 2, "b": 3}, []))
    letters.decoder = decoders.Fuse()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=letters, eos_token="<|im_end|>")
    tokenizer.chat_template = "{% for message in messages %}{{ message.content }}<|im_end|>{% endfor %}"
    tokenizer.save_pretrained(folder)


def test_a_resumed_run_of_the_hybrid_model_goes_on_from_its_optimisers_state(lab):
    save_hybrid(lab.folder / "model")
    lab.run("train.steps=1", "rollouts_per_task=2")
    lab.run("train.max_staleness=0", "rollouts_per_task=2")
    steps = lab.sql(
        "SELECT count(DISTINCT adapter_hash), max(js_divergence) < 1e-8, max(kl) > 0.01 FROM steps"
    )
    assert steps == [(3, True, True)]  # the sampler follows adapters that are far from the base model
    assert "identical adapter: 3" in lab.cli("audit", lab.out, "--retrain").stdout


@pytest.fixture(scope="module")
def is_right():
    spec = importlib.util.spec_from_file_location("check", LEARN / "check/check.py")
    spec.loader.exec_module(check := importlib.util.module_from_spec(spec))
    return check.is_right


def drawn(values, **style):
    from matplotlib.figure import Figure

    figure = Figure()
    axes = figure.subplots()
    axes.plot(values, **style)
    axes.set_title("Any title")
    figure.savefig(image := io.BytesIO())
    return image


def listed(task):
    return json.loads(task.caption[task.caption.index("[") : -1])


def test_the_examples_check_takes_the_right_plot_and_nothing_else(is_right):
    task, *_ = read_tasks(LEARN / "tasks")
    values, gold = listed(task), task.folder / "gold.png"
    assert is_right(drawn(values), gold) and is_right(drawn(values, marker="o", color="red"), gold)
    for wrong in ([], values[:2], values[::-1], [value * 1.37 for value in values]):
        assert not is_right(drawn(wrong), gold)
    assert not is_right(drawn(values, linewidth=2000), gold)
    assert not is_right(io.BytesIO(b"no image"), gold) and not is_right(LEARN / "missing.png", gold)


def test_no_constant_plot_does_well_on_the_example_and_its_test_numbers_are_new(is_right):
    tasks = read_tasks(LEARN / "tasks")
    for one, other in itertools.combinations(tasks, 2):
        assert not is_right(one.folder / "gold.png", other.folder / "gold.png")
    train, test = (
        {value for task in tasks if task.info.split == split for value in listed(task)}
        for split in ("train", "test")
    )
    assert test and not train & test
