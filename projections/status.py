"""A run at a glance: progress, rewards, failures, tokens and cost."""

from pathlib import Path
from typing import Any

from events.log.reader import Source

_SQL = Path(__file__).with_suffix(".sql")


def status(source: Source, live: bool) -> dict[str, Any]:
    (facts,) = source.query(_SQL.read_text("utf-8")).dicts()
    going = "running" if live else "unfinished"
    state = {"run_finished": "finished", "run_stopped": "stopped"}.get(facts["state"], going)
    costs = [role["cost_usd"] for role in facts["roles"]]
    return facts | {
        "state": state,
        # A run that was narrowed before it finished has plans that it never began.
        "planned": facts["rollouts" if state == "finished" else "planned"],
        "stop_reason": facts["stop_reason"] if state == "stopped" else None,
        "cost_usd": None if None in costs else sum(costs),
    }


def describe(facts: dict[str, Any]) -> str:
    def counts(by_name: dict[str, int]) -> str:
        return ", ".join(f"{count} {name}" for name, count in by_name.items())

    def number(value: float | None) -> str:
        return "none" if value is None else f"{value:.3f}"

    def dollars(value: float | None) -> str:
        return "unknown" if value is None else f"${value:.2f}"

    steps = facts["steps"]
    skipped = sum(step["skipped"] is not None for step in steps)
    lines = [
        ("state", facts["state"] + (f": {facts['stop_reason']}" if facts["stop_reason"] else "")),
        ("rollouts", f"{facts['rollouts']} of {facts['planned']} planned have started"),
        ("ended", counts(facts["end_reasons"])),
        ("scored", f"{facts['scored']}, and {facts['unscored']} unscored"),
        ("reward", f"{number(facts['mean_reward'])} (the mean of task means)" if facts["scored"] else ""),
        *(("failed", f"{count} draws: {why}") for why, count in list(facts["failed_draws"].items())[:5]),
        ("steps", f"{len(steps) - skipped} taken, {skipped} skipped" if steps else ""),
        ("latest", ", ".join(f"step {step['step']}: {number(step['mean_reward'])}" for step in steps[-5:])),
        *(
            (role["role"], f"{role['input_tokens']:,} tokens in, {role['output_tokens']:,} out, cost {cost}")
            for role in facts["roles"]
            for cost in [dollars(role["cost_usd"])]
        ),
        ("cost", dollars(facts["cost_usd"])),
        ("head", f"{facts['head']} ({facts['events']:,} events)"),
    ]
    return "\n".join(f"{name:<9} {text}" for name, text in lines if text)
