import shutil
import signal
import subprocess
import sys

import pymupdf
import pytest
from PIL import Image
from playwright.sync_api import expect

from engine.tasks import read_task, read_tasks
from events.log.reader import Reader
from events.taskgen import TaskReviewed
from projections.audit import audit
from taskgen.box import Box
from taskgen.make import make_tasks
from tests.browser import browser, page  # noqa: F401
from tests.lab import ROOT, make_task
from tests.taskgen.papers import CAPTION, Paper

HOSTILE = "Figure 1: </textarea><script>alert(1)</script> & more."
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    paper = Paper().usual().new_page().usual(seed=1, caption=CAPTION.replace("1", "2"))
    (folder / "p.pdf").write_bytes(paper.bytes())
    make_tasks([folder / "p.pdf"], folder / "tasks", None, None)
    make_task(folder / "tasks" / "written #1", caption=HOSTILE)
    return folder / "tasks"


@pytest.fixture
def review(made, tmp_path):
    """The tasks' folder, and the address at which the command serves it."""
    tasks = shutil.copytree(made, tmp_path / "tasks")
    command = [sys.executable, ROOT / "cli.py", "tasks", "review", tasks, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield tasks, server.stdout.readline().strip()
        finally:
            server.send_signal(signal.SIGINT)
            assert "accepted" in server.communicate(timeout=60)[0]
    assert server.returncode == 0
    assert audit(Reader(tasks)).problems == []


def test_the_keyboard_fixes_a_caption_accepts_and_rejects(review, page):  # noqa: F811
    tasks, address = review
    (toml := tasks / "p-fig2/task.toml").write_text(f"# my note\n{toml.read_text()}")
    page.goto(address)
    assert (
        page.evaluate("[...document.querySelectorAll('main img')].map(image => image.naturalWidth > 500)")
        == [True] * 3
    )
    page.keyboard.press("c")
    page.keyboard.press("Control+a")
    page.keyboard.type("Figure 1: a rare caption.\n")
    expect(page.locator("#message")).to_have_text("The caption is saved.")
    for key, following in (("a", "p-fig2"), ("r", "written #1")):
        page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text(following)
        page.wait_for_load_state()
    expect(page.locator("#caption")).to_have_value(HOSTILE)
    page.keyboard.press("k")
    expect(page.locator("#state")).to_have_text("rejected")
    assert [(task.id, task.caption) for task in read_tasks(tasks)] == [
        ("p-fig1", "Figure 1: a rare caption."),
        ("written #1", HOSTILE),
    ]
    assert toml.read_text().startswith("# my note\n")
    assert [event.decision for event in Reader(tasks).events(TaskReviewed)] == [None, "accepted", "rejected"]
    page.goto(address)
    expect(page.locator("h1")).to_have_text("written #1")


def test_moving_the_box_redacts_the_original_again_unless_the_check_fails(review, page):  # noqa: F811
    tasks, address = review
    task = tasks / "p-fig1"
    first = Box(*read_task(task).info.box)

    def drag(*points):
        sheet = page.locator("#sheet").bounding_box()
        for (x, y), button in zip(points, (page.mouse.down, page.mouse.up), strict=True):
            page.mouse.move(sheet["x"] + x / 595 * sheet["width"], sheet["y"] + y / 842 * sheet["height"])
            button()

    def has_caption():
        return CAPTION in pymupdf.open(task / "paper.pdf")[1].get_text()

    page.goto(address)
    drag((100, 244), (500, 475))
    expect(page.locator("#message")).to_contain_text("the check passed")
    assert Box(*read_task(task).info.box).iou(Box(100, 244, 500, 475)) > 0.97
    assert not has_caption()
    with Image.open(task / "gold.png") as gold:
        assert gold.width / gold.height == pytest.approx(400 / 231, rel=0.03)

    before = {file.name: file.read_bytes() for file in task.iterdir()}
    drag((500, 350), (300, 350))
    expect(page.locator("#message")).to_contain_text("The box was not moved")
    assert before == {file.name: file.read_bytes() for file in task.iterdir()}

    page.keyboard.press("b")
    for key in ["ArrowUp"] * 16 + ["Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#message")).to_contain_text("the check passed")
    assert Box(*read_task(task).info.box).holds(first)
    assert has_caption()
