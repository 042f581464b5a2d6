import json
import subprocess

import pytest

from engine.sandbox.guest.arguments import Arguments
from engine.sandbox.guest.grep import grep_files

CLASSES = ["alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper"]


@pytest.fixture(scope="module")
def characters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("characters")
    for code in set(range(1, 128)) - {ord("\n")}:
        (folder / str(code)).write_bytes(bytes([code]))
    return folder


def found(pattern, path):
    return grep_files(Arguments(json.dumps({"pattern": pattern, "path": str(path), "limit": 200})))


@pytest.mark.parametrize(
    "pattern",
    [*(f"[[:{name}:]]" for name in CLASSES), "[^[:xdigit:]_]", "[][:upper:][:digit:]]", "[[(]", "[a||b&&]"],
)
def test_a_set_matches_what_it_does_in_grep(characters, pattern):
    expected = subprocess.check_output(["grep", "-rlE", pattern, characters], env={"LC_ALL": "C"}, text=True)
    assert sorted(found(pattern, characters).split()) == sorted(expected.split())


@pytest.mark.parametrize("pattern", [r"x\[:digit:]", r"x[\[:digit:]+]", r"x\[[:digit:]+\]"])
def test_a_slice_is_no_class(tmp_path, pattern):
    (path := tmp_path / "code.py").write_text("x[:digit:]\n")
    assert found(pattern, path) == str(path)
