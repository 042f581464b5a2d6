import sys

import pytest

from engine.sandbox.layout import Layout
from engine.sandbox.policy import Policy
from events.settings import SandboxSettings


@pytest.mark.parametrize("folder", [".", ".local"])
def test_a_python_installed_in_the_users_home_is_shown_without_their_files(tmp_path, monkeypatch, folder):
    prefix, version = tmp_path / "home" / folder, f"python3.{sys.version_info[1]}"
    pythons = [f"bin/{version}", f"lib/{version}/os.py", f"lib/lib{version}.so.1.0"]
    files = [*pythons, "share/keyrings/login.keyring", "bin/deploy.sh", "lib/notes.txt"]
    for name in files:
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr(sys, "base_prefix", str(prefix))
    mounts = Layout(Policy(SandboxSettings(), tmp_path / "work", [])).as_setup(tmp_path)["mounts"]
    shown = [name for name in files if any(top and (prefix / name).is_relative_to(top) for _, top in mounts)]
    assert shown == pythons
