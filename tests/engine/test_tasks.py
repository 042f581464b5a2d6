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


@pytest.mark.parametrize(("typed", "split"), [("", "train"), ("Fold 1/5.", "fold 1/5.")])
def test_a_split_can_have_any_name(tmp_path, typed, split):
    make_task(tmp_path / "one", split=typed, topic="")
    (task,) = select(read_tasks(tmp_path), Settings(split=typed))
    assert (task.info.split, task.info.topic) == (split, None)


def test_a_paper_spelt_in_two_ways_still_has_one_split(tmp_path):
    make_task(tmp_path / "a", paper="Adam.pdf", split="test")
    make_task(tmp_path / "b", paper="adam")
    with pytest.raises(BadInput, match="its split is test, and b, of the same paper, has train"):
        read_tasks(tmp_path)


@pytest.mark.parametrize("spelling", ["{}.txt".format, str.capitalize])
def test_a_file_under_nearly_the_right_name_is_not_passed_over(tmp_path, spelling):
    folder = make_task(tmp_path / "one", rubric="Mine.")
    (folder / "rubric.md").rename(folder / spelling("rubric.md"))
    assert read_task(folder).rubric == "Mine."
    (folder / "caption.md").rename(folder / spelling("caption.md"))
    with pytest.raises(BadInput, match=f"{spelling('caption.md')} would not be read. Name it caption.md"):
        read_tasks(tmp_path)


def test_a_folder_of_notes_beside_the_tasks_is_no_task(tmp_path):
    make_task(tmp_path / "one")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/rubric.md").write_text("A draft.")
    assert [task.id for task in read_tasks(tmp_path)] == ["one"]
