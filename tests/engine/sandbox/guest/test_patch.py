"""`patch_cases.json` holds what the Codex CLI's tool does, except that a patch that fails changes nothing."""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.sandbox.guest import arguments, hunks
from engine.sandbox.guest.output import Refusal
from engine.sandbox.guest.patch import apply_patch

CASES = json.loads(Path(__file__).with_name("patch_cases.json").read_text())


def apply_in(task, patch):
    """The tool's output, or None if it refused."""
    with mock.patch.object(arguments, "WORKDIR", str(task)):
        try:
            return apply_patch(arguments.Arguments(json.dumps({"input": patch})))
        except Refusal:
            return None


def outcome(before, patch):
    with tempfile.TemporaryDirectory() as scratch:
        task = Path(scratch, "task")
        task.mkdir()
        for name, text in before.items():
            (task / name).write_bytes(text.encode())
        output = apply_in(task, patch)
        assert output or not any(path.is_dir() for path in task.iterdir())
        files = (path for path in Path(scratch).rglob("*") if path.is_file())
        return output, {os.path.relpath(path, task): path.read_bytes().decode() for path in files}


def wrapped(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_patches_apply_as_in_codex(case):
    assert outcome(case["before"], case["patch"]) == (case["output"], case["after"])


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (["a", "", "b"], "a\n\nb\n"),
        (["+a", "", "+b", ""], "a\n\nb\n"),
        (["+a", "b"], "a\nb\n"),
        (["x = (1", "+ 2", ")"], "x = (1\n+ 2\n)\n"),
        (["++a"], "+a\n"),
        (["--- a", "@@ -1 +1 @@", "-x", "+y"], "--- a\n@@ -1 +1 @@\n-x\n+y\n"),
        pytest.param(["+a", "+", *[""] * 300_000], "a\n\n", id="many blank lines"),
    ],
)
def test_the_plus_is_optional_in_a_new_file(body, text):
    assert outcome({}, wrapped("*** Add File: f", *body))[1] == {"f": text}


def test_a_failure_while_writing_puts_everything_back():
    patch = wrapped(
        "*** Update File: f", "-a", "+b", "*** Delete File: g", "*** Add File: d/n", "*** Add File: f/x"
    )
    before = {"f": "a\n", "g": "g\n"}
    assert outcome(before, patch) == (None, before)


def test_modes_links_and_bytes_that_are_no_text_are_kept(tmp_path):
    script = tmp_path / "run.sh"
    script.write_bytes(b"\xff\na\n")
    script.chmod(0o755)
    (tmp_path / "link").symlink_to("run.sh")
    assert apply_in(tmp_path, wrapped("*** Update File: link", "-a", "+b", "*** Delete File: link"))
    assert list(tmp_path.iterdir()) == [script]
    assert (script.read_bytes(), script.stat().st_mode & 0o777) == (b"\xff\nb\n", 0o755)


LINE = st.text(st.characters(exclude_characters="\n\r", exclude_categories=["Cs"]), max_size=6)


@settings(deadline=None)
@given(st.lists(st.tuples(st.sampled_from(" -+"), LINE), min_size=1), st.sampled_from(["\n", "\r\n"]))
def test_a_whole_file_diff_gives_the_new_file(edits, ending):
    edits = [(" ", "top"), *edits]
    old, new = ("".join(line + ending for sign, line in edits if sign != other) for other in "+-")
    patch = wrapped("*** Update File: f", "@@", *(sign + line for sign, line in edits))
    assert outcome({"f": old}, patch)[1] == {"f": new}


HEADERS = [
    f"*** {verb}: {name}"
    for verb in ("Add File", "Update File", "Delete File", "Move to")
    for name in ("f", "g", "f/x", "d/x", "")
]
PIECES = (
    st.sampled_from([*HEADERS, "@@", "@@ a", "@@a", " a", "-a", "-b", "+c", "", "*** End of File"]) | LINE
)


@settings(deadline=None, max_examples=400)
@given(st.sampled_from(HEADERS), st.lists(PIECES, max_size=8))
def test_any_patch_applies_whole_or_not_at_all(first, pieces):
    before = {"f": "a\nb\n", "g": ""}
    output, after = outcome(before, wrapped(first, *pieces))
    assert after == before if output is None else set(after) <= {"f", "g", "f/x", "d/x"}


@pytest.mark.parametrize(
    "body",
    [
        ["+a", "*** End Patch"],
        ["+a", "*** End Patch", "*** Begin Patch", "*** Add File: g", "+b"],
        ["a", "*** End of File"],
        ["*** Move to: g", "+a"],
        ["+a", "  *** Add File: g", "+b"],
        ["@@", "+a"],
        ["+a", "\\ No newline at end of file"],
        ["+\ud800"],
    ],
)
def test_a_patchs_own_syntax_is_never_written_into_a_new_file(body):
    assert outcome({}, wrapped("*** Add File: f", *body)) == (None, {})


@pytest.mark.parametrize("copied", ["", "\ufeff"])
def test_the_line_after_a_byte_order_mark_can_be_changed_and_the_mark_stays(copied):
    patch = wrapped("*** Update File: f", f"-{copied}a", f"+{copied}b")
    assert outcome({"f": "\ufeffa\r\nc"}, patch)[1] == {"f": "\ufeffb\r\nc\r\n"}


def test_a_file_that_is_changed_and_moved_twice_keeps_its_mode(tmp_path):
    (tmp_path / "a").write_text("1\n")
    (tmp_path / "a").chmod(0o755)
    moves = ["*** Update File: a", "*** Move to: b", "-1", "+2", "*** Update File: b", "*** Move to: c", " 2"]
    assert apply_in(tmp_path, wrapped(*moves))
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("c", 0o755)]


@pytest.mark.parametrize("blanks", [1, 2, 20_000])
def test_blank_lines_after_a_hunk_only_space_the_patch(blanks):
    assert outcome({"f": "a\nb\n"}, wrapped("*** Update File: f", "-a", "+c", *[""] * blanks))[1] == {
        "f": "c\nb\n"
    }


def test_many_hunks_do_not_each_pass_over_the_file(monkeypatch):
    looked_at = []
    monkeypatch.setattr(hunks, "_LIKENESSES", [lambda line: looked_at.append(line) or line])
    before = {"f": "".join(f"{number}\n" for number in range(1000))}
    patch = wrapped("*** Update File: f", *(f"@@\n-{number}" for number in range(1, 1000)))
    assert outcome(before, patch)[1] == {"f": "0\n"} and len(looked_at) < 3000


@pytest.mark.parametrize(("target", "name"), [("data", "link/f"), ("via", "link/f"), ("data/f", "link")])
def test_a_link_that_the_patch_has_deleted_is_not_followed(tmp_path, target, name):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/f").write_text("kept\n")
    (tmp_path / "via").symlink_to("data")
    (tmp_path / "link").symlink_to(target)
    assert apply_in(tmp_path, wrapped("*** Delete File: link", f"*** Add File: {name}", "+new"))
    assert [(tmp_path / each).read_text() for each in ("data/f", name)] == ["kept\n", "new\n"]


@pytest.mark.parametrize("space", "\u00a0\u2002\u2005\u200a\u202f\u205f\u3000")
def test_a_plain_space_matches_a_typographic_one(space):
    assert outcome({"f": f"a{space}b\n"}, wrapped("*** Update File: f", "-a b", "+c"))[1] == {"f": "c\n"}
