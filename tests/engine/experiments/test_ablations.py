import pytest

from engine.config import load_settings
from engine.forecast import forecast
from engine.run import Run
from tests.lab import ROOT, make_task

USUAL = {"credit": "turn", "draws": 3, "prompt": "rubric", "coding agent": True, "trains": True}
ABLATIONS = {
    "uniform-credit": {"credit": "uniform"},
    "one-draw": {"draws": 1},
    "baseline-judge": {"prompt": "baseline"},
    "no-coding-agent": {"coding agent": False},
    "swapped-coding-agent": {"trains": False},
}


@pytest.mark.parametrize("name", ABLATIONS)
def test_each_ablation_is_a_whole_configuration_that_changes_one_thing(tmp_path, name):
    for split in ("train", "test"):
        make_task(tmp_path / split, split=split)
    settings = load_settings(ROOT / f"examples/ablation-{name}.toml", [f"tasks={tmp_path}"])
    found = {key: getattr(settings.judge, key) for key in ("credit", "draws", "prompt")}
    found |= {"coding agent": settings.coding_agent is not None, "trains": settings.train is not None}
    assert found == USUAL | ABLATIONS[name]
    assert "Qwen3.6-27B" in forecast(Run(settings, tmp_path / "run"))
