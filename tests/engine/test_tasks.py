import pytest

from engine.tasks import read_task, read_tasks, select
from events.errors import BadInput
from events.settings import Settings
from tests.lab import make_task


@pytest.mark.parametrize("accent", ["é", "e\u0301"])
def test_a_task_reads_alike_however_it_was_typed_and_saved(tmp_path, accent):
    folder = make_task(tmp_path / f"R{accent}nyi")
    files = {
        "caption.md": f"\nR{accent}nyi\nentropy.\n\n",
        "rubric.md": f"Caf{accent}.",
        "task.toml": f'paper = "R{accent}nyi"\ntopic = " caf{accent}\xa0talk"\nsplit = "\uff34est "',
    }
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8-sig", newline="\r\n")
    for pattern in ("Rényi", "Re\u0301n*"):
        (task,) = select(read_tasks(tmp_path), Settings(only=(pattern,), split="TEST"))
        assert (task.caption, task.rubric) == ("Rényi\nentropy.", "Café.")
        assert (task.info.paper, task.info.topic, task.info.split) == ("Rényi", "café talk", "test")


def test_an_empty_split_is_train_and_a_mistyped_one_is_refused(tmp_path):
    info = read_task(make_task(tmp_path / "empty", split="", topic="")).info
    assert (info.split, info.topic) == ("train", None)
    with pytest.raises(BadInput, match=r"task\.toml: the split is 'test\.'"):
        read_task(make_task(tmp_path / "dot", split="test."))


def test_a_paper_spelt_in_two_ways_still_has_one_split(tmp_path):
    make_task(tmp_path / "a", paper="Adam.pdf", split="test")
    make_task(tmp_path / "b", paper="adam")
    with pytest.raises(BadInput, match="its split is test, and b, of the same paper, has train"):
        read_tasks(tmp_path)


@pytest.mark.parametrize(("right", "saved"), [("rubric.md", "Rubric.md"), ("caption.md", "caption.md.txt")])
def test_a_file_under_nearly_the_right_name_is_not_passed_over(tmp_path, right, saved):
    folder = make_task(tmp_path / "one")
    (folder / right).rename(folder / saved)
    with pytest.raises(BadInput, match=f"{saved} would not be read. Name it {right}"):
        read_tasks(tmp_path)
