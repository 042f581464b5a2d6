import pytest

from engine.config import load_settings
from engine.run import Run
from engine.tasks import read_tasks, select
from events.errors import BadInput
from events.settings import seconds, size_in_bytes
from projections.stages import settings_at
from tests.lab import make_task


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("judge.draw=2", "`judge.draw` is not a known key. Did you mean `draws`?"),
        ("Seed=2", "Did you mean `seed`?"),
        ("learning_rate=2", "Did you mean `train.learning_rate`?"),
        ("judge.draws=-1", "`judge.draws` cannot be"),
        ("judge.draws=many", "`judge.draws` cannot be 'many'"),
        ("judge.harness=codx", "Use one of: codex, command, single, tools"),
        ("agent.time_limit=60", "Write it like 90s or 1h30m"),
        ("agent.time_limit=0s", "`agent.time_limit` must be above zero"),
        ("agent.model=gpt-5", "openai/NAME"),
        ("agent.base_url=localhost:8000", "`agent.base_url`"),
        ("agent.base_url=http://[::1/v1", "`agent.base_url`"),
        ("agent=3", "`agent` cannot be"),
        ("max_cost_usd=nan", "`max_cost_usd`"),
        ("max_cost_usd=5", "price of openai/agent is unknown"),
        ("train.steps=1", "need a local/ or vllm/ model"),
        ("sandbox.mounts./data=nowhere", "nowhere must exist"),
        ("seed", "KEY=VALUE"),
        ("tasks=nowhere", "nowhere is not a folder"),
        ("only=tw*", "`only` has 'tw*', which matches no task"),
        ("split=test", "Its splits are: train"),
    ],
)
def test_a_wrong_setting_is_named(lab, change, words):
    with pytest.raises(BadInput) as error:
        Run(load_settings(lab.config, [change]), lab.out)
    assert words in str(error.value)


def test_changes_need_no_quotes(lab):
    changes = [
        "judge.time_limit=30s",
        "agent.name=1.10",
        "only=[a-*, b]",
        "seed=3",
        "sandbox.gpu=2",
        "judge.credit=Uniform",
    ]
    settings = load_settings(lab.config, [*changes, "sandbox.cpus=1.5"])
    assert (settings.judge.time_limit, settings.agent.name, settings.only) == ("30s", "1.10", ("a-*", "b"))
    assert (settings.seed, settings.sandbox.gpu, settings.judge.credit, settings.sandbox.cpus) == (
        3,
        2,
        "uniform",
        1.5,
    )


def test_durations_and_sizes_have_their_usual_units():
    assert [seconds(text) for text in ("1h30m", "90 S", "1.5m", "250ms")] == [5400, 90, 90, 0.25]
    assert [size_in_bytes(text) for text in ("16GiB", "1.5 kb")] == [16 * 2**30, 1500]


def test_stages_build_on_each_other_and_cannot_change_what_is_fixed(lab):
    base = 'agent.model = "local/m"\njudge.model = "openai/j"\n[train]\nlearning_rate = 1\n'
    stages = "[[train.stages]]\nfrom_step = 5\njudge.draws = 1\n"
    stages += "[[train.stages]]\nfrom_step = 3\ntrain.learning_rate = 2\n"
    lab.config.write_text(base + stages)
    at = [settings_at(load_settings(lab.config), step) for step in (2, 3, 5)]
    assert [(settings.train.learning_rate, settings.judge.draws) for settings in at] == [
        (1, 3),
        (2, 3),
        (2, 1),
    ]
    for line, words in (
        ("train.lora_rank = 4", "cannot change within a run"),
        ("judge.drawz = 1", "not a known key"),
    ):
        lab.config.write_text(f"{base}{stages}{line}")
        with pytest.raises(BadInput, match=words):
            load_settings(lab.config)


@pytest.mark.parametrize(("value", "cause"), [("captoin", "captoin"), ("caption / 2", "unsupported operand")])
def test_a_prompt_that_cannot_be_filled_in_is_an_error_before_any_work(lab, value, cause):
    (lab.folder / "mine.md").write_text(f"Draw {{{{ {value} }}}}.")
    assert cause in lab.run("agent.task_prompt=mine.md", status=2).stderr
    assert not lab.out.exists()


def test_files_saved_on_windows_and_a_stray_ds_store_simply_work(lab):
    (lab.tasks / "one/caption.md").write_text("Figure 1: Erdős\nand Rényi.")
    (lab.tasks / "one/task.toml").write_text('paper = "p"\nfigure = 2\nyear = "1959"\nsplit = "Train"\n')
    for path in (
        lab.config,
        *(lab.tasks / "one" / name for name in ("caption.md", "task.toml", "rubric.md")),
    ):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for stray in (".DS_Store", "one/.DS_Store", "notes.txt"):
        (lab.tasks / stray).write_bytes(b"\0")
    (lab.tasks / "one").rename(lab.tasks / "née's one")
    lab.run("split=train")
    assert lab.sql("SELECT task_id, figure, year, caption FROM tasks") == [
        ("née's one", "2", 1959, "Figure 1: Erdős\nand Rényi.")
    ]
    assert lab.column("SELECT reward FROM rollouts") == [0.5]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("tasks/two/gold.png", None, "gold.png is missing"),
        ("tasks/two/gold.png", b"GIF89a", "gold.png is not a PNG"),
        ("tasks/two/paper.pdf", b"<html>", "paper.pdf is not a PDF"),
        ("tasks/two/caption.md", b" \n", "caption.md is empty"),
        ("tasks/two/caption.md", "é".encode("utf-16"), "caption.md is not UTF-8"),
        ("tasks/two/task.toml", b"year = 2000", "task.toml: `paper` is missing"),
        ("tasks/two/task.toml", b'paper = "one"\nsplit = "test"', "one split"),
        ("eval.toml", b"seed = 0\nlimit =", "line 2"),
        ("eval.toml", None, "eval.toml cannot be read"),
    ],
)
def test_a_bad_file_is_named_before_any_work(lab, name, content, words):
    make_task(lab.tasks / "two")
    (lab.folder / name).write_bytes(content) if content else (lab.folder / name).unlink()
    assert words in lab.run(status=2).stderr
    assert not lab.out.exists()
    assert not lab.server.requests


def test_training_takes_the_train_split_and_no_rejected_task(lab):
    make_task(lab.tasks / "held", split="test")
    (make_task(lab.tasks / "bad") / "task.toml").write_text('paper = "bad"\nrejected = true')

    def chosen(*changes):
        return [task.id for task in select(read_tasks(lab.tasks), load_settings(lab.config, changes))]

    assert chosen() == ["held", "one"]
    assert chosen("agent.model=local/m", "train.steps=1", "rollouts_per_task=2") == ["one"]
