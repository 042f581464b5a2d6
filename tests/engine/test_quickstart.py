from tests.tiny_models import save_llama


def test_the_quick_start_writes_rubrics_rates_rollouts_and_takes_a_step(lab):
    model = save_llama(lab.folder / "model")
    changes = (f"agent.model=local/{model}", f"judge.model=local/{model}", "rubric.context_tokens=8000")
    done = lab.cli("run", "--out", lab.out, *(f"--set={change}" for change in changes))
    assert "cannot do science" in done.stderr
    assert len(list(lab.out.glob("tasks/*/rubric.md"))) == 2
    assert lab.sql("SELECT count(reward), count(DISTINCT task_id) FROM rollouts") == [(8, 2)]
    assert lab.column("SELECT grad_norm > 0 FROM steps") == [True]
