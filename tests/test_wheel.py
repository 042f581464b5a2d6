import shutil
import subprocess
import sys
import zipfile

from tests.lab import ROOT

PACKAGES = ("events", "projections", "engine", "trainer", "taskgen")


def test_the_wheel_holds_every_prompt_query_page_and_example_task(tmp_path):
    source = tmp_path / "source"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    shutil.copy(ROOT / "cli.py", source)
    wanted = {str(path.relative_to(source)) for path in source.rglob("*") if path.is_file()}
    shutil.copy(ROOT / "pyproject.toml", source)
    build = ["wheel", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "-w", tmp_path, source]
    subprocess.run([sys.executable, "-m", "pip", *build], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted - set(wheel.namelist()) == set()
