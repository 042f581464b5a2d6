import shutil
import subprocess
import sys
import sysconfig
import venv

from tests.lab import ROOT
from tests.scripted import say, shell, turns

PACKAGES = ("events", "projections", "engine", "trainer", "taskgen", "examples")


def test_an_installed_wheel_holds_every_file_and_completes_a_run(lab, tmp_path_factory):
    source, home = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("venv")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(ROOT / "cli.py", source)
    wanted = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    shutil.copy(ROOT / "pyproject.toml", source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", source, source], check=True)
    venv.create(home, symlinks=True)
    install = ["--python", home / "bin/python", "install", *offline, "--no-compile", *source.glob("*.whl")]
    subprocess.run([*pip, *install], check=True)
    (packages,) = home.glob("lib/*/site-packages")
    assert [path for path in wanted if not (packages / path).exists()] == []

    # This lends it our dependencies, without the hook that leads to the checkout.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    lab.server.scripts["agent"] = turns(say("", shell("find /opt/replica -name '*.pth' -o -name gold.png")))
    subprocess.run([home / "bin/replica", *lab.run_args()], cwd=lab.folder, env=lab.env, check=True)
    assert lab.column("SELECT reward FROM rollouts") == [0.5]
    (found,) = lab.column("SELECT output FROM tool_calls")
    assert ("dependencies.pth" in found, "gold.png" in found) == (True, False)
