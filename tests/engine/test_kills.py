"""kill -9 at random moments of a real training run. REPLICA_KILLS asks for more than three."""

import contextlib
import json
import os
import random
import re
import shlex
import time

import pytest

from events.errors import BadInput
from events.log.reader import Reader
from events.rollout import WorkspaceSaved
from events.workspace import read_manifest
from projections.audit import audit
from tests.engine.test_resume import processes_with, until
from tests.tiny_models import save_llama

KILLS = int(os.environ.get("REPLICA_KILLS", "3"))
CODE = "open('ran','a').write('{}')\nimport time;time.sleep(.4)\n"
CONFIG = """
rollouts_per_task = 3

judge = {{ harness = "command", command = "echo 0.$(tr -dc 1-3 < ran)", draws = 2 }}
sandbox = {{ kind = "local", network = "none", gpu = "none" }}
train = {{ steps = 1000, tasks_per_step = 1, max_staleness = 1, lora_rank = 2, learning_rate = 1e-5 }}

[agent]
model = "local/{model}"
max_turns = 3
turn_tokens = 80
system_prompt = "go.md"
task_prompt = "go.md"
"""


def teach(folder):
    """A tiny model that has learnt by heart to write CODE, with any digit."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)
    save_llama(folder, initializer_range=0.02)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)

    def encode(text):
        return tokenizer.encode(text, add_special_tokens=False)

    def example(digits):
        ids, messages, seen = [], [{"role": role, "content": "Go."} for role in ("system", "user")], ""
        for digit in digits:
            text = (
                tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
                + "```python\n"
            )
            reply = CODE.format(digit) + "```"
            ids += encode(text.removeprefix(seen)) + encode(reply)
            seen = text + reply
            messages += [{"role": "assistant", "content": f"```python\n{reply}"}]
            messages += [{"role": "user", "content": "Exit code: 0\n"}]
        return ids

    rng, optimizer = random.Random(0), torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(150):
        ids = torch.tensor([example(rng.choices("123", k=3)) for _ in range(2)])
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


@pytest.mark.timeout(300 + 100 * KILLS)
def test_kills_lose_no_acknowledged_event_and_repeat_no_command(lab):
    (lab.folder / "go.md").write_text("Go.")
    lab.config.write_text(CONFIG.format(model=teach(lab.folder / "model")))
    rng, heads = random.Random(0), []

    def head():
        with contextlib.suppress(BadInput):
            return Reader(lab.out).head()
        return 0, None

    for _ in range(KILLS):
        target = head()[0] + rng.randint(1, 150)
        with lab.start(*lab.run_args()) as process:
            until(lambda target=target, process=process: process.poll() is not None or head()[0] >= target)
            time.sleep(rng.random() / 10)
            heads.append(head()[1])
            assert process.poll() is None, process.communicate()
            process.kill()
    lab.run(f"train.steps={max(lab.column('SELECT step FROM attempts')) + 1}")

    run = Reader(lab.out)
    assert set(heads) <= set(lab.column("SELECT hash FROM events"))
    assert audit(run, heads[-1]).ok
    lab.cli("audit", lab.out, "--retrain")
    assert lab.sql("SELECT DISTINCT attempt, reward IS NULL FROM rollouts") == [(1, False)]
    assert not lab.sql("FROM tool_calls WHERE output ILIKE '%interrupted%'")
    assert not processes_with(str(lab.folder))
    checked = 0
    for saved in run.events(WorkspaceSaved):
        calls = run.query(
            "SELECT arguments FROM tool_calls WHERE rollout_id = ? ORDER BY turn", saved.rollout_id
        ).rows
        codes = [shlex.split(json.loads(arguments)["command"])[2] + "\n" for (arguments,) in calls]
        digits = re.sub("[^1-3]", "", "".join(codes))
        if codes and codes == [CODE.format(digit) for digit in digits]:
            files = {file.path: file.digest for file in read_manifest(run.blobs.get(saved.manifest))}
            assert run.blobs.get(files["task/ran"]).decode() == digits
            checked += 1
    print(f"{KILLS} kills, {run.head()[0]} events, {checked} workspaces checked")
    assert checked >= KILLS
