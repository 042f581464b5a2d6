import re

import pytest

from benchmarks.synthetic_run import write_run
from events.log.reader import Reader
from projections.views import VIEWS
from projections.web.pages.log import recipes
from tests.lab import ROOT
from tests.projections.story import story

PAGE = (ROOT / "docs/sql.md").read_text("utf-8")
DOCUMENTED = dict(re.findall(r"### (.*?)\n\n```sql\n(.*?)\n```", PAGE, re.DOTALL))
CURVE = "The training curve, smoothed over ten steps"
FIRST_ROWS = {
    "The hardest tasks": {"task_id": "two", "scored": 3, "mean_reward": 0.5, "best": 0.75},
    "Reward by split and topic": {"split": "train", "tasks": 1, "mean_reward": 0.5},
    "How rollouts end": {"end_reason": "finished", "rollouts": 4, "median_turns": 3},
    "A good plot, with poor integrity": {"harshest_reasons": "Because."},
    "Where draws disagree most": {"judge": "main", "spread": 0},
    "Each judge against the reward": {"rollouts": 3, "above_reward": 0, "correlation": 1},
    "Why draws failed": {"judge": "main", "draws": 2},
    "The turns with the most credit": {"turn": 1, "credit": 0.375 * 18 / 7, "text": "=SUM(1)"},
    "Each tool's use, failures and time": {"calls": 4},
    "Commands that match a pattern": {"rollout_id": "two.0", "turn": 1},
    "Tokens and cost by role": {"role": "agent", "requests": 12, "tokens_out": 120, "cost_usd": None},
    "Groups that teach the least": {"group_id": "two", "scored": 3, "spread": 0.5},
}


def test_the_page_and_the_sql_box_have_the_same_recipes_and_each_is_tested():
    assert dict(recipes()) == DOCUMENTED
    assert {*FIRST_ROWS, CURVE} == set(DOCUMENTED) and PAGE.count("```sql") == len(DOCUMENTED)
    assert [name for name in VIEWS if f"`{name}`" not in PAGE] == []


@pytest.mark.parametrize("title", FIRST_ROWS)
def test_a_recipe_gives_what_the_run_holds(tmp_path_factory, title):
    first = Reader(story(tmp_path_factory)).query(DOCUMENTED[title]).dicts()[0]
    assert {name: first[name] for name in FIRST_ROWS[title]} == pytest.approx(FIRST_ROWS[title])


def test_the_smoothed_curve_is_the_mean_of_the_last_ten_steps(tmp_path):
    rows = Reader(write_run(tmp_path, rollouts=24, group=2, steps=12)).query(DOCUMENTED[CURVE]).dicts()
    assert rows[-1]["smoothed"] == pytest.approx(sum(row["mean_reward"] for row in rows[2:]) / 10)


def test_the_notebook_example_runs(tmp_path_factory):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    exec(example.replace("runs/quickstart", str(story(tmp_path_factory))), names := {})
    assert names["by_task"].loc["two"].tolist() == [0.5, 0.25, 3]
